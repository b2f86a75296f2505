"""Where buckets of about equal weight start, among sorted values: for many keys at once."""

import numpy as np

from ..columns.arrays import offsets_of, ranges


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
