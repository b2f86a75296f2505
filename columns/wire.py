"""Builds one byte string per row, a column at a time.

A list of segments describes the rows: each row is its share of every segment, end to end. A
segment is `bytes` (the same in every row), a uint8 matrix (as wide in every row), or an Arrow
large_binary array.
"""

import itertools
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import binary_array, binary_parts

Segment: TypeAlias = bytes | np.ndarray | pa.Array

_CACHED_BYTES, _LEAST_ROWS = 1 << 20, 256
"""Rows are filled in a few at a time, so that each column finds them in the processor's cache."""


def varints(values: np.ndarray) -> np.ndarray:
    """Protobuf varints, each padded to the widest. Parsers read padded varints as equal."""
    bits = np.ascontiguousarray(values, np.int64).view(np.uint64).ravel()
    width = max(1, -(-int(bits.max(initial=0)).bit_length() // 7))
    result = np.empty((len(bits), width), np.uint8)
    for index in range(width):
        group = (bits >> np.uint64(7 * index) if index else bits).astype(np.uint8)
        result[:, index] = group | 0x80 if index < width - 1 else group & 0x7F
    return result


def lengths(segments: list[Segment]) -> int | np.ndarray:
    """Each row's length; an int if all are equal by construction."""
    total: int | np.ndarray = 0
    for segment in segments:
        if isinstance(segment, pa.Array):
            total = total + np.diff(binary_parts(segment)[0])
        else:
            total = total + (len(segment) if isinstance(segment, bytes) else segment.shape[1])
    return total


def delimited(field: int, segments: list[Segment]) -> list[Segment]:
    """The segments as a length-delimited protobuf field."""
    tag, size = bytes([field << 3 | 2]), lengths(segments)
    if isinstance(size, np.ndarray):
        return [tag, varints(size), *segments]
    return [tag + _varint(size), *segments]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def joined(segments: list[Segment], rows: int) -> pa.Array:
    parts = []
    for is_variable, run in itertools.groupby(segments, lambda s: isinstance(s, pa.Array)):
        neighbours = list(run)
        parts += neighbours if is_variable else [_filled(neighbours, rows)]
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


def grouped(items: list[Segment], offsets: np.ndarray) -> pa.Array:
    """Segments with a row per item, as one segment with a row per list."""
    item_offsets, data = binary_parts(joined(items, int(offsets[-1])))
    return binary_array(item_offsets[offsets], data)


def _filled(segments: list[Segment], rows: int) -> pa.Array:
    """Copies a template of the constant bytes into every row, then fills in the columns."""
    template = b"".join(s if isinstance(s, bytes) else bytes(s.shape[1]) for s in segments)
    width = len(template)
    buffer = pa.allocate_buffer(rows * width)  # Arrow's pool reuses pages; malloc would not
    matrix, start, columns = np.frombuffer(buffer, np.uint8).reshape(rows, width), 0, []
    for segment in segments:
        size = len(segment) if isinstance(segment, bytes) else segment.shape[1]
        if isinstance(segment, np.ndarray) and size and rows:
            cell = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
            target: np.ndarray = np.ndarray(rows, cell, buffer, start, (width,))
            columns.append((target, np.ascontiguousarray(segment).view(cell).ravel()))
        start += size
    step = max(_CACHED_BYTES // max(width, 1), _LEAST_ROWS)
    for first in range(0, rows, step):
        some = slice(first, first + step)
        matrix[some] = np.frombuffer(template, np.uint8)
        for target, cells in columns:
            target[some] = cells[some]
    return binary_array(np.arange(rows + 1) * width, buffer)
