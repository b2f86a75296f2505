"""Ranges as the first scan keeps them in the workspace, so that no later stage parses them again.

A range's file has an Arrow stream for each batch. A second file says where each lies, and what
became of the rows that are in none.
"""

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ...columns.arrays import dictionary_encoded
from ...columns.coerce import Cells
from ...runtime.batch import Batch
from ...runtime.ledger import Ledger
from ...runtime.reading import read_batches
from ...schemas.job import RowSettings
from ...schemas.value_type import ValueType
from ...sources.base import Part
from ...storage.location import Location, stamps_of
from ...transforms.raw import rows_per_call
from .stage import Artifact

_ID_BITS = 36
_ROW_ARRAYS = ("rows", "fold_hashes")
_IN_INDEX = ("split", "part_starts", "rows_per_call", "sample_ids", "pixels")
"""The fields of a batch that don't grow with its rows."""


@dataclass(frozen=True)
class ParsedBatch(Batch):
    """Its columns are dictionary-encoded, but for lists and images."""

    rows_per_call: int = 1
    """As for the columns before they were encoded."""
    sample_ids: Mapping[int, str] = field(default_factory=dict)
    """For its rows that are in the sample, by their index among those that the reader gave."""
    pixels: Mapping[str, str] = field(default_factory=dict)
    """For an image feature that is decoded already, the column that now holds its pixels."""
    first_id: int = 0
    """As its range gives it, its rows have the ids from this one on, which no other row has."""

    @classmethod
    def of(cls, batch: Batch, schema: Mapping[str, ValueType], sampled: Mapping[int, str]) -> Self:
        columns = {
            name: dictionary_encoded(array) if _is_scalar(schema[name]) else array
            for name, array in batch.columns.items()
        }
        return cls(
            **vars(replace(batch, columns=columns)),
            rows_per_call=rows_per_call(batch.columns, schema),
            sample_ids={batch.rows.item(row): name for row, name in sampled.items()},
        )

    def sampled(self) -> dict[int, str]:
        """The ids in the sample, by position among the rows that it still has."""
        positions = np.flatnonzero(np.isin(self.rows, list(self.sample_ids))).tolist()
        return {row: self.sample_ids[self.rows.item(row)] for row in positions}


def _is_scalar(kind: ValueType) -> bool:
    return not kind.depth and kind.base != "image"


class _Stored(NamedTuple):
    number: int
    """Its place among the batches that reading the range gives."""
    rows_before: int
    start: int
    end: int
    fields: dict[str, Any]


class _Index(NamedTuple):
    ledger: Ledger
    batches: list[_Stored]


class RangeWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size, self._rows = file, 0, 0
        self.index = _Index(Ledger(keeps_all=True), [])

    def add(self, number: int, batch: ParsedBatch) -> None:
        own = {name: a for name in _ROW_ARRAYS if (a := getattr(batch, name)) is not None}
        own["rows"] = batch.rows.astype(np.min_scalar_type(batch.rows[-1]))
        table = pa.record_batch(own | {f"${name}": a for name, a in batch.columns.items()})
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_batch(table)
        self._file.write(data := sink.getvalue())
        start, self._size = self._size, self._size + len(data)
        fields = {name: getattr(batch, name) for name in _IN_INDEX}
        self.index.batches.append(_Stored(number, self._rows, start, self._size, fields))
        self._rows += len(batch)


