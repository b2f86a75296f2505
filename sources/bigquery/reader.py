"""A table or a query. Each stream is a file, which planning copies into the workspace in parts.

So every pass reads the same rows, however long the run takes.
"""

from __future__ import annotations

import contextlib
import math
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from ...schemas.job import ReadSettings
from ...schemas.names import table_parts
from ...storage.disk import LocalPath
from ..base import Part, Planner, Rows, SourceFile
from ..columnar.arrow import Batched, Opened
from ..columnar.typed_columns import columns_in, no_rows
from .clients import (
    WORKER_PATIENCE,
    Endpoints,
    bigquery_errors_explained,
    storage_client,
    storage_retry,
)
from .session import open_session

URL_START = "bq://"
_QUERY = "<query>"
_EXPIRED = (
    "The rows must be copied within the six hours of a read session. "
    "Start a new run, not a resumed one, and with more workers if it took that long."
)


@dataclass(frozen=True)
class _Stream:
    name: str | None
    """None for a table without rows."""
    is_alone: bool
    endpoints: Endpoints
    """The launcher's, so that workers need no variable."""
    serialized_schema: bytes
    columns: tuple[str, ...]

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
        session, version = open_session(settings, endpoints)
        name = ".".join(table_parts(table)) if (table := settings.source.table) else _QUERY
        count = len(session.streams)
        size = max(math.ceil(session.size / count), 1) if count else 0
        # No such file exists. It lies beside the job file, where images' relative paths start.
        location = LocalPath(settings.resolve(f"<{self.name}>"))
        file = SourceFile(location, name, size, self.name, version=version)
        stream = _Stream(None, count < 2, endpoints, session.schema, session.columns)
        streams = [replace(stream, name=each) for each in session.streams] or [stream]
        return [replace(file, details=each) for each in streams]

    @contextlib.contextmanager
    def opened(self, file: SourceFile, planner: Planner) -> Iterator[Opened]:
        with contextlib.closing(file.details.batches(file.name)) as batches:
            yield file.details.whole_schema(), lambda _: batches

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        # A second try may get the rows in other batches, so it must not replace the first's parts.
        own = replace(planner.scratch, path=f"{planner.scratch.path}-{uuid.uuid4().hex[:12]}")
        parts = list(super().plan(file, replace(planner, scratch=own)))
        if not parts and not file.details.is_alone:  # or a warning would say the table has no rows
            parts = [Part(file, own, 0, 0)]
        copied = replace(file, details=None)
        return (replace(part, file=copied) for part in parts)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        return super().read(part, settings) if part.size else iter(())

    def new_data_columns(
        self, files: Sequence[SourceFile], planner: Planner, label_columns: Collection[str]
    ) -> tuple[ReadSettings, Collection[str] | None]:
        """From the schema alone, so that the launcher reads no row."""
        columns = columns_in(no_rows(files[0].details.whole_schema()))
        return planner.settings, [column.path for column in columns]


def _plain(field: pa.Field) -> pa.Field:
    """BigQuery marks DATETIME, JSON and GEOGRAPHY as extension types, which we would refuse."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_plain, kind))
    elif pa.types.is_list(kind):
        kind = pa.list_(_plain(kind.value_field))
    return pa.field(field.name, kind)
