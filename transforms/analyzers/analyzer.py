"""What the analyzers of a preprocessing_fn have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

S = TypeVar("S")

Column: TypeAlias = np.ndarray | pa.Array
"""A tensor that an analyzer gets from a batch: numbers in their shape, or strings flattened."""


@dataclass(frozen=True)
class Call:
    """The call in the user's code that made an analyzer."""

    place: str
    """As FILE:LINE."""
    name: str
    """Of the public function, such as tft.scale_to_z_score."""
    columns: tuple[str, ...]
    """The raw columns that the analyzer's input is made from."""

    def __str__(self) -> str:
        return f"{self.place}: {self.name}"


@dataclass(frozen=True)
class Analyzer(Generic[S]):
    """A scan summarizes each batch, and a merge gives `fit` the summary of all of train."""

    call: Call
    phase: int
    """The pass in which its input can be computed, from 1."""

    def summary(self) -> S:
        """An empty one, whose `merge` takes in that of the next rows."""
        raise NotImplementedError

    def summarize(self, inputs: Sequence[Column]) -> S:
        raise NotImplementedError

    def fit(self, summary: S) -> dict[str, Any]:
        """Arrays, and an Asset for a file. A warning for the user is under "warning"."""
        raise NotImplementedError
