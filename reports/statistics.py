"""statistics.json: what each column looks like in each split, beside the features' counts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from ..columns.arrays import as_text, as_tokens, is_list, leaves, list_parts, to_bool_array
from ..schemas.errors import OutputError
from ..schemas.graph import Step, ops_of
from ..schemas.manifest import STATISTICS
from ..schemas.value_type import ValueType
from ..storage.location import Location
from ..summaries.moments import Moments
from ..summaries.quantiles import Distribution
from ..summaries.summary import Observed, Summary
from ..summaries.tokens import Counts
from ..transforms.ops.registry import is_built_in

NUMBER, CATEGORY, SIZE = "number", "category", "size"
"""How a column is profiled. Images, bytes and free text are profiled by their size in bytes."""

Profile = Mapping[str, Any]
"""A ColumnProfile as statistics.json has it."""
SplitStatistics = dict[str, dict[str, Any]]
"""Under the name of each field of Statistics, what one split has."""

LEAST_ROWS = 5
"""So many rows of a split must have a text value for the statistics to show it."""
MOST_CLASSES = 12
"""A label of whole numbers counts as classes if it has no more."""
POINTS = 256
"""A profile pools its numbers into about so many."""
_LEAST_POINTS_IN_BATCH, _MOST_POINTS, _ALL_POINTS = 512, 1 << 14, 1 << 17
_TOP_IN_BATCH, _TOP_IN_MERGE, _TOP_KEPT = 500, 4000, 100
_VALUE_BYTES = 120
AMOUNT_OPS = ("z_score", "min_max", "robust_scale", "quantile_scale", "bucketize")
_USES = {
    **dict.fromkeys(["vocabulary", "ordinal", "hash", "cross", "lookup"], "category"),
    **dict.fromkeys(["count", "target_encode", "balanced"], "category"),
    **dict.fromkeys(AMOUNT_OPS, "amount"),
    "tokenize": "text",
}
"""What a built-in op takes a column for, which tells ids from numbers, and text from tokens."""


def profile_kinds(
    schema: Mapping[str, ValueType],
    features: Mapping[str, Step],
    function_uses: Mapping[str, Iterable[str]],
) -> dict[str, str]:
    uses: dict[str, set[str | None]] = {name: set(function_uses.get(name, ())) for name in schema}
    for step, op in ops_of(*features.values()):
        use = _USES.get(op.name) if is_built_in(type(op)) else None
        for position, given in enumerate(step.inputs):
            origin = given.own_path()[-1]
            for column in (
                () if origin.op or origin.needs_function or origin.events else origin.columns
            ):
                is_key = position and op.key_column()
                uses[column].add("category" if is_key else use)
    kinds = {}
    for name, kind in schema.items():
        are_ids = "category" in uses[name] and "amount" not in uses[name]
        if kind.base in ("image", "bytes") or "text" in uses[name]:
            kinds[name] = SIZE
        elif kind.base in ("string", "bool") or (kind.base == "int" and are_ids):
            kinds[name] = CATEGORY
        else:
            kinds[name] = NUMBER
    return kinds


def points_for(profiles: int) -> int:
    """How many distinct values each of this many profiles keeps, so that a wide table is cheap."""
    return min(max(_ALL_POINTS // max(profiles, 1), _LEAST_POINTS_IN_BATCH), _MOST_POINTS)


class ColumnProfile(Summary):
    def __init__(self, kind: str, points: int = _MOST_POINTS) -> None:
        self.kind, self._points = kind, points
        self.rows = self.missing = self.count = self.zeros = 0
        self._moments = Moments()
        self._distribution = Distribution(exact=_MOST_POINTS // 8)
        self._top: list[Counts] = []

    @classmethod
    def of(cls, kind: str, values: pa.Array, weights: np.ndarray, points: int) -> ColumnProfile:
        """From a batch's values, with the number of rows that each stands for."""
        profile = cls(kind, points)
        profile.rows = int(weights.sum())
        if is_list(values.type):
            profile.missing = int(weights[np.diff(list_parts(values)[0]) == 0].sum())
            counts = pc.value_counts(once_per_row(values) if kind == CATEGORY else leaves(values))
            values, weights = counts.field(0), counts.field(1).to_numpy()
        elif values.null_count:
            present = to_bool_array(values.is_valid())
            profile.missing = int(weights[~present].sum())
            values, weights = values.filter(present), weights[present]
        profile.observe(Observed(values, weights))
        return profile

    def observe(self, observed: Observed) -> None:
        values, weights = observed.values, observed.weights
        self.count = int(weights.sum())
        if self.kind == CATEGORY:
            top = (
                np.argpartition(-weights, _TOP_IN_BATCH)[:_TOP_IN_BATCH]
                if len(weights) > _TOP_IN_BATCH
                else np.arange(len(weights))
            )
            self._top = [
                Counts(pc.binary_slice(as_tokens(values.take(top)), 0, _VALUE_BYTES), weights[top])
            ]
            return
        if self.kind == SIZE:
            values = pc.binary_length(as_tokens(values))
        numbers = Observed(
            values.cast(pa.float64() if pa.types.is_floating(values.type) else pa.int64()), weights
        )
        self._moments.observe(numbers)
        self.zeros = int(weights[numbers.values.to_numpy() == 0].sum())
        self._distribution.observe_sample(numbers, self._points)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self.missing += other.missing
        self.count += other.count
        self.zeros += other.zeros
        self._moments.merge(other._moments)
        self._distribution.merge(other._distribution)
        self._top += other._top
        if sum(map(len, self._top)) > 4 * _TOP_IN_MERGE:
            self._top = [Counts.joined(self._top).summed().top(_TOP_IN_MERGE)]

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "kind": self.kind,
            "rows": self.rows,
            "missing": self.missing,
            "count": self.count,
        }
        if self.kind == CATEGORY:
            top = Counts.joined(self._top).summed().top(_TOP_KEPT)
            return result | {
                "top": dict(
                    zip(map(as_text, top.tokens.tolist()), top.counts.tolist(), strict=True)
                )
            }
        moments, distribution = self._moments, self._distribution
        result |= {"median": distribution.quantile(0.5), "is_exact": distribution.is_exact}
        distribution.pool(POINTS)
        return result | {
            "zeros": self.zeros,
            "min": moments.min,
            "max": moments.max,
            "mean": moments.mean,
            "std": moments.std,
            "values": distribution.values.tolist(),
            "weights": distribution.weights.tolist(),
        }


