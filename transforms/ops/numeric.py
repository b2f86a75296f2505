"""Ops that bound or compress numbers."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ...schemas.errors import InvalidSetting
from ...schemas.lazy import tf
from ...schemas.op import Op
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...summaries.quantiles import Distribution
from ...summaries.summary import Summary
from ..fitted import Fitted
from ..values import Values, is_missing
from .common import DecodedAsIs, needs


@dataclass(frozen=True)
class Clip(DecodedAsIs):
    """Holds values between min and max, or between two of train's quantiles."""

    name = "clip"
    works_by_item = True
    min: float | None = None
    max: float | None = None
    quantiles: tuple[Annotated[float, Field(ge=0, le=1)], ...] = option((), "[low, high]")

    def __post_init__(self) -> None:
        if (self.min is None and self.max is None) != bool(self.quantiles):
            raise InvalidSetting(
                "give min, max or both, as in clip: {min: 0}; or only quantiles: [0.01, 0.99]."
            )
        if self.quantiles and (len(self.quantiles) != 2 or self.quantiles[0] >= self.quantiles[1]):
            raise InvalidSetting("give the low one and the high one: [0.01, 0.99].", "quantiles")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InvalidSetting("min is above max. Swap them.")

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("float", optional=given.optional)

    def summary(self) -> Summary | None:
        return Distribution() if self.quantiles else None

    def fit(self, summary: Distribution) -> dict[str, Any]:
        return dict(zip(("min", "max"), map(summary.quantile, self.quantiles), strict=True))

    def can_stack(self, fitted: Fitted) -> bool:
        return True

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat = x.floats()
        for key, given, bounded in (("min", self.min, tf.maximum), ("max", self.max, tf.minimum)):
            if None not in (bounds := [own.get(key, given) for own in fitted.members]):
                flat = bounded(flat, fitted.by_column(bounds, tf.float64))
        return x.with_flat(flat, missing=x.missing)


@dataclass(frozen=True)
class Log1p(Op):
    """log(1 + x). A value of -1 or less has no logarithm, and becomes missing."""

    name = "log1p"
    works_by_item = True
    gap_fix = (
        "log1p has none for -1 or less. Put clip: {min: 0} before it or fill_missing right after "
        "it, or drop such rows with source.where."
    )

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("float", optional=given.optional)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat = tf.math.log1p(x.unless_missing(x.floats(), float("nan")))
        return x.with_flat(flat, missing=is_missing(flat))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return np.expm1(values.astype(np.float64))
