"""How much a graph makes of a row, told before it runs. The unit is a value of a tensor."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from ...columns.arrays import binary_parts, is_list, list_parts

CALL_VALUES = 8 << 20
"""What one call of the graph may make, unless it has only one row."""
_TOKEN_VALUES = 8
"""A token, with its index and its copies, takes the memory of this many floats."""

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

    @classmethod
    def of(cls, model_call: Any, graph_def: Any, keeps_pixels: bool) -> "Widths":
        """From the shapes of the features, of the model's widest tensors and of its outputs."""
        (features,), _ = model_call.structured_input_signature
        outputs = _widths(x.shape for x in model_call.structured_outputs.values())
        inputs = _widths(spec.shape for spec in features)
        inner = (_widths([shape]) for shape in _shapes_in(model_call.graph))
        per_row, per_step, per_pair = np.max([inputs, outputs, *inner], 0).tolist()
        has_steps = not all(isinstance(spec, tf.TensorSpec) for spec in features)
        nodes = (node for function in graph_def.library.function for node in function.node_def)
        of_ops = (node.attr["ngram_widths"].list.i for node in nodes if node.op == "StringNGrams")
        ngrams = max(of_ops, key=sum, default=())
        return cls(
            per_row=max(per_row, per_step, per_pair),
            per_length=_TOKEN_VALUES + sum(_TOKEN_VALUES // 2 + n // 4 for n in ngrams),
            per_step=per_step if has_steps else 0,
            per_pair=per_pair if has_steps and not keeps_pixels else 0,  # or a height and a width
            steps_per_length=max(1, len(ngrams)),
            has_lists_of_lists=any(getattr(spec, "ragged_rank", 0) > 1 for spec in features),
            keeps_pixels=keeps_pixels,
            of_outputs=int(outputs[0]),
        )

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


def _shapes_in(graph: Any) -> Iterator[tf.TensorShape]:
    """Of its tensors, and of those in the functions that it calls."""
    whole = graph.as_graph_def(add_shapes=True)
    for node in itertools.chain(whole.node, *(each.node_def for each in whole.library.function)):
        yield from map(tf.TensorShape, node.attr["_output_shapes"].list.shape)


def _widths(shapes: Iterable[tf.TensorShape]) -> np.ndarray:
    """The tensors' values in a row, summed by how many of their sizes vary: none, one or more."""
    widths = np.zeros(3, np.int64)
    for shape in (shape.as_list() for shape in shapes if shape.rank and shape[0] is None):
        widths[min(shape[1:].count(None), 2)] += math.prod(size or 1 for size in shape)
    return widths


@dataclass(frozen=True)
class Plan:
    """A request's rows, read and measured. The graph runs only as `calls` is iterated."""

    calls: Iterator[Call]
    widths: Widths
    lengths: np.ndarray
    pixels: np.ndarray
    nbytes: int
    """What the rows take in memory."""
    sizes_of: Callable[[int], np.ndarray]
    """Computes a row's features, for `Widths.of_model`."""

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
        inside = np.concatenate([[0], np.cumsum(lengths_of(items))])
        return np.diff(offsets + inside[offsets])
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
