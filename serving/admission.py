"""Which requests may hold memory, and whose work runs next. It knows no model and no format."""

import asyncio
import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, NamedTuple

LIGHT_WORK = 4_000_000
"""With no more work left than this, a request runs beside the others."""
LIGHT_THREADS = min(4, os.cpu_count() or 1)
"""Few, as Python runs one at a time, and each keeps memory of its own."""
_WORK_PER_SECOND = 50_000_000
"""Waiting counts as this much less work, so that a stream of smaller requests starves none."""
_SLOWEST_BYTES_PER_SECOND = 1000
_STALLED_SECONDS = 1


@dataclass(frozen=True)
class Limits:
    """The flags of `serve`."""

    max_bytes: int
    max_rows: int
    max_values: int
    max_pixels: int
    client_timeout: float

    @property
    def bytes_in_flight(self) -> int:
        """Room for four of the largest bodies, and the largest answer."""
        return 4 * self.max_bytes + 8 * self.max_values


class Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Pause(NamedTuple):
    """Between two steps of a request's work, where it can be dropped or made to wait."""

    work_left: float
    """Roughly, in values of tensors."""
    held_bytes: int


class Chunk(NamedTuple):
    """Of an answer."""

    data: bytes
    status: int = 200
    is_last: bool = False


Steps = Generator[Pause | Chunk, None, None]
"""A request's work, which ends with a last chunk."""


class Visit:
    """A request, from its headers to the end of its answer. Only the event loop uses it."""

    def __init__(self, size: int, deadline: asyncio.Timeout, patience: float) -> None:
        self.size = size
        """The most bytes that it has announced or held."""
        self.held_bytes = 0
        self.refusal: Refusal | None = None
        self._deadline = deadline
        self._patience = patience
        self._now = asyncio.get_running_loop().time

    def wait_for_client(self) -> None:
        self._reschedule(self._now() + self._patience)

    def wait_for_server(self) -> None:
        self._reschedule(None)

    def moved(self, count: int) -> None:
        """Bytes earn time, so that a slow upload goes on and a trickle does not."""
        if (due := self._deadline.when()) is not None:
            earned = due + count / _SLOWEST_BYTES_PER_SECOND
            self._reschedule(min(earned, self._now() + self._patience))

    @property
    def is_stalled(self) -> bool:
        due = self._deadline.when()
        return due is not None and self._now() + self._patience - due > _STALLED_SECONDS

    def end(self, refusal: Refusal) -> None:
        """Its block raises the refusal, wherever it waits."""
        self._reschedule(0)
        self.refusal = self.refusal or refusal

    def _reschedule(self, due: float | None) -> None:
        if not (self.refusal or self._deadline.expired()):
            self._deadline.reschedule(due)


class Room:
    """Bounds the bytes that requests hold together: their bodies, rows and answers."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._visits: dict[Visit, None] = {}
        self._held_bytes = 0

    @contextlib.asynccontextmanager
    async def visit(self, announced_bytes: int) -> AsyncIterator[Visit]:
        patience = self._limits.client_timeout
        try:
            async with asyncio.timeout(patience) as deadline:
                self._visits[visit := Visit(announced_bytes, deadline, patience)] = None
                try:
                    yield visit
                finally:
                    self._release(visit)
        except TimeoutError:
            text = (
                f"The upload stalled or crawled for {patience} s. Retry, or raise --client-timeout."
            )
            raise visit.refusal or Refusal(408, text) from None

    def hold(self, visit: Visit, count: int) -> None:
        """Ends requests until there is room: the stalled first, then the largest and newest."""
        if visit not in self._visits:
            return
        self._held_bytes += count - visit.held_bytes
        visit.held_bytes, visit.size = count, max(count, visit.size)
        while self._held_bytes > self._limits.bytes_in_flight and len(self._visits) > 1:
            holders = (other for other in reversed(self._visits) if other.held_bytes)
            self._release(last := max(holders, key=lambda other: (other.is_stalled, other.size)))
            text = f"The server holds its limit of {self._limits.bytes_in_flight:,} bytes"
            last.end(Refusal(503, f"{text} for requests. Try again, or send less."))

    def _release(self, visit: Visit) -> None:
        if visit in self._visits:
            del self._visits[visit]
            self._held_bytes -= visit.held_bytes


@dataclass
class _Task:
    steps: Steps | None
    """None once it is dropped, which frees its memory even while it is queued."""
    on_growth: Callable[[int], Any]
    held_bytes: int
    chunk: Future[Chunk]


_Lane = queue.PriorityQueue[tuple[float, int, _Task | None]]


class Workers:
    """Runs a step at a time, of the request that has the least work left.

    Heavy requests share one thread, so their memory never adds up and light ones never wait
    for them.
    """

    def __init__(self) -> None:
        self._light: _Lane = queue.PriorityQueue()
        self._heavy: _Lane = queue.PriorityQueue()
        self._ties = itertools.count()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        lanes = [self._heavy, *[self._light] * LIGHT_THREADS]
        for lane in lanes:  # the process waits for no daemon, however long its step
            threading.Thread(target=self._work, args=(lane,), daemon=True).start()
        try:
            yield
        finally:
            for lane in lanes:
                lane.put((-1, next(self._ties), None))

    async def next_chunk(self, steps: Steps, start: Pause, hold: Callable[[int], None]) -> Chunk:
        """If this is cancelled, no further step runs. `hold` learns when the steps hold more."""
        loop = asyncio.get_running_loop()

        def on_growth(count: int) -> None:
            loop.call_soon_threadsafe(hold, count)

        task = _Task(steps, on_growth, start.held_bytes, Future())
        self._queue(task, start.work_left)
        try:
            return await asyncio.wrap_future(task.chunk)
        finally:
            task.steps = None
            del steps  # or else a traceback would keep them

    def _lane(self, work_left: float) -> _Lane:
        return self._light if work_left <= LIGHT_WORK else self._heavy

    def _queue(self, task: _Task, work_left: float) -> None:
        rank = time.monotonic() + work_left / _WORK_PER_SECOND
        self._lane(work_left).put((rank, next(self._ties), task))

    def _work(self, lane: _Lane) -> None:
        while task := lane.get()[-1]:
            with contextlib.suppress(InvalidStateError):  # it was dropped meanwhile
                try:
                    self._run(task, lane)
                except Exception as error:
                    task.chunk.set_exception(error)

    def _run(self, task: _Task, lane: _Lane) -> None:
        while (steps := task.steps) is not None:
            if isinstance(result := next(steps), Chunk):
                task.chunk.set_result(result)
                return
            if result.held_bytes > task.held_bytes:
                task.held_bytes = result.held_bytes
                task.on_growth(result.held_bytes)
            # Queueing would wake another thread for nothing.
            if not (lane.empty() and lane is self._lane(result.work_left)):
                self._queue(task, result.work_left)
                return
