"""TFRecord pieces, and the shards that are copied together from slices of them."""

import itertools
import math
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from ...columns.arrays import binary_array, binary_parts, offsets_of
from ...columns.tfrecord import encode_examples, framed
from ...storage.location import Location
from ...transforms.records import record_fields
from .base import Fields, Piece, Sink, Slice, Writer

_GZIP_WINDOW, _RAW_WINDOW = 31, -15
_FRAME_BYTES = 1 << 20
"""A gzipped piece can be unpacked from the start of any frame."""


class TfRecordSink(Sink):
    """Its records are framed, as the file holds them."""

    joins_by_copying = True

    @property
    def is_gzip(self) -> bool:
        return self.settings.codec == "gzip"

    @property
    def suffix(self) -> str:
        return ".tfrecord" + ".gz" * self.is_gzip

    def row_bytes(self) -> int:
        return sum(
            len(name)
            + 12
            + (4 if spec.dtype == "float32" else 2) * math.prod(n or 1 for n in spec.shape)
            for name, spec in self.features.items()
        )

    def encode(self, fields: Fields, rows: int) -> pa.Array:
        own = record_fields(fields, self.features, self.settings.record, rows)
        return framed(encode_examples(own, rows), rows)

    def size_of(self, records: pa.Array) -> int:
        return len(binary_parts(records)[1])

    def read(self, some: Slice) -> Iterator[pa.Array]:
        index = _Index.of(some.piece)
        offsets = offsets_of(index.lengths[some.start : some.end])
        yield binary_array(offsets, b"".join(index.blocks(some, self.is_gzip)))

    def writer(self, file: BinaryIO, piece: Location | None = None) -> Writer:
        return _Writer(self, file) if piece is None else _IndexingWriter(self, file, piece)


class _Index(NamedTuple):
    """It lies beside a piece."""

    lengths: np.ndarray
    """Of the records."""
    frames: np.ndarray
    """Where each starts and the last ends: among the records' bytes, and in the file."""

    @classmethod
    def of(cls, piece: Piece) -> Self:
        packed = isal_zlib.decompress(_index_file(piece.data).read())
        lengths = np.frombuffer(packed, np.uint32, piece.rows).astype(np.int64)
        return cls(lengths, np.frombuffer(packed[4 * piece.rows :], np.int64).reshape(-1, 2))

    def write(self, data: Location) -> None:
        packed = self.lengths.astype(np.uint32).tobytes() + self.frames.tobytes()
        _index_file(data).write(isal_zlib.compress(packed, 1))

    def blocks(self, some: Slice, is_gzip: bool) -> Iterator[bytes]:
        low, high = (int(self.lengths[:row].sum()) for row in (some.start, some.end))
        if not is_gzip:
            yield from some.piece.data.blocks(low, high)
            return
        first = np.searchsorted(self.frames[:, 0], low, "right") - 1
        frames = self.frames[first : np.searchsorted(self.frames[:, 0], high) + 1].tolist()
        stored = some.piece.data.read(base := frames[0][1], frames[-1][1])
        for (position, start), (_, end) in itertools.pairwise(frames):
            inflate = isal_zlib.decompressobj(_RAW_WINDOW if start else _GZIP_WINDOW)
            frame = inflate.decompress(stored[start - base : end - base])
            yield frame[max(low - position, 0) : high - position]


def _index_file(data: Location) -> Location:
    return type(data)(f"{data.path}.index")


class _Writer(Writer):
    def __init__(self, sink: TfRecordSink, file: BinaryIO) -> None:
        super().__init__(sink, file)
        self._deflate = isal_zlib.compressobj(1, wbits=_GZIP_WINDOW) if sink.is_gzip else None

    def write(self, records: pa.Array) -> None:
        self._write_bytes(binary_parts(records)[1])

    def copy(self, some: Slice) -> None:
        """A block at a time, with no regard for where records end."""
        is_gzip = self._deflate is not None
        if some.is_whole and not is_gzip:
            blocks = some.piece.data.blocks(0, some.piece.bytes)
        else:
            blocks = _Index.of(some.piece).blocks(some, is_gzip)
        for block in blocks:
            self._write_bytes(block)

    def close(self) -> None:
        if self._deflate:
            self._put(self._deflate.flush())

    def _write_bytes(self, data: bytes | np.ndarray) -> None:
        self._put(self._deflate.compress(data) if self._deflate else data)


class _IndexingWriter(_Writer):
    def __init__(self, sink: TfRecordSink, file: BinaryIO, piece: Location) -> None:
        super().__init__(sink, file)
        self._piece = piece
        self._lengths: list[np.ndarray] = []
        self._frames = [(0, 0)]
        self._written = 0

    def write(self, records: pa.Array) -> None:
        offsets, data = binary_parts(records)
        self._lengths.append(np.diff(offsets))
        while len(data):
            if self._written - self._frames[-1][0] == _FRAME_BYTES:
                if self._deflate:
                    self._put(self._deflate.flush(isal_zlib.Z_FULL_FLUSH))
                self._frames.append((self._written, self.size))
            some, data = np.split(data, [self._frames[-1][0] + _FRAME_BYTES - self._written])
            self._write_bytes(some)
            self._written += len(some)

    def close(self) -> None:
        super().close()
        frames = np.array([*self._frames, (self._written, self.size)], np.int64)
        _Index(np.concatenate(self._lengths), frames).write(self._piece)
