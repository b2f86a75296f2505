"""Assembles pieces into shards: of equal size, in input order or shuffled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....schemas.manifest import SAMPLE, Shard
from ....schemas.settings import OutputSettings
from ...rows.sample import sample_file
from ...sinks.base import Sink, Slice
from ..stage import Artifact, Chain, ParallelStage
from .dealing import Pile, dealt, equal_runs, runs_of_shard_size, shards_and_blocks
from .mix import ROUNDS, Mix
from .pieces import Pieces

Shards = dict[str, list[Shard]]
"""By split."""
_Assembled = tuple[str, Shard, dict[str, int]]
"""A split, one of its shards, and the positions of the sampled rows in it."""


class _ShardPlan(NamedTuple):
    split: str
    path: str
    blocks: list[list[Slice]]
    """In a shuffle, each is put in random order."""
    sink: Artifact[Sink]


def add_shards(
    chain: Chain, pieces: Artifact[Pieces], settings: OutputSettings, seed: int
) -> Artifact[Shards]:
    for number in range(1, ROUNDS + 1) if settings.shuffle and chain.is_large else ():
        pieces = chain.add(Mix(pieces, seed, number))
    return chain.add(Assemble(pieces, settings, seed))


@dataclass
class Assemble(ParallelStage[_ShardPlan, _Assembled, Shards]):
    pieces: Artifact[Pieces]
    settings: OutputSettings
    seed: int
    title = "Writing shards"

    def tasks(self) -> list[_ShardPlan]:
        plans, pieces = [], self.pieces.load()
        sink = pieces.sink.load()
        for split, piles in pieces.by_split.items():
            shards = self._blocks_by_shard(piles, sink)
            for number, blocks in enumerate(shards):
                path = f"{split}/part-{number:05}-of-{len(shards):05}{sink.suffix}"
                plans.append(_ShardPlan(split, path, blocks, pieces.sink))
        return plans

    def _blocks_by_shard(self, piles: list[Pile], sink: Sink) -> list[list[list[Slice]]]:
        pieces = [piece for pile in piles for piece in pile.pieces]
        count, blocks = shards_and_blocks(pieces, self.settings)
        if not self.settings.shuffle:
            runs = (
                equal_runs(pieces, count)
                if self.settings.shards
                else runs_of_shard_size(pieces, sink)
            )
            return [[run] for run in runs]
        by_block: list[list[Slice]] = [[] for _ in range(blocks)]
        for pile in piles:
            edges = [*pile.blocks, pile.blocks.stop]
            for block, slices in zip(pile.blocks, dealt(pile, edges), strict=True):
                by_block[block] = [s for s in slices if s.start < s.end]
        return [by_block[number::count] for number in range(count)]

    def run(self, index: int, task: _ShardPlan) -> _Assembled:
        target = self.work.output / task.path
        rng = np.random.default_rng([self.seed, index, 1]) if self.settings.shuffle else None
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
            batches = [batch for sample in self.pieces.load().samples for batch in sample.load()]
            (self.work.output / SAMPLE).write(sample_file(batches, places))
        return shards


def _sampled(slices: list[Slice]) -> Iterator[tuple[int, str]]:
    first = 0
    for s in slices:
        yield from ((first + row, name) for row, name in s.sampled().items())
        first += s.end - s.start
