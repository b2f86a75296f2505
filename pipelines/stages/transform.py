"""Runs the saved graph over ranges, and gathers statistics of the features that it gives."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...columns.arrays import Distinct, any_item, is_encoded, plain
from ...columns.tfrecord import Field
from ...reports.features import FeatureProfiler, IdCounter, Profiles, merged_profiles
from ...reports.statistics import Statistics
from ...runtime.batch import constant_reason, run_rejecting_failures
from ...runtime.ledger import Ledger
from ...schemas.errors import JobError, quoted
from ...schemas.job import RowSettings
from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import ASSETS, GRAPH, FeatureSpec
from ...sources.common.objects import as_json
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...transforms.ops.registry import is_made_by_ops, restore
from ...transforms.raw import raw_tensors, rows_per_call
from ...transforms.records import to_fields
from ...transforms.saved import SavedTransform
from ...transforms.writing import (
    MISSING,
    UNSEEN,
    Tallies,
    TrainingOnlyFunctions,
    format_1_label_checks,
)
from .graphs import Graph
from .parsed import ParsedBatch, ParsedRange
from .stage import Artifact, ParallelStage
from .summaries import Summaries

Fields = dict[str, dict[str, Field]]

_MOST_ROWS = 32_768
_MOST_VALUES = 8 << 20


@dataclass
class Transformed:
    """What became of one task's rows."""

    ledger: Ledger
    counts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By split, for an IdCounter."""
    tallies: dict[str, Counter[tuple[str, str, str]]] = field(default_factory=dict)
    profiles: dict[str, Profiles] = field(default_factory=dict)
    """Both are by split."""


def usage_of(graph: Graph, results: Sequence[Transformed], output: Location) -> Statistics:
    """Without the columns' profiles."""
    counter, usage = IdCounter(graph.features), Statistics()
    for split in dict.fromkeys(split for result in results for split in result.counts):
        usage.features[split] = counter.to_json(
            [r.counts[split] for r in results if split in r.counts]
        )
        usage.distributions[split] = merged_profiles(
            (result.profiles.get(split, {}) for result in results), graph.features, output / ASSETS
        )
    for split, tallies in (item for result in results for item in result.tallies.items()):
        for (section, name, what), count in tallies.items():
            counts = getattr(usage, section).setdefault(split, {}).setdefault(name, {})
            counts[what] = counts.get(what, 0) + count
    return usage


@dataclass
class CountIds(ParallelStage[ParsedRange, Transformed, Statistics]):
    """Transforms rows only for the statistics of their features."""

    summaries: Artifact[Summaries]
    graph: Artifact[Graph]
    rows: RowSettings
    title = "Transforming"

    def tasks(self) -> list[ParsedRange]:
        return self.summaries.load().parsed.listed()

    def prepare(self, scratch: str) -> None:
        folder = (self.work.output / GRAPH).on_disk(scratch)
        graph, by_split = self.graph.load(), self.summaries.load().rows
        self._transformer = Transformer(graph, folder, self.rows, by_split, checks_labels=False)

    def run(self, index: int, task: ParsedRange) -> Transformed:
        result = Transformed(Ledger())
        for _ in self._transformer.transformed([task], result):
            pass
        return result

    def gather(self, results: Iterator[Transformed]) -> Statistics:
        return usage_of(self.graph.load(), list(results), self.work.output)


@dataclass
class _Computed:
    """What one call of the graph gave."""

    fields: Fields
    indexes: dict[str, np.ndarray]
    """For a feature that was computed on a column's distinct values, each row's place in them."""
    tallies: Tallies

    def of_rows(self, start: int, end: int) -> Fields:
        return {
            name: {key: self._rows(name, field, start, end) for key, field in own.items()}
            for name, own in self.fields.items()
        }

    def values(self, name: str, rows: int) -> Field:
        return self._rows(name, next(iter(self.fields[name].values())), 0, rows)

    def _rows(self, name: str, field: Field, start: int, end: int) -> Field:
        indexes = self.indexes.get(name)
        return field.slice(start, end) if indexes is None else field.take(indexes[start:end])


