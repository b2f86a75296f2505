"""The sample of raw rows, each with the record that was written for it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from ...columns.arrays import any_item, combine_chunks, is_list, list_parts
from ...columns.coerce import coerce
from ...columns.times import dates
from ...runtime.description import Description
from ...runtime.featurizer import Featurizer
from ...runtime.requests import MOST_PADDED, batch_slices, padded_size, spelled
from ...schemas.errors import counted, quoted
from ...schemas.manifest import (
    SAMPLE,
    SAMPLE_FOLD,
    SAMPLE_MADE_UP,
    SAMPLE_RECORD,
    SAMPLE_SHARD,
    SAMPLE_VALUE,
    ColumnSpec,
    EventSpec,
    Manifest,
    made_up_features,
)
from ...schemas.spelling import MISSING_WORDS
from ...storage.outputs import OutputFiles
from ...transforms.records import parse_records
from ...transforms.tables import to_tensors
from . import events
from .integrity import Place, Record

_BATCH_ROWS, _BATCH_BYTES = 256, 16 << 20
_FEW_ROWS = 8
"""For images and wide records. Fewer would hardly show that a row depends on its batch."""


def read_sample(files: OutputFiles) -> pa.Table | None:
    if SAMPLE not in files.manifest.files:
        return None
    return pq.read_table(pa.BufferReader((files.root / SAMPLE).read()))


def values_in(table: pa.Table, manifest: Manifest) -> dict[str, pa.Array]:
    """What the reader made of each cell. Of an image, and in format 1, only that is kept."""
    own = set(table.column_names)
    keys = {n: SAMPLE_VALUE + n if SAMPLE_VALUE + n in own else n for n in manifest.columns}
    return {name: combine_chunks(table[key]) for name, key in keys.items() if key in own}


def places_in(table: pa.Table) -> list[Place]:
    return list(zip(table[SAMPLE_SHARD].to_pylist(), table[SAMPLE_RECORD].to_pylist(), strict=True))


@dataclass(frozen=True)
class Sample:
    manifest: Manifest
    values: dict[str, pa.Array]
    """What the reader made of each cell."""
    cells: dict[str, pa.Array]
    """As the file held them."""
    places: list[Place]
    records: Mapping[Place, Record]
    fold_hashes: np.ndarray | None
    """If train's records have out-of-fold features. It is -1 for a row of another split."""
    made_up: pa.Array | None
    """With hashed columns, whose values here are made up: a record of their features."""

    @classmethod
    def of(cls, table: pa.Table, records: Mapping[Place, Record], manifest: Manifest) -> Sample:
        """Of the rows whose record is whole."""
        table = table.filter(np.array([place in records for place in places_in(table)], bool))
        arrays = dict(zip(table.column_names, map(combine_chunks, table.columns), strict=True))
        values, columns = values_in(table, manifest), manifest.columns
        cells = {
            name: arrays[name]
            if SAMPLE_VALUE + name in arrays
            else spelled(own, columns[name].kind, columns[name].spelling)
            for name, own in values.items()
        }
        hashes = arrays[SAMPLE_FOLD].to_numpy() if SAMPLE_FOLD in arrays else None
        return cls(
            manifest, values, cells, places_in(table), records, hashes, arrays.get(SAMPLE_MADE_UP)
        )

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: np.ndarray | list[int] | range) -> Sample:
        indexes = pa.array(rows, pa.int64())
        return replace(
            self,
            values={name: array.take(indexes) for name, array in self.values.items()},
            cells={name: array.take(indexes) for name, array in self.cells.items()},
            places=[self.places[row] for row in rows],
            fold_hashes=None if self.fold_hashes is None else self.fold_hashes[indexes.to_numpy()],
            made_up=None if self.made_up is None else self.made_up.take(indexes),
        )

    def spread(self, count: int) -> list[int]:
        """So many rows, evenly spaced."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int)).tolist()

    def batches(self, most_rows: int = _BATCH_ROWS) -> Iterator[Sample]:
        if not len(self):
            return
        largest = max(_size(self.records[place]) for place in self.places)
        fits = 0 if self.manifest.has_images else _BATCH_BYTES // largest
        most_rows = min(max(fits, _FEW_ROWS), most_rows)
        for rows in batch_slices(list(self.values.values()), most_rows):
            yield self.take(range(len(self))[rows])

    @functools.cached_property
    def stored(self) -> dict[str, tf.Tensor]:
        records, manifest = [self.records[place] for place in self.places], self.manifest
        if manifest.format == "parquet":
            stored = to_tensors(pa.concat_batches(records), manifest.features)
        else:
            stored = parse_records(tf.constant(records), manifest.features, manifest.record)
        specs = made_up_features(manifest.features, manifest.hashed, manifest.events.values())
        if self.made_up is None or not specs:
            return stored
        return stored | parse_records(tf.constant(self.made_up.tolist()), specs, "example")

    def served(self, featurizer: Featurizer) -> dict[str, tf.Tensor]:
        """What serving must give: the records, but with out-of-fold features from all of train."""
        if self.fold_hashes is None:
            return self.stored
        computed = featurizer.computed(self.values, self.manifest.features, np.full(len(self), -1))
        return self.stored | {name: computed.outputs[name] for name in computed.in_folds}

    def variants(self, names: Collection[str]) -> Iterator[tuple[str, Sample]]:
        """The same rows and records, with the events of these tables sent in other ways."""
        for how, values in events.variants(self._tables(names), self.values):
            other = replace(self, values=self.values | values)
            yield how, replace(other, cells=self.cells | {n: other.respelled(n) for n in values})

    def events_note(self, names: Collection[str]) -> str:
        """For the line that says what was checked."""
        times = (self.values[table.input_name(table.time)] for table in self._tables(names))
        count = counted(sum(len(own.flatten()) for own in times), "event")
        return f", with {count} {events.HOW}" if names else ""

    def _tables(self, names: Collection[str]) -> list[EventSpec]:
        return [self.manifest.events[name] for name in names]

    def servable(self, about: Description, warnings: dict[str, str]) -> Sample:
        """Without the rows that no request can carry, of which it warns."""
        return self._without_listed(about, warnings)._without_unpaddable(about, warnings)

    def _without_listed(self, about: Description, warnings: dict[str, str]) -> Sample:
        """Format 1 took -999.0 for a number where -999 was listed. No request can ask for that."""
        keep = np.ones(len(self), bool)
        for name in about.inputs if not self.manifest.graph_cleans else ():
            if (rows := self.unreadable(name, self.respelled(name))).any():
                keep &= ~rows
                warnings[f"listed {name}"] = (
                    f"Column {quoted(name)}: the records hold as a number what missing_values "
                    "lists, and serving takes it as missing. Run the job again."
                )
        return self.take(np.flatnonzero(keep))

    def _without_unpaddable(self, about: Description, warnings: dict[str, str]) -> Sample:
        """Even alone, a row of lists is padded to its count of lists times the longest of them."""
        keep = np.ones(len(self), bool)
        for name in (n for n, column in about.input_columns.items() if column.kind.depth > 1):
            rows = (self.values[name][row : row + 1] for row in range(len(self)))
            fits = np.array([padded_size(row) <= MOST_PADDED for row in rows], bool)
            if not fits.all():
                keep &= fits
                warnings[f"padded {name}"] = (
                    f"Column {quoted(name)}: {counted((~fits).sum(), 'sampled row')} would have "
                    f"over {MOST_PADDED:,} values with padding, so the export was checked without "
                    "such rows. Send them to serve_examples, with a model that takes ragged lists."
                )
        return self.take(np.flatnonzero(keep))

    def respelled(self, name: str) -> pa.Array:
        """A column's values as cells that serve_text takes."""
        column = self.manifest.columns[name]
        return spelled(self.values[name], column.kind, column.spelling)

    def unreadable(self, name: str, cells: pa.Array) -> np.ndarray:
        """The rows in which these cells, by the rules of a request, aren't the reader's values."""
        return _unreadable(cells, self.values[name], self.manifest.columns[name])


