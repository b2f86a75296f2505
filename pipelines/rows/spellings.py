"""Detects how a file writes its numbers and dates, and refuses to guess where it can't tell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import dates, epochs, numbers
from ...columns.arrays import combine_chunks, leaves
from ...columns.coerce import Cells, as_written, listed_numbers
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings
from ...schemas.spelling import EpochUnit, Spelling
from ...schemas.value_type import ValueType
from ..sources.base import Part
from ..sources.registry import formats

_FIRST_ROWS = 2000
_TYPED_EPOCHS = "typed epochs"
_EXAMPLES = {
    "either,": r"^[-+]?\d{1,3},\d{3}$",
    "either.": r"^[-+]?\d{1,3}\.\d{3}$",
    dates.AMBIGUOUS: r"^\d\d?[-/]\d\d?[-/]\d",
}
MARKS, ORDERS = (".", ","), (dates.DAY_FIRST, dates.MONTH_FIRST)


@dataclass
class Evidence:
    """What one file's cells say, by column."""

    file: str
    delimiter: str | None = None
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    examples: dict[str, str] = field(default_factory=dict)
    """An ambiguous cell of each column that has one."""
    digits: dict[str, Counter[int]] = field(default_factory=dict)
    """For each column with epoch times, how many have each number of digits."""
    not_served: dict[str, str] = field(default_factory=dict)
    """A date of each column that has one in a spelling that serve_text doesn't take."""
    _total: Counter[str] = field(default_factory=Counter)

    def total(self) -> Counter[str]:
        return self._total

    def add(self, name: str, cells: Cells, kind: ValueType) -> None:
        if isinstance(cells, pa.Array | pa.ChunkedArray) and not (
            kind.depth or _is_text(cells.type)
        ):
            self.counts.setdefault(name, Counter())["typed"] += len(cells) - cells.null_count
            return
        text = _items(as_written(cells, kind))
        found = (
            dates.order_evidence(text)
            if kind.base == "timestamp"
            else numbers.decimal_evidence(text)
        )
        self.counts.setdefault(name, Counter()).update(found, cells=len(text))
        self._total += found
        for doubt in found.keys() & _EXAMPLES.keys():
            like = text.filter(
                pc.match_substring_regex(pc.utf8_trim_whitespace(text), _EXAMPLES[doubt])
            )
            self.examples.setdefault(name, str(like[0]) if len(like) else "")

    def add_times(self, name: str, cells: Cells, kind: ValueType, listed: tuple[str, ...]) -> None:
        if isinstance(cells, pa.Array | pa.ChunkedArray) and _are_numbers(_items(cells[:0]).type):
            found = _items(cells)
            self.counts[name][_TYPED_EPOCHS] += len(found)
        else:
            text = pc.utf8_trim_whitespace(_items(as_written(cells, kind)))
            text = text.filter(pc.invert(pc.is_in(text, pa.array(listed, text.type))))
            others = text.filter(~dates.are_served(text))[:_FIRST_ROWS]
            for order in (True, False):
                are_dates = dates.parse_timestamps(others, Spelling(day_first=order)).is_valid()
                for example in others.filter(are_dates)[:1].tolist():
                    self.not_served.setdefault(name, example)
            found = text.filter(epochs.are_epochs(text, False))
        values = found.cast(pa.float64(), safe=False).to_numpy()
        if len(values := values[~np.isin(values, listed_numbers(listed))]):
            self.digits.setdefault(name, Counter()).update(epochs.digit_counts(values))

    def leader(self, name: str, choices: Iterable[str]) -> str | None:
        """The choice that most of the column's cells speak for, or else most of the file's."""
        return _leader(self.counts.get(name, Counter()), choices) or _leader(self._total, choices)

    def doubt(self, name: str) -> bool:
        """Whether the column holds cells that can be read in two ways."""
        counts = self.counts.get(name, Counter())
        # Between commas, a quoted 1,234 is a thousand; and only by semicolons may 1.234 be one.
        by_delimiter = {",": [], ";": ["either,", "either."]}
        doubts = [dates.AMBIGUOUS, *by_delimiter.get(self.delimiter or ",", ["either,"])]
        return any(counts[doubt] for doubt in doubts)


def _are_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _is_text(kind: pa.DataType) -> bool:
    return not (_are_numbers(kind) or pa.types.is_temporal(kind))


def _are_times(cells: Cells) -> bool:
    return isinstance(cells, pa.Array | pa.ChunkedArray) and pa.types.is_temporal(cells.type)


