"""The client's side of the signatures: columns as requests, in batches that padding keeps small."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from ..columns.arrays import (
    any_item,
    arrow_type,
    is_list,
    list_parts,
    offsets_of,
    parents_of,
    to_bool_array,
)
from ..columns.coerce import listed_values
from ..columns.tfrecord import Field, serialized_examples
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import ColumnSpec
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType
from ..transforms.raw import has_pairs, raw_dtype
from ..transforms.records import RAGGED_VALUES, row_lengths_key
from .description import EXAMPLES, TEXT, Description

MOST_PADDED = 1 << 20
"""A batch's rows times each column's longest list or text. A request is padded to those."""
ROUNDED_FROM = 2**53
"""A float64 of this size may be another int, rounded."""
EXACT_SUFFIX = "$text"
"""A tf.Example holds only float32. Under this name, it may have a column's numbers as text too."""
COUNT_SUFFIX, MISSING_SUFFIX = "$count", "$missing"
"""In a tf.Example: how many events a table has, and the positions of a column's missing ints."""
_TEXT_TYPES = {bytes: pa.large_binary(), str: pa.large_string()}
Request = dict[str, np.ndarray]


def batch_slices(columns: Sequence[pa.Array], most_rows: int, start: int = 0) -> Iterator[slice]:
    """In order. Only a single row can be over MOST_PADDED."""
    rows = len(columns[0])
    if rows <= 1 or (rows <= most_rows and rows * sum(map(padded_size, columns)) <= MOST_PADDED):
        yield slice(start, start + rows)
        return
    half = rows // 2
    yield from batch_slices([column[:half] for column in columns], most_rows, start)
    yield from batch_slices([column[half:] for column in columns], most_rows, start + half)


def padded_size(array: pa.Array) -> int:
    """The longest text, or the longest list with its inner lists padded too."""
    if is_list(array.type):
        inner = padded_size(array.flatten()) if is_list(array.type.value_type) else 1
        return inner * (pc.max(pc.list_value_length(array)).as_py() or 1)
    return pc.max(pc.binary_length(array)).as_py() or 1 if array.type == pa.large_string() else 1


def as_request(
    signature: str,
    arrays: Mapping[str, pa.Array],
    columns: Mapping[str, ColumnSpec],
    text: type[bytes | str] = bytes,
) -> Request:
    """serve_text takes cells, and the others take values. Strings are objects of type `text`."""
    if signature == EXAMPLES:
        return {"examples": np.array(_examples(arrays, columns), object)}
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name, column in columns.items():
        groups.setdefault((column.type, name if column.kind.depth else None), []).append(name)
    request = {}
    for names in groups.values():  # for a few rows, calls are the cost
        kind, parts = columns[names[0]].kind, [arrays[name] for name in names]
        dtype = "string" if signature == TEXT else typed_dtype(kind)
        together = _padded(pa.concat_arrays(parts) if parts[1:] else parts[0], kind, dtype, text)
        shape = len(names), len(parts[0]), *together.shape[1:]
        for name, own in zip(names, together.reshape(shape), strict=True):
            request[columns[name].serving_name] = own
    return request


def as_tensors(request: Request) -> dict[str, Tensor]:
    """An empty array of objects would not tell that it holds strings."""
    return {k: tf.constant(x, tf.string if x.dtype == object else None) for k, x in request.items()}


def rounded_rows(values: pa.Array, kind: ValueType) -> np.ndarray:
    """The rows with an int that serving_default refuses, as its float64 may have rounded it."""
    if kind.base != "int" or kind.is_required:
        return np.zeros(len(values), bool)
    if kind.depth:
        offsets, items = list_parts(values)
        return any_item(rounded_rows(items, ValueType("int", True, kind.depth - 1)), offsets)
    ints = values.fill_null(0).to_numpy()
    return (ints >= ROUNDED_FROM) | (ints <= -ROUNDED_FROM)


def fits_serving_default(values: pa.Array, kind: ValueType) -> bool:
    """Not if it would round an int, take "" for padding, or pad lists to many times their size."""
    if kind.depth == 1 and kind.is_text and not kind.of_events:
        return pc.min(pc.binary_length(values.flatten())).as_py() != 0
    return kind.depth < 2 and not rounded_rows(values, kind).any()


