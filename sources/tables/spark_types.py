"""Spark gives a vector a type of its own in a Delta log, for which deltalake refuses the table.

The files hold such a column as the `sqlType` that the log names beside it.
"""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


def copy_with_stored_types(log: Path, copy: Path) -> None:
    """Leaves out the checksum files and the hint to the last checkpoint, which are optional and
    would describe the files as they were.
    """
    copy.mkdir()
    for file in log.iterdir():
        if file.suffix == ".json":
            lines = filter(bytes.strip, file.read_bytes().splitlines())
            actions = (json.loads(line, object_hook=_with_stored_types) for line in lines)
            (copy / file.name).write_text("\n".join(map(json.dumps, actions)))
        elif file.suffix == ".parquet":
            pq.write_table(_checkpoint(pq.read_table(file)), copy / file.name)
        elif file.is_dir():
            (copy / file.name).symlink_to(file)


def _checkpoint(table: pa.Table) -> pa.Table:
    if (at := table.schema.get_field_index("metaData")) < 0:
        return table
    rows = [about and _with_stored_types(about) for about in table[at].to_pylist()]
    return table.set_column(at, table.field(at), pa.array(rows, table[at].type))


def _with_stored_types(about: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(text := about.get("schemaString"), str):
        return about
    schema = json.loads(
        text, object_hook=lambda kind: kind["sqlType"] if kind.get("type") == "udt" else kind
    )
    return about | {"schemaString": json.dumps(schema)}
