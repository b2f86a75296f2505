"""Which of a table's first rows is its header, in a CSV file or a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ...schemas.errors import quoted
from ..base import Planner
from ..names import folded

SEARCHED_LINES = 50
_SIGN = "[$€£¥₩₹%]"
NUMBER = re.compile(rf"[-+]?{_SIGN}?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?( ?{_SIGN})?")
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class TableRow:
    cells: tuple[str, ...]
    line: int
    end_line: int
    """Both are counted from 0."""


Row = TypeVar("Row", bound=TableRow)


def usual_width(table: Sequence[TableRow]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    widths = Counter(len(row.cells) for row in table if any(row.cells))
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def header_with(names: Collection[str], tables: Sequence[list[Row]], is_first: bool) -> Row:
    """The first row that has the most of these names, and is as wide as the data.

    `tables` are readings of the same lines. With `is_first`, nothing is above the header.
    """
    wanted, depth = set(map(folded, names)), 1 if is_first else None

    def score(row: Row, table: list[Row]) -> tuple[int, bool, int, int]:
        named = len(wanted.intersection(map(folded, row.cells)))
        is_as_wide = len(row.cells) >= usual_width(table[row.line :])[0] if named else True
        return named, is_as_wide, -row.line, len(row.cells)

    filled = [[row for row in table if any(row.cells)][:depth] or table for table in tables]
    scored = [(score(row, t), row) for rows, t in zip(filled, tables, strict=True) for row in rows]
    return max(scored, key=lambda pair: pair[0])[1]


def likely_header(tables: Sequence[list[Row]], planner: Planner) -> Row:
    """With no names to go by: the first full row of the most regular reading."""

    def regularity(table: list[Row]) -> tuple[bool, int, int, int]:
        width = _header_width(table)
        fitting = sum(1 < len(row.cells) <= width and any(row.cells) for row in table)
        return width > 1, fitting, usual_width(table)[1], width

    table = max(tables, key=regularity)
    width = _header_width(table)
    rows = [row for row in table if len(row.cells) == width and any(row.cells)] or table
    below = [row for row in table if row.line > rows[0].line and any(row.cells)]
    if sum(map(bool, rows[0].cells)) > width / 2 and _is_data(rows[0], below):
        names = [f"column_{n}" for n in range(1, width + 1)]
        planner.detected["column_names"] = names
        return replace(rows[0], cells=tuple(names), end_line=rows[0].line)
    # A row of group names above the header has few distinct cells.
    return max(
        rows[:10],
        key=lambda row: len(set(filter(None, row.cells))) >= width - width // 4 - (width > 3),
    )


def _header_width(table: Sequence[TableRow]) -> int:
    """That of most rows, unless those leave out their last cells. A title may be wider too."""
    width, filled = usual_width(table)[0], [row for row in table if any(row.cells)]
    first = next((n for n, row in enumerate(filled) if len(row.cells) == width), 0)
    wider = [len(row.cells) for row in filled[:first] if len(row.cells) > width]
    if not wider:
        return width
    is_data = _is_data(filled[first], filled[first + 1 :])
    if is_data is None:
        is_data = sum(len(row.cells) == max(wider) for row in filled) > 1
    return max(wider) if is_data else width


def _is_data(row: TableRow, below: Sequence[TableRow]) -> bool | None:
    """By its cells above columns of numbers. None if it has no such cell."""
    above_numbers = []
    for position, cell in enumerate(row.cells):
        column = [own for other in below for own in other.cells[position : position + 1] if own]
        if cell and sum(bool(NUMBER.fullmatch(own)) for own in column) > len(column) / 2:
            above_numbers.append(cell)
    are_years = all(map(_YEAR.fullmatch, above_numbers)) and len(above_numbers) > 2
    if are_years and len({int(year) - n for n, year in enumerate(above_numbers)}) == 1:
        return False
    return all(map(NUMBER.fullmatch, above_numbers)) if above_numbers else None


def named_once(names: Sequence[str], planner: Planner) -> dict[str, int]:
    """For `peek`: the positions of the columns that a job could name. It notes the others."""
    counts = Counter(names)
    for number, name in enumerate(names, 1):
        if not name or counts[name] > 1:
            why = f"{quoted(name)} names another column too" if name else "it has no name"
            planner.left_out.append(f"column {number} is left out, as {why}")
    return {name: position for position, name in enumerate(names) if name and counts[name] == 1}
