"""Where a JSON file's rows are: on its lines, in an array, or in one object as from pandas."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import binary_array
from ...schemas.errors import DataError
from ..base import Planner, damaged, row_too_long
from ..common.lines import TextFile
from ..common.records import Records, RowRule, escaped_positions

_START_BYTES = 1 << 16
_AS_LINES = 'Write an object per line, as to_json(orient="records", lines=True) or `jq -c` does.'


def find_layout(text: TextFile, planner: Planner) -> RowRule:
    """Moves `text` to its first row."""
    start = text.start(_START_BYTES)
    if opening := re.match(rb"\s*\[(?=\s*([{\]]|null|$))", start):
        planner.detected["layout"] = "an array"
        text.advance(opening.end())
        if not text.start(_START_BYTES).strip():
            raise damaged(text.place(0), "the array is never closed")
        return _Array()
    is_indented = re.match(rb"\s*\{\s*[\r\n]", start)
    is_one_line = re.match(rb"\s*\{[^\r\n]*\s*$", start)
    if not (is_indented or is_one_line):
        return RowRule()
    whole, most = text.whole(), planner.settings.limits.row_bytes
    if whole is None and not re.search(rb"[\r\n]", text.start(most + 1)):
        raise row_too_long(text.place(0), planner.settings, _AS_LINES + " ")
    try:
        rows = _rows_in(json.loads(whole or b""), planner.settings.schema)
    except (ValueError, RecursionError):
        rows = None
    if rows is not None:
        planner.detected["layout"] = "one object"
        text.replace("".join(json.dumps(row) + "\n" for row in rows).encode())
    elif is_indented:
        raise DataError(
            f"{text.place(0)}: this JSON is neither an object per line, nor an array of objects, "
            f"nor a table of pandas within limits.row_bytes. {_AS_LINES}"
        )
    return RowRule()


def _rows_in(document: dict[str, Any], wanted: Collection[str]) -> list[Any] | None:
    """None if the object is itself a row."""
    heads = {name.partition(".")[0] for name in wanted}
    values = list(document.values())
    if values and _are(values, dict) and all(v.keys() == values[0].keys() for v in values):
        labels = list(values[0])
        is_numbered = all(label.isdecimal() for label in labels)
        if document.keys() & wanted or (is_numbered and not heads & document.keys()):
            return [{name: cells[label] for name, cells in document.items()} for label in labels]
        if heads & set(labels) if wanted else all(key.isdecimal() for key in document):
            return None if heads & document.keys() else values
    if {"columns", "data"} <= document.keys() <= {"columns", "index", "data"}:
        names, rows = document["columns"], document["data"]
        if _are([names, rows], list) and _are(rows, list):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    tables = [v for v in values if isinstance(v, list) and v and _are(v, dict)]
    return tables[0] if len(tables) == 1 and not heads & document.keys() else None


def _are(values: list[Any], kind: type) -> bool:
    return all(isinstance(value, kind) for value in values)


class _Array(RowRule):
    """The text after an array's opening bracket, from the start of an item."""

    too_long_hint = "Look for an unclosed quote or bracket there. "

    def first_end(
        self, data: bytes, position: int, is_last: bool, place: Callable[[int], str]
    ) -> int:
        commas, closing = _separators(data)
        if closing is not None and data[closing + 1 :].strip():
            raise DataError(f"{place(closing)}: more text follows the array. {_AS_LINES}")
        if is_last and closing is None:
            raise damaged(place(len(data)), "the array is never closed")
        return int(next(iter(commas[commas + 1 >= position] + 1), 0))

    def openings(self) -> tuple[bytes, ...]:
        return ()

    def records(self, data: bytes) -> Records:
        """Their separators become spaces, which leaves what Arrow's parser takes."""
        commas, closing = _separators(data)
        chars = np.frombuffer(data, np.uint8).copy()
        chars[commas] = chars[[] if closing is None else closing] = ord(" ")
        bounds = np.concatenate([[0], commas, [len(data)]])
        items = binary_array(bounds, chars).view(pa.large_string())
        from_start = pc.binary_length(pc.ascii_ltrim_whitespace(items)).to_numpy()
        starts = bounds[1:] - from_start
        ends = starts + pc.binary_length(pc.ascii_trim_whitespace(items)).to_numpy()
        return Records.at(chars.tobytes(), starts, ends)


def _separators(data: bytes) -> tuple[np.ndarray, int | None]:
    """The commas between the array's items, and its closing bracket."""
    chars = np.frombuffer(data, np.uint8)
    is_quote = chars == ord('"')
    is_quote[escaped_positions(chars, ord("\\"))] = False
    braces = chars | 0x20  # which makes [ into {, and ] into }
    marks = np.flatnonzero(
        is_quote | (chars == ord(",")) | (braces == ord("{")) | (braces == ord("}"))
    )
    marks = marks[np.cumsum(is_quote[marks], dtype=np.uint8) % 2 == 0]
    depths = np.cumsum((braces[marks] == ord("{")).astype(np.int32) - (braces[marks] == ord("}")))
    closing = marks[depths < 0][:1]
    commas = marks[(depths == 0) & (chars[marks] == ord(","))]
    return commas, int(closing[0]) if len(closing) else None
