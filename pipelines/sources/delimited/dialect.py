"""Finds a CSV file's delimiter and header."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ....schemas.errors import DataError
from ....schemas.job import ReadSettings
from ..base import Planner, SourceFile, check_column_count, extension_of, folded
from ..common.lines import TextFile, first_lines
from .quoting import ESCAPE_FIX, Quotes, Syntax

DELIMITERS = ",\t;|"
_SEARCHED_LINES = 50
NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    names: tuple[str, ...]
    positions: dict[str, int]
    """Of the schema's columns."""


@dataclass(frozen=True)
class _Row:
    syntax: Syntax
    cells: list[str]
    line: int
    end_line: int


def detect(text: TextFile, file: SourceFile, planner: Planner) -> Dialect | None:
    """Moves `text` past the header. None if the file has no text at all."""
    settings, source = planner.settings, planner.settings.source
    text.skip_lines(source.skip_rows or 0)
    head = text.head()
    lines = [line.decode(errors="replace") for line in first_lines(head, _SEARCHED_LINES)]
    if not "".join(lines).strip():
        return None
    usual = "\t" if extension_of(file.name) in ("tsv", "tab") else ","
    delimiters = source.delimiter or dict.fromkeys(usual + DELIMITERS)
    trim = source.trim is not False
    tables = [
        list(_rows(lines, Syntax(d, source.quote, trim, source.escape or ""))) for d in delimiters
    ]
    if source.column_names:
        fitting = max(
            tables, key=lambda t: sum(len(r.cells) == len(source.column_names) for r in t)
        )
        header = _Row(fitting[0].syntax, list(source.column_names), 0, 0)
    else:
        header = (
            _header_with(settings, tables) if settings.schema else _likely_header(tables, planner)
        )
    place = f"{file.name}:{text.line + header.line}"
    check_column_count(len(header.cells), place, settings)
    if "\0" in "".join(header.cells):
        raise DataError(
            f"{place}: this is not delimited text. Set source.format or source.encoding."
        )
    hint = ""
    if not "".join(header.cells).isascii():
        hint += " If the header looks garbled, set source.encoding to the file's own."
    if not any(folded(name) in map(folded, header.cells) for name in settings.schema):
        hint += " If the file has no header, set source.header: false and column_names."
    positions = planner.find_columns(header.cells, place, hint)
    planner.detected["delimiter"] = header.syntax.delimiter
    if header.line:
        planner.detected["header_line"] = text.line + header.line
    text.skip_lines(header.end_line)
    syntax = _with_escapes_settled(header.syntax, head, file, planner)
    return Dialect(syntax, tuple(header.cells), positions)


def _with_escapes_settled(
    syntax: Syntax, head: bytes, file: SourceFile, planner: Planner
) -> Syntax:
    """Spark leaves C:\\temp as it is outside quotes. Other writers escape each backslash."""
    if syntax.escape:
        return replace(syntax, escapes_unquoted=not Quotes(head, syntax).has_plain_escapes)
    if syntax.quote and syntax.escape_hint(head) and planner.settings.source.escape is None:
        planner.warnings.append(
            f"{file.name}: it has quotes with a backslash before them, which is read as text; "
            f'{ESCAPE_FIX}. If backslashes are text here, set source.escape: "".'
        )
    return syntax


def is_regular(head: bytes) -> bool:
    """Whether some delimiter cuts nearly all of the first lines into as many cells."""
    lines = [line.decode(errors="replace") for line in first_lines(head, _SEARCHED_LINES)]
    filled = sum(bool(line.strip()) for line in lines)
    shapes = (_usual_width(list(_rows(lines, Syntax(d, '"', True)))) for d in DELIMITERS)
    return any(width > 1 and rows > max(1, 0.9 * filled) for width, rows in shapes)


def _rows(lines: list[str], syntax: Syntax) -> Iterator[_Row]:
    """The row that starts at each line, since a title may hold an unmatched quote."""
    quoting: dict[str, Any] = (
        {"quotechar": syntax.quote} if syntax.quote else {"quoting": csv.QUOTE_NONE}
    )
    quoting |= {"escapechar": syntax.escape or None}
    skips = syntax.trim and syntax.delimiter != " "
    for start, line in enumerate(lines):
        if any(mark and mark in line for mark in (syntax.quote, syntax.escape)):
            reader = csv.reader(
                lines[start:], delimiter=syntax.delimiter, skipinitialspace=skips, **quoting
            )
            try:
                cells, length = next(reader), reader.line_num
            except csv.Error:  # a cell too long for a header
                cells, length = [""], 1
        else:
            cells, length = line.rstrip("\r\n").split(syntax.delimiter), 1
        yield _Row(syntax, [cell.strip() for cell in cells], start, start + length)


def _header_with(settings: ReadSettings, tables: list[list[_Row]]) -> _Row:
    """The first row that names the most of the schema's columns, and is as wide as the data."""
    wanted = set(map(folded, settings.schema))
    depth = 1 if settings.source.skip_rows is not None else None

    def score(row: _Row, table: list[_Row]) -> tuple[int, bool, int, int]:
        named = len(wanted.intersection(map(folded, row.cells)))
        is_as_wide = len(row.cells) >= _usual_width(table[row.line :])[0] if named else True
        return named, is_as_wide, -row.line, len(row.cells)

    filled = [[row for row in table if any(row.cells)][:depth] or table for table in tables]
    scored = [(score(row, t), row) for rows, t in zip(filled, tables, strict=True) for row in rows]
    return max(scored, key=lambda pair: pair[0])[1]


def _usual_width(table: list[_Row]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    widths = Counter(len(row.cells) for row in table if any(row.cells))
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _likely_header(tables: list[list[_Row]], planner: Planner) -> _Row:
    """With no schema to go by: the first full row of the most regular table."""

    def regularity(table: list[_Row]) -> tuple[bool, int, int]:
        width, rows = _usual_width(table)
        return width > 1, rows, width

    table = max(tables, key=regularity)
    width = _usual_width(table)[0]
    rows = [row for row in table if len(row.cells) == width and any(row.cells)] or table
    numeric = [
        column
        for column, cells in enumerate(zip(*(row.cells for row in rows[1:]), strict=False))
        if sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells) / 2
    ]
    above_numbers = [rows[0].cells[column] for column in numeric if rows[0].cells[column]]
    is_full = sum(map(bool, rows[0].cells)) > width / 2
    if is_full and above_numbers and all(map(NUMBER.fullmatch, above_numbers)):
        names = [f"column_{n}" for n in range(1, width + 1)]
        planner.detected["column_names"] = names
        return _Row(rows[0].syntax, names, rows[0].line, rows[0].line)
    # A row of group names above the header has few distinct cells.
    return max(
        rows[:10],
        key=lambda row: len(set(filter(None, row.cells))) >= width - width // 4 - (width > 3),
    )
