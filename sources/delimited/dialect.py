"""How a CSV file is written, and where its columns are."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from ...schemas.errors import DataError
from ..base import Planner, SourceFile, check_column_count, extension_of, folded
from ..common.lines import TextFile
from ..common.records import first_lines
from .header import find_header, rows_in, usual_width
from .quoting import ESCAPE_FIX, Quotes, Syntax

DELIMITERS = ",\t;|"
_SEARCHED_LINES = 50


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
    lines = [line.decode(errors="replace") for line in first_lines(head, _SEARCHED_LINES)]
    if not "".join(lines).strip():
        return None
    usual = "\t" if extension_of(file.name) in ("tsv", "tab") else ","
    delimiters = source.delimiter or dict.fromkeys(usual + DELIMITERS)
    trim = source.trim is not False
    syntaxes = tuple(Syntax(d, source.quote, trim, source.escape or "") for d in delimiters)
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
    syntax = _with_escapes_settled(header.syntax, head, file, planner)
    return _shared_dialect(syntax, header.cells, tuple(positions.items()))


@functools.lru_cache(64)
def _shared_dialect(
    syntax: Syntax, names: tuple[str, ...], positions: tuple[tuple[str, int], ...]
) -> Dialect:
    """One object for files that are alike, so that it is pickled once."""
    return Dialect(syntax, names, dict(positions))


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
    shapes = (usual_width(list(rows_in(lines, Syntax(d, '"', True)))) for d in DELIMITERS)
    return any(width > 1 and rows > max(1, 0.9 * filled) for width, rows in shapes)
