"""How features lie in a record: from the graph's outputs to fields, and from records back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..columns.arrays import offsets_of
from ..columns.tensors import from_tensor
from ..columns.tfrecord import Field, Steps
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import FeatureSpec
from .images import SIZE_SUFFIX

# tf.Transform's own names for the parts of ragged and sparse tensors.
RAGGED_VALUES, SPARSE_VALUES = "$ragged_values", "$sparse_values"


def row_lengths_key(name: str, level: int) -> str:
    return f"{name}$row_lengths_{level}"


def index_key(name: str, axis: int) -> str:
    return f"{name}$sparse_indices_{axis}"


def to_fields(
    outputs: Mapping[str, Tensor], features: Mapping[str, FeatureSpec], rows: int
) -> dict[str, dict[str, Field]]:
    """For each feature, its fields in a tf.Example."""
    return {name: _fields(name, spec, outputs, rows) for name, spec in features.items()}


def _fields(name: str, spec: FeatureSpec, outputs: Mapping[str, Tensor], rows: int) -> Any:
    tensor = outputs[name]
    if spec.layout == "image":
        keys = [name, name + SIZE_SUFFIX] if None in spec.shape else [name]
        return {key: Field(from_tensor(outputs[key]), width=n) for n, key in enumerate(keys, 1)}
    if spec.layout == "dense":
        return {name: Field(from_tensor(tensor), width=math.prod(tensor.shape[1:]))}
    if spec.layout == "ragged":
        offsets, *inner = (splits.numpy().astype(np.int64) for splits in tensor.nested_row_splits)
        fields = {}
        for level, splits in enumerate(inner, 1):
            fields[row_lengths_key(name, level)] = Field(np.diff(splits), offsets)
            offsets = splits[offsets]
        width = math.prod(tensor.flat_values.shape[1:])
        return {
            name + RAGGED_VALUES: Field(from_tensor(tensor.flat_values), offsets * width)
        } | fields
    indices = tensor.indices.numpy()
    if (np.diff(indices[:, 0]) < 0).any():
        tensor = tf.sparse.reorder(tensor)
        indices = tensor.indices.numpy()
    offsets = offsets_of(np.bincount(indices[:, 0], minlength=rows))
    values = Field(from_tensor(tensor.values), offsets)
    if spec.layout == "list":
        return {name: values}
    axes = range(len(spec.shape))
    index_fields = {index_key(name, axis): Field(indices[:, axis + 1], offsets) for axis in axes}
    return {name + SPARSE_VALUES: values} | index_fields


def has_steps(spec: FeatureSpec, record: str) -> bool:
    """Whether the feature is in a SequenceExample's feature_lists, a step per item."""
    simple = len(spec.shape) == 1 or spec.shape == (None, None)
    return record == "sequence_example" and spec.is_sequence and simple


def record_fields(
    fields: Mapping[str, Mapping[str, Field]],
    features: Mapping[str, FeatureSpec],
    record: str,
    rows: int,
) -> dict[str, Field | Steps]:
    result: dict[str, Field | Steps] = {}
    for name, spec in features.items():
        values, *others = fields[name].values()
        if not has_steps(spec, record):
            result |= fields[name]
        elif others:
            lengths = others[0]
            result[name] = Steps(
                Field(values.values, offsets_of(lengths.values)), lengths.row_offsets(rows)
            )
        else:
            result[name] = Steps(Field(values.values), values.row_offsets(rows))
    return result


def feature_spec(features: Mapping[str, FeatureSpec], record: str) -> tuple[dict, dict]:
    """What `tf.io.parse_sequence_example` takes. For Examples the second is empty."""
    context: dict[str, Any] = {}
    lists: dict[str, Any] = {}
    for name, spec in features.items():
        if has_steps(spec, record):
            lists[name] = (
                tf.io.RaggedFeature(spec.dtype, row_splits_dtype=tf.int64)
                if spec.is_variable_list
                else tf.io.FixedLenSequenceFeature([], spec.dtype)
            )
        else:
            context |= _example_spec(name, spec)
    return context, lists


def _example_spec(name: str, spec: FeatureSpec) -> dict[str, Any]:
    if spec.layout == "image":
        sizes = {name + SIZE_SUFFIX: tf.io.FixedLenFeature([2], tf.int64)}
        return {name: tf.io.FixedLenFeature([], tf.string)} | (sizes if None in spec.shape else {})
    if spec.layout == "dense":
        default = ("" if spec.dtype == "string" else 0) if spec.optional else None
        return {name: tf.io.FixedLenFeature(spec.shape, spec.dtype, default)}
    if spec.layout == "sparse":
        keys = [index_key(name, axis) for axis in range(len(spec.shape))]
        size = [-1 if size is None else size for size in spec.shape]
        return {name: tf.io.SparseFeature(keys, name + SPARSE_VALUES, spec.dtype, size, True)}
    ragged = tf.io.RaggedFeature
    partitions = [
        ragged.RowLengths(row_lengths_key(name, level))
        if size is None
        else ragged.UniformRowLength(size)
        for level, size in enumerate(spec.shape[1:], 1)
    ]
    key = name + RAGGED_VALUES if spec.layout == "ragged" else name
    return {name: ragged(spec.dtype, key, partitions, tf.int64)}


def parse_records(
    records: Tensor, features: Mapping[str, FeatureSpec], record: str
) -> dict[str, Tensor]:
    """A batch of records as the graph gave them, with lists as ragged tensors."""
    context_spec, lists_spec = feature_spec(features, record)
    if not lists_spec:
        return tf.io.parse_example(records, context_spec)
    context, lists, _ = tf.io.parse_sequence_example(records, context_spec, lists_spec)
    for name, tensor in lists.items():
        if features[name].layout == "dense":
            lists[name] = tf.reshape(tensor, [-1, *features[name].shape])
        elif len(features[name].shape) == 1:
            lists[name] = tensor.merge_dims(1, 2)
    return context | lists
