"""Ops that shift and scale numbers by train's statistics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.value_type import ValueType
from ...summaries.moments import Moments
from ...summaries.summary import PerKey, Summary
from ..fitted import Fitted
from ..lazy import tf
from ..values import Values
from .common import needs
from .common.per_key import PerKeyOp, host_parameter, parameter

_EXACT_IN_FLOAT64 = 2**53


@dataclass(frozen=True)
class _Scaling(PerKeyOp):
    """(x - origin) / unit, in float64. A missing value counts as the mean."""

    def origin(self, fitted: Any) -> float:
        """Relative to `offset`."""
        raise NotImplementedError

    def unit(self, fitted: Any) -> float:
        raise NotImplementedError

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("float")

    def summary(self) -> Summary:
        return PerKey(Moments)

    def fit_one(self, summary: Moments) -> dict[str, Any]:
        fitted = {"mean": summary.mean, "std": summary.std, "min": summary.min, "max": summary.max}
        huge = isinstance(summary.min, int) and abs(summary.min) > _EXACT_IN_FLOAT64
        if huge and summary.max - summary.min < _EXACT_IN_FLOAT64:
            # float64 would round such ints, so the graph first subtracts this in int64.
            fitted |= {"offset": summary.min, "mean_above_offset": summary.mean_above_min}
        return fitted

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat = x.flat
        if any("offset" in f for f in (fitted, *fitted.get("per", {}).values())):
            flat -= parameter(x, fitted, _offset, tf.int64)
        flat = tf.cast(flat, tf.float64)
        if x.missing is not None:
            flat = tf.where(x.missing, parameter(x, fitted, _mean, tf.float64), flat)
        origin = parameter(x, fitted, self.origin, tf.float64)
        unit = parameter(x, fitted, self.unit, tf.float64)
        return x.with_flat(tf.math.divide_no_nan(flat - origin, unit))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        origin = host_parameter(fitted, lambda f: self.origin(f) + _offset(f))
        return values.astype(np.float64) * host_parameter(fitted, self.unit) + origin


def _offset(fitted: Any) -> int:
    return fitted.get("offset", 0)


def _mean(fitted: Any) -> float:
    return float(fitted.get("mean_above_offset", fitted["mean"]))


@dataclass(frozen=True)
class ZScore(_Scaling):
    """Scales to mean 0 and population standard deviation 1."""

    name = "z_score"
    shown = ("mean", "std")

    def origin(self, fitted: Any) -> float:
        return _mean(fitted)

    def unit(self, fitted: Any) -> float:
        return fitted["std"]


@dataclass(frozen=True)
class MinMax(_Scaling):
    """Maps train's range onto 0..1."""

    name = "min_max"
    shown = ("min", "max")

    def origin(self, fitted: Any) -> float:
        return float(fitted["min"] - _offset(fitted))

    def unit(self, fitted: Any) -> float:
        return float(fitted["max"] - fitted["min"])
