"""Python values as text, which keeps each one exact whatever its neighbours are."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..schemas.spelling import MISSING_WORDS
from ..schemas.value_type import ValueType
from .arrays import any_item, offsets_of
from .list_text import parse_list


class NumberText(str):
    """A number in JSON. It stays text until its column's type is known, so it loses no digit."""


@dataclass(frozen=True)
class Unfit:
    """Stands for a value that no column type can hold."""

    type_name: str

    def __str__(self) -> str:
        return f"<{self.type_name}>"


JSON_DECODER = json.JSONDecoder(parse_int=NumberText, parse_float=NumberText, parse_constant=float)


def from_python(
    values: Sequence[Any], kind: ValueType, depth: int, mark: str
) -> tuple[pa.Array, np.ndarray]:
    """Also gives a mask of those that can't be of this type.

    `mark` is the decimal mark with which the text will be read.
    """
    if depth:
        values = [_as_list(value) if isinstance(value, str | bytes) else value for value in values]
        is_sequence = np.array([isinstance(v, list | tuple | np.ndarray) for v in values], bool)
        lists = [value if fits else () for value, fits in zip(values, is_sequence, strict=True)]
        offsets = offsets_of(np.array([len(items) for items in lists], np.int64))
        items, unfit = from_python(
            [item for items in lists for item in items], kind, depth - 1, mark
        )
        absent = np.array([_as_bytes(value, kind) is None for value in values], bool)
        unfit = any_item(unfit, offsets) | ~(is_sequence | absent)
        return pa.LargeListArray.from_arrays(offsets, items), unfit
    if mark != "." and kind.base in ("int", "float"):
        is_number = (float, np.floating, decimal.Decimal, NumberText)
        values = [str(v).replace(".", mark) if isinstance(v, is_number) else v for v in values]
    if set(map(type, values)) <= {str, NumberText, type(None)}:  # as from JSON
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


def _as_bytes(value: Any, kind: ValueType) -> Any:
    if isinstance(value, np.generic):
        value = _from_numpy(value, kind)
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if value is None or isinstance(value, bytes):
        return value
    if type(value).__name__ in ("NAType", "NaTType") or (type(value) is float and value != value):
        return None
    text = None if kind.base == "image" else _as_text(value, kind)
    return NotImplemented if text is None else text.encode()


def _from_numpy(value: np.generic, kind: ValueType) -> Any:
    """`item` would give a time's ticks, and a float32's rounding error."""
    if isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value):
        return None
    if isinstance(value, np.datetime64):
        return str(value) if kind.base == "timestamp" or kind.is_text else value
    if isinstance(value, np.timedelta64):
        is_fixed = np.datetime_data(value.dtype)[0] not in ("Y", "M")
        return value.astype("m8[us]").item() if is_fixed else value
    return float(str(value)) if kind.is_text and isinstance(value, np.floating) else value.item()


def _as_text(value: Any, kind: ValueType) -> str | None:
    if isinstance(value, bool):
        if kind.base == "timestamp":
            return None
        return str(int(value)) if kind.is_number else str(value).lower()
    if isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
        if kind.base not in ("int", "float"):
            return None
        return f"{seconds * 1e6:.0f}e-6"  # with no decimal mark, which a column may have its own of
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        value = value.normalize() if kind.base == "bool" else value
        return f"{value:f}" if abs(value.adjusted()) < 100 else str(value)
    if isinstance(value, int | float | uuid.UUID):
        return str(value)
    return None
