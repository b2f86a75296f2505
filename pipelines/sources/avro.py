"""Avro container files."""

import contextlib
import io
import itertools
from collections.abc import Iterator
from typing import Any

import fastavro

from ...columns.coerce import Cells
from ...schemas.errors import DataError
from ...schemas.job import ReadSettings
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
from .common.objects import leaf_paths, numbered, pick

_BATCH_ROWS = 16_384


class Avro(Format):
    name = "avro"
    extensions = ("avro",)
    magic = b"Obj\x01"

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        data = unpacked(file, planner)
        with data.open() as stream, _checked(file.name):
            blocks: Any = fastavro.block_reader(stream)
            fields = [field["name"] for field in blocks.writer_schema["fields"]]
            check_column_count(len(fields), file.name, planner.settings)
            heads = {name: name.partition(".") for name in planner.settings.schema}
            found = find_columns([head for head, _, _ in heads.values()], fields, file.name)
            paths = {
                name: fields[found[head]] + dot + rest for name, (head, dot, rest) in heads.items()
            }
            header_end = start = end = stream.tell()
            first = rows = 1
            for block in blocks:
                end, rows = block.offset + block.size, rows + block.num_records
                if end - start >= planner.range_bytes:
                    yield Part(file, data, start, end, first, (header_end, paths))
                    start, first = end, rows
            if end > start:
                yield Part(file, data, start, end, first, (header_end, paths))

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        header_end, paths = part.details
        stream, first = io.BytesIO(part.data.read(0, header_end) + part.read()), part.first_line
        with _checked(part.file.name):
            records = fastavro.reader(stream)
            while rows := list(itertools.islice(records, _BATCH_ROWS)):
                cells = pick(rows, paths.values())
                yield numbered(
                    {name: cells[path] for name, path in paths.items()}, first, rows.__getitem__
                )
                first += len(rows)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        with unpacked(file, planner).open() as stream, _checked(file.name):
            rows: list[Any] = list(itertools.islice(fastavro.reader(stream), PEEK_ROWS // 10))
            planner.has_more = len(rows) == PEEK_ROWS // 10
            return pick(rows, leaf_paths(rows))


@contextlib.contextmanager
def _checked(name: str) -> Iterator[None]:
    """fastavro and its codecs report damage with errors of many kinds."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DataError) or getattr(error, "filename", None):
            raise
        raise damaged(name, str(error) or "it ends too early") from None
