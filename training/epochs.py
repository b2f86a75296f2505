"""A worker's share of a split, an epoch at a time, as Arrow batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from . import streams
from .options import LoaderOptions
from .shards import Block, ShardReader, check_sizes
from .shares import Stretch, part_of, rows_in, share_of
from .streams import Stream

LANES = 8
"""How many files, or row groups, a shuffle draws from at a time."""
_TURNS = 4
"""How often each lane adds rows while the shuffle's buffer fills."""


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
            lanes = (streams.sliced(self.reader.read(b), step) for b in self._mixed(share, rng))
            rows = streams.interleaved(lanes, LANES)
        else:
            blocks = itertools.chain.from_iterable(map(self.reader.blocks, share))
            rows = itertools.chain.from_iterable(map(self.reader.read, blocks))
        if options.window:
            rows = streams.windows(rows, options.window, self._starts)
        if self.is_shuffled:
            rows = streams.shuffled(
                rows, rng, self._capacity, self._width, not options.shuffle_buffer
            )
        return streams.in_multiples(rows, options.batch_size * self._width, options.drop_remainder)

    def _mixed(self, share: list[Stretch], rng: np.random.Generator) -> Iterator[Block]:
        """A few shards at a time, so that the first batch doesn't wait for every footer."""
        for first in range(0, len(share), LANES):
            some = share[first : first + LANES]
            blocks = [block for stretch in some for block in self.reader.blocks(stretch)]
            yield from (blocks[n] for n in rng.permutation(len(blocks)))
