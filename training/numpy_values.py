"""An Arrow column as the array that a model takes: a writable copy, in the model's dtype."""

import math

import numpy as np
import pyarrow as pa

from ..columns.arrays import leaves, list_parts, parents_of
from ..schemas.manifest import FeatureSpec

Shape = tuple[int | None, ...]


def to_numpy(column: pa.Array, spec: FeatureSpec, is_padded: bool) -> np.ndarray:
    if spec.layout == "sparse":
        return _densified(column, spec)
    return (_padded if is_padded else _nested)(column, spec.shape, spec.dtype)


def _flat(items: pa.Array, dtype: str) -> np.ndarray:
    if dtype == "string":  # as in TensorFlow, bytes
        return np.array(items.cast(pa.large_binary()).to_numpy(zero_copy_only=False))
    return np.from_dlpack(items).astype(dtype)  # `to_numpy` would import pandas in each worker


def _nested(column: pa.Array, shape: Shape, dtype: str) -> np.ndarray:
    """Lists of varying length are an array of objects, each of them one list's array."""
    if None not in shape:
        return _flat(leaves(column), dtype).reshape(len(column), *shape)
    offsets, items = list_parts(column)
    inner, edges = _nested(items, shape[1:], dtype), offsets.tolist()
    lists = map(inner.__getitem__, map(slice, edges, edges[1:]))
    return np.fromiter(lists, object, len(column))


def _padded(column: pa.Array, shape: Shape, dtype: str) -> np.ndarray:
    """At least one wide, as in `loader.padded_batch`."""
    sizes, places = [len(column)], np.arange(len(column))
    for size in shape:
        offsets, column = list_parts(column)
        parents = parents_of(offsets)
        sizes.append(size or np.diff(offsets).max(initial=1))
        places = (places * sizes[-1] - offsets[:-1])[parents] + np.arange(len(parents))
    return _scattered(_flat(column, dtype), places, sizes)


def _densified(column: pa.Array, spec: FeatureSpec) -> np.ndarray:
    """NumPy has no sparse arrays. An axis of unknown size is as long as the batch needs."""
    values, *axes = column.flatten()
    offsets, items = list_parts(values)
    indices = [axis.flatten().to_numpy() for axis in axes]
    sizes = [len(column)]
    sizes += [size or at.max(initial=0) + 1 for size, at in zip(spec.shape, indices, strict=True)]
    places = np.ravel_multi_index([parents_of(offsets), *indices], sizes)
    return _scattered(_flat(items, spec.dtype), places, sizes)


def _scattered(values: np.ndarray, places: np.ndarray, sizes: list[int]) -> np.ndarray:
    result = np.full(math.prod(sizes), b"" if values.dtype == object else 0, values.dtype)
    result[places] = values
    return result.reshape(sizes)
