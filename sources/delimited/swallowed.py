"""Notices a quote that is text in a file that doesn't quote, and so makes one cell of many rows."""

import re

import numpy as np

from ...schemas.job import ReadSettings
from ...schemas.spelling import MISSING_WORDS
from ..base import Part, RowWarning
from .dialect import NUMBER, Dialect
from .quoting import Quotes

_EXAMINED = 100
_LEAST_LINES = 4
"""Where no number tells, as prose has a comma in each of a few lines by chance."""


def swallowed_rows(quotes: Quotes, part: Part, settings: ReadSettings) -> list[RowWarning]:
    dialect: Dialect = part.details
    if not quotes.any or len(dialect.names) == 1 or not len(breaks := quotes.breaks_inside()):
        return []
    records = quotes.records()
    rows = np.flatnonzero(records.occurrences(breaks))
    places = (records.origin(row, part.first_line) for row in rows[:_EXAMINED])
    lines = [line for line, raw in places if _are_rows(raw, dialect, settings)]
    if 2 * len(lines) <= min(len(rows), _EXAMINED):
        return []
    about = "with a quoted cell that spans lines, each of which looks like a row"
    fix = 'If quotes are ordinary text in this data, rows were lost: set source.quote: "".'
    count = len(rows) * len(lines) // min(len(rows), _EXAMINED)
    return [RowWarning(about, count, f"{part.file.name}:{lines[0]}", fix)]


def _are_rows(raw: str, dialect: Dialect, settings: ReadSettings) -> bool:
    syntax = dialect.syntax
    lines = [line.split(syntax.delimiter) for line in re.split(r"[\r\n]+", raw)]
    if any(len(cells) != len(dialect.names) for cells in lines):
        return False
    numbers = [
        cells[dialect.positions[name]].strip()
        for name, kind in settings.schema.items()
        if kind.base in ("int", "float") and not kind.depth
        for cells in lines
    ]
    if not all(NUMBER.fullmatch(cell) or cell in MISSING_WORDS for cell in numbers):
        return False
    return any(numbers) or syntax.delimiter != "," or len(lines) >= _LEAST_LINES
