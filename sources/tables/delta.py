"""Delta tables. The deltalake library reads the log, and our Parquet reader the files it lists."""

from __future__ import annotations

import importlib.util
import os
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ...schemas.errors import DataError, JobError, first_line_of, listed
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.scratch import Scratch
from ..base import SourceFile
from ..columnar.parquet import Parquet
from ..columnar.typed_columns import columns_in, no_rows

DELTA_LOG = "_delta_log"
_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
"""Those that change nothing for us, or that are refused only where a table uses them."""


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
        location = locate(path.removeprefix("file:")) if is_elsewhere else root / path
        values = (action.get("partition") or {}).items()
        partition = tuple((key, None if value is None else str(value)) for key, value in values)
        size = action["size_bytes"]
        files.append(
            SourceFile(location, str(location), size, Delta.name, None, (), partition, columns)
        )
    if not files:
        raise DataError(f"{root}: the Delta table has no rows in its newest version. Add some.")
    return files


def _read_log(root: Location) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    if importlib.util.find_spec("deltalake") is None:
        raise JobError(
            f"{root}: this is a Delta table, which needs the deltalake library. "
            "Install skewless with its delta extra."
        )
    import deltalake

    with Scratch() as scratch:
        # From a local copy, so that only our own client and credentials reach a store.
        os.symlink((root / DELTA_LOG).on_disk(scratch), os.path.join(scratch, DELTA_LOG))
        try:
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
    needed = {"path", "size_bytes", "modification_time", "partition"} & set(actions.column_names)
    paths = tuple(column.path for column in columns_in(no_rows(schema)) if not column.is_struct)
    return actions.select(list(needed)).to_pylist(), paths
