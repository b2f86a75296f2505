"""A round of a shuffle, which keeps any task from reading, or being read by, many others.

Each task takes a slice from a few pieces, for a few blocks, and writes one piece. So a pile of P
pieces for B blocks becomes several piles, each with a fraction of both.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ....storage.location import Location
from ...sinks.base import Piece, PieceWriter, Sink, Slice
from ..stage import Artifact, ParallelStage
from . import dealing
from .dealing import Pile, dealt
from .pieces import Pieces

FAN_IN = 32
ROUNDS = 2
"""With assembling, they keep to FAN_IN up to 32,768 pieces, or 4 TB."""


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

    def tasks(self) -> list[_Mixture]:
        tasks: list[_Mixture] = []
        given = self.pieces.load()
        for piles in given.by_split.values():
            widest = max(max(len(pile.pieces), len(pile.blocks)) for pile in piles)
            rounds = next(n for n in itertools.count(1) if widest <= FAN_IN**n)
            if (rounds := min(rounds, ROUNDS - self.number + 2)) > 1:
                for pile in (pile for pile in piles if pile.pieces):
                    tasks += _tasks(pile, rounds, given.sink)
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
        mixed: dict[str, list[Pile]] = {}
        for (split, blocks), own in itertools.groupby(results, lambda r: (r[1].split, r[0])):
            mixed.setdefault(split, []).append(Pile([piece for _, piece in own], blocks))
        given = self.pieces.load()
        return replace(given, by_split=given.by_split | mixed)

    def spent(self) -> Iterable[Location]:
        return _folders(self.pieces.load()) - _folders(self.output.load())


def _tasks(pile: Pile, rounds: int, sink: Artifact[Sink]) -> Iterator[_Mixture]:
    """`rounds` are still to come, this one and assembling among them."""
    pieces, blocks = pile.pieces, pile.blocks
    fan_in = math.ceil(len(pieces) ** (1 / rounds))
    firsts = range(0, len(pieces), fan_in)
    heaviest = max(sum(piece.bytes for piece in pieces[n : n + fan_in]) for n in firsts)
    # Enough new piles for a task's rows to fit in memory.
    count = min(
        len(blocks), math.ceil(max(len(blocks) ** (1 / rounds), heaviest / dealing.SHARD_BYTES))
    )
    edges = [blocks.start + len(blocks) * n // count for n in range(count + 1)]
    for bounds, slices in zip(itertools.pairwise(edges), dealt(pile, edges), strict=True):
        for first in firsts:
            if own := [s for s in slices[first : first + fan_in] if s.start < s.end]:
                yield _Mixture(range(*bounds), own, sink)


def _folders(pieces: Pieces) -> set[Location]:
    piles = itertools.chain.from_iterable(pieces.by_split.values())
    return {piece.data.parent for pile in piles for piece in pile.pieces}
