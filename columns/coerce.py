"""From the cells of any source to a column of the declared type."""

import datetime
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.spelling import MISSING_WORDS, TICKS_PER_SECOND, Spelling
from ..schemas.value_type import ValueType
from . import numbers
from .arrays import (
    any_item,
    arrow_type,
    binary_parts,
    is_binary,
    is_list,
    is_string,
    leaves,
    list_parts,
    nullified,
    to_bool_array,
)
from .floats import as_float64
from .list_text import split_usual_lists
from .logical_types import bases_of, decoded, typed_text
from .numbers import listed_numbers
from .python_values import from_python
from .times import dates, epochs

Cells: TypeAlias = pa.Array | pa.ChunkedArray | Sequence[Any]
_FLOAT32 = pa.float32()
_DURATIONS = (datetime.timedelta, np.timedelta64)


def coerce(cells: Cells, kind: ValueType, spelling: Spelling) -> tuple[pa.Array, np.ndarray]:
    """The column, with null for what is missing or wrong, and a mask of the wrong cells."""
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        array, unfit = from_python(cells, kind, kind.depth, spelling)
        column, wrong = coerce(array, kind, spelling)
        return column, wrong | unfit
    array = decoded(cells)
    if kind.depth:
        return _coerce_lists(array, kind, spelling)
    empty = arrow_type(kind)
    if array.null_count == len(array):
        return pa.nulls(len(array), empty), np.zeros(len(array), bool)
    if kind.base not in bases_of(array.type):
        present = _drop_missing(array, kind, spelling).is_valid()
        return pa.nulls(len(array), empty), to_bool_array(present)
    array = _drop_missing(array, kind, spelling)
    column = _convert(array, kind, spelling)
    wrong = np.zeros(len(array), bool)
    if column.null_count != array.null_count:
        wrong = to_bool_array(column.is_null()) & to_bool_array(array.is_valid())
    if kind.base == "float":
        column = column.cast(empty, safe=False)
        column = nullified(column, to_bool_array(pc.invert(pc.is_finite(column))))
    if spelling.missing_values and kind.base != "image":
        return _without_listed(array, column, wrong, kind, spelling)
    return column, wrong


def take_cells(cells: Cells, rows: np.ndarray) -> Cells:
    return cells.take(rows) if hasattr(cells, "take") else [cells[row] for row in rows]


def as_written(cells: Cells, kind: ValueType) -> pa.Array:
    """As text, with nothing trimmed or parsed. A duration is spelled in seconds."""
    if kind.base in ("int", "float") and _has_durations(cells):
        cells = coerce(cells, replace(kind, base="float", wide=True), Spelling())[0]
    text = ValueType("bytes" if kind.base == "bytes" else "string", depth=kind.depth)
    return coerce(cells, text, Spelling())[0]


@functools.cache
def listed_values(kind: ValueType, spelling: Spelling) -> np.ndarray:
    """What `missing_values` lists, as values of a column of this type. They are missing too."""
    base = kind.base
    text = pa.array(spelling.missing_values, pa.large_string())
    if base in ("string", "bytes"):
        return np.array([word.encode() for word in spelling.missing_values], object)
    if base == "float":
        exact = listed_numbers(spelling.missing_values)
        narrow = pa.array(exact).cast(_FLOAT32, safe=False).to_numpy()
        return np.union1d(exact, as_float64(narrow)) if kind.wide else narrow
    ints = numbers.parse_ints(text, ".")
    if base == "timestamp":  # a typed request has seconds, whatever the file's unit
        ints = pc.coalesce(ints, dates.parse_timestamps(text, spelling))
    found = ints.drop_null().to_numpy()
    return found[(found < 0) | (found > 1)] if base == "bool" else found


def _without_listed(
    cells: pa.Array, column: pa.Array, wrong: np.ndarray, kind: ValueType, spelling: Spelling
) -> tuple[pa.Array, np.ndarray]:
    """Matches by value, so that -999.0 is -999. Only text is matched by its spelling alone."""
    listed = listed_values(kind, spelling)
    if kind.is_number:
        is_missing = np.isin(column.fill_null(0).to_numpy(), listed)
    else:
        is_missing = to_bool_array(pc.is_in(column, pa.array(listed, column.type)))
    is_amount = kind.base in ("int", "float")
    if wrong.any() or not is_amount:  # the cell's own number, which the column doesn't hold
        if kind.is_number and is_string(cells.type):
            cells = numbers.parse_floats(
                cells, spelling.decimal if is_amount else ".", spelling.unit
            )
        elif kind.is_number and pa.types.is_decimal(cells.type):
            cells = numbers.parse_floats(typed_text(cells, spelling), ".")
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            found = np.isin(values, listed_numbers(spelling.missing_values))
            is_missing, wrong = is_missing | (found & (not is_amount)), wrong & ~found
    return nullified(column, is_missing), wrong


def _has_durations(cells: Cells) -> bool:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return pa.types.is_duration(leaves(decoded(cells[:0])).type)
    return any(
        _has_durations(cell) if isinstance(cell, list) else isinstance(cell, _DURATIONS)
        for cell in cells
    )


def _coerce_lists(
    array: pa.Array, kind: ValueType, spelling: Spelling
) -> tuple[pa.Array, np.ndarray]:
    if is_string(array.type) or is_binary(array.type):
        return _coerce_list_text(array.cast(pa.large_binary()), kind, spelling)
    if not is_list(array.type):
        empty = pa.array([], arrow_type(kind).value_type)
        lists = pa.LargeListArray.from_arrays(np.zeros(len(array) + 1, np.int64), empty)
        return lists, to_bool_array(_drop_missing(array, kind, spelling).is_valid())
    offsets, cells = list_parts(array)
    items, wrong = coerce(cells, replace(kind, depth=kind.depth - 1), spelling)
    if items.null_count and kind.is_text:
        items = items.fill_null(pa.scalar("").cast(items.type))
    elif items.null_count:
        # Dropping it would shift the rest of a sequence.
        wrong, items = to_bool_array(items.is_null()), items.fill_null(0)
    return pa.LargeListArray.from_arrays(offsets, items), any_item(wrong, offsets)


