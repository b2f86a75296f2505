"""The launcher's part: runs a query into a table that expires, and opens a read session on it."""

from __future__ import annotations

import contextlib
import math
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ...schemas.errors import DataError, JobError
from ...schemas.job import ReadSettings
from ...schemas.names import table_parts
from ..names import folded
from .clients import (
    LAUNCHER_PATIENCE,
    Endpoints,
    api_client,
    bigquery_errors_explained,
    storage_client,
    storage_retry,
)

_LIFETIME = timedelta(days=1)
_TEXT = re.compile(r"""(?s)('{3}|"{3}|['"`])(?:\\.|[^\\])*?\1|/\*.*?\*/|(?:--|#)[^\n]*""")
"""Strings, quoted names and comments."""
_FUNCTION = re.compile(r"(?i)\s*CREATE\s+(OR\s+REPLACE\s+)?TEMP(ORARY)?\s+FUNCTION\b")
_STREAM_BYTES = 32 << 20
_MOST_STREAMS = 1000  # BigQuery's limit
_STORED_TYPES = ("TABLE", "SNAPSHOT")
"""Views and external tables can be read only through a query."""


def select(columns: Iterable[str], table: str) -> str:
    return f"SELECT {', '.join(map(_identifier, columns))} FROM {_identifier(table)}"


def _identifier(name: str) -> str:
    return "`" + re.sub(r"[`\\]", r"\\\g<0>", name) + "`"


def is_ordered(query: str) -> bool:
    """Whether it has an ORDER BY of its own, beside those of its windows and subqueries."""
    *before, last = re.split(r"(?i)\bORDER\s+BY\b", _TEXT.sub(" ", query))
    return bool(before) and last.count(")") <= last.count("(")


def check_only_reads(client: Any, query: str, place: str) -> None:
    """By a dry run, which is free. A script isn't sent at all, as an emulator would run it."""
    from google.cloud import bigquery

    statements = [each for each in _TEXT.sub(" ", query).split(";") if each.strip()]
    if not all(map(_FUNCTION.match, statements[:-1])):
        raise JobError(f"{place}: the query has several statements. Give one SELECT statement.")
    retry = bigquery.DEFAULT_RETRY.with_timeout(LAUNCHER_PATIENCE)
    job = client.query(query, bigquery.QueryJobConfig(dry_run=True), retry=retry, job_retry=None)
    if job.statement_type not in (None, "SELECT"):
        raise JobError(
            f"{place}: BigQuery takes the query for {job.statement_type}, so it was not run. "
            "Give one SELECT statement."
        )


@contextlib.contextmanager
def result_of(
    client: Any, query: str, settings: ReadSettings, open_session: Callable[[Any], object]
) -> Iterator[Any]:
    """The table of its rows. Make the read session inside the block."""
    if dataset := settings.source.temp_dataset:
        yield _stored(client, query, dataset if "." in dataset else f"{client.project}.{dataset}")
    elif _serves_own_results(client, open_session):
        yield _run(client, query)
    else:  # an emulator, whose sessions hold their own copy of the rows
        dataset = f"{client.project}.{_new_name()}"
        client.create_dataset(dataset)
        try:
            yield _stored(client, query, dataset)
        finally:
            client.delete_dataset(dataset, delete_contents=True)


def _serves_own_results(client: Any, open_session: Callable[[Any], object]) -> bool:
    """A free query tells. It also shows that a right is lacking before a costly one has run."""
    from google.api_core.exceptions import NotFound

    table = _run(client, "SELECT 1 AS one")
    try:
        open_session(table)
    except NotFound:
        return False
    return True


def _stored(client: Any, query: str, dataset: str) -> Any:
    """One statement makes the table and sets its end, so no crash can leave it for good."""
    end = (datetime.now(UTC) + _LIFETIME).isoformat(" ", "seconds")
    name = f"{dataset}.{_new_name()}"
    options = f"OPTIONS (expiration_timestamp = TIMESTAMP '{end}')"
    client.query(f"CREATE TABLE {_identifier(name)} {options} AS\n{query}").result()
    return client.get_table(name)


def _run(client: Any, query: str) -> Any:
    job = client.query(query)
    job.result(max_results=0)
    return client.get_table(job.destination)


def _new_name() -> str:
    return f"skewless_{uuid.uuid4().hex}"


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
                check_only_reads(client, source.query, place)
            return opener.of_query(source.query), uuid.uuid4().hex
        name = ".".join(table_parts(str(source.table)))
        table = opener.table(name)
        if not table.schema:
            raise DataError(f"{place}: {name} has no columns. Name a table with data in it.")
        if table.table_type not in _STORED_TYPES:
            query = select(_wanted(table, settings), name)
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
            result_of(self.client, query, self.settings, self.of_table) as result,
        ):
            return self.of_table(result, is_ordered(query), view)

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
