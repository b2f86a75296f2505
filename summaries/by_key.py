"""Statistics for each key, kept as columns. No Python runs per key."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import as_tokens, offsets_of, to_bool_array
from ..columns.text_forms import NO_TOKENS, grouped_forms, mixed_forms
from .moments import gap
from .summary import Observed, Summary

Columns = dict[str, np.ndarray]
"""Entries of a statistic. The column "key" has each entry's position among the keys."""

_LEAST_TO_COMBINE = 1 << 18
_EXACT_ENTRIES = 1 << 23
_LEAST_POINTS = 256


class ByKey(Summary):
    """A subclass says what a batch's entries are, and how those of one key combine."""

    def __init__(self) -> None:
        self._parts: list[tuple[pa.Array, Columns]] = []
        self._combined = self._pending = 0
        """How many entries the first part has, and how many the others."""
        self.mixed_forms: pa.Array | None = NO_TOKENS
        """Of the keys. `result` finds them. None for bytes, which have no other forms."""

    def entries(self, observed: Observed) -> tuple[pa.Array, Columns]:
        """A key for each entry, which may be null, and the entries' other columns."""
        raise NotImplementedError

    def combine(self, columns: Columns) -> Columns:
        """As few entries as will do, in the order of their keys."""
        raise NotImplementedError

    def observe(self, observed: Observed) -> None:
        keys, columns = self.entries(observed)
        if observed.has_bytes:
            self.mixed_forms = None
        if len(keys):
            encoded = keys.dictionary_encode("encode")
            columns = self.combine({"key": encoded.indices.to_numpy(), **columns})
            self._parts = [(as_tokens(encoded.dictionary), columns)]

    def merge(self, other: Self) -> None:
        if other.mixed_forms is None:
            self.mixed_forms = None
        self._parts += other._parts
        self._pending += sum(len(columns["key"]) for _, columns in other._parts)
        # Waiting until the entries have doubled keeps the work linear.
        if self._pending > max(self._combined, _LEAST_TO_COMBINE):
            self._parts = [self._joined(in_order=False)]
            self._combined, self._pending = len(self._parts[0][1]["key"]), 0

    def result(self) -> tuple[pa.Array, Columns]:
        """The keys in the order of their bytes, with null last; and their entries.

        The forms of a key count as one: see `columns.text_forms`.
        """
        if not self._parts:
            nothing = pa.array([], pa.int64())
            columns = self.entries(
                Observed(nothing, np.empty(0, np.int64), 0, None, (nothing,) * 2)
            )
            return as_tokens(nothing), self.combine({"key": np.empty(0, np.int32), **columns[1]})
        return self._joined(in_order=True)

    def _joined(self, in_order: bool) -> tuple[pa.Array, Columns]:
        encoded = pa.concat_arrays([keys for keys, _ in self._parts]).dictionary_encode("encode")
        keys, positions = encoded.dictionary, encoded.indices.to_numpy()
        if in_order and self.mixed_forms is not None:
            self.mixed_forms = mixed_forms(keys)
            if grouped := grouped_forms(keys):
                keys, positions = grouped[0], grouped[1][positions]
        if in_order:
            order = pc.sort_indices(keys).to_numpy()
            keys, positions = keys.take(order), np.argsort(order).astype(np.int32)[positions]
        starts = offsets_of(np.array([len(own) for own, _ in self._parts]))
        parts = [
            columns | {"key": positions[start + columns["key"]]}
            for start, (_, columns) in zip(starts, self._parts, strict=False)
        ]
        return keys, self.combine({n: np.concatenate([p[n] for p in parts]) for n in parts[0]})


def _groups(columns: Columns, *by: str) -> tuple[Columns, np.ndarray]:
    """The entries sorted by these columns, and where each run of equal ones starts."""
    order = np.lexsort([columns[name] for name in reversed(by)])
    columns = {name: column[order] for name, column in columns.items()}
    is_new = np.arange(len(order)) == 0
    for name in by:
        is_new[1:] |= columns[name][1:] != columns[name][:-1]
    return columns, np.flatnonzero(is_new)


