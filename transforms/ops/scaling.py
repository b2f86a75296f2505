"""Ops that shift and scale numbers by train's moments."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.value_type import ValueType
from ...summaries.by_key import Columns, MomentsByKey, PerKey, gap
from ...summaries.moments import Moments
from ...summaries.summary import Summary
from ..fitted import Fitted
from ..lazy import tf
from ..values import Values
from .common import needs
from .common.per_key import Parameters, PerKeyOp, host_parameter

_EXACT_IN_FLOAT64 = 2**53


@dataclass(frozen=True)
class _Scaling(PerKeyOp):
    """(x - origin) / unit, in float64. A missing value counts as the mean."""

    def origin(self, table: pa.Table) -> np.ndarray:
        """Relative to `offset`."""
        raise NotImplementedError

    def unit(self, table: pa.Table) -> np.ndarray:
        raise NotImplementedError

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("float")

    def summary(self) -> Summary:
        return PerKey(Moments, MomentsByKey)

    def fit_overall(self, summary: Moments) -> dict[str, Any]:
        fitted = {"mean": summary.mean, "std": summary.std, "min": summary.min, "max": summary.max}
        if _needs_offset(np.array([summary.min]), np.array([summary.max]))[0]:
            fitted |= {"offset": summary.min, "mean_above_offset": summary.mean_above_min}
        return fitted

    def fit_keys(self, keys: int, entries: Columns) -> dict[str, Any]:
        least, most, above = entries["min"], entries["max"], entries["above_min"]
        std = np.where(least == most, 0.0, np.sqrt(entries["squares"] / entries["count"]))
        columns = {"mean": least + above, "std": std, "min": least, "max": most}
        if (is_huge := _needs_offset(least, most)).any():
            columns["offset"] = pa.array(least, mask=~is_huge)
            columns["mean_above_offset"] = pa.array(above, mask=~is_huge)
        return columns

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat, parameters = x.flat, Parameters(x, fitted)
        if "offset" in parameters.table.column_names:
            flat -= parameters.get("offset", _offset)
        flat = tf.cast(flat, tf.float64)
        if x.missing is not None:
            flat = tf.where(x.missing, parameters.get("mean", _mean), flat)
        origin, unit = parameters.get("origin", self.origin), parameters.get("unit", self.unit)
        return x.with_flat(tf.math.divide_no_nan(flat - origin, unit))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        origin = host_parameter(fitted, lambda table: self.origin(table) + _offset(table))
        return values.astype(np.float64) * host_parameter(fitted, self.unit) + origin


def _needs_offset(least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """float64 would round such ints, so the graph first subtracts the least in int64."""
    is_huge = (least > _EXACT_IN_FLOAT64) | (least < -_EXACT_IN_FLOAT64)
    return is_huge & (gap(most, least) < _EXACT_IN_FLOAT64) & (least.dtype == np.int64)


def _offset(table: pa.Table) -> np.ndarray:
    if "offset" not in table.column_names:
        return np.zeros(len(table), np.int64)
    return table["offset"].fill_null(0).to_numpy()


def _mean(table: pa.Table) -> np.ndarray:
    if "offset" not in table.column_names:
        return table["mean"].to_numpy().astype(float)
    return table["mean_above_offset"].fill_null(table["mean"]).to_numpy()


@dataclass(frozen=True)
class ZScore(_Scaling):
    """Scales to mean 0 and population standard deviation 1."""

    name = "z_score"
    shown = ("mean", "std")

    def origin(self, table: pa.Table) -> np.ndarray:
        return _mean(table)

    def unit(self, table: pa.Table) -> np.ndarray:
        return table["std"].to_numpy()


@dataclass(frozen=True)
class MinMax(_Scaling):
    """Maps train's range onto 0..1."""

    name = "min_max"
    shown = ("min", "max")

    def origin(self, table: pa.Table) -> np.ndarray:
        return (table["min"].to_numpy() - _offset(table)).astype(float)

    def unit(self, table: pa.Table) -> np.ndarray:
        return gap(table["max"].to_numpy(), table["min"].to_numpy())
