"""Typed rows on their way through a task, able to say where each came from."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from ..columns.arrays import as_text
from ..columns.coerce import Cells
from ..schemas.errors import DataError, JobError
from ..schemas.job import RowSettings
from ..schemas.lazy import tf
from ..sources.common.objects import as_json, as_python
from ..sources.names import BadKey
from ..transforms.saved import cause_of
from .checks.losses import SPLIT
from .ledger import (
    BAD_IMAGE,
    GRAPH_FAILED,
    MISSING_LABEL,
    SHOWN_REJECTS,
    UNSEEN_LABEL,
    Ledger,
    Reject,
)

_REJECTS_AT_ONCE = 4096

T = TypeVar("T")
Rows = TypeVar("Rows", bound="Batch")


@dataclass(frozen=True)
class Batch:
    columns: dict[str, pa.Array]
    rows: np.ndarray
    """Each row's index among those that the reader gave."""
    split: str | None
    origin: Callable[[int], tuple[str, int]]
    """File and line, by that index."""
    cells: Callable[[np.ndarray], dict[str, Cells]]
    """As the file holds them, by those indexes."""
    part_starts: np.ndarray
    """That index of the first row of each part that was read into it, and then their number."""
    fold_hashes: np.ndarray | None = None
    """For rows of train, if an op needs their folds."""
    settings: RowSettings | None = None
    """For rows from a source, those that they were read with."""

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
        """They hold no value of a column that is only hashed."""
        hashed = self.settings.hashed if self.settings else frozenset()
        for some in np.split(indexes, range(SHOWN_REJECTS, len(indexes), _REJECTS_AT_ONCE)):
            rows = self.rows[some]
            cells = {name: _as_shown(own) for name, own in self.cells(rows).items()}
            hidden = {name: cells.pop(name) for name in hashed & cells.keys()}
            for n, (index, row) in enumerate(zip(some.tolist(), rows.tolist(), strict=True)):
                why = reason(index)
                for name in hidden:
                    if column in (name, None):
                        why = _without_value(why, hidden[name][n], name == column)
                raw = as_json({name: own[n] for name, own in cells.items()})
                yield Reject(*self.origin(row), column, why, raw, row)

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
        if self.settings and self.split:
            ledger.losses.lost[SPLIT][self.split] += len(indexes)
            if kind not in (MISSING_LABEL, UNSEEN_LABEL):  # which are of no class
                ledger.losses.count_classes(ledger.losses.lost, self.settings, self.columns, bad)
        return self[~bad]


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Of batches that differ only in their rows."""
    first, *others = batches
    if not others:
        return first
    columns = {n: pa.concat_arrays([b.columns[n] for b in batches]) for n in first.columns}
    return replace(first, columns=columns, rows=np.concatenate([b.rows for b in batches]))


def _as_shown(cells: Cells) -> list[Any]:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return as_python(cells)
    return [None if isinstance(cell, BadKey) or cell is NotImplemented else cell for cell in cells]


def _without_value(reason: str, cell: Any, is_its_subject: bool) -> str:
    """A reason starts with its cell in quotes. An error of TensorFlow may have any cell, bare."""
    if cell is None:
        return reason
    if is_its_subject:
        return re.sub(r'"(?:[^"\\]|\\.)*"', "a hashed value", reason, count=1)
    text = (as_text(cell) if isinstance(cell, bytes) else str(cell)).strip()
    return re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", "…", reason) if text else reason


def constant_reason(reason: str) -> Callable[[int], str]:
    """The same reason for every row."""
    return lambda _: reason


def run_rejecting_failures(
    batch: Rows,
    function: Callable[[Rows], T],
    ledger: Ledger,
    image_column: str | None,
    failure: type[Exception] | None = None,
) -> tuple[Rows, T | None]:
    """Runs a graph. If it fails, rejects just the rows that it fails on, and runs the rest.

    `failure` is what it then raises, if that is not TensorFlow's error.
    """

    def attempt(rows: Rows) -> tuple[T | None, str | None]:
        try:
            return function(rows), None
        except failure if failure else tf.errors.InvalidArgumentError as error:  # noqa: B030
            return None, cause_of(error)

    result, cause = attempt(batch)
    if cause is None:
        return batch, result
    if not len(batch):
        raise DataError(f"There are no rows, and the graph needs some: {cause}. Give a row.")
    good = np.ones(len(batch), bool)
    kind = GRAPH_FAILED if image_column is None else BAD_IMAGE
    for count, (row, reason) in enumerate(_failures(batch, 0, attempt, cause), 1):
        alone, why = batch[row : row + 1], constant_reason(reason)
        alone.without(np.ones(1, bool), ledger, kind, image_column, why)
        good[row] = False
        if count > ledger.most_graph_failures:
            raise DataError(
                f"{next(alone.rejects(np.zeros(1, int), image_column, why))} So it does on over "
                f"{count - 1} rows near it. Fix the data or the preprocessing_fn."
            )
    result, cause = attempt(batch[good]) if good.any() else (None, None)
    if cause is not None:
        raise JobError(
            f"The graph fails on some rows together, but on none alone: {cause}. "
            "Make it compute each row by itself."
        )
    return batch[good], result


def _failures(
    batch: Rows, start: int, attempt: Callable[[Rows], tuple[Any, str | None]], cause: str
) -> Iterator[tuple[int, str]]:
    """Of a batch that fails with this cause: each row that does, in order, and its reason."""
    if len(batch) == 1:
        yield start, f"the graph fails on this row: {cause}"
    for half in batch.slices(-(-len(batch) // 2)) if len(batch) > 1 else ():
        if (own := attempt(half)[1]) is not None:
            yield from _failures(half, start, attempt, own)
        start += len(half)
