"""A table or a query. Each stream is a file, which planning copies into the workspace in parts.

So every pass reads the same rows, however long the run takes.
"""

import contextlib
import math
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from ...schemas.errors import DataError, JobError, argument
from ...schemas.job import ReadSettings
from ...schemas.names import table_parts
from ...storage.disk import LocalPath
from ..base import Part, Planner, Rows, SourceFile
from ..columnar.arrow import Batched, Opened
from ..columnar.typed_columns import columns_in, no_rows
from ..names import folded
from .clients import (
    LAUNCHER_PATIENCE,
    WORKER_PATIENCE,
    Endpoints,
    api_client,
    bigquery_errors_explained,
    cause_of,
    reasons_of,
    storage_client,
    storage_retry,
)

URL_START = "bq://"
_QUERY = "<query>"
_ONE_SELECT = "Give one SELECT statement."
_EXPIRED = (
    "The rows must be copied within the six hours of a read session. "
    "Start a new run, not a resumed one, and with more workers if it took that long."
)
_LIFETIME = timedelta(days=1)
_TEXT = re.compile(r"""(?s)('{3}|"{3}|['"`])(?:\\.|[^\\])*?\1|/\*.*?\*/|(?:--|#)[^\n]*""")
"""Strings, quoted names and comments."""
_FUNCTION = re.compile(
    r"(?i)\s*CREATE\s+(OR\s+REPLACE\s+)?TEMP(ORARY)?\s+(AGGREGATE\s+)?FUNCTION\b"
)
_SELECT = re.compile(r"(?i)[\s(]*(SELECT|WITH|FROM)\b")
_STREAM_BYTES = 32 << 20
_MOST_STREAMS = 1000  # BigQuery's limit
_STORED_TYPES = ("TABLE", "SNAPSHOT")
"""Views and external tables can be read only through a query."""


@dataclass(frozen=True)
class _Stream:
    name: str | None
    """None for a table without rows."""
    size: int
    """An equal share of BigQuery's estimate, in bytes."""
    is_alone: bool
    endpoints: Endpoints
    """The launcher's, so that workers need no variable."""
    serialized_schema: bytes
    """Arrow's, of the columns that are read."""
    columns: tuple[str, ...]
    """All that the table has."""

    def schema(self) -> pa.Schema:
        data = pa.py_buffer(self.serialized_schema)
        return pa.schema(map(_plain, pa.ipc.read_schema(data) if data.size else ()))

    def whole_schema(self) -> pa.Schema:
        """With the columns that are not read too, which an error may suggest."""
        own = {field.name: field for field in self.schema()}
        return pa.schema(own.get(name) or pa.field(name, pa.null()) for name in self.columns)

    def batches(self, place: str) -> Iterator[pa.RecordBatch]:
        if self.name is None:
            return
        schema = self.schema()
        with bigquery_errors_explained(place, _EXPIRED), storage_client(self.endpoints) as client:
            # If the connection breaks, the client goes on from the row that it had reached.
            for response in client.read_rows(self.name, retry=storage_retry(WORKER_PATIENCE)):
                if data := response.arrow_record_batch.serialized_record_batch:
                    yield pa.ipc.read_record_batch(pa.py_buffer(data), schema)