def once_per_row(lists: pa.Array) -> pa.Array:
    """The items, without the repeats inside a row, so that their counts are of rows."""
    rows = np.arange(len(lists))
    while is_list(lists.type):
        offsets, lists = list_parts(lists)
        rows = np.repeat(rows, np.diff(offsets))
    encoded = lists.dictionary_encode()
    size = max(len(encoded.dictionary), 1)
    pairs = np.sort(rows * size + encoded.indices.to_numpy())
    return encoded.dictionary.take(pairs[np.diff(pairs, prepend=-1) != 0] % size)


def histogram(profile: Profile, edges: np.ndarray) -> np.ndarray:
    """The share of values below the first edge, between each two, and from the last on."""
    bins = np.searchsorted(edges, profile["values"], "right")
    return np.bincount(bins, profile["weights"], len(edges) + 1) / max(profile["count"], 1)


@dataclass
class Statistics:
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    reference: SplitStatistics | None = None
    """In an output of `apply`, the train split that was fitted on."""
    lookups: dict[str, dict[str, Any]] = field(default_factory=dict)
    distributions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The features' profiles. Format 1 has none."""
    events: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each table: the `total` of rows, and how many are `without` an event in any window."""
    relations: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each label, how the inputs relate to it. Only the train split of a fit has them."""
    missing_results: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each feature whose ops can give no value, the rows in which one did, filled in or not."""

    def of(self, split: str) -> SplitStatistics:
        return {key: own.get(split, {}) for key, own in vars(self).items() if key != "reference"}

    def fitted_on(self) -> SplitStatistics:
        return self.reference or self.of("train")

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def read(cls, folder: Location) -> Statistics:
        try:
            return TypeAdapter(cls).validate_python(json.loads((folder / STATISTICS).read()))
        except (OSError, ValueError):
            raise OutputError(
                f"{folder / STATISTICS}: missing or damaged. Run the job again."
            ) from None
