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
from ..base import FEW_SHORT_ROWS, RARE_SHARE, Part, Rows
from ..common.headers import NUMBER
from ..common.records import Records
from ..names import folded
from .dialect import Dialect, rows_in, with_backslashes
from .quoting import Quotes

_EXAMINED = 100
_LEAST_LINES = 4
"""Where no number tells, as prose has a comma in each of a few lines by chance."""
_SURE_LINES = 4
"""So many with their numbers in place are rows, whatever the file's other cells are like."""
_BY_CHANCE = 0.1
"""Of the true cells of several lines, at most this share has numbers where rows would."""
_NEARLY_ALL = 0.8
_NAMING_COLUMNS = 4
_MOST_LEFT_OUT = 50
"""Cells for each byte. Filling in more would take memory out of all proportion."""
_BOM = "\ufeff"
_CASES = (str, str.lower, str.upper, str.title)


def check_swallowed_rows(quotes: Quotes, part: Part, settings: ReadSettings) -> None:
    """A quote that is only text, as in 27", may pair with one many rows away."""
    dialect: Dialect = part.details
    if settings.source.quote is not None or not quotes.any:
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
    numeric, examined = [row for row in alike if found[row][1]], min(len(records), _EXAMINED)
    sure = [
        r for r in numeric if found[r][0] >= _SURE_LINES or len(numeric) > _BY_CHANCE * examined
    ]
    if sure or 2 * len(alike) > examined:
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
    # One line's numbers are those of the cell's own row.
    has_numbers = sum(any(map(NUMBER.fullmatch, own)) for own in rows) > 1
    is_regular = len(dialect.names) > 1 and (delimiter != "," or len(lines) >= _LEAST_LINES)
    is_telling = has_numbers or (is_regular and not numeric)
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


def abridged_rows(
    records: Records, counts: np.ndarray, part: Part, settings: ReadSettings
) -> np.ndarray:
    """Marks the rows that seem to have left out their empty last cells.

    Damage shortens rows too. So some short row must be other than a note in one cell, the last row
    of a file that was cut off, or one of the rare pairs that a stray line break made of one row.
    """
    width, positions = len(part.details.names), part.details.positions
    required = [positions[name] for name, kind in settings.schema.items() if kind.is_required]
    short = (counts < width) & (counts > max(required, default=0))
    doubtful = (counts == 1) & (width > 2)
    doubtful[-1:] |= records.ends[-1:] == len(records.data)
    if short.sum() <= max(RARE_SHARE * len(short), min(FEW_SHORT_ROWS, len(short) / 4)):
        is_pair = (counts[:-1] + counts[1:] - 1 == width) & (counts[:-1] < width)
        doubtful |= np.append(is_pair, False) | np.append(False, is_pair)
    is_sparse = (width - counts[short]).sum() > _MOST_LEFT_OUT * len(records.data) + (1 << 20)
    return short & ((short & ~doubtful).any() and not is_sparse)


def repeated_headers(rows: Rows, part: Part, settings: ReadSettings) -> np.ndarray:
    """The rows that are a header again, as where files were joined end to end."""
    dialect: Dialect = part.details
    names = list(map(folded, dialect.names))
    words = {name for name in names if name and not NUMBER.fullmatch(name)}
    are_text = all(kind.is_text for kind in settings.schema.values())
    if len(names) == 1 and are_text:  # a list of words may have this one
        return np.empty(0, np.int64)
    hits = _cells_with_names(rows, dialect, words)
    same: list[int] = []
    reordered: list[int] = []
    for row in np.flatnonzero(np.sum(hits, 0) >= min(len(hits), 2)).tolist() if hits else ():
        assert rows.text is not None
        line = rows.text(row).lstrip(_BOM)
        cells = list(map(folded, next(rows_in([line], dialect.syntax)).cells))
        if cells == names or len(words.intersection(cells)) > max(len(words) / 2, 1):
            in_place = all(cells[n : n + 1] == [names[n]] for n in dialect.positions.values())
            (same if in_place else reordered).append(row)
    if are_text and hits and all(own.sum() > len(same) + len(reordered) for own in hits):
        return np.empty(0, np.int64)  # the names are ordinary values of their columns
    if reordered:
        raise DataError(
            f"{part.file.name}:{rows.line(reordered[0])}: a header comes again, with its columns "
            "in other places, so the cells below would be mixed up. Split the file there."
        )
    return np.array(same, np.int64)


def _cells_with_names(rows: Rows, dialect: Dialect, words: set[str]) -> list[np.ndarray]:
    """A mask for each of the first columns that have one of these names; none if no row can."""
    columns: list[Any] = [cells for name, cells in rows.columns.items() if folded(name) in words]
    if not all(is_string(cells.type) or is_binary(cells.type) for cells in columns):
        return []  # a name would not have parsed as a number
    cases = {case(name) for name in dialect.names if folded(name) in words for case in _CASES}
    names = pa.array([*cases, *(_BOM + form for name in cases for form in (name, f'"{name}"'))])
    return [to_bool_array(pc.is_in(own, names.cast(own.type))) for own in columns[:_NAMING_COLUMNS]]
