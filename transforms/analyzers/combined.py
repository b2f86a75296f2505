"""Analyzers that one of tf.Transform's combiners computes: over all rows, or for each key.

A combiner has the methods of a Beam CombineFn.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import wire
from ...columns.arrays import as_tokens
from ...columns.text_forms import NO_TOKENS
from .analyzer import Analyzer, Column, VocabularyFile, number_texts

_LEAST_PENDING_ROWS = 1 << 16
_VALUES_WORTH_A_SKETCH = 512


class Accumulated:
    def __init__(self, combiner: Any, inputs: Sequence[Column] | None = None) -> None:
        self._combiner, self._accumulator = combiner, combiner.create_accumulator()
        if inputs is not None:
            self.add(inputs)

    def add(self, inputs: Sequence[Column]) -> None:
        self._accumulator = self._combiner.add_input(self._accumulator, inputs)

    def merge(self, other: Self) -> None:
        accumulators = [self._accumulator, other._accumulator]
        self._accumulator = self._combiner.merge_accumulators(accumulators)

    def compacted(self) -> Self:
        self._accumulator = self._combiner.compact(self._accumulator)
        return self

    def outputs(self) -> list[np.ndarray]:
        return list(self._combiner.extract_output(self._accumulator))


@dataclass(frozen=True)
class Combined(Analyzer[Accumulated]):
    """Its results are under their positions: "0", "1" and so on."""

    combiner: Any

    def summary(self) -> Accumulated:
        return Accumulated(self.combiner)

    def summarize(self, inputs: Sequence[Column]) -> Accumulated:
        return Accumulated(self.combiner, inputs).compacted()

    def fit(self, summary: Accumulated) -> dict[str, Any]:
        return _numbered(summary.outputs())


def _numbered(outputs: Sequence[np.ndarray]) -> dict[str, Any]:
    return {str(position): output for position, output in enumerate(outputs)}


@dataclass(frozen=True)
class _Rows:
    """Rows of numbers, each with a key."""

    keys: pa.Array
    columns: list[np.ndarray]

    @classmethod
    def of(cls, inputs: Sequence[Column]) -> _Rows:
        keys, *columns = inputs
        return cls(as_tokens(pa.array(keys)), [np.asarray(column) for column in columns])

    @classmethod
    def joined(cls, parts: Sequence[_Rows]) -> _Rows:
        columns = zip(*(part.columns for part in parts), strict=True)
        return cls(pa.concat_arrays([p.keys for p in parts]), list(map(np.concatenate, columns)))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, indexes: np.ndarray) -> _Rows:
        return _Rows(self.keys.take(indexes), [column[indexes] for column in self.columns])

    def grouped(self) -> tuple[_Rows, np.ndarray]:
        """With each key's rows together and still in order, and how many each key has."""
        groups = self.keys.dictionary_encode().indices.to_numpy()
        return self.take(np.argsort(groups, kind="stable")), np.bincount(groups)


class _Pending:
    """Rows by key. They are reduced whenever they have doubled, so the work stays linear."""

    def __init__(self, combiner: Any, rows: _Rows | None = None) -> None:
        self._combiner = combiner
        self._parts = [rows] if rows else []
        self._size, self._reduced_size = len(rows or ()), 0

    def merge(self, other: Self) -> None:
        self._parts += other._parts
        self._size += other._size
        if self._size > max(_LEAST_PENDING_ROWS, 2 * self._reduced_size):
            self.reduce()

    def reduce(self) -> Self:
        if self._parts:
            self._parts = [self._reduced(*_Rows.joined(self._parts).grouped())]
            self._size = self._reduced_size = len(self._parts[0])
        return self

    def _reduced(self, rows: _Rows, sizes: np.ndarray) -> _Rows:
        raise NotImplementedError


class KeyedAccumulators(_Pending):
    """A row is one key's accumulator. The combiner works elementwise, so on all keys at once."""

    def _reduced(self, rows: _Rows, sizes: np.ndarray) -> _Rows:
        columns = [c.astype(np.float64) if c.dtype.kind == "f" else c for c in rows.columns]
        starts = np.cumsum(sizes) - sizes
        ranks = np.arange(len(rows)) - np.repeat(starts, sizes)
        step = 1
        while len(later := np.flatnonzero(ranks % (2 * step) == step)):
            pairs = [[column[side] for column in columns] for side in (later - step, later)]
            with np.errstate(invalid="ignore"):  # a key with nothing but NaN has a count of 0
                merged = self._combiner.merge_accumulators(pairs)
            for column, values in zip(columns, merged, strict=True):
                column[later - step] = values
            step *= 2
        return _Rows(rows.keys, columns).take(starts)

    def outputs(self, as_accumulator: Callable[[list[np.ndarray]], Any]) -> _Rows | None:
        if not self.reduce()._parts:
            return None
        (rows,) = self._parts
        return _Rows(rows.keys, list(self._combiner.extract_output(as_accumulator(rows.columns))))


