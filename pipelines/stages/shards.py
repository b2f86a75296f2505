"""From pieces to shards: the rounds of a shuffle, and the copying.

A round keeps any task from reading, or being read by, many others. Each task takes a slice from a
few pieces, for a few blocks, and writes one piece. So a partition of P pieces for B blocks becomes
several partitions, each with a fraction of both.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...columns.arrays import offsets_of
from ...reports.leakage import LeakageSamples
from ...reports.statistics import Statistics
from ...runtime.ledger import Ledger
from ...schemas.job import RowSettings
from ...schemas.manifest import SAMPLE, Shard
from ...schemas.settings import OutputSettings
from ...storage.location import Location
from ..sinks.base import Piece, PieceWriter, Sink, Slice
from .scan.sample import sample_file
from .stage import Artifact, Chain, ParallelStage

SHARD_BYTES = 128 << 20
LEAST_TASKS = 6
"""Ranges are not joined into fewer tasks of writing."""
FAN_IN = 32
ROUNDS = 2
"""With assembling, they keep to FAN_IN up to 32,768 pieces, or 4 TB."""
Shards = dict[str, list[Shard]]
"""By split."""
_Assembled = tuple[str, Shard, dict[str, int]]
"""A split, one of its shards, and the positions of the sampled rows in it."""


@dataclass(frozen=True)
class ShufflePartition:
    """Pieces of one split, in the order of the input."""

    pieces: list[Piece]
    blocks: range
    """In a shuffle, those that get its rows. A block fits in memory; a shard has one or more."""


def shards_and_blocks(pieces: Sequence[Piece], settings: OutputSettings) -> tuple[int, int]:
    """How many of each a split has, if its shards are of equal size."""
    size, rows = sum(piece.bytes for piece in pieces), sum(piece.rows for piece in pieces)
    shards = settings.shards or max(1, min(rows, round(size / SHARD_BYTES)))
    return shards, shards * max(1, round(size / shards / SHARD_BYTES))


def shard_bytes(total: int, sink: Sink) -> int:
    """Where joining pieces means encoding them again, shards are as small as a task's piece."""
    if sink.joins_by_copying or sink.settings.shuffle or sink.settings.shards:
        return SHARD_BYTES
    return min(max(total // LEAST_TASKS, SHARD_BYTES // 8), SHARD_BYTES)


def runs_of_shard_size(pieces: Sequence[Piece], sink: Sink) -> list[list[Slice]]:
    """A piece joins the ones before it if that brings them nearer to a shard's size."""
    runs: list[list[Slice]] = [[]]
    size, wanted = 0, shard_bytes(sum(piece.bytes for piece in pieces), sink)
    for piece in pieces:
        if size and size + piece.bytes / 2 > wanted:
            runs.append([])
            size = 0
        runs[-1].append(Slice(piece, 0, piece.rows))
        size += piece.bytes
    return runs


def equal_runs(pieces: Sequence[Piece], count: int) -> list[list[Slice]]:
    starts = _starts(pieces)
    runs = []
    for low, high in itertools.pairwise(-(-int(starts[-1]) * n // count) for n in range(count + 1)):
        own = range(np.searchsorted(starts, low, "right") - 1, np.searchsorted(starts, high))
        slices = (
            Slice(
                pieces[n], int(max(low - starts[n], 0)), int(min(high, starts[n + 1]) - starts[n])
            )
            for n in own
        )
        runs.append([s for s in slices if s.start < s.end])
    return runs


def round_robin_slices(partition: ShufflePartition, edges: Sequence[int]) -> list[list[Slice]]:
    """For each run of blocks between two edges, its slice of every piece, even an empty one.

    It gets as many rows as if they were dealt out in turn, so blocks differ by a row at most. The
    rows of a piece are in random order already.
    """
    turns, rest = np.divmod(_starts(partition.pieces), len(partition.blocks))
    before = np.array(edges)[:, None] - partition.blocks.start
    bounds = np.diff(turns * before + np.minimum(rest, before)).tolist()
    return [list(map(Slice, partition.pieces, *pair)) for pair in itertools.pairwise(bounds)]


def _starts(pieces: Sequence[Piece]) -> np.ndarray:
    return offsets_of(np.array([piece.rows for piece in pieces], np.int64))


@dataclass(frozen=True)
class Pieces:
    by_split: dict[str, list[ShufflePartition]]
    """A declared split is there even if it has no rows. Only a shuffle makes several partitions."""
    sink: Artifact[Sink]
    ledger: Ledger
    usage: Statistics
    samples: list[Artifact[list[pa.RecordBatch]]]
    made_up: list[Artifact[dict[str, bytes]]]
    """For the sample's rows, the records of its made-up values."""
    leakage: Artifact[LeakageSamples]
    rejects: dict[str, str]
    """The checksum of each file of rejected rows."""
    shuffled: set[str]
    """The splits that are to be."""
    unsampled: int = 0
    """The rows that the sample leaves out for their events."""
    feature_sample: Artifact[np.ndarray] | None = None
    """From a FeatureSampler, for a fit that has a label."""


class _Mixture(NamedTuple):
    blocks: range
    slices: list[Slice]
    sink: Artifact[Sink]


@dataclass
class Mix(ParallelStage[_Mixture, tuple[range, Piece], Pieces]):
    pieces: Artifact[Pieces]
    seed: int
    number: int
    """From 1."""
    is_in_order: bool
    """Whether the rows of each piece are, as Write didn't know that they would be shuffled."""

    def tasks(self) -> list[_Mixture]:
        tasks: list[_Mixture] = []
        given = self.pieces.load()
        for partitions in (own for split, own in given.by_split.items() if split in given.shuffled):
            if self.is_in_order and len(blocks := partitions[0].blocks) > 1:
                wholes = (Slice(piece, 0, piece.rows) for piece in partitions[0].pieces)
                tasks += [_Mixture(blocks, [whole], given.sink) for whole in wholes]
                continue
            widest = max(
                max(len(partition.pieces), len(partition.blocks)) for partition in partitions
            )
            rounds = next(n for n in itertools.count(1) if widest <= FAN_IN**n)
            if (rounds := min(rounds, ROUNDS - self.number + 2)) > 1:
                for partition in (partition for partition in partitions if partition.pieces):
                    tasks += _tasks(partition, rounds, given.sink)
        return tasks

    def run(self, index: int, task: _Mixture) -> tuple[range, Piece]:
        split = task.slices[0].piece.split
        data, sink = self.file(str(index), split), task.sink.load()
        rng = np.random.default_rng([self.seed, index, 1 + self.number])
        with data.create() as file:
            writer = PieceWriter(sink, split, data, file, rng)
            for some in task.slices:
                for number, records in enumerate(sink.read(some)):
                    writer.add(records, {} if number else some.sampled())
            return task.blocks, writer.close()

    def gather(self, results: Iterator[tuple[range, Piece]]) -> Pieces:
        mixed: dict[str, list[ShufflePartition]] = {}
        for (split, blocks), own in itertools.groupby(results, lambda r: (r[1].split, r[0])):
            mixed.setdefault(split, []).append(
                ShufflePartition([piece for _, piece in own], blocks)
            )
        given = self.pieces.load()
        return replace(given, by_split=given.by_split | mixed)

    def obsolete_folders(self) -> Iterable[Location]:
        return _folders(self.pieces.load()) - _folders(self.output.load())


def _tasks(partition: ShufflePartition, rounds: int, sink: Artifact[Sink]) -> Iterator[_Mixture]:
    """`rounds` are still to come, this one and assembling among them."""
    pieces, blocks = partition.pieces, partition.blocks
    fan_in = math.ceil(len(pieces) ** (1 / rounds))
    firsts = range(0, len(pieces), fan_in)
    heaviest = max(sum(piece.bytes for piece in pieces[n : n + fan_in]) for n in firsts)
    # Enough new partitions for a task's rows to fit in memory.
    count = min(len(blocks), math.ceil(max(len(blocks) ** (1 / rounds), heaviest / SHARD_BYTES)))
    edges = [blocks.start + len(blocks) * n // count for n in range(count + 1)]
    for bounds, slices in zip(
        itertools.pairwise(edges), round_robin_slices(partition, edges), strict=True
    ):
        for first in firsts:
            if own := [s for s in slices[first : first + fan_in] if s.start < s.end]:
                yield _Mixture(range(*bounds), own, sink)


def _folders(pieces: Pieces) -> set[Location]:
    partitions = itertools.chain.from_iterable(pieces.by_split.values())
    return {piece.data.parent for partition in partitions for piece in partition.pieces}


class _ShardPlan(NamedTuple):
    split: str
    path: str
    blocks: list[list[Slice]]
    is_shuffled: bool
    """Whether each block is put in random order."""
    sink: Artifact[Sink]


def may_shuffle(settings: OutputSettings, rows: RowSettings) -> bool:
    return not rows.splits.time if settings.shuffle is None else settings.shuffle


def add_shards(
    chain: Chain, pieces: Artifact[Pieces], settings: OutputSettings, rows: RowSettings
) -> Artifact[Shards]:
    for number in range(1, ROUNDS + 1) if may_shuffle(settings, rows) else ():
        is_in_order = number == 1 and not settings.shuffle
        pieces = chain.add(Mix(pieces, rows.splits.seed, number, is_in_order))
    return chain.add(Assemble(pieces, settings, rows.splits.seed))


@dataclass
class Assemble(ParallelStage[_ShardPlan, _Assembled, Shards]):
    pieces: Artifact[Pieces]
    settings: OutputSettings
    seed: int
    title = "Writing shards"

    def tasks(self) -> list[_ShardPlan]:
        plans, pieces = [], self.pieces.load()
        sink = pieces.sink.load()
        for split, partitions in pieces.by_split.items():
            is_shuffled = split in pieces.shuffled
            shards = self._blocks_by_shard(partitions, sink, is_shuffled)
            for number, blocks in enumerate(shards):
                path = f"{split}/part-{number:05}-of-{len(shards):05}{sink.suffix}"
                plans.append(_ShardPlan(split, path, blocks, is_shuffled, pieces.sink))
        return plans

    def _blocks_by_shard(
        self, partitions: list[ShufflePartition], sink: Sink, is_shuffled: bool
    ) -> list[list[list[Slice]]]:
        pieces = [piece for partition in partitions for piece in partition.pieces]
        count, blocks = shards_and_blocks(pieces, self.settings)
        if not is_shuffled:
            runs = (
                equal_runs(pieces, count)
                if self.settings.shards
                else runs_of_shard_size(pieces, sink)
            )
            return [[run] for run in runs]
        by_block: list[list[Slice]] = [[] for _ in range(blocks)]
        for partition in partitions:
            edges = [*partition.blocks, partition.blocks.stop]
            for block, slices in zip(
                partition.blocks, round_robin_slices(partition, edges), strict=True
            ):
                by_block[block] = [s for s in slices if s.start < s.end]
        return [by_block[number::count] for number in range(count)]

    def run(self, index: int, task: _ShardPlan) -> _Assembled:
        target = self.work.output / task.path
        rng = np.random.default_rng([self.seed, index, 1]) if task.is_shuffled else None
        if not rng and len(task.blocks[0]) == 1 and (only := task.blocks[0][0]).is_whole:
            piece = only.piece
            piece.data.link_to(target)
            whole = Shard(task.path, piece.rows, piece.stored_bytes, f"{piece.crc32c:08x}")
            return task.split, whole, {name: row for row, name in piece.sampled.items()}
        rows, sampled = 0, {}
        with target.create() as file:
            shard = task.sink.load().writer(file)
            for slices in task.blocks:
                size = sum(s.end - s.start for s in slices)
                order = rng.permutation(size) if rng else None
                shard.add(slices, order)
                places = None if order is None else np.argsort(order)
                for position, name in _sampled(slices):
                    sampled[name] = rows + (position if places is None else int(places[position]))
                rows += size
            shard.close()
        return task.split, Shard(task.path, rows, shard.size, f"{shard.crc:08x}"), sampled

    def gather(self, results: Iterator[_Assembled]) -> Shards:
        """Also writes the sample, now that each row's record has its place."""
        shards: Shards = {}
        places = {}
        for split, shard, sampled in results:
            shards.setdefault(split, []).append(shard)
            places.update({name: (shard.path, row) for name, row in sampled.items()})
        if places:
            pieces = self.pieces.load()
            batches = [batch for sample in pieces.samples for batch in sample.load()]
            records = {name: own for some in pieces.made_up for name, own in some.load().items()}
            (self.work.output / SAMPLE).write(sample_file(batches, places, records))
        return shards


def _sampled(slices: list[Slice]) -> Iterator[tuple[int, str]]:
    first = 0
    for s in slices:
        yield from ((first + row, name) for row, name in s.sampled().items())
        first += s.end - s.start