def _coerce_list_text(
    text: pa.Array, kind: ValueType, spelling: Spelling
) -> tuple[pa.Array, np.ndarray]:
    listed = pa.array(spelling.missing_values, text.type)
    text = nullified(text, to_bool_array(pc.is_in(text, listed)))
    usual, rows = split_usual_lists(text if kind.depth == 1 else text[:0])
    others = np.delete(np.arange(len(text)), rows)
    parts = [coerce(cells, kind, spelling) for cells in (usual, text.take(others).tolist())]
    order = np.argsort(np.concatenate([rows, others]))
    lists, wrong = zip(*parts, strict=True)
    return pa.concat_arrays(lists).take(order), np.concatenate(wrong)[order]


def _drop_missing(array: pa.Array, kind: ValueType, spelling: Spelling) -> pa.Array:
    """Nulls the cells that stand for a missing value."""
    if is_string(array.type) or is_binary(array.type):
        array = array.cast(pa.large_string() if is_string(array.type) else pa.large_binary())
        words = spelling.missing_values + (MISSING_WORDS if kind.is_number else ())
        if kind.is_number:
            array = pc.utf8_trim_whitespace(_readable(array))
        elif spelling.trim and (binary_parts(array)[1] == ord(" ")).any():
            array = pc.ascii_trim(array.view(pa.large_string()), " ").view(array.type)
        if words:
            is_word = pc.is_in(array, options=_among(words, array.type))
            array = nullified(array, to_bool_array(is_word))
        return nullified(array, np.diff(binary_parts(array)[0]) == 0)
    if pa.types.is_floating(array.type):
        if kind.is_text:  # a float32's 0.1 is "0.1"
            array = _shortest(array)
        elif kind.wide and array.type == _FLOAT32:
            array = pa.array(as_float64(array.to_numpy(zero_copy_only=False)))
        array = array.cast(pa.float64())
        array = nullified(array, to_bool_array(pc.invert(pc.is_finite(array))))
    return array


@functools.lru_cache(256)
def _among(words: tuple[str, ...], kind: pa.DataType) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(words, kind))


def _shortest(floats: pa.Array) -> pa.Array:
    """As the float64 with the fewest digits that rounds to each."""
    if floats.type == pa.float16():
        return pa.array(floats.to_numpy(zero_copy_only=False).astype(str)).cast(pa.float64())
    return floats.cast(pa.string()).cast(pa.float64()) if floats.type == _FLOAT32 else floats


def _convert(array: pa.Array, kind: ValueType, spelling: Spelling) -> pa.Array:
    given, wanted = array.type, arrow_type(kind)
    if wanted == pa.large_binary() and isinstance(given, pa.BaseExtensionType):
        return array.storage.cast(wanted)
    if is_binary(given):
        return array if wanted == pa.large_binary() else _valid_utf8(array)
    if not kind.is_number:
        return typed_text(array, spelling).cast(wanted)
    if pa.types.is_decimal(given):
        base = "int" if kind.base == "bool" else kind.base
        values = _parse(typed_text(array, spelling), base, replace(spelling, decimal="."))
        return values if base == kind.base else _convert_numbers(values, kind.base)
    if is_string(given):
        return _parse(array, kind.base, spelling)
    if pa.types.is_duration(given):
        ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        return _convert_numbers(pc.divide(ticks, TICKS_PER_SECOND[given.unit]), kind.base)
    if pa.types.is_temporal(given):
        return dates.from_arrow_times(array, spelling.timezone)
    if kind.base == "timestamp" and not spelling.epochs_only:  # where 20250131 is a date
        return dates.parse_timestamps(typed_text(array, spelling), spelling)
    if kind.base == "timestamp":
        return epochs.from_numbers(array, spelling.epoch_unit)
    return _convert_numbers(array, kind.base)


def _parse(text: pa.Array, base: str, spelling: Spelling) -> pa.Array:
    if base == "timestamp":
        return dates.parse_timestamps(text, spelling)
    if base == "bool":
        return numbers.parse_bools(text)
    parse = numbers.parse_floats if base == "float" else numbers.parse_ints
    return parse(text, spelling.decimal, spelling.unit)


def _convert_numbers(array: pa.Array, base: str) -> pa.Array:
    if base == "float":
        return array.cast(pa.float64(), safe=False)
    if pa.types.is_floating(array.type):
        array = numbers.whole_numbers(array)
    elif array.type == pa.uint64():
        array = nullified(
            array, to_bool_array(pc.greater(array, pa.scalar(2**63 - 1, pa.uint64())))
        )
    array = array.cast(pa.int64())
    return (
        nullified(array, ~to_bool_array(pc.is_in(array, pa.array([0, 1]))))
        if base == "bool"
        else array
    )


def _readable(array: pa.Array) -> pa.Array:
    """As text. Bytes that are not UTF-8 become a mark that parses as nothing."""
    text = _valid_utf8(array)
    return (
        text
        if text.null_count == array.null_count
        else pc.if_else(array.is_valid(), text.fill_null("\ufffd"), None)
    )


def _valid_utf8(array: pa.Array) -> pa.Array:
    try:
        return array.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array([_decoded(value) for value in array.tolist()], pa.large_string())


def _decoded(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return None
