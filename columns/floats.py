"""Between float32 and float64, and when float32 is too coarse for a column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import list_parts, nullified, to_bool_array

SURE_DIGITS = 6
"""A decimal of so many digits can be told from its float32."""
MOST_EXACT_POWER = 22
WHOLE_UP_TO = 2**24
"""Above it, float32 lacks some whole numbers."""
_LEAST_STEPS = 1000
_NOISE = 1e-12
"""Values that differ by a smaller share are one number, computed in two ways."""


def as_float32(array: pa.Array) -> pa.Array:
    """As a column of this type would have been read. Any other than float64 stays as it is."""
    if pa.types.is_large_list(array.type):
        offsets, items = list_parts(array)
        return pa.LargeListArray.from_arrays(offsets, as_float32(items))
    if array.type != pa.float64():
        return array
    narrow = array.cast(pa.float32(), safe=False)
    return nullified(narrow, to_bool_array(pc.is_inf(narrow)))


def as_float64(narrow: np.ndarray) -> np.ndarray:
    """A float32 that stands for a short decimal, such as 0.1, becomes that decimal."""
    exact = narrow.astype(np.float64)
    with np.errstate(all="ignore"):
        places = SURE_DIGITS - 1 - np.floor(np.log10(np.abs(exact)))
        scale = 10 ** np.clip(places, 0, MOST_EXACT_POWER)
        short = np.rint(exact * scale) / scale
        return np.where(short.astype(np.float32) == narrow, short, exact)


def float32_steps(low: float, high: float) -> float:
    """How many float32 values lie between two numbers. Infinite if the two are one number."""
    largest = max(abs(low), abs(high))
    if high - low <= _NOISE * largest:
        return np.inf
    return (high - low) / 2.0 ** (np.floor(np.log2(largest)) - np.finfo(np.float32).nmant)


def is_flattened(low: float, high: float) -> bool:
    """Whether float32 loses whole units of a column with this range, and much of the range."""
    return max(-low, high) > WHOLE_UP_TO and float32_steps(low, high) < _LEAST_STEPS
