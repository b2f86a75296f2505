"""The values that the graph reads from tf.Examples, as the columns that other requests give."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from ...columns.arrays import arrow_type, list_parts, nullified, offsets_of, parents_of
from ...columns.coerce import coerce
from ...columns.floats import as_float64
from ...columns.tensors import from_tensor
from ...schemas.manifest import ColumnSpec
from ...transforms.raw import has_pairs
from ...transforms.records import RAGGED_VALUES, row_lengths_key
from ..requests import EXACT_SUFFIX, MISSING_SUFFIX


def example_columns(records: np.ndarray, columns: Mapping[str, ColumnSpec]) -> dict[str, pa.Array]:
    """A column that doesn't parse is null. The graph has refused that in its own inputs."""
    examples, found = tf.constant(records, tf.string), {}
    for name, column in columns.items():
        found[name] = pa.nulls(len(records), arrow_type(column.kind))
        with contextlib.suppress(tf.errors.InvalidArgumentError, pa.ArrowInvalid):
            found[name] = _column(examples, name, column)
    return found


def _column(examples: tf.Tensor, name: str, column: ColumnSpec) -> pa.Array:
    kind = column.kind
    dtype = tf.float32 if kind.base == "float" else tf.int64 if kind.is_integer else tf.string
    lists = _lists(examples, name + RAGGED_VALUES * (kind.depth == 2), dtype)
    offsets, items = list_parts(lists)
    if kind.wide:
        exact = _lists(examples, name + EXACT_SUFFIX, tf.string)
        has_text = np.diff(list_parts(exact)[0])[parents_of(offsets)] > 0
        texts = exact.flatten().cast(pa.large_string()).cast(pa.float64())
        items = pc.replace_with_mask(pa.array(as_float64(items.to_numpy())), has_text, texts)
    if has_pairs(kind):
        starts, places = list_parts(_lists(examples, name + MISSING_SUFFIX, tf.int64))
        absent = np.zeros(len(items), bool)
        absent[offsets[parents_of(starts)] + places.to_numpy()] = True
        items = nullified(items, absent)
    if kind.of_events:
        return pa.LargeListArray.from_arrays(offsets, coerce(items, kind.item, column.spelling)[0])
    if kind.depth == 2:
        offsets, lengths = list_parts(_lists(examples, row_lengths_key(name, 1), tf.int64))
        items = pa.LargeListArray.from_arrays(offsets_of(lengths.to_numpy()), items)
    if kind.depth:
        return coerce(pa.LargeListArray.from_arrays(offsets, items), kind, column.spelling)[0]
    cells = items.take(pa.array(offsets[:-1], mask=np.diff(offsets) != 1))
    return coerce(cells, kind, column.spelling)[0]


def _lists(examples: tf.Tensor, key: str, dtype: tf.DType) -> pa.Array:
    """`tf.io.parse_example` takes several times as long, for its checks in Python."""
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=examples,
        names=[],
        sparse_keys=[],
        dense_keys=[],
        ragged_keys=[key],
        dense_defaults=[],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=[dtype],
        ragged_split_types=[tf.int64],
        dense_shapes=[],
    )
    items = from_tensor(parsed.ragged_values[0])
    return pa.LargeListArray.from_arrays(parsed.ragged_row_splits[0].numpy(), items)
