"""CSV text that parses, but not into the rows that were meant."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import is_binary, is_string, to_bool_array
from ...schemas.errors import DataError
from ...schemas.job import ReadSettings
from ...schemas.spelling import MISSING_WORDS
from ..base import Part, Rows
from ..common.records import Records
from ..names import folded
from .dialect import NUMBER, Dialect, rows_in, with_backslashes
from .quoting import Quotes

_EXAMINED = 100
_LEAST_LINES = 4
"""Where no number tells, as prose has a comma in each of a few lines by chance."""
_SURE_LINES = 5
"""So many with their numbers in place are rows, whatever the file's other cells are like."""
_NEARLY_ALL = 0.8
_BOM = "\ufeff"
_CASES = (str, str.lower, str.upper, str.title)


def check_swallowed_rows(quotes: Quotes, part: Part, settings: ReadSettings) -> None:
    """A quote that is only text, as in 27", may pair with one many rows away."""
    dialect: Dialect = part.details
    if settings.source.quote is not None or not quotes.any or len(dialect.names) == 1:
        return
    if not len(breaks := quotes.breaks_inside()):
        return
    records = quotes.records()
    records.keep(np.flatnonzero(records.occurrences(breaks)))
    chars = np.frombuffer(records.data, np.uint8)
    marks = records.occurrences(np.flatnonzero(chars == ord(dialect.syntax.delimiter)))
    could_be = np.flatnonzero(marks >= 2 * (len(dialect.names) - 1))
    longest = could_be[np.argsort(-marks[could_be], kind="stable")[:_EXAMINED]]
    found = {row: _lines_as_rows(records.text(row), dialect, settings) for row in longest.tolist()}
    alike = [row for row, (lines, _) in found.items() if lines]
    sure = [row for row in alike if found[row][0] >= _SURE_LINES and found[row][1]]
    if sure or 2 * len(alike) > min(len(records), _EXAMINED):
        row = min(sure or alike)
        raise DataError(
            f"{part.file.name}:{records.line(row, part.first_line)}: a quote opens a cell here "
            f"that takes in {found[row][0]:,} lines, and they look like rows, which would be lost. "
            'If quotes are ordinary text in this file, set source.quote: "". If it is one cell, '
            "set source.quote: '\"'."
        )


def _lines_as_rows(text: str, dialect: Dialect, settings: ReadSettings) -> tuple[int, bool]:
    """How many lines it has, if they look like rows; and whether numbers show that."""
    delimiter = dialect.syntax.delimiter
    numeric = [
        dialect.positions[name]
        for name, kind in settings.schema.items()
        if kind.base in ("int", "float") and not kind.depth
    ]
    lines = [line.split(delimiter) for line in re.split(r"[\r\n]+", text)]
    full = (cells for cells in lines if len(cells) == len(dialect.names))
    numbers = [[cells[position].strip() for position in numeric] for cells in full]
    rows = [own for own in numbers if all(NUMBER.fullmatch(n) or n in MISSING_WORDS for n in own)]
    has_numbers = any(map(any, rows))
    is_telling = has_numbers or delimiter != "," or len(lines) >= _LEAST_LINES
    return len(lines) * (is_telling and len(rows) >= _NEARLY_ALL * len(lines)), has_numbers


def check_late_escapes(bad: Records, part: Part, settings: ReadSettings) -> None:
    """Of the rows that can't be split. The file's start didn't show that it has escapes."""
    syntax, width = part.details.syntax, len(part.details.names)
    if settings.source.escape is not None or syntax.escape or b"\\" not in bad.data:
        return
    for row in np.flatnonzero(to_bool_array(pc.match_substring(bad.array(), "\\")))[:_EXAMINED]:
        if not Quotes(raw := bad.raw(row), with_backslashes(syntax, raw)).count_rows(width).bad:
            raise DataError(
                f"{part.file.name}:{bad.line(row, part.first_line)}: this row can be read only if "
                "a backslash is an escape, as from Spark or MySQL. If it is one in this file, set "
                "source.escape: '\\'. If backslashes are text, set source.escape: \"\"."
            )


def repeated_headers(rows: Rows, part: Part, settings: ReadSettings) -> np.ndarray:
    """The rows that are the header again, as where files were joined end to end."""
    columns: dict[str, Any] = rows.columns
    assert rows.text is not None
    dialect: Dialect = part.details
    names, none = list(map(folded, dialect.names)), np.empty(0, np.int64)
    are_text = [kind.is_text for kind in settings.schema.values()]
    if not (columns and all(is_string(c.type) or is_binary(c.type) for c in columns.values())):
        return none  # a name would not have parsed as a number
    if len(names) == 1 and all(are_text):
        return none  # a list of words may have this one
    cases = {case(name) for name in dialect.names for case in _CASES}
    spellings = [*cases, *(_BOM + form for name in cases for form in (name, f'"{name}"'))]
    hits = []
    for column in columns.values():
        hits.append(to_bool_array(pc.is_in(column, pa.array(spellings).cast(column.type))))
        if not hits[-1].any():
            return none
    same, reordered = [], []
    for row in np.flatnonzero(np.all(hits, 0)).tolist():
        cells = list(
            map(folded, next(rows_in([rows.text(row).lstrip(_BOM)], dialect.syntax)).cells)
        )
        same += [row] * (cells == names)
        reordered += [row] * (cells != names and sorted(cells) == sorted(names))
    if all(are_text) and all(own.sum() > len(same) + len(reordered) for own in hits):
        return none  # the names are ordinary values of their columns
    if reordered:
        raise DataError(
            f"{part.file.name}:{rows.line(reordered[0])}: the header comes again, with its columns "
            "in another order, so the cells below would be mixed up. Split the file there."
        )
    return np.array(same, np.int64)
