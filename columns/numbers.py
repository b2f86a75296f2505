"""Numbers and booleans from text. What doesn't parse comes out null."""

import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.spelling import ANY_UNIT
from .arrays import binary_parts, nullified, to_bool_array
from .units import without_unit

TRUE = ("true", "t", "yes", "y", "1", "1.0", "on")
FALSE = ("false", "f", "no", "n", "0", "0.0", "off")
NOT_FINITE = r"(?i)^[-+]?(inf|infinity|nan)$"
EITHER_PRICE = "either. with a currency"
"""Such as Rp 15.000. Few prices have three decimals, so it is in doubt in any file."""
_GAP = "[ '’\u00a0\u202f\u2009]"
_EXPONENT = r"([eE][-+]?\d+)?"


def number_pattern(decimal: str) -> str:
    mark, group = re.escape(decimal), re.escape("," if decimal == "." else ".")
    grouped = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+|({_GAP}\d{{3}})+|({group}\d\d)+{group}\d{{3}})"
    return rf"^[-+]?((\d+|{grouped})({mark}\d*)?|{mark}\d+){_EXPONENT}$"


def grouping_pattern(decimal: str) -> str:
    return f"{_GAP}|{',' if decimal == '.' else '[.]'}"


def decimal_evidence(cells: pa.Array) -> dict[str, np.ndarray]:
    """The positions of the cells that are numbers only with a decimal ".", only with ",", or both.

    "either," has cells like 1,234 and "either." cells like 1.234.
    """
    marked = np.flatnonzero(to_bool_array(pc.match_substring_regex(cells, "[.,]")))
    if not len(marked):
        return {}
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells.take(marked)), "−", "-")
    is_money = to_bool_array(pc.match_substring_regex(cells, r"[^-+()%\d.,\s]"))
    cells = _bare(cells, pc.match_substring_regex(cells, r"[^-\d.,]"), ANY_UNIT)
    point, comma = (to_bool_array(pc.match_substring_regex(cells, number_pattern(m))) for m in ".,")
    has_exponent = to_bool_array(pc.match_substring(cells, "e", ignore_case=True))
    has_comma = to_bool_array(pc.match_substring(cells, ","))
    return {
        ".": marked[point & ~comma],
        ",": marked[comma & ~point],
        "either,": marked[point & comma & has_comma],
        "either.": marked[point & comma & ~has_comma],
        EITHER_PRICE: marked[point & comma & ~has_comma & is_money & ~has_exponent],
    }


def parse_floats(cells: pa.Array, decimal: str, unit: str = "") -> pa.Array:
    """To float64. Spellings of NaN and infinity parse too."""
    if decimal == ".":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    special = to_bool_array(pc.match_substring_regex(cells, NOT_FINITE))
    return pc.if_else(special, float("nan"), _plain(cells, decimal, unit).cast(pa.float64()))


def parse_ints(cells: pa.Array, decimal: str, unit: str = "") -> pa.Array:
    """To int64, exactly. 12.0 and 1e3 are whole numbers."""
    if not (binary_parts(cells)[1] | 0x20 == ord("x")).any():  # Arrow would read 0x10 as 16
        try:
            return cells.cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    plain = _plain(cells, decimal, unit)
    bare = pc.replace_substring_regex(plain, r"^\+|\.0*$", "")
    is_digits = to_bool_array(pc.match_substring_regex(bare, r"^-?0*\d{1,19}$"))
    digits = nullified(bare, ~is_digits).cast(pa.decimal128(38, 0))
    bounds = (pa.scalar(bound).cast(digits.type) for bound in (-(2**63), 2**63 - 1))
    fits = pc.and_(pc.greater_equal(digits, next(bounds)), pc.less_equal(digits, next(bounds)))
    exact = nullified(digits, ~to_bool_array(fits)).cast(pa.int64())
    rest = nullified(plain, is_digits).cast(pa.float64())
    return pc.coalesce(exact, whole_numbers(rest))


def whole_numbers(floats: pa.Array) -> pa.Array:
    """To int64, where a float64 holds a whole number exactly."""
    values = floats.to_numpy(zero_copy_only=False)
    is_whole = (np.abs(values) <= 2**53) & (values == np.floor(values))
    return pa.array(np.where(is_whole, values, 0).astype(np.int64), mask=~is_whole)


def parse_bools(cells: pa.Array) -> pa.Array:
    position = pc.index_in(pc.ascii_lower(cells), pa.array(TRUE + FALSE, cells.type))
    return pc.less(position, len(TRUE)).cast(pa.int64())


def are_rounded_ids(cells: pa.Array) -> np.ndarray:
    """As a spreadsheet saves a whole number of 12 digits or more: with 6 of them, or with 15."""
    pattern = r"^\s*\d([.,]\d{1,5}E\+(1[1-9]|[2-9]\d)|([.,]\d{14})?E\+(1[5-9]|[2-9]\d))\s*$"
    return to_bool_array(pc.match_substring_regex(cells, pattern))


def _bare(cells: pa.Array, which: pa.Array, unit: str) -> pa.Array:
    which = which.fill_null(False)
    return pc.replace_with_mask(cells, which, without_unit(cells.filter(which), unit))


def _plain(cells: pa.Array, decimal: str, unit: str) -> pa.Array:
    """Well-formed numbers with a decimal point, no grouping and no unit."""
    cells = pc.replace_substring(cells, "−", "-")
    matches = pc.match_substring_regex(cells, number_pattern(decimal))
    if matches.false_count:
        cells = _bare(cells, pc.invert(matches), unit)
        matches = pc.match_substring_regex(cells, number_pattern(decimal))
    is_number = to_bool_array(matches)
    cells = pc.replace_substring_regex(nullified(cells, ~is_number), grouping_pattern(decimal), "")
    return pc.replace_substring(cells, ",", ".")


@functools.cache
def listed_numbers(missing_values: tuple[str, ...]) -> np.ndarray:
    """Those of `missing_values` that are numbers, as float64."""
    text = pa.array(missing_values, pa.large_string())
    found = pc.coalesce(*(parse_floats(text, mark) for mark in ".,")).drop_null().to_numpy()
    return found[np.isfinite(found)]
