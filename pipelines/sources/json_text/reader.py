"""Reads JSON rows: through Arrow where they have just the declared types, or else in Python."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ....columns.arrays import to_bool_array
from ....columns.coerce import Cells
from ....columns.python_values import JSON_DECODER
from ....schemas.job import ReadSettings
from ....schemas.value_type import ValueType
from ..base import (
    PEEK_ROWS,
    Format,
    Part,
    Planner,
    Rows,
    SourceFile,
    Unreadable,
    check_column_count,
)
from ..columnar.typed_columns import named_cells
from ..common.lines import Records, TextFile
from ..common.objects import leaf_paths, pick
from .layouts import find_layout

_ARROW_TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
_SLOW_ROWS = 4096
_KEY_ROWS = 100
"""How many rows show whether a file has a partition's column itself."""


class JsonLines(Format):
    name = "jsonl"
    extensions = ("jsonl", "ndjson", "json")
    has_text_rows = True

    def starts(self, head: bytes) -> bool:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", head))

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        text = TextFile(file, planner, self.name)
        text.skip_lines(planner.settings.source.skip_rows or 0)
        rule = find_layout(text, planner)
        for index, part in enumerate(text.parts(rule, rule)):
            if not index and planner.partition:
                planner.take_partition(_first_rows(part, planner, _KEY_ROWS))
            yield part

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        records = _filled_lines(part)
        if rows := _read_with_arrow(records, part, settings):
            yield rows
            return
        for start in range(0, len(records), _SLOW_ROWS):  # one odd row slows only its neighbours
            some = copy.copy(records)
            some.keep(np.arange(start, min(start + _SLOW_ROWS, len(records))))
            yield _read_with_arrow(some, part, settings) or _read_with_python(some, part, settings)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        part = self.first_part(file, planner)
        return _first_rows(part, planner, PEEK_ROWS) if part else {}


def _first_rows(part: Part, planner: Planner, count: int) -> dict[str, Cells]:
    records = _filled_lines(part)
    planner.has_more |= len(records) > PEEK_ROWS
    records.keep(np.arange(min(len(records), count)))
    objects = _parse_objects(records, part, planner.settings)[0]
    paths = leaf_paths(objects)
    check_column_count(len(paths), part.file.name, planner.settings)
    return pick(objects, paths)


def _filled_lines(part: Part) -> Records:
    records = part.details.records(part.read())
    records.keep(~to_bool_array(pc.match_substring_regex(records.array(), r"^\s*$")))
    return records


def _too_deep(records: Records, limit: int) -> np.ndarray:
    start, end = int(records.starts[0]), int(records.ends[-1])
    chars = np.frombuffer(records.data, np.uint8)[start:end]
    deep = records.occurrences(np.flatnonzero(chars | 0x20 == ord("{")) + start) > limit
    for row in np.flatnonzero(deep).tolist():
        bare = re.sub(rb'"(?:[^"\\]|\\.)*+"?', b"", records.raw(row))
        marks = np.frombuffer(bare, np.uint8) | 0x20  # which makes [ into {, and ] into }
        depths = np.cumsum((marks == ord("{")).astype(np.int32) - (marks == ord("}")))
        deep[row] = depths.max(initial=0) > limit
    return deep


def _read_with_arrow(records: Records, part: Part, settings: ReadSettings) -> Rows | None:
    """None unless each line is one object whose values have just the declared types."""
    if (
        not (len(records) and settings.schema)
        or _too_deep(records, settings.limits.json_depth).any()
    ):
        return None
    data = records.data[records.starts[0] : records.ends[-1]]
    chars = np.frombuffer(records.data, np.uint8)
    if (chars[records.starts] != ord("{")).any() or (chars[records.ends - 1] != ord("}")).any():
        return None
    tails = {
        name[i + 1 :]
        for name in settings.schema
        for i in range(-1, len(name))
        if i < 0 or name[i] == "."
    }
    if any("." in tail and (not tail.isascii() or f'"{tail}"'.encode() in data) for tail in tails):
        return None  # a key with a dot in it, which Arrow would pass over
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 2**31 - 1)),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(_fields(settings.schema)),
                unexpected_field_behavior="ignore",
                newlines_in_values=True,
            ),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    columns = named_cells(table)
    if len(table) != len(records) or columns.keys() != settings.schema.keys():
        return None
    return Rows(columns, len(table), lambda row: records.origin(row, part.first_line))


def _fields(schema: Mapping[str, ValueType]) -> list[tuple[str, pa.DataType]]:
    fields: dict[str, pa.DataType] = {}
    nested: dict[str, dict[str, ValueType]] = {}
    for name, kind in schema.items():
        head, dot, rest = name.partition(".")
        if dot:
            nested.setdefault(head, {})[rest] = kind
            continue
        fields[name] = _ARROW_TYPES.get(kind.base, pa.string())
        for _ in range(kind.depth):
            fields[name] = pa.list_(fields[name])
    return list((fields | {k: pa.struct(_fields(v)) for k, v in nested.items()}).items())


def _read_with_python(records: Records, part: Part, settings: ReadSettings) -> Rows:
    objects, unreadable = _parse_objects(records, part, settings)
    return Rows(
        pick(objects, settings.schema),
        len(objects),
        lambda row: records.origin(row, part.first_line),
        unreadable,
    )


def _parse_objects(
    records: Records, part: Part, settings: ReadSettings
) -> tuple[list[Any], list[Unreadable]]:
    """Leaves in `records` only the rows that are objects."""
    objects, unreadable, kept = [], [], []
    limit = settings.limits.json_depth
    for row, is_deep in enumerate(_too_deep(records, limit) if len(records) else []):
        kind, reason = "broken JSON", "the line is not a JSON object"
        try:
            value = None if is_deep else JSON_DECODER.decode(records.raw(row).decode())
        except ValueError as error:
            value, reason = None, f"broken JSON: {getattr(error, 'msg', 'it is not UTF-8')}"
        if is_deep:
            kind = "nested too deeply"
            reason = f"nested more than {limit} deep; see limits.json_depth"
        if isinstance(value, dict):
            objects.append(value)
            kept.append(row)
        else:
            line, raw = records.origin(row, part.first_line)
            unreadable.append(Unreadable(line, kind, reason, raw))
    records.keep(np.array(kept, np.int64))
    return objects, unreadable
