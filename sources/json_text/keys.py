"""Arrow finds a column by its exact name alone. These tell where that is not enough."""

import contextlib
import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...columns.arrays import binary_array, binary_parts, to_bool_array
from ...schemas.job import ReadSettings
from ..common.records import Records
from ..names import ColumnNames, RowCells

_MOST_LOOKUPS = 100_000


def other_spellings(
    records: Records, columns: Mapping[str, pa.Array], settings: ReadSettings
) -> dict[bytes, bytes] | None:
    """From each key that stands for a column to the column's name, both as JSON.

    None if it takes more than renaming, so that the rows must be read one by one.
    """
    gapped = {name: cells for name, cells in columns.items() if cells.null_count}
    if not gapped:
        return {}
    has_gap = np.logical_or.reduce([to_bool_array(cells.is_null()) for cells in gapped.values()])
    keys = _distinct_keys(records.some(has_gap).array())
    names, places = ColumnNames.of(settings), set().union(*map(_places_in, gapped))
    if len(keys) * len(places) > _MOST_LOOKUPS or any('"' in name for name in gapped):
        return None
    spellings = {}
    for raw, key in keys.items():
        for path in (before + key + after for before, after in places):
            meant = [name for name in names.named_by(path) if name != path and name in gapped]
            if gapped.keys() & names.nearly_named_by(path) or len(meant) > 1:
                return None
            if meant and names.depth:  # the key may mean something else at another depth
                return None
            if meant:
                spellings[raw] = json.dumps(meant[0]).encode()
    return spellings


def has_row_of_unknown_keys(
    records: Records, columns: Mapping[str, pa.Array], settings: ReadSettings
) -> bool:
    if not all(cells.null_count for cells in columns.values()):
        return False
    is_empty = np.logical_and.reduce([to_bool_array(c.is_null()) for c in columns.values()])
    try:
        rows = [json.loads(line) for line in records.some(is_empty).array().tolist()]
    except ValueError:
        return True
    return any(RowCells(rows, ColumnNames.of(settings)).cells(next(iter(columns))))


def _places_in(path: str) -> set[tuple[str, str]]:
    """What may stand before and after one key in a dotted path."""
    dots = [n for n, char in enumerate(path) if char == "."]
    spans = ((start, end) for start in (-1, *dots) for end in (*dots, len(path)) if start < end)
    return {(path[: start + 1], path[end:]) for start, end in spans}


def _distinct_keys(rows: pa.Array) -> dict[bytes, str]:
    """At any depth, by their JSON. Some text that only looks like a key may be among them."""
    chars = binary_parts(rows)[1]
    quotes = np.flatnonzero(chars == ord('"'))
    ends = np.flatnonzero(_next_marks(chars, quotes[1:]) == ord(":")) + 1
    bounds = np.stack([quotes[ends - 1], quotes[ends]], 1).ravel()
    found = binary_array(np.append(bounds, len(chars)), chars).take(np.arange(0, len(bounds), 2))
    keys = {}
    for raw in (start + b'"' for start in found.unique().tolist()):
        with contextlib.suppress(ValueError):
            keys[raw] = json.loads(raw)
    return keys


def _next_marks(chars: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The first byte after each position that is not white space."""
    found = chars[positions + 1]
    if (is_space := found <= ord(" ")).any():
        marks = np.flatnonzero(chars > ord(" "))
        found[is_space] = chars[marks[np.searchsorted(marks, positions[is_space], "right")]]
    return found
