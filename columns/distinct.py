"""A column as its distinct values, and each row's index among them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa


class Distinct(NamedTuple):
    values: pa.Array
    """In the order in which they first occur. A null is one of them."""
    indexes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, encoded: pa.DictionaryArray) -> "Distinct":
        """Without the values of rows that were taken out after it was encoded."""
        values, indexes = encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)
        counts = np.bincount(indexes, minlength=len(values))
        if counts.all():
            return cls(values, indexes, counts)
        used = np.flatnonzero(counts)
        return cls(values.take(used), (np.cumsum(counts > 0) - 1)[indexes], counts[used])


def dictionary_encoded(array: pa.Array) -> pa.DictionaryArray:
    """With the narrowest indexes that serve."""
    wide = array.dictionary_encode("encode")
    indexes = wide.indices.to_numpy().astype(np.min_scalar_type(len(wide.dictionary)))
    return pa.DictionaryArray.from_arrays(indexes, wide.dictionary, safe=False)


def is_encoded(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def plain(array: pa.Array) -> pa.Array:
    """A value for each row, whether or not it is encoded."""
    return array.dictionary_decode() if is_encoded(array) else array
