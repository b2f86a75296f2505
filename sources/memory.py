"""Data from Python. It is spilled to the workspace, and read from there like any file."""

import itertools
import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.coerce import Cells
from ..columns.logical_types import decoded
from ..schemas.errors import DataError, JobError, quoted
from ..schemas.job import ReadSettings
from ..storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile
from .columnar.typed_columns import Column, columns_in
from .common.objects import cell_getter, numbered
from .names import ColumnNames, RowCells, folded, is_row, no_column

NAME = "<data>"
_BATCH_ROWS = 65_536
_IMAGE_BATCH_ROWS = 256

Columns = dict[str, Cells]


class Memory(Format):
    name = "memory"
    is_for_files = False

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        yield Part(file, file.location, 0, file.size, file.details)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        first = part.first_line
        for columns in pickle.loads(part.read()):
            yield numbered({name: columns[name] for name in settings.schema}, first)
            first += row_count(columns)


@dataclass(frozen=True, order=True)
class Spilled:
    """A file of batches."""

    name: str
    size: int
    rows: int


def spill(
    data: Any, settings: ReadSettings, folder: Location, split: str | None
) -> list[SourceFile]:
    batches = enumerate(batches_of(data, settings))
    return as_files([spill_file([batch], folder / str(n)) for n, batch in batches], folder, split)


def batches_of(
    data: Any, settings: ReadSettings, most_rows: int = _BATCH_ROWS
) -> Iterator[Columns]:
    size = _IMAGE_BATCH_ROWS if settings.has_images else _BATCH_ROWS
    return _batches(data, settings, min(size, most_rows))


def spill_file(batches: Iterable[Columns], file: Location) -> Spilled:
    """Neighbours with the same types are joined, as every batch costs its reader time."""
    alike = itertools.groupby(batches, lambda b: [getattr(c, "type", None) for c in b.values()])
    joined = [_joined(list(group)) for _, group in alike]
    file.write(payload := pickle.dumps(joined, pickle.HIGHEST_PROTOCOL))
    return Spilled(file.name, len(payload), sum(map(row_count, joined)))


def as_files(spilled: Iterable[Spilled], folder: Location, split: str | None) -> list[SourceFile]:
    """Their rows are numbered as those of one file."""
    files, first = [], 1
    for each in spilled:
        place = folder / each.name
        files.append(SourceFile(place, NAME, each.size, Memory.name, split, details=first))
        first += each.rows
    return files


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def _joined(batches: list[Columns]) -> Columns:
    def join(parts: list[Cells]) -> Cells:
        is_arrow = isinstance(parts[0], pa.Array)
        return pa.concat_arrays(parts) if is_arrow else list(itertools.chain(*parts))

    first, *others = batches
    return {name: join([batch[name] for batch in batches]) for name in first} if others else first


def column_names(data: Any) -> list[str] | None:
    """None for an iterable of rows."""
    is_frame = hasattr(data, "iloc") and data.ndim == 2
    is_table = is_frame or isinstance(data, pa.Table | pa.RecordBatch | Mapping)
    return [name for name, _ in _named_arrays(data)] if is_table else None


def _named_arrays(table: Any) -> list[tuple[str, Any]]:
    """A DataFrame's index counts if it has a name, as it does in Arrow."""
    if isinstance(table, pa.Table | pa.RecordBatch):
        return [(column.path, column) for column in columns_in(table)]
    levels = enumerate(table.index.names if hasattr(table, "iloc") else ())
    index = [
        (name, table.index.get_level_values(n)) for n, name in levels if name and name not in table
    ]
    return [(str(name), array) for name, array in (*table.items(), *index)]


