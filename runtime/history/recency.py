"""Whether a table of events covers the windows of some rows."""

import time
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from ...columns.times.epochs import EARLIEST
from ...schemas.errors import argument, quoted
from ...schemas.history.durations import HOUR, as_duration
from ...schemas.manifest import EventSpec
from ...schemas.spelling import UNIT_NAMES, Spelling
from ..batch import constant_reason
from ..ledger import BAD_EVENT
from ..typed_rows import Fault

_LEAST_TOLERANCE = 24 * HOUR
_EARLY_1970 = 10**7
_STRAYS = 0.001
"""This share of the first and of the last events may have wrong times, such as one in 1970."""


def as_time(seconds: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=int(seconds))).isoformat() + "Z"


def usual_quiet(table: EventSpec, hours: np.ndarray, counts: np.ndarray) -> int:
    """For how long a table that is up to date may have no event, by those of the fit.

    `counts` has the events of each of the `hours`, which are in order.
    """
    strays, before = int(counts.sum() * _STRAYS), np.cumsum(counts)
    inner = hours[(before > strays) & (before - counts < before[-1] - strays)]
    pause = max(1, int(np.diff(inner).max(initial=0))) * HOUR
    return max(2 * pause, min(_LEAST_TOLERANCE, *table.spans))


def fitted_tolerance(table: EventSpec, quiet: int, ahead: int) -> int:
    """The last row's window reached so far `ahead` of the last event, which is a pause too."""
    return max(quiet, _whole_hours(min(2 * ahead, table.reach)))


def _whole_hours(seconds: int) -> int:
    return -(-int(seconds) // HOUR) * HOUR


def last_event(table: EventSpec, times: np.ndarray) -> int:
    """Without a time in the future that follows a long pause, which would hide that it is stale."""
    is_past = times <= time.time()
    if is_past.all() or not is_past.any():
        return int(times.max(initial=EARLIEST))
    later = np.unique(np.append(times[~is_past], times[is_past].max()))
    is_apart = np.diff(later) > max(table.tolerance or 0, _LEAST_TOLERANCE)
    return int(later[np.append(is_apart, True).argmax()])


def misread_times(table: EventSpec, name: str, spelling: Spelling, times: pa.Array) -> Fault:
    """Seconds, in a column of a shorter unit, land in early 1970, and so outside every window."""
    unit, seconds = spelling.epoch_unit or "s", times.fill_null(0).to_numpy()
    is_unusual = unit != "s" and (table.starts_at or 0) > _EARLY_1970
    cause = f"it would be in early 1970, as the column is in epoch {UNIT_NAMES[unit]}"
    rows = is_unusual & (seconds > 0) & (seconds < _EARLY_1970)
    return Fault(rows, BAD_EVENT, name, constant_reason(f"{cause}; give it so, or in ISO 8601"))


def stale_rows(table: EventSpec, row_times: np.ndarray, last: int) -> np.ndarray:
    assert table.tolerance is not None
    return row_times - table.delay - last > table.tolerance


def stale_reason(table: EventSpec, row_time: int, last: int) -> str:
    longer = as_duration(_whole_hours(2 * (row_time - table.delay - last)))
    in_python = f"tolerance={{{quoted(table.name)}: {quoted(longer)}}}"
    allowed = argument(f"--tolerance {table.name}={longer}", in_python)
    return (
        f"its window ends at {as_time(row_time - table.delay)}, but the last event in the table "
        f"for {quoted(table.name)} is at {as_time(last)}, and the tolerance is "
        f"{as_duration(table.tolerance or 0)}; check the row's time, and bring the table up to "
        f"date or, if nothing has happened since, allow that with {allowed}"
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
