"""What a model will get: how features use their ids, and a profile of each numeric one."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.tfrecord import Field
from ..schemas.manifest import FeatureSpec
from ..storage.location import Location
from ..transforms.fitted import Fitted
from ..transforms.ops.common.token_files import tokens_of
from ..transforms.ops.registry import first_id, id_source
from .statistics import CATEGORY, NUMBER, ColumnProfile, once_per_row, points_for

_MOST_BUCKETS = 1 << 20
"""With more, their fill is not counted. A plug-in or a fill_missing can give ids of any size."""
_MOST_VALUES = 1 << 17
"""Of a batch with more, as wide vectors give, every nth row stands for the others."""
_LEAST_POINTS = 32

Profiles = dict[str, ColumnProfile]
Counted = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""By feature, some values, and how many rows each stands for."""


class IdCounter:
    """Counts, by feature, [known, OOV] for a vocabulary, or the values in each bucket."""

    def __init__(self, features: Mapping[str, FeatureSpec]) -> None:
        self._features = features
        self._vocabularies: dict[str, Mapping[str, Any] | None] = {}
        """For each feature that is counted, its vocabulary's fitted values; None for buckets."""
        self._first_ids = {name: first_id(spec) for name, spec in features.items()}
        for name, spec in features.items():
            source, ids = id_source(spec)
            if ids == "buckets" and (spec.cardinality or 0) > _MOST_BUCKETS:
                continue
            if source and ids != "codes" and not source.fitted.get("hides_oov"):
                self._vocabularies[name] = source.fitted if ids == "tokens" else None

    @property
    def names(self) -> Collection[str]:
        return self._vocabularies.keys()

    def add(self, totals: dict[str, Any], fields: Mapping[str, Mapping[str, Field]]) -> None:
        self.add_counted(totals, {n: (_first(own).values, None) for n, own in fields.items()})

    def add_counted(self, totals: dict[str, Any], counted: Mapping[str, tuple[Any, Any]]) -> None:
        for name in (name for name in self._vocabularies if name in counted):
            (values, weights), spec = counted[name], self._features[name]
            counts = _counts(values, weights, spec, self._first_ids[name], self._vocabularies[name])
            totals[name] = totals.get(name, 0) + counts

    def to_json(self, parts: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """From the totals of one split in each task."""
        result = {}
        for name, vocabulary in self._vocabularies.items():
            counts = np.sum([totals[name] for totals in parts], 0)
            own = {"fill": counts.tolist()} if vocabulary is None else {"oov": int(counts[1])}
            result[name] = {"total": int(counts.sum()), **own}
        return result


def _first(fields: Mapping[str, Field]) -> Field:
    return next(iter(fields.values()))


def _counts(
    values: np.ndarray,
    weights: np.ndarray | None,
    spec: FeatureSpec,
    first: int,
    vocabulary: Mapping[str, Any] | None,
) -> np.ndarray:
    """Only single ids have `weights`."""

    def rows_of(mask: np.ndarray) -> int:
        return int(np.count_nonzero(mask) if weights is None else weights[mask].sum())

    width = spec.cardinality or 0
    tokens = vocabulary["size"] if vocabulary else None
    if spec.dtype == "float32":  # a vector, in which an id counts once per row
        vectors = values.reshape(-1, width) if width else np.zeros((0, 0))
        per_id = np.count_nonzero(vectors, axis=0)[first:]
    else:
        ids = values - 1 if first else values
        if vocabulary:
            known = rows_of(ids.view(np.uint64) < vocabulary["size"])
            known -= rows_of(ids == vocabulary["oov_id"]) if "oov_id" in vocabulary else 0
            return np.array([known, rows_of((ids >= 0) | (not first)) - known])
        kept = ids >= 0  # -1 is padding, or an unseen key
        own = None if weights is None else weights[kept]
        per_id = np.bincount(ids[kept], own, width - first).astype(np.int64)
    return per_id if tokens is None else np.array([per_id[:tokens].sum(), per_id[tokens:].sum()])


class FeatureProfiler:
    """Images have no profile, nor have the ids that `counted` names, unless they are a label."""

    def __init__(
        self, features: Mapping[str, FeatureSpec], labels: Collection[str], counted: Collection[str]
    ) -> None:
        self._features, self._kinds = features, {}
        for name, spec in features.items():
            if name in labels and (spec.cardinality is not None or spec.dtype == "string"):
                self._kinds[name] = CATEGORY
            elif spec.dtype == "float32" or (spec.dtype == "int64" and name not in counted):
                self._kinds[name] = NUMBER
            if spec.layout == "image":
                del self._kinds[name]

    def add(
        self, totals: Profiles, fields: Mapping[str, Mapping[str, Field]], rows: int, of_rows: int
    ) -> None:
        for name, kind in (item for item in self._kinds.items() if item[0] in fields):
            field, spec = _first(fields[name]), self._features[name]
            counted = _classes(field, spec, rows) if kind == CATEGORY else _numbers(field, rows)
            self._add(totals, name, counted, rows, of_rows)

    def add_counted(self, totals: Profiles, counted: Counted, rows: int, of_rows: int) -> None:
        """None of them is a label."""
        for name in (name for name in self._kinds if name in counted):
            values, places = np.unique(counted[name][0], return_inverse=True)
            counts = np.bincount(places, counted[name][1]).astype(np.int64)
            self._add(totals, name, (pa.array(values), counts), rows, of_rows)

    def _add(
        self, totals: Profiles, name: str, counted: tuple[pa.Array, np.ndarray], rows: int, of: int
    ) -> None:
        """A batch keeps its share of the split's points, so that tasks' results stay small."""
        points = max(_LEAST_POINTS, points_for(len(self._kinds)) * rows // of)
        profile = ColumnProfile.of(self._kinds[name], *counted, points)
        profile.rows = rows
        totals.setdefault(name, ColumnProfile(profile.kind)).merge(profile)


def _numbers(field: Field, rows: int) -> tuple[pa.Array, np.ndarray]:
    step = min(rows, -(-len(field.values) // _MOST_VALUES)) or 1
    values = field.take(np.arange(0, rows, step)).values if step > 1 else field.values
    distinct, counts = np.unique(values, return_counts=True)
    return pa.array(distinct), counts * step


def _classes(field: Field, spec: FeatureSpec, rows: int) -> tuple[pa.Array, np.ndarray]:
    if spec.dtype == "float32":  # a vector, with a place for each id
        counts = np.count_nonzero(field.values.reshape(-1, spec.cardinality or 1), axis=0)
        return pa.array(np.flatnonzero(counts)), counts[counts > 0]
    lists = pa.LargeListArray.from_arrays(field.row_offsets(rows), field.values)
    counted = pc.value_counts(once_per_row(lists))
    return counted.field(0), counted.field(1).to_numpy()


def merged_profiles(
    parts: Iterable[Profiles], features: Mapping[str, FeatureSpec], assets: Location
) -> dict[str, dict[str, Any]]:
    """From the totals of one split in each task. A label's ids get their `names`."""
    totals: Profiles = {}
    for name, profile in (item for part in parts for item in part.items()):
        totals.setdefault(name, ColumnProfile(profile.kind)).merge(profile)
    result = {name: totals[name].to_json() for name in features if name in totals}
    for name, described in result.items():
        source, ids = id_source(features[name])
        if described["kind"] == CATEGORY and source and ids == "tokens":
            tokens, first = tokens_of(Fitted(source.fitted, assets)), first_id(features[name])
            known = (key for key in described["top"] if 0 <= int(key) - first < len(tokens))
            described["names"] = {key: str(tokens[int(key) - first]) for key in known}
    return result
