"""Exact counts of tokens, in bounded memory."""

from __future__ import annotations

import math
import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import as_tokens, to_bool_array
from ..columns.hashing import from_words, hash_rows, to_words
from ..columns.text_forms import NO_TOKENS, grouped_forms, mixed_forms, partition_keys
from .summary import Observed, Summary

PARTITIONS = 32
MEMORY_BYTES = 64 << 20
_LAST_LEVEL = 6
"""Of spilling. The forms of one token never part, however long they are."""
_SHARE_SEED, _TABLE_SEED = 1000, 1001
"""Unlike that of any level of spilling."""
_MOST_IN_A_TABLE = 500_000
"""Arrow's hash table takes up to 128 bytes for each token."""


@dataclass(frozen=True)
class Counts:
    tokens: pa.Array
    counts: np.ndarray
    """int64, or float64 for sums of weights."""

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def nbytes(self) -> int:
        return self.tokens.nbytes + self.counts.nbytes

    @classmethod
    def joined(cls, parts: list[Counts]) -> Counts:
        if not parts:
            return cls(NO_TOKENS, np.empty(0, np.int64))
        tokens = pa.concat_arrays([part.tokens for part in parts])
        return cls(tokens, np.concatenate([part.counts for part in parts]))

    def take(self, indexes: np.ndarray) -> Counts:
        return Counts(self.tokens.take(indexes), self.counts[indexes])

    def summed(self) -> Counts:
        """Each token once."""
        encoded = self.tokens.dictionary_encode()
        sums = np.bincount(encoded.indices.to_numpy(), self.counts, len(encoded.dictionary))
        return Counts(encoded.dictionary, sums.astype(self.counts.dtype))

    @classmethod
    def merged(cls, parts: list[Counts]) -> Counts:
        """Each token once. A hash table of many rare tokens misses the processor's cache at every
        one, so those that fit into a number are sorted instead.
        """
        whole = cls.joined(parts)
        is_single = whole.counts == 1
        are_rare = whole.counts.dtype == np.int64 and is_single.sum() * 2 > len(whole)
        if not are_rare or (words := to_words(whole.tokens)) is None:
            if len(whole) <= _MOST_IN_A_TABLE:
                return whole.summed()
            some = whole.by_hash(len(whole) // _MOST_IN_A_TABLE + 1, _TABLE_SEED, False)
            return cls.joined([own.summed() for own in some])
        distinct, sums = np.unique(words, return_counts=True)
        order = np.argsort(others := words[~is_single])  # a search in order is quicker too
        np.add.at(
            sums, np.searchsorted(distinct, others[order]), whole.counts[~is_single][order] - 1
        )
        return cls(from_words(distinct), sums)

    def with_forms_joined(self) -> Counts:
        """Each token once, from each of its forms once."""
        if (grouped := grouped_forms(self.tokens)) is None:
            return self
        tokens, groups = grouped
        return Counts(tokens, np.bincount(groups, self.counts).astype(self.counts.dtype))

    def by_hash(self, count: int, seed: int, joins_forms: bool) -> Iterator[Counts]:
        """In this many parts, each of which has all entries of its tokens."""
        keys = partition_keys(self.tokens) if joins_forms else self.tokens
        owners = (hash_rows([keys], len(self), seed) % np.uint64(count)).astype(np.uint16)
        ends = np.cumsum(np.bincount(owners, minlength=count))
        return map(self.take, np.split(np.argsort(owners, kind="stable"), ends[:-1]))

    def top(self, limit: int | None) -> Counts:
        """By count, then by bytes, both descending: the order of tf.Transform's ids."""
        kept = self
        if limit is not None and len(self) > limit:
            cutoff = np.partition(self.counts, -limit)[-limit]
            kept = self.take(np.flatnonzero(self.counts >= cutoff))
        order = pc.sort_indices(
            pa.record_batch({"count": kept.counts, "token": kept.tokens}),
            [("count", "descending"), ("token", "descending")],
        )
        return kept.take(order.to_numpy()[:limit])


class TokenCounts(Summary):
    """Counts stay in memory up to `memory_bytes`, then go to temporary files, divided by hash."""

    def __init__(
        self,
        top_k: int | None = None,
        min_count: float = -math.inf,
        memory_bytes: int = MEMORY_BYTES,
        level: int = 0,
        *,
        joins_forms: bool = False,
    ) -> None:
        """`top_k` and `min_count` say which tokens the fit wants.

        With `joins_forms`, the forms of a token count as one: see `columns.text_forms`.
        """
        self._joins_forms = joins_forms
        self.has_bytes = False
        self.mixed_forms = NO_TOKENS
        """`most_frequent` finds them, also of the tokens that it leaves out."""
        self._top_k, self._min_count, self.memory_bytes = top_k, min_count, memory_bytes
        self._pruned = 0
        """How many distinct tokens were left out, as the fit can't want them."""
        self.total = 0
        self.token_type: type = str
        """What the values were before they were counted as text."""
        self._level = level
        self._pending: list[Counts] = []
        self.nbytes = 0
        """Of the counts in memory."""
        self._spill: IO[bytes] | None = None
        self._spilled: list[list[int]] = [[] for _ in range(PARTITIONS)]

    def observe(self, observed: Observed) -> None:
        counts = Counts(observed.values, observed.weights)
        if observed.lists is not None:  # scalars arrive counted already
            counts = counts.summed()
        if not pa.types.is_large_binary(counts.tokens.type):
            self.token_type = int if pa.types.is_integer(counts.tokens.type) else float
        self.has_bytes = observed.has_bytes
        self.total = int(counts.counts.sum())
        self._hold(Counts(as_tokens(counts.tokens), counts.counts))

    def merge(self, other: Self) -> None:
        if other.total:  # a shared vocabulary may get both ints and text
            is_mixed = self.total and self.token_type is not other.token_type
            self.token_type = str if is_mixed else other.token_type
        self.has_bytes |= other.has_bytes
        self.total += other.total
        self._pruned += other._pruned
        self._add_mixed_forms(other.mixed_forms)
        for counts in other._pending:
            self._add(counts)

    def _add_mixed_forms(self, forms: pa.Array) -> None:
        if len(forms):
            self.mixed_forms = pa.concat_arrays([self.mixed_forms, forms])

    def _hold(self, *parts: Counts) -> None:
        self._pending, self.nbytes = list(parts), sum(part.nbytes for part in parts)

    def _add(self, counts: Counts) -> None:
        self._pending.append(counts)
        self.nbytes += counts.nbytes
        if self.nbytes <= self.memory_bytes or self._level == _LAST_LEVEL:
            return
        if self._spill is None:
            self._hold(Counts.merged(self._pending))
            if self.nbytes <= self.memory_bytes / 2 or len(self._pending[0]) < 2:
                return
        self._write_out()

    def _write_out(self) -> None:
        if self._spill is None:
            self._spill = tempfile.TemporaryFile()  # noqa: SIM115 - closed by _partitions
        for counts in self._pending:
            parts = counts.by_hash(PARTITIONS, self._level, self._joins_forms)
            for positions, part in zip(self._spilled, parts, strict=True):
                positions.append(self._spill.tell())
                pickle.dump(part, self._spill, pickle.HIGHEST_PROTOCOL)
        self._hold()

    def _partitions(self) -> Iterator[Counts]:
        """The final counts, in parts that share no token."""
        if self._spill is None:
            yield Counts.merged(self._pending)
            return
        self._write_out()
        with self._spill as spill:
            for positions in self._spilled:
                room = max(self.memory_bytes, MEMORY_BYTES)
                partition = TokenCounts(
                    memory_bytes=room, level=self._level + 1, joins_forms=self._joins_forms
                )
                for position in positions:
                    spill.seek(position)
                    partition._add(pickle.load(spill))
                yield from partition._partitions()

    def divided(self, shares: int) -> Iterator[tuple[int, TokenCounts]]:
        """Summaries that fit in memory and add up to this one, each with tokens of one share."""
        for counts in self._partitions():
            parts = (
                counts.by_hash(shares, _SHARE_SEED, self._joins_forms) if shares > 1 else [counts]
            )
            for share, part in enumerate(parts):
                yield share, self._holding(part, int(part.counts.sum()))

    def pruned(self) -> TokenCounts:
        """With only what the fit may want. No other summary may have any of its tokens."""
        kept, distinct = self.most_frequent()
        summary = self._holding(kept, self.total)
        summary._pruned = distinct - len(kept)
        summary.mixed_forms = self.mixed_forms
        return summary

    def _holding(self, counts: Counts, total: int) -> TokenCounts:
        summary = TokenCounts()
        summary.total, summary.token_type = total, self.token_type
        summary.has_bytes = self.has_bytes
        summary._hold(counts)
        return summary

    def most_frequent(self) -> tuple[Counts, int]:
        """The tokens in the order of their ids, and how many distinct ones there were in all."""
        kept: list[Counts] = []
        distinct, top_k = self._pruned, self._top_k
        for counts in self._partitions():
            if self._joins_forms and not self.has_bytes:
                self._add_mixed_forms(mixed_forms(counts.tokens))
                counts = counts.with_forms_joined()
            distinct += len(counts)
            wanted = counts.counts >= self._min_count
            if kept and len(kept[0]) == top_k:  # only what beats the last of the best so far
                count, token = kept[0].counts[-1], kept[0].tokens[-1]
                wins_tie = to_bool_array(pc.greater(counts.tokens, token))
                wanted &= (counts.counts > count) | ((counts.counts == count) & wins_tie)
            kept.append(counts.take(np.flatnonzero(wanted)))
            if top_k is not None:
                kept = [Counts.joined(kept).top(top_k)]
        return (Counts.joined(kept).top(None) if top_k is None else kept[0]), distinct

    def expected_oov_rise(self, kept: Counts) -> float:
        """Leave-one-out: how much more often than train a fresh sample is out of vocabulary."""
        cutoff = kept.counts[-1] if len(kept) == self._top_k else math.ceil(max(self._min_count, 1))
        return int(kept.counts[kept.counts <= cutoff].sum()) / max(self.total, 1)


class DocumentCounts(Summary):
    """For each id, the number of lists that hold it."""

    def __init__(self) -> None:
        self.documents = 0
        self.holding: np.ndarray = np.empty(0, np.int64)

    def observe(self, observed: Observed) -> None:
        self.documents = observed.rows
        ids = observed.values.to_numpy()
        if len(ids) and observed.lists is not None:
            known = np.flatnonzero(ids >= 0)
            pairs = observed.lists[known] * (int(ids.max()) + 1) + ids[known]
            firsts = known[np.unique(pairs, return_index=True)[1]]
            self.holding = np.bincount(ids[firsts], observed.weights[firsts]).astype(np.int64)

    def merge(self, other: Self) -> None:
        self.documents += other.documents
        size = max(len(self.holding), len(other.holding))
        own, others = (np.pad(h, (0, size - len(h))) for h in (self.holding, other.holding))
        self.holding = own + others