def _unreadable(cells: pa.Array, wanted: pa.Array, column: ColumnSpec) -> np.ndarray:
    if column.kind.of_events:  # each is read as a row's cell is, so it may be missing
        offsets, items = list_parts(cells)
        item = replace(column, type=str(column.kind.item))
        return any_item(_unreadable(items, wanted.flatten(), item), offsets)
    values, wrong = coerce(cells, column.kind, column.spelling)
    if not values.equals(wanted):
        pairs = zip(values.tolist(), wanted.tolist(), strict=True)
        wrong |= np.array([a != b for a, b in pairs])
    return wrong | _other_dates(cells, column) if column.kind.base == "timestamp" else wrong


def _size(record: Record) -> int:
    return len(record) if isinstance(record, bytes) else record.get_total_buffer_size()


def _other_dates(cells: pa.Array, column: ColumnSpec) -> np.ndarray:
    """The rows with a date in a form that serve_text doesn't take."""
    if is_list(cells.type):
        offsets, items = list_parts(cells)
        return any_item(_other_dates(items, column), offsets)
    words = {*MISSING_WORDS, *column.spelling.missing_values}
    stripped = [(cell or "").strip() for cell in cells.tolist()]
    is_missing = np.array([cell in words for cell in stripped], bool)
    return ~(is_missing | dates.are_served(pa.array(stripped, pa.large_string())))
