"""Serialized records as the table that Parquet would hold.

tfx_bsl parses them, as it needs no TensorFlow, which would hang in a forked process.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder

from ..columns.arrays import leaves, list_parts
from ..columns.tfrecord import Field
from ..schemas.manifest import FeatureSpec
from ..transforms.images import SIZE_SUFFIX
from ..transforms.metadata import FEATURE_TYPES, SEQUENCE
from ..transforms.records import RAGGED_VALUES, SPARSE_VALUES, has_steps, index_key, row_lengths_key
from ..transforms.tables import table_schema, to_batch


class ExampleDecoder:
    """For both kinds of record, since an Example is a SequenceExample's context."""

    def __init__(self, features: Mapping[str, FeatureSpec], record: str) -> None:
        self._features, self._schema = features, table_schema(features)
        self._keys = {n: _keys(n, s) for n, s in features.items() if not has_steps(s, record)}
        wanted = schema_pb2.Schema()
        for key, dtype in (pair for keys in self._keys.values() for pair in keys.items()):
            wanted.feature.add(name=key, type=FEATURE_TYPES[dtype])
        if with_steps := [name for name in features if name not in self._keys]:
            steps = wanted.feature.add(name=SEQUENCE, type=schema_pb2.STRUCT).struct_domain
            for name in with_steps:
                steps.feature.add(name=name, type=FEATURE_TYPES[features[name].dtype])
        self._decoder = SequenceExamplesToRecordBatchDecoder(SEQUENCE, wanted.SerializeToString())

    def __call__(self, records: list[bytes]) -> pa.RecordBatch:
        parsed = self._decoder.DecodeBatch(records)
        fields = {
            name: {key: _field(parsed[key]) for key in self._keys[name]}
            if name in self._keys
            else _step_fields(name, spec, parsed[SEQUENCE].field(name))
            for name, spec in self._features.items()
        }
        return to_batch(fields, self._features, self._schema, len(records))


def _keys(name: str, spec: FeatureSpec) -> dict[str, str]:
    """The dtype of each of the feature's fields, in the order of `records.to_fields`."""
    if spec.layout == "image":
        return {name: "string"} | ({name + SIZE_SUFFIX: "int64"} if None in spec.shape else {})
    if spec.layout == "sparse":
        axes = (index_key(name, axis) for axis in range(len(spec.shape)))
        return {name + SPARSE_VALUES: spec.dtype} | dict.fromkeys(axes, "int64")
    if spec.layout == "ragged":
        deepest = max(level for level, size in enumerate(spec.shape) if size is None)
        levels = (row_lengths_key(name, level) for level in range(1, deepest + 1))
        return {name + RAGGED_VALUES: spec.dtype} | dict.fromkeys(levels, "int64")
    return {name: spec.dtype}


def _field(lists: pa.Array) -> Field:
    """With steps, the offsets count the steps."""
    offsets, items = list_parts(lists)
    items = leaves(items)
    return Field(items if pa.types.is_large_binary(items.type) else items.to_numpy(), offsets)


def _step_fields(name: str, spec: FeatureSpec, steps: pa.Array) -> dict[str, Field]:
    values = _field(steps)
    if len(spec.shape) == 1:
        return {name: values}
    lengths = Field(np.diff(list_parts(steps.flatten())[0]), values.offsets)
    return {name + RAGGED_VALUES: values, row_lengths_key(name, 1): lengths}
