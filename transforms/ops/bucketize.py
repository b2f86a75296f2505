"""Numbers to bucket ids."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.errors import InvalidSetting
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...summaries.quantiles import Distribution
from ...summaries.summary import PerKey, Summary
from ..fitted import Fitted
from ..lazy import tf
from ..values import Values
from .common import needs
from .common.per_key import PerKeyOp, parameter

# log1p can differ in its last bit between batch sizes and processors. A value on a boundary
# must not change bucket for that.
_SLACK = 1e-14
_INT64 = np.iinfo(np.int64)


@dataclass(frozen=True)
class Bucketize(PerKeyOp):
    """Ids by train's quantiles or by given boundaries. A boundary belongs to the bucket above."""

    name = "bucketize"
    shorthand = "buckets"
    makes_ids = "buckets"
    shown = ("boundaries",)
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

    def summary(self) -> Summary | None:
        return None if self.boundaries else PerKey(Distribution)

    def fit_one(self, summary: Distribution) -> dict[str, Any]:
        return {"boundaries": summary.boundaries(self.buckets or 0)}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        count = self.buckets or len(self.boundaries) + 1
        are_ints = x.flat.dtype == tf.int64

        def used(values: Any) -> list[Any]:
            return self.boundaries or values["boundaries"]  # type: ignore[return-value]

        def padded(values: Any) -> list[Any]:
            edges = [self._edge(boundary, are_ints) for boundary in used(values)]
            return edges + [_INT64.max if are_ints else math.inf] * (count - 1 - len(edges))

        edges = parameter(x, fitted, padded, x.flat.dtype)
        if edges.shape.rank == 2:
            ids = tf.reduce_sum(tf.cast(x.flat[:, None] >= edges, tf.int64), 1)
        else:
            ids = tf.searchsorted(edges, x.flat, "right", tf.int64)
        return x.with_flat(
            x.unless_missing(ids, count), cardinality=count + (x.missing is not None)
        )

    def _edge(self, boundary: float, are_ints: bool) -> float:
        if are_ints:
            return min(max(math.ceil(boundary), _INT64.min), _INT64.max)
        if self.boundaries and abs(boundary) < 2**24:
            boundary = min(boundary, float(np.float32(boundary)))  # 0.7 is read as 0.69999999
        return boundary - abs(boundary) * _SLACK
