"""Small requests that wait at the same time share one call, as a call costs more than a row.

It is only a shortcut. If anything is amiss with any of them, each takes the way of a large request,
and gets its own answer or its own error there.
"""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..runtime.description import EXAMPLES
from ..runtime.export.base import as_arrays
from ..runtime.export.sizes import Call, Plan
from ..runtime.history.held import HeldTables
from .admission import LIGHT_THREADS, LIGHT_WORK, Chunk, Pause, Steps, Workers
from .answers import answer_chunks
from .rest import RestApi, parsed, values_in_body

MOST_BYTES = 32 << 10
"""In a small request's body."""
_MOST_BYTES_TOGETHER = 256 << 10
_MOST_OUTPUTS = 1 << 16
_MANY_REQUESTS = 64
_TURNS_TO_ARRIVE = 4
"""Of the event loop, from an answer that is sent to the next request's body."""
_SECONDS_ALONE = 0.01
"""A call has this long to itself. A slower one is busy in the model, which frees the interpreter,
so the next starts on another core."""

Answer = list[Chunk] | None
"""None if the request must be answered by itself."""


class _Waiting(NamedTuple):
    api: RestApi
    body: bytearray
    answer: "asyncio.Future[Answer]"


class Gatherer:
    """No request waits for another to come. Only the event loop uses it."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._waiting: deque[_Waiting] = deque()
        self._leader: asyncio.Task[None] | None = None
        self._calls: set[asyncio.Task[None]] = set()

    @property
    def is_busy(self) -> bool:
        """Whether every thread has a call."""
        return len(self._calls) >= LIGHT_THREADS

    async def answer(self, api: RestApi, body: bytearray) -> Answer:
        """The body is of at most MOST_BYTES."""
        if not api.trials.allow_gathering:
            return None
        self._waiting.append(own := _Waiting(api, body, asyncio.get_running_loop().create_future()))
        self._leader = self._leader or asyncio.create_task(self._lead())
        return await own.answer

    async def _lead(self) -> None:
        while self._waiting:
            if self.is_busy:  # the next group grows meanwhile
                await asyncio.wait(self._calls, return_when=asyncio.FIRST_COMPLETED)
            await self._arrivals()
            self._calls.add(call := asyncio.create_task(self._call(self._next_group())))
            call.add_done_callback(self._calls.discard)
            await asyncio.wait([call], timeout=_SECONDS_ALONE)
        self._leader = None

    async def _arrivals(self) -> None:
        """Lets the requests that the sockets have already make their way here."""
        count = 0
        while count < (count := len(self._waiting)) < _MANY_REQUESTS:
            for _ in range(_TURNS_TO_ARRIVE):
                await asyncio.sleep(0)

    def _next_group(self) -> list[_Waiting]:
        group, size, waiting = [self._waiting.popleft()], 0, self._waiting
        while waiting and waiting[0].api is group[0].api and size < _MOST_BYTES_TOGETHER:
            group.append(waiting.popleft())
            size += len(group[-1].body)
        return group

    async def _call(self, group: list[_Waiting]) -> None:
        group = [each for each in group if not each.answer.done()]  # the others have been ended
        answers: list[Answer] = [None] * len(group)

        def steps() -> Steps:
            with contextlib.suppress(Exception):  # it comes again, to the request that caused it
                answers[:] = _answers(group[0].api, [each.body for each in group]) or answers
            yield Chunk(b"")

        await self._workers.next_chunk(steps(), Pause(0, 0), lambda _: None)
        for each, answer in zip(group, answers, strict=True):
            if not each.answer.done():
                each.answer.set_result(answer)


def _answers(api: RestApi, bodies: Sequence[bytearray]) -> list[Answer] | None:
    requests, values = [parsed([body]) for body in bodies], values_in_body(bodies)
    rows = [request["instances"] for request in requests]
    (signature,) = {request.get("signature_name") for request in requests}
    if signature == EXAMPLES or not all(isinstance(own, list) and own for own in rows):
        return None
    api.check_body(values)
    tables = api.held_tables()

    def called(instances: list[Any]) -> tuple[Plan, list[Call], np.ndarray] | None:
        request = {"instances": instances, "signature_name": signature}
        return _called(api, request, values, tables)

    if not (together := called(list(itertools.chain(*rows)))):
        return None
    plan, calls, tallies = together
    outputs, ends = as_arrays(calls), itertools.accumulate(map(len, rows), initial=0)
    parts = [{key: x[a:b] for key, x in outputs.items()} for a, b in itertools.pairwise(ends)]
    alone = (as_arrays(own[1]) for own in map(called, rows) if own)
    if len(rows) > 1 and not api.trials.approve(parts, alone):
        return None
    answers: list[Answer] = [
        list(answer_chunks([(np.arange(len(own)), part)], True, api.version))
        for own, part in zip(rows, parts, strict=True)
    ]
    api.record(plan.rows(), tables, calls, tallies)
    return answers


def _called(
    api: RestApi, request: dict[str, Any], values: int, tables: HeldTables
) -> tuple[Plan, list[Call], np.ndarray] | None:
    """None unless it is so light that it needs no pause."""
    plan, _ = api.plan(request, values, tables)
    work = plan.work()
    if work.sum() > LIGHT_WORK or len(work) * plan.widths.of_outputs > _MOST_OUTPUTS:
        return None
    steps = api.calls(plan)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        calls, tallies = end.value
        return plan, calls, tallies
