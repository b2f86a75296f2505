"""Reads parsed ranges, runs the saved graph, encodes, and writes pieces: all in one task."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...reports.leakage import LeakageCollector, LeakageSamples
from ...runtime.ledger import Ledger, Reject
from ...runtime.reading import too_many_splits
from ...schemas.errors import DataError
from ...schemas.job import RowSettings
from ...schemas.manifest import REJECTS
from ...schemas.settings import MAX_SPLITS, TRAIN, OutputSettings
from ...storage.location import Location, checksum_of
from ..sinks import sink_for
from ..sinks.base import Piece, PieceWriter
from . import shard_plan
from .graphs import Graph
from .parsed import ParsedRange
from .plan import Ranges
from .shard_plan import Pieces
from .stage import Artifact, ParallelStage
from .summaries import Summaries
from .transform import CountingFeaturizer, Transformed, usage_of

_MANY_RANGES = 256


@dataclass
class _Written(Transformed):
    pieces: list[Piece] = field(default_factory=list)
    leakage: LeakageSamples = field(default_factory=LeakageSamples)
    rejects: dict[str, str] = field(default_factory=dict)


@dataclass
class Write(ParallelStage[list[ParsedRange], _Written, Pieces]):
    ranges: Artifact[Ranges]
    summaries: Artifact[Summaries]
    graph: Artifact[Graph]
    rows: RowSettings
    settings: OutputSettings
    title = "Writing records"

    def tasks(self) -> list[list[ParsedRange]]:
        """With enough data, joins ranges so that a piece is a shard, and needs no copying."""
        ranges = (summaries := self.summaries.load()).parsed.watched()
        sink = sink_for(self.graph.load().features, self.settings)
        total = summaries.leading_rows * sink.row_bytes()
        count = round(total / shard_plan.shard_bytes(total, sink))
        if len(ranges) > _MANY_RANGES and not self.settings.shuffle:
            count = max(count, math.isqrt(len(ranges)))  # few pieces for a shard to read
        if not shard_plan.LEAST_TASKS <= count < len(ranges):
            return [[each] for each in ranges]
        groups = np.array_split(np.arange(len(ranges)), count)
        return [[ranges[index] for index in group] for group in groups]

    def prepare(self, scratch: str) -> None:
        graph, by_split = self.graph.load(), self.summaries.load().rows
        loaded = graph.loaded(self.work.output, scratch)
        self._featurizer = CountingFeaturizer(
            graph, loaded, self.rows, by_split, checks_labels=True
        )
        self._sink = sink_for(graph.features, self.settings)
        labels = {name: graph.features[name] for name in graph.roles.labels}
        self._leakage = LeakageCollector(self.rows, labels, by_split)

    def run(self, index: int, task: list[ParsedRange]) -> _Written:
        result, settings = _Written(Ledger(keeps_all=True)), self.settings
        rng = np.random.default_rng([self.rows.splits.seed, index]) if settings.shuffle else None
        writers: dict[str, PieceWriter] = {}
        with contextlib.ExitStack() as files:

            def close_pieces() -> None:
                result.pieces += [writers.pop(split).close() for split in list(writers)]
                files.close()

            for batch, fields in self._featurizer.transformed(task, result):
                split = str(batch.split)
                if split not in writers:
                    data = self.file(f"{index}-{len(result.pieces) + len(writers)}", split)
                    file = files.enter_context(data.create())
                    writers[split] = PieceWriter(self._sink, split, data, file, rng)
                writers[split].add(self._sink.encode(fields, len(batch)), batch.sampled())
                self._leakage.add(result.leakage, batch, fields)
                if (
                    sum(writer.size for writer in writers.values())
                    > 3 * shard_plan.SHARD_BYTES // 2
                ):
                    close_pieces()
            close_pieces()
        result.rejects = self._saved_rejects(index, result.ledger)
        return result

    def gather(self, results: Iterator[_Written]) -> Pieces:
        written, ranges = list(results), self.ranges.load()
        ledger = Ledger.total(result.ledger for result in written)
        ledger.check(self.rows.reading.source.max_rejects)
        declared = (TRAIN, *self.rows.splits.declared, *ranges.file_splits)
        by_split: dict[str, list[Piece]] = {split: [] for split in declared}
        for piece in (piece for result in written for piece in result.pieces):
            by_split.setdefault(piece.split, []).append(piece)
        self._check_names(by_split)
        samples = self.summaries.load().samples
        leakage = self.saved("leakage", LeakageSamples.joined(result.leakage for result in written))
        partitions = {
            split: [
                shard_plan.ShufflePartition(
                    own, range(shard_plan.shards_and_blocks(own, self.settings)[1])
                )
            ]
            for split, own in by_split.items()
        }
        rejects = {name: crc for result in written for name, crc in result.rejects.items()}
        graph = self.graph.load()
        sink = self.saved("sink", sink_for(graph.features, self.settings))
        usage = usage_of(graph, written, self.work.output)
        return Pieces(partitions, sink, ledger, usage, samples, leakage, rejects)

    def obsolete_folders(self) -> Iterable[Location]:
        return [self.summaries.load().parsed.folder]

    def _check_names(self, splits: Collection[str]) -> None:
        if len(splits) > MAX_SPLITS:
            raise too_many_splits(self.rows)
        if len({split.lower() for split in splits}) < len(splits):
            raise DataError(
                f"The splits {', '.join(splits)} differ only in case. Give each one spelling."
            )

    def _saved_rejects(self, index: int, ledger: Ledger) -> dict[str, str]:
        """The checksum of their file, by its name."""
        if not ledger.rejects:
            return {}
        rejects = sorted(ledger.rejects, key=lambda reject: (reject.file, reject.line))
        name, lines = f"{REJECTS}/part-{index:05}.jsonl", b"".join(map(Reject.json_line, rejects))
        (self.work.output / name).write(lines)
        ledger.rejects = ledger.first_rejects()
        return {name: checksum_of([lines])}
