"""How features lie in an Arrow table, and so in Parquet: a column each."""

import math
import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from ..columns.arrays import leaves, list_parts, offsets_of, parents_of
from ..columns.tensors import to_tensor
from ..columns.tfrecord import Field
from ..schemas.errors import JobError, quoted
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import FeatureSpec
from .images import SIZE_SUFFIX

_NARROW = (pa.int8(), pa.int16(), pa.int32())
_WITHOUT_PARQUET = "or use output.format: tfrecord"


def table_schema(features: Mapping[str, FeatureSpec]) -> pa.Schema:
    """Only an optional key has nulls."""
    return pa.schema(pa.field(n, _column_type(s), s.optional) for n, s in features.items())


def parquet_names(features: Collection[str]) -> dict[str, str]:
    """Each feature's column in a shard. BigQuery loads no file with a `$` or a `.` in one."""
    names, taken = {}, {name.lower() for name in features}
    for name in features:
        stored = re.sub(r"[$.]", "_", name)
        while stored != name and stored.lower() in taken:
            stored += "_"
        names[name] = stored
        taken.add(stored.lower())
    return names


def parquet_schema(features: Mapping[str, FeatureSpec]) -> pa.Schema:
    names = parquet_names(features)
    return pa.schema(field.with_name(names[field.name]) for field in table_schema(features))


def item_type(spec: FeatureSpec) -> pa.DataType:
    """Of a feature's single values. Ids are signed, as -1 may stand for an unseen one."""
    if spec.dtype == "string":
        return pa.string() if spec.is_utf8 else pa.binary()
    if spec.dtype == "int64" and spec.cardinality is not None:
        holding = (kind for kind in _NARROW if spec.cardinality <= 1 << (kind.bit_width - 1))
        return next(holding, pa.int64())
    return pa.type_for_alias(spec.dtype)


def _column_type(spec: FeatureSpec) -> pa.DataType:
    if spec.layout == "image":
        with_size = pa.struct({"pixels": pa.large_binary(), "size": pa.list_(pa.int64(), 2)})
        return with_size if None in spec.shape else pa.large_binary()
    kind = item_type(spec)
    if spec.layout == "sparse":
        indices = {f"indices_{axis}": pa.list_(pa.int64()) for axis in range(len(spec.shape))}
        return pa.struct({"values": pa.list_(kind)} | indices)
    for size in reversed(spec.shape):
        kind = pa.list_(kind, size or -1)  # Parquet's readers fail on a fixed size of 0
    return kind


def to_batch(
    fields: Mapping[str, Mapping[str, Field]],
    features: Mapping[str, FeatureSpec],
    schema: pa.Schema,
    rows: int,
) -> pa.RecordBatch:
    """From what `records.to_fields` gives. `schema` is the `table_schema` of the features."""
    columns = [
        _column(name, spec, list(fields[name].values()), kind, rows)
        for (name, spec), kind in zip(features.items(), schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _column(
    name: str, spec: FeatureSpec, fields: list[Field], kind: pa.DataType, rows: int
) -> pa.Array:
    first, *others = fields
    if spec.layout == "image":
        if not others:
            return first.values
        sizes = pa.FixedSizeListArray.from_arrays(others[0].values, 2)
        return pa.StructArray.from_arrays([first.values, sizes], fields=list(kind))
    items = _items(name, spec, first.values)
    if spec.layout == "sparse":
        parts = [items, *(np.ascontiguousarray(indices.values) for indices in others)]
        lists = [_lists(first.row_offsets(rows), part) for part in parts]
        return pa.StructArray.from_arrays(lists, fields=list(kind))
    if spec.optional:
        offsets = first.row_offsets(rows)
        return items.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))
    if spec.layout == "dense":
        sizes = [size or 0 for size in spec.shape]
        while sizes:
            size = sizes.pop()
            items = _even_lists(items, rows * math.prod(sizes), size)
        return items
    return _variable_lists(items, spec.shape, fields, rows)


