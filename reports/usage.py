"""How features use their ids: the OOV rate of a vocabulary, and the fill of buckets."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..columns.examples import Field
from ..schemas.manifest import FeatureSpec
from ..transforms.ops.registry import first_id, id_source

_MOST_BUCKETS = 1 << 20
"""With more, their fill is not counted. A plug-in or a fill_missing can give ids of any size."""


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
