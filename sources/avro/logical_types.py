"""Avro's logical types. fastavro lacks some, and stops at a time past the year 9999."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import fastavro
import numpy as np

from ...columns.python_values import Unfit
from ..base import folded
from ..columnar.typed_columns import SPARK_TYPE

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
    "timestamp-nanos": lambda n: np.datetime64(n, "ns"),
    "local-timestamp-millis": lambda n: _LOCAL_EPOCH + timedelta(milliseconds=n),
    "local-timestamp-micros": lambda n: _LOCAL_EPOCH + timedelta(microseconds=n),
    "local-timestamp-nanos": lambda n: np.datetime64(n, "ns"),
}
_REFUSED = ("duration", "big-decimal")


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

    def convert(self, rows: list[Any], paths: Iterable[str], of_text: Collection[str]) -> None:
        """Gives the fields of these paths their logical values, in place."""
        for name in {path.partition(".")[0] for path in paths}:
            branches = list(self._branches(self.fields[name]))
            # A float's rounding error shows only in text.
            if any(len(b) > 1 or (b["type"] == "float" and name in of_text) for b in branches):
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