def spelled(values: pa.Array, kind: ValueType, spelling: Spelling) -> pa.Array:
    """As cells that serve_text takes."""
    if kind.depth:
        offsets, items = list_parts(values)
        items = spelled(items, ValueType(kind.base, depth=kind.depth - 1), spelling)
        return pa.LargeListArray.from_arrays(offsets, items)
    if not kind.is_number:
        return values
    as_type = {"timestamp": pa.timestamp("s", "UTC"), "bool": pa.bool_()}.get(
        kind.base, values.type
    )
    return pc.replace_substring(values.cast(as_type).cast(pa.large_string()), ".", spelling.decimal)


def made_up_row(description: Description) -> dict[str, pa.Array]:
    shape = description.source.get("image_shape") or (32, 32)
    return {name: _made_up(c, shape[0], shape[1]) for name, c in description.input_columns.items()}


def _made_up(column: ColumnSpec, height: int, width: int) -> pa.Array:
    """Even text is a number, for a function that parses it."""
    kind = column.kind
    if kind.base == "image":
        Image.new("RGB", (width, height)).save(file := io.BytesIO(), "PNG")
        return pa.array([file.getvalue()], pa.large_binary())
    candidates = (str(n).encode() if kind.is_text else n for n in itertools.count(1))
    value: Any = next(v for v in candidates if v not in listed_values(kind, column.spelling))
    for _ in range(kind.depth):
        value = [value]
    return pa.array([value], arrow_type(kind))


def _padded(column: pa.Array, kind: ValueType, dtype: str, text: type[bytes | str]) -> np.ndarray:
    index, shape = [np.arange(len(column))], [len(column)]
    for _ in range(kind.depth):
        offsets, column = list_parts(column)
        parents = parents_of(offsets)
        index = [*(axis[parents] for axis in index), np.arange(len(parents)) - offsets[parents]]
        shape.append(int(np.diff(offsets).max(initial=0)))
    if dtype == "string":
        values = column.cast(_TEXT_TYPES[text]).to_numpy(zero_copy_only=False)
        if column.null_count:
            values[to_bool_array(column.is_null())] = text()
    else:
        values = column.to_numpy(zero_copy_only=False).astype(dtype, copy=False)
    if not kind.depth:
        return values
    request = np.full(shape, text() if dtype == "string" else np.nan, values.dtype)
    request[tuple(index)] = values
    return request


def _examples(arrays: Mapping[str, pa.Array], columns: Mapping[str, ColumnSpec]) -> list[bytes]:
    """Raw tf.Examples, in which a missing value is an empty feature."""
    fields = {}
    for name, column in columns.items():
        key, values, kind = name, arrays[name], column.kind
        offsets: Any = None
        if kind.depth:
            offsets, values = list_parts(values)
        if kind.of_events:
            fields[name.partition(".")[0] + COUNT_SUFFIX] = Field(np.diff(offsets))
            if has_pairs(kind):
                places = np.flatnonzero(to_bool_array(values.is_null()))
                in_row = places - offsets[parents_of(offsets)[places]]
                fields[name + MISSING_SUFFIX] = Field(in_row, places.searchsorted(offsets))
            values = values.fill_null("" if kind.is_text else 0 if kind.is_integer else np.nan)
        if kind.depth == 2:
            inner, values = list_parts(values)
            fields[row_lengths_key(name, 1)] = Field(np.diff(inner), offsets)
            key, offsets = name + RAGGED_VALUES, inner[offsets]
        if values.null_count:
            offsets, values = offsets_of(to_bool_array(values.is_valid())), values.drop_null()
        if kind.wide:
            text = values.cast(pa.large_string()).cast(pa.large_binary())
            fields[name + EXACT_SUFFIX], values = Field(text, offsets), values.cast("float", False)
        flat = values.to_numpy() if kind.is_number else values.cast(pa.large_binary())
        fields[key] = Field(flat, offsets)
    return serialized_examples(fields, len(next(iter(arrays.values()))))


def typed_dtype(kind: ValueType) -> str:
    """A missing value, or padding, is "" or NaN. An int has no NaN, hence float64."""
    if not kind.is_integer:
        return raw_dtype(kind)
    return "float64" if not kind.is_required else "bool" if kind.base == "bool" else "int64"
