"""Counts what rows become in a fitted graph: ids, values, unknown keys and missing results."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import as_tokens, leaves, plain
from ..columns.tfrecord import Field
from ..runtime.batch import Batch
from ..schemas.manifest import FeatureSpec
from ..storage.location import Location
from ..transforms.fitted import Fitted
from ..transforms.fitted_graph import SavedGraph
from ..transforms.ops.common.key_table import KEY, column_of, read_table
from ..transforms.ops.common.token_ids import host_ids
from ..transforms.raw import raw_tensors
from .features import Counted, FeatureProfiler, IdCounter, Profiles, merged_profiles
from .statistics import Statistics

Fields = dict[str, dict[str, Field]]


@dataclass
class Usage:
    """Of some rows of one split."""

    ids: dict[str, Any] = field(default_factory=dict)
    profiles: Profiles = field(default_factory=dict)
    lookups: Counter[tuple[str, str]] = field(default_factory=Counter)
    events: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Both are by the table, and by what is counted."""
    missing_results: Counter[str] = field(default_factory=Counter)


class UsageCounter:
    def __init__(
        self, graph: SavedGraph, labels: Collection[str], skipped: Collection[str]
    ) -> None:
        """`skipped` are the keys, and any features that the rows don't give."""
        features = {name: spec for name, spec in graph.features.items() if name not in skipped}
        self._graph = graph
        self._names = list(features)
        self._labels = labels
        self._ids = IdCounter(features)
        self._profiler = FeatureProfiler(features, labels, self._ids.names)

    def add_counted(self, usage: Usage, counted: Counted, rows: int, of_rows: int) -> list[str]:
        """Takes what it can from distinct values, and gives the features that are left to `add`.

        `of_rows` is the size of the whole split.
        """
        counted = {name: own for name, own in counted.items() if name not in self._labels}
        self._ids.add_counted(usage.ids, counted)
        self._profiler.add_counted(usage.profiles, counted, rows, of_rows)
        return [name for name in self._names if name not in counted]

    def add(self, usage: Usage, batch: Batch, fields: Fields, of_rows: int) -> None:
        graph = self._graph
        self._ids.add(usage.ids, fields)
        self._profiler.add(usage.profiles, fields, len(batch), of_rows)
        columns = {n: plain(a) for n, a in batch.columns.items() if n in graph.lookup_columns}
        usage.lookups.update(graph.key_counts(raw_tensors(columns, graph.schema)))


def statistics_of(
    parts: Iterable[Mapping[str, Usage]], features: Mapping[str, FeatureSpec], assets: Location
) -> Statistics:
    """From each task's usage by split. It lacks the columns' profiles."""
    by_split: dict[str, list[Usage]] = defaultdict(list)
    for split, usage in (item for part in parts for item in part.items()):
        by_split[split].append(usage)
    counter, result = IdCounter(features), Statistics()
    for split, all_of_it in by_split.items():
        if own := [usage for usage in all_of_it if usage.ids or not counter.names]:
            result.features[split] = counter.to_json([usage.ids for usage in own])
        result.distributions[split] = merged_profiles((u.profiles for u in own), features, assets)
        for usage in all_of_it:
            for totals, counts in ((result.lookups, usage.lookups), (result.events, usage.events)):
                for (name, what), count in counts.items():
                    table = totals.setdefault(split, {}).setdefault(name, {})
                    table[what] = table.get(what, 0) + count
            result.missing_results.setdefault(split, Counter()).update(usage.missing_results)
    return result


class UnknownKeys:
    """Of the columns that go straight into `count` or `target_encode`, whose results don't tell."""

    def __init__(self, features: Mapping[str, FeatureSpec], assets: Location) -> None:
        self._tables = {
            name: (spec.columns[0], Fitted(spec.ops[0].fitted, assets))
            for name, spec in features.items()
            if len(spec.columns) == 1 and spec.ops and not spec.ops[0].plugin
            if spec.ops[0].op in ("count", "target_encode")
        }

    def counted(self, batches: Iterable[Batch]) -> Counter[tuple[str, str]]:
        """All are looked up at once, as each time costs a table's size."""
        found: dict[str, list[pa.StructArray]] = defaultdict(list)
        for batch in batches:
            for name, (column, _) in self._tables.items():
                found[name].append(
                    pc.value_counts(leaves(plain(batch.columns[column])).drop_null())
                )
        totals = Counter[tuple[str, str]]()
        for name, parts in found.items():
            keys, counts = pa.concat_arrays(parts).flatten()
            is_unknown = host_ids(as_tokens(keys), self._tables[name][1]) < 0
            totals[name, "total"] = int(counts.to_numpy().sum())
            totals[name, "unknown"] = int(counts.to_numpy()[is_unknown].sum())
        return totals

    def to_json(self, totals: Counter[tuple[str, str]]) -> dict[str, dict[str, float]]:
        """A fresh sample of train has as many as train has rows with a key of their own."""
        result = {}
        for name, (_, fitted) in self._tables.items():
            counts = _rows_by_key(read_table(fitted), fitted)
            expected = np.count_nonzero(counts == 1) / max(counts.sum(), 1)
            result[name] = {w: totals[name, w] for w in ("total", "unknown")} | {
                "expected": expected
            }
        return result


def _rows_by_key(table: pa.Table, fitted: Fitted) -> np.ndarray:
    table = table.filter(table[KEY].is_valid())
    if "count" in table.column_names:
        return table["count"].to_numpy()
    by_fold = column_of(table, "by_fold").flatten().to_numpy()
    return by_fold[:: 1 + np.size(fitted["prior"])].reshape(len(table), -1).sum(1)
