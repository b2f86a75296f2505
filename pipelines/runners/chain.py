"""Stages as one PTransform, whose shape doesn't depend on the columns; and how workers run them.

It is a single chain, with no tagged outputs and nothing yielded from `finish_bundle`, since
Beam's Dask runner silently gets anything else wrong.
"""

from __future__ import annotations

import contextlib
import functools
import json
import pickle
import re
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.utils import shared

from ...schemas import errors
from ...storage.disk import Scratch
from ...storage.location import os_errors_explained
from ...storage.object_store import use_flags
from ...storage.workspace import Workspace
from ...transforms.user_code.plugins import plugin_errors_explained
from ..stages.stage import ParallelStage, Stage, pickled

_ERROR_MARK = "skewless-error:"
_NO_TASK = -1
_Result = tuple[int, bytes]
"""A task's index, and what it gave. The runner's shuffle saves a request for each."""


class Worker:
    """A stage in one process, shared by its threads. What is done already is not done again."""

    def __init__(self, work: Workspace, pickled_stage: bytes) -> None:
        self._work = work
        self._pickled_stage = pickled_stage
        self._lock = threading.Lock()
        self._scratch: Scratch | None = None

    @functools.cached_property
    def _stage(self) -> Any:
        """Unpickled only once the launcher's version is known to be this one."""
        return pickle.loads(self._pickled_stage)

    def list_tasks(self) -> list[bytes]:
        with errors_in_transit():
            self._work.check()
            if self._stage.output.exists():
                return []
            tasks = self._stage.tasks()
            self._stage.note_count(len(tasks))
            return [pickled(task) for task in tasks]

    def run_task(self, index: int, task: bytes) -> bytes:
        """Returns its result, packed."""
        with errors_in_transit():
            self._work.check()
            stage = self._stage
            if stage.keeps_results and (saved := stage.result_file(index).read_if_there()):
                return saved
            with self._lock:
                if self._scratch is None:
                    scratch = Scratch()
                    stage.prepare(scratch.path)
                    self._scratch = scratch
            result = zlib.compress(pickled(stage.run(index, pickle.loads(task))), 1)
            if stage.keeps_results:
                stage.result_file(index).write(result)
            return result

    def finish(self, results: Mapping[int, bytes] | None) -> None:
        """A parallel stage gets its tasks' results, by index."""
        with errors_in_transit(), Scratch() as scratch:
            self._work.check()
            stage = self._stage
            if stage.output.exists():
                return
            stage.output.save(
                stage.make(scratch) if results is None else stage.gather(_in_order(results))
            )
            for folder in stage.obsolete_folders():
                with contextlib.suppress(OSError):  # it goes with the workspace at the latest
                    folder.remove()


def _in_order(results: Mapping[int, bytes]) -> Iterator[Any]:
    return (pickle.loads(zlib.decompress(results[index])) for index in range(len(results)))


@contextlib.contextmanager
def errors_in_transit() -> Iterator[None]:
    """Runners pass a worker's error on as text, so ours travel in a form that survives that."""
    try:
        with os_errors_explained(), plugin_errors_explained():
            yield
    except Exception as error:
        ours = error if isinstance(error, errors.SkewlessError) else errors.Crash.of(error)
        payload = json.dumps([type(ours).__name__, str(ours), ours.details]).encode().hex()
        raise RuntimeError(f"{ours} [{_ERROR_MARK}{payload}]") from error


def arrived_error(text: str) -> errors.SkewlessError | None:
    match = re.search(rf"\[{_ERROR_MARK}([0-9a-f]+)\]", text)
    if not match:
        return None
    name, message, details = json.loads(bytes.fromhex(match[1]))
    return getattr(errors, name)(message, **details)


class RunStages(beam.PTransform):
    """From a pipeline's start, or one element, to one that comes when the last stage is done."""

    def __init__(self, stages: Sequence[Stage[Any]], store_flags: Mapping[str, Any]) -> None:
        super().__init__()
        self._stages = list(map(_Packed.of, stages))
        self._flags = dict(store_flags)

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


class _Stateless(beam.DoFn):
    def __dir__(self) -> list[str]:
        """Beam searches these for state and timers, so often that it would slow a small run."""
        return ["process"]


class _Advance(_Stateless):
    """All that one worker does between two rounds of tasks.

    It gathers the last round's results, runs the stages that have no tasks, and lists those of the
    next. They share a step, as Beam takes long to build each.
    """

    def __init__(
        self, to_finish: list[_Packed], to_list: _Packed | None, store_flags: dict[str, Any]
    ) -> None:
        self._to_finish = to_finish
        self._to_list = to_list
        self._store_flags = store_flags

    def process(self, signal: Any) -> Iterable[Any]:
        use_flags(self._store_flags)
        for stage in self._to_finish:
            results = {n: r for n, r in signal[1] if n != _NO_TASK} if stage.is_parallel else None
            stage.worker().finish(results)
        if self._to_list is None:
            return [0]
        # With no tasks at all, the next stage still needs its signal.
        return list(enumerate(self._to_list.worker().list_tasks())) or [(_NO_TASK, b"")]


class _RunTask(_Stateless):
    def __init__(self, stage: _Packed, store_flags: dict[str, Any]) -> None:
        self._stage = stage
        self._store_flags = store_flags
        self._shared = shared.Shared()

    def setup(self) -> None:
        self._kept_loaded = self._worker()

    def teardown(self) -> None:
        """Dask frees this deep in a chain of objects, where freeing a graph crashes protobuf."""
        self._kept_loaded = None

    def _worker(self) -> Any:
        """Threads may share this step, so no task relies on what `setup` has kept."""
        return self._shared.acquire(self._stage.worker)

    def process(self, task: tuple[int, Iterable[bytes]]) -> Iterable[tuple[int, _Result]]:
        use_flags(self._store_flags)
        index, payloads = task
        result = b"" if index == _NO_TASK else self._worker().run_task(index, next(iter(payloads)))
        return [(0, (index, result))]
