"""What files' cells say of their spellings, and so how each file is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import numbers
from ...columns.arrays import combine_chunks, is_list, leaves, list_parts, to_bool_array
from ...columns.coerce import Cells, as_written
from ...columns.times import dates, epochs
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings
from ...schemas.spelling import ANY_UNIT, EpochUnit, Spelling
from ...schemas.value_type import ValueType

FIRST_ROWS = 2000
CELLS, TYPED_EPOCHS = "cells", "typed epochs"
_AMBIGUOUS = ("either,", "either.", dates.AMBIGUOUS)


@dataclass(slots=True)
class Clues:
    """From some cells of one column."""

    counts: dict[str, int] = field(default_factory=dict)
    """Of the cells that speak for each spelling, of the ambiguous ones, and of all. None is 0."""
    example: str | None = None
    """An ambiguous cell."""
    digits: Counter[int] | None = None
    """How many epoch times have each number of digits."""
    not_served: str | None = None
    """A date in a spelling that serve_text doesn't take."""

    def add(self, later: Clues) -> None:
        for key, count in later.counts.items():
            self.counts[key] = self.counts.get(key, 0) + count
        self.example = self.example or later.example
        self.not_served = self.not_served or later.not_served
        if later.digits is not None:
            self.digits = (self.digits or Counter()) + later.digits


@dataclass(frozen=True)
class _Items:
    """The values that some files have in a column, end to end."""

    values: pa.Array
    bounds: np.ndarray

    @classmethod
    def of(cls, cells: pa.Array | pa.ChunkedArray, bounds: np.ndarray) -> _Items:
        array = combine_chunks(cells)
        while is_list(array.type):
            offsets, array = list_parts(array)
            bounds = offsets[bounds]
        return cls(array, bounds).where(to_bool_array(array.is_valid()))

    def where(self, mask: np.ndarray) -> _Items:
        if mask.all():
            return self
        return _Items(self.values.filter(mask), np.searchsorted(np.flatnonzero(mask), self.bounds))

    def firsts(self, positions: np.ndarray) -> Iterator[tuple[int, str]]:
        """Each file that has any of these sorted positions, and its value at the first."""
        starts = np.searchsorted(positions, self.bounds)
        files = np.flatnonzero(np.diff(starts))
        values = self.values.take(positions[starts[files]])
        return zip(files.tolist(), values.tolist(), strict=True)


def are_among_first(bounds: np.ndarray) -> np.ndarray:
    """For items that lie between these bounds, whether each is among the first of its stretch."""
    return np.arange(bounds[-1]) < np.repeat(bounds[:-1] + FIRST_ROWS, np.diff(bounds))


def clues_in(cells: Cells, kind: ValueType, bounds: np.ndarray) -> list[Clues]:
    """For each file. `bounds` has the first row of each, and then the number of rows."""
    found = [Clues() for _ in bounds[1:]]
    if isinstance(cells, pa.Array | pa.ChunkedArray) and not (kind.depth or _is_text(cells.type)):
        _count(found, CELLS, _Items.of(cells, bounds).bounds)
        return found
    text = _Items.of(as_written(cells, kind), bounds)
    _count(found, CELLS, text.bounds)
    look = dates.order_evidence if kind.base == "timestamp" else numbers.decimal_evidence
    for key, positions in look(text.values).items():
        _count(found, key, np.searchsorted(positions, text.bounds))
        for file, example in text.firsts(positions) if key in _AMBIGUOUS else ():
            found[file].example = found[file].example or example
    return found


def add_time_clues(
    found: list[Clues], cells: Cells, kind: ValueType, bounds: np.ndarray, listed: tuple[str, ...]
) -> None:
    """Of epoch times, and of dates that serve_text doesn't take. `listed` are missing values."""
    is_arrow = isinstance(cells, pa.Array | pa.ChunkedArray)
    if is_arrow and pa.types.is_temporal(cells.type):  # type: ignore[union-attr]
        return
    if is_arrow and _are_numbers(leaves(combine_chunks(cells[:0])).type):
        times = _Items.of(cells, bounds)
        rows = np.diff(times.bounds)
        times = times.where(~epochs.look_alike(times.values.to_numpy()))
        for file in np.flatnonzero(2 * np.diff(times.bounds) > rows).tolist():  # not mostly dates
            found[file].counts[TYPED_EPOCHS] = 1
    else:
        text = _Items.of(as_written(cells, kind), bounds)
        text = _Items(pc.utf8_trim_whitespace(text.values), text.bounds)
        text = text.where(~to_bool_array(pc.is_in(text.values, pa.array(listed, text.values.type))))
        others = text.where(~dates.are_served(text.values))
        others = others.where(are_among_first(others.bounds))
        for order in (True, False):
            parsed = dates.parse_timestamps(others.values, Spelling(day_first=order))
            for file, example in others.firsts(np.flatnonzero(to_bool_array(parsed.is_valid()))):
                found[file].not_served = found[file].not_served or example
        times = text.where(epochs.are_epochs(text.values, False))
    times = _Items(times.values.cast(pa.float64(), safe=False), times.bounds)
    times = times.where(~np.isin(times.values.to_numpy(), numbers.listed_numbers(listed)))
    values, starts = times.values.to_numpy(), times.bounds
    for file in np.flatnonzero(np.diff(starts)).tolist():
        found[file].digits = epochs.digit_counts(values[starts[file] : starts[file + 1]])


def _count(found: list[Clues], key: str, bounds: np.ndarray) -> None:
    for clues, count in zip(found, np.diff(bounds).tolist(), strict=True):
        if count:
            clues.counts[key] = count


def _are_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _is_text(kind: pa.DataType) -> bool:
    return not (_are_numbers(kind) or pa.types.is_temporal(kind))


