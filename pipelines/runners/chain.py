"""Stages as one PTransform. Its shape does not depend on the job's columns.

It is a single chain, with no tagged outputs and nothing yielded from `finish_bundle`, since
Beam's Dask runner silently gets anything else wrong.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.utils import shared

from ...storage.clients import use_flags
from ...storage.workspace import Workspace
from ..stages.stage import ParallelStage, Stage, pickled
from .worker import Worker

_NO_TASK = -1
_Result = tuple[int, bytes]
"""A task's index, and what it gave. The runner's shuffle saves a request for each."""


class RunStages(beam.PTransform):
    """From a pipeline's start, or one element, to one that comes when the last stage is done."""

    def __init__(self, stages: Sequence[Stage[Any]], store_flags: Mapping[str, Any]) -> None:
        super().__init__()
        self._stages, self._flags = list(map(_Packed.of, stages)), dict(store_flags)

    def expand(self, start: Any) -> Any:
        is_begun = isinstance(start, beam.PCollection)
        signal = start if is_begun else start | "Start" >> beam.Create([0])
        waiting: list[_Packed] = []
        for stage in self._stages:
            if not stage.is_parallel:
                waiting.append(stage)
                continue
            listing = beam.ParDo(_Advance(waiting, stage, self._flags))
            running = beam.ParDo(_RunTask(stage, self._flags))
            signal = (
                signal
                | f"Up to {stage.name}" >> listing.with_output_types(tuple[int, bytes])
                | f"Hand out {stage.name}" >> beam.GroupByKey()
                | stage.name >> running.with_output_types(tuple[int, _Result])
                | f"Wait for {stage.name}" >> beam.GroupByKey()
            )
            waiting = [stage]
        ending = beam.ParDo(_Advance(waiting, None, self._flags))
        return signal | "To the end" >> ending.with_output_types(int)


@dataclass(frozen=True)
class _Packed:
    """A stage, which a worker unpickles only after checking its own version."""

    name: str
    is_parallel: bool
    work: Workspace
    data: bytes

    @classmethod
    def of(cls, stage: Stage[Any]) -> _Packed:
        data = zlib.compress(pickled(stage))
        return cls(stage.name, isinstance(stage, ParallelStage), stage.work, data)

    def worker(self) -> Worker:
        return Worker(self.work, zlib.decompress(self.data))


class _Advance(beam.DoFn):
    """All that one worker does between two rounds of tasks.

    It gathers the last round's results, runs the stages that have no tasks, and lists those of the
    next. They share a step, as Beam takes long to build each.
    """

    def __init__(
        self, to_finish: list[_Packed], to_list: _Packed | None, store_flags: dict[str, Any]
    ) -> None:
        self._to_finish, self._to_list, self._store_flags = to_finish, to_list, store_flags

    def process(self, signal: Any) -> Iterable[Any]:
        use_flags(self._store_flags)
        for stage in self._to_finish:
            results = {n: r for n, r in signal[1] if n != _NO_TASK} if stage.is_parallel else None
            stage.worker().finish(results)
        if self._to_list is None:
            return [0]
        # With no tasks at all, the next stage still needs its signal.
        return list(enumerate(self._to_list.worker().list_tasks())) or [(_NO_TASK, b"")]


class _RunTask(beam.DoFn):
    def __init__(self, stage: _Packed, store_flags: dict[str, Any]) -> None:
        self._stage, self._store_flags = stage, store_flags
        self._shared = shared.Shared()

    def setup(self) -> None:
        self._worker = self._shared.acquire(self._stage.worker)

    def process(self, task: tuple[int, Iterable[bytes]]) -> Iterable[tuple[int, _Result]]:
        use_flags(self._store_flags)
        index, payloads = task
        result = b"" if index == _NO_TASK else self._worker.run_task(index, next(iter(payloads)))
        return [(0, (index, result))]
