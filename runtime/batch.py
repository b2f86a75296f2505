"""Typed rows on their way through a task, able to say where each came from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from ..columns.coerce import Cells
from ..schemas.errors import DataError
from ..schemas.lazy import tf
from ..transforms.failures import cause_of
from .ledger import Ledger, Reject

T = TypeVar("T")
Rows = TypeVar("Rows", bound="Batch")

_MOST_GRAPH_FAILURES = 500


@dataclass(frozen=True)
class Batch:
    columns: dict[str, pa.Array]
    rows: np.ndarray
    """Each row's index among those that the reader gave."""
    split: str | None
    origin: Callable[[int], tuple[str, int, str]]
    """File, line and raw text, by that index."""
    cells: Callable[[np.ndarray], dict[str, Cells]]
    """As the file holds them, by those indexes."""
    part_starts: np.ndarray
    """That index of the first row of each part that was read into it, and then their number."""
    fold_hashes: np.ndarray | None = None
    """For rows of train, if an op needs their folds."""
    key_hashes: np.ndarray | None = None
    """The hashes that picked the rows' split, if any did."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        if isinstance(which, slice):
            columns = {name: array[which] for name, array in self.columns.items()}
        elif which.dtype == bool and which.all():
            return self
        else:
            indexes = pa.array(np.flatnonzero(which) if which.dtype == bool else which)
            columns = {name: array.take(indexes) for name, array in self.columns.items()}
        folds, keys = (None if h is None else h[which] for h in (self.fold_hashes, self.key_hashes))
        rows = self.rows[which]
        return replace(self, columns=columns, rows=rows, fold_hashes=folds, key_hashes=keys)

    @property
    def bounds(self) -> np.ndarray:
        """The same as `part_starts`, among the rows that it still has."""
        return np.searchsorted(self.rows, self.part_starts)

    def place(self, index: int) -> str:
        return "{}:{}".format(*self.origin(int(self.rows[index])))

    def slices(self, size: int) -> Iterator[Self]:
        size = -(-len(self) // -(-len(self) // size))  # even ones
        return (self[start : start + size] for start in range(0, len(self), size))

    def rejects(
        self, indexes: np.ndarray, column: str | None, reason: Callable[[int], str]
    ) -> Iterator[Reject]:
        for index, row in zip(indexes.tolist(), self.rows[indexes].tolist(), strict=True):
            file, line, raw = self.origin(row)
            yield Reject(file, line, column, reason(index), raw, row)

    def without(
        self,
        bad: np.ndarray,
        ledger: Ledger,
        kind: str,
        column: str | None,
        reason: Callable[[int], str],
    ) -> Self:
        """Rejects the marked rows, and returns the others."""
        if not bad.any():
            return self
        indexes = np.flatnonzero(bad)
        ledger.reject(kind, [self.split] * len(indexes), self.rejects(indexes, column, reason))
        return self[~bad]


def constant_reason(reason: str) -> Callable[[int], str]:
    """The same reason for every row."""
    return lambda _: reason


def run_rejecting_failures(
    batch: Rows, function: Callable[[Rows], T], ledger: Ledger, image_column: str | None
) -> tuple[Rows, T | None]:
    """Runs a graph. If it fails, rejects just the rows that it fails on, and runs the rest."""
    try:
        return batch, function(batch)
    except tf.errors.InvalidArgumentError:
        failures: dict[int, str] = {}
    _find_failures(batch, 0, function, failures)
    bad = np.isin(np.arange(len(batch)), list(failures))
    if image_column is None:
        batch = batch.without(bad, ledger, "preprocessing failed", None, failures.__getitem__)
    else:
        batch = batch.without(bad, ledger, "bad image", image_column, failures.__getitem__)
    return batch, function(batch) if len(batch) else None


def _find_failures(
    batch: Rows, start: int, function: Callable[[Rows], T], failures: dict[int, str]
) -> None:
    try:
        function(batch)
    except tf.errors.InvalidArgumentError as error:
        if len(batch) > 1:
            half = len(batch) // 2
            _find_failures(batch[:half], start, function, failures)
            _find_failures(batch[half:], start + half, function, failures)
            return
        failures[start] = f"the graph fails on this row: {cause_of(error)}"
        if len(failures) > _MOST_GRAPH_FAILURES:
            example = next(batch.rejects(np.array([0]), None, lambda _: failures[start]))
            raise DataError(
                f"{example} So it does on over {_MOST_GRAPH_FAILURES} rows near it. "
                "Fix the data or the preprocessing_fn."
            ) from None
