"""A time zone as a table of its changes of offset, which a graph can hold."""

import bisect
import functools
import itertools
import zoneinfo
from datetime import UTC, datetime, timedelta

import numpy as np

from ....schemas.errors import InvalidSetting, quoted, suggestion
from ...lazy import Tensor, tf

DAYS_IN_400_YEARS = 146_097
_DAY = 86_400
_FIRST, _RULES_ONLY = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1840, 2100))
"""No zone changed before the first. From the second on, its changes repeat with the calendar."""
_CYCLE = DAYS_IN_400_YEARS * _DAY
_STRIDE = 3 * _DAY
"""No offset has lasted for less."""


@functools.cache
def _names() -> list[str]:
    return sorted(zoneinfo.available_timezones() - {"localtime"})


def check_name(name: str) -> None:
    if name not in _names():
        fix = suggestion(name, _names(), "Give an IANA name, such as America/Chicago.")
        raise InvalidSetting(f"unknown timezone {quoted(name)}. {fix}")


@functools.cache
def changes_of(name: str) -> np.ndarray:
    """Two rows: the moments from which each offset holds, and the offsets, in seconds."""
    zone = zoneinfo.ZoneInfo(name)

    def offset(moment: int) -> int:
        return int(
            (datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()).total_seconds()
        )

    def has_changed(moment: int) -> bool:
        return offset(moment) != changes[-1][1]

    changes = [(np.iinfo(np.int64).min, offset(_FIRST))]
    for before, after in itertools.pairwise(range(_FIRST, _RULES_ONLY + _CYCLE + _STRIDE, _STRIDE)):
        if has_changed(after):
            moment = before + bisect.bisect_left(range(before, after), True, key=has_changed)
            changes.append((moment, offset(moment)))
    return np.array(changes, np.int64).T


def local_seconds(seconds: Tensor, changes: np.ndarray) -> Tensor:
    in_table = tf.minimum(seconds, _RULES_ONLY + (seconds - _RULES_ONLY) % _CYCLE)
    rows = tf.searchsorted(tf.constant(changes[0]), in_table, "right", tf.int64) - 1
    return seconds + tf.gather(changes[1], rows)
