"""A distribution of numbers, exact while it has few distinct values; and its even buckets."""

import zlib
from typing import Any, Self

import numpy as np

from ..columns.arrays import offsets_of, ranges
from .summary import Observed, Summary


def bucket_starts(
    weights: np.ndarray, buckets: int, offsets: np.ndarray | None = None
) -> np.ndarray:
    """The indexes at which buckets start, but for the first. A value that fills a bucket gets one
    to itself. With `offsets`, each stretch between two of them has buckets of its own.
    """
    offsets = np.array([0, len(weights)]) if offsets is None else offsets
    before, is_start = offsets_of(weights), np.zeros(len(weights), bool)
    firsts, ends, counts = offsets[:-1], offsets[1:], np.full(len(offsets) - 1, buckets)
    while len(firsts):
        has_few = ends - firsts <= counts
        is_start[ranges(firsts[has_few] + 1, np.maximum(ends - firsts - 1, 0)[has_few])[0]] = True
        rest = ~has_few & (counts > 1)
        firsts, ends, counts = _cut(before, firsts[rest], ends[rest], counts[rest], is_start)
    return np.flatnonzero(is_start)


def _cut(
    before: np.ndarray,
    firsts: np.ndarray,
    ends: np.ndarray,
    counts: np.ndarray,
    is_start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts each stretch at even ranks or, if it has frequent values, into runs around those.

    Returns the runs, which are still to be cut, with the number of buckets of each.
    """
    totals, (items, owners) = before[ends] - before[firsts], ranges(firsts, ends - firsts)
    is_frequent = before[items + 1] - before[items] >= (totals / counts)[owners]
    has_frequent = np.bincount(owners[is_frequent], minlength=len(firsts)) > 0

    steps, even = ranges(np.ones(len(firsts), np.int64), np.where(has_frequent, 0, counts - 1))
    ranks = before[firsts[even]] + totals[even] * steps // counts[even]
    at_ranks = np.searchsorted(before, ranks, "right") - 1
    is_start[at_ranks[at_ranks > firsts[even]]] = True

    starts_run = (items == firsts[owners]) | is_frequent | np.roll(is_frequent, 1)
    runs = np.flatnonzero(starts_run & has_frequent[owners])
    starts, owners = items[runs], owners[runs]
    stops = np.where(np.diff(owners, append=-1) != 0, ends[owners], np.roll(starts, -1))
    weights = (before[stops] - before[starts]).astype(np.float64)
    shares = is_frequent[runs].astype(np.int64)
    _share_out(shares, owners, weights, stops - starts, totals, counts)
    own = np.flatnonzero(shares)  # a run with no bucket of its own joins its neighbour
    is_start[starts[own[np.diff(owners[own], prepend=-1) == 0]]] = True
    return starts[own], stops[own], shares[own]


def _share_out(
    shares: np.ndarray,
    owners: np.ndarray,
    weights: np.ndarray,
    room: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Each frequent value has a bucket. Gives every other run one, and then the fullest more."""
    left = counts - np.bincount(owners, shares, len(counts)).astype(np.int64)
    runs = np.flatnonzero(shares < room)
    while len(runs := runs[(left[owners[runs]] > 0) & (shares[runs] < room[runs])]):
        own, weight, owner = shares[runs], weights[runs], owners[runs]
        need = np.where(own == 0, weight + totals[owner], weight / np.maximum(own, 1))
        most = np.zeros(len(counts))
        np.maximum.at(most, owner, need)
        neediest = runs[need == most[owner]]
        neediest = neediest[np.diff(owners[neediest], prepend=-1) != 0]
        shares[neediest] += 1
        left[owners[neediest]] -= 1


class Distribution(Summary):
    """Sorted values with weights.

    Past `exact` distinct values, neighbours are pooled onto the least of them, in about `points`
    groups of equal weight. A frequent value keeps a point to itself. No step is random.
    """

    def __init__(self, exact: int = 1 << 16, points: int = 1 << 13) -> None:
        self._exact, self._points = exact, points
        self.values: np.ndarray = np.empty(0, np.int64)
        self.weights: np.ndarray = np.empty(0, np.int64)
        self.max = -np.inf
        """Pooling loses it from the values."""
        self.is_exact = True

    @property
    def count(self) -> int:
        return int(self.weights.sum())

    def observe(self, observed: Observed) -> None:
        self._take(observed)
        if len(self.values) > self._exact:
            self.pool(self._points)

    def observe_sample(self, observed: Observed, points: int) -> None:
        """As `observe`, but of more distinct values it keeps this many, at even ranks.

        Where those start depends on the batch, so that the errors of many batches cancel out.
        """
        self._take(observed)
        if len(self.values) > points:
            step, start = self.count / points, zlib.crc32(self.values.tobytes()) / 2**32
            ranks = ((np.arange(points) + start) * step).astype(np.int64)
            edges = np.rint(np.arange(points + 1) * step).astype(np.int64)
            self._set(self._at_ranks(ranks), np.diff(edges))
            self.is_exact = False

    def merge(self, other: Self) -> None:
        values = np.concatenate([self.values, other.values]) if self.count else other.values
        self._set(values, np.concatenate([self.weights, other.weights]))
        self.max, self.is_exact = max(self.max, other.max), self.is_exact and other.is_exact
        # Far more room than a batch has, so that errors don't pile up over many merges.
        if len(self.values) > 8 * self._exact:
            self.pool(2 * self._exact)

    def _take(self, observed: Observed) -> None:
        self._set(observed.values.to_numpy(), observed.weights)
        if len(self.values):
            self.max = float(self.values[-1])

    def _set(self, values: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(values, kind="stable")
        self.values, self.weights = values[order], weights[order]
        self._group(self.values[1:] != self.values[:-1])

    def pool(self, points: int) -> None:
        if len(self.values) > points:
            step, self.is_exact = self.count / points, False
            cells = (np.cumsum(self.weights) - self.weights) // step
            self._group((cells[1:] != cells[:-1]) | (self.weights[1:] >= step))

    def _group(self, starts_group: np.ndarray) -> None:
        if len(self.values):
            starts = np.flatnonzero(np.concatenate([[True], starts_group]))
            self.values, self.weights = self.values[starts], np.add.reduceat(self.weights, starts)

    def _at_ranks(self, ranks: np.ndarray | list[int]) -> np.ndarray:
        return self.values[np.searchsorted(np.cumsum(self.weights), ranks, "right")]

    def median(self) -> float:
        low, high = self._at_ranks([(self.count - 1) // 2, self.count // 2]).tolist()
        return low if low == high else (low + high) / 2

    def quantile(self, share: float) -> float:
        """Interpolated, as NumPy's is. 0 if there are no values."""
        if share == 1 or not self.count:
            return self.max if self.count else 0.0
        rank = share * (self.count - 1)
        low, high = self._at_ranks([int(rank), min(int(rank) + 1, self.count - 1)]).tolist()
        return low + (high - low) * (rank - int(rank))

    def boundaries(self, buckets: int) -> list[Any]:
        """The least value of every bucket but the first. Few distinct values give fewer."""
        return self.values[bucket_starts(self.weights, buckets)].tolist()
