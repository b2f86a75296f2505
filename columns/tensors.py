"""Between Arrow arrays and tensors, with no Python object per value."""

import numpy as np
import pyarrow as pa

from ..schemas.lazy import Tensor, tf
from .arrays import binary_array, binary_parts, offsets_of, to_bool_array

_LONG_STRING = 4096
"""From this size, a Python object per value costs less than one more copy of the bytes."""


def to_tensor(array: pa.Array) -> Tensor:
    """A null becomes "", NaN or 0."""
    if pa.types.is_floating(array.type):
        return tf.constant(array.to_numpy(zero_copy_only=False))
    if pa.types.is_integer(array.type):
        return tf.constant((array.fill_null(0) if array.null_count else array).to_numpy())
    offsets, data = binary_parts(array)
    if len(data) > _LONG_STRING * len(array) and not array.null_count:
        return tf.constant(array.cast(pa.large_binary()).to_numpy(zero_copy_only=False))
    sizes = np.diff(offsets)
    if array.null_count:
        sizes *= to_bool_array(array.is_valid())
    return tf.raw_ops.Substr(input=data.tobytes(), pos=offsets[:-1], len=sizes)


def from_tensor(tensor: Tensor) -> np.ndarray | pa.Array:
    """Flattened: numbers as NumPy, and strings as Arrow, with no Python object per string."""
    if tensor.dtype != tf.string:
        return np.asarray(memoryview(tensor) if tensor.shape.num_elements() else tensor).ravel()
    return unpacked(*packed(tensor))


def packed(strings: Tensor) -> tuple[Tensor, Tensor]:
    """Their lengths, and their bytes as one string."""
    flat = tf.reshape(strings, [-1])
    return tf.strings.length(flat), tf.strings.reduce_join(flat)


def unpacked(lengths: Tensor, data: Tensor) -> pa.Array:
    return binary_array(offsets_of(lengths.numpy()), data.numpy())
