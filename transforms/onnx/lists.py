"""Lists as flat items and row splits. Nothing here pads, so nothing costs rows x length."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .builder import INT64, Tensor, concat, cond, filled, loop, op, vector
from .workarounds import minimum, where


class Lists(NamedTuple):
    items: Tensor
    splits: Tensor

    def keeping(self, mask: Tensor) -> "Lists":
        return Lists(self.items[places_of(mask)], running(mask)[self.splits])


def upto(count: Any) -> Tensor:
    return op("Range", 0, count, 1)


def places_of(mask: Tensor) -> Tensor:
    return op("NonZero", mask).flat()


def running(counts: Tensor) -> Tensor:
    """From 0 to the total."""
    return op("CumSum", concat([0], counts.to(INT64)), 0)


def sizes_of(splits: Tensor) -> Tensor:
    return splits[1:] - splits[:-1]


def longest(sizes: Tensor) -> Tensor:
    return op("ReduceMax", concat([0], sizes), keepdims=0)


def tally(places: Tensor, size: Tensor) -> Tensor:
    """How often each place below `size` occurs."""
    ones = filled(places.shape(), 1)
    return op("ScatterElements", filled(vector(size), 0), places, ones, reduction="add")


def owners_of(splits: Tensor) -> Tensor:
    """The list of each item."""
    return op("CumSum", tally(splits[1:], splits[-1] + 1), 0)[:-1]


def ranges(starts: Tensor, sizes: Tensor) -> Lists:
    splits = running(sizes)
    return Lists(upto(splits[-1]) + (starts - splits[:-1])[owners_of(splits)], splits)


def as_sparse(items: Tensor, levels: list[Tensor]) -> list[Tensor]:
    """The indices, values and shape of lists with these row splits, outermost first."""
    rows = levels[0].dim() - 1
    places = upto(rows).column()
    for splits in levels:
        owners = owners_of(splits)
        places = concat(places[owners], (upto(splits[-1]) - splits[owners]).column(), axis=1)
    return [places, items, vector(rows, *(longest(sizes_of(splits)) for splits in levels))]


def last_marked(mask: Tensor) -> Tensor:
    """For each place, the nearest marked one at or before it, or -1."""
    return concat([-1], places_of(mask))[running(mask)[1:]]


def next_marked(mask: Tensor) -> Tensor:
    """At or after it, or the mask's size. It has one more item, for the place after the last."""
    return concat(places_of(mask), mask.shape())[running(mask)]


def patched(x: Tensor, mask: Tensor, values_at: Callable[[Tensor], Tensor]) -> Tensor:
    """With new values at the marked places. If there are none, `values_at` doesn't run."""
    at = places_of(mask)
    return cond(
        op("Size", at) > 0, lambda: [op("ScatterElements", x, at, values_at(at))], lambda: [x]
    )[0]


def search(edges: Tensor, x: Tensor, side: str) -> Tensor:
    """tf.searchsorted along the last axis, by halving."""
    size = edges.dim(-1)

    def step(_: Tensor, found: Tensor, stride: Tensor) -> list[Tensor]:
        tried = found + stride
        edge = op("GatherElements", edges, minimum(tried, size) - 1, axis=-1)
        is_past = (tried <= size) & is_past_edge(x, edge, side)
        return [stride > 1, where(is_past, tried, found), (stride + 1) / 2]

    goes = (size > 0) & (op("Size", x) > 0)
    return loop(goes, [filled(x.shape(), 0), size], step)[0]


def is_past_edge(x: Tensor, edge: Tensor, side: str) -> Tensor:
    """As TensorFlow compares them, which decides where a NaN goes."""
    return ~(x < edge) if side == "right" else edge < x
