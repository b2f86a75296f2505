"""The weights that `weight: balanced` and `downsample` stand for."""

from dataclasses import dataclass
from typing import Any

from ....schemas.lazy import Tensor, tf
from ....schemas.value_type import ValueType
from ....summaries.by_key import CountByKey
from ....summaries.summary import Summary
from ...fitted import Fitted
from ...values import Values
from ..common import DecodedAsIs, needs
from ..common.key_table import KeyTableOp, table_assets
from .counts import looked_up


@dataclass(frozen=True)
class Balanced(KeyTableOp):
    """rows / (classes * rows of this class), so that each class weighs the same in train."""

    name = "balanced"
    replaces_values = True
    is_for_chains = False

    def result(self, given: ValueType) -> ValueType:
        needs.single(given)
        needs.token(given)
        return ValueType("float")

    def summary(self) -> Summary:
        return CountByKey()

    def fit(self, summary: CountByKey) -> dict[str, Any]:
        keys, entries = summary.result()
        weights = entries["count"].sum() / (len(keys) * entries["count"])
        extremes = [float(weights.min()), float(weights.max())] if len(keys) else [1.0, 1.0]
        return {"range": extremes} | table_assets(keys, {"weight": weights}, summary.mixed_forms)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return looked_up(x, fitted, "weight", 1.0)


@dataclass(frozen=True)
class Downsampled(DecodedAsIs):
    """In train's records, a matching row's weight is divided by the share of them that is written.

    Its inputs are the job's own weight if it has one, the condition, and in train the row's fold.
    """

    name = "downsample"
    is_for_chains = False
    picks_rows = True
    keep: float
    has_weight: bool

    def result(self, given: ValueType) -> ValueType:
        return ValueType("float", optional=given.optional and self.has_weight)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        condition, *fold = x.other_inputs if self.has_weight else (x, *x.other_inputs)
        weights = x.floats() if self.has_weight else tf.ones_like(x.flat, tf.float64)
        if fold:
            weights = tf.where(
                matches(condition) & (fold[0].flat >= 0), weights / self.keep, weights
            )
        return Values(weights, x.missing if self.has_weight else None)


def matches(condition: Values) -> Tensor:
    return condition.unless_missing(condition.flat, 0) != 0
