"""Encodes columns as tf.Examples or tf.SequenceExamples, in TFRecords, with no Python per value."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa

from . import wire
from .arrays import binary_parts, offsets_of, ranges
from .wire import Segment, delimited, grouped, joined, varints

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
HEADER, FOOTER = 12, 4
_MASK_DELTA = 0xA282EAD8


@dataclass(frozen=True)
class Field:
    """The values of one tf.train.Feature, for many rows."""

    values: np.ndarray | pa.Array
    """Flat: float32, int64 or large_binary."""
    offsets: np.ndarray | None = None
    """Where each row's values start. Without them, every row has `width` values."""
    width: int = 1
    optional: bool = False
    """Whether a row with no values has no such feature either."""

    def row_offsets(self, rows: int) -> np.ndarray:
        return np.arange(rows + 1) * self.width if self.offsets is None else self.offsets

    def take(self, rows: np.ndarray) -> "Field":
        if self.offsets is not None:
            lengths = np.diff(self.offsets)[rows]
            items, _ = ranges(self.offsets[rows], lengths)
            return replace(self, values=self.values.take(items), offsets=offsets_of(lengths))
        if isinstance(self.values, np.ndarray) and self.width > 1:
            return Field(self.values.reshape(-1, self.width)[rows].ravel(), width=self.width)
        if self.width != 1:
            rows = (rows[:, None] * self.width + np.arange(self.width)).ravel()
        return Field(self.values.take(rows), width=self.width)

    def slice(self, start: int, end: int) -> "Field":
        if self.offsets is None:
            return Field(self.values[start * self.width : end * self.width], width=self.width)
        offsets = self.offsets[start : end + 1]
        return replace(
            self, values=self.values[offsets[0] : offsets[-1]], offsets=offsets - offsets[0]
        )


@dataclass(frozen=True)
class Steps:
    """The values of one tf.train.FeatureList, for many rows."""

    field: Field
    """With a row per step."""
    offsets: np.ndarray


def encode_examples(fields: Mapping[str, Field | Steps], rows: int) -> list[Segment]:
    """With any `Steps` among the fields these are SequenceExamples, and the rest their context.

    A SequenceExample with nothing but context has the same bytes as an Example.
    """
    context: list[Segment] = []
    lists: list[Segment] = []
    for name, field in sorted(fields.items()):
        if isinstance(field, Steps):
            steps = delimited(1, _feature(field.field, int(field.offsets[-1])))
            lists += _map_entry(name, [grouped(steps, field.offsets)])
        elif field.optional:
            present = _map_entry(name, _feature(Field(field.values), len(field.values)))
            context.append(grouped(present, field.row_offsets(rows)))
        else:
            context += _map_entry(name, _feature(field, rows))
    return delimited(1, context) + (delimited(2, lists) if lists else [])


def serialized_examples(fields: Mapping[str, Field], rows: int) -> list[bytes]:
    return joined(encode_examples(fields, rows), rows).tolist()


def _map_entry(name: str, value: list[Segment]) -> list[Segment]:
    return delimited(1, delimited(1, [name.encode()]) + delimited(2, value))


def _feature(field: Field, rows: int) -> list[Segment]:
    values = field.values
    if isinstance(values, pa.Array):
        items = delimited(1, [values])
        if field.offsets is not None or field.width != 1:
            items = [grouped(items, field.row_offsets(rows))]
        return delimited(_BYTES_LIST, items)
    if values.dtype == np.float32:
        kind, cells = _FLOAT_LIST, np.ascontiguousarray(values).view(np.uint8).reshape(-1, 4)
    else:
        kind, cells = _INT64_LIST, varints(values)
    if field.offsets is None:
        packed = cells.reshape(rows, field.width * cells.shape[1])
    else:
        packed = grouped([cells], field.offsets)
    return delimited(kind, delimited(1, [packed]))


class DamagedRecord(Exception):
    pass


class OversizedRecord(Exception):
    pass


def framed(segments: list[wire.Segment], rows: int) -> pa.Array:
    """Each row as it lies in a TFRecord file."""
    sizes = wire.lengths(segments)
    if isinstance(sizes, np.ndarray):
        distinct, which = np.unique(sizes, return_inverse=True)
        headers = np.frombuffer(b"".join(map(_header, distinct.tolist())), np.uint8)
        header: wire.Segment = headers.reshape(-1, HEADER)[which]
    else:
        header = _header(sizes)
    records = wire.joined([header, *segments, bytes(FOOTER)], rows)
    offsets, data = binary_parts(records)
    if isinstance(sizes, np.ndarray):
        starts, ends = (offsets[:-1] + HEADER).tolist(), (offsets[1:] - FOOTER).tolist()
        bodies: Iterable[np.ndarray] = map(data.__getitem__, map(slice, starts, ends))
    else:
        bodies = data.reshape(rows, HEADER + sizes + FOOTER)[:, HEADER:-FOOTER]
    crcs = np.fromiter(map(google_crc32c.value, bodies), np.uint32, rows)
    if rows:
        word_at: np.ndarray = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
        word_at[offsets[1:] - FOOTER] = (crcs >> 15 | crcs << 17) + np.uint32(_MASK_DELTA)
    return records


def read_records(stream: BinaryIO, max_bytes: int | None = None) -> Iterator[bytes]:
    """Checks every checksum on the way."""
    while header := stream.read(HEADER):
        if len(header) < HEADER:
            raise DamagedRecord("the file ends in mid-record")
        size, checksum = struct.unpack("<QI", header)
        if checksum != _masked_crc(header[:8]):
            raise DamagedRecord("its length has a bad checksum")
        if max_bytes is not None and size > max_bytes:
            raise OversizedRecord
        record, footer = stream.read(size), stream.read(FOOTER)
        if len(footer) < FOOTER:
            raise DamagedRecord("the file ends in mid-record")
        if int.from_bytes(footer, "little") != _masked_crc(record):
            raise DamagedRecord("its data has a bad checksum")
        yield record


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def _header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + struct.pack("<I", _masked_crc(length))


def is_header(data: bytes) -> bool:
    return len(data) == HEADER and data == _header(int.from_bytes(data[:8], "little"))
