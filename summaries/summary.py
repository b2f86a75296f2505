"""What every summary has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa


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
    classes: int | None = None
    """The cardinality of the last input, if it has ids."""
    has_bytes: bool = False
    """Whether an input is of the type bytes. Text arrives as binary too."""


class Summary(ABC):
    """A statistic of some rows. It is pickled on its way from one task to another."""

    @abstractmethod
    def observe(self, observed: Observed) -> None:
        """Fills an empty summary from one batch."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Takes in the summary of the next rows: a batch, or many that are merged already."""
