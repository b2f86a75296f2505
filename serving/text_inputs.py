"""From a request to serve_text, which has cells as a file does, to the graph's raw columns."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ..columns.coerce import listed_numbers, listed_values
from ..schemas.manifest import ColumnSpec
from ..schemas.spelling import MISSING_WORDS, UNIT_NAMES, Spelling
from ..schemas.value_type import ValueType
from ..transforms.cleaning import is_in, trimmed
from .text_parsing import parse, parse_floats, without_white_space
from .typed_inputs import Columns, packed, refusing

_IMAGE_STARTS = (b"\xff\xd8", b"\x89P", b"GI", b"BM", b"RI")
_MISSING = "the value is missing, and the column is not optional"

_Read = tuple[tf.Tensor, tf.Tensor, tf.Tensor]
"""Values, and masks of the cells that are missing and that are wrong."""


def from_text(inputs: Mapping[str, tf.Tensor], columns: Columns) -> dict[str, tf.Tensor]:
    """Columns that are written alike are read together, which keeps a wide table's graph small."""
    groups: dict[tuple[str, Spelling], list[str]] = {}
    for name, column in columns.items():
        groups.setdefault((column.kind.base, column.spelling), []).append(name)
    raw = {}
    for (base, spelling), names in groups.items():
        given = [inputs[columns[name].serving_name] for name in names]
        cells = tf.concat([tf.reshape(tensor, [-1]) for tensor in given], 0)
        sizes = tf.stack([tf.size(tensor) for tensor in given])
        parts = [tf.split(x, sizes, num=len(names)) for x in _read(cells, base, spelling)]
        for name, tensor, *flat in zip(names, given, *parts, strict=True):
            values, missing, wrong = (tf.reshape(x, tf.shape(tensor)) for x in flat)
            raw[name] = _column(tensor, (values, missing, wrong), name, columns[name])
    return raw


def _read(cells: tf.Tensor, base: str, spelling: Spelling) -> _Read:
    """Follows `columns.coerce`."""
    if base == "image":
        start = tf.strings.substr(cells, 0, 2)
        return cells, cells == "", ~is_in(start, np.array(_IMAGE_STARTS, object))
    if base in ("string", "bytes"):
        text = trimmed(cells) if spelling.trim else cells
        missing = (text == "") | is_in(text, listed_values(base, spelling))
        return cells, missing, tf.zeros_like(missing)
    text = without_white_space(cells)
    values, is_parsed = parse(text, base, spelling)
    missing = is_in(text, np.array(MISSING_WORDS + spelling.missing_values, object))
    if base == "float":
        missing |= is_parsed & ~tf.math.is_finite(values)
    if spelling.missing_values:
        missing |= is_parsed & is_in(values, listed_values(base, spelling))
        numbers, is_number = parse_floats(text, spelling.decimal)
        is_listed = is_number & is_in(numbers, listed_numbers(spelling.missing_values))
        missing |= is_listed & ~is_parsed if base in ("int", "float") else is_listed
    return values, missing, ~is_parsed & ~missing


def _column(cells: tf.Tensor, read: _Read, name: str, column: ColumnSpec) -> tf.Tensor:
    (values, missing, wrong), kind = read, column.kind
    if kind.is_required:
        values = refusing(missing, cells, name, _MISSING, values)
    elif kind.depth and kind.is_number:
        cause = "an item of the list is missing"
        values = refusing(missing & (cells != ""), cells, name, cause, values)
    if not kind.is_text:
        cause = f"this is not {_wanted(column)}"
        values = refusing(wrong & ~missing, cells, name, cause, values)
    return packed(values, missing, kind)


def _wanted(column: ColumnSpec) -> str:
    base, spelling = column.kind.base, column.spelling
    if base == "timestamp":
        return f"ISO 8601, or epoch {UNIT_NAMES[spelling.epoch_unit or 's']} up to the year 9999"
    if base == "image":
        return "a JPEG, PNG, GIF, BMP or WebP"
    mark = " with a decimal comma" if spelling.decimal == "," else ""
    return ValueType(base).with_article() + mark
