"""A worker's share of a split, an epoch at a time, reordered and regrouped in bounded memory."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .options import LoaderOptions
from .shards import Block, ShardReader, Stretch, check_sizes, part_of, rows_in, share_of

Stream = Iterator[pa.RecordBatch]

_CHUNK_ROWS, _CHUNK_BYTES = 1 << 13, 8 << 20
"""Enough to spread the cost of a call, and little enough to copy freely."""
_POOL_BYTES = 256 << 20
LANES = 8
"""How many files, or row groups, a shuffle draws from at a time."""
_TURNS = 4
"""How often each lane adds rows while the shuffle's buffer fills."""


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


def window_starts(rows: int, options: LoaderOptions) -> range:
    """Of this worker's windows."""
    starts = range(0, rows - (options.window or 1) + 1, options.window_shift)
    return starts[options.index :: options.workers]


class Epochs:
    def __init__(self, reader: ShardReader, split: str, options: LoaderOptions) -> None:
        manifest = reader.files.manifest
        self.reader, self.options, self._width = reader, options, options.window or 1
        self.is_shuffled = options.shuffles(manifest, split)
        worker = (0, 1) if options.window else (options.index, options.workers)
        self._share = share_of(manifest.split(split).shards, *worker)
        rows = rows_in(self._share)
        check_sizes(reader.files, (stretch.shard for stretch in self._share))
        self._starts = window_starts(rows, options) if options.window else range(rows)
        self.batch_count = options.batch_count(len(self._starts))
        usual = manifest.shuffle_buffer(split, self._width) if rows else 1
        self._capacity = max(options.shuffle_buffer or usual, options.batch_size)

    @property
    def is_divisible(self) -> bool:
        """Whether reading it in parts keeps its order as good: not if it is shuffled as a whole."""
        return self.is_shuffled and len(self._starts) > self._capacity

    def chunks(self, seed: Sequence[int], part: int = 0, parts: int = 1) -> Stream:
        """Each chunk divides into whole batches, but for the epoch's last.

        Readers with the same `seed` may each take a part. Only the last part ends in a short batch.
        """
        options, share = self.options, self._share
        seed = [int(number) % 2**64 for number in (*seed, options.index)]
        rng = np.random.default_rng([*seed, part + 1])
        if self.is_shuffled and not options.window:
            share = [share[n] for n in np.random.default_rng([*seed, 0]).permutation(len(share))]
            if parts > 1:
                edges = (self.batch_count * n // parts for n in (part, part + 1))
                share = part_of(share, *(edge * options.batch_size for edge in edges))
            step = max(1, self._capacity // (LANES * _TURNS))
            lanes = (sliced(self.reader.read(b), step) for b in self._mixed(share, rng))
            rows = interleaved(lanes, LANES)
        else:
            blocks = itertools.chain.from_iterable(map(self.reader.blocks, share))
            rows = itertools.chain.from_iterable(map(self.reader.read, blocks))
        if options.window:
            rows = windows(rows, options.window, self._starts)
        if self.is_shuffled:
            rows = shuffled(rows, rng, self._capacity, self._width, not options.shuffle_buffer)
        return in_multiples(rows, options.batch_size * self._width, options.drop_remainder)

    def _mixed(self, share: list[Stretch], rng: np.random.Generator) -> Iterator[Block]:
        """A few shards at a time, so that the first batch doesn't wait for every footer."""
        for first in range(0, len(share), LANES):
            some = share[first : first + LANES]
            blocks = [block for stretch in some for block in self.reader.blocks(stretch)]
            yield from (blocks[n] for n in rng.permutation(len(blocks)))
