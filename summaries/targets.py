"""For each key, the count of rows and the sum of their targets: by fold, or by period of time."""

from typing import Self

import numpy as np
import pyarrow as pa

from ..columns.arrays import to_bool_array
from .by_key import ByKey, Columns, summed
from .summary import Observed

MOST_PERIODS = 64
_TIME_LIMIT = 2**61


def with_halves(times: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Ints of 0 or more in the order of the times. The last bit puts a row in a random half."""
    return (np.clip(times, -_TIME_LIMIT, _TIME_LIMIT - 1) + _TIME_LIMIT) * 2 + hashes % 2


class TargetByFold(ByKey):
    """A class is in the column "class", so that many classes cost no more than the rows do."""

    def __init__(self, folds: int) -> None:
        super().__init__()
        self._folds = folds
        self.classes: int | None = None
        """If the target has more than two."""

    def entries(self, observed: Observed) -> tuple[pa.Array, Columns]:
        hashes, targets = observed.other_inputs
        is_vector = pa.types.is_fixed_size_list(targets.type)
        if (observed.classes or 0) > 2 and not is_vector:
            self.classes = observed.classes
        rows = np.flatnonzero(to_bool_array(targets.is_valid()))
        targets, counts = targets.take(rows), observed.weights[rows]
        columns = self._places(hashes.to_numpy()[rows]) | {"count": counts}
        if self.classes:
            columns["class"] = targets.to_numpy().astype(np.int32)
        else:
            numbers = (targets.flatten() if is_vector else targets).to_numpy().astype(np.float64)
            width = targets.type.list_size if is_vector else 1
            columns["sum"] = numbers.reshape(-1, width) * counts[:, None]
        return observed.values.take(rows), columns

    def _places(self, hashes: np.ndarray) -> Columns:
        return {"fold": (hashes % self._folds).astype(np.int8)}

    def combine(self, columns: Columns) -> Columns:
        return summed(columns, *(name for name in columns if name not in ("count", "sum")))

    def merge(self, other: Self) -> None:
        self.classes = other.classes
        super().merge(other)


class TargetByPeriod(TargetByFold):
    """Its hashes are those of `with_halves`, and its two folds are the halves."""

    def __init__(self) -> None:
        super().__init__(2)

    def _places(self, hashes: np.ndarray) -> Columns:
        periods = {"start": hashes & ~1, "bits": np.ones(len(hashes), np.int8)}
        return periods | super()._places(hashes)

    def combine(self, columns: Columns) -> Columns:
        return super().combine(in_periods(columns, MOST_PERIODS))


def in_periods(columns: Columns, most: int) -> Columns:
    """Periods double in length until few enough have rows, so any order of merging agrees."""
    starts, bits = np.unique(columns["start"]), int(columns["bits"].max(initial=1))
    while np.count_nonzero(np.diff(starts >> bits)) >= most:
        bits += 1
    shared = np.full_like(columns["bits"], bits)
    return columns | {"start": columns["start"] >> bits << bits, "bits": shared}
