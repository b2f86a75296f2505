"""Warnings about a label, from its values in train: that it is in order, or that it leaks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..columns.arrays import is_list
from ..columns.examples import Field
from ..columns.hashing import hash_rows
from ..schemas.errors import listed, quoted
from ..schemas.manifest import Manifest
from ..schemas.settings import TRAIN

_SAMPLED_ROWS = 4096
_MOST_TURNS = 0.01
_UNEVEN, _UNEVEN_IF_SORTED = 0.1, 0.005
"""Shares of a label's variance that lie between one buffer's worth of rows and the others."""
_MOST_BINS = 10
_TELLING = 0.1


@dataclass(frozen=True)
class LabelBatch:
    """One label in a batch of train, as a number for each row."""

    rows: int
    mean: float
    variance: float
    rises: int
    falls: int
    sample: np.ndarray
    columns: dict[str, pa.Array]
    """Those that it is made from, in the sample's rows."""

    @classmethod
    def of(
        cls, field: Field, columns: Mapping[str, pa.Array], rows: int, train_rows: int
    ) -> LabelBatch:
        values = field.values
        if not isinstance(values, np.ndarray):
            values = hash_rows([values], len(values), 0) / 2.0**64
        values = values.reshape(rows, -1)
        numbers = np.einsum("ij,j->i", values, np.arange(1.0, values.shape[1] + 1))
        steps, picked = np.diff(numbers), np.arange(0, rows, -(-train_rows // _SAMPLED_ROWS))
        sampled = {name: c.take(picked) for name, c in columns.items() if len(columns) > 1}
        turns = int((steps > 0).sum()), int((steps < 0).sum())
        return cls(rows, numbers.mean(), numbers.var(), *turns, numbers[picked], sampled)


def order_warnings(manifest: Manifest, labels: Mapping[str, Sequence[LabelBatch]]) -> Iterator[str]:
    """For records that are in the order of the input."""
    for name, batches in labels.items():
        rows, means, variances, rises, falls = np.array(
            [(b.rows, b.mean, b.variance, b.rises, b.falls) for b in batches]
        ).T
        total, buffer = rows.sum(), manifest.shuffle_buffer(TRAIN)
        turns, mean = min(rises.sum(), falls.sum()), np.average(means, weights=rows)
        if total <= buffer or turns > _MOST_TURNS * total:
            continue
        windows = ((rows.cumsum() - rows / 2) / total * np.ceil(total / buffer)).astype(int)
        offsets = np.bincount(windows, rows * (means - mean))
        between = (offsets**2 / np.maximum(np.bincount(windows, rows), 1)).sum()
        whole = (rows * (variances + (means - mean) ** 2)).sum()
        is_constant = np.allclose(means, mean, 1e-12, 0)
        if not is_constant and between > (_UNEVEN if turns else _UNEVEN_IF_SORTED) * whole:
            yield (
                f"Train is sorted by its label {quoted(name)}, and its {total:,.0f} rows are "
                f"more than the loader's shuffle buffer of {buffer:,}, so batches will not mix "
                "its values. Set output.shuffle: true."
            )


def leak_warnings(manifest: Manifest, labels: Mapping[str, Sequence[LabelBatch]]) -> Iterator[str]:
    """A target is not among a feature's columns, as no row is encoded with its own."""
    used = manifest.columns_of(manifest.inputs)
    telling = {
        column
        for name in manifest.label
        for column in _telling(manifest.features[name].columns, used, labels.get(name, ()))
    }
    for name, spec in manifest.inputs.items():
        if columns := [column for column in spec.columns if column in telling]:
            yield (
                f"Feature {quoted(name)} is made from column{'s' * (len(columns) > 1)} "
                f"{listed(columns)}, as the label is, and may leak it."
            )


def _telling(columns: Sequence[str], used: set[str], batches: Sequence[LabelBatch]) -> list[str]:
    """Of a label such as tips > 0.2 * fare, `tips` gives much away, and `fare` is a fair input.

    Among those that tell much, the first is taken, as an expression starts with its subject. If
    none does by itself, they are a leak only when the model gets them all.
    """
    if len(columns) > 1 and batches:
        label = np.concatenate([batch.sample for batch in batches])
        strengths = {
            name: _explained(label, pa.concat_arrays([batch.columns[name] for batch in batches]))
            for name in columns
        }
        if (best := max(strengths.values())) > _TELLING:
            return [name for name in columns if strengths[name] > best / 3][:1]
    return list(columns) if used.issuperset(columns) else []


def _explained(label: np.ndarray, column: pa.Array) -> float:
    """The share of the variance of the label's ranks that the column explains, less chance's."""
    if is_list(column.type) or not pa.types.is_primitive(column.type):
        keys = hash_rows([column], len(column), 0)
    else:
        bins = min(_MOST_BINS, len(label) // 5 + 1)
        keys = _ranks(column.cast(pa.float64(), safe=False).fill_null(np.inf).to_numpy()) * bins
    groups = np.unique(keys // 1, return_inverse=True)[1]
    ranks, sizes = _ranks(label), np.bincount(groups)
    if len(sizes) == len(label) or not ranks.var():
        return 0
    left = ((ranks - (np.bincount(groups, ranks) / sizes)[groups]) ** 2).sum()
    return float(1 - left / (len(label) - len(sizes)) / ranks.var(ddof=1))


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 0 up to 1."""
    return np.searchsorted(np.sort(values), values) / len(values)
