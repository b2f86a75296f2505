"""How features use their ids: the OOV rate of a vocabulary, and the fill of buckets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..columns.examples import Field
from ..schemas.manifest import FeatureSpec, FittedOp

_MAKE_IDS = ("vocabulary", "bucketize", "hash", "cross", "date_part")


def id_source(spec: FeatureSpec) -> FittedOp | None:
    """The op whose ids the feature ends with."""
    makers = [op for op in spec.ops if op.op in _MAKE_IDS]
    return makers[-1] if makers and spec.cardinality is not None else None


class Usage:
    """By feature: [known, OOV] counts for a vocabulary, or a count per bucket."""

    def __init__(self) -> None:
        self._counts: dict[str, tuple[str, np.ndarray]] = {}

    def add(
        self, fields: Mapping[str, Mapping[str, Field]], features: Mapping[str, FeatureSpec]
    ) -> None:
        for name, spec in features.items():
            source = id_source(spec)
            if source is not None and source.op in ("vocabulary", "bucketize"):
                self._add(
                    name, source.op, _counts(next(iter(fields[name].values())).values, spec, source)
                )

    def merge(self, other: Usage) -> None:
        for name, (op, counts) in other._counts.items():
            self._add(name, op, counts)

    def _add(self, name: str, op: str, counts: np.ndarray) -> None:
        self._counts[name] = (
            op,
            self._counts[name][1] + counts if name in self._counts else counts,
        )

    def to_json(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"total": int(counts.sum())}
            | ({"oov": int(counts[1])} if op == "vocabulary" else {"fill": counts.tolist()})
            for name, (op, counts) in self._counts.items()
        }


def _counts(values: np.ndarray, spec: FeatureSpec, source: FittedOp) -> np.ndarray:
    width = (spec.cardinality or 0) - spec.padded
    if spec.dtype == "float32":  # a vector, in which an id counts once per row
        per_id = (
            np.count_nonzero(values.reshape(-1, width), axis=0) if width else np.zeros(0, np.int64)
        )
    else:
        ids = values[values > 0] - 1 if spec.padded else values
        if source.op == "vocabulary":
            known = np.count_nonzero(ids.view(np.uint64) < source.fitted["size"])
            return np.array([known, len(ids) - known])
        per_id = np.bincount(ids, minlength=width)
    if source.op == "bucketize":
        return per_id
    return np.array([per_id[: source.fitted["size"]].sum(), per_id[source.fitted["size"] :].sum()])
