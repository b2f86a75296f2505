"""Reorders and regroups streams of Arrow batches, in bounded memory."""

import collections
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Stream = Iterator[pa.RecordBatch]

_CHUNK_ROWS, _CHUNK_BYTES = 1 << 13, 8 << 20
"""Enough to spread the cost of a call, and little enough to copy freely."""
_POOL_BYTES = 256 << 20


def _fitting(batch: pa.RecordBatch, size: int) -> int:
    """How many rows like these take that many bytes."""
    return max(1, size * len(batch) // max(1, batch.nbytes))


def _chunk_rows(batch: pa.RecordBatch) -> int:
    return min(_CHUNK_ROWS, _fitting(batch, _CHUNK_BYTES))


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _taken(batch: pa.RecordBatch, starts: np.ndarray, width: int) -> pa.RecordBatch:
    """The runs of `width` rows that begin at `starts`."""
    rows = (starts[:, None] + np.arange(width)).ravel()
    indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])  # no pandas
    return pc.take(batch, indices, boundscheck=False)


def sliced(batches: Iterable[pa.RecordBatch], rows: int) -> Stream:
    return (batch.slice(start, rows) for batch in batches for start in range(0, len(batch), rows))


def interleaved(streams: Iterator[Stream], lanes: int) -> Stream:
    """A batch from each of a few streams in turn. The next stream replaces one that has ended."""
    turns = collections.deque(itertools.islice(streams, lanes))
    while turns:
        if (batch := next(turns[0], None)) is None:
            turns.popleft()
            turns.extend(itertools.islice(streams, 1))
        else:
            yield batch
            turns.rotate(-1)


def windows(batches: Stream, size: int, starts: range) -> Stream:
    """The rows of each window, one window after another."""
    held: list[pa.RecordBatch] = []
    before = 0
    for batch in batches:
        rows = _joined([*held, batch])
        ready = np.arange(starts.start, before + len(rows) - size + 1, starts.step) - before
        step = max(1, _chunk_rows(rows) // size)
        for first in range(0, len(ready), step):
            yield _taken(rows, ready[first : first + step], size)
        starts = starts[len(ready) :]
        passed = max(0, len(rows) - size + 1)
        held, before = [rows.slice(passed)], before + passed


def shuffled(
    batches: Stream, rng: np.random.Generator, capacity: int, width: int, is_capped: bool
) -> Stream:
    """Shuffles runs of `width` rows. Whenever it holds `capacity` of them, a random half leaves.

    If it `is_capped`, it holds fewer where they are large: well-compressed rows can fool a guess.
    """
    held: list[pa.RecordBatch] = []
    count = 0

    def drawn(kept: int) -> pa.RecordBatch:
        pool = _joined(held)
        held.clear()
        # In one go, as each column then stays in the processor's cache while it is gathered.
        pool = _taken(pool, rng.permutation(len(pool) // width) * width, width)
        held.append(pool.slice(0, kept * width))
        return pool.slice(kept * width)

    for batch in batches:
        if is_capped and not count:
            capacity = min(capacity, max(2, _fitting(batch, _POOL_BYTES) // width))
        held.append(batch)
        if (count := count + len(batch) // width) > capacity:
            yield drawn(count := capacity // 2)
    if count:
        yield drawn(0)


def in_multiples(batches: Stream, rows: int, drop_remainder: bool) -> Stream:
    """The same rows in chunks that divide into batches of `rows`, and then the remainder."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        if count and count + len(batch) >= rows:  # only the batch that straddles is copied
            yield _joined([*held, batch.slice(0, rows - count)])
            batch, held, count = batch.slice(rows - count), [], 0
        if whole := len(batch) // rows * rows:
            yield from sliced([batch.slice(0, whole)], max(1, _chunk_rows(batch) // rows) * rows)
        if whole < len(batch):
            held.append(batch.slice(whole))
            count += len(batch) - whole
    if count and not drop_remainder:
        yield _joined(held)
