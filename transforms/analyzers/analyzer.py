"""An analyzer of a preprocessing_fn, and the two that need none of tf.Transform's combiners.

One is `tft.vocabulary`, from our token counts. The other checks an analyzer's input for what
makes tf.Transform silently wrong.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import wire
from ...columns.arrays import as_tokens, to_bool_array
from ...columns.floats import WHOLE_UP_TO
from ...schemas.errors import counted, listed
from ...summaries.summary import Observed
from ...summaries.tokens import Counts, TokenCounts
from ..fitted import Asset
from ..ops.common.token_files import fits_lines, lines_asset, records_asset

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


def number_texts(numbers: np.ndarray) -> pa.Array:
    """As Python prints them."""
    return pa.array(numbers.astype("S")).cast(pa.large_binary())


@dataclass(frozen=True)
class VocabularyFile:
    """As tf.Transform writes it."""

    name: str
    is_text: bool
    """Otherwise it is gzipped TFRecords."""
    has_counts: bool
    is_shuffled: bool
    of_ints: bool
    reserved: tuple[bytes, ...]
    """Tokens that come first, whatever the data."""
    dummy: bytes
    """The token of a vocabulary that would be empty."""

    def asset(self, tokens: pa.Array, counts: pa.Array) -> Asset:
        """From tokens in the order of their counts, and those counts as text."""
        reserved = pa.array(self.reserved, pa.large_binary())
        order = np.flatnonzero(~to_bool_array(pc.is_in(tokens, reserved)))
        if self.is_shuffled:
            digests = [hashlib.sha1(token).digest() for token in tokens.take(order).tolist()]
            order = order[pc.sort_indices(pa.array(digests, pa.binary())).to_numpy()]
        tokens = pa.concat_arrays([reserved, tokens.take(order)])
        counts = pa.concat_arrays([number_texts(np.full(len(reserved), -1)), counts.take(order)])
        if not len(tokens):
            tokens, counts = (pa.array([text], pa.large_binary()) for text in (self.dummy, b"1"))
        entries = wire.joined([counts, b" ", tokens], len(tokens)) if self.has_counts else tokens
        return lines_asset(entries) if self.is_text else records_asset(entries)


@dataclass(frozen=True)
class Vocabulary(Analyzer[TokenCounts]):
    """Its inputs are tokens, and perhaps their weights."""

    file: VocabularyFile
    top_k: int | None
    threshold: float
    is_weighted: bool

    def summary(self) -> TokenCounts:
        return TokenCounts(self.top_k, self.threshold or -math.inf)

    def summarize(self, inputs: Sequence[Column]) -> TokenCounts:
        tokens = pa.array(inputs[0])
        if self.is_weighted:
            weights = np.asarray(inputs[1])
            weights = weights.astype(np.float64 if weights.dtype.kind == "f" else np.int64)
        else:
            counted = pc.value_counts(tokens)
            tokens, weights = counted.field(0), counted.field(1).to_numpy()
        tokens = as_tokens(tokens)
        if self.file.is_text and not fits_lines(tokens):
            fits = to_bool_array(pc.match_substring_regex(tokens, r"\A[^\r\n]+\z"))
            tokens, weights = tokens.filter(fits), weights[fits]
        summary = TokenCounts()
        summary.observe(Observed(tokens, weights))
        return summary

    def fit(self, summary: TokenCounts) -> dict[str, Any]:
        kept, distinct = summary.most_frequent()
        fitted: dict[str, Any] = {"distinct": max(distinct, 1), "kept": max(len(kept), 1)}
        if not self.is_weighted:
            fitted["expected_oov_rise"] = summary.expected_oov_rise(kept)
        if self.top_k and not len(kept):  # it then comes even after reserved tokens
            kept = Counts(pa.array([self.file.dummy], pa.large_binary()), np.ones(1, np.int64))
        return fitted | {"file": self.file.asset(kept.tokens, number_texts(kept.counts))}


@dataclass
class Extremes:
    finite: int = 0
    not_finite: int = 0
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    largest_int: int = 0

    def merge(self, other: Self) -> None:
        self.finite += other.finite
        self.not_finite += other.not_finite
        self.largest_int = max(self.largest_int, other.largest_int)
        if self.low is None or self.high is None:
            self.low, self.high = other.low, other.high
        elif other.low is not None and other.high is not None:
            self.low, self.high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)


@dataclass(frozen=True)
class InputCheck(Analyzer[Extremes]):
    """Its inputs are the other analyzer's numbers, and the ints that they round, if they do."""

    is_elementwise: bool
    measures_spread: bool
    """False for a sum or a covariance, to which a constant does no harm."""

    def summary(self) -> Extremes:
        return Extremes()

    def summarize(self, inputs: Sequence[Column]) -> Extremes:
        values = np.asarray(inputs[0])
        is_finite = np.isfinite(values)
        if not (finite := int(np.count_nonzero(is_finite))):
            return Extremes(0, values.size)
        if finite < values.size:
            values = np.where(is_finite, values, np.nan)
        axis = 0 if self.is_elementwise else None
        low, high = np.fmin.reduce(values, axis), np.fmax.reduce(values, axis)
        ints = np.asarray(inputs[1] if len(inputs) > 1 else 0)
        largest = max(-int(ints.min(initial=0)), int(ints.max(initial=0)))
        return Extremes(finite, values.size - finite, low, high, largest)

    def fit(self, summary: Extremes) -> dict[str, Any]:
        if (problem := self._problem(summary)) is None:
            return {}
        found, fix = problem
        origin = f"column{'s' * (len(self.call.columns) > 1)} {listed(self.call.columns)}"
        return {"warning": f"{self.call} gets {found}, from {origin}. {fix}"}

    def _problem(self, seen: Extremes) -> tuple[str, str] | None:
        if seen.not_finite:
            return (
                f"NaN or infinity in {counted(seen.not_finite, 'value')} of train",
                "One is enough to spoil a minimum, a maximum, a sum or quantiles for every row. "
                "Replace them first, as with tf.where(tf.math.is_finite(x), x, 0).",
            )
        if seen.low is None or seen.high is None:
            return None
        if (largest := seen.largest_int) > WHOLE_UP_TO:
            return (
                f"ints as large as {largest:,}",
                f"It works in float32, which rounds those to steps of "
                f"{np.spacing(np.float32(largest)):,.0f}. Subtract an offset while they are ints.",
            )
        constant = int(np.count_nonzero(seen.low == seen.high))
        if self.measures_spread and constant and seen.finite > seen.low.size:
            where = f" in {constant:,} of {seen.low.size:,} positions" * (seen.low.size > 1)
            return (
                f"a constant{where} in train",
                "With no spread to go by, any other value at serving gets an arbitrary result. "
                "Leave it out, or use a built-in op.",
            )
        return None