class TableCells:
    """The cells of a DataFrame, an Arrow table or a dict of arrays, by column."""

    def __init__(self, table: Any, names: ColumnNames) -> None:
        self._names = names
        self._arrays = _named_arrays(table)
        self._read: dict[int, Cells] = {}
        if not isinstance(table, pa.Table | pa.RecordBatch):
            self._open_nested_rows()
        self._found = [name for name, _ in self._arrays]
        self._match = names.match(tuple(self._found))
        self._length = self._common_length() if isinstance(table, Mapping) else len(table)

    def __len__(self) -> int:
        return self._length

    def all_keys(self) -> set[str]:
        return set(self._found)

    def cells(self, name: str) -> Cells:
        if name in self._match.positions:
            return self._at(self._match.positions[name])
        return [self._match.bad.get(name)] * len(self)

    def lacks(self, name: str) -> np.ndarray:
        return np.full(len(self), name not in self._match.positions and name not in self._match.bad)

    def require(self, wanted: Collection[str]) -> None:
        present = self._names.positions(wanted, self._found, NAME)
        for name in (name for name in wanted if name not in present):
            raise no_column(name, wanted, self._found, NAME)

    def _open_nested_rows(self) -> None:
        """A column of dicts gives the dotted columns below it."""
        for position, (key, _) in enumerate(list(self._arrays)):
            if below := self._names.below.get(folded(key)):
                cell = cell_getter(cells := self._at(position))
                rows = RowCells([{key: cell(row)} for row in range(len(cells))], self._names)
                given = dict(self._arrays)
                self._arrays += [(name, rows.cells(name)) for name in below if name not in given]

    def _at(self, position: int) -> Cells:
        if position not in self._read:
            self._read[position] = _cells(*self._arrays[position])
        return self._read[position]

    def _common_length(self) -> int:
        used = self._match.positions.values() or range(len(self._found))[:1]
        lengths = {len(self._at(position)): self._found[position] for position in used}
        if len(lengths) > 1:
            sizes = ", ".join(f"{quoted(name)} has {length}" for length, name in lengths.items())
            raise DataError(
                f"{NAME}: the columns differ in length: {sizes}. Give each a value per row."
            )
        return next(iter(lengths), 0)


def _cells(name: str, values: Any) -> Cells:
    if isinstance(values, Column):
        return values.cells()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return decoded(values)
    if hasattr(values, "numpy"):
        values = values.to_list() if hasattr(values, "to_list") else values.numpy()
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        what = (
            f"a {type(values).__name__}" if isinstance(values, Mapping | set) else "a single value"
        )
        raise DataError(f"{NAME}: column {quoted(name)} is {what}. Give a list, with one per row.")
    if getattr(values, "ndim", 0) == 1 and getattr(values, "dtype", object) != np.dtype(object):
        try:
            return decoded(pa.array(values, from_pandas=True))
        except (pa.ArrowException, TypeError):  # as for a sparse column
            pass
    return list(values)


def _batches(data: Any, settings: ReadSettings, size: int) -> Iterator[Columns]:
    names = ColumnNames.of(settings)
    if column_names(data) is not None:
        table = TableCells(data, names)
        table.require(settings.schema)
        for start in range(0, len(table), size):
            yield {n: _copied(table.cells(n)[start : start + size]) for n in settings.schema}
        return
    data = data() if callable(data) else data
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise JobError(
            "data must be a DataFrame, an Arrow table, a dict of arrays, or an iterable of dicts. "
            "To read a file, name it in the job's source.path."
        )
    for are_rows, items in itertools.groupby(data, is_row):
        while are_rows and (rows := RowCells(list(itertools.islice(items, size)), names)):
            yield {name: rows.cells(name) for name in settings.schema}
        for table in () if are_rows else items:
            if column_names(table) is None:
                raise DataError(
                    f"{NAME}: it has an item of type {type(table).__name__}. Give a table, or an "
                    "iterable of tables or of a dict per row."
                )
            yield from _batches(table, settings, size)


def _copied(cells: Cells) -> Cells:
    """Arrow would pickle the whole of what a slice was cut from."""
    return pa.concat_arrays([cells]) if isinstance(cells, pa.Array) else cells
