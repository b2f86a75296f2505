"""Whether a table of events covers the windows of some rows."""

from datetime import datetime, timedelta

import numpy as np

from ...schemas.errors import argument, quoted
from ...schemas.history.durations import HOUR, as_duration
from ...schemas.manifest import EventSpec

_LEAST_TOLERANCE = 24 * HOUR
_STRAYS = 0.001
"""This share of the first and of the last events may have wrong times, such as one in 1970."""


def as_time(seconds: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=int(seconds))).isoformat() + "Z"


def fitted_tolerance(table: EventSpec, hours: np.ndarray, counts: np.ndarray, ahead: int) -> int:
    """A table that has been quiet for longer than it ever was in the fit is taken to be stale.

    `counts` has the events of each of the `hours`, which are in order. The last row's window
    reached so far `ahead` of the last event.
    """
    strays, before = int(counts.sum() * _STRAYS), np.cumsum(counts)
    inner = hours[(before > strays) & (before - counts < before[-1] - strays)]
    pause = (int(np.diff(inner).max(initial=0)) + 1) * HOUR
    at_the_end = -(-min(ahead, table.reach) // HOUR) * HOUR
    return max(pause, at_the_end, min(_LEAST_TOLERANCE, *table.spans))


def stale_rows(table: EventSpec, row_times: np.ndarray, last_event: int) -> np.ndarray:
    assert table.tolerance is not None
    return row_times - table.delay - last_event > table.tolerance


def stale_reason(table: EventSpec, row_time: int, last_event: int) -> str:
    longer = as_duration(-(-int(row_time - table.delay - last_event) // HOUR) * HOUR)
    in_python = f"tolerance={{{quoted(table.name)}: {quoted(longer)}}}"
    allowed = argument(f"--tolerance {table.name}={longer}", in_python)
    return (
        f"its window ends at {as_time(row_time - table.delay)}, but the last event in the table "
        f"for {quoted(table.name)} is at {as_time(last_event)}, and the tolerance is "
        f"{as_duration(table.tolerance or 0)}; bring the table up to date or, if nothing has "
        f"happened since, allow that with {allowed}"
    )


def late_start(table: EventSpec, first_row_time: int, first_event: int) -> str | None:
    """A warning, if the first rows' windows begin before the table, as they did not in the fit."""
    needed = max(first_row_time - table.delay - table.reach, table.starts_at or 0)
    if first_event - needed < (table.tolerance or 0):
        return None
    return (
        f"The table for {quoted(table.name)} starts at {as_time(first_event)}, and the first rows "
        f"look back to {as_time(needed)}, so their history is cut short. If there were earlier "
        "events, name a table that has them too."
    )