def summed(columns: Columns, *by: str) -> Columns:
    """One entry for each value of these columns, with the others added up."""
    return _reduced(*_groups(columns, *by), by)


def _reduced(columns: Columns, starts: np.ndarray, by: tuple[str, ...]) -> Columns:
    return {n: c[starts] if n in by else np.add.reduceat(c, starts) for n, c in columns.items()}


class CountByKey(ByKey):
    """How often each value occurs."""

    def entries(self, observed: Observed) -> tuple[pa.Array, Columns]:
        return observed.values, {"count": observed.weights}

    def combine(self, columns: Columns) -> Columns:
        return summed(columns, "key")


class _OfNumbers(ByKey):
    """Of the values whose key, which is their other input, is not missing."""

    def entries(self, observed: Observed) -> tuple[pa.Array, Columns]:
        keys = observed.other_inputs[0]
        rows = to_bool_array(keys.is_valid())
        return keys.filter(rows), self.of(observed.values.to_numpy()[rows], observed.weights[rows])

    def of(self, values: np.ndarray, counts: np.ndarray) -> Columns:
        raise NotImplementedError


class MomentsByKey(_OfNumbers):
    """As `Moments`: the mean is kept relative to the minimum."""

    def of(self, values: np.ndarray, counts: np.ndarray) -> Columns:
        zeros = np.zeros(len(values))
        return {"count": counts, "min": values, "max": values, "above_min": zeros, "squares": zeros}

    def combine(self, columns: Columns) -> Columns:
        columns, starts = _groups(columns, "key")
        sizes, counts = np.diff(starts, append=len(columns["key"])), columns["count"]
        total, least = np.add.reduceat(counts, starts), np.minimum.reduceat(columns["min"], starts)
        means = columns["above_min"] + gap(columns["min"], np.repeat(least, sizes))
        mean = np.add.reduceat(means * counts, starts) / total
        squares = columns["squares"] + np.square(means - np.repeat(mean, sizes)) * counts
        return {
            "key": columns["key"][starts],
            "count": total,
            "min": least,
            "max": np.maximum.reduceat(columns["max"], starts),
            "above_min": mean,
            "squares": np.add.reduceat(squares, starts),
        }


class DistributionByKey(_OfNumbers):
    """Each key's sorted values and their counts. Past a budget, pooled as in `Distribution`."""

    def __init__(self, exact: int = _EXACT_ENTRIES) -> None:
        super().__init__()
        self._exact = exact

    def of(self, values: np.ndarray, counts: np.ndarray) -> Columns:
        return {"value": values, "count": counts}

    def combine(self, columns: Columns) -> Columns:
        columns = summed(columns, "key", "value")
        keys, counts = columns["key"], columns["count"]
        if len(keys) <= self._exact:
            return columns
        sizes, before = np.bincount(keys), offsets_of(counts)
        points, firsts = max(self._exact // 4 // len(sizes), _LEAST_POINTS), offsets_of(sizes)
        steps = np.where(sizes > points, np.diff(before[firsts]) / points, 1)[keys]
        cells = (before[:-1] - before[firsts[keys]]) // steps
        is_new = (np.diff(keys, prepend=-1) != 0) | (np.diff(cells, prepend=-1) != 0)
        return _reduced(columns, np.flatnonzero(is_new | (counts >= steps)), ("key", "value"))


S = TypeVar("S", bound=Summary)


class PerKey(Summary, Generic[S]):
    """A summary of all values and, if they come with keys, one by key."""

    def __init__(self, overall: Callable[[], S], by_key: Callable[[], ByKey]) -> None:
        self.overall, self.by_key = overall(), by_key()

    def observe(self, observed: Observed) -> None:
        self.overall.observe(observed)
        if observed.other_inputs:
            self.by_key.observe(observed)

    def merge(self, other: Self) -> None:
        self.overall.merge(other.overall)
        self.by_key.merge(other.by_key)
