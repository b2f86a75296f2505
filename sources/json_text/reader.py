"""Reads JSON rows: through Arrow where they have just the declared types, or else in Python."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ...columns import wire
from ...columns.arrays import binary_array, binary_parts, to_bool_array
from ...columns.coerce import Cells
from ...columns.numbers import listed_numbers
from ...columns.python_values import JSON_DECODER
from ...schemas.job import ReadSettings
from ...schemas.spelling import Spelling
from ...schemas.value_type import ValueType
from ..base import PEEK_ROWS, Part, Planner, Rows, SourceFile, Unreadable, check_column_count
from ..columnar.typed_columns import named_cells
from ..common.bundles import LineFormat
from ..common.lines import TextFile
from ..common.objects import leaf_paths, pick
from ..common.records import Records, count_lines
from ..names import ColumnNames, RowCells
from .layouts import find_layout

_ARROW_TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"
_NUMBER_AS_ITS_TEXT = (
    r"(?:(0|-?[1-9]\d{0,14})\.0+|(0|-?[1-9]\d*|-?(?:0|[1-9]\d{0,6})\.\d{0,3}[1-9]))"
)
"""One of the groups has what `typed_text` would make of it."""
_SLOW_ROWS = 4096
_KEY_ROWS = 100
"""How many rows show whether a file has a partition's column itself."""
_MOST_LOOKUPS = 100_000


class JsonLines(LineFormat):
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
            some = records.some(np.arange(start, min(start + _SLOW_ROWS, len(records))))
            yield _read_with_arrow(some, part, settings) or _read_with_python(some, part, settings)

    def joining_key(self, part: Part, text: bytes) -> str | None:
        # `read` may divide a longer text, and equal rows are split by their order in a batch.
        return self.name if part.details.openings() and count_lines(text) < _SLOW_ROWS else None

    def read_joined(
        self, joined: Part, pieces: Sequence[tuple[Part, bytes]], settings: ReadSettings
    ) -> Rows | None:
        return _read_with_arrow(_filled_lines(joined), joined, settings)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        part = self.first_part(file, planner)
        return _first_rows(part, planner, PEEK_ROWS) if part else {}


def _first_rows(part: Part, planner: Planner, count: int) -> dict[str, Cells]:
    records = _filled_lines(part)
    planner.has_more |= len(records) > PEEK_ROWS
    records.keep(np.arange(min(len(records), count)))
    objects, planner.unreadable = _parse_objects(records, part, planner.settings)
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
    """None if a line that looks like an object is none, or has an odd value or key."""
    if (
        not (len(records) and settings.schema)
        or _too_deep(records, settings.limits.json_depth).any()
    ):
        return None
    chars = np.frombuffer(records.data, np.uint8)
    is_object = (chars[records.starts] == ord("{")) & (chars[records.ends - 1] == ord("}"))
    data = records.data[records.starts[0] : records.ends[-1]]
    unreadable: list[Unreadable] = []
    if not is_object.all():
        objects, unreadable = _parse_objects(records.some(~is_object), part, settings)
        if objects or not is_object.any():
            return None
        data = _joined((records := records.some(is_object)).array())
    tails = {
        name[i + 1 :]
        for name in settings.schema
        for i in range(-1, len(name))
        if i < 0 or name[i] == "."
    }
    if any("." in tail and (not tail.isascii() or f'"{tail}"'.encode() in data) for tail in tails):
        return None  # a key with a dot in it, which Arrow would pass over
    columns = _columns(data, len(records), part, settings)
    if not columns or (spellings := _other_spellings(records, columns, settings)) is None:
        return None
    if spellings:
        for key, name in spellings.items():
            data = data.replace(key + b":", name + b":")
        if any(key in data for key in spellings):
            return None
        if not (columns := _columns(data, len(records), part, settings)):
            return None
    if _has_row_of_unknown_keys(records, columns, settings):
        return None
    return Rows(
        columns,
        len(records),
        lambda row: records.line(row, part.first_line),
        unreadable,
        lines=lambda: records.lines,
    )


def _columns(data: bytes, rows: int, part: Part, settings: ReadSettings) -> dict[str, Cells] | None:
    schema = settings.schema
    columns = _parsed(data, schema) or _parsed(*_with_quotes(data, schema, part.spellings or {}))
    return columns if columns and len(next(iter(columns.values()))) == rows else None


def _joined(lines: pa.Array) -> bytes:
    return binary_parts(wire.joined([lines, b"\n"], len(lines)))[1].tobytes()


def _parsed(data: bytes, schema: Mapping[str, ValueType]) -> dict[str, Cells] | None:
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 2**31 - 1)),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(_fields(schema)),
                unexpected_field_behavior="ignore",
                newlines_in_values=True,
            ),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    columns = named_cells(table)
    return columns if columns.keys() == schema.keys() else None


