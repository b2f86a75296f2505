"""The stage that runs the saved graph over parsed ranges, and writes their records."""

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ....columns.arrays import plain
from ....reports.leakage import LeakageCollector, LeakageSamples
from ....reports.relations.feature_sample import FeatureSampler
from ....reports.usage import Fields, statistics_of
from ....runtime.featurizer import Computed
from ....runtime.ledger import Ledger, RowWarning
from ....runtime.reading import too_many_splits
from ....schemas.errors import DataError, quoted
from ....schemas.manifest import ASSETS, REJECTS, made_up_features, shuffle_buffer
from ....schemas.settings import MAX_SPLITS, TRAIN, OutputSettings
from ....storage.location import Location
from ....transforms.raw import raw_tensors
from ...sinks import sink_for
from ...sinks.base import Piece, PieceWriter
from .. import shards
from ..graphs import Graph
from ..history.sample import SampledEvents
from ..parsed import ParsedBatch, ParsedRange
from ..plan import Ranges
from ..scan.sample import made_up_records
from ..shards import Pieces, may_shuffle
from ..stage import Artifact
from .featurizing import Featurizing, Transformed
from .order import is_uneven, label_mix, label_numbers

_Samples = list[Artifact[list[pa.RecordBatch]]]

_MANY_RANGES = 256


@dataclass
class _Written(Transformed):
    pieces: list[Piece] = field(default_factory=list)
    leakage: LeakageSamples = field(default_factory=LeakageSamples)
    feature_samples: list[np.ndarray] = field(default_factory=list)
    rejects: dict[str, str] = field(default_factory=dict)
    mixes: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """Of each label, in each batch of train."""
    made_up: Artifact[dict[str, bytes]] | None = None
    has_weight: bool = False
    """Whether a row of train has a weight above 0."""


