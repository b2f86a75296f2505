"""Ops that give one vector per row. One of ids is as wide as their cardinality."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.errors import InvalidSetting
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Extent, Op, WrongInput
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...summaries.summary import Summary
from ...summaries.tokens import DocumentCounts
from ..fitted import Fitted
from ..values import Values, list_of_each_item
from .common import needs


def _occurrences(x: Values) -> Tensor:
    """For each row, how often each id is in its list."""
    rows, width = tf.size(x.splits[0], tf.int64) - 1, x.cardinality or 0
    x = x.keeping(x.unless_missing(x.flat, -1) >= 0)
    cells = list_of_each_item(x.splits[0]) * width + x.flat
    counts = tf.math.unsorted_segment_sum(tf.ones_like(cells, tf.float32), cells, rows * width)
    return tf.ensure_shape(tf.reshape(counts, [rows, width]), [None, width])


@dataclass(frozen=True)
class _OfIds(Op):
    def result(self, given: ValueType) -> ValueType:
        needs.flat_list(given)
        needs.ids(given)
        return ValueType("float", vector=True)

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(inputs[0].ids)


@dataclass(frozen=True)
class OneHot(_OfIds):
    """1 at the id's position, and 0 elsewhere."""

    name = "one_hot"

    def result(self, given: ValueType) -> ValueType:
        if given.depth:
            raise WrongInput("one id per row", "Use multi_hot for a list.")
        needs.ids(given)
        return ValueType("float", vector=True)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        vectors = tf.one_hot(x.unless_missing(x.flat, -1), x.cardinality)
        return Values(vectors, cardinality=x.cardinality)

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        """From vectors, such as predicted probabilities; ids pass as they are."""
        return values.argmax(-1) if values.dtype.kind == "f" or values.ndim > 1 else values


@dataclass(frozen=True)
class MultiHot(_OfIds):
    """1 at the position of each id in the list, and 0 elsewhere."""

    name = "multi_hot"

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return Values(tf.minimum(_occurrences(x), 1), cardinality=x.cardinality)


@dataclass(frozen=True)
class Tfidf(_OfIds):
    """count / length, times log((1 + documents) / (1 + documents with the id)) + 1."""

    name = "tfidf"

    def summary(self) -> Summary:
        return DocumentCounts()

    def fit(self, summary: DocumentCounts) -> dict[str, Any]:
        return {"documents": summary.documents, "document_counts": summary.holding.tolist()}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        holding = np.zeros(x.cardinality or 0)
        holding[: len(fitted["document_counts"])] = fitted["document_counts"]
        idf = np.log((1 + fitted["documents"]) / (1 + holding)) + 1
        counts = _occurrences(x)
        frequencies = counts / tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1)
        return Values(frequencies * idf.astype(np.float32), cardinality=x.cardinality)


@dataclass(frozen=True)
class Cyclic(Op):
    """[sin, cos] of 2 pi x / period, so that hour 23 is next to hour 0."""

    name = "cyclic"
    shorthand = "period"
    period: float = option(doc="After how much the values repeat, such as 24 for hours.")

    def __post_init__(self) -> None:
        if self.period <= 0:
            raise InvalidSetting("the period must be above 0, as in cyclic: 24.", "period")

    def result(self, given: ValueType) -> ValueType:
        needs.number(given)
        needs.single(given)
        return ValueType("float", vector=True)

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(2)

    def looks_closely(self) -> bool:
        return True

    def apply(self, x: Values, fitted: Fitted) -> Values:
        period = tf.constant(self.period, tf.float64)
        angles = tf.math.divide_no_nan(x.floats() % period, period) * (2 * math.pi)
        return Values(x.unless_missing(tf.stack([tf.sin(angles), tf.cos(angles)], 1), 0))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        """From 0 up to the period; NaN for a missing value."""
        sines, cosines = np.moveaxis(values.astype(np.float64), -1, 0)
        turns = np.arctan2(sines, cosines) / (2 * math.pi) % 1
        return np.where((sines == 0) & (cosines == 0), np.nan, turns * self.period)


@dataclass(frozen=True)
class Concat(Op):
    """One float vector of the numbers and vectors in `from`, in that order."""

    name = "concat"
    joins_columns = True
    takes_vectors = True

    def result(self, given: ValueType) -> ValueType:
        if not given.is_number:
            raise WrongInput("numbers", "Name a feature that has vocabulary and one_hot for it.")
        needs.single(given)
        if given.optional:
            raise WrongInput(
                "values that can't be missing", "Put fill_missing or impute before it."
            )
        return ValueType("float", vector=True)

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(sum(part.width for part in inputs))

    def apply(self, x: Values, fitted: Fitted) -> Values:
        parts = [part.unless_missing(part.floats(), 0) for part in (x, *x.other_inputs)]
        return Values(tf.concat([p if p.shape.rank == 2 else p[:, None] for p in parts], 1))
