"""Boosted trees as one float64 TreeEnsemble, with the steps before and after it."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...schemas.errors import JobError, quoted
from .table_models import ML, Graph, Step, tensor

_AT_MOST, _MEMBER = 0, 6
"""TreeEnsemble's modes."""


class Split(NamedTuple):
    column: int
    test: float | Collection[float]
    """It passes a value that is at most this threshold, or that is one of these."""
    missing_passes: bool
    passed: int
    """The position of the next split in its tree, or ~position of a leaf."""
    failed: int
    view: Step = Graph.unchanged
    """What the library does to a value before the test."""

    def over(self, categories: Sequence[float], passes: Callable[[int], bool]) -> "Split":
        """From a test of each category's code. Any other value goes where a missing one does."""
        others = [v for code, v in enumerate(categories) if passes(code) != self.missing_passes]
        sides = (self.failed, self.passed) if self.missing_passes else (self.passed, self.failed)
        return Split(self.column, others, False, *sides)


class Tree(NamedTuple):
    splits: Sequence[Split]
    """The first is the root. With none, the tree is its first leaf."""
    leaves: Sequence[float]
    target: int


@dataclass(frozen=True)
class Ensemble:
    """A Step from the matrix to the predictions."""

    width: int
    trees: Sequence[Tree]
    base: Sequence[float]
    """For each target, the score that its trees add to."""
    link: Step
    is_classifier: bool

    @property
    def shape(self) -> tuple[int, ...]:
        if len(self.base) > 1:
            return (len(self.base),)
        return (2,) if self.is_classifier else ()

    def __call__(self, graph: Graph, x: str) -> str:
        views = list(dict.fromkeys(split.view for tree in self.trees for split in tree.splits))
        seen = [view(graph, x) for view in views] or [x]
        x = graph("Concat", *seen, axis=1) if len(seen) > 1 else seen[0]
        attributes = self._attributes({view: n * self.width for n, view in enumerate(views)})
        graph.opsets[ML] = 5
        scores = graph("TreeEnsemble", x, domain=ML, n_targets=len(self.base), **attributes)
        values = self.link(graph, graph("Add", scores, np.array(self.base, np.float64)))
        is_binary = self.is_classifier and len(self.base) == 1
        return graph("Concat", graph("Sub", 1.0, values), values, axis=1) if is_binary else values

    def _attributes(self, offsets: dict[Step, int]) -> dict[str, Any]:
        roots, nodes, members = list[int](), list[tuple[Any, ...]](), list[float]()
        weights, targets = list[float](), list[int]()
        for splits, leaves, target in self.trees or [Tree([], [0.0], 0)]:
            if not splits:  # a root must be a split
                splits, leaves = [Split(0, 0.0, False, ~0, ~1)], [leaves[0]] * 2
            roots.append(root := len(nodes))
            for column, test, missing_passes, passed, failed, view in splits:
                if isinstance(test, float):
                    mode, threshold = _AT_MOST, test
                elif test:
                    mode, threshold = _MEMBER, 0.0
                    members += [*sorted(test), math.nan]
                else:  # a set can't be empty, and no value is at most NaN
                    mode, threshold = _AT_MOST, math.nan
                node = column + offsets.get(view, 0), mode, threshold, int(missing_passes)
                places = (root + n if n >= 0 else len(weights) + ~n for n in (passed, failed))
                nodes.append((*node, *places, int(passed < 0), int(failed < 0)))
            weights += leaves
            targets += [target] * len(leaves)
        columns, modes, thresholds, missing, *sides = zip(*nodes, strict=True)
        return {
            "tree_roots": roots,
            "nodes_featureids": columns,
            "nodes_modes": tensor(modes, np.uint8),
            "nodes_splits": tensor(thresholds, np.float64),
            "nodes_missing_value_tracks_true": missing,
            "nodes_truenodeids": sides[0],
            "nodes_falsenodeids": sides[1],
            "nodes_trueleafs": sides[2],
            "nodes_falseleafs": sides[3],
            "leaf_targetids": targets,
            "leaf_weights": tensor(weights, np.float64),
            "membership_values": tensor(members, np.float64) if members else None,
        }


def numbered(children: Sequence[tuple[int, int] | None]) -> dict[int, int]:
    """For a tree that lists splits and leaves together: each node's place as a Split has it.

    None is a leaf. A node that the root doesn't reach, as after pruning, is left out.
    """
    places, splits, pending = dict[int, int](), 0, [0]
    for node in pending:
        if below := children[node]:
            places[node], splits = splits, splits + 1
            pending += below
        else:
            places[node] = ~(len(places) - splits)
    return places


def members_of(words: Sequence[int]) -> list[int]:
    """The bits that are set in these 32-bit words."""
    bits = np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little")
    return np.flatnonzero(bits).tolist()


def numeric_categories(values: Sequence[Any]) -> list[float]:
    """Of a column of pandas's `category` dtype, in the order of their codes."""
    for value in values:
        if isinstance(value, str | bytes):
            raise JobError(
                f"The model has the category {quoted(value)}, which is text, but the matrix holds "
                'numbers. Call astype("category") on a column of output.to_matrix as it is.'
            )
    return [float(value) for value in values if value == value]
