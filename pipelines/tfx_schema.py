"""Reads a TFX schema.pbtxt as a job's columns, and as the tensors that its function gets."""

from typing import Any

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from ..schemas.errors import JobError, first_line_of, quoted
from ..schemas.lazy import tf
from ..storage.location import Location
from ..transforms.analyzers.tft_internals import feature_specs

_FILE = "schema.pbtxt"
_BASES = {schema_pb2.INT: "int", schema_pb2.FLOAT: "float", schema_pb2.BYTES: "string"}


def read_tfx_schema(
    path: Location, place: str, is_table: bool
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each column's type, and each input's feature spec. Unless `is_table`, of tf.Examples."""
    file = path if path.size() is not None else path / _FILE
    if file.size() is None:
        raise JobError(
            f"{place}: there is no schema file {quoted(path.path, 200)}. Give the path of a TFX "
            f"{_FILE}, or list the columns, as in `fare: float`."
        )
    try:
        text = file.read().decode("utf-8-sig")
        schema = text_format.Parse(text, schema_pb2.Schema(), allow_unknown_extension=True)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        cause = first_line_of(error)[:300]
        raise JobError(f"{file}: {cause}. Give a TFX Schema in protobuf's text format.") from None
    features = {feature.name: feature for feature in schema.feature}
    for name in (name for name, each in features.items() if each.type == schema_pb2.STRUCT):
        raise JobError(
            f"{file}: feature {quoted(name)} is a STRUCT, which is not supported. List the "
            "columns in the job file, with a feature list as `list of T`."
        )
    try:
        specs = feature_specs(schema)
    except (ValueError, KeyError, NotImplementedError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise JobError(f"{file}: tf.Transform can't use it: {cause}. Fix the schema.") from None
    if not specs:
        raise JobError(f"{file}: it has no features. Give the schema of the raw data.")
    types: dict[str, str] = {}
    for name, spec in specs.items():
        for column in _columns(name, spec):
            if column not in features:
                raise JobError(f"{file}: {quoted(name)} needs a feature {quoted(column)}. Add it.")
            types[column] = _type(features[column], spec, is_table)
    return {name: types[name] for name in features if name in types}, specs


def _columns(name: str, spec: Any) -> list[str]:
    if isinstance(spec, tf.io.SparseFeature):
        return [*spec.index_key, spec.value_key]
    if isinstance(spec, tf.io.RaggedFeature):
        return [spec.value_key, *(each.key for each in spec.partitions if hasattr(each, "key"))]
    return [name]


def _type(feature: Any, spec: Any, is_table: bool) -> str:
    """What the schema leaves open may be any bytes and any length in a tf.Example."""
    base, domain = _BASES[feature.type], feature.WhichOneof("domain_info")
    if base == "string" and (domain == "image_domain" or not (domain or is_table)):
        base = "bytes"
    if isinstance(spec, tf.io.FixedLenFeature):
        is_single = all(size == 1 for size in spec.shape)
        if is_single and spec.default_value is None:
            return base
    elif feature.WhichOneof("shape_type") or not isinstance(spec, tf.io.VarLenFeature):
        is_single = feature.value_count.max == 1
    else:
        is_single = is_table
    return f"optional {base}" if is_single else f"list of {base}"
