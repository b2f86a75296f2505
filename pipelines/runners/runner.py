"""Runs stages as a Beam pipeline. The pipeline's shape does not depend on the job's columns."""

from __future__ import annotations

import contextlib
import logging
import pickle
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.utils import shared

from ...schemas.errors import JobError, SkewlessError
from ...storage.clients import use_flags
from ...storage.disk import LocalPath
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.workspace import Workspace
from ..progress import Progress
from ..stages.stage import Stage, Worker, arrived_error
from .options import RunnerOptions


class _OnWorker(beam.DoFn):
    def __init__(self, pickled_stage: bytes, store_flags: dict[str, Any]) -> None:
        self._stage, self._store_flags = pickled_stage, store_flags
        self._shared = shared.Shared()

    def start_bundle(self) -> None:
        use_flags(self._store_flags)

    def setup(self) -> None:
        self._worker = self._shared.acquire(lambda: Worker(zlib.decompress(self._stage)))


class _ListTasks(_OnWorker):
    def process(self, _: Any) -> Iterable[tuple[int, bytes]]:
        # With no tasks at all, the next stage still needs its signal.
        return list(enumerate(self._worker.list_tasks())) or [(-1, b"")]


class _RunTask(_OnWorker):
    def process(self, task: tuple[int, Iterable[bytes]]) -> Iterable[tuple[int, int]]:
        index, payloads = task
        if index >= 0:
            self._worker.run_task(index, next(iter(payloads)))
        return [(0, index)]


class _RunStage(beam.PTransform):
    """From one element that says "go", to one that says "done"."""

    def __init__(self, stage: Stage[Any, Any], store_flags: dict[str, Any]) -> None:
        super().__init__()
        self._stage = zlib.compress(pickle.dumps(stage)), store_flags

    def expand(self, start: Any) -> Any:
        return (
            start
            | "List tasks"
            >> beam.ParDo(_ListTasks(*self._stage)).with_output_types(tuple[int, bytes])
            | "Hand out" >> beam.GroupByKey()
            | "Run" >> beam.ParDo(_RunTask(*self._stage)).with_output_types(tuple[int, int])
            | "Wait for all" >> beam.GroupByKey()
        )


def add_stages(
    pipeline: Any, stages: Sequence[Stage[Any, Any]], store_flags: dict[str, Any]
) -> None:
    signal = pipeline | "Start" >> beam.Impulse()
    for stage in stages:
        signal |= stage.name >> _RunStage(stage, store_flags)


class Runner:
    def __init__(self, options: RunnerOptions, progress: Progress) -> None:
        self.options = options
        self._progress = progress

    def run_stages(self, stages: Sequence[Stage[Any, Any]]) -> None:
        stopped = threading.Event()
        pending = list(stages)

        def report() -> None:
            with contextlib.suppress(OSError):
                while pending and (state := pending[0].progress()):
                    self._progress.update(pending[0].title, *state)
                    if state[0] < state[1]:
                        break
                    pending.pop(0)

        def watch() -> None:
            is_near = isinstance(stages[0].folder, LocalPath)
            while not stopped.wait(0.25 if is_near else 5):
                report()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            self._run(
                stages[0].name,
                lambda pipeline: add_stages(pipeline, stages, self.options.store_flags),
            )
        finally:
            stopped.set()
            watcher.join()
        report()

    def run_pipeline(self, title: str, build: Callable[[Any], None], blame: str) -> None:
        """A pipeline with a user's code in it, which is blamed for an unknown error."""
        self._progress.update(title, 0, None)
        try:
            self._run("analyze", build)
        except _PipelineFailed as failure:
            raise JobError(f"{blame}: {failure}") from failure.__cause__
        self._progress.update(title, 1, 1)

    @contextlib.contextmanager
    def shared_temp(self, work: Workspace) -> Iterator[Location]:
        """A folder that TensorFlow can use, on every worker. It can't use S3."""
        if not work.root.path.startswith("s3:"):
            yield work.root / "tft"
            return
        with tempfile.TemporaryDirectory(prefix="skewless-") as local:
            folder = (
                locate(local if self.options.is_local else str(self.options.temp_location))
                / work.root.name
            )
            try:
                yield folder
            finally:
                folder.remove()

    def _run(self, step: str, build: Callable[[Any], None]) -> None:
        result = None
        try:
            with _without_log("apache_beam.runners.portability.fn_api_runner.fn_runner"):
                pipeline = beam.Pipeline(options=self.options.for_pipeline(step))
                build(pipeline)
                result = pipeline.run()
            if link := self.options.console_link(result):
                self._progress.note(link)
            state = result.wait_until_finish()
        except KeyboardInterrupt:
            if result is not None and not self.options.is_local:
                result.cancel()
                time.sleep(1)
            raise
        except Exception as error:
            last_line = (str(error).strip() or repr(error)).splitlines()[-1]
            cause = last_line.partition(" [while running")[0].strip()[:500].rstrip(".")
            raise arrived_error(str(error)) or _PipelineFailed(
                f"The pipeline failed: {cause}. Run with --verbose for the whole log."
            ) from error
        if state not in (None, "DONE"):
            raise _PipelineFailed(
                f"The pipeline ended as {state}. See the runner's log, and run it again."
            )


class _PipelineFailed(SkewlessError):
    pass


@contextlib.contextmanager
def _without_log(name: str) -> Iterator[None]:
    """Beam warns that in-memory workers share the GIL, which ours mostly release."""
    logger = logging.getLogger(name)

    def keep(record: logging.LogRecord) -> bool:
        return "direct_num_workers" not in str(record.msg)

    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
