"""The one unit, such as $ or %, that each column's numbers may be written with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from ...columns.units import PERCENT
from ...schemas.errors import DataError, printable, quoted
from ...schemas.manifest import ColumnSpec

FRACTIONS, LARGER = "bare fractions", "larger bare numbers"


@dataclass
class Units:
    """Those of the good rows. A fit keeps each column's one, and later takes no other."""

    found: dict[str, dict[str, str]] = field(default_factory=dict)
    """By column and unit, a place that has it. The bare numbers count as units here."""

    def note(self, name: str, unit: str, place: str) -> None:
        self.found.setdefault(name, {}).setdefault(unit, place)

    def add(self, later: Self) -> None:
        for name, places in later.found.items():
            self.found[name] = places | self.found.get(name, {})

    def _of(self, name: str) -> list[str]:
        return sorted(self.found.get(name, {}).keys() - {FRACTIONS, LARGER})

    def check(self) -> None:
        for name, places in self.found.items():
            units, column = self._of(name), f"column {quoted(name)}"
            if len(units) > 1:
                first, second = units[:2]
                problem = (
                    f"{places[first]}: {column} is in {first} here, and in {second} at "
                    f"{places[second]}, so its numbers can't be compared. Convert them to one "
                    "unit, or keep the rows of one with source.where."
                )
            elif units == [PERCENT] and FRACTIONS in places and LARGER not in places:
                problem = (
                    f"{places[PERCENT]}: {column} has a percent sign here, and in "
                    f"{places[FRACTIONS]} numbers up to 1 without it. 7.5% is read as 7.5, "
                    "and 0.075 as 0.075. Write them all in one way."
                )
            else:
                continue
            raise DataError(printable(problem))

    def kept_in(self, columns: Mapping[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        return dict(columns) | {
            name: replace(column, spelling=replace(column.spelling, unit=unit))
            for name, column in columns.items()
            for unit in self._of(name)
        }
