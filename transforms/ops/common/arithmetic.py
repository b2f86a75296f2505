"""The operators and functions of `expr` on numbers: int64 or float64 tensors of one shape.

One that can fail on ints also gives where it did. Elsewhere a float that is not finite says so.
"""

import functools
import math
import operator
from collections.abc import Callable

from ....schemas.lazy import Tensor, tf

EARTH_RADIUS_KM = 6371.0088

_Checked = tuple[Tensor, Tensor]


def floats(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float64)


def _exactly(function: Callable[..., Tensor]) -> Callable[..., _Checked]:
    """An int64 that has wrapped around is at least 2^64 from the same result in floats."""

    def checked(*ints: Tensor) -> _Checked:
        result = function(*ints)
        return result, ~(tf.abs(function(*map(floats, ints)) - floats(result)) < 2.0**62)

    return checked


def _int_quotient(a: Tensor, b: Tensor) -> _Checked:
    negated, wraps = _exactly(operator.neg)(a)
    is_safe = (b != 0) & (b != -1)  # the least int64 over -1 would end the process
    quotient = a // tf.where(is_safe, b, tf.ones_like(b))
    return tf.where(is_safe, quotient, negated), (b == 0) | ((b == -1) & wraps)


def _int_remainder(a: Tensor, b: Tensor) -> _Checked:
    return a % tf.where((b != 0) & (b != -1), b, tf.ones_like(b)), b == 0


def _divided(a: Tensor, b: Tensor) -> Tensor:
    """TensorFlow may turn a plain division into a product, and 49 * (1 / 49) is not 1."""
    return tf.where(b == 0, tf.constant(math.nan, tf.float64), tf.math.divide_no_nan(a, b))


def _floor_divided(a: Tensor, b: Tensor) -> Tensor:
    """As in Python, by the remainder: 1 // 0.1 is 9."""
    return tf.math.rint(_divided(a - a % b, b))


def _haversine_km(*degrees: Tensor) -> Tensor:
    lat1, lon1, lat2, lon2 = (angle * (math.pi / 180) for angle in degrees)
    across = tf.cos(lat1) * tf.cos(lat2) * tf.square(tf.sin((lon2 - lon1) / 2))
    chord = tf.square(tf.sin((lat2 - lat1) / 2)) + across
    return 2 * EARTH_RADIUS_KM * tf.asin(tf.sqrt(tf.clip_by_value(chord, 0, 1)))


def _rounded(x: Tensor, digits: Tensor | None = None) -> Tensor:
    """Halves go to the even neighbour."""
    if digits is None:
        return tf.math.rint(x)
    scale = tf.math.rint(tf.pow(tf.constant(10, tf.float64), tf.abs(digits)))
    fractions = _divided(tf.math.rint(x * scale), scale)
    return tf.where(digits >= 0, fractions, tf.math.rint(_divided(x, scale)) * scale)


def to_int(whole: Tensor) -> _Checked:
    fits = (whole >= -(2.0**63)) & (whole < 2.0**63)
    return tf.cast(tf.where(fits, whole, tf.zeros_like(whole)), tf.int64), ~fits


_ON_EITHER: dict[str, Callable[..., Tensor]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "**": operator.pow},
    "negative": operator.neg,
    "abs": abs,
    "min": lambda *x: functools.reduce(tf.minimum, x),
    "max": lambda *x: functools.reduce(tf.maximum, x),
}
ON_INTS: dict[str, Callable[..., _Checked]] = {
    **{name: _exactly(function) for name, function in _ON_EITHER.items()},
    **dict.fromkeys(("round", "floor", "ceil"), _exactly(lambda x, *_: x)),
    **{"//": _int_quotient, "%": _int_remainder},
}
ON_FLOATS: dict[str, Callable[..., Tensor]] = {
    **_ON_EITHER,
    **{"/": _divided, "//": _floor_divided, "%": operator.mod},
    **{"round": _rounded, "haversine_km": _haversine_km},
    **{
        name: functools.partial(lambda name, x: getattr(tf.math, name)(x), name)
        for name in ("floor", "ceil", "sqrt", "exp", "log", "sin", "cos")
    },
}
