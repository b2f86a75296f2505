"""Assembles pieces into shards: of equal size, in input order or shuffled, gzipped or not."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...columns.arrays import offsets_of
from ...schemas.errors import DataError
from ...schemas.job import RowSettings
from ...schemas.manifest import SAMPLE, Shard
from ...schemas.settings import MAX_SPLITS, OutputSettings
from ..rows.reading import too_many_splits
from ..rows.sample import sample_file
from ..sinks.tfrecord import Piece, ShardWriter, Slice, shard_name
from .stage import Artifact, ParallelStage
from .write import SHARD_BYTES, Pieces


@dataclass(frozen=True)
class _ShardPlan:
    split: str
    number: int
    count: int
    blocks_per_shard: int
    """A shuffled shard is made of blocks that each fit in memory."""
    pieces: slice | None = None
    """The whole pieces that it is made of. Otherwise it gets an equal share of the rows."""


Shards = dict[str, list[Shard]]
"""By split."""
_Assembled = tuple[str, Shard, dict[str, int]]
"""A split, one of its shards, and the positions of the sampled rows in it."""


@dataclass
class Assemble(ParallelStage[_ShardPlan, _Assembled, Shards]):
    pieces: Artifact[Pieces]
    rows: RowSettings
    settings: OutputSettings
    title = "Writing shards"

    def tasks(self) -> list[_ShardPlan]:
        by_split = self.pieces.load().by_split
        if len(by_split) > MAX_SPLITS:
            raise too_many_splits(self.rows)
        if len({split.lower() for split in by_split}) < len(by_split):
            raise DataError(
                f"The splits {', '.join(by_split)} differ only in case. Give each one spelling."
            )
        plans = []
        for split, pieces in by_split.items():
            if self.settings.shards is None and not self.settings.shuffle:
                runs = _runs_of_shard_size(pieces)
                plans += [_ShardPlan(split, n, len(runs), 1, run) for n, run in enumerate(runs)]
                continue
            size, rows = sum(piece.bytes for piece in pieces), sum(piece.rows for piece in pieces)
            count = self.settings.shards or max(1, min(rows, round(size / SHARD_BYTES)))
            blocks = max(1, round(size / count / SHARD_BYTES))
            plans += [_ShardPlan(split, number, count, blocks) for number in range(count)]
        return plans

    def prepare(self, scratch: str) -> None:
        self._by_split = self.pieces.load().by_split

    def run(self, index: int, task: _ShardPlan) -> _Assembled:
        pieces, gzip = self._by_split[task.split], self.settings.compression == "gzip"
        path = f"{task.split}/{shard_name(task.number, task.count, gzip)}"
        seed = [self.rows.splits.seed, index, 1]
        rng = np.random.default_rng(seed) if self.settings.shuffle else None
        own = _consecutive(pieces, task)
        if len(own) == 1 and own[0].end - own[0].start == own[0].piece.rows and not (gzip or rng):
            piece = own[0].piece
            piece.data.link_to(self.work.output / path)
            whole = Shard(path, piece.rows, piece.bytes, f"{piece.crc32c:08x}")
            return task.split, whole, {name: row for row, name in piece.sampled.items()}
        rows, sampled = 0, {}
        with (self.work.output / path).create() as file, ShardWriter(file, gzip) as shard:
            for slices in _dealt(pieces, task) if rng else [own]:
                size = sum(s.end - s.start for s in slices)
                order = rng.permutation(size) if rng else None
                shard.add(slices, order)
                places = None if order is None else np.argsort(order)
                for position, name in _sampled(slices):
                    sampled[name] = rows + (position if places is None else int(places[position]))
                rows += size
        return task.split, Shard(path, rows, shard.size, f"{shard.crc:08x}"), sampled

    def gather(self, results: Iterator[_Assembled]) -> Shards:
        """Also writes the sample, now that each row's record has its place."""
        shards: Shards = {}
        places = {}
        for split, shard, sampled in results:
            shards.setdefault(split, []).append(shard)
            places.update({name: (shard.path, row) for name, row in sampled.items()})
        if batches := [batch for sample in self.pieces.load().samples for batch in sample.load()]:
            (self.work.output / SAMPLE).write(sample_file(batches, places))
        return shards


def _runs_of_shard_size(pieces: list[Piece]) -> list[slice]:
    """A piece joins the ones before it if that brings them nearer to a shard's size."""
    starts, size = [0], 0
    for index, piece in enumerate(pieces):
        if size and size + piece.bytes / 2 > SHARD_BYTES:
            starts.append(index)
            size = 0
        size += piece.bytes
    return [slice(start, end) for start, end in itertools.pairwise([*starts, len(pieces)])]


def _consecutive(pieces: list[Piece], plan: _ShardPlan) -> list[Slice]:
    if plan.pieces is not None:
        return [Slice(piece, 0, piece.rows) for piece in pieces[plan.pieces]]
    starts = offsets_of(np.array([piece.rows for piece in pieces], np.int64)).tolist()
    low, high = (-(-starts[-1] * n // plan.count) for n in (plan.number, plan.number + 1))
    slices = (
        Slice(p, max(low - s, 0), min(high - s, p.rows))
        for p, s in zip(pieces, starts, strict=False)
    )
    return [s for s in slices if s.start < s.end]


def _dealt(pieces: list[Piece], plan: _ShardPlan) -> Iterator[list[Slice]]:
    """Each block gets an equal share of every piece, whose rows are in random order already."""
    blocks = plan.count * plan.blocks_per_shard
    starts = offsets_of(np.array([piece.rows for piece in pieces], np.int64)).tolist()

    def dealt_before(rows: int, block: int) -> int:
        """Of `rows` dealt out in turn, how many go to the blocks before this one."""
        return rows // blocks * block + min(rows % blocks, block)

    for block in range(plan.number, blocks, plan.count):
        slices = (
            Slice(
                piece, *(dealt_before(end, b) - dealt_before(start, b) for b in (block, block + 1))
            )
            for piece, (start, end) in zip(pieces, itertools.pairwise(starts), strict=True)
        )
        yield [s for s in slices if s.start < s.end]


def _sampled(slices: list[Slice]) -> Iterator[tuple[int, str]]:
    first = 0
    for s in slices:
        yield from (
            (first + row - s.start, name)
            for row, name in s.piece.sampled.items()
            if s.start <= row < s.end
        )
        first += s.end - s.start
