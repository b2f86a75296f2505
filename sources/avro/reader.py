"""Avro container files."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import fastavro

from ...columns.coerce import Cells
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings
from ..base import PEEK_ROWS, Format, Part, Planner, Rows, SourceFile, check_column_count, damaged
from ..common.compression import unpacked
from ..common.objects import leaf_paths, numbered, pick
from .logical_types import Types

_BATCH_ROWS = 16_384
_SYNC_BYTES = 16
_CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")


class Avro(Format):
    name = "avro"
    extensions = ("avro",)

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        data = unpacked(file, planner, self.name)
        with data.open() as stream, _checked(file.name):
            blocks, types, header = _opened(stream, file.name)
            check_column_count(len(types.fields), file.name, planner.settings)
            found = types.paths(planner.settings.schema)
            paths = {name: found[at] for name, at in planner.find_columns(found, file.name).items()}
            start = end = stream.tell()
            first = rows = 1
            for block in blocks:
                end, rows = block.offset + block.size, rows + block.num_records
                if end - start >= planner.range_bytes:
                    yield Part(file, data, start, end, first, (header, types, paths))
                    start, first = end, rows
            if end > start:
                yield Part(file, data, start, end, first, (header, types, paths))

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        header, types, paths = part.details
        first, wanted = part.first_line, {name: paths[name] for name in settings.schema}
        of_text = [path for name, path in wanted.items() if settings.schema[name].is_text]
        with _checked(part.file.name):
            records = fastavro.reader(io.BytesIO(header + part.read()))
            while rows := list(itertools.islice(records, _BATCH_ROWS)):
                types.convert(rows, wanted.values(), of_text)
                cells: Mapping[str, Cells] = pick(rows, wanted.values())
                columns = {name: cells[path] for name, path in wanted.items()}
                yield numbered(columns, first, len(rows), rows.__getitem__)
                first += len(rows)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        if (part := self.first_part(file, planner)) is None:
            return {}
        header, types, _ = part.details
        with _checked(file.name):
            records = fastavro.reader(io.BytesIO(header + part.read()))
            rows: list[Any] = list(itertools.islice(records, PEEK_ROWS // 10))
            types.convert(rows, types.fields, ())
        planner.has_more |= len(rows) == PEEK_ROWS // 10
        return pick(rows, leaf_paths(rows))


def _opened(stream: BinaryIO, name: str) -> tuple[Any, Types, bytes]:
    """Its blocks, its types, and a header with which fastavro leaves logical types to us."""
    blocks: Any = fastavro.block_reader(stream)
    if blocks.codec not in _CODECS:
        raise DataError(
            f"{name}: its codec is {quoted(blocks.codec)}, which skewless doesn't read. "
            f"Write it with one of {', '.join(_CODECS[1:])}."
        )
    if not isinstance(blocks.writer_schema, dict) or "fields" not in blocks.writer_schema:
        raise DataError(f"{name}: its rows are not records, so it has no columns. Write records.")
    types, header = Types(blocks.metadata["avro.schema"]), io.BytesIO()
    stream.seek(-_SYNC_BYTES, io.SEEK_CUR)
    fastavro.writer(header, types.stored, [], blocks.codec, sync_marker=stream.read(_SYNC_BYTES))
    return blocks, types, header.getvalue()


@contextlib.contextmanager
def _checked(name: str) -> Iterator[None]:
    """fastavro and its codecs report damage with errors of many kinds."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DataError) or getattr(error, "filename", None):
            raise
        raise damaged(name, str(error) or "it ends too early") from None
