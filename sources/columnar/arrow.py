"""Arrow's own files and streams, and ORC. Planning copies their wanted columns, cut into parts."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.orc

from ...columns.arrays import combine_chunks
from ...columns.coerce import Cells
from ...schemas.job import ReadSettings
from ..base import PEEK_ROWS, Format, Part, Planner, Rows, SourceFile, check_column_count
from ..common.compression import unpacked
from ..common.objects import numbered
from .typed_columns import arrow_errors_explained, columns_in, named_cells, no_rows

Opened = tuple[pa.Schema, Callable[[list[str]], Iterator[pa.RecordBatch]]]
"""A file's schema, and what gives its batches, with at least the named columns."""


class Batched(Format):
    """Data that comes as a series of batches. A subclass gives `_open`, or else `opened`."""

    def _open(self, stream: BinaryIO) -> Opened:
        raise NotImplementedError

    @contextlib.contextmanager
    def opened(self, file: SourceFile, planner: Planner) -> Iterator[Opened]:
        with unpacked(file, planner, self.name).open() as stream, arrow_errors_explained(file.name):
            opened = self._open(stream)
            check_column_count(len(opened[0]), file.name, planner.settings)
            yield opened

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        with self.opened(file, planner) as (schema, batches):
            found = [column.path for column in columns_in(no_rows(schema))]
            paths = {name: found[at] for name, at in planner.find_columns(found, file.name).items()}
            wanted = [n for n in schema.names if any(p.startswith(n) for p in paths.values())]
            tables = (_selected(batch, paths) for batch in batches(wanted or schema.names[:1]))
            first = 1
            for index, table in enumerate(_resized(tables, planner.range_bytes)):
                copy = planner.scratch / str(index)
                with copy.create() as sink, pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table)
                yield Part(file, copy, 0, table.nbytes, first)
                first += len(table)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        table = pa.ipc.open_stream(part.data.read()).read_all()
        yield numbered({name: table[name] for name in settings.schema}, part.first_line, len(table))

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        with self.opened(file, planner) as (schema, batches):
            tables = (pa.table(named_cells(batch)) for batch in batches(schema.names))
            first = list(itertools.islice(_resized(tables, planner.range_bytes), 2))
        planner.has_more = len(first) > 1 or any(len(table) > PEEK_ROWS for table in first)
        if not first:
            return named_cells(no_rows(schema))
        return {name: combine_chunks(first[0][name][:PEEK_ROWS]) for name in first[0].column_names}


class Arrow(Batched):
    name = "arrow"
    extensions = ("arrow", "arrows", "feather", "ipc")

    def _open(self, stream: BinaryIO) -> Opened:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        try:
            reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream)
        except TypeError:  # once pandas has registered its types, it fails on pd.cut's bins
            raise pa.ArrowNotImplementedError("one of its extension types won't load") from None
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        return reader.schema, lambda _: map(_validated, batches)


class Orc(Batched):
    name = "orc"
    extensions = ("orc",)

    def _open(self, stream: BinaryIO) -> Opened:
        orc = pyarrow.orc.ORCFile(stream)
        return orc.schema, lambda names: (orc.read_stripe(n, names) for n in range(orc.nstripes))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The format has no checksums, and a bad offset would crash the process."""
    batch.validate(full=True)
    return batch


def _selected(batch: pa.RecordBatch, paths: dict[str, str]) -> pa.Table:
    """With none of its columns wanted, a table still needs one to have rows."""
    return pa.table(named_cells(batch, paths) or {"": pa.nulls(len(batch))})


def _resized(tables: Iterator[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows, in tables of about `size` bytes."""
    pending: list[pa.Table] = []
    filled = 0
    for table in filter(len, tables):
        step = max(1, len(table) * size // max(table.nbytes, len(table)))
        for start in range(0, len(table), step):
            pending.append(table[start : start + step])
            filled += max(pending[-1].nbytes, len(pending[-1]))
            if filled > size // 2:
                yield pa.concat_tables(pending)
                pending, filled = [], 0
    if pending:
        yield pa.concat_tables(pending)