class BigQuery(Batched):
    name = "bigquery"
    takes_table = True

    def find(self, settings: ReadSettings) -> list[SourceFile]:
        endpoints = Endpoints.from_environment()
        fix = "Check the table's name, or read it with a query."
        with (
            bigquery_errors_explained(settings.place, fix),
            api_client(endpoints, settings) as client,
            storage_client(endpoints) as storage,
        ):
            streams, version = _Opener(client, storage, endpoints, settings).open()
        name = ".".join(table_parts(table)) if (table := settings.source.table) else _QUERY
        # No such file exists. It lies beside the job file, where images' relative paths start.
        location = LocalPath(settings.resolve(f"<{self.name}>"))
        file = SourceFile(location, name, streams[0].size, self.name, version=version)
        return [replace(file, details=stream) for stream in streams]

    @contextlib.contextmanager
    def opened(self, file: SourceFile, planner: Planner) -> Iterator[Opened]:
        with contextlib.closing(file.details.batches(file.name)) as batches:
            yield file.details.whole_schema(), lambda _: batches

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        # A second try may get the rows in other batches, so it must not replace the first's parts.
        own = replace(planner.scratch, path=f"{planner.scratch.path}-{uuid.uuid4().hex[:12]}")
        copied, is_empty = replace(file, details=None), True
        for part in super().plan(file, replace(planner, scratch=own)):
            is_empty = False
            yield replace(part, file=copied)
        if is_empty and not file.details.is_alone:  # or a warning would say the table has no rows
            yield Part(copied, own, 0, 0)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        return super().read(part, settings) if part.size else iter(())

    def new_data_columns(
        self, files: Sequence[SourceFile], planner: Planner, label_columns: Collection[str]
    ) -> tuple[ReadSettings, Collection[str] | None]:
        """From the schema alone, so that the launcher reads no row."""
        columns = columns_in(no_rows(files[0].details.whole_schema()))
        return planner.settings, [column.path for column in columns]


@dataclass(frozen=True)
class _Opener:
    """The launcher's part: runs a query into a table that expires, and opens a read session."""

    client: Any
    storage: Any
    endpoints: Endpoints
    settings: ReadSettings

    def open(self) -> tuple[list[_Stream], str]:
        """Also gives a version, which two sessions share only if they have the same rows."""
        source, place = self.settings.source, self.settings.place
        if source.query:
            with bigquery_errors_explained(place, "Fix the query.", is_query=True):
                location = self._dry_run(source.query).location
            return self._of_query(source.query, location), uuid.uuid4().hex
        name = ".".join(table_parts(str(source.table)))
        table = self.client.get_table(name, _api_retry())
        if not table.schema:
            raise DataError(f"{place}: {name} has no columns. Name a table with data in it.")
        if table.table_type not in _STORED_TYPES:
            query = select(_wanted(table, self.settings), name)
            return self._of_query(query, table.location, table), uuid.uuid4().hex
        streams, version = self._of_table(table), _version(table)
        # The snapshot is of this version only if the table didn't change meanwhile.
        is_unchanged = version == _version(self.client.get_table(name, _api_retry()))
        return streams, version if is_unchanged else uuid.uuid4().hex

    def _dry_run(self, query: str) -> Any:
        """It is free, and shows that the query only reads. A script isn't sent at all, as an
        emulator would run it.
        """
        from google.cloud.bigquery import QueryJobConfig

        place = self.settings.place
        functions, last = map(_without_text, _split_off_functions(query))
        if ";" in re.sub(r"[;\s]+$", "", last) or (functions and not _SELECT.match(last)):
            raise JobError(f"{place}: the query has several statements. {_ONE_SELECT}")
        dry_run = QueryJobConfig(dry_run=True)
        job = self.client.query(query, dry_run, retry=_api_retry(), job_retry=None)
        if job.statement_type not in (None, "SELECT", *["SCRIPT"] * bool(functions)):
            problem = f"BigQuery takes the query for {job.statement_type}, so it was not run"
            raise JobError(f"{place}: {problem}. {_ONE_SELECT}")
        return job

    def _of_query(self, query: str, location: str | None, view: Any = None) -> list[_Stream]:
        project, dataset = self.client.project, self.settings.source.temp_dataset
        fix = f"Fix the {'view' if view else 'query'}{', or temp_dataset' if dataset else ''}."
        with (
            bigquery_errors_explained(self.settings.place, fix, is_query=not view),
            self._cap_explained(),
            contextlib.ExitStack() as cleanup,
        ):
            if dataset:
                table = self._stored(query, dataset if "." in dataset else f"{project}.{dataset}")
            elif self._serves_own_results(location):
                table = self._run(query)
            else:  # an emulator, whose sessions hold their own copy of the rows
                dataset = f"{project}.{_new_name()}"
                self.client.create_dataset(dataset)
                cleanup.callback(self.client.delete_dataset, dataset, delete_contents=True)
                table = self._stored(query, dataset)
            return self._of_table(table, is_ordered(query), view)

    @contextlib.contextmanager
    def _cap_explained(self) -> Iterator[None]:
        from google.api_core.exceptions import GoogleAPICallError

        try:
            yield
        except GoogleAPICallError as error:
            cap = self.settings.source.max_bytes_billed
            if not cap or "bytesBilledLimitExceeded" not in reasons_of(error):
                raise
            raise DataError(
                f"{self.settings.place}: the query would bill more than {cap:,} bytes, so it was "
                f"not run. BigQuery says: {cause_of(error)}. Query fewer columns or partitions, or "
                f"raise source.max_bytes_billed{argument(' (for init, with --source)', '')}."
            ) from None

    def _serves_own_results(self, location: str | None) -> bool:
        """A free query tells. It also shows a lack of rights before a costly one has run.

        With no table to go by, it would run in the US, which a project's policy may forbid.
        """
        from google.api_core.exceptions import NotFound

        table = self._run("SELECT 1 AS one", location)
        try:
            self._of_table(table)
        except NotFound:
            return False
        return True

    def _stored(self, query: str, dataset: str) -> Any:
        """One statement makes the table and sets its end, so no crash can leave it for good."""
        end = (datetime.now(UTC) + _LIFETIME).isoformat(" ", "seconds")
        name = f"{dataset}.{_new_name()}"
        options = f"OPTIONS (expiration_timestamp = TIMESTAMP '{end}')"
        functions, last = _split_off_functions(query)
        self._finished(f"{functions}CREATE TABLE {_identifier(name)} {options} AS\n{last}")
        return self.client.get_table(name)

    def _run(self, query: str, location: str | None = None) -> Any:
        return self.client.get_table(self._finished(query, location).destination)

    def _finished(self, query: str, location: str | None = None) -> Any:
        """BigQuery refuses a job above the cap before it starts, and bills nothing for it."""
        from google.cloud.bigquery import QueryJobConfig

        cap = self.settings.source.max_bytes_billed
        config = QueryJobConfig(maximum_bytes_billed=cap) if cap else None
        job = self.client.query(query, config, location=location)
        job.result(max_results=0)
        return job

    def _of_table(self, table: Any, is_ordered: bool = False, view: Any = None) -> list[_Stream]:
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
        count = len(session.streams)
        total = session.estimated_total_bytes_scanned or _size(table, len(wanted))
        size = max(math.ceil(total / count), 1) if count else 0
        schema = session.arrow_schema.serialized_schema
        columns = tuple(field.name for field in (view or table).schema)
        empty = _Stream(None, size, count < 2, self.endpoints, schema, columns)
        return [replace(empty, name=stream.name) for stream in session.streams] or [empty]


