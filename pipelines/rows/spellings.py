"""Detects how a file writes its numbers and dates, and refuses to guess where it can't tell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...columns import dates, numbers
from ...columns.arrays import is_list
from ...columns.coerce import Cells, Spelling, coerce
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings
from ...schemas.value_type import ValueType
from ..sources.base import Part
from ..sources.registry import formats

_FIRST_ROWS = 2000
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
    _total: Counter[str] = field(default_factory=Counter)

    def total(self) -> Counter[str]:
        return self._total

    def add(self, name: str, cells: Cells, kind: ValueType) -> None:
        if isinstance(cells, pa.Array | pa.ChunkedArray) and not (
            kind.depth or _is_text(cells.type)
        ):
            self.counts.setdefault(name, Counter())["typed"] += 1
            return
        text = coerce(cells, ValueType("string", depth=kind.depth), Spelling())[0]
        while is_list(text.type):
            text = text.flatten()
        text = text.drop_null()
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


def _is_text(kind: pa.DataType) -> bool:
    return not (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)
    )


def gather(parts: Sequence[Part], settings: ReadSettings, delimiter: str | None) -> Evidence:
    """Looks at the first rows, and on through the file only while a question stays open."""
    evidence = Evidence(parts[0].file.name if parts else "", delimiter)
    for index, part in enumerate([*parts[:1], *parts]):
        names = _open_questions(evidence, part, settings, is_first=not index)
        if not names:
            continue
        narrowed = settings.with_schema({name: settings.schema[name] for name in names})
        reader = formats()[part.file.format]
        for rows in reader.read(reader.first_rows(part) if not index else part, narrowed):
            for name in names:
                evidence.add(
                    name,
                    rows.columns[name][: None if index else _FIRST_ROWS],
                    settings.schema[name],
                )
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
        if kind.base == "timestamp" and settings.source.day_first is None:
            is_open = evidence.doubt(name) or not (counts["cells"] or counts["typed"])
            if is_open and not _leader(counts, ORDERS):
                names.append(name)
        elif kind.base in ("int", "float") and formats()[part.file.format].has_text_numbers:
            is_open = may_differ or (bool(counts["either,"]) and kind.base == "float")
            if settings.source.decimal is None and is_open and not _leader(total, MARKS):
                names.append(name)
    return names


def _leader(counts: Counter[str], choices: Iterable[str]) -> str | None:
    best = max(choices, key=counts.__getitem__)
    return best if counts[best] else None


def decide(
    evidence: Evidence, everywhere: Counter[str], settings: ReadSettings, detected: dict[str, Any]
) -> dict[str, Spelling]:
    """A column's own cells decide, or else its file's, or else the other files' if they agree."""
    spellings = {}
    for name, kind in settings.schema.items():
        is_date = kind.base == "timestamp"
        choices = ORDERS if is_date else MARKS
        agreed = _leader(everywhere, choices) if not all(everywhere[c] for c in choices) else None
        is_set = (
            settings.source.day_first is not None
            if is_date
            else settings.source.decimal is not None
        )
        found = None if is_set else evidence.leader(name, choices)
        if not found and not is_set and evidence.doubt(name):
            found = agreed or _refuse(evidence, name, is_date)
        spelling = Spelling(missing_values=settings.source.missing_values)
        if is_date:
            day_first = settings.source.day_first if found is None else found == dates.DAY_FIRST
            spelling = replace(spelling, day_first=day_first)
            if found:
                detected["day_first"] = day_first
        elif evidence.delimiter is not None and kind.base in ("int", "float"):
            spelling = replace(spelling, decimal=settings.source.decimal or found or ".")
            if spelling.decimal == ",":
                detected["decimal"] = ","
        spellings[name] = spelling
    return spellings


def _refuse(evidence: Evidence, name: str, is_date: bool) -> str:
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
