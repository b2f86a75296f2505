"""From serve_text's cells, which are written as in a file, to the graph's raw columns.

It goes by the readers' own patterns, which both run with RE2, and a property test holds the two
to the same results.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ...columns import numbers, units
from ...columns.coerce import listed_values
from ...columns.numbers import listed_numbers
from ...columns.times import dates, epochs
from ...columns.times.zones import local_changes_of, offsets_at
from ...schemas.manifest import ColumnSpec
from ...schemas.spelling import MISSING_WORDS, TICKS_PER_SECOND, UNIT_NAMES, Spelling
from ...schemas.value_type import ValueType
from ...transforms.raw import is_in, raw_dtype
from .inputs import Columns, Read, raw_columns, read_typed

Parsed = tuple[tf.Tensor, tf.Tensor]

_WHITE_SPACE = r"[\t-\r\x1c-\x1f\x{85}\pZ]+"
_ISO_FIELDS = (
    r"(?i)^(\d{4})-?(\d\d)-?(\d\d)(?:[t ](\d\d)(?::(\d\d)(?::(\d\d))?)?)?"
    r"[^-+]*(?:([-+])(\d\d):?(\d\d)?)?$"
)
_AS_NINE_NUMBERS = r"\1 \2 \3 0\4 0\5 0\6 \71 0\8 0\9"
_matches, _replace = tf.strings.regex_full_match, tf.strings.regex_replace
_IMAGE_STARTS = (b"\xff\xd8", b"\x89P", b"GI", b"BM", b"RI")


def from_text(inputs: Mapping[str, tf.Tensor], columns: Columns) -> dict[str, tf.Tensor]:
    return raw_columns({n: inputs[c.serving_name] for n, c in columns.items()}, columns, read_text)


def read_text(cells: tf.Tensor, column: ColumnSpec) -> Read:
    """Follows `columns.coerce`."""
    base, spelling = column.kind.base, column.spelling
    if column.kind.is_text:
        return read_typed(cells, column)
    cause = f"this is not {_wanted(column)}"
    if base == "image":
        start = tf.strings.substr(cells, 0, 2)
        return Read(cells, cells == "", ~is_in(start, np.array(_IMAGE_STARTS, object)), cause)
    text = _without_white_space(cells)
    values, is_parsed = _parse(text, column.kind, spelling)
    missing = is_in(text, np.array(MISSING_WORDS + spelling.missing_values, object))
    if base == "float":
        missing |= is_parsed & ~tf.math.is_finite(values)
    if spelling.missing_values:
        missing |= is_parsed & is_in(values, listed_values(column.kind, spelling))
        numbers, is_number = _parse_floats(text, spelling.decimal, spelling.unit)
        is_listed = is_number & is_in(numbers, listed_numbers(spelling.missing_values))
        missing |= is_listed & ~is_parsed if base in ("int", "float") else is_listed
    return Read(values, missing, ~is_parsed, cause)


def _wanted(column: ColumnSpec) -> str:
    base, spelling = column.kind.base, column.spelling
    if base == "timestamp":
        return f"ISO 8601, or epoch {UNIT_NAMES[spelling.epoch_unit or 's']} up to the year 9999"
    if base == "image":
        return "a JPEG, PNG, GIF, BMP or WebP"
    mark = " with a decimal comma" if spelling.decimal == "," else ""
    return ValueType(base).with_article() + f" in {spelling.unit}" * bool(spelling.unit) + mark


def _without_white_space(text: tf.Tensor) -> tf.Tensor:
    return _replace(text, f"^{_WHITE_SPACE}|{_WHITE_SPACE}$", "")


def _parse(text: tf.Tensor, kind: ValueType, spelling: Spelling) -> Parsed:
    if (base := kind.base) == "float":
        values, is_parsed = _parse_floats(text, spelling.decimal, spelling.unit)
        return tf.cast(values, raw_dtype(kind)), is_parsed
    if base == "int":
        return _parse_ints(text, spelling.decimal, spelling.unit)
    return _parse_bools(text) if base == "bool" else _parse_times(text, spelling)


def _parse_floats(text: tf.Tensor, decimal: str, unit: str) -> Parsed:
    plain, is_number = _plain(text, decimal, unit)
    values = tf.where(is_number, tf.strings.to_number(plain, tf.float64), np.nan)
    return values, is_number | _matches(text, numbers.NOT_FINITE)


def _plain(text: tf.Tensor, decimal: str, unit: str) -> Parsed:
    """With a decimal point and no grouping. What is no number becomes "0", for `to_number`."""
    text = _replace(text, "−", "-")
    for pattern, replacement in units.rewrites(unit):
        text = _replace(text, pattern, replacement)
    is_number = _matches(text, numbers.number_pattern(decimal))
    text = _replace(tf.where(is_number, text, "0"), numbers.grouping_pattern(decimal), "")
    return text if decimal == "." else _replace(text, ",", "."), is_number


def _parse_ints(text: tf.Tensor, decimal: str, unit: str = "") -> Parsed:
    plain, is_number = _plain(text, decimal, unit)
    short = _replace(plain, r"^\+|\.0*$", "")
    is_digits = _matches(short, r"-?0*\d{1,19}")
    # `to_number` would fail the request on an overflow, so it gets the last digit apart.
    digits = _replace(tf.where(is_digits, short, "0"), r"^-?(\d*)(\d)$", r"0\1 \2")
    tens, ones = _fields(digits, 2)
    is_negative = tf.cast(tf.strings.substr(short, 0, 1) == "-", tf.int64)
    most_tens, most_ones = divmod(2**63 - 1, 10)
    fits = (tens < most_tens) | ((tens == most_tens) & (ones <= most_ones + is_negative))
    sign = 1 - 2 * is_negative
    exact = sign * tf.minimum(tens, most_tens) * 10 + sign * ones
    floats = tf.strings.to_number(plain, tf.float64)
    is_whole = (tf.abs(floats) <= 2.0**53) & (floats == tf.floor(floats))
    values = tf.where(is_digits, exact, tf.cast(floats, tf.int64))
    return values, is_number & tf.where(is_digits, fits, is_whole)


def _parse_bools(text: tf.Tensor) -> Parsed:
    text = tf.strings.lower(text)
    is_true, is_false = (is_in(text, np.array(w, object)) for w in (numbers.TRUE, numbers.FALSE))
    return tf.cast(is_true, tf.int64), is_true | is_false


def _parse_times(text: tf.Tensor, spelling: Spelling) -> Parsed:
    is_epoch = _matches(text, epochs.NUMBER)
    if not spelling.epochs_only:
        is_epoch &= ~_matches(text, epochs.LOOK_ALIKE)
    is_iso = _matches(text, dates.ISO)
    of_iso, is_date = _iso_seconds(tf.where(is_iso, text, "1970-01-01"))
    if spelling.timezone:
        offsets = offsets_at(of_iso, local_changes_of(spelling.timezone), tf)
        of_iso = tf.where(_matches(text, dates.ZONED), of_iso, of_iso - offsets)
    seconds = tf.where(is_epoch, _epoch_seconds(tf.where(is_epoch, text, "0"), spelling), of_iso)
    is_in_calendar = (seconds >= epochs.EARLIEST) & (seconds <= epochs.LATEST)
    return seconds, (is_epoch | (is_iso & is_date)) & is_in_calendar


def _epoch_seconds(text: tf.Tensor, spelling: Spelling) -> tf.Tensor:
    floats, (ints, is_whole) = tf.strings.to_number(text, tf.float64), _parse_ints(text, ".")
    if spelling.epoch_unit:
        ticks = tf.constant(TICKS_PER_SECOND[spelling.epoch_unit], tf.int64)
    else:
        ticks = 1 + 999 * tf.cast(tf.abs(floats) >= epochs.MILLISECONDS_FROM, tf.int64)
    rounded = tf.clip_by_value(tf.floor(floats / tf.cast(ticks, tf.float64)), -1e18, 1e18)
    return tf.where(is_whole, ints // ticks, tf.cast(rounded, tf.int64))


def _iso_seconds(text: tf.Tensor) -> Parsed:
    fields = _fields(_replace(text, _ISO_FIELDS, _AS_NINE_NUMBERS), 9)
    year, month, day, hour, minute, second, sign, zone_hours, zone_minutes = fields
    first_day, next_first = (_days_before(year, month + n) for n in (0, 1))
    is_valid = (year >= 1) & (month >= 1) & (month <= 12)
    is_valid &= (day >= 1) & (day <= next_first - first_day)
    is_valid &= (hour <= 23) & (minute <= 59) & (second <= 60)
    is_valid &= (zone_hours <= 23) & (zone_minutes <= 59)
    zone = sign * (zone_hours * 3600 + zone_minutes * 60)
    return (first_day + day - 1) * 86_400 + hour * 3600 + minute * 60 + second - zone, is_valid


def _days_before(year: tf.Tensor, month: tf.Tensor) -> tf.Tensor:
    """From 1970. In years that start in March, the leap day is last and months follow a pattern."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 - dates.DAYS_FROM_MARCH_0000


def _fields(text: tf.Tensor, count: int) -> list[tf.Tensor]:
    """From cells of so many ints, with spaces between them."""
    words = tf.compat.v1.strings.split(text, " ").values
    return tf.unstack(tf.reshape(tf.strings.to_number(words, tf.int64), [-1, count]), axis=1)