@dataclass(frozen=True)
class ParsedRange:
    number: int
    parts: list[Part]
    file: Location
    may_have_changed: bool = False
    """Whether a file of its parts has been written to since the scan began."""

    @property
    def _index_file(self) -> Location:
        return self.file.parent / f"{self.file.name}.index"

    @contextlib.contextmanager
    def writer(self) -> Iterator[RangeWriter]:
        with self.file.create() as file:
            yield (writer := RangeWriter(file))
        self._index_file.write(pickle.dumps(writer.index, pickle.HIGHEST_PROTOCOL))

    def batches(
        self, settings: RowSettings, ledger: Ledger, only: str | None = None
    ) -> Iterator[ParsedBatch]:
        """Of all splits, or `only` one. The ledger gets the entries that reading made."""
        index: _Index = pickle.loads(self._index_file.read())
        source = _Source(self.parts, settings, index.ledger)
        if self.may_have_changed:
            source.read_again()
        ledger.add(index.ledger)
        for stored in (each for each in index.batches if only in (None, each.fields["split"])):
            table = pa.ipc.open_stream(self.file.read(stored.start, stored.end)).read_next_batch()
            arrays = dict(zip(table.schema.names, table.columns, strict=True))
            own = {name: arrays.pop(name).to_numpy() for name in _ROW_ARRAYS if name in arrays}
            yield ParsedBatch(
                columns={name[1:]: array for name, array in arrays.items()},
                rows=own.pop("rows").astype(np.int64),
                origin=functools.partial(source.origin, stored.number),
                cells=functools.partial(source.cells, stored.number),
                settings=settings,
                first_id=(self.number << _ID_BITS) + stored.rows_before,
                **own,
                **stored.fields,
            )


class _Source:
    """Only the source has a row's line and cells, so it is read again once a row is rejected."""

    def __init__(self, parts: list[Part], settings: RowSettings, first: Ledger) -> None:
        self._parts, self._settings, self._first = parts, settings, first
        self._batches: list[Batch] = []

    def read_again(self) -> list[Batch]:
        """Raises DataError unless it gives the values that it gave at first."""
        if not self._batches:
            read = read_batches(self._parts, self._settings, ledger := Ledger())
            self._batches = [replace(batch, columns={}) for batch in read]
            ledger.check_same_values(self._first)
        return self._batches

    def origin(self, number: int, row: int) -> tuple[str, int]:
        return self.read_again()[number].origin(row)

    def cells(self, number: int, rows: np.ndarray) -> dict[str, Cells]:
        return self.read_again()[number].cells(rows)


@dataclass(frozen=True)
class ParsedRanges:
    parts: Artifact[list[list[Part]]]
    folder: Location
    stamps: Artifact[dict[str, str]]

    def note_stamps(self) -> None:
        """A later try keeps those that its finished tasks saw."""
        if not self.stamps.exists():
            self.stamps.save(stamps_of(_files(self.parts.load())))

    def listed(self) -> list[ParsedRange]:
        parts = enumerate(self.parts.load())
        return [ParsedRange(number, own, self.folder / str(number)) for number, own in parts]

    def finder(self, settings: RowSettings) -> Callable[[int], ParsedBatch]:
        """From a row's id to a batch of that row alone. It keeps the last ranges that it read."""

        @functools.lru_cache(2)
        def batches(number: int) -> list[ParsedBatch]:
            return list(self.listed()[number].batches(settings, Ledger()))

        def row_with(row_id: int) -> ParsedBatch:
            batch = next(b for b in reversed(batches(row_id >> _ID_BITS)) if b.first_id <= row_id)
            return batch[row_id - batch.first_id : row_id - batch.first_id + 1]

        return row_with

    def watched(self) -> list[ParsedRange]:
        """As `listed`, for a last pass. A file that was rewritten in mid-scan gave ranges of two
        versions, so those of every file that has been written to are compared with it.
        """
        ranges, before = self.listed(), self.stamps.load()
        now = stamps_of(_files(each.parts for each in ranges))

        def has_changed(each: ParsedRange) -> bool:
            return any(before.get(f.path) != now.get(f.path) for f in _files([each.parts]))

        return [replace(each, may_have_changed=has_changed(each)) for each in ranges]


def _files(ranges: Iterable[list[Part]]) -> set[Location]:
    """A table's snapshot doesn't change, and an image is read in one piece."""
    parts = (part for own in ranges for part in own)
    return {part.data for part in parts if part.file.version is None and not part.file.members}
