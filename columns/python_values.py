"""Python values as text, which keeps each one exact whatever its neighbours are."""

import contextlib
import datetime
import decimal
import json
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..schemas.spelling import MISSING_WORDS, Spelling
from ..schemas.value_type import ValueType
from .arrays import any_item, offsets_of
from .floats import as_float64
from .list_text import parse_list
from .logical_types import plain_times, typed_text
from .numbers import listed_numbers


class NumberText(str):
    """A number in JSON. It stays text until its column's type is known, so it loses no digit."""


@dataclass(frozen=True)
class Unfit:
    """Stands for a value that no column type can hold."""

    type_name: str

    def __str__(self) -> str:
        return f"<{self.type_name}>"


JSON_DECODER = json.JSONDecoder(parse_int=NumberText, parse_float=NumberText, parse_constant=float)
_USUAL_TYPES = {str, NumberText, bytes, bool, int, float, list, type(None)}
_TIMES = datetime.date | datetime.time | np.datetime64


def from_python(
    values: Sequence[Any], kind: ValueType, depth: int, spelling: Spelling
) -> tuple[pa.Array, np.ndarray]:
    """Also gives a mask of those that can't be of this type."""
    types = set(map(type, values))
    if not types <= _USUAL_TYPES:
        values = [_usual(value, kind) for value in values]
    if depth:
        values = [_as_list(value) if isinstance(value, str | bytes) else value for value in values]
        is_sequence = np.array([isinstance(v, list | tuple | np.ndarray) for v in values], bool)
        lists = [value if fits else () for value, fits in zip(values, is_sequence, strict=True)]
        offsets = offsets_of(np.array([len(items) for items in lists], np.int64))
        items, unfit = from_python(
            [item for items in lists for item in items], kind, depth - 1, spelling
        )
        absent = np.array([_as_bytes(value, kind) is None for value in values], bool)
        unfit = any_item(unfit, offsets) | ~(is_sequence | absent)
        return pa.LargeListArray.from_arrays(offsets, items), unfit
    if kind.is_text and not types <= {str, bytes, type(None)}:
        values = _with_typed_text(values, spelling)
    if spelling.decimal != "." and kind.base in ("int", "float"):
        values = [_with_mark(value, kind, spelling.decimal) for value in values]
    if types <= {str, NumberText, type(None)}:  # as from JSON
        with contextlib.suppress(UnicodeEncodeError):
            return pa.array(values, pa.large_binary()), np.zeros(len(values), bool)
    texts = [_as_bytes(value, kind) for value in values]
    unfit = np.array([text is NotImplemented for text in texts], bool)
    return pa.array([None if t is NotImplemented else t for t in texts], pa.large_binary()), unfit


def type_of(value: Any) -> str | None:
    """The name of a value's type, or of its items', unless JSON has that type too."""
    if isinstance(value, list | tuple | np.ndarray):
        return next((f"list of {name}" for name in map(type_of, value) if name), None)
    if isinstance(value, Unfit):
        return value.type_name
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return None
    is_plain = isinstance(value, str | bytes | int | float | dict | None)
    return None if is_plain else type(value).__name__


def _as_list(cell: str | bytes) -> Any:
    """The list that text spells, or else the text."""
    text = cell if isinstance(cell, str) else cell.decode(errors="surrogateescape")
    if text.strip() in MISSING_WORDS:
        return None
    try:
        return parse_list(text)
    except ValueError:
        return cell


