"""The pieces that writing gives, and which of their rows go to which shard."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...columns.arrays import offsets_of
from ...reports.leakage import LeakageSamples
from ...reports.statistics import Statistics
from ...runtime.ledger import Ledger
from ...schemas.settings import OutputSettings
from ..sinks.base import Piece, Sink, Slice
from .stage import Artifact

SHARD_BYTES = 128 << 20
LEAST_TASKS = 6
"""Ranges are not joined into fewer tasks of writing."""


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
    leakage: Artifact[LeakageSamples]
    rejects: dict[str, str]
    """The checksum of each file of rejected rows."""
