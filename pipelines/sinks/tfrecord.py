"""TFRecord pieces, and the shards that are copied together from slices of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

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

_GZIP_WINDOW, _RAW_WINDOW = 31, -15
_FRAME_BYTES = 1 << 20
"""A gzipped piece can be unpacked from the start of any frame."""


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
    """Records of one split, as a shard would hold them. An index lies beside them."""

    split: str
    data: Location
    rows: int
    bytes: int
    """Before any compression."""
    is_gzip: bool
    stored_bytes: int
    crc32c: int
    sampled: dict[int, str]
    """The rows that are in the sample, with their ids there."""


class _Index(NamedTuple):
    lengths: np.ndarray
    """Of the records."""
    frames: np.ndarray
    """Where each starts and the last ends: among the records' bytes, and in the file."""

    @classmethod
    def of(cls, piece: Piece) -> _Index:
        packed = isal_zlib.decompress(_index_file(piece.data).read())
        lengths = np.frombuffer(packed, np.uint32, piece.rows).astype(np.int64)
        return cls(lengths, np.frombuffer(packed[4 * piece.rows :], np.int64).reshape(-1, 2))

    def write(self, data: Location) -> None:
        packed = self.lengths.astype(np.uint32).tobytes() + self.frames.tobytes()
        _index_file(data).write(isal_zlib.compress(packed, 1))


def _index_file(data: Location) -> Location:
    return type(data)(f"{data.path}.index")


class Slice(NamedTuple):
    """Some consecutive rows of a piece."""

    piece: Piece
    start: int
    end: int

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == self.piece.rows

    def sampled(self) -> dict[int, str]:
        """As in a piece, counted from its own start."""
        own = self.piece.sampled.items()
        return {row - self.start: name for row, name in own if self.start <= row < self.end}

    def blocks(self) -> Iterator[bytes]:
        if self.is_whole and not self.piece.is_gzip:
            return self.piece.data.blocks(0, self.piece.bytes)
        return self._blocks(_Index.of(self.piece))

    def records(self) -> pa.Array:
        index = _Index.of(self.piece)
        offsets = offsets_of(index.lengths[self.start : self.end])
        return binary_array(offsets, b"".join(self._blocks(index)))

    def _blocks(self, index: _Index) -> Iterator[bytes]:
        low, high = (int(index.lengths[:row].sum()) for row in (self.start, self.end))
        if not self.piece.is_gzip:
            yield from self.piece.data.blocks(low, high)
            return
        first = np.searchsorted(index.frames[:, 0], low, "right") - 1
        frames = index.frames[first : np.searchsorted(index.frames[:, 0], high) + 1].tolist()
        stored = self.piece.data.read(base := frames[0][1], frames[-1][1])
        for (position, start), (_, end) in itertools.pairwise(frames):
            inflate = isal_zlib.decompressobj(_RAW_WINDOW if start else _GZIP_WINDOW)
            frame = inflate.decompress(stored[start - base : end - base])
            yield frame[max(low - position, 0) : high - position]


class _Stream:
    """Bytes on their way to a file: gzipped or not, counted and checksummed."""

    def __init__(self, file: BinaryIO, gzip: bool) -> None:
        self._file = file
        self._deflate = isal_zlib.compressobj(1, wbits=_GZIP_WINDOW) if gzip else None
        self.size = self.crc = 0

    def write(self, data: bytes | np.ndarray) -> None:
        self._put(self._deflate.compress(data) if self._deflate else data)

    def end_frame(self) -> None:
        if self._deflate:
            self._put(self._deflate.flush(isal_zlib.Z_FULL_FLUSH))

    def close(self) -> None:
        if self._deflate:
            self._put(self._deflate.flush())

    def _put(self, data: bytes | np.ndarray) -> None:
        self._file.write(data)  # type: ignore[arg-type]
        self.size, self.crc = self.size + len(data), google_crc32c.extend(self.crc, data)


class ShardWriter(_Stream):
    def add(self, slices: list[Slice], order: np.ndarray | None) -> None:
        """Appends their rows, in this order if one is given."""
        if order is None:
            for block in (block for some in slices for block in some.blocks()):
                self.write(block)
        elif slices:
            for records in _in_order([some.records() for some in slices], order):
                self.write(binary_parts(records)[1])


def _in_order(arrays: list[pa.Array], order: np.ndarray) -> Iterator[pa.Array]:
    """Their rows, a few at a time. It empties `arrays`, to free their memory."""
    records = pa.concat_arrays(arrays)
    arrays.clear()
    return map(records.take, np.array_split(order, min(32, len(order))))


class PieceWriter:
    """Streams records to a file or, to shuffle them, holds them until it is closed."""

    def __init__(
        self,
        split: str,
        data: Location,
        file: BinaryIO,
        rng: np.random.Generator | None,
        gzip: bool,
    ) -> None:
        self._split, self._data, self._rng, self._gzip = split, data, rng, gzip
        self._stream = _Stream(file, gzip)
        self._lengths: list[np.ndarray] = []
        self._frames = [(0, 0)]
        self._held: list[pa.Array] = []
        self._sampled: dict[int, str] = {}
        self._rows = self._written = self.size = 0

    def add(self, records: pa.Array, sampled: dict[int, str]) -> None:
        self._sampled |= {self._rows + row: name for row, name in sampled.items()}
        self._rows += len(records)
        self.size += len(binary_parts(records)[1])
        if self._rng is None:
            self._write(records)
        else:
            self._held.append(records)

    def _write(self, records: pa.Array) -> None:
        offsets, data = binary_parts(records)
        self._lengths.append(np.diff(offsets))
        while len(data):
            if self._written - self._frames[-1][0] == _FRAME_BYTES:
                self._stream.end_frame()
                self._frames.append((self._written, self._stream.size))
            some, data = np.split(data, [self._frames[-1][0] + _FRAME_BYTES - self._written])
            self._stream.write(some)
            self._written += len(some)

    def close(self) -> Piece:
        sampled, stream = self._sampled, self._stream
        if self._rng is not None:
            order = self._rng.permutation(self._rows)
            for records in _in_order(self._held, order):
                self._write(records)
            places = np.argsort(order)
            sampled = {int(places[row]): name for row, name in sampled.items()}
        stream.close()
        frames = np.array([*self._frames, (self.size, stream.size)], np.int64)
        _Index(np.concatenate(self._lengths), frames).write(self._data)
        about = (self._rows, self.size, self._gzip, stream.size, stream.crc)
        return Piece(self._split, self._data, *about, sampled)
