"""A table's columns by their dotted paths, each with the type that its writer meant."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from ...columns.arrays import combine_chunks, is_list
from ...columns.coerce import Cells
from ...columns.logical_types import decoded, opaque
from ...schemas.errors import DataError, first_line_of
from ..base import damaged

SPARK_TYPE = "spark.sql.catalyst.type"
"""In ORC and Avro, the attribute with the type of what Spark stores as plain ints."""


@dataclass(frozen=True)
class Column:
    path: str
    field: pa.Field
    stored: pa.Array | pa.ChunkedArray
    is_struct: bool
    fetched_as: str
    """Its path, or that of the extension type around it, which Arrow reads whole or not at all."""

    def cells(self, annotations: Mapping[str, str] | None = None) -> pa.Array:
        """`annotations` has, by path, the types that a file names and Arrow doesn't know."""
        array, field = decoded(self.stored, self.field), self.field
        while is_list(field.type):
            field = field.type.value_field
        of_spark = (field.metadata or {}).get(SPARK_TYPE.encode(), b"").decode()
        if of_spark == "timestamp_ntz" and array.type == pa.int64():
            return array.view(pa.timestamp("us"))
        name = of_spark if of_spark.startswith("interval") else (annotations or {}).get(self.path)
        return opaque(array, name) if name else array


def columns_in(table: pa.Table | pa.RecordBatch) -> list[Column]:
    """A struct is there too, before its fields, so that it can be refused by its type."""

    def walk(path: str, field: pa.Field, stored: pa.Array, whole: str = "") -> Iterator[Column]:
        is_struct = pa.types.is_struct(getattr(stored.type, "storage_type", stored.type))
        if isinstance(stored.type, pa.BaseExtensionType):
            whole = whole or path
        yield Column(path, field, stored, is_struct, whole or path)
        if is_struct:
            struct = combine_chunks(stored)
            struct = getattr(struct, "storage", struct)
            for child, array in zip(struct.type, struct.flatten(), strict=True):
                yield from walk(f"{path}.{child.name}", child, array, whole)

    pairs = zip(table.schema, table.columns, strict=True)
    return [column for field, stored in pairs for column in walk(field.name, field, stored)]


def named_cells(
    table: pa.Table | pa.RecordBatch,
    paths: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> dict[str, Cells]:
    """The columns at these paths, by name. Without `paths`, all that are not structs."""
    columns = {column.path: column for column in columns_in(table)}
    if paths is None:
        paths = {path: path for path, column in columns.items() if not column.is_struct}
    return {name: columns[path].cells(annotations) for name, path in paths.items()}


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)


@contextlib.contextmanager
def arrow_errors_explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "filename", None):
            raise
        is_beyond_arrow = isinstance(error, NotImplementedError) or any(
            words in str(error).lower()
            for words in ("out of range for nano", "encrypt", "not supp")
        )
        if not is_beyond_arrow:
            raise damaged(name, error) from None
        raise DataError(
            f"{name}: Arrow can't read this file: {first_line_of(error)}. "
            "Write it again as Parquet, with the writer's default options."
        ) from None