MARKS, ORDERS = (".", ","), (dates.DAY_FIRST, dates.MONTH_FIRST)
# Between commas, a quoted 1,234 is a thousand; and only by semicolons may 1.234 be one.
_ALWAYS = {dates.AMBIGUOUS, numbers.EITHER_PRICE}
_DOUBTS = {",": _ALWAYS, ";": {*_ALWAYS, "either,", "either."}}
_OTHER_DOUBTS = {*_ALWAYS, "either,"}
_NO_CLUES = Clues()
_CLEAR_LEAD = 10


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

    def clear_leader(self, name: str, choices: tuple[str, str]) -> str | None:
        """The leader, if so many cells speak for it that they can't be strays."""
        own = self.of(name).counts
        counts = own if leader(own, choices) else self.total
        fewer, more = sorted(counts.get(choice, 0) for choice in choices)
        return leader(counts, choices) if more >= _CLEAR_LEAD * (fewer + 1) else None

    def is_ambiguous(self, name: str) -> bool:
        """Whether the column holds cells that can be read in two ways."""
        doubts = _DOUBTS.get(self.delimiter or ",", _OTHER_DOUBTS)
        return not doubts.isdisjoint(self.of(name).counts)

    def _gist(self) -> Hashable:
        """All that decisions depend on, but for the digits of epoch times."""
        columns = tuple(
            (
                name,
                leader(clues.counts, MARKS) or leader(clues.counts, ORDERS),
                self.clear_leader(name, MARKS) or self.clear_leader(name, ORDERS),
                self.is_ambiguous(name),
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


def in_every_file(files: Sequence[Evidence], settings: ReadSettings) -> dict[str, Spelling]:
    """What a column has just one of, as a request doesn't say which file it is like."""
    source, spellings = settings.source, {}
    trim = any(file.delimiter for file in files) if source.trim is None else source.trim
    for name, kind in settings.schema.items():
        spelling = Spelling(
            missing_values=source.missing_values,
            trim=trim and kind.is_text,
            needs_list=name in settings.label_lists,
            unit=ANY_UNIT * has_decimal_mark(kind),
        )
        if fitted := settings.fitted.get(name):
            listed = tuple(dict.fromkeys(fitted.missing_values + source.missing_values))
            spelling = replace(fitted, decimal=".", day_first=None, missing_values=listed)
        if kind.base == "timestamp":
            digits = [own for file in files if (own := file.of(name).digits) is not None]
            found = epochs.unit_of(sum(digits, Counter())) if digits else None
            is_typed = not fitted and any(TYPED_EPOCHS in file.of(name).counts for file in files)
            spelling = replace(
                spelling,
                epoch_unit=given_unit(name, settings) or found,
                timezone=source.timezone,
                latest_year=source.latest_year or spelling.latest_year,
                epochs_only=bool(spelling.epochs_only or is_typed or source.epoch_unit_of(name)),
            )
        spellings[name] = spelling
    return spellings


def decide(
    evidence: Evidence, everywhere: Counter[str], settings: ReadSettings
) -> dict[str, dict[str, Any]]:
    """By column, the decimal mark or the order of dates that one file is known to have.

    A column's own cells decide, or else its file's, or else the other files' if they agree.
    New data is read as the fitted data was, unless a whole file is clearly written otherwise.
    """
    decided: dict[str, dict[str, Any]] = {}
    for name, kind in settings.schema.items():
        if not ((is_date := kind.base == "timestamp") or has_decimal_mark(kind)):
            continue
        key, choices = ("day_first", ORDERS) if is_date else ("decimal", MARKS)
        fitted = getattr(settings.fitted.get(name), key, None)
        if not (is_date or evidence.delimiter or fitted == ","):
            continue
        value, found = getattr(settings.source, key), None
        if value is None and fitted is not None:
            value, found = fitted, evidence.clear_leader(name, choices)
        elif value is None:
            found = _detected(evidence, name, choices, everywhere)
        if found:
            value = found == dates.DAY_FIRST if is_date else found
        if value is not None:
            decided[name] = {key: value}
    return decided


def _detected(
    evidence: Evidence, name: str, choices: tuple[str, str], everywhere: Counter[str]
) -> str | None:
    found = evidence.leader(name, choices)
    if found or not evidence.is_ambiguous(name):
        return found
    if not all(everywhere[choice] for choice in choices):
        found = leader(everywhere, choices)
    return found or _refuse(evidence, name, choices is ORDERS)


def of_column(
    name: str, spelling: Spelling, files: Sequence[tuple[Evidence, dict[str, dict[str, Any]]]]
) -> tuple[Spelling, str | None]:
    """How a request writes the column; and a cell of the files that serve_text doesn't take."""
    ways = {way for _, decided in files for way in decided.get(name, {}).items()}
    examples = [cell for evidence, _ in files if (cell := evidence.of(name).not_served)]
    if spelling.unit == ANY_UNIT:  # only a pass over all rows tells it
        spelling = replace(spelling, unit="")
    if len(ways) == 1:
        spelling = replace(spelling, **dict(ways))
    elif ("decimal", ",") in ways:
        examples.append("1,5")
    return spelling, next(iter(examples), None)


def _refuse(evidence: Evidence, name: str, is_date: bool) -> NoReturn:
    start = f"{evidence.file}: column {quoted(name)}: nothing in the file tells whether"
    example = quoted(evidence.of(name).example)
    if is_date:
        raise DataError(
            f"{start} the ambiguous date {example} has the day or the month first. "
            "Set source.day_first to true or false."
        )
    raise DataError(
        f"{start} the ambiguous number {example} has a decimal mark or a thousands separator. "
        'Set source.decimal to "," or ".".'
    )
