"""A stage is a list of tasks. Each leaves its result in the workspace, under a fixed name.

A task that runs twice writes the same files twice, and each file appears whole or not at all.
So retries are harmless, and counts come from committed results rather than from metrics.
"""

from __future__ import annotations

import contextlib
import json
import pickle
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from ...schemas import errors
from ...storage.location import Location, os_errors_explained
from ...storage.workspace import Workspace

Task = TypeVar("Task")
Result = TypeVar("Result")

_ERROR_MARK = "skewless-error:"


def save(value: Any, location: Location) -> None:
    with location.create() as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)


def load(location: Location) -> Any:
    return pickle.loads(location.read())


@dataclass
class Stage(Generic[Task, Result]):
    work: Workspace
    title: ClassVar[str]

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def folder(self) -> Location:
        return self.work.root / self.name

    def tasks(self) -> Sequence[Task]:
        """Runs on one worker, after the stages before it."""
        raise NotImplementedError

    def prepare(self, scratch: str) -> None:
        """Runs once in each worker process, before its first task. `scratch` is a local folder."""

    def run(self, index: int, task: Task) -> Result:
        raise NotImplementedError

    def file(self, name: str) -> Location:
        """A place for a task's other files."""
        return self.work.root / f"{self.name}-files" / name

    def task_count(self) -> int:
        return int((self.folder / "count").read())

    def results(self) -> Iterator[Result]:
        return (load(self.folder / f"{index}.done") for index in range(self.task_count()))

    def progress(self) -> tuple[int, int] | None:
        names = self.folder.files()
        return (
            (sum(n.endswith(".done") for n in names), self.task_count())
            if "count" in names
            else None
        )


class Worker:
    """A stage in one process, shared by its threads."""

    def __init__(self, pickled_stage: bytes) -> None:
        self._stage: Stage[Any, Any] = pickle.loads(pickled_stage)
        self._lock = threading.Lock()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def list_tasks(self) -> list[bytes]:
        with errors_in_transit():
            self._stage.work.check()
            tasks = self._stage.tasks()
            (self._stage.folder / "count").write(str(len(tasks)).encode())
        return [pickle.dumps(task) for task in tasks]

    def run_task(self, index: int, task: bytes) -> None:
        stage = self._stage
        with errors_in_transit():
            stage.work.check()
            result = stage.folder / f"{index}.done"
            if result.size() is not None:
                return
            with self._lock:
                if self._scratch is None:
                    scratch = tempfile.TemporaryDirectory(prefix="skewless-")
                    stage.prepare(scratch.name)
                    self._scratch = scratch
            save(stage.run(index, pickle.loads(task)), result)


@contextlib.contextmanager
def errors_in_transit() -> Iterator[None]:
    """Runners pass a worker's error on as text, so ours travel in a form that survives that."""
    try:
        with os_errors_explained():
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
