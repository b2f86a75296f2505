"""Data from Python. It is spilled to the workspace, and read from there like any file."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterable, Iterator, Mapping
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
from .common.objects import numbered, pick
from .names import match_columns, no_column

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
    return _batches(data, list(settings.schema), min(size, most_rows))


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
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [column.path for column in columns_in(data)]
    if isinstance(data, Mapping) or (hasattr(data, "iloc") and data.ndim == 2):
        return [str(name) for name in data]
    return None


def columns_of(data: Any, names: list[str]) -> dict[str, Cells]:
    """From a DataFrame, an Arrow table or a dict of arrays."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        arrays: list[Any] = columns_in(data)
        found = [column.path for column in arrays]
    else:
        found, arrays = [str(name) for name in data], [array for _, array in data.items()]
    positions = match_columns(names, found, NAME)
    for name in (name for name in names if name not in positions):
        raise no_column(name, names, found, NAME)
    columns = {name: _cells(name, arrays[position]) for name, position in positions.items()}
    if len(lengths := {len(cells): name for name, cells in columns.items()}) > 1:
        sizes = ", ".join(f"{quoted(name)} has {length}" for length, name in lengths.items())
        raise DataError(
            f"{NAME}: the columns differ in length: {sizes}. Give each a value per row."
        )
    return columns


def _cells(name: str, values: Any) -> Cells:
    if isinstance(values, Column):
        return values.cells()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return decoded(values)
    if hasattr(values, "numpy"):
        values = values.to_list() if hasattr(values, "to_list") else values.numpy()
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise DataError(
            f"{NAME}: column {quoted(name)} is a single value. Give a list, with one per row."
        )
    if getattr(values, "ndim", 0) == 1 and getattr(values, "dtype", object) != np.dtype(object):
        try:
            return decoded(pa.array(values, from_pandas=True))
        except (pa.ArrowException, TypeError):  # as for a sparse column
            pass
    return list(values)


def _batches(data: Any, names: list[str], size: int) -> Iterator[dict[str, Cells]]:
    if column_names(data) is not None:
        columns = columns_of(data, names)
        for start in range(0, len(columns[names[0]]), size):
            yield {name: _copied(cells[start : start + size]) for name, cells in columns.items()}
        return
    data = data() if callable(data) else data
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise JobError(
            "data must be a DataFrame, an Arrow table, a dict of arrays, or an iterable of dicts. "
            "To read a file, name it in the job's source.path."
        )
    for is_row, items in itertools.groupby(data, lambda item: isinstance(item, Mapping)):
        while is_row and (rows := list(itertools.islice(items, size))):
            yield pick(rows, names)
        for table in () if is_row else items:
            if column_names(table) is None:
                raise DataError(
                    f"{NAME}: it has an item of type {type(table).__name__}. Give a table, or an "
                    "iterable of tables or of a dict per row."
                )
            yield from _batches(table, names, size)


def _copied(cells: Cells) -> Cells:
    """Arrow would pickle the whole of what a slice was cut from."""
    return pa.concat_arrays([cells]) if isinstance(cells, pa.Array) else cells
