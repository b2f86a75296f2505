"""Avro container files, with the logical types that fastavro lacks or stops at."""

import contextlib
import io
import itertools
import json
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, BinaryIO

import fastavro
import numpy as np

from ..columns.coerce import Cells
from ..columns.python_values import Unfit
from ..schemas.errors import DataError, quoted
from ..schemas.job import ReadSettings
from .base import PEEK_ROWS, Format, Part, Planner, Rows, SourceFile, check_column_count, damaged
from .columnar.typed_columns import SPARK_TYPE
from .common.compression import unpacked
from .common.objects import leaf_paths, numbered, pick
from .names import folded

_LOCAL_EPOCH = datetime(1970, 1, 1)
_EPOCH = _LOCAL_EPOCH.replace(tzinfo=UTC)
_PYTHON_TYPES = {
    **{"null": type(None), "boolean": bool, "int": int, "long": int, "float": float},
    **{"double": float, "string": str, "enum": str, "bytes": bytes, "fixed": bytes},
    **{"array": list, "map": dict, "record": dict},
}
_OF_INTS: dict[str, Callable[[int], Any]] = {
    "date": lambda days: date(1970, 1, 1) + timedelta(days),
    "time-millis": lambda n: (_LOCAL_EPOCH + timedelta(milliseconds=n)).time(),
    "time-micros": lambda n: (_LOCAL_EPOCH + timedelta(microseconds=n)).time(),
    "timestamp-millis": lambda n: _EPOCH + timedelta(milliseconds=n),
    "timestamp-micros": lambda n: _EPOCH + timedelta(microseconds=n),
    "timestamp-nanos": lambda n: Timestamp.of(n),
    "local-timestamp-millis": lambda n: _LOCAL_EPOCH + timedelta(milliseconds=n),
    "local-timestamp-micros": lambda n: _LOCAL_EPOCH + timedelta(microseconds=n),
    "local-timestamp-nanos": lambda n: np.datetime64(n, "ns"),
}
_REFUSED = ("duration", "big-decimal")
_BATCH_ROWS = 16_384
_SYNC_BYTES = 16
_CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")


