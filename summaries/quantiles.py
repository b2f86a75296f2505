"""A distribution of numbers: exact while it has few distinct values, and close after that."""

import itertools
from typing import Any, Self

import numpy as np

from .summary import Observed, Summary


class Distribution(Summary):
    """Sorted values with weights.

    Past `exact` distinct values, neighbours are pooled onto the least of them, in about `points`
    groups of equal weight. A frequent value keeps a point to itself. No step is random.
    """

    def __init__(self, exact: int = 1 << 16, points: int = 1 << 13) -> None:
        self._exact, self._points = exact, points
        self.values: np.ndarray = np.empty(0, np.int64)
        self.weights: np.ndarray = np.empty(0, np.int64)

    @property
    def count(self) -> int:
        return int(self.weights.sum())

    def observe(self, observed: Observed) -> None:
        self._set(observed.values.to_numpy(), observed.weights)
        if len(self.values) > self._exact:
            self.pool(self._points)

    def merge(self, other: Self) -> None:
        values = np.concatenate([self.values, other.values]) if self.count else other.values
        self._set(values, np.concatenate([self.weights, other.weights]))
        # Far more room than a batch has, so that errors don't pile up over many merges.
        if len(self.values) > 8 * self._exact:
            self.pool(2 * self._exact)

    def _set(self, values: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(values, kind="stable")
        self.values, self.weights = values[order], weights[order]
        self._group(self.values[1:] != self.values[:-1])

    def pool(self, points: int) -> None:
        if len(self.values) > points:
            step = self.count / points
            cells = (np.cumsum(self.weights) - self.weights) // step
            self._group((cells[1:] != cells[:-1]) | (self.weights[1:] >= step))

    def _group(self, starts_group: np.ndarray) -> None:
        if len(self.values):
            starts = np.flatnonzero(np.concatenate([[True], starts_group]))
            self.values, self.weights = self.values[starts], np.add.reduceat(self.weights, starts)

    def median(self) -> float:
        ranks = [(self.count - 1) // 2, self.count // 2]
        low, high = self.values[np.searchsorted(np.cumsum(self.weights), ranks, "right")].tolist()
        return low if low == high else (low + high) / 2

    def boundaries(self, buckets: int) -> list[Any]:
        """The least value of every bucket but the first. Few distinct values give fewer."""
        return self.values[bucket_starts(self.weights, buckets)].tolist()


def bucket_starts(weights: np.ndarray, buckets: int) -> list[int]:
    """The indexes at which buckets start. A value that fills a bucket gets one to itself."""
    if buckets <= 1 or len(weights) <= buckets:
        return list(range(1, len(weights))) if buckets > 1 else []
    total = int(weights.sum())
    frequent = np.flatnonzero(weights >= total / buckets)
    if not len(frequent):
        ranks = [total * k // buckets for k in range(1, buckets)]
        at_ranks = np.unique(np.searchsorted(np.cumsum(weights), ranks, "right"))
        return at_ranks[at_ranks > 0].tolist()
    edges = sorted({0, len(weights), *frequent.tolist(), *(frequent + 1).tolist()})
    runs = [weights[start:end] for start, end in itertools.pairwise(edges)]
    shares = _share_out(runs, np.isin(edges[:-1], frequent), buckets)
    cuts = []
    for start, run, share in zip(edges, runs, shares, strict=False):
        if share:  # a run with no bucket of its own joins its neighbour
            cuts += [start, *(start + cut for cut in bucket_starts(run, share))]
    return cuts[1:]


def _share_out(runs: list[np.ndarray], is_frequent: np.ndarray, buckets: int) -> list[int]:
    """Gives each frequent value a bucket, then every run one, then the fullest runs more."""
    totals = np.array([run.sum() for run in runs], np.float64)
    room = np.array([len(run) for run in runs])
    shares = is_frequent.astype(np.int64)
    for _ in range(buckets - int(shares.sum())):
        need = np.where(shares == 0, totals + totals.sum(), totals / np.maximum(shares, 1))
        shares[np.argmax(np.where(shares < room, need, -1))] += 1
    return shares.tolist()
