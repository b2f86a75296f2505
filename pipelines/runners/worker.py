"""Runs a stage's parts in a worker's process, and carries errors back to the launcher."""

from __future__ import annotations

import contextlib
import functools
import json
import pickle
import re
import threading
from collections.abc import Iterator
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
            tasks = self._stage.tasks()
            self._stage.task_count.save(len(tasks))
            return [pickled(task) for task in tasks]

    def run_task(self, index: int, task: bytes) -> None:
        with errors_in_transit():
            self._work.check()
            with self._lock:
                if self._scratch is None:
                    scratch = Scratch()
                    self._stage.prepare(scratch.path)
                    self._scratch = scratch
            if not (result := self._stage.result(index)).exists():
                result.save(self._stage.run(index, pickle.loads(task)))

    def finish(self) -> None:
        with errors_in_transit(), Scratch() as scratch:
            self._work.check()
            if not self._stage.output.exists():
                self._stage.output.save(self._stage.make(scratch))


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
