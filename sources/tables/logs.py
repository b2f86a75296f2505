"""Tables whose log says which of their files count: Delta is read, and others refused by name."""

import contextlib
import importlib.util
import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ...columns.coerce import as_written
from ...schemas.errors import DataError, JobError, first_line_of, listed
from ...schemas.value_type import ValueType
from ...storage.disk import Scratch
from ...storage.locate import locate
from ...storage.location import Location
from ..base import SourceFile, damaged, extension_of
from ..columnar.parquet import Parquet
from ..columnar.typed_columns import columns_in, named_cells, no_rows
from .partitions import is_partition
from .spark_types import copy_with_stored_types

DELTA_LOG = "_delta_log"
_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
"""Those that change nothing for us, or that are refused only where a table uses them."""
_STREAM_LOG = "_spark_metadata"
_MARKS = {
    "Delta": rf"{DELTA_LOG}/.+",
    "Spark's stream": rf"{_STREAM_LOG}/\d+(\.compact)?",
    "an Iceberg table": r"metadata/v?\d+(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?",
    "a Hudi table": r"(\.hoodie/.+|\.hoodie_partition_metadata[^/]*)",
    "a Paimon table": r"snapshot/snapshot-\d+",
    "a Lance dataset": r"_versions/\d+\.manifest",
    "a transactional Hive table": r"(delete_)?delta_\d{7}_\d{7}[^/]*/bucket_\d+[^/]*",
    "a DuckLake table": r"ducklake-[-0-9a-f]{36}(-delete)?\.parquet",
}
"""A file in each kind of table. The first counts, as a Delta table may have an Iceberg log too."""
_LOG_FILES = {
    DELTA_LOG: "[0-9]*",
    _STREAM_LOG: "[0-9]*",
    "metadata": "*.metadata.json*",
    ".hoodie": "hoodie.properties",
}
"""For each folder that may hold a log, a glob for the files that show it to."""
_TABLE_FILES = ("parquet", "orc", "avro")


class Delta(Parquet):
    name = "delta"
    extensions = ()


def delta_files(root: Location) -> list[SourceFile]:
    """Those of the newest version, in the order in which they were written."""
    actions, columns = _read_log(root)
    files = []
    for action in sorted(actions, key=lambda action: (action["modification_time"], action["path"])):
        path = unquote(action["path"])
        is_elsewhere = "://" in path or path.startswith(("/", "file:"))
        location = _elsewhere(path) if is_elsewhere else root / path
        partition = tuple((action.get("partition") or {}).items())
        size = action["size_bytes"]
        file = SourceFile(location, str(location), size, Delta.name, None, (), partition, columns)
        files.append(file)
    if not files:
        raise DataError(f"{root}: the Delta table has no rows in its newest version. Add some.")
    return files


def _elsewhere(path: str) -> Location:
    """Reached from its folder, so that one listing gives the stamps of a clone's files there."""
    file = locate(path.removeprefix("file:"))
    return type(file)(file.parent.path) / file.name


def _read_log(root: Location) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    if importlib.util.find_spec("deltalake") is None:
        raise JobError(
            f"{root}: this is a Delta table, which needs the deltalake library. "
            "Install skewless with its delta extra."
        )
    import deltalake

    with Scratch() as scratch:
        # From a local copy, so that only our own client and credentials reach a store.
        log = (root / DELTA_LOG).on_disk(scratch)
        os.symlink(log, link := os.path.join(scratch, DELTA_LOG))
        try:
            try:
                table = deltalake.DeltaTable(scratch)
            except deltalake.exceptions.DeltaError as error:
                if "'udt'" not in str(error):
                    raise
                os.remove(link)
                copy_with_stored_types(Path(log), Path(link))
                table = deltalake.DeltaTable(scratch)
            actions = pa.table(table.get_add_actions())
            schema = pa.schema(table.schema().to_arrow())
        except Exception as error:  # its Rust side raises plain Exceptions too
            cause = first_line_of(error).replace(scratch, str(root))
            raise DataError(
                f"{root}: deltalake can't read this Delta table's log: {cause}. "
                "Copy the table again, or export it as Parquet."
            ) from None
    features = sorted(set(table.protocol().reader_features or ()) - _KNOWN_FEATURES)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.append("column mapping")
    if "deletion_vector" in actions.column_names and len(actions["deletion_vector"].drop_null()):
        features.append("deletion vectors")
    if features:
        raise DataError(
            f"{root}: this Delta table uses {listed(features)}, which skewless can't honour. "
            "Write a copy of it without that, or export it as Parquet."
        )
    files = actions.select(["path", "size_bytes", "modification_time"])
    if "partition" in actions.column_names:  # deltalake gives its values typed
        typed = named_cells(actions.select(["partition"]))
        texts = {
            path.removeprefix("partition."): as_written(cells, ValueType("string"))
            for path, cells in typed.items()
        }
        files = files.append_column("partition", pa.table(texts).to_struct_array())
    paths = tuple(column.path for column in columns_in(no_rows(schema)) if not column.is_struct)
    return files.to_pylist(), paths


