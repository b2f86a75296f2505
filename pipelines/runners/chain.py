"""Stages as one PTransform. Its shape does not depend on the job's columns or on the data.

It is a single chain, with no tagged outputs and nothing yielded from `finish_bundle`, since
Beam's Dask runner silently gets anything else wrong.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.utils import shared

from ...storage.clients import use_flags
from ..stages.stage import ParallelStage, Stage, pickled
from .worker import Worker

_NO_TASK = -1
_Result = tuple[int, bytes]
"""A task's index, and what it gave. The runner's shuffle saves a request for each."""


class RunStages(beam.PTransform):
    """From a pipeline's start, or one element, to one that comes when the last stage is done."""

    def __init__(self, stages: Sequence[Stage[Any]], store_flags: Mapping[str, Any]) -> None:
        super().__init__()
        self._steps = [(stage.name, _RunStage(stage, store_flags)) for stage in stages]

    def expand(self, start: Any) -> Any:
        is_begun = isinstance(start, beam.PCollection)
        signal = start if is_begun else start | "Start" >> beam.Create([0])
        for name, step in self._steps:
            signal |= name >> step
        return signal


class _RunStage(beam.PTransform):
    """From one element that says "go", to one that says "done"."""

    def __init__(self, stage: Stage[Any], store_flags: Mapping[str, Any]) -> None:
        super().__init__()
        self._is_parallel = isinstance(stage, ParallelStage)
        self._arguments = (stage.work, zlib.compress(pickled(stage)), dict(store_flags))

    def expand(self, signal: Any) -> Any:
        if not self._is_parallel:
            return signal | "Run" >> beam.ParDo(_Make(*self._arguments)).with_output_types(int)
        list_tasks, run = _ListTasks(*self._arguments), _RunTask(*self._arguments)
        return (
            signal
            | "List tasks" >> beam.ParDo(list_tasks).with_output_types(tuple[int, bytes])
            | "Hand out" >> beam.GroupByKey()
            | "Run" >> beam.ParDo(run).with_output_types(tuple[int, _Result])
            | "Wait for all" >> beam.GroupByKey()
            | "Gather" >> beam.ParDo(_Gather(*self._arguments)).with_output_types(int)
        )


class _OnWorker(beam.DoFn):
    def __init__(self, work: Any, stage: bytes, store_flags: dict[str, Any]) -> None:
        self._work, self._stage, self._store_flags = work, stage, store_flags
        self._shared = shared.Shared()

    def setup(self) -> None:
        self._worker = self._shared.acquire(
            lambda: Worker(self._work, zlib.decompress(self._stage))
        )

    def start_bundle(self) -> None:
        use_flags(self._store_flags)


class _ListTasks(_OnWorker):
    def process(self, _: Any) -> Iterable[tuple[int, bytes]]:
        # With no tasks at all, the next stage still needs its signal.
        return list(enumerate(self._worker.list_tasks())) or [(_NO_TASK, b"")]


class _RunTask(_OnWorker):
    def process(self, task: tuple[int, Iterable[bytes]]) -> Iterable[tuple[int, _Result]]:
        index, payloads = task
        result = b"" if index == _NO_TASK else self._worker.run_task(index, next(iter(payloads)))
        return [(0, (index, result))]


class _Gather(_OnWorker):
    def process(self, results: tuple[int, Iterable[_Result]]) -> Iterable[int]:
        self._worker.finish({index: result for index, result in results[1] if index != _NO_TASK})
        return [0]


class _Make(_OnWorker):
    def process(self, _: Any) -> Iterable[int]:
        self._worker.finish()
        return [0]
