"""Rows that are Python objects or Arrow structs: dotted paths, and their raw text."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ....columns.coerce import Cells
from ..base import Rows


def at_path(row: Any, path: str) -> Any:
    """A key that holds dots comes before a path. What is absent is None."""
    if not isinstance(row, Mapping):
        return None if row is None else NotImplemented
    if path in row:
        return row[path]
    head, dot, rest = path.partition(".")
    return at_path(row.get(head), rest) if dot else None


def pick(rows: Sequence[Any], paths: Iterable[str]) -> dict[str, Cells]:
    return {path: [at_path(row, path) for row in rows] for path in paths}


def leaf_paths(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """In the order in which they first occur."""

    def leaves(row: Mapping[str, Any], prefix: str) -> Iterator[str]:
        for key, value in row.items():
            if isinstance(value, Mapping):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}"

    paths = dict.fromkeys(path for row in rows for path in leaves(row, ""))
    parents = {path[:i] for path in paths for i, char in enumerate(path) if char == "."}
    return [path for path in paths if path not in parents]


def cell_at(cells: Cells, row: int) -> Any:
    value = cells[row]
    try:
        return value.as_py() if isinstance(value, pa.Scalar) else value
    except (ValueError, OverflowError):  # beyond Python's own dates
        return getattr(value, "value", None) if pa.types.is_temporal(value.type) else "?"


def _as_plain(item: Any) -> Any:
    if not isinstance(item, bytes):
        is_time = isinstance(item, np.datetime64 | np.timedelta64)
        return item.tolist() if hasattr(item, "tolist") and not is_time else str(item)
    try:
        return item.decode()
    except UnicodeDecodeError:
        return "base64:" + base64.b64encode(item).decode()


as_json = json.JSONEncoder(ensure_ascii=False, default=_as_plain, skipkeys=True).encode


def numbered(
    columns: dict[str, Cells],
    first: int,
    count: int | None = None,
    whole_row: Callable[[int], Any] | None = None,
) -> Rows:
    """Rows of a format without lines: the line is the row's number, and the raw text is JSON.

    `count` is needed if there may be no columns, as when all are partitions.
    """

    def origin(row: int) -> tuple[int, str]:
        if whole_row:
            return first + row, as_json(whole_row(row))
        return first + row, as_json({name: cell_at(cells, row) for name, cells in columns.items()})

    return Rows(columns, len(next(iter(columns.values()))) if count is None else count, origin)
