"""What every format of records shares: pieces, slices of them, and the order of their rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO, ClassVar, NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from ...columns.tfrecord import Field
from ...schemas.manifest import FeatureSpec
from ...schemas.settings import OutputSettings
from ...storage.location import Location

Fields = Mapping[str, Mapping[str, Field]]


@dataclass(frozen=True)
class Piece:
    """Records of one split, in a file that could be a shard."""

    split: str
    data: Location
    rows: int
    bytes: int
    """Before any compression."""
    stored_bytes: int
    crc32c: int
    sampled: dict[int, str]
    """The rows that are in the sample, with their ids there."""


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


@dataclass(frozen=True)
class Sink(ABC):
    """A format. Its records are an Arrow array of a type of its own, with an item per row."""

    features: Mapping[str, FeatureSpec]
    settings: OutputSettings
    joins_by_copying: ClassVar[bool] = False
    """Whether a shard is its pieces' bytes, end to end."""

    @property
    @abstractmethod
    def suffix(self) -> str:
        """Of a shard's name."""

    @abstractmethod
    def row_bytes(self) -> int:
        """A guess at a record's size before any compression."""

    @abstractmethod
    def encode(self, fields: Fields, rows: int) -> pa.Array: ...

    @abstractmethod
    def size_of(self, records: pa.Array) -> int: ...

    @abstractmethod
    def read(self, some: Slice) -> Iterator[pa.Array]:
        """Its records, in order."""

    @abstractmethod
    def writer(self, file: BinaryIO, piece: Location | None = None) -> Writer:
        """`piece` is where the file will lie, if slices are to be read from it."""


class Writer(ABC):
    """Records on their way to a file, whose bytes are counted and checksummed."""

    def __init__(self, sink: Sink, file: BinaryIO) -> None:
        self._sink, self._file = sink, file
        self.size = self.crc = 0

    @abstractmethod
    def write(self, records: pa.Array) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def copy(self, some: Slice) -> None:
        for records in self._sink.read(some):
            self.write(records)

    def write_in_order(self, arrays: list[pa.Array], order: np.ndarray) -> None:
        """It empties `arrays`, to free their memory."""
        records = pa.concat_arrays(arrays)
        arrays.clear()
        for rows in np.array_split(order, min(32, len(order))):
            self.write(records.take(rows))

    def add(self, slices: list[Slice], order: np.ndarray | None) -> None:
        """Appends their rows, in this order if one is given."""
        if order is None:
            for some in slices:
                self.copy(some)
        elif slices:
            self.write_in_order([own for some in slices for own in self._sink.read(some)], order)

    def _put(self, data: bytes | np.ndarray) -> None:
        self._file.write(data)  # type: ignore[arg-type, unused-ignore]
        self.size, self.crc = self.size + len(data), google_crc32c.extend(self.crc, data)


class PieceWriter:
    """Streams records to a file or, to shuffle them, holds them until it is closed."""

    def __init__(
        self,
        sink: Sink,
        split: str,
        data: Location,
        file: BinaryIO,
        rng: np.random.Generator | None,
    ) -> None:
        self._sink, self._split, self._data, self._rng = sink, split, data, rng
        self._writer = sink.writer(file, data)
        self._held: list[pa.Array] = []
        self._sampled: dict[int, str] = {}
        self._rows = self.size = 0

    def add(self, records: pa.Array, sampled: dict[int, str]) -> None:
        self._sampled |= {self._rows + row: name for row, name in sampled.items()}
        self._rows += len(records)
        self.size += self._sink.size_of(records)
        if self._rng is None:
            self._writer.write(records)
        else:
            self._held.append(records)

    def close(self) -> Piece:
        sampled, writer = self._sampled, self._writer
        if self._rng is not None:
            order = self._rng.permutation(self._rows)
            writer.write_in_order(self._held, order)
            places = np.argsort(order)
            sampled = {int(places[row]): name for row, name in sampled.items()}
        writer.close()
        return Piece(
            self._split, self._data, self._rows, self.size, writer.size, writer.crc, sampled
        )
