"""Raw columns as the graph takes them: from Arrow, trimmed, and without `missing_values`.

The readers need both to count, filter and reject rows. A request passes no reader.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import arrow_type, list_parts, parents_of, to_bool_array
from ..columns.coerce import listed_values
from ..columns.tensors import to_tensor
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import ColumnSpec
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType


def raw_dtype(kind: ValueType) -> str:
    if kind.base == "float":
        return "float64" if kind.wide else "float32"
    return "int64" if kind.is_integer else "string"


def narrowed(schema: Mapping[str, ValueType]) -> dict[str, ValueType]:
    """As a tf.Example, tf.Transform and a preprocessing_fn have the columns: with no float64."""
    return {name: replace(kind, wide=False) for name, kind in schema.items()}


def raw_spec(kind: ValueType) -> Any:
    """What parsing a tf.Example gives: optional and list columns are sparse.

    A column of events is ragged, with "" or NaN for a missing item. If an int can be missing, each
    item is a pair: the int and 1, or 0 and 0.
    """
    if kind.of_events:
        return tf.RaggedTensorSpec(
            [None, None] + [2] * has_pairs(kind), raw_dtype(kind), 1, tf.int64
        )
    if kind.depth == 2:
        return tf.RaggedTensorSpec([None] * 3, raw_dtype(kind), 2, tf.int64)
    if kind.depth or kind.optional:
        return tf.SparseTensorSpec([None, None], raw_dtype(kind))
    return tf.TensorSpec([None], raw_dtype(kind))


def has_pairs(kind: ValueType) -> bool:
    return kind.of_events and kind.is_integer and kind.optional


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
    most = max(map(len, columns.values()), default=0)
    every_row = functools.cache(lambda: _first_items(np.arange(most)))
    return {name: _raw_tensor(array, schema[name], every_row) for name, array in columns.items()}


def _raw_tensor(array: pa.Array, kind: ValueType, every_row: Callable[[], Tensor]) -> Tensor:
    rows = len(array)
    if kind.base == "float" and not kind.wide:  # a preprocessing_fn's, of a float64 column
        array = array.cast(arrow_type(kind), safe=False)
    if kind.depth:
        offsets, items = list_parts(array)
        if kind.of_events:
            flat = to_tensor(items)
            if has_pairs(kind):
                flat = tf.stack([flat, to_bool_array(items.is_valid()).astype(np.int64)], 1)
            return tf.RaggedTensor.from_row_splits(flat, offsets, validate=False)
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
    indices = tf.raw_ops.Slice(input=every_row(), begin=[0, 0], size=[rows, 2])
    return tf.SparseTensor(indices, to_tensor(array), tf.constant([rows, 1], tf.int64))


def _first_items(rows: np.ndarray) -> Tensor:
    return tf.constant(np.stack([rows, np.zeros_like(rows)], 1))


def cleaned(raw: Mapping[str, Tensor], columns: Mapping[str, ColumnSpec]) -> dict[str, Tensor]:
    """In the same form: see `raw_spec`."""
    return {
        name: _cleaned(x, columns[name].kind, columns[name].spelling) for name, x in raw.items()
    }


def is_in(flat: Tensor, values: np.ndarray) -> Tensor:
    return tf.reduce_any(flat[:, None] == tf.constant(values, flat.dtype), 1)


def flat_values(raw: Tensor) -> Tensor:
    if isinstance(raw, tf.RaggedTensor):
        return raw.flat_values
    return raw.values if isinstance(raw, tf.SparseTensor) else raw


def with_flat_values(raw: Tensor, flat: Tensor) -> Tensor:
    if isinstance(raw, tf.RaggedTensor):
        return raw.with_flat_values(flat)
    return raw.with_values(flat) if isinstance(raw, tf.SparseTensor) else flat


def can_be_missing(kind: ValueType) -> bool:
    """Whether the graph has a way to say so. A gap in a list of numbers would shift the rest."""
    return kind.is_text or kind.optional or (kind.base == "float" and not kind.depth)


def trimmed(text: Tensor) -> Tensor:
    """`strip` would take tabs and line breaks too, but is seven times quicker than a pattern."""
    stripped = tf.strings.strip(text)
    changed = tf.where(stripped != text)
    exact = tf.strings.regex_replace(tf.gather_nd(text, changed), "^ +| +$", "")
    return tf.tensor_scatter_nd_update(stripped, changed, exact)


def _cleaned(raw: Tensor, kind: ValueType, spelling: Spelling) -> Tensor:
    if spelling.trim:
        raw = with_flat_values(raw, trimmed(flat_values(raw)))
    if not can_be_missing(kind) or not len(listed := listed_values(kind, spelling)):
        return raw
    flat = flat_values(raw)
    if has_pairs(kind):
        return with_flat_values(raw, flat * tf.cast(~is_in(flat[:, 0], listed), tf.int64)[:, None])
    if kind.is_integer:
        return tf.sparse.retain(raw, ~is_in(flat, listed))
    missing = tf.constant("" if kind.is_text else np.nan, flat.dtype)
    return with_flat_values(raw, tf.where(is_in(flat, listed), missing, flat))
