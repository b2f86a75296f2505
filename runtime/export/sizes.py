"""How much a graph makes of a row, told before it runs. The unit is a value of a tensor."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...columns.arrays import binary_parts, is_list, list_parts, offsets_of
from ..batch import Batch

CALL_VALUES = 8 << 20
"""What one call of the graph may make, unless it has only one row."""
_TOKEN_VALUES = 8
"""A token, with its index and its copies, takes the memory of this many floats."""

Shape = tuple[int | None, ...]
"""A row's."""
Call = tuple[np.ndarray, dict[str, np.ndarray]]
"""Of the model: its rows' indexes, and each output for them."""


@dataclass(frozen=True)
class Widths:
    """The values for each row, unit of its `lengths_of`, step and pair of steps.

    A step is an item of a list that the model gets. Attention and lists of lists have pairs.
    """

    per_row: int
    per_length: int
    per_step: int
    per_pair: int
    steps_per_length: int
    has_lists_of_lists: bool
    keeps_pixels: bool
    of_outputs: int
    """The fewest values in a row's outputs."""

    def of_features(self, lengths: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Images are decoded two at a time, so a pixel costs time more than memory."""
        return self.per_row + self.per_length * lengths + pixels / 4

    def of_model(self, sizes: np.ndarray) -> np.ndarray:
        """`sizes` has a row's length on each axis of each list."""
        sizes = np.sort(sizes).astype(float)
        inner = sizes[:, -2:][:, 0] if self.has_lists_of_lists else sizes[:, -1]
        return sizes[:, -1] * (self.per_step + self.per_pair * inner)

    def of_model_at_most(self, lengths: np.ndarray) -> np.ndarray:
        """As if each byte of a text were a token."""
        return self.of_model(self.steps_per_length * lengths[:, None])


def widths_of(shapes: Iterable[Shape]) -> list[int]:
    """The tensors' values in a row, summed by how many of their sizes vary: none, one or more."""
    widths = [0, 0, 0]
    for shape in shapes:
        widths[min(shape.count(None), 2)] += math.prod(size or 1 for size in shape)
    return widths


def values_per_length(ngram_widths: Iterable[int]) -> int:
    return _TOKEN_VALUES + sum(_TOKEN_VALUES // 2 + n // 4 for n in ngram_widths)


@dataclass(frozen=True)
class Plan:
    """A request's rows, read and measured. The graph runs only as `calls` is iterated."""

    calls: Iterator[Call]
    rows: Callable[[], Batch]
    """As the graph gets them, but for the events of named tables."""
    widths: Widths
    lengths: np.ndarray
    pixels: np.ndarray
    nbytes: int
    """What the rows take in memory."""
    sizes_of: Callable[[int], np.ndarray]
    """Computes a row's features, for `Widths.of_model`."""
    joined: int = 0
    """How much of `lengths` is in events that the rows get from named tables."""

    def work(self) -> np.ndarray:
        """For each row, at most how many values the graph makes, and pixels it decodes."""
        of_features = self.widths.per_row + self.widths.per_length * self.lengths
        return of_features + self.widths.of_model_at_most(self.lengths) + self.pixels

    def values_of(self, row: int, limit: int) -> int:
        """What a row's own lists, text and images make. Under the limit, it may be too low."""
        widths, lengths = self.widths, self.lengths[row : row + 1]
        values = widths.per_length * lengths[0] + widths.keeps_pixels * self.pixels[row]
        if values <= limit < widths.of_model_at_most(lengths)[0]:
            values = widths.of_model(self.sizes_of(row))[0]
        return int(values)


def lengths_of(array: pa.Array) -> np.ndarray:
    """For each row, the items of its lists and the bytes of its text."""
    if is_list(array.type):
        offsets, items = list_parts(array)
        return np.diff(offsets + offsets_of(lengths_of(items))[offsets])
    if array.type in (pa.large_string(), pa.large_binary()):
        offsets = binary_parts(array)[0]
        return offsets[1:] - offsets[:-1]
    return np.zeros(len(array), np.int64)


def call_slices(
    values: np.ndarray, are_padded: bool, most_rows: float = math.inf, start: int = 0
) -> Iterator[slice]:
    """In order, each within CALL_VALUES. `are_padded` counts each row as its slice's largest."""
    rows = len(values)
    if rows <= 1 or (
        rows <= most_rows and (rows * values.max() if are_padded else values.sum()) <= CALL_VALUES
    ):
        yield slice(start, start + rows)
        return
    half = rows // 2
    yield from call_slices(values[:half], are_padded, most_rows, start)
    yield from call_slices(values[half:], are_padded, most_rows, start + half)
