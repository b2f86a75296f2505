"""A random sample of train's features as they are written, to relate them to the label."""

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
import pyarrow as pa

from ...columns.hashing import hash_rows
from ...columns.tfrecord import Field
from ...schemas.manifest import FeatureSpec
from ...transforms.ops.registry import id_source
from .strength import MOST_GROUPS

Form = Literal["number", "id", "text", "items"]
"""What the sample has of a feature: a number, an id, a text's hash, or a bit for each item."""

_MOST_ROWS, _MOST_CELLS = 20_000, 1 << 22
_MOST_ITEMS = 256
"""Of a wider vector, the first places are taken, which a vocabulary gives to frequent tokens."""
_ITEMS_IN_CELL = 32


def form_of(spec: FeatureSpec) -> Form | None:
    """None for what has no figure, such as a list or an image."""
    if spec.layout != "dense" or spec.padded or not all(spec.shape):
        return None
    if spec.dtype != "float32":
        if spec.width > 1:
            return None
        return "text" if spec.dtype == "string" else "id" if spec.cardinality else "number"
    if _ends_with(spec, "one_hot"):
        return "id"
    return "number" if spec.width == 1 or _ends_with(spec, "cyclic") else "items"


def has_order(spec: FeatureSpec) -> bool:
    """Whether its ids are buckets, or a few codes such as the hours of a day."""
    ids = id_source(spec)[1]
    return ids == "buckets" or (ids != "tokens" and (spec.cardinality or 0) <= MOST_GROUPS)


def text_hashes(texts: pa.Array) -> np.ndarray:
    """Short enough for a float64 to hold."""
    return (hash_rows([texts], len(texts), 0) >> np.uint64(11)).astype(float)


def _ends_with(spec: FeatureSpec, op: str) -> bool:
    return any(last.op == op and not last.plugin for last in spec.ops[-1:])


class FeatureSampler:
    """A sample is one matrix, in which each feature has its columns.

    All tasks' rows together have a bounded number of cells, so a wider table gets fewer rows.
    """

    def __init__(self, features: Mapping[str, FeatureSpec], keys: Collection[str]) -> None:
        self._features, self._width = features, 0
        self.forms = {
            name: form
            for name, spec in features.items()
            if name not in keys and (form := form_of(spec))
        }
        self._places: dict[str, slice] = {}
        for name, form in self.forms.items():
            items = min(features[name].width, _MOST_ITEMS) if form == "items" else 1
            start, self._width = self._width, self._width - (-items // _ITEMS_IN_CELL)
            self._places[name] = slice(start, self._width)

    def pick(self, rows: int, train_rows: int, rng: np.random.Generator) -> np.ndarray:
        """The rows to take from a batch."""
        wanted = min(_MOST_ROWS, _MOST_CELLS // max(self._width, 1))
        return np.flatnonzero(rng.random(rows) * train_rows < wanted)

    def take(self, fields: Mapping[str, Mapping[str, Field]], rows: np.ndarray) -> np.ndarray:
        sample = np.empty((len(rows), self._width))
        for name, form in self.forms.items():
            values = fields[name][name].take(rows).values
            cells = _cells(values, self._features[name], form)
            sample[:, self._places[name]] = cells.reshape(len(rows), -1)
        return sample

    def values(self, sample: np.ndarray, name: str) -> np.ndarray | None:
        """For items, a matrix of bools; but None if they turned out to be a vector of amounts."""
        cells = sample[:, self._places[name]]
        if self.forms[name] != "items":
            return cells[:, 0].copy()
        if np.isnan(cells).any():
            return None
        return np.unpackbits(np.ascontiguousarray(cells, np.uint32).view(np.uint8), 1).view(bool)


def _cells(values: np.ndarray | pa.Array, spec: FeatureSpec, form: Form) -> np.ndarray:
    if form == "text":
        return text_hashes(values)
    vectors = values.reshape(-1, spec.width)
    if _ends_with(spec, "cyclic"):
        turns = np.arctan2(*vectors.T) / (2 * np.pi) % 1
        return np.where(vectors.any(1), turns * spec.ops[-1].options["period"], np.nan)
    if _ends_with(spec, "one_hot"):
        return np.where(vectors.any(1), vectors.argmax(1), -1)
    if form != "items":
        return vectors
    first = vectors[:, :_MOST_ITEMS]
    bits = np.pad(first != 0, [(0, 0), (0, -first.shape[1] % _ITEMS_IN_CELL)])
    are_items = bool(spec.cardinality) | ((first == 0) | (first == 1)).all(1, keepdims=True)
    return np.where(are_items, np.packbits(bits, 1).view(np.uint32), np.nan)
