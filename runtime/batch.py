"""Typed rows on their way through a task, able to say where each came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from ..columns.coerce import Cells
from ..schemas.errors import DataError, JobError
from ..schemas.lazy import tf
from ..transforms.saved import cause_of
from .ledger import BAD_IMAGE, GRAPH_FAILED, Ledger, Reject

T = TypeVar("T")
Rows = TypeVar("Rows", bound="Batch")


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
        folds = None if self.fold_hashes is None else self.fold_hashes[which]
        return replace(self, columns=columns, rows=self.rows[which], fold_hashes=folds)

    @property
    def bounds(self) -> np.ndarray:
        """The same as `part_starts`, among the rows that it still has."""
        return np.searchsorted(self.rows, self.part_starts)

    def place(self, index: int) -> str:
        return "{}:{}".format(*self.origin(int(self.rows[index])))

    def slices(self, size: int) -> Iterator[Self]:
        if len(self) <= size:
            return iter([self])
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
    except tf.errors.InvalidArgumentError as error:
        cause = cause_of(error)
    if not len(batch):
        raise DataError(f"There are no rows, and the graph needs some: {cause}. Give a row.")
    good = np.ones(len(batch), bool)
    kind = GRAPH_FAILED if image_column is None else BAD_IMAGE
    for count, (row, reason) in enumerate(_failures(batch, 0, function, cause), 1):
        reject = next(batch.rejects(np.array([row]), image_column, constant_reason(reason)))
        ledger.reject(kind, [batch.split], [reject])
        good[row] = False
        if count > ledger.most_graph_failures:
            raise DataError(
                f"{reject} So it does on over {count - 1} rows near it. "
                "Fix the data or the preprocessing_fn."
            )
    try:
        return batch[good], function(batch[good]) if good.any() else None
    except tf.errors.InvalidArgumentError as error:
        raise JobError(
            f"The graph fails on some rows together, but on none alone: {cause_of(error)}. "
            "Make it compute each row by itself."
        ) from None


def _failures(
    batch: Rows, start: int, function: Callable[[Rows], T], cause: str
) -> Iterator[tuple[int, str]]:
    """Of a batch that fails with this cause: each row that does, in order, and its reason."""
    if len(batch) == 1:
        yield start, f"the graph fails on this row: {cause}"
    for half in batch.slices(-(-len(batch) // 2)) if len(batch) > 1 else ():
        try:
            function(half)
        except tf.errors.InvalidArgumentError as error:
            yield from _failures(half, start, function, cause_of(error))
        start += len(half)
