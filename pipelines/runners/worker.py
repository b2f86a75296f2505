"""Runs a stage's parts in a worker's process, and carries errors back to the launcher."""

from __future__ import annotations

import contextlib
import functools
import json
import pickle
import re
import threading
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from ...schemas import errors
from ...storage.location import os_errors_explained
from ...storage.scratch import Scratch
from ...storage.workspace import Workspace
from ...transforms.user_code.plugins import plugin_errors_explained
from ..stages.stage import pickled

_ERROR_MARK = "skewless-error:"


class Worker:
    """A stage in one process, shared by its threads. What is done already is not done again."""

    def __init__(self, work: Workspace, pickled_stage: bytes) -> None:
        self._work, self._pickled_stage = work, pickled_stage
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
            for folder in stage.spent():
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
    except errors.SkewlessError as error:
        payload = json.dumps([type(error).__name__, str(error)]).encode().hex()
        raise RuntimeError(f"{error} [{_ERROR_MARK}{payload}]") from error


def arrived_error(text: str) -> errors.SkewlessError | None:
    match = re.search(rf"\[{_ERROR_MARK}([0-9a-f]+)\]", text)
    if not match:
        return None
    name, message = json.loads(bytes.fromhex(match[1]))
    return getattr(errors, name)(message)
