"""Parts of a timestamp, in a time zone that the graph holds as a table of its changes of offset."""

import bisect
import functools
import itertools
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import numpy as np

from ...columns.dates import DAYS_FROM_MARCH_0000
from ...schemas.errors import InvalidSetting, quoted, suggestion
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Op, WrongInput
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...storage.location import Location
from ..fitted import Fitted, array_asset
from ..values import Values

DAYS_IN_400_YEARS = 146_097
_DAY = 86_400
_FIRST, _RULES_ONLY = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1840, 2100))
"""No zone changed before the first. From the second on, its changes repeat with the calendar."""
_CYCLE = DAYS_IN_400_YEARS * _DAY
_STRIDE = 3 * _DAY
"""No offset has lasted for less."""
_CARDINALITIES = {"hour": 24, "weekday": 7, "day": 32, "month": 13, "year": None}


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


@dataclass(frozen=True)
class DatePart(Op):
    """Hour 0..23, weekday 0..6 from Monday, day 1..31, month 1..12, or the year."""

    name = "date_part"
    shorthand = "part"
    makes_ids = "codes"
    refit_keeps_meaning = True
    part: Literal["hour", "weekday", "day", "month", "year"]
    timezone: str | None = option(None, "An IANA name, such as America/Chicago; by default UTC.")

    def result(self, given: ValueType) -> ValueType:
        if given.base != "timestamp":
            raise WrongInput("a timestamp", "Put it first in the chain.", "timestamp")
        if self.timezone is not None:
            check_name(self.timezone)
        return given.with_base("int", optional=given.optional, ids=self.part != "year")

    def known_values(self, earlier: Fitted | None, locate: Callable[[str], Location]) -> Any:
        return changes_of(self.timezone) if self.timezone else None

    def fit_with(self, summary: None, known: np.ndarray) -> dict[str, Any]:
        return {"changes_of_offset": known.shape[1] - 1, "table": array_asset(known)}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        seconds = x.flat
        if self.timezone:
            seconds = local_seconds(seconds, fitted.array("table"))
        return x.with_flat(
            self._of(seconds), missing=x.missing, cardinality=_CARDINALITIES[self.part]
        )

    def _of(self, seconds: Tensor) -> Tensor:
        if self.part == "hour":
            return seconds // 3600 % 24
        days = seconds // 86_400
        if self.part == "weekday":
            return (days + 3) % 7  # 1 January 1970 was a Thursday
        # In years that start in March, the leap day comes last and the months follow a pattern.
        days += DAYS_FROM_MARCH_0000
        era, in_era = days // DAYS_IN_400_YEARS, days % DAYS_IN_400_YEARS
        year = (in_era - in_era // 1460 + in_era // 36_524 - in_era // 146_096) // 365
        in_year = in_era - (365 * year + year // 4 - year // 100)
        from_march = (5 * in_year + 2) // 153
        if self.part == "day":
            return in_year - (153 * from_march + 2) // 5 + 1
        if self.part == "month":
            return (from_march + 2) % 12 + 1
        return era * 400 + year + from_march // 10
