"""Runs NumPy code on a tensor, so that an op's one `invert` also makes the graph of `decode`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...schemas.lazy import Tensor, tf


class TracedArray(np.lib.mixins.NDArrayOperatorsMixin):
    """NumPy hands its calls on this to tf.experimental.numpy. Any other use raises an error."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.dtype = np.dtype(tensor.dtype.as_numpy_dtype)
        self.ndim = tensor.shape.rank

    def astype(self, dtype: Any) -> "TracedArray":
        return TracedArray(tf.cast(self.tensor, np.dtype(dtype)))

    def __getitem__(self, index: Any) -> "TracedArray":
        return TracedArray(self.tensor[index])

    def __iter__(self) -> Iterator["TracedArray"]:
        return map(TracedArray, tf.unstack(self.tensor))

    def __bool__(self) -> bool:
        raise TypeError("it branches on the values")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("it makes a plain array of the values")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = ()) -> Any:
        result = _called(getattr(ufunc, method) if method != "__call__" else ufunc, inputs, {})
        for target in out:  # as in `values *= 2`
            target.tensor = result.tensor
        return result

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return _called(function, arguments, options)


def _called(function: Callable[..., Any], arguments: Any, options: Any) -> TracedArray:
    own = _interp if function is np.interp else getattr(tf.experimental.numpy, function.__name__)
    arguments, options = tf.nest.map_structure(
        lambda x: x.tensor if isinstance(x, TracedArray) else x, (arguments, options)
    )
    return TracedArray(own(*arguments, **options))


def _interp(x: Tensor, xp: Any, fp: Any) -> Tensor:
    """tf.experimental.numpy lacks it."""
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    slopes = np.divide(np.diff(fp), np.diff(xp), np.zeros(len(xp) - 1), where=np.diff(xp) > 0)
    flat = tf.minimum(tf.maximum(tf.reshape(x, [-1]), xp[0]), xp[-1])
    below = tf.maximum(tf.searchsorted(tf.constant(xp), flat, "right", tf.int64) - 1, 0)
    table = np.column_stack([xp, fp, np.append(slopes, 0)])
    start, value, slope = tf.unstack(tf.gather(table, below), 3, 1)
    return tf.ensure_shape(tf.reshape(value + slope * (flat - start), tf.shape(x)), x.shape)
