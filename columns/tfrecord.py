"""The TFRecord framing: length, its checksum, the record, its checksum."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa

from . import wire
from .arrays import binary_parts

HEADER, FOOTER = 12, 4
_MASK_DELTA = 0xA282EAD8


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
