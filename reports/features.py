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
        for name, vocabulary in self._vocabularies.items():
            values = next(iter(fields[name].values())).values
            counts = _counts(values, self._features[name], self._first_ids[name], vocabulary)
            totals[name] = totals.get(name, 0) + counts

    def to_json(self, parts: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """From the totals of one split in each task."""
        result = {}
        for name, vocabulary in self._vocabularies.items():
            counts = np.sum([totals[name] for totals in parts], 0)
            own = {"fill": counts.tolist()} if vocabulary is None else {"oov": int(counts[1])}
            result[name] = {"total": int(counts.sum()), **own}
        return result


def _counts(
    values: np.ndarray, spec: FeatureSpec, first: int, vocabulary: Mapping[str, Any] | None
) -> np.ndarray:
    width = spec.cardinality or 0
    tokens = vocabulary["size"] if vocabulary else None
    if spec.dtype == "float32":  # a vector, in which an id counts once per row
        vectors = values.reshape(-1, width) if width else np.zeros((0, 0))
        per_id = np.count_nonzero(vectors, axis=0)[first:]
    else:
        ids = values[values > 0] - 1 if first else values
        if vocabulary:
            known = np.count_nonzero(ids.view(np.uint64) < vocabulary["size"])
            if "oov_id" in vocabulary:
                known -= np.count_nonzero(ids == vocabulary["oov_id"])
            return np.array([known, len(ids) - known])
        per_id = np.bincount(ids[ids >= 0], minlength=width - first)  # -1: an unseen key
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
        """A batch keeps its share of the split's points, so that tasks' results stay small."""
        points = max(_LEAST_POINTS, points_for(len(self._kinds)) * rows // of_rows)
        for name, kind in self._kinds.items():
            field, spec = next(iter(fields[name].values())), self._features[name]
            counted = _classes(field, spec, rows) if kind == CATEGORY else _numbers(field, rows)
            profile = ColumnProfile.of(kind, *counted, points)
            profile.rows = rows
            totals.setdefault(name, ColumnProfile(kind)).merge(profile)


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
    result = {name: profile.to_json() for name, profile in totals.items()}
    for name, described in result.items():
        source, ids = id_source(features[name])
        if described["kind"] == CATEGORY and source and ids == "tokens":
            tokens, first = tokens_of(Fitted(source.fitted, assets)), first_id(features[name])
            known = (key for key in described["top"] if 0 <= int(key) - first < len(tokens))
            described["names"] = {key: str(tokens[int(key) - first]) for key in known}
    return result
