"""Reads a range, runs the saved graph, encodes, and writes pieces: all in one task."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...reports.statistics import Statistics
from ...schemas.job import RowSettings
from ...schemas.manifest import GRAPH, REJECTS
from ...schemas.settings import TRAIN, OutputSettings
from ..rows.ledger import Ledger
from ..rows.sample import Sampler
from ..rows.watch import Watched, Watcher
from ..sinks.tfrecord import Piece, PieceWriter, encode
from ..sources.base import Part
from .merge import Summaries
from .plan import Ranges
from .save_graph import Graph
from .stage import Artifact, ParallelStage
from .transform import Transformed, Transformer, usage_of

SHARD_BYTES = 128 << 20
_MOST_PIECE_BYTES = 3 * SHARD_BYTES // 2
_LEAST_TASKS = 6


@dataclass(frozen=True)
class Pieces:
    by_split: dict[str, list[Piece]]
    """In the order of the input. A declared split is there even if it has none."""
    ledger: Ledger
    usage: Statistics
    samples: list[Artifact[list[pa.RecordBatch]]]
    watched: Artifact[Watched]


@dataclass
class _Written(Transformed):
    pieces: list[Piece] = field(default_factory=list)
    sample: Artifact[list[pa.RecordBatch]] | None = None
    watched: Watched = field(default_factory=Watched)


_Task = tuple[list[Part], int]
"""What it reads, and how many tasks there are."""


@dataclass
class Write(ParallelStage[_Task, _Written, Pieces]):
    ranges: Artifact[Ranges]
    summaries: Artifact[Summaries]
    graph: Artifact[Graph]
    rows: RowSettings
    settings: OutputSettings
    title = "Writing records"

    def tasks(self) -> list[_Task]:
        ranges = self._joined_ranges()
        return [(parts, len(ranges)) for parts in ranges]

    def _joined_ranges(self) -> list[list[Part]]:
        """With enough data, joins ranges so that a piece is a shard, and needs no copying."""
        ranges = self.ranges.load().parts.load()
        row_bytes = sum(
            len(name)
            + 12
            + (4 if spec.dtype == "float32" else 2) * math.prod(n or 1 for n in spec.shape)
            for name, spec in self.graph.load().features.items()
        )
        rows = sum(max(by_split.values(), default=0) for by_split in self.summaries.load().rows)
        count = round(rows * row_bytes / SHARD_BYTES)
        if not _LEAST_TASKS <= count < len(ranges):
            return ranges
        groups = np.array_split(np.arange(len(ranges)), count)
        return [[part for index in group for part in ranges[index]] for group in groups]

    def prepare(self, scratch: str) -> None:
        folder = (self.work.output / GRAPH).on_disk(scratch)
        graph, by_split = self.graph.load(), sum(self.summaries.load().rows, Counter[str]())
        self._transformer = Transformer(graph, folder, self.rows, checks_labels=True)
        labels = {name: graph.features[name] for name in graph.roles.labels}
        self._watcher = Watcher(self.rows, labels, by_split)

    def run(self, index: int, task: _Task) -> _Written:
        parts, tasks = task
        result, settings = _Written(Ledger(keeps_all=True)), self.settings
        sampler = Sampler(self.rows, settings.sample_rows, index, tasks)
        rng = np.random.default_rng([self.rows.splits.seed, index]) if settings.shuffle else None
        writers: dict[str, PieceWriter] = {}
        with contextlib.ExitStack() as files:

            def close_pieces() -> None:
                result.pieces += [writers.pop(split).close() for split in list(writers)]
                files.close()

            for batch, fields in self._transformer.transformed(parts, result):
                split = str(batch.split)
                if split not in writers:
                    data = self.file(f"{index}-{len(result.pieces) + len(writers)}")
                    file = files.enter_context(data.create())
                    writers[split] = PieceWriter(split, data, file, rng)
                records = encode(fields, self._transformer.features, settings.record, len(batch))
                writers[split].add(records, sampler.pick(batch))
                self._watcher.add(result.watched, batch, fields)
                if sum(writer.size for writer in writers.values()) > _MOST_PIECE_BYTES:
                    close_pieces()
            close_pieces()
        if sampler.picked:
            result.sample = Artifact(self.file(f"sample-{index}"))
            result.sample.save(sampler.picked)
        self._save_rejects(index, result.ledger)
        return result

    def gather(self, results: Iterator[_Written]) -> Pieces:
        written, ranges = list(results), self.ranges.load()
        ledger = Ledger.total(result.ledger for result in written)
        ledger.check_same_values(self.summaries.load().ledger)
        ledger.check(self.rows.reading.source.max_rejects)
        declared = (TRAIN, *self.rows.splits.declared, *ranges.file_splits)
        by_split: dict[str, list[Piece]] = {split: [] for split in declared}
        for piece in (piece for result in written for piece in result.pieces):
            by_split.setdefault(piece.split, []).append(piece)
        samples = [result.sample for result in written if result.sample]
        watched: Artifact[Watched] = Artifact(self.file("watched"))
        watched.save(Watched.joined(result.watched for result in written))
        return Pieces(by_split, ledger, usage_of(self.graph.load(), written), samples, watched)

    def _save_rejects(self, index: int, ledger: Ledger) -> None:
        if ledger.rejects:
            rejects = sorted(ledger.rejects, key=lambda reject: (reject.file, reject.line))
            file = self.work.output / REJECTS / f"part-{index:05}.jsonl"
            file.write(b"".join(reject.json_line() for reject in rejects))
            ledger.rejects = ledger.first_rejects()
