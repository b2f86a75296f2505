"""The tensors that a preprocessing_fn gets, as tf.io's feature specs would parse them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ...schemas.errors import counted
from ...schemas.value_type import ValueType
from ..failures import require
from ..lazy import Tensor, tf
from ..raw import raw_dtype
from ..values import from_raw, is_missing, list_sums, sparse_to_ragged


def spec_of(kind: ValueType, form: str) -> Any:
    """`form` is one of those of `input_tensors`."""
    if form == "ragged" or kind.depth == 2:
        return tf.io.RaggedFeature(raw_dtype(kind), row_splits_dtype=tf.int64)
    if form == "sparse":
        return tf.io.VarLenFeature(raw_dtype(kind))
    return tf.io.FixedLenFeature([] if form == "flat" else [1], raw_dtype(kind))


def input_tensor(
    name: str, spec: Any, raw: Mapping[str, Tensor], schema: Mapping[str, ValueType]
) -> Any:
    def ragged(column: str) -> Any:
        return _ragged(raw[column], schema[column])

    if isinstance(spec, tf.io.VarLenFeature):
        return ragged(name).to_sparse() if not schema[name].optional else _present(raw[name])
    if isinstance(spec, tf.io.SparseFeature):
        return _sparse(spec, ragged(spec.value_key), [ragged(key) for key in spec.index_key])
    if isinstance(spec, tf.io.RaggedFeature):
        tensor = ragged(spec.value_key or name)
        for partition in reversed(spec.partitions):
            is_uniform = isinstance(partition, tf.io.RaggedFeature.UniformRowLength)
            tensor = _divided(tensor, partition.length if is_uniform else ragged(partition.key))
        return tensor.with_row_splits_dtype(spec.row_splits_dtype)
    if schema[name].is_required:
        return tf.reshape(raw[name], [-1, *spec.shape]) if spec.shape else raw[name]
    return _dense(name, spec, ragged(name))


def _present(raw: Tensor) -> Tensor:
    missing = is_missing(raw.values)
    return raw if missing is None else tf.sparse.retain(raw, tf.logical_not(missing))


def _ragged(raw: Tensor, kind: ValueType) -> Any:
    """A single value is a list of one, and a missing one is an empty list."""
    if kind.depth:
        values = from_raw(raw, kind)
        return values.ragged(tf.cast(values.flat, raw.dtype))
    if kind.optional:
        return sparse_to_ragged(_present(raw))
    splits = tf.range(tf.size(raw, tf.int64) + 1)
    return tf.RaggedTensor.from_row_splits(raw, splits, validate=False)


def _dense(name: str, spec: Any, lists: Any) -> Tensor:
    size, lengths = math.prod(spec.shape), lists.row_lengths()
    fits = tf.equal(lengths, size)
    if spec.default_value is not None:
        fits |= tf.equal(lengths, 0)
    default = None if spec.default_value is None else tf.reshape(spec.default_value, [-1])[0]
    problem = f"the schema wants {counted(size, 'value')} in column {name}"
    values = require(fits, problem, lists.values)
    default = None if default is None else tf.cast(default, lists.dtype)
    rows = lists.with_values(values).to_tensor(default, shape=[None, size])
    return tf.reshape(rows, [-1, *spec.shape])


def _sparse(spec: Any, values: Any, positions: list[Any]) -> Tensor:
    same_lengths = [tf.equal(each.row_lengths(), values.row_lengths()) for each in positions]
    problem = f"column {spec.value_key} and its indices differ in length"
    rows = require(tf.stack(same_lengths), problem, values.to_sparse().indices[:, 0])
    indices = tf.stack([rows, *(each.values for each in positions)], 1)
    return tf.sparse.reorder(tf.SparseTensor(indices, values.values, [values.nrows(), *spec.size]))


def _divided(lists: Any, lengths: Any) -> Any:
    """Each row's items in lists: all of one length, or with that row's lengths."""
    problem = "a ragged column's values don't fill its inner lists"
    if isinstance(lengths, int):
        splits = require(tf.equal(lists.row_splits % lengths, 0), problem, lists.row_splits)
        if isinstance(lists.values, tf.Tensor):
            inner = tf.reshape(lists.values, [-1, lengths, *lists.values.shape[1:]])
        else:
            inner = tf.RaggedTensor.from_uniform_row_length(lists.values, lengths, validate=False)
        return tf.RaggedTensor.from_row_splits(inner, splits // lengths, validate=False)
    fills = tf.equal(list_sums(lengths.values, lengths.row_splits), lists.row_lengths())
    sizes = require(fills, problem, lengths.values)
    return lengths.with_values(
        tf.RaggedTensor.from_row_lengths(lists.values, sizes, validate=False)
    )
