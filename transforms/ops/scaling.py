"""Ops that shift and scale numbers, by train's moments or by its quantiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.lazy import Tensor, tf
from ...schemas.op import Op
from ...schemas.value_type import ValueType
from ...summaries.by_key import Columns, MomentsByKey, PerKey
from ...summaries.moments import Moments, gap
from ...summaries.quantiles import Distribution
from ...summaries.summary import Summary
from ..fitted import Fitted, array_asset
from ..values import SLACK, Values
from .common import needs
from .common.key_table import Parameters, PerKeyOp, host_parameter

_EXACT_IN_FLOAT64 = 2**53
_MOST_POINTS = 10_000
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class _Scaling(PerKeyOp):
    """(x - origin) / unit, in float64. A missing value counts as the mean."""

    missing_becomes = "value"
    works_by_item = True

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

    def can_stack(self, fitted: Fitted) -> bool:
        return True

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat, parameters = x.flat, Parameters(x, fitted)
        if "offset" in parameters.table.column_names:
            flat -= parameters.get("offset", _offset)
        flat = tf.cast(flat, tf.float64)
        if x.missing is not None:
            flat = tf.where(x.missing, parameters.get("mean", _mean), flat)
        origin, unit = parameters.get("origin", self.origin), parameters.get("unit", self.unit)
        noise = parameters.get("noise", lambda own: _noise(self.origin(own), self.unit(own)))
        return x.with_flat(_scaled(flat, origin, unit, noise))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        origin = host_parameter(fitted, lambda table: self.origin(table) + _offset(table))
        return values.astype(np.float64) * host_parameter(fitted, self.unit) + origin


def _noise(origin: Any, unit: Any) -> Any:
    """How far from the origin a logarithm's last bit can put a value that is meant to be on it."""
    return np.minimum(np.abs(origin) * SLACK, unit * _NEGLIGIBLE)


def _scaled(flat: Tensor, origin: Tensor, unit: Tensor, noise: Tensor) -> Tensor:
    """Trees tell 0 from 1e-16, so every processor and runtime must give the origin as 0."""
    moved = flat - origin
    return tf.math.divide_no_nan(tf.where(tf.abs(moved) <= noise, np.float64(0), moved), unit)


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

    def origin(self, table: pa.Table) -> np.ndarray:
        return _mean(table)

    def unit(self, table: pa.Table) -> np.ndarray:
        return table["std"].to_numpy()


@dataclass(frozen=True)
class MinMax(_Scaling):
    """Maps train's range onto 0..1."""

    name = "min_max"

    def origin(self, table: pa.Table) -> np.ndarray:
        return (table["min"].to_numpy() - _offset(table)).astype(float)

    def unit(self, table: pa.Table) -> np.ndarray:
        return gap(table["max"].to_numpy(), table["min"].to_numpy())


@dataclass(frozen=True)
class _ByQuantiles(Op):
    missing_becomes = "value"
    works_by_item = True

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        return given.with_base("float")

    def summary(self) -> Summary:
        return Distribution()


@dataclass(frozen=True)
class RobustScale(_ByQuantiles):
    """(x - median) / interquartile range. A range of 0 counts as 1."""

    name = "robust_scale"

    def fit(self, summary: Distribution) -> dict[str, Any]:
        low, median, high = map(summary.quantile, (0.25, 0.5, 0.75))
        return {"median": median, "interquartile_range": high - low}

    def can_stack(self, fitted: Fitted) -> bool:
        return True

    def apply(self, x: Values, fitted: Fitted) -> Values:
        own = np.array([_median_and_unit(each) for each in fitted.members], np.float64).T
        median, unit, noise = map(fitted.by_column, (*own, _noise(*own)))
        return x.with_flat(x.unless_missing(_scaled(x.floats(), median, unit, noise), 0))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        median, unit = _median_and_unit(fitted)
        return values.astype(np.float64) * unit + median


def _median_and_unit(fitted: Fitted) -> tuple[float, float]:
    return fitted["median"], fitted["interquartile_range"] or 1.0


@dataclass(frozen=True)
class QuantileScale(_ByQuantiles):
    """A value's rank in train, from 0 to 1. Equal values get the middle of their ranks."""

    name = "quantile_scale"

    def fit(self, summary: Distribution) -> dict[str, Any]:
        """Each point is a value, with the first and the last rank that it has."""
        points = np.zeros((3, 0))
        if len(summary.values) > 1:
            ends, top = np.cumsum(summary.weights), summary.count - 1
            ranks = np.linspace(0, top, _MOST_POINTS)
            kept = np.unique(np.searchsorted(ends, ranks, "right"))
            firsts, lasts = (ends - summary.weights)[kept] / top, (ends - 1)[kept] / top
            points = np.stack([summary.values[kept].astype(float), firsts, lasts])
            if summary.max > points[0, -1]:  # the last point pools several values
                points[2, -1] = points[1, -1]
                points = np.column_stack([points, [summary.max, 1, 1]])
        shown = {"min": summary.quantile(0), "median": summary.quantile(0.5)}
        shown |= {"max": summary.quantile(1), "points": points.shape[1]}
        return shown | {"table": array_asset(points)}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat = x.unless_missing(x.floats(), 0)
        if not fitted["points"]:
            ranks = (1 + tf.sign(flat - tf.constant(fitted["median"], tf.float64))) / 2
            return x.with_flat(x.unless_missing(ranks, 0.5))
        values, firsts, lasts = fitted.array("table")
        slack, middles = np.abs(values) * SLACK, (firsts + lasts) / 2
        middles[[0, -1]] = 0, 1
        after = tf.searchsorted(tf.constant(values - slack), flat, "right", tf.int64)
        below = tf.maximum(after - 1, 0)
        following = [np.append(own[1:], own[-1]) for own in (values, firsts)]
        table = np.column_stack([values, slack, middles, lasts, *following])
        value, near, middle, start, limit, end = tf.unstack(tf.gather(table, below), 6, 1)
        between = start + (end - start) * tf.math.divide_no_nan(flat - value, limit - value)
        ranks = tf.where(flat <= value + near, middle, between)
        return x.with_flat(x.unless_missing(ranks, 0.5))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        if not fitted["points"]:
            return np.full_like(values, fitted["median"], np.float64)
        points, firsts, lasts = fitted.array("table")
        return np.interp(values, np.column_stack([firsts, lasts]).ravel(), np.repeat(points, 2))
