"""Beam's elements as columns of cells: dicts, Rows and NamedTuples, or whole tables."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from apache_beam.utils.timestamp import Timestamp

from ...columns.coerce import Cells
from ...sources import memory
from ...sources.common.objects import cell_getter
from ...sources.names import folded, match_columns

FORMS = "a dict, a beam.Row, a NamedTuple, an Arrow batch or a DataFrame"
_ABSENT = object()


def is_row(element: Any) -> bool:
    return isinstance(element, dict | Mapping) or hasattr(type(element), "_asdict")


def is_table(element: Any) -> bool:
    return isinstance(element, pa.Table | pa.RecordBatch) or hasattr(type(element), "iloc")


class Elements(Protocol):
    """Some rows. A column that a row lacks is missing there."""

    def __len__(self) -> int: ...

    def cells(self, name: str) -> Cells: ...

    def lacks(self, name: str) -> np.ndarray:
        """Marks the rows that don't have the column at all."""

    def row(self, index: int) -> Any:
        """As the user gave it."""


class RowElements:
    """A name matches in any case, and a dotted one leads into nested rows."""

    def __init__(self, rows: Sequence[Any], names: Collection[str]) -> None:
        self._given = rows
        self._rows = [row if type(row) is dict else _as_mapping(row) for row in rows]
        keys, self._other_keys = set().union(*self._rows), dict[str, list[str]]()
        for key in sorted(key for key in keys if isinstance(key, str) and key not in names):
            self._other_keys.setdefault(folded(key), []).append(key)

    def __len__(self) -> int:
        return len(self._rows)

    def cells(self, name: str) -> Cells:
        cells = self._values(name, None)
        return list(map(_usual, cells)) if _may_be_odd(cells) else cells

    def lacks(self, name: str) -> np.ndarray:
        return np.array([value is _ABSENT for value in self._values(name, _ABSENT)], bool)

    def row(self, index: int) -> Any:
        return self._given[index]

    def _values(self, name: str, default: Any) -> list[Any]:
        keys = [name, *self._other_keys.get(folded(name), ())]
        if len(keys) == 1 and "." not in name:
            return [row.get(name, default) for row in self._rows]

        def value_in(row: Mapping[str, Any]) -> Any:
            found = (_at_path(row, key) for key in keys)
            return next((value for value in found if value is not _ABSENT), default)

        return list(map(value_in, self._rows))


class TableElement:
    """Raises DataError if two of its columns have a name that is wanted."""

    def __init__(self, table: Any, names: Sequence[str]) -> None:
        self._table = table
        present = match_columns(names, memory.column_names(table) or [], memory.NAME)
        self._columns = memory.columns_of(table, list(present))

    def __len__(self) -> int:
        return len(self._table)

    def cells(self, name: str) -> Cells:
        return self._columns[name] if name in self._columns else pa.nulls(len(self))

    def lacks(self, name: str) -> np.ndarray:
        return np.full(len(self), name not in self._columns)

    def row(self, index: int) -> dict[str, Any]:
        return {name: cell(index) for name, cell in self._getters.items()}

    @functools.cached_property
    def _getters(self) -> dict[str, Callable[[int], Any]]:
        table = self._table
        if hasattr(type(table), "iloc"):
            return {name: cell_getter(list(column)) for name, column in table.items()}
        return dict(zip(table.column_names, map(cell_getter, table.columns), strict=True))


def _as_mapping(row: Any) -> Mapping[str, Any]:
    return row if isinstance(row, Mapping) else row._asdict()


def _at_path(row: Any, path: str) -> Any:
    """As the readers of JSON do: NotImplemented if it leads through a value that is no row."""
    if not is_row(row):
        return None if row is None else NotImplemented
    if path in (row := _as_mapping(row)):
        return row[path]
    head, dot, rest = path.partition(".")
    return _at_path(row[head], rest) if dot and head in row else _ABSENT


def _may_be_odd(cells: Sequence[Any]) -> bool:
    kinds = set(map(type, cells))
    if kinds & {Timestamp, np.ndarray, np.longdouble}:
        return True
    lists = (cell for cell in cells if type(cell) is list)
    return list in kinds and _may_be_odd(list(itertools.chain.from_iterable(lists)))


def _usual(cell: Any) -> Any:
    """Single values in classes that the readers don't know. A Beam schema has its own for times."""
    if type(cell) is list:
        return list(map(_usual, cell))
    if isinstance(cell, np.ndarray) and not cell.ndim:
        cell = cell[()]
    if isinstance(cell, Timestamp):
        with contextlib.suppress(OverflowError):
            return Timestamp(cell.seconds()).to_utc_datetime(has_tz=True)
    return float(cell) if isinstance(cell, np.longdouble) else cell
