"""Warnings from samples of the written rows.

They find copies of train's rows in splits that the job assigns, and a feature that gives the label
away.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..columns.arrays import is_list, plain
from ..columns.hashing import hash_rows
from ..runtime.batch import Batch
from ..schemas.errors import listed, quoted
from ..schemas.job import RowSettings
from ..schemas.manifest import FeatureSpec, Manifest
from ..schemas.settings import TRAIN
from .relations.strength import bins_of, explained_by_groups, ranks

_HASHED_ROWS = 16_384
_MOST_COLUMNS = 64
_LEAST_SHARE, _LEAST_ROWS = 0.03, 5
_TIMES_CHANCE = 5
_FEW_COPIES = 5.5
_LABEL_ROWS = 4096
_LEAKING_SHARE = 0.1
"""A column that explains more of a label's variance gives the label away."""


class LeakageCollector:
    """Takes the samples from each batch that is written."""

    def __init__(
        self, rows: RowSettings, labels: Mapping[str, FeatureSpec], by_split: Counter[str]
    ) -> None:
        self._all_rows, self._train_rows = by_split.total(), by_split[TRAIN]
        self._labels = {n: spec.columns for n, spec in labels.items()}
        splits = rows.splits
        self._has_images = rows.reading.has_images
        # Copies of an image are in files of different names.
        unlike = (splits.column, "path" if self._has_images else None)
        may_cross = self._train_rows < self._all_rows and not (splits.by or splits.time)
        may_cross &= self._has_images or not splits.fractions
        self._compared = [name for name in rows.schema if may_cross and name not in unlike]

    def add(self, samples: LeakageSamples, batch: Batch, numbers: Mapping[str, np.ndarray]) -> None:
        """`numbers` has one for each row and label, in a batch of train."""
        if columns := [batch.columns[name] for name in self._compared]:
            hashes = hash_rows(map(plain, columns), len(batch), 0)
            split = str(batch.split)
            samples.hashed.append(HashedRows.sampled(split, columns, hashes, self._all_rows))
        for name, made_from in self._labels.items() if batch.split == TRAIN else ():
            own = {column: plain(batch.columns[column]) for column in made_from}
            label = LabelBatch.of(numbers[name], own, self._train_rows)
            samples.labels.setdefault(name, []).append(label)


@dataclass
class LeakageSamples:
    """Its size hardly grows with the data, as the samples get thinner."""

    hashed: list[HashedRows] = field(default_factory=list)
    labels: dict[str, list[LabelBatch]] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Iterable[LeakageSamples]) -> LeakageSamples:
        whole = cls()
        for part in parts:
            whole.hashed += part.hashed
            for name, batches in part.labels.items():
                whole.labels.setdefault(name, []).extend(batches)
        return whole

    def warnings(self, manifest: Manifest) -> Iterator[str]:
        yield from leak_warnings(manifest, self.labels)
        yield from overlap_warnings(self.hashed, manifest.rows.written)


@dataclass(frozen=True)
class HashedRows:
    """The distinct rows of a split that have a low hash, so that every copy of one is here."""

    split: str
    hashes: np.ndarray
    counts: np.ndarray
    cells: np.ndarray
    """A hash of each cell."""

    @classmethod
    def sampled(
        cls, split: str, columns: Sequence[pa.Array], hashes: np.ndarray, all_rows: int
    ) -> HashedRows:
        picked = np.flatnonzero(hashes <= _share(all_rows) * 2.0**64)
        distinct, first, counts = np.unique(hashes[picked], return_index=True, return_counts=True)
        rows = picked[first]
        cells = [hash_rows([plain(c.take(rows))], len(rows), 0) for c in columns[:_MOST_COLUMNS]]
        return cls(split, distinct, counts, np.stack(cells, 1).astype(np.uint32))

    @classmethod
    def joined(cls, parts: Sequence[HashedRows]) -> HashedRows:
        hashes, counts, cells = (
            np.concatenate([getattr(part, key) for part in parts])
            for key in ("hashes", "counts", "cells")
        )
        distinct, first, which = np.unique(hashes, return_index=True, return_inverse=True)
        return cls(parts[0].split, distinct, np.bincount(which, counts), cells[first])


