"""Numbers to bucket ids."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.arrays import list_parts
from ...columns.floats import WHOLE_UP_TO
from ...schemas.errors import InvalidSetting
from ...schemas.lazy import tf
from ...schemas.op import Extent, Op
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...summaries.by_key import Columns, DistributionByKey, PerKey
from ...summaries.quantiles import Distribution, bucket_starts
from ...summaries.summary import Summary
from ..fitted import Fitted
from ..values import SLACK, Values
from .common import needs
from .common.key_table import Parameters, PerKeyOp, check_size, column_of

_INT64 = np.iinfo(np.int64)
_MOST_STACKED = 20
"""In a stack, each value gets a copy of its column's boundaries."""


@dataclass(frozen=True)
class Bucketize(PerKeyOp):
    """Ids by train's quantiles or by given boundaries. A boundary belongs to the bucket above."""

    name = "bucketize"
    works_by_item = True
    shorthand = "buckets"
    makes_ids = "buckets"
    missing_becomes = "value"
    buckets: int | None = option(None, "How many quantiles.", minimum=2, maximum=10_000)
    boundaries: tuple[int | float, ...] = ()

    def __post_init__(self) -> None:
        if (self.buckets is None) == (not self.boundaries):
            raise InvalidSetting("write bucketize: 10, or bucketize: {boundaries: [0, 5, 10]}.")
        if any(low >= high for low, high in itertools.pairwise(self.boundaries)):
            raise InvalidSetting("boundaries must rise. Sort them and drop repeats.", "boundaries")
        if self.boundaries and self.per:
            raise InvalidSetting("given boundaries are the same for every key. Remove per.", "per")

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("int", ids=True)

    def looks_closely(self) -> bool:
        return bool(self.per or self.boundaries)

    def for_label(self) -> Op:
        return _LabelBucketize(self.buckets, self.boundaries, per=self.per)

    def summary(self) -> Summary | None:
        return None if self.boundaries else PerKey(Distribution, DistributionByKey)

    def fit_overall(self, summary: Distribution) -> dict[str, Any]:
        return {"boundaries": summary.boundaries(self.buckets or 0)}

    def fit_keys(self, keys: int, entries: Columns) -> dict[str, Any]:
        check_size(self, keys, self.buckets or 0, "Use fewer buckets")
        offsets = np.searchsorted(entries["key"], np.arange(keys + 1))
        starts = bucket_starts(entries["count"], self.buckets or 0, offsets)
        lists = np.searchsorted(starts, offsets), entries["value"][starts]
        return {"boundaries": pa.LargeListArray.from_arrays(*lists)}

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(ids=self.buckets or len(self.boundaries) + 1)

    def can_stack(self, fitted: Fitted) -> bool:
        return (self.buckets or 0) <= _MOST_STACKED

    def apply(self, x: Values, fitted: Fitted) -> Values:
        count, are_ints = self.buckets or len(self.boundaries) + 1, x.flat.dtype == tf.int64
        if self.boundaries:
            edges = tf.constant([_given_edge(b, x) for b in self.boundaries], x.flat.dtype)
        else:
            parameters = Parameters(x, fitted)
            edges = parameters.get("edges", lambda table: _edges(table, are_ints))
        if edges.shape.rank == 2:
            ids = tf.searchsorted(edges, x.flat[:, None], "right", tf.int64)[:, 0]
        else:
            ids = tf.searchsorted(edges, x.flat, "right", tf.int64)
        if are_ints and not self.boundaries:  # the largest int reaches what pads the boundaries
            ids = tf.minimum(ids, parameters.get("boundaries", _boundary_counts))
        return x.with_flat(
            x.unless_missing(ids, count), cardinality=count + (x.missing is not None)
        )


@dataclass(frozen=True)
class _LabelBucketize(Bucketize):
    """It has no id for a missing value, as the pipeline rejects that row."""

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return replace(super().apply(x, fitted), cardinality=self.least_extent(()).ids)


def _edges(table: pa.Table, are_ints: bool) -> np.ndarray:
    """Each row's boundaries, and after them what no value reaches."""
    offsets, items = list_parts(column_of(table, "boundaries"))
    lengths, values = np.diff(offsets), items.cast("int64" if are_ints else "double").to_numpy()
    edges = np.full((len(lengths), max(lengths.max(), 1)), _INT64.max if are_ints else math.inf)
    edges[np.arange(edges.shape[1]) < lengths[:, None]] = values if are_ints else _lowered(values)
    return edges


def _boundary_counts(table: pa.Table) -> np.ndarray:
    return np.diff(list_parts(column_of(table, "boundaries"))[0])


def _given_edge(boundary: float, x: Values) -> float:
    if x.flat.dtype == tf.int64:
        return min(max(math.ceil(boundary), _INT64.min), _INT64.max)
    if x.rounded and abs(boundary) < WHOLE_UP_TO:
        boundary = min(boundary, float(np.float32(boundary)))  # 0.7 is read as 0.69999999
    return _lowered(boundary)


def _lowered(boundary: Any) -> Any:
    return boundary - abs(boundary) * SLACK


@dataclass(frozen=True)
class FunctionBuckets(Op):
    """It never runs, and only marks the buckets that a preprocessing_fn made."""

    name = "tft.bucketize"
    makes_ids = "buckets"
    is_for_chains = False
