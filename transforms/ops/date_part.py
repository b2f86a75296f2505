"""Parts of a timestamp, in a time zone that the graph holds as a table of its changes of offset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...columns.times.dates import DAYS_FROM_MARCH_0000
from ...columns.times.zones import DAYS_IN_400_YEARS, changes_of, offsets_at
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Op, WrongInput
from ...schemas.options import option
from ...schemas.settings import Source, Splits, zone_named
from ...schemas.value_type import ValueType
from ...storage.location import Location
from ..fitted import Fitted, array_asset
from ..values import Values

_CARDINALITIES = {
    "minute": 60,
    "hour": 24,
    "weekday": 7,
    "day": 32,
    "day_of_year": 367,
    "month": 13,
}


@dataclass(frozen=True)
class DatePart(Op):
    """A part of a time. Monday is weekday 0; days and months start at 1."""

    name = "date_part"
    works_by_item = True
    shorthand = "part"
    makes_ids = "codes"
    refit_keeps_meaning = True
    part: Literal["minute", "hour", "weekday", "day", "day_of_year", "month", "year"]
    timezone: str | None = option(None, "An IANA name, by default source.timezone, or UTC.")

    def result(self, given: ValueType) -> ValueType:
        if given.base != "timestamp":
            raise WrongInput("a timestamp", "Put it first in the chain.", "timestamp")
        if self.timezone is not None:
            zone_named(self.timezone)
        return given.with_base("int", optional=given.optional, ids=self.part != "year")

    def for_job(self, given: ValueType, source: Source, splits: Splits) -> Op:
        return replace(self, timezone=self.timezone or source.timezone)

    def zone(self) -> str | None:
        return self.timezone if self.timezone and changes_of(self.timezone)[1].any() else None

    def known_values(self, earlier: Fitted | None, locate: Callable[[str], Location]) -> Any:
        return changes_of(self.timezone) if self.timezone else None

    def fit_with(self, summary: None, known: np.ndarray) -> dict[str, Any]:
        return {"changes_of_offset": known.shape[1] - 1, "table": array_asset(known)}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        seconds = x.flat
        if self.timezone:
            seconds += offsets_at(seconds, fitted.array("table"), tf)
        return x.with_flat(
            self._of(seconds), missing=x.missing, cardinality=_CARDINALITIES.get(self.part)
        )

    def _of(self, seconds: Tensor) -> Tensor:
        if self.part == "minute":
            return seconds // 60 % 60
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
        if self.part == "day_of_year":
            is_leap = (year % 4 == 0) & ((year % 100 != 0) | (year == 0))
            in_january = in_year - 305  # 1 January is day 306 from March
            return tf.where(in_january > 0, in_january, in_year + 60 + tf.cast(is_leap, tf.int64))
        from_march = (5 * in_year + 2) // 153
        if self.part == "day":
            return in_year - (153 * from_march + 2) // 5 + 1
        if self.part == "month":
            return (from_march + 2) % 12 + 1
        return era * 400 + year + from_march // 10
