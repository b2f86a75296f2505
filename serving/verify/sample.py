"""The sample of raw rows, each with the record that was written for it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import tensorflow as tf

from ...columns.arrays import any_item, combine_chunks, is_list, list_parts
from ...columns.coerce import coerce
from ...columns.times import dates
from ...runtime.featurizer import Featurizer
from ...runtime.requests import batch_slices, spelled
from ...schemas.manifest import (
    SAMPLE_FOLD,
    SAMPLE_MADE_UP,
    SAMPLE_RECORD,
    SAMPLE_SHARD,
    SAMPLE_VALUE,
    ColumnSpec,
    Manifest,
)
from ...schemas.spelling import MISSING_WORDS
from ...transforms.records import parse_records
from ...transforms.tables import to_tensors
from .integrity import Place, Record

_BATCH_ROWS, _BATCH_BYTES = 256, 16 << 20
_FEW_ROWS = 8
"""For images and wide records. Fewer would hardly show that a row depends on its batch."""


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
        values, cells = {}, {}
        for name, column in manifest.columns.items():
            if SAMPLE_VALUE + name in arrays:
                values[name], cells[name] = arrays[SAMPLE_VALUE + name], arrays[name]
            elif name in arrays:  # an image, or format 1
                values[name] = arrays[name]
                cells[name] = spelled(arrays[name], column.kind, column.spelling)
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

    def batches(self) -> Iterator[Sample]:
        if not len(self):
            return
        largest = max(_size(self.records[place]) for place in self.places)
        fits = 0 if self.manifest.has_images else _BATCH_BYTES // largest
        most_rows = min(max(fits, _FEW_ROWS), _BATCH_ROWS)
        for rows in batch_slices(list(self.values.values()), most_rows):
            yield self.take(range(len(self))[rows])

    @functools.cached_property
    def stored(self) -> dict[str, tf.Tensor]:
        records, manifest = [self.records[place] for place in self.places], self.manifest
        if manifest.format == "parquet":
            stored = to_tensors(pa.concat_batches(records), manifest.features)
        else:
            stored = parse_records(tf.constant(records), manifest.features, manifest.record)
        hashed = set(manifest.hashed)
        specs = {n: spec for n, spec in manifest.features.items() if hashed & set(spec.columns)}
        if self.made_up is None or not specs:
            return stored
        return stored | parse_records(tf.constant(self.made_up.tolist()), specs, "example")

    def served(self, featurizer: Featurizer) -> dict[str, tf.Tensor]:
        """What serving must give: the records, but with out-of-fold features from all of train."""
        if self.fold_hashes is None:
            return self.stored
        computed = featurizer.computed(self.values, self.manifest.features, np.full(len(self), -1))
        return self.stored | {name: computed.outputs[name] for name in computed.in_folds}

    def respelled(self, name: str) -> pa.Array:
        """A column's values as cells that serve_text takes."""
        column = self.manifest.columns[name]
        return spelled(self.values[name], column.kind, column.spelling)

    def unreadable(self, name: str, cells: pa.Array) -> np.ndarray:
        """The rows in which these cells, by the rules of a request, aren't the reader's values."""
        column, wanted = self.manifest.columns[name], self.values[name]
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
