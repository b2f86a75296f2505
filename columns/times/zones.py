"""A time zone as a table of its changes of offset, which the readers and the graph share."""

import bisect
import functools
import itertools
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from ...schemas.settings import zone_named

DAYS_IN_400_YEARS = 146_097
_DAY = 86_400
_FIRST, _RULES_ONLY = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1840, 2100))
"""No zone changed before the first. From the second on, its changes repeat with the calendar."""
_CYCLE = DAYS_IN_400_YEARS * _DAY
_STRIDE = 3 * _DAY
"""No offset has lasted for less."""


@functools.cache
def changes_of(name: str) -> np.ndarray:
    """Two rows: the moments from which each offset holds, and the offsets, in seconds."""
    zone = zone_named(name)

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


@functools.cache
def local_changes_of(name: str) -> np.ndarray:
    """The same, by what the clocks show. A time that they skip or repeat has the earlier offset."""
    moments, offsets = changes_of(name)
    shown = moments[1:] + np.maximum(offsets[:-1], offsets[1:])
    return np.array([[moments[0], *shown], offsets])


def offsets_at(seconds: Any, changes: np.ndarray, library: Any = np) -> Any:
    """`library` is NumPy, or TensorFlow for a flat tensor."""
    in_table = library.minimum(seconds, _RULES_ONLY + (seconds - _RULES_ONLY) % _CYCLE)
    rows = library.searchsorted(changes[0], in_table, "right") - 1
    return changes[1][rows] if library is np else library.gather(changes[1], rows)
