"""The form of raw columns in a request: as tensors that JSON can carry, or as tf.Examples."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import tensorflow as tf

from ..columns.arrays import list_parts, parents_of
from ..columns.examples import serialized_examples
from ..schemas.value_type import ValueType
from ..transforms.metadata import raw_specs
from ..transforms.raw import raw_dtype, raw_tensors
from ..transforms.records import feature_spec, to_fields
from ..transforms.values import is_missing


def request_spec(kind: ValueType, name: str) -> tf.TensorSpec:
    """A missing value, or padding, is "" or NaN. An int has no NaN, hence float64."""
    dtype = raw_dtype(kind)
    if kind.is_integer:
        dtype = "float64" if not kind.is_required else "bool" if kind.base == "bool" else "int64"
    return tf.TensorSpec([None] * (1 + kind.depth), dtype, name)


def from_request(tensor: tf.Tensor, kind: ValueType) -> tf.Tensor:
    """To the graph's raw form."""
    if kind.is_required:
        return tf.cast(tensor, tf.int64) if kind.base == "bool" else tensor
    tensor = tensor if kind.depth else tensor[:, None]
    present = tf.logical_not(is_missing(tensor))
    indices = tf.where(present)
    values, shape = tf.gather_nd(tensor, indices), tf.shape(tensor, tf.int64)
    values = tf.cast(values, tf.int64) if kind.is_integer else values
    if kind.depth < 2:
        return tf.SparseTensor(indices, values, shape)
    lengths = [tf.fill(shape[:1], shape[1]), tf.reshape(tf.math.count_nonzero(present, 2), [-1])]
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


def from_examples(examples: tf.Tensor, schema: Mapping[str, ValueType]) -> dict[str, tf.Tensor]:
    specs = feature_spec(raw_specs(schema), "example")[0]
    sparse = {
        n: tf.io.VarLenFeature(raw_dtype(k))
        for n, k in schema.items()
        if k.optional or k.depth == 1
    }
    return tf.io.parse_example(examples, specs | sparse)


def as_request(column: pa.Array, kind: ValueType) -> np.ndarray:
    """What a client sends for these values."""
    dtype = request_spec(kind, "").dtype.as_numpy_dtype
    index, shape = [np.arange(len(column))], [len(column)]
    for _ in range(kind.depth):
        offsets, column = list_parts(column)
        parents = parents_of(offsets)
        index = [*(axis[parents] for axis in index), np.arange(len(parents)) - offsets[parents]]
        shape.append(int(np.diff(offsets).max(initial=0)))
    if raw_dtype(kind) == "string":
        request, column = np.full(shape, b"", object), column.cast(pa.large_binary()).fill_null(b"")
    else:
        request = np.zeros(shape, dtype) if kind.is_required else np.full(shape, np.nan, dtype)
    request[tuple(index)] = column.to_numpy(zero_copy_only=False)
    return request


def as_examples(columns: Mapping[str, pa.Array], schema: Mapping[str, ValueType]) -> list[bytes]:
    """Raw tf.Examples, in which a missing value is an empty feature."""
    rows, raw = len(next(iter(columns.values()))), raw_tensors(columns, schema)
    for name, tensor in raw.items():
        if schema[name].optional and (missing := is_missing(tensor.values)) is not None:
            raw[name] = tf.sparse.retain(tensor, tf.logical_not(missing))
    fields = to_fields(raw, raw_specs({name: schema[name] for name in columns}), rows)
    return serialized_examples(
        {key: field for parts in fields.values() for key, field in parts.items()}, rows
    )