def _usual(value: Any, kind: ValueType) -> Any:
    """In Python's own classes, but for NumPy's times, which are finer."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, decimal.Decimal) and not value.is_finite():
        return None
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "to_utc_datetime"):  # Beam's Timestamp
        with contextlib.suppress(OverflowError):
            return value.to_utc_datetime(has_tz=True)
    if isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value):
        return None
    if isinstance(value, np.timedelta64):
        is_fixed = np.datetime_data(value.dtype)[0] not in ("Y", "M")
        return value.astype("m8[us]").item() if is_fixed else value
    if isinstance(value, np.floating):  # `item` would show a float32's rounding error in text
        return float(str(value) if kind.is_text else _wide(value, kind))
    is_plain = isinstance(value, np.generic) and not isinstance(value, np.datetime64)
    return value.item() if is_plain else value


def _wide(value: np.floating, kind: ValueType) -> Any:
    is_widened = kind.wide and isinstance(value, np.float32)
    return as_float64(np.array(value)) if is_widened else value


def _with_typed_text(values: Sequence[Any], spelling: Spelling) -> list[Any]:
    """Floats and times get the text that they have in an Arrow column."""
    result = list(values)
    if "numbers" not in spelling.verbatim:
        if listed := set(listed_numbers(spelling.missing_values)):  # they match by value
            result = values = [None if _is_among(value, listed) else value for value in values]
        floats = {row: float(value) for row, value in enumerate(values) if _is_float(value)}
        texts = typed_text(pa.array(floats.values(), pa.float64()), spelling).tolist()
        for (row, number), text in zip(floats.items(), texts, strict=True):
            result[row] = text if math.isfinite(number) else None
    times = {row: value for row, value in enumerate(values) if isinstance(value, _TIMES)}
    if times and "times" not in spelling.verbatim:
        texts = plain_times(pa.array(map(_iso_in_utc, times.values()), pa.string())).tolist()
        for row, text in zip(times, texts, strict=True):
            result[row] = text
    return result


def _is_among(value: Any, numbers: set[float]) -> bool:
    return type(value) in (int, float, NumberText) and float(str(value)) in numbers


def _is_float(value: Any) -> bool:
    if isinstance(value, NumberText):
        return value == "-0" or not value.lstrip("-").isdecimal()
    return isinstance(value, float)


def _iso_in_utc(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(time.astype("M8[s]") if np.datetime_data(time.dtype)[0] in ("h", "m") else time)
    if isinstance(time, datetime.datetime) and time.tzinfo:
        with contextlib.suppress(OverflowError):
            time = time.astimezone(datetime.UTC)
    return time.isoformat()


def _with_mark(value: Any, kind: ValueType, mark: str) -> Any:
    """A number as text with the column's decimal mark."""
    is_number = isinstance(value, float | decimal.Decimal | NumberText)
    text = _as_bytes(value, kind) if is_number else None
    return text.decode().replace(".", mark) if isinstance(text, bytes) else value


def _as_bytes(value: Any, kind: ValueType) -> Any:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    text = None if kind.base == "image" else _as_text(value, kind)
    return NotImplemented if text is None else text.encode()


def _as_text(value: Any, kind: ValueType) -> str | None:
    if isinstance(value, bool):
        if kind.base == "timestamp":
            return None
        if kind.base == "bool":  # in a case that no one lists in missing_values, as 0 may be
            return str(value).swapcase()
        return str(int(value)) if kind.is_number else str(value).lower()
    if isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
        if kind.base not in ("int", "float"):
            return None
        return f"{seconds * 1e6:.0f}e-6"  # with no decimal mark, which a column may have its own of
    if isinstance(value, _TIMES) and (kind.is_text or kind.base == "timestamp"):
        return str(value) if isinstance(value, np.datetime64) else value.isoformat()
    if isinstance(value, float | decimal.Decimal) and kind.base == "bool" and not value:
        return "0"
    if isinstance(value, decimal.Decimal):
        value = value or abs(value)  # Arrow's have no negative zero
        value = value.normalize() if kind.base == "bool" else value
        return f"{value:f}" if abs(value.adjusted()) < 100 else str(value)
    if isinstance(value, float) and kind.base == "int" and abs(value) > 2**53:
        return None  # it may have lost digits
    if isinstance(value, int | float | uuid.UUID):
        return str(value)
    return None
