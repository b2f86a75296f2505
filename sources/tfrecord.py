"""TFRecords of tf.Example or tf.SequenceExample. An Example is a SequenceExample's context."""

import io
import itertools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from ..columns.arrays import any_item, list_parts
from ..columns.coerce import Cells
from ..columns.tensors import from_tensor
from ..columns.tfrecord import FOOTER, HEADER, DamagedRecord, OversizedRecord, read_records
from ..schemas.job import ReadSettings
from ..schemas.lazy import tf
from ..storage.location import Location
from .base import Format, Part, Planner, Rows, SourceFile, Unreadable, damaged, row_too_long
from .common.compression import unpacked
from .common.objects import numbered

_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}
_BATCH_ROWS = 16_384
_PEEK_ROWS = 5_000


class TFRecords(Format):
    name = "tfrecord"
    extensions: ClassVar[tuple[str, ...]] = ("tfrecord", "tfrecords", "tfr")
    has_examples = True

    def plan(self, file: SourceFile, planner: Planner) -> Iterator[Part]:
        data = unpacked(file, planner, TFRecords.name)
        start = end = 0
        first = 1
        for number, record in enumerate(_records(data, file.name, planner.settings), 1):
            if number == 1 and planner.partition:
                planner.take_partition(_as_dict(record) or ())
            end += HEADER + len(record) + FOOTER
            if end - start >= planner.range_bytes:
                yield Part(file, data, start, end, first)
                start, first = end, number + 1
        if end > start:
            yield Part(file, data, start, end, first)

    def read(self, part: Part, settings: ReadSettings) -> Iterator[Rows]:
        stream, first = read_records(io.BytesIO(part.read())), part.first_line
        while records := list(itertools.islice(stream, _BATCH_ROWS)):
            try:
                yield _read_with_tensorflow(records, first, settings)
            except (DecodeError, tf.errors.InvalidArgumentError):
                yield _read_with_protobuf(records, first, settings)
            first += len(records)

    def peek(self, file: SourceFile, planner: Planner) -> dict[str, Cells]:
        rows, size = [], 0
        for record in _records(
            unpacked(file, planner, TFRecords.name), file.name, planner.settings
        ):
            size += len(record)
            rows.append(_as_dict(record) or {})
            if size > planner.range_bytes or len(rows) == _PEEK_ROWS:
                planner.has_more = True
                break
        columns: dict[str, Any] = {}
        for name in sorted({name for row in rows for name in row}):
            values = [row.get(name, []) for row in rows]
            if any(isinstance(item, list) for value in values for item in value):
                is_flat = all(len(step) == 1 for value in values for step in value)
                columns[name] = [_reshaped(value, 1) for value in values] if is_flat else values
            else:
                is_single = all(len(value) <= 1 for value in values)
                columns[name] = [_reshaped(value, 0) for value in values] if is_single else values
        return columns


def _records(data: Location, name: str, settings: ReadSettings) -> Iterator[bytes]:
    number = 1
    with data.open() as stream:
        try:
            for record in read_records(stream, settings.limits.row_bytes):
                yield record
                number += 1
        except DamagedRecord as error:
            raise damaged(f"{name}: record {number}", error) from None
        except OversizedRecord:
            raise row_too_long(f"{name}: record {number}", settings) from None


def _read_with_tensorflow(records: list[bytes], first: int, settings: ReadSettings) -> Rows:
    context, lists = _stored_as(records, list(settings.schema))
    parsed: dict[str, Any] = {}
    if context or lists:
        of_context, of_lists, _ = tf.io.parse_sequence_example(records, context, lists)
        parsed = of_context | of_lists
    # A record has no way to tell a missing list from an empty one.
    columns: dict[str, Cells] = {
        name: pa.repeat([] if kind.depth else None, len(records))
        for name, kind in settings.schema.items()
    }
    wrong = {}
    for name, ragged in parsed.items():
        array = pa.array(from_tensor(ragged.flat_values))
        for splits in reversed(ragged.nested_row_splits):
            array = pa.LargeListArray.from_arrays(splits.numpy(), array)
        columns[name], wrong[name] = _unwrapped(
            array, ragged.ragged_rank - settings.schema[name].depth, settings.schema[name].depth
        )
    rows = numbered(columns, first, len(records))
    rows.wrong = wrong
    return rows


def _stored_as(records: list[bytes], names: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Parse specs for the context and the lists, from the first record that has each column."""
    specs: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
    for name in names:
        key = name.encode()
        for message in (tf.train.SequenceExample.FromString(r) for r in records if key in r):
            in_lists = name in message.feature_lists.feature_list
            found = (
                message.feature_lists.feature_list[name].feature
                if in_lists
                else [message.context.feature[name]]
            )
            if kind := next(filter(None, (feature.WhichOneof("kind") for feature in found)), None):
                specs[in_lists][name] = tf.io.RaggedFeature(
                    _DTYPES[kind], row_splits_dtype=tf.int64
                )
                break
    return specs


def _unwrapped(lists: pa.Array, extra: int, depth: int) -> tuple[pa.Array, np.ndarray]:
    """Takes the values out of `extra` innermost lists of one, and marks the rows with more."""
    offsets, items = list_parts(lists)
    if extra <= 0:
        return lists, np.zeros(len(lists), bool)
    if depth or extra > 1:
        items, wrong = _unwrapped(items, 1, 0)
        lists = pa.LargeListArray.from_arrays(offsets, items)
        lists, too_long = _unwrapped(lists, extra - 1, 0)
        return lists, too_long | any_item(wrong, offsets)
    return items.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0)), np.diff(offsets) > 1


def _read_with_protobuf(records: list[bytes], first: int, settings: ReadSettings) -> Rows:
    parsed = [_as_dict(record) for record in records]
    kept = [(number, row) for number, row in enumerate(parsed) if row is not None]
    columns: dict[str, Cells] = {
        name: [_reshaped(row.get(name, []), kind.depth) for _, row in kept]
        for name, kind in settings.schema.items()
    }
    broken = (first + n for n, row in enumerate(parsed) if row is None)
    unreadable = [Unreadable(line, "broken record", "not a tf.Example") for line in broken]
    return Rows(columns, len(kept), lambda row: first + kept[row][0], unreadable)


def _reshaped(value: Any, depth: int) -> Any:
    """The same as `_unwrapped`, for one Python value."""
    if not isinstance(value, list):
        return value
    if depth:
        return [_reshaped(item, depth - 1) for item in value]
    return value if len(value) > 1 else _reshaped(value[0], 0) if value else None


def _as_dict(record: bytes) -> dict[str, Any] | None:
    def values(feature: Any) -> list[Any]:
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).value) if kind else []

    try:
        message = tf.train.SequenceExample.FromString(record)
    except DecodeError:
        return None
    lists = message.feature_lists.feature_list.items()
    return {name: values(feature) for name, feature in message.context.feature.items()} | {
        name: [values(step) for step in steps.feature] for name, steps in lists
    }
