"""Ops on numbers that fit nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.errors import InvalidSetting
from ...schemas.op import Op
from ...schemas.value_type import ValueType
from ..fitted import Fitted
from ..lazy import tf
from ..values import Values, is_missing
from .common import needs


@dataclass(frozen=True)
class Clip(Op):
    """Holds values between min and max."""

    name = "clip"
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise InvalidSetting("give min, max or both, as in clip: {min: 0}.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InvalidSetting("min is above max. Swap them.")

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("float", optional=given.optional)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat = x.floats()
        if self.min is not None:
            flat = tf.maximum(flat, tf.constant(self.min, tf.float64))
        if self.max is not None:
            flat = tf.minimum(flat, tf.constant(self.max, tf.float64))
        return x.with_flat(flat, missing=x.missing)

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return values


@dataclass(frozen=True)
class Log1p(Op):
    """log(1 + x). A value of -1 or less has no logarithm, and becomes missing."""

    name = "log1p"

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("float", optional=given.optional)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat = tf.math.log1p(x.unless_missing(x.floats(), float("nan")))
        return x.with_flat(flat, missing=is_missing(flat))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return np.expm1(values.astype(np.float64))

    def warning(self, profile: Mapping[str, Any], where: str) -> str | None:
        if profile.get("min", 0) > -1:
            return None
        return (
            f"log1p takes values of -1 or less as missing, and {where} goes down to "
            f"{profile['min']:g}. To keep them, put clip: {{min: 0}} first."
        )
