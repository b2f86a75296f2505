"""Whether a label's mix changes along train's rows by more than the loader's buffer can mend."""

from collections.abc import Sequence

import numpy as np

from ....columns.arrays import offsets_of, parents_of
from ....columns.hashing import hash_rows, mix
from ....columns.tfrecord import Field

_CLASSES = 31
"""Whole numbers are counted by their remainder, so that two classes can't average out a third."""
_LEAST_CHANGE = 0.1
"""Of a number's standard deviation, or of a class's share."""
_BEYOND_CHANCE = 6
_SCATTER = np.uint64(1 << 20)


def label_numbers(label: Field, rows: int) -> np.ndarray:
    """One for each row, also of a label that is text, a vector or a list."""
    values = label.values
    if not isinstance(values, np.ndarray):
        values = hash_rows([values], len(values), 0) % _SCATTER
    if label.offsets is not None:
        return np.bincount(parents_of(label.offsets), (values + 1.0) ** 2, rows)
    values = values.reshape(rows, -1)
    weights = mix(np.arange(values.shape[1], dtype=np.uint64)) % _SCATTER
    return values @ (weights.astype(float) if len(weights) > 1 else np.ones(1))


def label_mix(numbers: np.ndarray) -> np.ndarray:
    """Of a batch: its rows, its label's variance and mean, and then each class's share."""
    classes = numbers[numbers == np.floor(numbers)] % _CLASSES
    shares = np.bincount(classes.astype(np.intp), minlength=_CLASSES) / len(numbers)
    damped = np.arcsinh(numbers)  # or one outlier would hide any change in the rest
    return np.array([len(numbers), damped.var(), damped.mean(), *shares])


def is_uneven(mixes: Sequence[np.ndarray], buffer: int) -> bool:
    """From each batch's `label_mix`, in order. It compares every buffer's worth with the whole."""
    table = np.array(mixes)
    rows, means = table[:, 0], table[:, 2:]
    edges, overall = offsets_of(rows), np.average(means, 0, rows)
    if edges[-1] <= buffer:
        return False
    starts = np.linspace(0, edges[-1] - buffer, 4 * edges[-1] // buffer)
    sums = np.cumsum(np.pad((means - overall) * rows[:, None], [(1, 0), (0, 0)]), 0)
    changes = np.array(
        [np.interp(starts + buffer, edges, own) - np.interp(starts, edges, own) for own in sums.T]
    )
    spread = np.sqrt(np.average(table[:, 1] + (means[:, 0] - overall[0]) ** 2, weights=rows))
    shares = np.clip(overall[1:], 0, 1)
    noise = np.array([spread, *np.sqrt(shares * (1 - shares))]) / np.sqrt(buffer)
    sizes = np.array([spread, *np.minimum(shares, 1 - shares)])
    least = np.maximum(_LEAST_CHANGE * sizes, _BEYOND_CHANCE * noise) + 1e-9 * abs(overall)
    return bool((abs(changes).max(1) / buffer > least).any())
