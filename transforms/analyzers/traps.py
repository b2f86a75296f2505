"""Watches an analyzer's input for what makes tf.Transform silently wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...schemas.errors import counted, listed
from .analyzer import Analyzer, Column

_EXACT_IN_FLOAT32 = 2**24


@dataclass
class Extremes:
    finite: int = 0
    not_finite: int = 0
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    largest_int: int = 0

    def merge(self, other: Self) -> None:
        self.finite += other.finite
        self.not_finite += other.not_finite
        self.largest_int = max(self.largest_int, other.largest_int)
        if self.low is None or self.high is None:
            self.low, self.high = other.low, other.high
        elif other.low is not None and other.high is not None:
            self.low, self.high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)


@dataclass(frozen=True)
class Watch(Analyzer[Extremes]):
    """Its inputs are the other analyzer's numbers, and the ints that they round, if they do."""

    is_elementwise: bool
    measures_spread: bool
    """False for a sum or a covariance, to which a constant does no harm."""

    def summary(self) -> Extremes:
        return Extremes()

    def summarize(self, inputs: Sequence[Column]) -> Extremes:
        values = np.asarray(inputs[0])
        is_finite = np.isfinite(values)
        if not (finite := int(np.count_nonzero(is_finite))):
            return Extremes(0, values.size)
        if finite < values.size:
            values = np.where(is_finite, values, np.nan)
        axis = 0 if self.is_elementwise else None
        low, high = np.fmin.reduce(values, axis), np.fmax.reduce(values, axis)
        ints = np.asarray(inputs[1] if len(inputs) > 1 else 0)
        largest = max(-int(ints.min(initial=0)), int(ints.max(initial=0)))
        return Extremes(finite, values.size - finite, low, high, largest)

    def fit(self, summary: Extremes) -> dict[str, Any]:
        trap = self._trap(summary)
        return {"warning": f"{self.call} gets {trap[0]}{self._origin()}. {trap[1]}"} if trap else {}

    def _trap(self, seen: Extremes) -> tuple[str, str] | None:
        if seen.not_finite:
            return (
                f"NaN or infinity in {counted(seen.not_finite, 'value')} of train",
                "One is enough to spoil a minimum, a maximum, a sum or quantiles for every row. "
                "Replace them first, as with tf.where(tf.math.is_finite(x), x, 0).",
            )
        if seen.low is None or seen.high is None:
            return None
        if (largest := seen.largest_int) > _EXACT_IN_FLOAT32:
            return (
                f"ints as large as {largest:,}",
                f"It works in float32, which rounds those to steps of "
                f"{np.spacing(np.float32(largest)):,.0f}. Subtract an offset while they are ints.",
            )
        constant = int(np.count_nonzero(seen.low == seen.high))
        if self.measures_spread and constant and seen.finite > seen.low.size:
            where = f" in {constant:,} of {seen.low.size:,} positions" * (seen.low.size > 1)
            return (
                f"a constant{where} in train",
                "With no spread to go by, any other value at serving gets an arbitrary result. "
                "Leave it out, or use a built-in op.",
            )
        return None

    def _origin(self) -> str:
        names = self.call.columns
        return f", from column{'s' * (len(names) > 1)} {listed(names)}"