@dataclass
class Write(Featurizing[list[ParsedRange], _Written, Pieces]):
    ranges: Artifact[Ranges]
    settings: OutputSettings
    is_new_data: bool = False
    title = "Writing records"

    def tasks(self) -> list[list[ParsedRange]]:
        """With enough data, joins ranges so that a piece is a shard, and needs no copying."""
        ranges = (summaries := self.summaries.load()).parsed.watched()
        sink = sink_for(self.graph.load().features, self.settings)
        total = summaries.leading_rows * sink.row_bytes()
        count = round(total / shards.shard_bytes(total, sink))
        if len(ranges) > _MANY_RANGES and not self.settings.shuffle:
            count = max(count, math.isqrt(len(ranges)))  # few pieces for a shard to read
        if not shards.LEAST_TASKS <= count < len(ranges):
            return [[each] for each in ranges]
        groups = np.array_split(np.arange(len(ranges)), count)
        return [[ranges[index] for index in group] for group in groups]

    def prepare(self, scratch: str) -> None:
        super().prepare(scratch)
        self.rows = self.ranges.load().settled.applied_to(self.rows)
        graph = self.graph.load()
        self._sink = sink_for(graph.features, self.settings)
        self._weight = graph.roles.weight
        labels = {name: graph.features[name] for name in graph.roles.labels}
        self._labels = {
            name: spec for name, spec in labels.items() if spec.layout in ("dense", "list")
        }
        self._made_up = made_up_features(graph.features, self.rows.hashed, graph.events.values())
        self._events = SampledEvents(self.history, self.rows.hashed) if self.history else None
        self._leakage = LeakageCollector(self.rows, self._labels, self._by_split)
        self._sampler = FeatureSampler(graph.features, graph.roles.keys.values())

    def run(self, index: int, task: list[ParsedRange]) -> _Written:
        result, settings = _Written(Ledger(keeps_all=True)), self.settings
        rng = np.random.default_rng([self.rows.splits.seed, index]) if settings.shuffle else None
        sample_rng, keep_rng = np.random.default_rng([self.rows.splits.seed, index, 1]).spawn(2)
        writers: dict[str, PieceWriter] = {}
        made_up: dict[str, bytes] = {}
        with contextlib.ExitStack() as files:

            def close_pieces() -> None:
                result.pieces += [writers.pop(split).close() for split in list(writers)]
                files.close()

            for batch, fields in self._transformed(task, result):
                split = str(batch.split)
                self._observe(batch, fields, result, sample_rng)
                batch, fields = self._downsampled(batch, fields, result, keep_rng)
                if not len(batch):
                    continue
                if split not in writers:
                    data = self.file(f"{index}-{len(result.pieces) + len(writers)}", split)
                    file = files.enter_context(data.create())
                    writers[split] = PieceWriter(self._sink, split, data, file, rng)
                writers[split].add(
                    self._sink.encode(fields, len(batch)),
                    self._sampled(batch, made_up, result.ledger),
                )
                for name, own in self._label_numbers(batch, fields).items():
                    result.mixes.setdefault(name, []).append(label_mix(own))
                if sum(writer.size for writer in writers.values()) > 3 * shards.SHARD_BYTES // 2:
                    close_pieces()
            close_pieces()
        result.made_up = self.saved(f"made-up-{index}", made_up) if made_up else None
        result.rejects = result.ledger.save_rejects(
            self.work.output, f"{REJECTS}/part-{index:05}.jsonl"
        )
        return result

    def _label_numbers(self, batch: ParsedBatch, fields: Fields) -> dict[str, np.ndarray]:
        labels = self._labels if batch.split == TRAIN else ()
        return {name: label_numbers(fields[name][name], len(batch)) for name in labels}

    def _observe(
        self, batch: ParsedBatch, fields: Fields, result: _Written, rng: np.random.Generator
    ) -> None:
        """Samples it for the warnings and the report."""
        self._leakage.add(result.leakage, batch, numbers := self._label_numbers(batch, fields))
        if numbers and not self.is_new_data:
            picked = self._sampler.pick(len(batch), self._by_split[TRAIN], rng)
            if len(picked):
                result.feature_samples.append(self._sampler.take(fields, picked))

    def _downsampled(
        self, batch: ParsedBatch, fields: Fields, result: _Written, rng: np.random.Generator
    ) -> tuple[ParsedBatch, Fields]:
        """The rows to write. Each is drawn by itself, as a fold's hash is shared by many."""
        if batch.split != TRAIN or self.rows.kept_share == 1:
            return batch, fields
        graph = self._graph
        columns = {name: plain(batch.columns[name]) for name in graph.downsampled_columns}
        matches = graph.downsampled(raw_tensors(columns, graph.schema))
        kept = np.flatnonzero(~matches | (rng.random(len(batch)) < self.rows.kept_share))
        result.ledger.downsampled += len(batch) - len(kept)
        result.ledger.filtered[TRAIN] += len(batch) - len(kept)
        taken = {
            n: {key: own.take(kept) for key, own in parts.items()} for n, parts in fields.items()
        }
        return batch[kept], taken

    def _sampled(
        self, batch: ParsedBatch, made_up: dict[str, bytes], ledger: Ledger
    ) -> dict[int, str]:
        """Its rows in the sample. It adds their records of made-up values, if they need any."""
        events = self._events
        sampled = {row: own for row, own in batch.sampled().items() if not events or own in events}
        if not (sampled and self.rows.hashed):
            return sampled
        rows = batch[np.array(list(sampled))]
        rows = events.with_made_up_windows(rows, self._graph) if events else rows
        made_up |= made_up_records(rows, self.rows, self._made_up, self._featurizer)
        kept = {row: name for row, name in sampled.items() if name in made_up}
        if failed := sorted(sampled.keys() - kept.keys()):
            about = "left out of the sample, as the graph fails on made-up values in hashed columns"
            fix = "To verify such rows, let checks and the step before the hash take any text."
            ledger.warn([RowWarning(about, len(failed), batch.place(failed[0]), fix)])
        return kept

    def _note_gaps(self, batch: ParsedBatch, gaps: Iterable[RowWarning], ledger: Ledger) -> None:
        """Outside train, a gap gets what serving would give it."""
        for gap in gaps:
            if batch.split == TRAIN and not self.is_new_data:
                raise gap.as_error()
            ledger.warn([gap])

    def _check(self, batch: ParsedBatch, computed: Computed, result: _Written) -> None:
        if name := self._weight:
            weights = computed.fields(name, 0, len(batch))[name].values
            result.has_weight |= batch.split == TRAIN and bool(weights.any())
            if weights[row := int(weights.argmin())] < 0:
                raise DataError(
                    f"{batch.place(row)}: weight {quoted(name)} is {weights[row]:.3g}, so training "
                    "would raise this row's loss. Don't centre a weight, or add clip: {min: 0}."
                )

    def gather(self, results: Iterator[_Written]) -> Pieces:
        written, ranges = list(results), self.ranges.load()
        ledger = Ledger.total(result.ledger for result in written)
        kept = Counter({TRAIN: ledger.downsampled})
        for piece in (piece for result in written for piece in result.pieces):
            kept[piece.split] += piece.rows
        ledger.check(self.rows.reading.source, kept)
        graph = self.graph.load()
        if graph.roles.weight and not (self.is_new_data or any(r.has_weight for r in written)):
            raise DataError(
                f"Weight {quoted(graph.roles.weight)} is 0 in every row of train, so a model would "
                "learn nothing. Check its ops, or remove `weight`."
            )
        declared = ranges.splits_of(self.rows.splits)
        by_split: dict[str, list[Piece]] = {split: [] for split in declared}
        for piece in (piece for result in written for piece in result.pieces):
            by_split.setdefault(piece.split, []).append(piece)
        self._check_names(by_split)
        samples, unsampled = self._with_events(self.summaries.load().samples)
        leakage = self.saved("leakage", LeakageSamples.joined(result.leakage for result in written))
        partitions = {
            split: [
                shards.ShufflePartition(own, range(shards.shards_and_blocks(own, self.settings)[1]))
            ]
            for split, own in by_split.items()
        }
        rejects = {name: crc for result in written for name, crc in result.rejects.items()}
        sink = self.saved("sink", sink_for(graph.features, self.settings))
        usage = statistics_of((r.usage for r in written), graph.features, self.work.output / ASSETS)
        shuffled = self._shuffled(graph, written, by_split)
        made_up = [result.made_up for result in written if result.made_up]
        sampled = [sample for result in written for sample in result.feature_samples]
        return Pieces(
            by_split=partitions,
            sink=sink,
            ledger=ledger,
            usage=usage,
            samples=samples,
            made_up=made_up,
            leakage=leakage,
            rejects=rejects,
            shuffled=shuffled,
            unsampled=unsampled,
            feature_sample=self.saved("features", np.concatenate(sampled)) if sampled else None,
        )

    def _with_events(self, samples: _Samples) -> tuple[_Samples, int]:
        """And how many rows are left out, as they have too many."""
        if not (self.history and samples):
            return samples, 0
        picked = [batch for sample in samples for batch in sample.load()]
        kept = SampledEvents(self.history, self.rows.hashed).added_to(picked)
        return [self.saved("sample", kept)], sum(map(len, picked)) - sum(map(len, kept))

    def _shuffled(
        self, graph: Graph, written: list[_Written], by_split: dict[str, list[Piece]]
    ) -> set[str]:
        settings, train = self.settings, by_split[TRAIN]
        if settings.shuffle:
            return set(by_split)
        labels = {name for result in written for name in result.mixes}
        if not (labels and may_shuffle(settings, self.rows)):
            return set()
        size = sum(piece.stored_bytes for piece in train) / sum(piece.rows for piece in train)
        buffer = shuffle_buffer(size, settings.codec, settings.format, graph.features.values())
        mixes = ([mix for r in written for mix in r.mixes.get(name, ())] for name in labels)
        return {TRAIN} if any(is_uneven(own, buffer) for own in mixes) else set()

    def obsolete_folders(self) -> Iterable[Location]:
        of_windows = self.history.folders() if self.history else []
        return [self.summaries.load().parsed.folder, *of_windows]

    def _check_names(self, splits: Collection[str]) -> None:
        if len(splits) > MAX_SPLITS:
            raise too_many_splits(self.rows)
        if len({split.lower() for split in splits}) < len(splits):
            raise DataError(
                f"The splits {', '.join(splits)} differ only in case. Give each one spelling."
            )
