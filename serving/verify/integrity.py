"""Checks an output's files and shards against its manifest."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from ...columns.tfrecord import DamagedRecord, read_records
from ...schemas.errors import quoted
from ...schemas.manifest import ASSETS, Manifest, Shard
from ...storage.location import Location
from ...transforms.ops.registry import last_making

Problems = dict[str, str]
"""A message for each thing that is wrong, however many rows show it."""

Place = tuple[str, int]
"""A shard's path, and a record's position in it."""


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
        present = {f"{name}/{n}" for n in (root / name).files() if ".tfrecord" in n}
        for stray in present - {shard.path for shard in split.shards}:
            problems[stray] = f"{stray} is not in the manifest."
        if split.rows != sum(shard.rows for shard in split.shards):
            problems[name] = (
                f"The manifest's row count for split {quoted(name)} is not the sum of its shards'."
            )
    return problems


def check_shards(
    root: Location, manifest: Manifest, wanted: Collection[Place]
) -> tuple[Problems, dict[Place, bytes]]:
    """Reads every record, and keeps the wanted ones of the shards that are whole."""
    problems, kept = {}, {}
    for shard in (shard for split in manifest.splits.values() for shard in split.shards):
        numbers = {number for path, number in wanted if path == shard.path}
        records = enumerate(_records(root / shard.path, shard, manifest.compression))
        try:
            kept.update({(shard.path, n): record for n, record in records if n in numbers})
        except (DamagedRecord, EOFError, zlib.error, gzip.BadGzipFile) as error:
            problems[shard.path] = f"{shard.path} is damaged: {error}."
    return problems, kept


def _records(file: Location, shard: Shard, compression: str) -> Iterator[bytes]:
    if (size := file.size()) is None:
        raise DamagedRecord("it is missing")
    if size != shard.bytes:
        raise DamagedRecord(f"it has {size:,} bytes, and {shard.bytes:,} were written")
    if file.checksum() != shard.crc32c:
        raise DamagedRecord("its checksum is not the one that was written")
    rows = 0
    with file.open() as stream:
        plain: Any = gzip.GzipFile(fileobj=stream) if compression == "gzip" else stream
        for record in read_records(plain):
            rows += 1
            yield record
    if rows != shard.rows:
        raise DamagedRecord(f"it has {rows:,} rows, and the manifest says {shard.rows:,}")