def _share(all_rows: int) -> float:
    return min(1, _HASHED_ROWS / max(all_rows, 1))


def overlap_warnings(parts: Sequence[HashedRows], all_rows: int) -> Iterator[str]:
    names = dict.fromkeys(part.split for part in parts)
    splits = {name: HashedRows.joined([p for p in parts if p.split == name]) for name in names}
    if (train := splits.pop(TRAIN, None)) is None or train.cells.shape[1] < 2:
        return
    for name, rows in splits.items():
        is_copy = np.isin(rows.hashes, train.hashes)
        if is_copy.sum() < _LEAST_ROWS:
            continue
        share = rows.counts[is_copy].sum() / rows.counts.sum()
        if share > max(_LEAST_SHARE, _TIMES_CHANCE * _by_chance(train) / _share(all_rows)):
            yield (
                f"{'About ' * (_share(all_rows) < 1)}{share:.0%} of the rows of split "
                f"{quoted(name)} are also in train, identical in every column, so a score on it "
                "will look too good. Change `splits`, or remove the duplicates."
            )


def _by_chance(train: HashedRows) -> float:
    """How many of these rows would equal another one, if the columns were independent.

    Columns of few values make equal rows in clean data. A few copies of each row must not count
    as evidence of that, and many copies are.
    """
    weights = train.counts if train.counts.mean() > _FEW_COPIES else np.ones(len(train.counts))
    rows = weights.sum()
    expected = rows
    for cells in train.cells.T:
        counts = np.bincount(np.unique(cells, return_inverse=True)[1], weights)
        expected *= (counts * (counts - 1)).sum() / max(rows * (rows - 1), 1)
    return float(expected)


@dataclass(frozen=True)
class LabelBatch:
    """A sample of one label in a batch of train, as a number for each row."""

    sample: np.ndarray
    columns: dict[str, pa.Array]
    """Those that it is made from, in the sample's rows."""

    @classmethod
    def of(
        cls, numbers: np.ndarray, columns: Mapping[str, pa.Array], train_rows: int
    ) -> LabelBatch:
        picked = np.arange(0, len(numbers), -(-train_rows // _LABEL_ROWS))
        sampled = {name: c.take(picked) for name, c in columns.items() if len(columns) > 1}
        return cls(numbers[picked], sampled)


def leak_warnings(manifest: Manifest, labels: Mapping[str, Sequence[LabelBatch]]) -> Iterator[str]:
    """A target is not among a feature's columns, as no row is encoded with its own."""
    used = manifest.value_columns_of(manifest.inputs)
    leaking = {
        column
        for name in manifest.label
        for column in _leaking_columns(manifest.features[name].columns, used, labels.get(name, ()))
    }
    for name, spec in manifest.inputs.items():
        if columns := [column for column in spec.value_columns if column in leaking]:
            yield (
                f"Feature {quoted(name)} is made from column{'s' * (len(columns) > 1)} "
                f"{listed(columns)}, as the label is, and may leak it."
            )


def _leaking_columns(
    columns: Sequence[str], used: set[str], batches: Sequence[LabelBatch]
) -> list[str]:
    """Of a label such as tips > 0.2 * fare, `tips` gives much away, and `fare` is a fair input.

    Among those that tell much, the first is taken, as an expression starts with its subject. If
    none does by itself, they are a leak only when the model gets them all.
    """
    if len(columns) > 1 and batches:
        label = np.concatenate([batch.sample for batch in batches])
        strengths = {
            name: _explained(label, pa.concat_arrays([batch.columns[name] for batch in batches]))
            for name in columns
        }
        if (best := max(strengths.values())) > _LEAKING_SHARE:
            return [name for name in columns if strengths[name] > best / 3][:1]
    return list(columns) if used.issuperset(columns) else []


def _explained(label: np.ndarray, column: pa.Array) -> float:
    if is_list(column.type) or not pa.types.is_primitive(column.type):
        keys = hash_rows([column], len(column), 0)
    else:
        keys = bins_of(column.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy())
    return explained_by_groups(ranks(label)[:, None], keys)
