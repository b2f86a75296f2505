"""Whether a split has copies of train's rows, from a sample that takes equal rows together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..columns.distinct import plain
from ..columns.hashing import hash_rows
from ..schemas.errors import quoted
from ..schemas.settings import TRAIN

_SAMPLED_ROWS = 16_384
_MOST_COLUMNS = 64
_LEAST_SHARE, _LEAST_ROWS = 0.03, 5
_TIMES_CHANCE = 5
_FEW_COPIES = 5.5


@dataclass(frozen=True)
class HashedRows:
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
    return min(1, _SAMPLED_ROWS / max(all_rows, 1))


def overlap_warnings(parts: Sequence[HashedRows], all_rows: int, by_hash: bool) -> Iterator[str]:
    """`by_hash`: whether splits.fractions divides the rows."""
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
            fix = "To keep copies together, list every column in splits.by, or remove"
            yield (
                f"{'About ' * (_share(all_rows) < 1)}{share:.0%} of the rows of split "
                f"{quoted(name)} are also in train, identical in every column, so a score on it "
                f"will look too good. {fix if by_hash else 'Change `splits`, or remove'} the "
                "duplicates."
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
