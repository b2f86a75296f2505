"""Parquet."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow.parquet as pq

from ...columns.arrays import is_string
from ...columns.coerce import Cells
from ...schemas.job import ReadSettings
from ...storage.location import Location
from ..base import PEEK_ROWS, Format, Part, Planner, Rows, SourceFile, check_column_count
from ..common.compression import unpacked
from ..common.objects import numbered
from .typed_columns import arrow_errors_explained, columns_in, named_cells, no_rows

_BATCH_BYTES = 32 << 20
_IMAGE_PATHS_PER_PART = 512
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_READ_AS_BYTES = ("Interval", "BSON", "Geometry", "Geography")
"""Parquet's types for which Arrow gives the bytes that store them."""


@dataclass(frozen=True)
class _RowGroup:
    index: int
    rows: range
    """Within the group."""
    paths: dict[str, str]
    """Of each schema column that the file has."""
    fetched_as: dict[str, str]
    annotations: dict[str, str]
    batch_rows: int


class Parquet(Format):
    name = "parquet"
    extensions: ClassVar[tuple[str, ...]] = ("parquet", "pq", "parq")

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        data, settings = unpacked(file, planner, Parquet.name), planner.settings
        with _opened(data, file.name) as parquet:
            metadata, annotations = parquet.metadata, _annotations(parquet)
            columns = columns_in(no_rows(parquet.schema_arrow))
        check_column_count(metadata.num_columns, file.name, settings)
        positions = planner.find_columns([column.path for column in columns], file.name)
        paths = {name: columns[position].path for name, position in positions.items()}
        fetched_as = {name: columns[position].fetched_as for name, position in positions.items()}
        has_paths = any(
            settings.schema[name].base == "image" and is_string(columns[position].cells().type)
            for name, position in positions.items()
        )
        first = 1
        for index in range(metadata.num_row_groups):
            stored = metadata.row_group(index)
            rows, size = stored.num_rows, stored.total_byte_size
            # Dictionary pages unpack to far more than their size, so count 16 bytes a cell too.
            batch_rows = max(
                1, _BATCH_BYTES // (size // max(rows, 1) + 16 * len(settings.schema) + 1)
            )
            step = _IMAGE_PATHS_PER_PART if has_paths else max(rows, 1)
            for start in range(0, rows, step):
                own = range(start, min(start + step, rows))
                group = _RowGroup(index, own, paths, fetched_as, annotations, batch_rows)
                yield Part(file, data, 0, size, first + start, group)
            first += rows

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        group: _RowGroup = part.details
        paths = {name: group.paths[name] for name in settings.schema}
        with _opened(part.data, part.file.name) as parquet:
            start = 0
            wanted = list(dict.fromkeys(group.fetched_as[name] for name in paths))
            for batch in parquet.iter_batches(
                group.batch_rows, [group.index], wanted, use_threads=False
            ):
                low, high = max(group.rows.start - start, 0), max(group.rows.stop - start, 0)
                if count := min(high, len(batch)) - min(low, len(batch)):
                    columns = named_cells(batch[low:high], paths, group.annotations)
                    yield numbered(columns, part.first_line + start + low - group.rows.start, count)
                start += len(batch)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        with _opened(unpacked(file, planner, Parquet.name), file.name) as parquet:
            check_column_count(parquet.metadata.num_columns, file.name, planner.settings)
            size = max(1, parquet.metadata.num_rows * planner.range_bytes // max(file.size, 1))
            batch = next(parquet.iter_batches(min(size, PEEK_ROWS)), no_rows(parquet.schema_arrow))
            planner.has_more = len(batch) < parquet.metadata.num_rows
            return named_cells(batch, annotations=_annotations(parquet))


@contextlib.contextmanager
def _opened(data: Location, name: str) -> Iterator[Any]:
    with data.open() as stream, arrow_errors_explained(name):
        yield pq.ParquetFile(
            stream,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds wrap outside the years 1677 to 2262
        )


def _annotations(parquet: Any) -> dict[str, str]:
    """By path, the types that Arrow would pass over."""
    found = {
        re.sub(r"\.(list|bag)\.(element|item|array|array_element)", "", column.path): name
        for column in parquet.schema
        if (name := str(column.logical_type).partition("(")[0]) in _READ_AS_BYTES
    }
    of_spark = (parquet.metadata.metadata or {}).get(_SPARK_SCHEMA, b"")
    return found | dict(_intervals(json.loads(of_spark), "") if b'"interval' in of_spark else ())


def _intervals(kind: Any, path: str) -> Iterator[tuple[str, str]]:
    """Spark stores them as plain ints."""
    if isinstance(kind, str) and kind.startswith("interval"):
        yield path[1:], kind
    elif isinstance(kind, dict):
        yield from _intervals(kind.get("elementType"), path)
        for field in kind.get("fields", ()):
            yield from _intervals(field["type"], f"{path}.{field['name']}")
