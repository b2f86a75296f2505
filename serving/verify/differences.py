"""Finds the first row in which two batches differ, whatever their layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ...columns.arrays import nested_lists


@dataclass(frozen=True)
class Difference:
    row: int
    got: str
    wanted: str


def first_difference(got: tf.Tensor, wanted: tf.Tensor, tolerance: float) -> Difference | None:
    left, right = by_row(got), by_row(wanted)
    if isinstance(left, np.ndarray) and _same(left, np.asarray(right), tolerance):
        return None
    for row, (a, b) in enumerate(zip(left, right, strict=True)):
        if found := difference_in_row(row, a, b, tolerance):
            return found
    return None


def difference_in_row(row: int, got: Any, wanted: Any, tolerance: float) -> Difference | None:
    if _same(got, wanted, tolerance):
        return None
    return Difference(row, _shown(got, wanted), _shown(wanted, got))


def by_row(tensor: tf.Tensor) -> Any:
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.reorder(tensor)
        indices, values = tensor.indices.numpy(), tensor.values.numpy()
        masks = (indices[:, 0] == row for row in range(int(tensor.dense_shape[0])))
        return [[indices[mask, 1:], values[mask]] for mask in masks]
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor.numpy()
    items = tensor.flat_values.numpy().tolist()  # `to_list` would run an op for each inner list
    return nested_lists(items, [splits.numpy() for splits in tensor.nested_row_splits])


def _same(a: Any, b: Any, tolerance: float) -> bool:
    are_lists = isinstance(a, list) and isinstance(b, list)
    if are_lists and any(isinstance(item, list | np.ndarray) for item in a[:1] + b[:1]):
        return len(a) == len(b) and all(_same(x, y, tolerance) for x, y in zip(a, b, strict=True))
    a, b = _as_array(a), _as_array(b)
    if a.shape != b.shape:
        return False
    if a.dtype.kind == b.dtype.kind == "f":
        return bool(np.allclose(a, b, tolerance, tolerance, equal_nan=True))
    return bool((a == b).all())


def _as_array(value: Any) -> np.ndarray:
    """Left to itself, NumPy would pad each string of a list to the longest."""
    has_strings = isinstance(value, list) and value and isinstance(value[0], bytes)
    return np.asarray(value, object if has_strings else None)


def _shown(value: Any, other: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 8 and value.shape == np.shape(other):
        index = np.argwhere(value != other)[0]
        return f"{value[tuple(index)]} at {index.tolist()}"
    return str(value.tolist() if hasattr(value, "tolist") else value)[:80]
