"""Stable sorting, of numbers and of text."""

import numpy as np

from ...schemas.lazy import Tensor, tf
from ..values import Values

_LAST = np.iinfo(np.int64).max


def order_of(keys: Tensor) -> Tensor:
    """The positions that put numbers in rising order. Equal ones keep theirs."""
    falling = -keys if keys.dtype.is_floating else -1 - keys
    return tf.cast(tf.math.top_k(falling, tf.size(keys)).indices, tf.int64)


def likely_order_of(keys: Tensor) -> Tensor:
    """The same, for keys that mostly come in order: a look costs far less than a sort."""
    return tf.cond(
        tf.reduce_all(keys[:-1] <= keys[1:]),
        lambda: tf.range(tf.size(keys, tf.int64)),
        lambda: order_of(keys),
    )


def sort_keys(x: Values, places: Tensor) -> Tensor:
    """Numbers that order the values at these places: text by its bytes, and missing ones last."""
    keys = tf.gather(x.flat, places)
    if keys.dtype == tf.string:
        keys = ranks(keys)
    if x.missing is None:
        return keys
    last = tf.constant(np.inf if keys.dtype.is_floating else _LAST, keys.dtype)
    return tf.where(tf.gather(x.missing, places), last, keys)


def ranks(text: Tensor) -> Tensor:
    """TensorFlow can't compare strings, but it sorts the members of a set."""
    members = tf.raw_ops.DenseToDenseSetOperation(
        set1=text[None], set2=text[None], set_operation="union"
    ).result_values
    return tf.unique(tf.concat([members, text], 0), tf.int64).idx[tf.size(members) :]
