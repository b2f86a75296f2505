"""Lengths of time, as a job file writes them."""

import re
from fractions import Fraction

from ..errors import InvalidSetting, quoted

HOUR = 3600
_UNITS = {"d": 24 * HOUR, "h": HOUR, "m": 60, "s": 1}
_LONGEST = 3_660_000 * _UNITS["d"]
"""From the first time of the calendar to the last."""
_FORMS = "Give seconds, or a number with s, m, h or d, as in 7d."


def seconds_in(text: str, key: str | None = None) -> int:
    """Raises InvalidSetting, with this key."""
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?([^\W\d]*)", text.strip())
    if match is None:
        raise InvalidSetting(f"{quoted(text)} is not a duration. {_FORMS}", key)
    if (unit := match[2] or "s") not in _UNITS:
        raise InvalidSetting(f"{quoted(text)} has the unknown unit {quoted(unit)}. {_FORMS}", key)
    if (seconds := Fraction(match[1]) * _UNITS[unit]).denominator > 1:
        problem = f"{quoted(text)} has a part of a second, and times are whole seconds"
        raise InvalidSetting(f"{problem}. Round it.", key)
    if seconds > _LONGEST:
        raise InvalidSetting(f"{quoted(text)} is over 10,000 years. Give less.", key)
    return int(seconds)


def as_duration(seconds: int) -> str:
    """In the largest unit that holds it exactly."""
    unit, size = next((unit, size) for unit, size in _UNITS.items() if seconds % size == 0)
    return f"{seconds // size}{unit}"
