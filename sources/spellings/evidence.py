"""What one file's cells say of their spellings."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...columns import dates
from ...columns.coerce import Cells
from ...schemas.job import ReadSettings
from ...schemas.spelling import EpochUnit, Spelling
from ...schemas.value_type import ValueType
from .clues import TYPED_EPOCHS, Clues, clues_in

MARKS, ORDERS = (".", ","), (dates.DAY_FIRST, dates.MONTH_FIRST)
# Between commas, a quoted 1,234 is a thousand; and only by semicolons may 1.234 be one.
_DOUBTS = {",": {dates.AMBIGUOUS}, ";": {dates.AMBIGUOUS, "either,", "either."}}
_OTHER_DOUBTS = {dates.AMBIGUOUS, "either,"}
_NO_CLUES = Clues()


@dataclass
class Evidence:
    file: str
    delimiter: str | None = None
    columns: dict[str, Clues] = field(default_factory=dict)
    total: dict[str, int] = field(default_factory=dict)
    """The counts of all columns."""

    def of(self, name: str) -> Clues:
        return self.columns.get(name, _NO_CLUES)

    def add(self, name: str, cells: Cells, kind: ValueType) -> None:
        self.note(name, clues_in(cells, kind, np.array([0, len(cells)]))[0])

    def note(self, name: str, clues: Clues) -> None:
        """It keeps `clues`, and may add to them."""
        for key, count in clues.counts.items():
            self.total[key] = self.total.get(key, 0) + count
        if (own := self.columns.setdefault(name, clues)) is not clues:
            own.add(clues)

    def leader(self, name: str, choices: tuple[str, str]) -> str | None:
        """The choice that most of the column's cells speak for, or else most of the file's."""
        return leader(self.of(name).counts, choices) or leader(self.total, choices)

    def doubt(self, name: str) -> bool:
        """Whether the column holds cells that can be read in two ways."""
        doubts = _DOUBTS.get(self.delimiter or ",", _OTHER_DOUBTS)
        return not doubts.isdisjoint(self.of(name).counts)

    def _gist(self) -> Hashable:
        """All that decisions depend on, but for the digits of epoch times."""
        columns = tuple(
            (
                name,
                leader(clues.counts, MARKS) or leader(clues.counts, ORDERS),
                self.doubt(name),
                TYPED_EPOCHS in clues.counts,
                clues.digits is None,
                clues.not_served is None,
            )
            for name, clues in self.columns.items()
        )
        occurring = frozenset(self.total.keys() & {*MARKS, *ORDERS})
        leaders = leader(self.total, MARKS), leader(self.total, ORDERS)
        return self.delimiter, columns, occurring, leaders


def shared(files: Iterable[Evidence]) -> list[Evidence]:
    """For files that must be read alike, the first one's evidence, with the digits of all."""
    firsts: dict[Hashable, Evidence] = {}
    result = []
    for file in files:
        result.append(first := firsts.setdefault(file._gist(), file))
        for name, clues in file.columns.items() if first is not file else ():
            if clues.digits:
                first.columns[name].add(Clues(digits=clues.digits))
    return result


def leader(counts: Mapping[str, int], choices: tuple[str, str]) -> str | None:
    first, second = counts.get(choices[0], 0), counts.get(choices[1], 0)
    return choices[second > first] if first or second else None


def has_decimal_mark(kind: ValueType) -> bool:
    """Of its file's choosing. In a list it is a point, as commas divide the items."""
    return kind.base in ("int", "float") and not kind.depth


def given_unit(name: str, settings: ReadSettings) -> EpochUnit | None:
    """A few new rows near 1970 would not tell their unit, so the fitted one holds."""
    return settings.source.epoch_unit_of(name) or settings.fitted.get(name, Spelling()).epoch_unit
