"""Parquet."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...columns.arrays import is_string
from ...columns.coerce import Cells
from ...schemas.job import ReadSettings
from ...storage.location import Location
from .base import (
    PEEK_ROWS,
    Format,
    Part,
    Planner,
    Rows,
    SourceFile,
    check_column_count,
    damaged,
    find_columns,
)
from .common.compression import unpacked
from .common.objects import flattened, numbered

_BATCH_BYTES = 32 << 20
_IMAGE_PATHS_PER_PART = 512


@dataclass(frozen=True)
class _RowGroup:
    index: int
    rows: range
    """Within the group."""
    names: dict[str, str]
    """Each schema column's name in the file."""
    batch_rows: int


class Parquet(Format):
    name = "parquet"
    extensions = ("parquet", "pq", "parq")
    magic = b"PAR1"

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        data, settings = unpacked(file, planner), planner.settings
        with _opened(data, file.name) as parquet:
            metadata = parquet.metadata
            fields = flattened(parquet.schema_arrow.empty_table()).schema
        check_column_count(len(fields), file.name, settings)
        positions = find_columns(list(settings.schema), fields.names, file.name)
        names = {name: fields.names[position] for name, position in positions.items()}
        has_paths = any(
            settings.schema[n].base == "image" and is_string(fields.types[p])
            for n, p in positions.items()
        )
        first = 1
        for index in range(metadata.num_row_groups):
            stored = metadata.row_group(index)
            rows, size = stored.num_rows, stored.total_byte_size
            # Dictionary pages unpack to far more than their size, so count 16 bytes a cell too.
            batch_rows = max(1, _BATCH_BYTES // (size // max(rows, 1) + 16 * len(names)))
            step = _IMAGE_PATHS_PER_PART if has_paths else max(rows, 1)
            for start in range(0, rows, step):
                group = _RowGroup(index, range(start, min(start + step, rows)), names, batch_rows)
                yield Part(file, data, 0, size, first + start, group)
            first += rows

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        group: _RowGroup = part.details
        with _opened(part.data, part.file.name) as parquet:
            start = 0
            wanted = list(dict.fromkeys(group.names.values()))
            for batch in parquet.iter_batches(
                group.batch_rows, [group.index], wanted, use_threads=False
            ):
                low, high = max(group.rows.start - start, 0), max(group.rows.stop - start, 0)
                table = flattened(pa.Table.from_batches([batch[low:high]]))
                if len(table):
                    columns = {name: table[own] for name, own in group.names.items()}
                    yield numbered(columns, part.first_line + start + low - group.rows.start)
                start += len(batch)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        with _opened(unpacked(file, planner), file.name) as parquet:
            check_column_count(parquet.metadata.num_columns, file.name, planner.settings)
            size = max(1, parquet.metadata.num_rows * _BATCH_BYTES // max(file.size, 1))
            first = next(parquet.iter_batches(min(size, PEEK_ROWS)), None)
            table = flattened(pa.Table.from_batches([first] if first else [], parquet.schema_arrow))
            planner.has_more = len(table) < parquet.metadata.num_rows
        return {n: table[n] for n in table.column_names if not n.startswith("__index_level_")}


@contextlib.contextmanager
def _opened(data: Location, name: str) -> Iterator[Any]:
    with data.open() as stream:
        try:
            yield pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "filename", None):
                raise
            raise damaged(name, error) from None