def _with_quotes(
    data: bytes, schema: Mapping[str, ValueType], spellings: Mapping[str, Spelling]
) -> tuple[bytes, Mapping[str, ValueType]]:
    """Arrow takes one type in a column. So one that mixes text and numbers gets all as text.

    A number that would mean something else in quotes stays bare, and Arrow then refuses it.
    """
    text, schema = pa.array([data], pa.large_binary()), dict(schema)
    for name, kind in schema.items():
        key, spelling = rf'"{re.escape(name)}"\s*:\s*', spellings.get(name, Spelling())
        if kind.depth or kind.base == "image" or not re.fullmatch(r"[\w -]+", name, re.ASCII):
            continue
        odd = {"float": '"', "int": r'("|-?\d+[.eE])', "bool": r'["\d]'}.get(kind.base, r"[-\d]")
        if not pc.match_substring_regex(text, key + odd)[0].as_py():
            continue
        schema[name], bare = ValueType("string"), rf"({_NUMBER})"
        if kind.is_text and "numbers" not in spelling.verbatim:
            bare = _NUMBER_AS_ITS_TEXT
        if kind.base in ("bool", "string"):
            text = pc.replace_substring_regex(text, rf"({key})(true|false)", r'\1"\2"')
        listed = listed_numbers(spelling.missing_values) if kind.is_text else ()
        if spelling.decimal == "." and all(f"{n:.15g}" in spelling.missing_values for n in listed):
            quoted = r'\1"\2\3"\4' if bare is _NUMBER_AS_ITS_TEXT else r'\1"\2"\3'
            text = pc.replace_substring_regex(text, rf"({key}){bare}([\s,}}])", quoted)
    return text[0].as_py(), schema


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
    rows = RowCells(objects, ColumnNames.of(settings))
    return Rows(
        {name: rows.cells(name) for name in settings.schema},
        len(objects),
        lambda row: records.line(row, part.first_line),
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
            unreadable.append(Unreadable(records.line(row, part.first_line), kind, reason))
    records.keep(np.array(kept, np.int64))
    return objects, unreadable


def _other_spellings(
    records: Records, columns: Mapping[str, pa.Array], settings: ReadSettings
) -> dict[bytes, bytes] | None:
    """Arrow goes by exact names. This maps each other key for a column to its name, as JSON.

    None if it takes more than renaming, so that the rows must be read one by one.
    """
    gapped = {name: cells for name, cells in columns.items() if cells.null_count}
    if not gapped:
        return {}
    has_gap = np.logical_or.reduce([to_bool_array(cells.is_null()) for cells in gapped.values()])
    keys = _distinct_keys(records.some(has_gap).array())
    names, places = ColumnNames.of(settings), set().union(*map(_places_in, gapped))
    if len(keys) * len(places) > _MOST_LOOKUPS or any('"' in name for name in gapped):
        return None
    spellings = {}
    for raw, key in keys.items():
        for path in (before + key + after for before, after in places):
            meant = [name for name in names.named_by(path) if name != path and name in gapped]
            if gapped.keys() & names.nearly_named_by(path) or len(meant) > 1:
                return None
            if meant and names.depth:  # the key may mean something else at another depth
                return None
            if meant:
                spellings[raw] = json.dumps(meant[0]).encode()
    return spellings


def _has_row_of_unknown_keys(
    records: Records, columns: Mapping[str, pa.Array], settings: ReadSettings
) -> bool:
    names = ColumnNames.of(settings)
    own = {name: cells for name, cells in columns.items() if name in names.of_job}
    if not (own and all(cells.null_count for cells in own.values())):
        return False
    is_empty = np.logical_and.reduce([to_bool_array(cells.is_null()) for cells in own.values()])
    try:
        rows = [json.loads(line) for line in records.some(is_empty).array().tolist()]
    except ValueError:
        return True
    return any(RowCells(rows, names).cells(next(iter(own))))


def _places_in(path: str) -> set[tuple[str, str]]:
    """What may stand before and after one key in a dotted path."""
    dots = [n for n, char in enumerate(path) if char == "."]
    spans = ((start, end) for start in (-1, *dots) for end in (*dots, len(path)) if start < end)
    return {(path[: start + 1], path[end:]) for start, end in spans}


def _distinct_keys(rows: pa.Array) -> dict[bytes, str]:
    """At any depth, by their JSON. Some text that only looks like a key may be among them."""
    chars = binary_parts(rows)[1]
    quotes = np.flatnonzero(chars == ord('"'))
    ends = np.flatnonzero(_next_marks(chars, quotes[1:]) == ord(":")) + 1
    bounds = np.stack([quotes[ends - 1], quotes[ends]], 1).ravel()
    found = binary_array(np.append(bounds, len(chars)), chars).take(np.arange(0, len(bounds), 2))
    keys = {}
    for raw in (start + b'"' for start in found.unique().tolist()):
        with contextlib.suppress(ValueError):
            keys[raw] = json.loads(raw)
    return keys


def _next_marks(chars: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The first byte after each position that is not white space."""
    found = chars[positions + 1]
    if (is_space := found <= ord(" ")).any():
        marks = np.flatnonzero(chars > ord(" "))
        found[is_space] = chars[marks[np.searchsorted(marks, positions[is_space], "right")]]
    return found
