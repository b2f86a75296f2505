"""Checks an output's files and shards against its manifest."""

import gzip
import zlib
from collections.abc import Collection
from typing import Any, BinaryIO, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from ...columns.tfrecord import DamagedRecord, read_records
from ...schemas.errors import first_line_of, quoted
from ...schemas.manifest import ASSETS, Manifest, Shard
from ...storage.location import Location
from ...transforms.ops.registry import last_making
from ...transforms.tables import parquet_schema, table_schema

Problems = dict[str, str]
"""A message for each file or split that is wrong, by its path."""

Place = tuple[str, int]
"""A shard's path, and a record's position in it."""

Record: TypeAlias = bytes | pa.RecordBatch
"""A TFRecord's contents, or one row of Parquet."""

_Read = tuple[int, dict[int, Record]]
"""How many records a shard has, and the wanted ones by their position."""


def check_files(root: Location, manifest: Manifest) -> Problems:
    """Everything but the shards' contents."""
    owners = {
        f"{ASSETS}/{op.fitted['file']}": name
        for name, spec in manifest.features.items()
        if (op := last_making(spec, "tokens"))
    }
    problems = {}
    for name, checksum in manifest.files.items():
        file = root / name
        if file.size() is None or file.checksum() != checksum:
            role = f", the vocabulary of feature {quoted(owners[name])}," if name in owners else ""
            state = "is missing" if file.size() is None else "has changed since it was written"
            problems[name] = f"{name}{role} {state}."
    for name, split in manifest.splits.items():
        present = {f"{name}/{n}" for n in (root / name).files() if f".{manifest.format}" in n}
        for stray in present - {shard.path for shard in split.shards}:
            problems[stray] = f"{stray} is not in the manifest."
        if split.rows != sum(shard.rows for shard in split.shards):
            problems[name] = (
                f"The manifest's row count for split {quoted(name)} is not the sum of its shards'."
            )
    return problems


def check_shards(
    root: Location, manifest: Manifest, wanted: Collection[Place]
) -> tuple[Problems, dict[Place, Record]]:
    """Reads every record, and keeps the wanted ones of the shards that are whole."""
    problems, kept = {}, {}
    for shard in (shard for split in manifest.splits.values() for shard in split.shards):
        numbers = {number for path, number in wanted if path == shard.path}
        try:
            records = _records(root / shard.path, shard, manifest, numbers)
            kept.update({(shard.path, number): record for number, record in records.items()})
        except (DamagedRecord, EOFError, zlib.error, gzip.BadGzipFile) as error:
            problems[shard.path] = f"{shard.path} is damaged: {error}."
    return problems, kept


def _records(
    file: Location, shard: Shard, manifest: Manifest, wanted: set[int]
) -> dict[int, Record]:
    if (size := file.size()) is None:
        raise DamagedRecord("it is missing")
    if size != shard.bytes:
        raise DamagedRecord(f"it has {size:,} bytes, and {shard.bytes:,} were written")
    if file.checksum() != shard.crc32c:
        raise DamagedRecord("its checksum is not the one that was written")
    read = _read_parquet if manifest.format == "parquet" else _read_tfrecords
    with file.open() as stream:
        rows, kept = read(stream, manifest, wanted)
    if rows != shard.rows:
        raise DamagedRecord(f"it has {rows:,} rows, and the manifest says {shard.rows:,}")
    return kept


def _read_tfrecords(stream: BinaryIO, manifest: Manifest, wanted: set[int]) -> _Read:
    plain: Any = gzip.GzipFile(fileobj=stream) if manifest.compression == "gzip" else stream
    rows, kept = 0, {}
    for record in read_records(plain):
        if rows in wanted:
            kept[rows] = record
        rows += 1
    return rows, kept


def _read_parquet(stream: BinaryIO, manifest: Manifest, wanted: set[int]) -> _Read:
    rows, kept = 0, {}
    try:
        file = pq.ParquetFile(stream, pre_buffer=False)
        own = table_schema(manifest.features)  # format 2 changed no name
        if file.schema_arrow not in (parquet_schema(manifest.features), own):
            raise DamagedRecord("its columns are not those of the manifest's features")
        for number in range(file.num_row_groups):
            for batch in file.read_row_group(number).to_batches():
                for n in (n for n in wanted if rows <= n < rows + len(batch)):
                    kept[n] = batch.take([n - rows]).rename_columns(own.names)
                rows += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise DamagedRecord(first_line_of(error)) from None
    return rows, kept
