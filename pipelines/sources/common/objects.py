"""Rows that are Python objects or Arrow structs: dotted paths, and their raw text."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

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


def flattened(table: pa.Table) -> pa.Table:
    """With a column per struct field, named by its dotted path."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def cell_at(cells: Cells, row: int) -> Any:
    value = cells[row]
    try:
        return value.as_py() if isinstance(value, pa.Scalar) else value
    except (ValueError, OverflowError):  # beyond Python's own dates
        return value.value


def as_json(value: Any) -> str:
    def other(item: Any) -> Any:
        if not isinstance(item, bytes):
            return item.tolist() if hasattr(item, "tolist") else str(item)
        try:
            return item.decode()
        except UnicodeDecodeError:
            return "base64:" + base64.b64encode(item).decode()

    return json.dumps(value, ensure_ascii=False, default=other, skipkeys=True)


def numbered(
    columns: dict[str, Cells], first: int, whole_row: Callable[[int], Any] | None = None
) -> Rows:
    """Rows of a format without lines: the line is the row's number, and the raw text is JSON."""

    def origin(row: int) -> tuple[int, str]:
        if whole_row:
            return first + row, as_json(whole_row(row))
        return first + row, as_json({name: cell_at(cells, row) for name, cells in columns.items()})

    return Rows(columns, len(next(iter(columns.values()))), origin)
