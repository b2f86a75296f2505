"""Which rows and events have the same key."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...columns.arrays import to_bool_array
from ...columns.times.epochs import EARLIEST
from ...transforms.history.timeline import TIME_BITS


def are_whole(columns: Sequence[pa.Array]) -> np.ndarray:
    """Marks the rows with no missing value. Without its key or its time, a row has no past."""
    whole = np.ones(len(columns[0]), bool)
    for column in (column for column in columns if column.null_count):
        whole &= to_bool_array(column.is_valid())
    return whole


def numbered(keys: Sequence[pa.Array]) -> np.ndarray:
    """From 0 up, and equal for rows that are equal in all of these columns."""
    numbers = None
    for key in keys:
        encoded = key.dictionary_encode("encode")
        own = encoded.indices.to_numpy().astype(np.int64)
        if numbers is not None:
            pairs = pa.array(numbers * len(encoded.dictionary) + own)
            own = pairs.dictionary_encode().indices.to_numpy().astype(np.int64)
        numbers = own
    assert numbers is not None
    return numbers


def moments_of(groups: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Ints that sort by the group, and then by the time."""
    return (groups.astype(np.int64, copy=False) << TIME_BITS) + (times - EARLIEST)


def times_in(moments: np.ndarray) -> np.ndarray:
    return (moments & (2**TIME_BITS - 1)) + EARLIEST


def earlier(moments: np.ndarray, seconds: int | np.ndarray) -> np.ndarray:
    """In the same groups."""
    return np.maximum(moments - seconds, moments >> TIME_BITS << TIME_BITS)