class KeyedSketches(_Pending):
    """A row is one value. A key gets a sketch once it has enough values to repay one."""

    def __init__(self, combiner: Any, rows: _Rows | None = None) -> None:
        super().__init__(combiner, rows)
        self._sketches: dict[bytes, Accumulated] = {}

    def merge(self, other: Self) -> None:
        for key, sketch in other._sketches.items():
            if (own := self._sketches.setdefault(key, sketch)) is not sketch:
                own.merge(sketch)
        super().merge(other)

    def _reduced(self, rows: _Rows, sizes: np.ndarray) -> _Rows:
        is_large = sizes >= _VALUES_WORTH_A_SKETCH
        for key, values in _by_key(rows, sizes, is_large):
            if key in self._sketches:
                self._sketches[key].add(values)
            else:
                self._sketches[key] = Accumulated(self._combiner, values)
        return rows.take(np.flatnonzero(np.repeat(~is_large, sizes)))

    def outputs(self) -> _Rows | None:
        found = {}
        if self._size:
            rows, sizes = _Rows.joined(self._parts).grouped()
            for key, values in _by_key(rows, sizes, sizes > 0):
                sketch = self._sketches.pop(key, None) or Accumulated(self._combiner)
                sketch.add(values)
                (found[key],) = sketch.outputs()
        found |= {key: sketch.outputs()[0] for key, sketch in self._sketches.items()}
        keys = pa.array(list(found), pa.large_binary())
        return _Rows(keys, [np.array(list(found.values()))]) if found else None


def _by_key(
    rows: _Rows, sizes: np.ndarray, wanted: np.ndarray
) -> Iterator[tuple[bytes, list[np.ndarray]]]:
    ends = np.cumsum(sizes)
    for start, end in zip((ends - sizes)[wanted], ends[wanted], strict=True):
        yield rows.keys[start].as_py(), [column[start:end] for column in rows.columns]


@dataclass(frozen=True)
class _ByKey(Analyzer[Any]):
    """Result "0" is the keys in order. Each other one has a row for each key."""

    combiner: Any
    shapes: tuple[tuple[int, ...], ...]
    """Of one key's results."""

    def _sorted(self, rows: _Rows | None) -> list[np.ndarray]:
        if rows is None:
            return [np.empty(0, object), *(np.empty((0, *shape)) for shape in self.shapes)]
        rows = rows.take(pc.sort_indices(rows.keys).to_numpy())
        return [rows.keys.to_numpy(zero_copy_only=False), *rows.columns]


@dataclass(frozen=True)
class CombinedByKey(_ByKey):
    """Counts, minima and maxima, or means and variances. The graph has reduced each batch."""

    as_accumulator: Callable[[list[np.ndarray]], Any]
    file: VocabularyFile | None
    """With `key_vocabulary_filename`, the one result."""

    def summary(self) -> KeyedAccumulators:
        return KeyedAccumulators(self.combiner)

    def summarize(self, inputs: Sequence[Column]) -> KeyedAccumulators:
        return KeyedAccumulators(self.combiner, _Rows.of(inputs))

    def fit(self, summary: KeyedAccumulators) -> dict[str, Any]:
        rows = summary.outputs(self.as_accumulator)
        if self.file is None:
            return _numbered(self._sorted(rows))
        if rows is None:
            return {"file": self.file.asset(NO_TOKENS, NO_TOKENS)}
        cells = itertools.chain(*((b",", number_texts(column)) for column in rows.columns))
        return {"file": self.file.asset(rows.keys, wire.joined(list(cells)[1:], len(rows)))}


@dataclass(frozen=True)
class QuantilesByKey(_ByKey):
    flatten: Callable[[np.ndarray], Sequence[np.ndarray]]
    """Makes the results after the keys, from a row of boundaries for each key."""

    def summary(self) -> KeyedSketches:
        return KeyedSketches(self.combiner)

    def summarize(self, inputs: Sequence[Column]) -> KeyedSketches:
        return KeyedSketches(self.combiner, _Rows.of(inputs)).reduce()

    def fit(self, summary: KeyedSketches) -> dict[str, Any]:
        keys, boundaries = self._sorted(summary.outputs())
        return _numbered([keys, *self.flatten(boundaries)])
