"""How much of a label's variance a column explains, less what chance would.

A label is a matrix with a row for each row: one column of ranks, or a column of 0 and 1 for each
class. The figure is the adjusted R² of the label on the column's groups or items.
"""

import numpy as np

from ..statistics import LEAST_ROWS

MOST_GROUPS = 32
"""A number with no more distinct values has a group for each."""
_MOST_BINS, _LEAST_BINS, _ROWS_IN_BIN = 20, 4, 50


def ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1. Equal values share the middle of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[which]


def bins_of(numbers: np.ndarray) -> np.ndarray:
    """A key for each number, in their order. Bins hold about equally many rows, and NaN is last."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) <= MOST_GROUPS and np.median(counts) >= LEAST_ROWS:
        return np.searchsorted(distinct, numbers)
    bins = np.clip(len(numbers) // _ROWS_IN_BIN, _LEAST_BINS, _MOST_BINS)
    return np.where(np.isnan(numbers), bins, ranks(numbers) * bins).astype(np.intp)


def explained_by_groups(label: np.ndarray, keys: np.ndarray) -> float:
    """Rare keys count as one group, or a unique id would fit any label."""
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_common = counts >= LEAST_ROWS
    groups = (np.cumsum(is_common) * is_common)[which]
    sizes, centred = np.bincount(groups), label - label.mean(0)
    sums = np.array([np.bincount(groups, column) for column in centred.T])
    explained = (sums**2 / np.maximum(sizes, 1)).sum()
    return _less_chance(explained, centred, int(np.count_nonzero(sizes)) - 1)


def explained_by_items(label: np.ndarray, has_item: np.ndarray) -> float:
    """By least squares, as a row may have several. With one in each, they are groups."""
    items = has_item[:, most_frequent(has_item.sum(0), len(label) // LEAST_ROWS)]
    items, centred = items - items.mean(0), label - label.mean(0)
    sums = items.T @ centred
    slopes, _, rank, _ = np.linalg.lstsq(items.T @ items, sums, rcond=1e-9)
    return _less_chance((slopes * sums).sum(), centred, int(rank))


def most_frequent(counts: np.ndarray, most: int) -> np.ndarray:
    """The positions of the highest counts, without the rare ones."""
    order = np.argsort(-counts, kind="stable")[:most]
    return order[counts[order] >= LEAST_ROWS]


def _less_chance(explained: float, centred: np.ndarray, parameters: int) -> float:
    total, freedom = (centred**2).sum(), len(centred) - 1
    if total < 1e-12 or freedom <= parameters:
        return 0.0
    return max(0.0, float(1 - (1 - explained / total) * freedom / (freedom - parameters)))
