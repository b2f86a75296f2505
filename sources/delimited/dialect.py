"""How a CSV file is written: its delimiter, its header, and where its columns are."""

import csv
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...schemas.errors import DataError
from ...schemas.job import ReadSettings
from ..base import Planner, SourceFile, check_column_count, extension_of
from ..common.headers import SEARCHED_LINES, TableRow, header_with, likely_header, usual_width
from ..common.lines import TextFile
from ..common.records import first_lines
from ..names import folded
from .quoting import Quotes, Syntax

DELIMITERS = ",\t;|"
_TITLE_LINES = 8


@dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    names: tuple[str, ...]
    positions: dict[str, int]
    """Of the schema's columns."""


def detect(text: TextFile, file: SourceFile, planner: Planner) -> Dialect | None:
    """Moves `text` past the header. None if the file has no text at all."""
    settings, source = planner.settings, planner.settings.source
    text.skip_lines(source.skip_rows or 0)
    head = text.head()
    lines = [line.decode(errors="replace") for line in first_lines(head, SEARCHED_LINES)]
    if not "".join(lines).strip():
        return None
    usual = "\t" if extension_of(file.name) in ("tsv", "tab") else ","
    delimiters = source.delimiter or dict.fromkeys(usual + DELIMITERS)
    trim = source.trim is not False
    syntaxes = tuple(Syntax(d, source.quote_mark, trim, source.escape or "") for d in delimiters)
    header = find_header(lines, syntaxes, planner)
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
    syntax, may_escape = header.syntax, source.escape is None and b"\\" in head
    if may_escape and _has_escapes(syntax, text.head(), len(header.cells)):
        planner.detected["escape"] = "\\"
    if syntax.escape or "escape" in planner.detected:
        syntax = with_backslashes(syntax, head)
    return _shared_dialect(syntax, header.cells, tuple(positions.items()))


@functools.lru_cache(64)
def _shared_dialect(
    syntax: Syntax, names: tuple[str, ...], positions: tuple[tuple[str, int], ...]
) -> Dialect:
    """One object for files that are alike, so that it is pickled once."""
    return Dialect(syntax, names, dict(positions))


def with_backslashes(syntax: Syntax, text: bytes) -> Syntax:
    """Spark leaves C:\\temp as it is outside quotes. Other writers escape each backslash."""
    syntax = replace(syntax, escape=syntax.escape or "\\")
    return replace(syntax, escapes_unquoted=not Quotes(text, syntax).has_plain_escapes)


def _has_escapes(syntax: Syntax, head: bytes, width: int) -> bool:
    """Whether its rows split better if a backslash is an escape."""
    marks = re.escape(syntax.quote + syntax.delimiter).encode()
    if not re.search(rb"\\[%b\r\n]" % marks, head):
        return False
    escaping = with_backslashes(syntax, head)
    plain, escaped = (Quotes(head, each).count_rows(width) for each in (syntax, escaping))
    if plain == escaped:
        return escaping.escapes_every_quote(head)
    return escaped.bad < plain.bad and escaped.good >= plain.good


def is_regular(head: bytes) -> bool:
    """Whether some delimiter cuts nearly all of the first lines into as many cells."""
    lines = [line.decode(errors="replace") for line in first_lines(head, SEARCHED_LINES)]
    filled = sum(bool(line.strip()) for line in lines)
    shapes = (usual_width(list(rows_in(lines, Syntax(d, '"', True)))) for d in DELIMITERS)
    return any(width > 1 and rows > max(1, 0.9 * filled) for width, rows in shapes)


@dataclass(frozen=True)
class _Row(TableRow):
    syntax: Syntax


def find_header(lines: list[str], syntaxes: tuple[Syntax, ...], planner: Planner) -> _Row:
    settings, names = planner.settings, planner.settings.source.column_names
    if names:
        fitting = [_rows_as_wide(lines, syntax, len(names)) for syntax in syntaxes]
        return _Row(tuple(names), 0, 0, syntaxes[fitting.index(max(fitting))])
    if settings.schema and (header := _unrivalled_header(lines, syntaxes, settings)):
        return header
    tables = [list(rows_in(lines, syntax)) for syntax in syntaxes]
    if settings.schema:
        return header_with(settings.schema, tables, settings.source.skip_rows is not None)
    return likely_header(tables, planner)


def _rows_as_wide(lines: list[str], syntax: Syntax, width: int) -> int:
    text = "".join(lines)
    if any(mark and mark in text for mark in (syntax.quote, syntax.escape)):
        return sum(len(row.cells) == width for row in rows_in(lines, syntax))
    return sum(line.count(syntax.delimiter) + 1 == width for line in lines)


def _unrivalled_header(
    lines: list[str], syntaxes: tuple[Syntax, ...], settings: ReadSettings
) -> _Row | None:
    """What `header_with` would find, where it is plain without parsing the other lines."""
    wanted, marks = frozenset(map(folded, settings.schema)), syntaxes[0].quote + syntaxes[0].escape
    for number, line in enumerate(
        lines[: _TITLE_LINES if settings.source.skip_rows is None else 1]
    ):
        named, row = _best_reading(line, syntaxes, wanted)
        if named:
            others, bare = "".join(lines[:number] + lines[number + 1 :]), list(wanted)
            for mark in (mark for mark in marks if mark in others):
                others, bare = others.replace(mark, ""), [name.replace(mark, "") for name in bare]
            others = unicodedata.normalize("NFC", others).casefold()
            unnamed = (name for name in bare if name not in others)
            has_rival = next(itertools.islice(unnamed, len(wanted) - named, None), None) is None
            return replace(row, line=number, end_line=number + 1) if row and not has_rival else None
        if any(mark in line for mark in marks):
            break
    return None


@functools.lru_cache(64)
def _best_reading(
    line: str, syntaxes: tuple[Syntax, ...], wanted: frozenset[str]
) -> tuple[int, _Row | None]:
    """The most columns that a line names; and as what row, if just one ends with it and does."""
    rows = [next(rows_in([line, "\n"], syntax)) for syntax in syntaxes]
    named = [len(wanted.intersection(map(folded, row.cells))) for row in rows]
    is_plain = named.count(most := max(named)) == 1 and all(row.end_line == 1 for row in rows)
    return most, rows[named.index(most)] if is_plain else None


def rows_in(lines: list[str], syntax: Syntax) -> Iterator[_Row]:
    """The row that starts at each line, since a title may hold an unmatched quote."""
    quoting: dict[str, Any] = (
        {"quotechar": syntax.quote} if syntax.quote else {"quoting": csv.QUOTE_NONE}
    )
    quoting |= {"escapechar": syntax.escape or None}
    skips = bool(syntax.padding)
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
        yield _Row(tuple(map(str.strip, cells)), start, start + length, syntax)
