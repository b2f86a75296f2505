"""The log of `serve --log`: a line of JSON for each answered row, written by a thread."""

import contextlib
import datetime
import functools
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..schemas.errors import JobError
from ..sources.names import folded
from ..storage.disk import LocalPath
from ..storage.location import Location
from .metrics import Metrics
from .notices import say

_QUEUE_BYTES = 64 << 20
_FILE_BYTES = 256 << 10
"""Small, since the newest file is written again whenever it gets more lines."""
_SECONDS_BETWEEN_WRITES = 1
_SECONDS_TO_FLUSH = 1.5
"""What is left of Docker's 10 s, after the requests under way."""
LOG_NAME = re.compile(r"\.?requests-\d{8}T\d{12}Z-[\da-f]{8}\.(jsonl|draft)")


class LogFields(NamedTuple):
    """The names of what a line has beside its columns."""

    prediction: str
    model_version: str
    request_time: str


def log_fields(names: Iterable[str]) -> LogFields:
    """`names` are those of all the job's columns, and of its tables of events."""
    taken = set(map(folded, names))  # as a reader matches names

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    return LogFields(*map(free, LogFields._fields))


class Entry(NamedTuple):
    """Some rows of a request."""

    lines: Callable[[], Iterable[bytes]]
    rows: int
    nbytes: int
    """What it keeps in memory while it waits."""


class RequestLog:
    """A request only joins a queue. What can't be queued or written is dropped, and counted."""

    def __init__(self, folder: Location, share: float, most_bytes: int, metrics: Metrics) -> None:
        self._files = _Files(folder, most_bytes)
        self._share = share
        self._metrics = metrics
        self._queue: list[Entry] = []
        self._queued_bytes = 0
        self._changed = threading.Condition()
        self._is_closed = False
        self._problem: str | None = None

    def sample(self, rows: int) -> np.ndarray:
        """Marks the rows of a request that are to be logged."""
        return np.random.random(rows) < self._share

    def add(self, entry: Entry) -> None:
        with self._changed:
            if self._queued_bytes + entry.nbytes > _QUEUE_BYTES:
                self._metrics.log_dropped.labels("queue_full").inc(entry.rows)
                return
            self._queue.append(entry)
            self._queued_bytes += entry.nbytes
            if len(self._queue) == 1 or self._is_urgent():
                self._changed.notify()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        (writer := threading.Thread(target=self._work, daemon=True)).start()
        try:
            yield
        finally:
            with self._changed:
                self._is_closed = True
                self._changed.notify()
            writer.join(_SECONDS_TO_FLUSH)

    def _is_urgent(self) -> bool:
        return self._is_closed or self._queued_bytes > _QUEUE_BYTES // 4

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._is_closed)
                entries, self._queue = self._queue, []
            if not entries:
                return
            self._write(entries)
            with self._changed:
                self._queued_bytes -= sum(entry.nbytes for entry in entries)
                del entries
                self._changed.wait_for(self._is_urgent, _SECONDS_BETWEEN_WRITES)

    def _write(self, entries: list[Entry]) -> None:
        left, problem = sum(entry.rows for entry in entries), None
        try:
            for count in self._files.append(line for own in entries for line in own.lines()):
                self._metrics.log_written.inc(count)
                left -= count
        except Exception as error:  # the server lives on, and its operator learns of it
            problem = getattr(error, "strerror", None) or repr(error)
        self._metrics.log_dropped.labels("write_failed" if problem else "too_large").inc(left)
        if problem and problem != self._problem:
            say(f"warning: {self._files.folder}: {problem}. The log drops rows until it can write.")
        elif self._problem and not problem:
            say(f"The log in {self._files.folder} is written again.")
        self._problem = problem


class _Files:
    """A reader could see half of an appended line, so a longer file replaces the newest one."""

    def __init__(self, folder: Location, most_bytes: int) -> None:
        if not isinstance(folder, LocalPath):
            raise JobError(f"{folder}: the log needs a disk. Give --log a local folder.")
        self.folder = folder
        self._most_bytes = most_bytes
        self._file_bytes = min(_FILE_BYTES, most_bytes // 8)
        self._newest: LocalPath | None = None
        if os.path.isfile(folder.path):
            raise JobError(f"{folder}: it is a file. Give --log a folder.")
        os.makedirs(folder.path, 0o750, exist_ok=True)
        if not os.access(folder.path, os.R_OK | os.W_OK | os.X_OK):
            raise JobError(f"{folder}: this user can't write there. Give --log another folder.")

    def append(self, lines: Iterable[bytes]) -> Iterator[int]:
        """Tells how many lines each write added. It skips a line that is larger than the log."""
        file, self._newest = self._newest, None  # after a failure, a new file needs less room
        data, count = bytearray((file and file.read_if_there()) or b""), 0
        file = file if data else None  # someone has taken it away
        for line in (line for line in lines if len(line) <= self._most_bytes):
            if data and len(data) + len(line) > self._file_bytes:
                if count:
                    self._write(file, data)
                    yield count
                file, data, count = None, bytearray(), 0
            data += line
            count += 1
        if count:
            self._newest = self._write(file, data)
            yield count

    def _write(self, file: LocalPath | None, data: bytearray) -> LocalPath:
        if file is None:
            now = datetime.datetime.now(datetime.UTC)
            file = self.folder / f"requests-{now:%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(4)}.jsonl"
            os.makedirs(self.folder.path, 0o750, exist_ok=True)
            self._make_room(max(len(data), self._file_bytes))
        draft = self.folder / f".{file.name.removesuffix('.jsonl')}.draft"
        try:
            with open(draft.path, "xb", opener=functools.partial(os.open, mode=0o640)) as stream:
                stream.write(data)
            os.replace(draft.path, file.path)
        finally:
            draft.remove()
        return file

    def _make_room(self, count: int) -> None:
        """The files of every server in this folder count, and the least recent go first."""
        files = []
        for name in filter(LOG_NAME.fullmatch, os.listdir(self.folder.path)):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat((self.folder / name).path)
                files.append((status.st_mtime_ns, name, status.st_size))
        for _, name, size in sorted(files, reverse=True):
            if (count := count + size) > self._most_bytes:
                (self.folder / name).remove()