def _items(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return leaves(combine_chunks(array)).drop_null()


def gather(parts: Sequence[Part], settings: ReadSettings, delimiter: str | None) -> Evidence:
    """Looks at the first rows, and on through the file only while a question stays open."""
    evidence = Evidence(parts[0].file.name if parts else "", delimiter)
    for index, part in enumerate([*parts[:1], *parts]):
        names = _open_questions(evidence, part, settings, is_first=not index)
        names = [name for name in names if name not in part.supplied]
        if not names:
            continue
        narrowed = settings.with_schema({name: settings.schema[name] for name in names})
        reader = formats()[part.file.format]
        for rows in reader.read(reader.first_rows(part) if not index else part, narrowed):
            for name in names:
                cells = rows.columns[name][: None if index else _FIRST_ROWS]
                kind = settings.schema[name]
                evidence.add(name, cells, kind)
                if kind.base == "timestamp" and not _are_times(cells):
                    evidence.add_times(name, cells, kind, settings.source.missing_values)
            if not index:
                break
    return evidence


def _open_questions(
    evidence: Evidence, part: Part, settings: ReadSettings, is_first: bool
) -> list[str]:
    total, names = evidence.total(), []
    marks = {",": b"", ";": b".,"}.get(evidence.delimiter or ",", b",")
    may_differ = is_first or any(mark in part.marks for mark in marks)
    for name, kind in settings.schema.items():
        counts = evidence.counts.get(name, Counter())
        if kind.base == "timestamp":
            has_order = settings.source.day_first is not None or _leader(counts, ORDERS)
            digits = evidence.digits.get(name)
            has_unit = (
                digits is None or _given_unit(name, settings) or epochs.is_beyond_doubt(digits)
            )
            has_cells = counts["cells"] or counts["typed"]
            if not (has_cells and has_unit and (has_order or not evidence.doubt(name))):
                names.append(name)
        elif _has_decimal_mark(kind) and formats()[part.file.format].has_text_numbers:
            is_open = may_differ or (bool(counts["either,"]) and kind.base == "float")
            if settings.source.decimal is None and is_open and not _leader(total, MARKS):
                names.append(name)
    return names


def _has_decimal_mark(kind: ValueType) -> bool:
    """Of its file's choosing. In a list it is a point, as commas divide the items."""
    return kind.base in ("int", "float") and not kind.depth


def _leader(counts: Counter[str], choices: Iterable[str]) -> str | None:
    best = max(choices, key=counts.__getitem__)
    return best if counts[best] else None


def _given_unit(name: str, settings: ReadSettings) -> EpochUnit | None:
    """A few new rows near 1970 would not tell their unit, so the fitted one holds."""
    return settings.source.epoch_unit_of(name) or settings.fitted.get(name, Spelling()).epoch_unit


def in_every_file(files: Sequence[Evidence], settings: ReadSettings) -> dict[str, Spelling]:
    """What a column has just one of, as a request doesn't say which file it is like."""
    source, spellings = settings.source, {}
    trim = any(file.delimiter for file in files) if source.trim is None else source.trim
    for name, kind in settings.schema.items():
        spelling = Spelling(missing_values=source.missing_values, trim=trim and kind.is_text)
        if fitted := settings.fitted.get(name):
            listed = tuple(dict.fromkeys(fitted.missing_values + source.missing_values))
            spelling = replace(fitted, decimal=".", day_first=None, missing_values=listed)
        if kind.base == "timestamp":
            digits = [file.digits[name] for file in files if name in file.digits]
            found = epochs.unit_of(sum(digits, Counter())) if digits else None
            is_typed = any(file.counts.get(name, Counter())[_TYPED_EPOCHS] for file in files)
            spelling = replace(
                spelling,
                epoch_unit=_given_unit(name, settings) or found,
                latest_year=source.latest_year or spelling.latest_year,
                epochs_only=bool(spelling.epochs_only or is_typed or source.epoch_unit_of(name)),
            )
        spellings[name] = spelling
    return spellings


def decide(
    evidence: Evidence, everywhere: Counter[str], settings: ReadSettings
) -> dict[str, dict[str, Any]]:
    """By column, the decimal mark or the order of dates that one file is known to have.

    A column's own cells decide, or else its file's, or else the other files' if they agree, or
    else the data that was fitted on.
    """
    decided: dict[str, dict[str, Any]] = {}
    for name, kind in settings.schema.items():
        is_date, fitted = kind.base == "timestamp", settings.fitted.get(name, Spelling())
        if not is_date and not (evidence.delimiter and _has_decimal_mark(kind)):
            continue
        key, choices = ("day_first", ORDERS) if is_date else ("decimal", MARKS)
        value = getattr(settings.source, key)
        found = evidence.leader(name, choices)
        if value is None and not found and evidence.doubt(name):
            if not all(everywhere[choice] for choice in choices):
                found = _leader(everywhere, choices)
            if not found and getattr(fitted, key) != getattr(Spelling, key):
                value = getattr(fitted, key)
            elif not found:
                _refuse(evidence, name, is_date)
        if value is None and found:
            value = found == dates.DAY_FIRST if is_date else found
        if value is not None:
            decided[name] = {key: value}
    return decided


def of_column(
    name: str, spelling: Spelling, files: Sequence[tuple[Evidence, dict[str, dict[str, Any]]]]
) -> tuple[Spelling, str | None]:
    """How a request writes the column; and a cell of the files that serve_text doesn't take."""
    ways = {way for _, decided in files for way in decided.get(name, {}).items()}
    examples = [evidence.not_served[name] for evidence, _ in files if name in evidence.not_served]
    if len(ways) == 1:
        spelling = replace(spelling, **dict(ways))
    elif ("decimal", ",") in ways:
        examples.append("1,5")
    return spelling, next(iter(examples), None)


def _refuse(evidence: Evidence, name: str, is_date: bool) -> NoReturn:
    start = f"{evidence.file}: column {quoted(name)}: nothing in the file tells whether"
    example = quoted(evidence.examples[name])
    if is_date:
        raise DataError(
            f"{start} the ambiguous date {example} has the day or the month first. "
            "Set source.day_first to true or false."
        )
    raise DataError(
        f"{start} the ambiguous number {example} has a decimal mark or a thousands separator. "
        'Set source.decimal to "," or ".".'
    )
