"""Count, range, mean and variance, without the cancellation that large offsets cause."""

import math
from typing import Self

import numpy as np

from ..columns.arrays import binary_parts
from .summary import Observed, Summary


def gap(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """As float64. The difference of two int64 is exact, though it can overflow int64."""
    difference = high - low
    is_int = difference.dtype == np.int64
    return (difference.view(np.uint64) if is_int else difference).astype(float)


class Moments(Summary):
    def __init__(self) -> None:
        self.count = 0
        self.min: float = 0
        self.max: float = 0
        self.mean_above_min = 0.0
        """Kept relative to the minimum, which for ints is exact at any size."""
        self._squares = 0.0

    @property
    def mean(self) -> float:
        return self.min + self.mean_above_min

    @property
    def std(self) -> float:
        """The population's, and exactly 0 when all values are equal."""
        return math.sqrt(self._squares / self.count) if self.min != self.max else 0.0

    def observe(self, observed: Observed) -> None:
        values, weights = observed.values.to_numpy(), observed.weights
        if not len(values):
            return
        self.count = int(weights.sum())
        self.min, self.max = values.min().item(), values.max().item()
        above = gap(values, values.min())
        self.mean_above_min = float((above * weights).sum() / self.count)
        self._squares = float((np.square(above - self.mean_above_min) * weights).sum())

    def merge(self, other: Self) -> None:
        if not other.count:
            return
        if not self.count:
            self.min, self.max = other.min, other.max
        low, total = min(self.min, other.min), self.count + other.count
        own = self.mean_above_min + (self.min - low)
        gap = other.mean_above_min + (other.min - low) - own
        self._squares += other._squares + gap * gap * self.count * other.count / total
        self.mean_above_min = own + gap * (other.count / total)
        self.count, self.min, self.max = total, low, max(self.max, other.max)


class ChannelMoments(Summary):
    """Of RGB pixels given as bytes. The sums are integers, so they are exact in any order."""

    _BLOCK = 256  # 256 squares of a byte add up to less than 2**24, which float32 holds exactly

    def __init__(self) -> None:
        self.count = 0
        self.sums = [0, 0, 0]
        self.squares = [0, 0, 0]

    def observe(self, observed: Observed) -> None:
        data = binary_parts(observed.values)[1]
        self.count = len(data) // 3
        buffer = np.empty((self._BLOCK, 3 * 256), np.float32)
        for start in range(0, len(data), buffer.size):
            block = data[start : start + buffer.size]
            buffer.ravel()[: len(block)] = block
            buffer.ravel()[len(block) :] = 0
            self._add(self.sums, buffer.sum(axis=0))
            self._add(self.squares, np.einsum("ij,ij->j", buffer, buffer))

    @staticmethod
    def _add(totals: list[int], columns: np.ndarray) -> None:
        for channel, total in enumerate(columns.astype(np.int64).reshape(-1, 3).sum(0).tolist()):
            totals[channel] += total

    def merge(self, other: Self) -> None:
        self.count += other.count
        self.sums = [a + b for a, b in zip(self.sums, other.sums, strict=True)]
        self.squares = [a + b for a, b in zip(self.squares, other.squares, strict=True)]

    def means(self) -> list[float]:
        return [total / max(self.count, 1) for total in self.sums]

    def variances(self) -> list[float]:
        count = max(self.count, 1)
        return [
            (q * count - s * s) / count**2 for s, q in zip(self.sums, self.squares, strict=True)
        ]
