"""Whose work runs next, and who makes room. The steps here are the tests' own."""

import asyncio
import tracemalloc

import pytest

from skewless.serving.admission import LIGHT_WORK, Chunk, Limits, Pause, Refusal, Room, Workers
from skewless.sources.names import ColumnNames


def endless(work_left):
    while True:
        yield Pause(work_left, 0)


def short(work_left):
    yield Pause(work_left, 0)
    yield Chunk(b"done", is_last=True)


@pytest.mark.parametrize("of_others", [1e12, LIGHT_WORK + 1], ids=["larger", "smaller"])
def test_a_heavy_request_gets_its_turns_among_others(of_others):
    async def answer(workers):
        def run(steps, work):
            return asyncio.create_task(workers.next_chunk(steps(work), Pause(work, 0), print))

        others = [run(endless, of_others) for _ in range(3)]
        chunk = await asyncio.wait_for(run(short, 2 * LIGHT_WORK), 60)
        assert not any(other.done() for other in others)
        return chunk.data

    with (workers := Workers()).running():
        assert asyncio.run(answer(workers)) == b"done"


@pytest.mark.parametrize(
    ("sizes", "stalled", "ended"),
    [([30, 40, 35], None, 1), ([40, 40, 40], None, 2), ([30, 40, 35], 0, 0), ([500], None, None)],
    ids=["the largest", "the newest", "the stalled", "not one that is alone"],
)
def test_who_makes_room(monkeypatch, sizes, stalled, ended):
    monkeypatch.setattr("skewless.serving.admission._STALLED_SECONDS", 0)
    room = Room(Limits(max_bytes=25, max_rows=1, max_values=0, max_pixels=0, client_timeout=60))

    async def status(number):
        try:
            async with room.visit(sizes[number]) as visit:
                if number != stalled:
                    visit.wait_for_server()
                room.hold(visit, sizes[number])
                await asyncio.sleep(0.01)
        except Refusal as refusal:
            return refusal.status
        return 200

    async def statuses():
        return await asyncio.gather(*map(status, range(len(sizes))))

    assert asyncio.run(statuses()) == [503 if n == ended else 200 for n in range(len(sizes))]


def test_the_keys_of_earlier_requests_are_not_kept():
    names = ColumnNames(["a"], {})
    tracemalloc.start()
    for number in range(20):
        names.match((f"{number}".ljust(2_000_000, "k"),))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 10_000_000
