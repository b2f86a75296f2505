"""What every summary has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from ..columns.arrays import as_tokens, to_bool_array


@dataclass(frozen=True)
class Observed:
    """Values that are not missing, each with the number of times that it occurs."""

    values: pa.Array
    weights: np.ndarray
    rows: int = 0
    """How many rows they come from, missing ones included."""
    lists: np.ndarray | None = None
    """For the items of lists, which list each is in."""
    other_inputs: tuple[pa.Array, ...] = ()
    """For each value, the op's other inputs, such as the key of `per`. A missing one is null."""


class Summary(ABC):
    """A statistic of some rows. It is pickled on its way from one task to another."""

    @abstractmethod
    def observe(self, observed: Observed) -> None:
        """Fills an empty summary from one batch."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Takes in the summary of the next batch."""


S = TypeVar("S", bound=Summary)


class PerKey(Summary, Generic[S]):
    """One summary of all rows, and one of each key's."""

    def __init__(self, make: Callable[[], S]) -> None:
        self._make = make
        self.overall = make()
        self.by_key: dict[bytes, S] = {}

    def observe(self, observed: Observed) -> None:
        self.overall.observe(observed)
        if not observed.other_inputs:
            return
        keys = as_tokens(observed.other_inputs[0]).dictionary_encode()
        keyed = np.flatnonzero(to_bool_array(keys.is_valid()))
        codes = keys.indices.take(keyed).to_numpy()
        groups = np.split(keyed[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes)))
        for key, rows in zip(keys.dictionary.tolist(), groups, strict=False):
            self.by_key[key] = self._make()
            self.by_key[key].observe(Observed(observed.values.take(rows), observed.weights[rows]))

    def merge(self, other: Self) -> None:
        self.overall.merge(other.overall)
        for key, summary in other.by_key.items():
            self.by_key.setdefault(key, self._make()).merge(summary)