class Timestamp(datetime):
    """A time in UTC with its nanoseconds, which Arrow gives only where pandas is installed."""

    _nanoseconds = 0

    @classmethod
    def of(cls, nanoseconds: int) -> "Timestamp":
        time = cls(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=nanoseconds // 1000)
        time._nanoseconds = nanoseconds % 1000
        return time

    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if not self._nanoseconds:
            return super().isoformat(sep, timespec)
        return super().isoformat(sep, "microseconds").replace("+", f"{self._nanoseconds:03}+")


class Types:
    """A file's schema."""

    def __init__(self, text: str) -> None:
        self._named: dict[str, Any] = {}
        schema: Any = fastavro.parse_schema(json.loads(text), self._named)
        self.fields = {field["name"]: field["type"] for field in schema["fields"]}
        self.stored = json.loads(text, object_hook=_without_logical_type)

    def paths(self, wanted: Iterable[str]) -> list[str]:
        """Its fields, and those of the wanted paths that lead somewhere: any key of a map does."""
        inner = (self._path(self.fields, name.split(".")) for name in wanted if "." in name)
        return list(dict.fromkeys([*self.fields, *filter(None, inner)]))

    def _path(self, fields: dict[str, Any], steps: list[str]) -> str | None:
        loose = (name for name in fields if folded(name) == folded(steps[0]))
        name = steps[0] if steps[0] in fields else next(loose, None)
        if name is None or len(steps) == 1:
            return name
        for branch in self._branches(fields[name]):
            if branch["type"] == "map":
                return ".".join([name, *steps[1:]])
            inner = {field["name"]: field["type"] for field in branch.get("fields", ())}
            if rest := self._path(inner, steps[1:]):
                return f"{name}.{rest}"
        return None

    def convert(self, rows: list[Any], paths: Iterable[str], exact: Collection[str]) -> None:
        """Gives the fields of these paths their logical values, in place."""
        for name in {path.partition(".")[0] for path in paths}:
            branches = list(self._branches(self.fields[name]))
            # A float's rounding error shows only in text, and in float64.
            if any(len(b) > 1 or (b["type"] == "float" and name in exact) for b in branches):
                for row in rows:
                    row[name] = self._value(row[name], branches)

    def _branches(self, schema: Any) -> Iterator[dict[str, Any]]:
        for branch in schema if isinstance(schema, list) else [schema]:
            yield self._named.get(branch, {"type": branch}) if isinstance(branch, str) else branch

    def _value(self, value: Any, branches: Iterable[dict[str, Any]]) -> Any:
        fitting = [b for b in branches if type(value) is _PYTHON_TYPES.get(b["type"])]
        if len({branch.get("logicalType") for branch in fitting}) > 1:
            names = (branch.get("logicalType", branch["type"]) for branch in fitting)
            return Unfit(f"a union of {' and '.join(names)}")
        if isinstance(value, list):
            items = [item for branch in fitting for item in self._branches(branch["items"])]
            return [self._value(item, items) for item in value]
        if isinstance(value, dict):
            return {key: self._value(item, self._at(key, fitting)) for key, item in value.items()}
        return _logical(value, fitting[0]) if len(fitting) == 1 else value

    def _at(self, key: str, parents: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for parent in parents:
            fields = (field["type"] for field in parent.get("fields", ()) if field["name"] == key)
            yield from self._branches(parent.get("values") or next(fields, []))


def _without_logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != "logicalType"}


def _logical(value: Any, schema: dict[str, Any]) -> Any:
    """By Avro's rules, a logical type that is unknown or out of place means nothing."""
    name = schema.get("logicalType") or schema.get(SPARK_TYPE, "")
    if name in _REFUSED or name.startswith("interval"):
        return Unfit(name)
    if name in _OF_INTS and isinstance(value, int):
        try:
            return _OF_INTS[name](value)
        except OverflowError:
            return Unfit(f"{name}, and {value} is outside the years 1 to 9999")
    if name == "decimal" and isinstance(value, bytes):
        return Decimal(f"{int.from_bytes(value, signed=True)}e-{schema.get('scale', 0)}")
    if name == "uuid" and isinstance(value, bytes) and len(value) == 16:
        return uuid.UUID(bytes=value)
    return np.float32(value) if schema["type"] == "float" else value


class Avro(Format):
    name = "avro"
    extensions = ("avro",)

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        data = unpacked(file, planner, self.name)
        with data.open() as stream, _checked(file.name):
            blocks, types, header = _opened(stream, file.name)
            check_column_count(len(types.fields), file.name, planner.settings)
            found = types.paths(planner.settings.schema)
            paths = {name: found[at] for name, at in planner.find_columns(found, file.name).items()}
            start = end = stream.tell()
            first = rows = 1
            for block in blocks:
                end, rows = block.offset + block.size, rows + block.num_records
                if end - start >= planner.range_bytes:
                    yield Part(file, data, start, end, first, (header, types, paths))
                    start, first = end, rows
            if end > start:
                yield Part(file, data, start, end, first, (header, types, paths))

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        header, types, paths = part.details
        first, wanted = part.first_line, {name: paths[name] for name in settings.schema}
        kinds = settings.schema
        exact = [path for name, path in wanted.items() if kinds[name].is_text or kinds[name].wide]
        with _checked(part.file.name):
            records = fastavro.reader(io.BytesIO(header + part.read()))
            while rows := list(itertools.islice(records, _BATCH_ROWS)):
                types.convert(rows, wanted.values(), exact)
                cells: Mapping[str, Cells] = pick(rows, wanted.values())
                columns = {name: cells[path] for name, path in wanted.items()}
                yield numbered(columns, first, len(rows))
                first += len(rows)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        if (part := self.first_part(file, planner)) is None:
            return {}
        header, types, _ = part.details
        with _checked(file.name):
            records = fastavro.reader(io.BytesIO(header + part.read()))
            rows: list[Any] = list(itertools.islice(records, PEEK_ROWS // 10))
            types.convert(rows, types.fields, ())
        planner.has_more |= len(rows) == PEEK_ROWS // 10
        return pick(rows, leaf_paths(rows))


def _opened(stream: BinaryIO, name: str) -> tuple[Any, Types, bytes]:
    """Its blocks, its types, and a header with which fastavro leaves logical types to us."""
    blocks: Any = fastavro.block_reader(stream)
    if blocks.codec not in _CODECS:
        raise DataError(
            f"{name}: its codec is {quoted(blocks.codec)}, which skewless doesn't read. "
            f"Write it with one of {', '.join(_CODECS[1:])}."
        )
    if not isinstance(blocks.writer_schema, dict) or "fields" not in blocks.writer_schema:
        raise DataError(f"{name}: its rows are not records, so it has no columns. Write records.")
    types, header = Types(blocks.metadata["avro.schema"]), io.BytesIO()
    stream.seek(-_SYNC_BYTES, io.SEEK_CUR)
    fastavro.writer(header, types.stored, [], blocks.codec, sync_marker=stream.read(_SYNC_BYTES))
    return blocks, types, header.getvalue()


@contextlib.contextmanager
def _checked(name: str) -> Iterator[None]:
    """fastavro and its codecs report damage with errors of many kinds."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DataError) or getattr(error, "filename", None):
            raise
        raise damaged(name, str(error) or "it ends too early") from None
