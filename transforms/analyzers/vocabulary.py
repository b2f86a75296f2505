"""`tft.vocabulary` from our token counts, and its file as tf.Transform writes it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import wire
from ...columns.arrays import as_tokens, to_bool_array
from ...summaries.summary import Observed
from ...summaries.tokens import Counts, TokenCounts
from ..fitted import Asset
from ..ops.common.token_files import lines_asset, records_asset
from .analyzer import Analyzer, Column


def number_texts(numbers: np.ndarray) -> pa.Array:
    """As Python prints them."""
    return pa.array(numbers.astype("S")).cast(pa.large_binary())


@dataclass(frozen=True)
class VocabularyFile:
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
        if self.file.is_text:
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
