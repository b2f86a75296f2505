"""Parts of a timestamp."""

from dataclasses import dataclass
from typing import Literal

from ...columns.dates import DAYS_FROM_MARCH_0000
from ...schemas.op import Op, WrongInput
from ...schemas.value_type import ValueType
from ..fitted import Fitted
from ..lazy import Tensor
from ..values import Values

_CARDINALITIES = {"hour": 24, "weekday": 7, "day": 32, "month": 13, "year": None}
_DAYS_IN_400_YEARS = 146_097


@dataclass(frozen=True)
class DatePart(Op):
    """In UTC: hour 0..23, weekday 0..6 from Monday, day 1..31, month 1..12, or the year."""

    name = "date_part"
    shorthand = "part"
    makes_ids = "codes"
    part: Literal["hour", "weekday", "day", "month", "year"]

    def result(self, given: ValueType) -> ValueType:
        if given.base != "timestamp":
            raise WrongInput("a timestamp", "Put it first in the chain.", "timestamp")
        return given.with_base("int", optional=given.optional, ids=self.part != "year")

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return x.with_flat(
            self._of(x.flat), missing=x.missing, cardinality=_CARDINALITIES[self.part]
        )

    def _of(self, seconds: Tensor) -> Tensor:
        if self.part == "hour":
            return seconds // 3600 % 24
        days = seconds // 86_400
        if self.part == "weekday":
            return (days + 3) % 7  # 1 January 1970 was a Thursday
        # In years that start in March, the leap day comes last and the months follow a pattern.
        days += DAYS_FROM_MARCH_0000
        era, in_era = days // _DAYS_IN_400_YEARS, days % _DAYS_IN_400_YEARS
        year = (in_era - in_era // 1460 + in_era // 36_524 - in_era // 146_096) // 365
        in_year = in_era - (365 * year + year // 4 - year // 100)
        from_march = (5 * in_year + 2) // 153
        if self.part == "day":
            return in_year - (153 * from_march + 2) // 5 + 1
        if self.part == "month":
            return (from_march + 2) % 12 + 1
        return era * 400 + year + from_march // 10