def by_their_logs(
    folder: Location, names: Collection[str], is_glob: bool
) -> tuple[list[SourceFile], list[str]]:
    """Of a folder's files: those that a Delta log lists, and the others that no log rules out."""
    paths = {(folder / name).path: name for name in names}
    of_delta: list[SourceFile] = []
    for root, kind in _tables(folder, list(paths), is_glob).items():
        inside = {path for path in paths if path.startswith(root.path + "/")}
        if kind == "Delta":
            is_whole = not is_glob and folder.holds(root)
            of_delta += [f for f in delta_files(root) if is_whole or f.location.path in inside]
        elif kind == "Spark's stream":
            committed = _committed(root / _STREAM_LOG)
            inside = {path for path in inside if path.rpartition("/")[2] not in committed}
        else:
            raise DataError(
                f"{root}: this is {kind}, whose log skewless can't read. Its files alone would "
                "give rows that were deleted or replaced. Export it as Parquet or as a Delta table."
            )
        paths = {path: name for path, name in paths.items() if path not in inside}
    return of_delta, list(paths.values())


def _tables(folder: Location, paths: list[str], is_glob: bool) -> dict[Location, str]:
    """A path may name only part of a table, and leave its log out."""
    seen = list(paths)
    roots = set(_roots(paths))
    below = {root for root in roots if root.startswith(f"{folder.path}/")}
    if is_glob:  # all at once, as there is a root for each partition
        logs = [f"{root[len(folder.path) + 1 :]}/{log}" for root in below for log in _LOG_FILES]
        seen += [(folder / name).path for name in folder.files_in(sorted(logs))]
    for root in sorted((roots - below) | {folder.path}) if roots else ():
        if is_glob or root != folder.path:
            seen += _log_files(type(folder)(root))
    tables: dict[Location, str] = {}
    for kind, mark in _MARKS.items():
        for found in filter(None, map(re.compile(f"/{mark}$").search, seen)):
            tables.setdefault(type(folder)(found.string[: found.start()]), kind)
    return tables


def _roots(paths: list[str]) -> Iterator[str]:
    """Where the table of each file would start. Iceberg's are below `data`."""
    for root in {path.rpartition("/")[0] for path in paths if extension_of(path) in _TABLE_FILES}:
        while is_partition(root.rpartition("/")[2]):
            yield root
            root = root.rpartition("/")[0]
        yield from (root, root.removesuffix("/data"))


def _log_files(root: Location) -> Iterator[str]:
    for log, pattern in _LOG_FILES.items():
        # The right to read some files need not reach above them.
        with contextlib.suppress(OSError):
            yield from [(root / log / name).path for name in (root / log).matches(pattern)]


def _committed(log: Location) -> set[str]:
    """A stream's task that failed leaves a file that no batch lists."""
    names = set()
    for batch in (name for name in log.files() if name[0].isdecimal()):
        try:
            entries = map(json.loads, (log / batch).read().splitlines()[1:])
            names |= {unquote(entry["path"].rpartition("/")[2]) for entry in entries}
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(str(log / batch), error) from None
    return names
