"""TFRecord pieces, and the shards that are copied together from slices of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa
from isal import isal_zlib

from ...columns.arrays import binary_array, binary_parts, offsets_of
from ...columns.examples import Field, encode_examples
from ...columns.tfrecord import framed
from ...schemas.manifest import FeatureSpec
from ...storage.location import Location
from ...transforms.records import record_fields

_GZIP_WINDOW = 31


def encode(
    fields: Mapping[str, Mapping[str, Field]],
    features: Mapping[str, FeatureSpec],
    record: str,
    rows: int,
) -> pa.Array:
    """A framed record per row."""
    return framed(encode_examples(record_fields(fields, features, record, rows), rows), rows)


def shard_name(number: int, count: int, gzip: bool) -> str:
    return f"part-{number:05}-of-{count:05}.tfrecord{'.gz' * gzip}"


@dataclass(frozen=True)
class Piece:
    """Framed records of one split, and beside them a file of their offsets, as int64."""

    split: str
    data: Location
    rows: int
    bytes: int
    crc32c: int
    sampled: dict[int, str]
    """The rows that are in the sample, with their ids there."""

    def offsets(self, start: int, end: int) -> np.ndarray:
        return np.frombuffer(_offsets_file(self.data).read(8 * start, 8 * end + 8), np.int64)


def _offsets_file(data: Location) -> Location:
    return type(data)(f"{data.path}.offsets")


class PieceWriter:
    """Streams records to a file or, to shuffle them, holds them until it is closed."""

    def __init__(
        self, split: str, data: Location, file: BinaryIO, rng: np.random.Generator | None
    ) -> None:
        self._split, self._data, self._file, self._rng = split, data, file, rng
        self._lengths: list[np.ndarray] = []
        self._held: list[pa.Array] = []
        self._sampled: dict[int, str] = {}
        self._crc = 0
        self.size = 0

    def add(self, records: pa.Array, sampled: dict[int, str]) -> None:
        first = sum(map(len, self._lengths))
        self._sampled |= {first + row: name for row, name in sampled.items()}
        offsets, data = binary_parts(records)
        self._lengths.append(np.diff(offsets))
        self.size += len(data)
        if self._rng is None:
            self._write(data)
        else:
            self._held.append(records)

    def _write(self, data: np.ndarray) -> None:
        self._file.write(data.data)
        self._crc = google_crc32c.extend(self._crc, data)

    def close(self) -> Piece:
        lengths, sampled = np.concatenate(self._lengths), self._sampled
        if self._rng is not None:
            order = self._rng.permutation(len(lengths))
            records = pa.concat_arrays(self._held)
            self._held.clear()
            for rows in np.array_split(order, 32):
                self._write(binary_parts(records.take(rows))[1])
            places = np.argsort(order)
            lengths = lengths[order]
            sampled = {int(places[row]): name for row, name in sampled.items()}
        _offsets_file(self._data).write(offsets_of(lengths).tobytes())
        return Piece(self._split, self._data, len(lengths), self.size, self._crc, sampled)


@dataclass(frozen=True)
class Slice:
    """Some consecutive rows of a piece."""

    piece: Piece
    start: int
    end: int


def _copied(slices: list[Slice]) -> Iterator[bytes]:
    for s in slices:
        offsets = s.piece.offsets(s.start, s.end)
        yield from s.piece.data.blocks(int(offsets[0]), int(offsets[-1]))


def _shuffled(slices: list[Slice], order: np.ndarray) -> Iterator[np.ndarray]:
    arrays = []
    for s in slices:
        offsets = s.piece.offsets(s.start, s.end)
        arrays.append(
            binary_array(offsets - offsets[0], s.piece.data.read(int(offsets[0]), int(offsets[-1])))
        )
    if arrays:
        records = pa.concat_arrays(arrays)
        arrays.clear()
        for rows in np.array_split(order, 32):
            yield binary_parts(records.take(rows))[1]


class ShardWriter(contextlib.AbstractContextManager["ShardWriter"]):
    def __init__(self, file: BinaryIO, gzip: bool) -> None:
        self._file = file
        self._deflate = isal_zlib.compressobj(1, wbits=_GZIP_WINDOW) if gzip else None
        self.size = self.crc = 0

    def add(self, slices: list[Slice], order: np.ndarray | None) -> None:
        """Appends their rows, in this order if one is given."""
        for block in _copied(slices) if order is None else _shuffled(slices, order):
            self._write(block)

    def _write(self, data: bytes | np.ndarray) -> None:
        self._put(self._deflate.compress(data) if self._deflate else data)

    def _put(self, data: bytes | np.ndarray) -> None:
        self._file.write(data)  # type: ignore[arg-type]
        self.size, self.crc = self.size + len(data), google_crc32c.extend(self.crc, data)

    def __exit__(self, *error: object) -> None:
        if self._deflate and not any(error):
            self._put(self._deflate.flush())
