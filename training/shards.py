"""Which rows of which shards a worker reads, and those rows as Arrow batches, all of one fit."""

import contextlib
import gzip
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns.tfrecord import DamagedRecord, read_records
from ..schemas.errors import OutputError, first_line_of
from ..schemas.manifest import FeatureSpec, Shard
from ..storage.disk import LocalPath
from ..storage.outputs import OutputFiles
from ..transforms.tables import parquet_names, table_schema

_PARSED_BYTES = 4 << 20
# With a damaged footer, a column may be absent or have another type.
_FAILURES = (OSError, EOFError, zlib.error, DamagedRecord, pa.ArrowException, KeyError, ValueError)


class Stretch(NamedTuple):
    shard: Shard
    rows: range

    def between(self, start: int, stop: int) -> slice:
        """Where its rows lie in the part of the shard from row `start` to row `stop`."""
        rows = self.rows
        first = max(rows.start - start, (rows.start - start) % rows.step)
        return slice(first, max(first, min(rows.stop, stop) - start), rows.step)


def is_by_file(shards: Sequence[Shard], workers: int) -> bool:
    """Whether each worker gets whole shards. Otherwise they take the rows in turn."""
    return len(shards) % workers == 0


def share_of(shards: Sequence[Shard], index: int = 0, workers: int = 1) -> list[Stretch]:
    if is_by_file(shards, workers):
        return [Stretch(shard, range(shard.rows)) for shard in shards[index::workers]]
    stretches, before = [], 0
    for shard in shards:
        stretches.append(Stretch(shard, range((index - before) % workers, shard.rows, workers)))
        before += shard.rows
    return stretches


def part_of(stretches: Sequence[Stretch], start: int, stop: int) -> list[Stretch]:
    """Those of their rows that lie between these positions, counted through all of them."""
    parts, before = [], 0
    for shard, rows in stretches:
        parts.append(Stretch(shard, rows[max(0, start - before) : max(0, stop - before)]))
        before += len(rows)
    return parts


def rows_in(stretches: Sequence[Stretch]) -> int:
    return sum(len(stretch.rows) for stretch in stretches)


class Block(NamedTuple):
    """What is read in one go: a row group of Parquet, or a whole file of TFRecords."""

    stretch: Stretch
    start: int
    """The first row's position in the shard."""
    group: int = 0
    footer: pq.FileMetaData | None = None


def check_sizes(files: OutputFiles, shards: Iterable[Shard]) -> None:
    """On a disk, it costs nothing to fail before training starts."""
    with files.unchanged():
        for shard in shards if isinstance(files.root, LocalPath) else ():
            _check_size(files, shard)


def _check_size(files: OutputFiles, shard: Shard) -> None:
    if (files.root / shard.path).size() != shard.bytes:
        raise OutputError(
            f"{files.root / shard.path}: missing, or not the size that was written. "
            "Run the job again."
        )


class ShardReader:
    def __init__(self, files: OutputFiles, features: Mapping[str, FeatureSpec]) -> None:
        self.files, self.features, self.schema = files, features, table_schema(features)
        self._stored = parquet_names(files.manifest.features)

    def table(self, split: str) -> pa.Table:
        return pa.Table.from_batches(self.batches(split), self.schema)

    def batches(self, split: str) -> Iterator[pa.RecordBatch]:
        shards = self.files.manifest.split(split).shards
        check_sizes(self.files, shards)
        blocks = (block for stretch in share_of(shards) for block in self.blocks(stretch))
        return itertools.chain(*map(self.read, blocks))

    def blocks(self, stretch: Stretch) -> list[Block]:
        """Those that hold any of its rows, in order."""
        if not stretch.rows:
            return []
        with self._reading(stretch.shard):
            _check_size(self.files, stretch.shard)
            if self.files.manifest.format == "tfrecord":
                return [Block(stretch, 0)]
            with self._parquet(stretch.shard) as file:
                footer = file.metadata
            sizes = (footer.row_group(n).num_rows for n in range(footer.num_row_groups))
            edges = [0, *itertools.accumulate(sizes)]
            _check_rows(edges[-1], stretch.shard.rows)
        return [
            Block(stretch, start, group, footer)
            for group, (start, stop) in enumerate(itertools.pairwise(edges))
            if range(stop - start)[stretch.between(start, stop)]
        ]

    def read(self, block: Block) -> Iterator[pa.RecordBatch]:
        """The block's rows that are in its stretch."""
        batches = self._records(block.stretch) if block.footer is None else self._group(block)
        while True:
            with self._reading(block.stretch.shard):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _group(self, block: Block) -> Iterator[pa.RecordBatch]:
        with self._parquet(block.stretch.shard, block.footer) as file:
            present = set(file.schema_arrow.names)  # format 2 changed no name
            names = [name if name in present else self._stored[name] for name in self.features]
            table = file.read_row_group(block.group, names)
            _check_rows(len(table), file.metadata.row_group(block.group).num_rows)
        table = table[block.stretch.between(block.start, block.start + len(table))]
        yield from (
            table.select(names).rename_columns(self.schema.names).cast(self.schema).to_batches()
        )

    @contextlib.contextmanager
    def _parquet(self, shard: Shard, footer: Any = None) -> Iterator[pq.ParquetFile]:
        file = self.files.root / shard.path
        is_local = isinstance(file, LocalPath)
        with pa.OSFile(file.path) if is_local else file.open() as stream:
            # From a store, neighbouring columns come in one request.
            yield pq.ParquetFile(
                stream, metadata=footer, pre_buffer=not is_local, page_checksum_verification=True
            )

    def _records(self, stretch: Stretch) -> Iterator[pa.RecordBatch]:
        from .example_tables import ExampleDecoder

        manifest, rows = self.files.manifest, stretch.rows
        decode, count = ExampleDecoder(self.features, manifest.record), 0
        with (self.files.root / stretch.shard.path).open() as file:
            plain: Any = gzip.GzipFile(fileobj=file) if manifest.compression == "gzip" else file
            wanted = itertools.islice(read_records(plain), rows.start, rows.stop, rows.step)
            for records in _bundled(wanted):
                count += len(records)
                yield decode(records)
        _check_rows(count, len(rows))

    @contextlib.contextmanager
    def _reading(self, shard: Shard) -> Iterator[None]:
        file = self.files.root / shard.path
        with self.files.unchanged():
            try:
                yield
            except MemoryError:  # Arrow's own is also an ArrowException
                raise
            except _FAILURES as error:
                # Arrow and gzip report damage as an OSError too, but without the system's words.
                if cause := getattr(error, "strerror", None):
                    raise OutputError(f"{file}: can't be read: {cause}.") from None
                raise OutputError(
                    f"{file}: damaged ({first_line_of(error)}). Run the job again."
                ) from None


def _check_rows(found: int, written: int) -> None:
    if found != written:
        raise DamagedRecord(f"it gives {found:,} rows, where {written:,} were written")


def _bundled(records: Iterable[bytes]) -> Iterator[list[bytes]]:
    bundle, size = [], 0
    for record in records:
        bundle.append(record)
        if (size := size + len(record)) >= _PARSED_BYTES:
            yield bundle
            bundle, size = [], 0
    if bundle:
        yield bundle
