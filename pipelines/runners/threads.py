"""Runs a chain of stages in this process's threads, with no Beam."""

import os
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ..progress import Progress
from ..stages.stage import Chain, ParallelStage


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class ThreadRunner:
    scratch: str
    progress: Progress

    def run(self, chain: Chain) -> None:
        with ThreadPoolExecutor(usable_cores()) as threads:
            for stage in chain.stages:
                if isinstance(stage, ParallelStage):
                    stage.output.save(stage.gather(iter(self._results(stage, threads))))
                else:
                    stage.output.save(stage.make(self.scratch))

    def _results(self, stage: ParallelStage[Any, Any, Any], threads: Executor) -> list[Any]:
        tasks, results = stage.tasks(), []
        stage.prepare(self.scratch)
        for result in threads.map(stage.run, range(len(tasks)), tasks):
            results.append(result)
            if stage.title:
                self.progress.update(stage.title, len(results), len(tasks))
        return results
