"""Epoch times: which unit a column of them is in, and each as seconds."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.spelling import TICKS_PER_SECOND, EpochUnit
from ..arrays import nullified, to_bool_array
from ..numbers import parse_ints

EARLIEST, LATEST = -62_135_596_800, 253_402_300_799  # the years 1 to 9999
NUMBER = r"^-?\d{1,19}(\.\d*)?([eE]\+?\d\d?)?$"
LOOK_ALIKE = r"^((19|20)\d\d(\d{4})?(\.0*)?|[2-5]\d{4}(\.\d*)?)$"
"""A year, a date like 20250131, or a spreadsheet's day: each would pass for a moment in 1970."""
MILLISECONDS_FROM = 1e11
"""Where a column has no unit. As seconds, this would be past the year 5000."""
_DIGITS_TODAY: dict[EpochUnit, int] = {"s": 10, "ms": 13, "us": 16, "ns": 19}


def are_epochs(text: pa.Array, epochs_only: bool) -> np.ndarray:
    found = to_bool_array(pc.match_substring_regex(text, NUMBER))
    if epochs_only or not found.any():
        return found
    return found & ~to_bool_array(pc.match_substring_regex(text, LOOK_ALIKE))


def look_alike(numbers: np.ndarray) -> np.ndarray:
    """As LOOK_ALIKE, for numbers."""
    numbers = numbers.astype(np.float64)  # the bounds don't fit in a float16
    spans = (1900, 2100), (20_000, 60_000), (19_000_000, 21_000_000)
    return np.any([(numbers >= low) & (numbers < high) for low, high in spans], 0)


def digit_counts(numbers: np.ndarray) -> Counter[int]:
    """How many have each number of digits. Marks for "never" and "always" say nothing of a unit."""
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    for ticks in TICKS_PER_SECOND.values():
        for end in (EARLIEST, LATEST):
            numbers = numbers[np.abs(numbers / ticks - end) > 2 * 86_400]
    digits = np.log10(np.maximum(np.abs(numbers), 1)).astype(int) + 1
    return +Counter(dict(enumerate(np.bincount(digits).tolist())))


def unit_of(counts: Counter[int]) -> EpochUnit:
    """The longest unit that puts most times before the year 2286, and 99% before 5138."""
    for unit, today in _DIGITS_TODAY.items():
        late, later = (sum(n for d, n in counts.items() if d > today + more) for more in (0, 1))
        if late <= counts.total() / 2 and later <= counts.total() / 100:
            return unit
    return "ns"


def is_beyond_doubt(counts: Counter[int]) -> bool:
    """Whether nearly all are times since 2001, in one unit."""
    return any(counts[today] > 0.9 * counts.total() for today in _DIGITS_TODAY.values())


def from_numbers(numbers: pa.Array, unit: EpochUnit | None) -> pa.Array:
    floats = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    is_ms = np.abs(floats) >= MILLISECONDS_FROM
    ticks = TICKS_PER_SECOND[unit] if unit else np.where(is_ms, 1000, 1)
    if pa.types.is_signed_integer(numbers.type):
        seconds = numbers.cast(pa.int64()).fill_null(0).to_numpy() // ticks
    else:
        seconds = np.floor(floats / ticks)
    return within_calendar(seconds, np.isfinite(floats))


def from_text(text: pa.Array, unit: EpochUnit | None) -> pa.Array:
    """Of cells that match NUMBER. A float64 would round nanoseconds into the next second."""
    whole = parse_ints(text, ".")
    rest = nullified(text, to_bool_array(whole.is_valid())).cast(pa.float64())
    return pc.coalesce(from_numbers(whole, unit), from_numbers(rest, unit))


def within_calendar(seconds: np.ndarray, valid: np.ndarray) -> pa.Array:
    valid = valid & (seconds >= EARLIEST) & (seconds <= LATEST)
    return pa.array(np.where(valid, seconds, 0).astype(np.int64), mask=~valid)