def _items(name: str, spec: FeatureSpec, values: np.ndarray | pa.Array) -> pa.Array:
    kind = item_type(spec)
    if isinstance(values, pa.Array):
        try:
            return values.cast(kind)
        except pa.ArrowInvalid as error:
            raise JobError(
                f"Feature {quoted(name)} can't be stored as text ({error}). Make its ops keep "
                f"characters whole, {_WITHOUT_PARQUET}."
            ) from None
    # NumPy's cast and bounds take a fraction of the time of Arrow's checked cast.
    narrow = values.astype(kind.to_pandas_dtype(), copy=False)
    if narrow is not values and len(values):
        limit = 1 << (kind.bit_width - 1)
        for bound in (values.min(), values.max()):
            if not -limit <= bound < limit:
                raise JobError(
                    f"Feature {quoted(name)} has the id {bound}, but its cardinality is "
                    f"{spec.cardinality}, so Parquet stores it as {kind}. Make the plug-in or "
                    f"preprocessing_fn give ids from -1 to {(spec.cardinality or 0) - 1}, "
                    f"{_WITHOUT_PARQUET}."
                )
    return pa.Array.from_buffers(
        kind, len(narrow), [None, pa.py_buffer(np.ascontiguousarray(narrow))]
    )


def _lists(offsets: np.ndarray, items: pa.Array | np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items)


def _even_lists(items: pa.Array, count: int, size: int) -> pa.Array:
    if not size:
        return _lists(np.zeros(count + 1, np.int64), items)
    return pa.FixedSizeListArray.from_arrays(items, size)


def _variable_lists(
    items: pa.Array, shape: tuple[int | None, ...], fields: list[Field], rows: int
) -> pa.Array:
    """`fields` are the values, and the row lengths of each ragged level below the first."""
    values, *lengths = fields
    inner = [size or 1 for size in shape[len(fields) :]]
    outermost = (
        lengths[0].row_offsets(rows) if lengths else values.row_offsets(rows) // math.prod(inner)
    )
    levels = [outermost, *(offsets_of(level.values) for level in lengths)]
    for size in reversed(inner):
        items = pa.FixedSizeListArray.from_arrays(items, size)
    for size, offsets in reversed(list(zip(shape, levels, strict=False))):
        items = pa.FixedSizeListArray.from_arrays(items, size) if size else _lists(offsets, items)
    return items


def to_tensors(batch: pa.RecordBatch, features: Mapping[str, FeatureSpec]) -> dict[str, Tensor]:
    """What `records.parse_records` gives for the same rows. It runs eagerly."""
    tensors = {}
    for name, spec in features.items():
        column = batch[name]
        if spec.layout == "image" and None in spec.shape:
            tensors[name] = _flat_tensor(column.field("pixels"))
            sizes = _flat_tensor(column.field("size").flatten())
            tensors[name + SIZE_SUFFIX] = tf.reshape(sizes, [-1, 2])
        elif spec.layout == "image":
            tensors[name] = _flat_tensor(column)
        elif spec.layout == "sparse":
            tensors[name] = _sparse_tensor(column, spec.shape)
        elif spec.layout == "dense":
            tensors[name] = _dense_tensor(column, spec.shape)
        else:
            # Parsing a record gives a ragged first level, even where its length is fixed.
            tensors[name] = _inner_tensor(column, (None, *spec.shape[1:]))
    return tensors


def _flat_tensor(items: pa.Array) -> Tensor:
    if pa.types.is_floating(items.type):
        return to_tensor(items.fill_null(0) if items.null_count else items)
    return to_tensor(
        items.cast(pa.int64() if pa.types.is_integer(items.type) else pa.large_binary())
    )


def _dense_tensor(column: pa.Array, shape: tuple[int | None, ...]) -> Tensor:
    flat = _flat_tensor(leaves(column))
    return tf.reshape(flat, [len(column), *shape]) if shape else flat


def _inner_tensor(lists: pa.Array, shape: tuple[int | None, ...]) -> Tensor:
    if None not in shape:
        return _dense_tensor(lists, shape)
    offsets, items = list_parts(lists)
    inner = _inner_tensor(items, shape[1:])
    if shape[0] is None:
        return tf.RaggedTensor.from_row_splits(inner, offsets, validate=False)
    size = tf.constant(shape[0], tf.int64)
    return tf.RaggedTensor.from_uniform_row_length(inner, size, len(lists), validate=False)


def _sparse_tensor(column: pa.Array, shape: tuple[int | None, ...]) -> Tensor:
    values, *axes = column.flatten()
    offsets, items = list_parts(values)
    indices = np.stack([parents_of(offsets), *(axis.flatten().to_numpy() for axis in axes)], 1)
    sizes = [-1 if size is None else size for size in shape]
    return tf.SparseTensor(indices, _flat_tensor(items), [len(column), *sizes])