def _api_retry() -> Any:
    from google.cloud import bigquery

    return bigquery.DEFAULT_RETRY.with_timeout(LAUNCHER_PATIENCE)


def select(columns: Iterable[str], table: str) -> str:
    return f"SELECT {', '.join(map(_identifier, columns))} FROM {_identifier(table)}"


def _identifier(name: str) -> str:
    return "`" + re.sub(r"[`\\]", r"\\\g<0>", name) + "`"


def _without_text(query: str) -> str:
    """With a space for each character of its strings, quoted names and comments."""
    return _TEXT.sub(lambda text: " " * len(text[0]), query)


def _split_off_functions(query: str) -> tuple[str, str]:
    """The CREATE TEMP FUNCTION statements that it starts with, and the rest."""
    bare, start = _without_text(query), 0
    while _FUNCTION.match(bare, start) and (end := bare.find(";", start) + 1):
        start = end
    return query[:start], query[start:]


def is_ordered(query: str) -> bool:
    """Whether it has an ORDER BY of its own, beside those of its windows and subqueries."""
    *before, last = re.split(r"(?i)\bORDER\s+BY\b", _without_text(query))
    return bool(before) and last.count(")") <= last.count("(")


def _new_name() -> str:
    return f"skewless_{uuid.uuid4().hex}"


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


def _plain(field: pa.Field) -> pa.Field:
    """BigQuery marks DATETIME, JSON and GEOGRAPHY as extension types, which we would refuse."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_plain, kind))
    elif pa.types.is_list(kind):
        kind = pa.list_(_plain(kind.value_field))
    return pa.field(field.name, kind)
