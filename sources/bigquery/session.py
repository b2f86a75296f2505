"""The launcher's part: a read session, which is a snapshot of the rows, divided into streams."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass
from typing import Any

from ...schemas.errors import DataError
from ...schemas.job import ReadSettings
from ...schemas.job_file.table_names import table_parts
from ..base import folded
from . import queries
from .connection import LAUNCHER_PATIENCE, Endpoints, api_client, storage_client, storage_retry
from .errors import bigquery_errors_explained

_STREAM_BYTES = 32 << 20
_MOST_STREAMS = 1000  # BigQuery's limit
_STORED_TYPES = ("TABLE", "SNAPSHOT")
"""Views and external tables can be read only through a query."""


@dataclass(frozen=True)
class Session:
    streams: list[str]
    size: int
    """BigQuery's estimate, in bytes."""
    schema: bytes
    """Arrow's, of the columns that are read."""
    columns: tuple[str, ...]
    """All that the table has."""


def open_session(settings: ReadSettings, endpoints: Endpoints) -> tuple[Session, str]:
    """Also gives a version, which two sessions share only if they have the same rows."""
    source, place = settings.source, settings.place
    with (
        bigquery_errors_explained(place, "Check the table's name, or read it with a query."),
        api_client(endpoints, settings) as client,
        storage_client(endpoints) as storage,
    ):
        opener = _Opener(client, storage, settings)
        if source.query:
            with bigquery_errors_explained(place, "Fix the query.", is_query=True):
                queries.check_only_reads(client, source.query, place)
            return opener.of_query(source.query), uuid.uuid4().hex
        name = ".".join(table_parts(str(source.table)))
        table = opener.table(name)
        if not table.schema:
            raise DataError(f"{place}: {name} has no columns. Name a table with data in it.")
        if table.table_type not in _STORED_TYPES:
            query = queries.select(_wanted(table, settings), name)
            return opener.of_query(query, table), uuid.uuid4().hex
        session, version = opener.of_table(table), _version(table)
        # The snapshot is of this version only if the table didn't change meanwhile.
        return session, version if version == _version(opener.table(name)) else uuid.uuid4().hex


@dataclass(frozen=True)
class _Opener:
    client: Any
    storage: Any
    settings: ReadSettings

    def table(self, name: str) -> Any:
        from google.cloud import bigquery

        return self.client.get_table(name, bigquery.DEFAULT_RETRY.with_timeout(LAUNCHER_PATIENCE))

    def of_query(self, query: str, view: Any = None) -> Session:
        fix = f"Fix the {'view' if view else 'query'}"
        fix += ", or temp_dataset." if self.settings.source.temp_dataset else "."
        with (
            bigquery_errors_explained(self.settings.place, fix, is_query=not view),
            queries.result_of(self.client, query, self.settings, self.of_table) as result,
        ):
            return self.of_table(result, queries.is_ordered(query), view)

    def of_table(self, table: Any, is_ordered: bool = False, view: Any = None) -> Session:
        """`view` is what the table holds some columns of."""
        wanted = _wanted(table, self.settings)
        stream_bytes = self.settings.source.range_bytes or _STREAM_BYTES
        streams = 1 if is_ordered else math.ceil(_size(table, len(wanted)) / stream_bytes)
        session = self.storage.create_read_session(
            parent=f"projects/{self.client.project}",
            read_session={
                "table": table.to_bqstorage(),
                "data_format": "ARROW",
                "read_options": {"selected_fields": wanted},
            },
            max_stream_count=min(max(streams, 1), _MOST_STREAMS),
            retry=storage_retry(LAUNCHER_PATIENCE),
        )
        return Session(
            [stream.name for stream in session.streams],
            session.estimated_total_bytes_scanned or _size(table, len(wanted)),
            session.arrow_schema.serialized_schema,
            tuple(field.name for field in (view or table).schema),
        )


def _wanted(table: Any, settings: ReadSettings) -> list[str]:
    """With no schema, all. Otherwise at least one, since to name none is to ask for all."""
    names = [field.name for field in table.schema]
    asked_for = {folded(name.partition(".")[0]) for name in settings.schema}
    return [name for name in names if folded(name) in asked_for or not asked_for] or names[:1]


def _size(table: Any, columns: int) -> int:
    """Rather too large, as small streams are put together again. Not every server gives bytes."""
    streamed = table.streaming_buffer and table.streaming_buffer.estimated_bytes
    return max(table.num_bytes or 0, (table.num_rows or 0) * columns * 8) + (streamed or 0)


def _version(table: Any) -> str:
    if table.streaming_buffer:  # rows arrive there with no change to the table's time
        return uuid.uuid4().hex
    return f"{table.created} {table.modified} {table.num_rows} {table.num_bytes}"
