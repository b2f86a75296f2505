"""Parquet pieces and shards. A slice of a piece is read from the row groups that hold it."""

import functools
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...columns.arrays import offsets_of
from ...schemas.manifest import FeatureSpec
from ...storage.location import Location
from ...transforms.tables import item_type, parquet_schema, to_batch
from .base import Fields, Sink, Slice, Writer

GROUP_ROWS, GROUP_BYTES = 1 << 16, 16 << 20
"""A row group ends at whichever comes first. The bytes are those in memory."""
_SHUFFLED_SHARE = 4
"""A shuffle reads thin slices of a piece, so its row groups are smaller by this factor."""
_DICTIONARY_BYTES = 1 << 16
"""Past this, a column's values hardly repeat, and the rest of them are written plain."""
_BUFFER_BYTES = 1 << 20
_TEXT_BYTES = 16
_MOST_IDS_AS_DELTAS = 1 << 26
"""fastparquet silently misreads deltas of more than 28 bits."""


class ParquetSink(Sink):
    """Its records are structs, with a field for each column."""

    @property
    def suffix(self) -> str:
        return ".parquet"

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return parquet_schema(self.features)

    @functools.cached_property
    def options(self) -> dict[str, Any]:
        """As deltas, ids take the same room as with a dictionary, and half the time."""
        ids, others = [], []
        for column, spec in zip(self.schema, self.features.values(), strict=True):
            is_narrow = spec.cardinality is not None and spec.cardinality <= _MOST_IDS_AS_DELTAS
            if is_narrow and spec.dtype == "int64" and not spec.shape:
                ids.append(column.name)
            elif spec.layout != "image":
                others.append(column)
        paths, codec = _leaf_paths(pa.schema(others)), self.settings.codec
        return {
            "column_encoding": dict.fromkeys(ids, "DELTA_BINARY_PACKED"),
            "use_dictionary": paths,
            "dictionary_pagesize_limit": _DICTIONARY_BYTES,
            "write_statistics": paths,
            "write_page_checksum": True,
            "compression": codec,
            "compression_level": 1 if codec in ("gzip", "zstd") else None,
        }

    def row_bytes(self) -> int:
        return sum(map(_value_bytes, self.features.values()))

    def encode(self, fields: Fields, rows: int) -> pa.Array:
        return to_batch(fields, self.features, self.schema, rows).to_struct_array()

    def size_of(self, records: pa.Array) -> int:
        return records.nbytes

    def read(self, some: Slice) -> Iterator[pa.Array]:
        with some.piece.data.open() as stream:
            file = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            starts = offsets_of(np.array([group.num_rows for group in groups])).tolist()
            for number, start in enumerate(starts[:-1]):
                low, high = max(some.start, start), min(some.end, starts[number + 1])
                if low < high:
                    table = file.read_row_group(number, use_threads=False)
                    for batch in table.slice(low - start, high - low).to_batches():
                        records = batch.to_struct_array()
                        # A copy of a slice lets the rest of its row group go.
                        yield records if len(batch) == len(table) else pa.concat_arrays([records])

    def writer(self, file: BinaryIO, piece: Location | None = None) -> Writer:
        return _Writer(self, file, _SHUFFLED_SHARE if piece and self.settings.shuffle else 1)


def _value_bytes(spec: FeatureSpec) -> int:
    """A list counts as one item."""
    if spec.layout == "image":
        return spec.width
    return spec.width * (_TEXT_BYTES if spec.dtype == "string" else item_type(spec).byte_width)


def _leaf_paths(schema: pa.Schema) -> list[str]:
    """The names by which Parquet's options know its columns, those inside lists too."""
    footer = pa.BufferOutputStream()
    pq.write_metadata(schema, footer)
    return [column.path for column in pq.read_metadata(footer.getvalue()).schema]


class _Outbox(list[bytes]):
    """What Arrow writes to. It can't fail, not even when an abandoned writer adds its footer."""

    closed = False

    def write(self, data: bytes | pa.Buffer) -> None:
        self.append(bytes(data))

    def close(self) -> None:
        pass


class _Writer(Writer):
    def __init__(self, sink: ParquetSink, file: BinaryIO, share: int) -> None:
        super().__init__(sink, file)
        self._most_rows, self._most_bytes = -(-GROUP_ROWS // share), -(-GROUP_BYTES // share)
        self._waiting: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._outbox = _Outbox()
        # Unbuffered, Arrow would wait for the interpreter's lock at every page.
        self._stream = pa.BufferedOutputStream(pa.PythonFile(self._outbox, "w"), _BUFFER_BYTES)
        self._parquet = pq.ParquetWriter(self._stream, sink.schema, **sink.options)

    def write(self, records: pa.Array) -> None:
        batch = pa.RecordBatch.from_struct_array(records)
        row_bytes = records.nbytes / len(records)
        while len(batch):
            fitting = (self._most_bytes - self._bytes) / row_bytes
            rows = min(len(batch), self._most_rows - self._rows, math.ceil(fitting))
            self._waiting.append(batch[:rows])
            self._rows += rows
            self._bytes += math.ceil(rows * row_bytes)
            batch = batch[rows:]
            if self._rows == self._most_rows or self._bytes >= self._most_bytes:
                self._end_group()

    def close(self) -> None:
        if self._waiting:
            self._end_group()
        self._parquet.close()
        self._stream.close()
        self._empty_outbox()

    def _end_group(self) -> None:
        self._parquet.write_table(pa.Table.from_batches(self._waiting), self._rows)
        self._waiting, self._rows, self._bytes = [], 0, 0
        self._empty_outbox()

    def _empty_outbox(self) -> None:
        for data in self._outbox:
            self._put(data)
        self._outbox.clear()