def _columns_read_alone(graph: Graph) -> set[str]:
    """Those that no feature reads beside another column, so that their length may differ."""
    joined = {c for spec in graph.features.values() if len(spec.columns) > 1 for c in spec.columns}
    return set() if graph.has_function else graph.columns.keys() - joined


class Transformer:
    """The saved graph in `folder`, with the checks on the rows that go through it."""

    def __init__(
        self,
        graph: Graph,
        folder: str,
        rows: RowSettings,
        by_split: Counter[str],
        checks_labels: bool,
    ) -> None:
        self.features, self._schema, self._settings = graph.features, graph.schema, rows
        self._graph, self._counter = SavedTransform(folder), IdCounter(graph.features)
        self._writing, self._checks, self._weight = (
            TrainingOnlyFunctions(self._graph),
            {},
            graph.roles.weight,
        )
        keys, self._by_split = graph.roles.keys.values(), by_split
        unkeyed = {name: spec for name, spec in graph.features.items() if name not in keys}
        self._profiler = FeatureProfiler(unkeyed, graph.roles.labels, self._counter.names)
        if checks_labels:
            assets = LocalPath(folder) / "assets"
            self._checks = self._writing.label_checks(graph.roles.labels)
            self._checks |= format_1_label_checks(graph.label_steps, graph.features, assets)
        self._makers = {
            name: "plug-in" if spec.has_plugin else "preprocessing_fn"
            for name, spec in self.features.items()
            if spec.has_plugin or not is_made_by_ops(spec)
        }
        self._not_finite_reasons = not_finite_reasons(self.features)
        width = sum(spec.dense_width for spec in self.features.values())
        self._most_rows = max(1, _MOST_VALUES // width)
        self._by_value, self._counted = _columns_read_alone(graph), self._writing.columns

    def transformed(
        self, task: list[ParsedRange], result: Transformed
    ) -> Iterator[tuple[ParsedBatch, Fields]]:
        """In batches that are small enough to encode."""
        for read in (b for each in task for b in each.batches(self._settings, result.ledger)):
            columns = {n: a if n in self._by_value else plain(a) for n, a in read.columns.items()}
            size = min(_MOST_ROWS, self._most_rows, read.rows_per_call)
            # The fewer calls, the fewer times the graph sees a value. Each must fit in memory.
            per_call = min(self._most_rows, rows_per_call(columns, self._schema))
            for given in replace(read, columns=columns).slices(
                per_call if per_call >= len(read) else size
            ):
                yield from self._written(given, size, result)

    def _written(
        self, batch: ParsedBatch, size: int, result: Transformed
    ) -> Iterator[tuple[ParsedBatch, Fields]]:
        batch, computed = self._good_rows(batch, result.ledger)
        if computed is None:
            return
        start, split = 0, str(batch.split)
        result.tallies.setdefault(split, Counter()).update(computed.tallies)
        for some in batch.slices(size):
            fields = computed.of_rows(start, start := start + len(some))
            self._counter.add(result.counts.setdefault(split, {}), fields)
            profiles = result.profiles.setdefault(split, {})
            self._profiler.add(profiles, fields, len(some), self._by_split[split])
            yield some, fields

    def _good_rows(
        self, batch: ParsedBatch, ledger: Ledger
    ) -> tuple[ParsedBatch, _Computed | None]:
        image = self._settings.reading.image_column
        for label in self._checks:
            batch = self._with_good_labels(batch, label, ledger, image) if len(batch) else batch
        if not len(batch):
            return batch, None
        batch, computed = run_rejecting_failures(batch, self._computed, ledger, image)
        while computed:
            finite = self._with_finite_outputs(batch, computed, ledger)
            if len(finite) == len(batch):
                break
            batch, computed = finite, self._computed(finite) if len(finite) else None
        return batch, computed

    def _computed(self, batch: ParsedBatch) -> _Computed:
        distinct = {name: Distinct.of(a) for name, a in batch.columns.items() if is_encoded(a)}
        given = {
            name: distinct[name].values if name in distinct else array
            for name, array in batch.columns.items()
            if name not in batch.pixels.values()
        }
        raw = raw_tensors(given, self._schema)
        outputs = self._graph(raw) if raw else {}
        counted = {name: plain(batch.columns[name]) for name in self._counted & distinct.keys()}
        whole = raw | raw_tensors(counted, self._schema)
        folded = {}
        if batch.fold_hashes is not None:
            outputs |= (folded := self._writing.in_folds(whole, batch.fold_hashes))
        result = _Computed({}, {}, self._writing.tallies(whole))
        for name, spec in self.features.items():
            if name in batch.pixels:
                result.fields[name] = {name: Field(batch.columns[batch.pixels[name]])}
                continue
            rows = len(batch)
            if name not in folded and spec.columns and (own := distinct.get(spec.columns[0])):
                rows, result.indexes[name] = len(own.values), own.indexes
            self._check_length(name, outputs[name], rows)
            result.fields |= to_fields(outputs, {name: spec}, rows)
        if self._weight in self.features:
            weights = result.values(self._weight, len(batch)).values
            result.tallies["weights", self._weight, "negative"] = int((weights < 0).sum())
            result.tallies["weights", self._weight, "positive"] = int((weights > 0).sum())
        return result

    def _check_length(self, name: str, tensor: Tensor, rows: int) -> None:
        maker = self._makers.get(name)
        if maker and not isinstance(tensor, tf.SparseTensor) and tensor.shape[0] != rows:
            raise JobError(
                f"Feature {quoted(name)} has {tensor.shape[0]} rows for {rows} rows of "
                f"input. Make the {maker} keep a row per row."
            )

    def _with_good_labels(
        self, batch: ParsedBatch, label: str, ledger: Ledger, image: str | None
    ) -> ParsedBatch:
        names = self.features[label].columns

        def states_of(rows: ParsedBatch) -> np.ndarray:
            raw = raw_tensors({name: plain(rows.columns[name]) for name in names}, self._schema)
            return self._checks[label](raw).numpy()

        batch, states = run_rejecting_failures(batch, states_of, ledger, image)
        if states is None:
            return batch
        reason: Callable[[int], str] = functools.partial(_unseen_label, batch.columns[names[0]])
        if any(restore(op).replaces_values for op in self.features[label].ops):
            reason = constant_reason(unseen_label_reason(label))
        batch = batch.without(states == UNSEEN, ledger, "unseen label", names[0], reason)
        text = f"the expr of label {quoted(label)} has no value; drop such rows with source.where"
        is_missing = states[states != UNSEEN] == MISSING
        return batch.without(is_missing, ledger, "missing label", None, constant_reason(text))

    def _with_finite_outputs(
        self, batch: ParsedBatch, computed: _Computed, ledger: Ledger
    ) -> ParsedBatch:
        for name, reason in self._not_finite_reasons.items():
            values = computed.values(name, len(batch))
            bad = any_item(~np.isfinite(values.values), values.row_offsets(len(batch)))
            if bad.any():
                return batch.without(bad, ledger, "not finite", None, constant_reason(reason))
        return batch


def not_finite_reasons(features: Mapping[str, FeatureSpec]) -> dict[str, str]:
    """For each feature that may be NaN or infinite, the reason for rejecting such a row.

    Built-in ops give neither, but a user's function can.
    """
    return {
        name: f"preprocessing_fn gives NaN or infinity for {quoted(name)}"
        for name, spec in features.items()
        if spec.dtype == "float32" and not spec.ops and spec.layout != "image"
    }


def unseen_label_reason(label: str) -> str:
    return f"label {quoted(label)} is missing, or not in train's vocabulary"


def _unseen_label(cells: Any, row: int) -> str:
    value = cells[row].as_py()
    return (
        "the label is missing"
        if value is None
        else f"the label {as_json(value)[:80]} is not in train's vocabulary"
    )
