"""Raw columns as the graph takes them, and the conversions between tensors and Arrow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import (
    binary_array,
    binary_parts,
    list_parts,
    offsets_of,
    parents_of,
    to_bool_array,
)
from ..schemas.value_type import ValueType
from .lazy import Tensor, tf

_LONG_STRING = 4096
"""From this size, a Python object per value costs less than one more copy of the bytes."""


def raw_dtype(kind: ValueType) -> str:
    return "int64" if kind.is_integer else "float32" if kind.base == "float" else "string"


def raw_spec(kind: ValueType) -> Any:
    """What parsing a tf.Example gives: optional and list columns are sparse."""
    if kind.depth == 2:
        return tf.RaggedTensorSpec([None] * 3, raw_dtype(kind), 2, tf.int64)
    if kind.depth or kind.optional:
        return tf.SparseTensorSpec([None, None], raw_dtype(kind))
    return tf.TensorSpec([None], raw_dtype(kind))


def raw_signature(schema: Mapping[str, ValueType]) -> dict[str, Any]:
    return {name: raw_spec(kind) for name, kind in schema.items()}


def rows_per_call(columns: Mapping[str, pa.Array], schema: Mapping[str, ValueType]) -> int:
    """Text grows sevenfold as tokens, so a megabyte of it is quickest. Images gain from more."""
    fits = (
        len(array) * (8 << 20 if schema[name].base == "image" else 1 << 20) // (array.nbytes + 1)
        for name, array in columns.items()
    )
    return max(1, min(fits, default=1))


def raw_tensors(columns: Mapping[str, pa.Array], schema: Mapping[str, ValueType]) -> dict[str, Any]:
    every_row: dict[int, Tensor] = {}
    return {name: _raw_tensor(array, schema[name], every_row) for name, array in columns.items()}


def _raw_tensor(array: pa.Array, kind: ValueType, every_row: dict[int, Tensor]) -> Tensor:
    rows = len(array)
    if kind.depth:
        offsets, items = list_parts(array)
        if kind.depth == 2:
            inner, items = list_parts(items)
            return tf.RaggedTensor.from_nested_row_splits(
                to_tensor(items), [offsets, inner], validate=False
            )
        parents = parents_of(offsets)
        indices = np.stack([parents, np.arange(len(parents)) - offsets[parents]], 1)
        return tf.SparseTensor(indices, to_tensor(items), [rows, np.diff(offsets).max(initial=0)])
    if not kind.optional:
        return to_tensor(array)
    if kind.is_integer and array.null_count:
        present = np.flatnonzero(to_bool_array(array.is_valid()))
        return tf.SparseTensor(_first_items(present), to_tensor(array.drop_null()), [rows, 1])
    # The graph reads "" and NaN as missing, so these columns can share one tensor of indices.
    if rows not in every_row:
        every_row[rows] = (_first_items(np.arange(rows)), tf.constant([rows, 1], tf.int64))
    return tf.SparseTensor(every_row[rows][0], to_tensor(array), every_row[rows][1])


def _first_items(rows: np.ndarray) -> Tensor:
    return tf.constant(np.stack([rows, np.zeros_like(rows)], 1))


def to_tensor(array: pa.Array) -> Tensor:
    """A null becomes "", NaN or 0."""
    if pa.types.is_floating(array.type):
        return tf.constant(array.to_numpy(zero_copy_only=False))
    if pa.types.is_integer(array.type):
        return tf.constant((array.fill_null(0) if array.null_count else array).to_numpy())
    offsets, data = binary_parts(array)
    if len(data) > _LONG_STRING * len(array) and not array.null_count:
        return tf.constant(array.cast(pa.large_binary()).to_numpy(zero_copy_only=False))
    sizes = np.diff(offsets)
    if array.null_count:
        sizes *= to_bool_array(array.is_valid())
    return tf.raw_ops.Substr(input=data.tobytes(), pos=offsets[:-1], len=sizes)


def from_tensor(tensor: Tensor) -> np.ndarray | pa.Array:
    """Flattened: numbers as NumPy, and strings as Arrow, with no Python object per string."""
    if tensor.dtype != tf.string:
        return np.asarray(memoryview(tensor) if tensor.shape.num_elements() else tensor).ravel()
    return unpacked(*packed(tensor))


def packed(strings: Tensor) -> tuple[Tensor, Tensor]:
    """Their lengths, and their bytes as one string."""
    flat = tf.reshape(strings, [-1])
    return tf.strings.length(flat), tf.strings.reduce_join(flat)


def unpacked(lengths: Tensor, data: Tensor) -> pa.Array:
    return binary_array(offsets_of(lengths.numpy()), data.numpy())
