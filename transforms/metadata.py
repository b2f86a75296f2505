"""Writes the schemas that `tft.TFTransformOutput` reads, without importing tf.Transform."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from ..schemas.manifest import FeatureSpec
from ..schemas.value_type import ValueType
from ..storage.location import Location
from .images import SIZE_SUFFIX
from .ops.registry import is_made_by_ops, last_making
from .raw import has_pairs, narrowed, raw_dtype
from .records import RAGGED_VALUES, has_steps, row_lengths_key

FEATURE_TYPES = {"float32": schema_pb2.FLOAT, "int64": schema_pb2.INT, "string": schema_pb2.BYTES}
SEQUENCE = "##SEQUENCE##"


def raw_specs(schema: Mapping[str, ValueType]) -> dict[str, FeatureSpec]:
    """How raw columns lie in tf.Examples, which parse into what the graph takes."""
    specs = {}
    for name, kind in narrowed(schema).items():
        depth = kind.depth or int(kind.optional)
        layout: Any = "ragged" if kind.of_events else ("dense", "list", "ragged")[depth]
        dtype: Any = raw_dtype(kind)
        specs[name] = FeatureSpec(dtype, (None,) * depth + (2,) * has_pairs(kind), layout)
    return specs


def write_schema(features: Mapping[str, FeatureSpec], folder: Location) -> None:
    """Adds them to the schema that tf.Transform wrote there for a function, if there is one."""
    file = folder / "schema.pbtxt"
    schema = text_format.Parse(file.read() if file.size() else "", schema_pb2.Schema())
    had_representations = bool(schema.tensor_representation_group)
    for name, spec in sorted(features.items()):
        _add(schema, name, spec)
    if not (had_representations or any(spec.layout == "ragged" for spec in features.values())):
        del schema.tensor_representation_group[""]
    file.write(text_format.MessageToString(schema).encode())


def describe_sequences(features: Mapping[str, FeatureSpec], record: str, folder: Location) -> None:
    """Moves what a SequenceExample keeps in feature lists to where TFX's schemas have them.

    No one spec parses such a record, and one for a tf.Example would find the lists empty. With
    no tensor representations beside them, `transformed_feature_spec` refuses to give one.
    """
    lists = {name: spec for name, spec in features.items() if has_steps(spec, record)}
    file = folder / "schema.pbtxt"
    schema = text_format.Parse(file.read(), schema_pb2.Schema())
    if not lists or any(feature.name == SEQUENCE for feature in schema.feature):
        return
    context = [feature for feature in schema.feature if feature.name.partition("$")[0] not in lists]
    described = schema_pb2.Schema(feature=context)
    sequence = described.feature.add(name=SEQUENCE, type=schema_pb2.STRUCT).struct_domain
    for name, spec in sorted(lists.items()):
        _set_domain(sequence.feature.add(name=name, type=FEATURE_TYPES[spec.dtype]), spec)
    file.write(text_format.MessageToString(described).encode())


def add_vocabulary_names(features: Mapping[str, FeatureSpec], folder: Location) -> None:
    """Lets `vocabulary_by_name` find a vocabulary by its feature's name, whatever that is."""
    file = folder / "asset_map"
    names = json.loads(file.read()) if file.size() else {}
    for name, spec in features.items():
        if (vocabulary := last_making(spec, "tokens")) and (
            is_made_by_ops(spec) or name not in names
        ):
            names[name] = vocabulary.fitted["file"]
    file.write(json.dumps(names).encode())


def _add(schema: Any, name: str, spec: FeatureSpec) -> None:
    if spec.layout == "image":
        _add_dense(schema, name, "string", ())
        if None in spec.shape:
            _add_dense(schema, name + SIZE_SUFFIX, "int64", (2,))
        return
    if spec.layout == "dense" and not spec.optional:
        feature = _add_dense(schema, name, spec.dtype, spec.shape)
    elif spec.layout == "list" or spec.optional:
        feature = schema.feature.add(name=name, type=FEATURE_TYPES[spec.dtype])
        _representation(schema, name).varlen_sparse_tensor.column_name = name
    elif None not in spec.shape[1:]:  # a column of events
        feature = schema.feature.add(name=name, type=FEATURE_TYPES[spec.dtype])
        ragged = _representation(schema, name).ragged_tensor
        ragged.feature_path.step.append(name)
        for size in spec.shape[1:]:
            ragged.partition.add(uniform_row_length=size)
    else:
        feature = schema.feature.add(name=name + RAGGED_VALUES, type=FEATURE_TYPES[spec.dtype])
        lengths = schema.feature.add(name=row_lengths_key(name, 1), type=schema_pb2.INT)
        ragged = _representation(schema, name).ragged_tensor
        ragged.feature_path.step.append(feature.name)
        ragged.partition.add(row_length=lengths.name)
    _set_domain(feature, spec)


def _set_domain(feature: Any, spec: FeatureSpec) -> None:
    if spec.cardinality is not None and spec.dtype == "int64":
        domain = schema_pb2.IntDomain(min=0, max=spec.cardinality - 1, is_categorical=True)
        feature.int_domain.CopyFrom(domain)


def _add_dense(schema: Any, name: str, dtype: str, shape: Iterable[int | None]) -> Any:
    feature = schema.feature.add(name=name, type=FEATURE_TYPES[dtype])
    feature.presence.min_fraction = 1.0
    feature.shape.SetInParent()
    for size in shape:
        feature.shape.dim.add(size=size)
    dense = _representation(schema, name).dense_tensor
    dense.column_name = name
    dense.shape.CopyFrom(feature.shape)
    return feature


def _representation(schema: Any, name: str) -> Any:
    return schema.tensor_representation_group[""].tensor_representation[name]
