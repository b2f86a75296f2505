"""Data from Python. It is spilled to the workspace, and read from there like any file."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.coerce import Cells
from ...columns.logical_types import decoded
from ...schemas.errors import DataError, JobError, quoted
from ...schemas.job import ReadSettings
from ...storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile, match_columns, no_column
from .columnar.typed_columns import Column, columns_in
from .common.objects import numbered, pick

NAME = "<data>"
_BATCH_ROWS = 65_536
_IMAGE_BATCH_ROWS = 256


class Memory(Format):
    name = "memory"
    is_for_files = False

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        yield Part(file, file.location, 0, file.size, int(file.location.name))

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        columns = pickle.loads(part.read())
        yield numbered({name: columns[name] for name in settings.schema}, part.first_line)


def spill(
    data: Any, settings: ReadSettings, folder: Location, split: str | None
) -> list[SourceFile]:
    files, first = [], 1
    has_images = any(kind.base == "image" for kind in settings.schema.values())
    for columns in _batches(
        data, list(settings.schema), _IMAGE_BATCH_ROWS if has_images else _BATCH_ROWS
    ):
        payload = pickle.dumps(columns, pickle.HIGHEST_PROTOCOL)
        (folder / str(first)).write(payload)
        files.append(SourceFile(folder / str(first), NAME, len(payload), Memory.name, split))
        first += len(next(iter(columns.values())))
    return files


def column_names(data: Any) -> list[str] | None:
    """None for an iterable of rows."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [column.path for column in columns_in(data)]
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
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
            "data must be a DataFrame, an Arrow table, a dict of arrays, or an iterable of dicts."
        )
    for is_row, items in itertools.groupby(data, lambda item: isinstance(item, Mapping)):
        while is_row and (rows := list(itertools.islice(items, size))):
            yield pick(rows, names)
        for table in () if is_row else items:
            if column_names(table) is None:
                raise DataError(
                    f"{NAME}: got a {type(table).__name__}. Yield a dict per row, or whole tables."
                )
            yield from _batches(table, names, size)


def _copied(cells: Cells) -> Cells:
    """Arrow would pickle the whole of what a slice was cut from."""
    return pa.concat_arrays([cells]) if isinstance(cells, pa.Array) else cells
