"""Rows and cells as Python objects: dotted paths, and values as JSON."""

import base64
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.coerce import Cells
from ..base import Rows

_BLOCK_ROWS, _BLOCK_BYTES = 512, 1 << 16


def _at_path(row: Any, path: str) -> Any:
    """A key that holds dots comes before a path. What is absent is None."""
    if not isinstance(row, Mapping):
        return None if row is None else NotImplemented
    if path in row:
        return row[path]
    head, dot, rest = path.partition(".")
    return _at_path(row.get(head), rest) if dot else None


def pick(rows: Sequence[Any], paths: Iterable[str]) -> dict[str, Cells]:
    return {path: [_at_path(row, path) for row in rows] for path in paths}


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


def cell_getter(cells: Cells) -> Callable[[int], Any]:
    """From a row to its Python value. Arrow gives many neighbours far quicker than each alone."""
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.__getitem__
    size = max(1, min(_BLOCK_ROWS, len(cells) * _BLOCK_BYTES // (cells.nbytes + 1)))

    @functools.lru_cache(1)
    def block(number: int) -> list[Any]:
        return as_python(cells[number * size : (number + 1) * size])

    return lambda row: block(row // size)[row % size]


def as_python(values: pa.Array) -> list[Any]:
    try:
        return values.to_pylist()
    except (ValueError, OverflowError):
        return [_beyond_dates(value) for value in values]


def _beyond_dates(value: pa.Scalar) -> Any:
    """Python's own dates end with the year 9999."""
    try:
        return value.as_py()
    except (ValueError, OverflowError):
        return value.value if pa.types.is_temporal(value.type) else f"<{value.type}>"


def _as_plain(item: Any) -> Any:
    if not isinstance(item, bytes):
        is_time = isinstance(item, np.datetime64 | np.timedelta64)
        return item.tolist() if hasattr(item, "tolist") and not is_time else str(item)
    try:
        return item.decode()
    except UnicodeDecodeError:
        return "base64:" + base64.b64encode(item).decode()


as_json = json.JSONEncoder(ensure_ascii=False, default=_as_plain, skipkeys=True).encode


def numbered(columns: dict[str, Cells], first: int, count: int | None = None) -> Rows:
    """Rows of a format without lines, in which the line is the row's number.

    `count` is needed if there may be no columns, as when all are partitions.
    """
    count = len(next(iter(columns.values()))) if count is None else count
    return Rows(columns, count, lambda row: first + row)
