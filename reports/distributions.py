"""What a model will get: a profile of each numeric feature, and of the labels' classes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.examples import Field
from ..schemas.manifest import FeatureSpec
from ..storage.location import Location
from ..transforms.fitted import Fitted
from ..transforms.ops.common.token_files import tokens_of
from ..transforms.ops.registry import first_id, id_source
from .profile import CATEGORY, NUMBER, ColumnProfile, points_for

_MOST_VALUES = 1 << 17
"""Of a batch with more, as wide vectors give, every nth row stands for the others."""
_LEAST_POINTS = 32

Profiles = dict[str, ColumnProfile]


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
            counted = _classes(field, spec) if kind == CATEGORY else _numbers(field, rows)
            profile = ColumnProfile.of(kind, *counted, points)
            profile.rows = rows
            totals.setdefault(name, ColumnProfile(kind)).merge(profile)


def _numbers(field: Field, rows: int) -> tuple[pa.Array, np.ndarray]:
    step = min(rows, -(-len(field.values) // _MOST_VALUES)) or 1
    values = field.take(np.arange(0, rows, step)).values if step > 1 else field.values
    distinct, counts = np.unique(values, return_counts=True)
    return pa.array(distinct), counts * step


def _classes(field: Field, spec: FeatureSpec) -> tuple[pa.Array, np.ndarray]:
    if spec.dtype == "float32":  # a vector, with a place for each id
        counts = np.count_nonzero(field.values.reshape(-1, spec.cardinality or 1), axis=0)
        return pa.array(np.flatnonzero(counts)), counts[counts > 0]
    counted = pc.value_counts(field.values)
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
