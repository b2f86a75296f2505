"""Evaluates an expression's tree: on tensors for `expr`, and on Arrow columns for `where`.

An operation that can fail on ints also gives where it did. A float says so by not being finite.
"""

import abc
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import to_bool_array
from ..columns.floats import WHOLE_UP_TO
from ..schemas.expressions.tree import CONSTANT, INPUT, Node
from ..schemas.lazy import Tensor, tf
from .history.ordering import ranks
from .values import Values

_EARTH_RADIUS_KM = 6371.0088
_INEXACT, _LAST_BITS = ("**", "exp", "log", "sin", "cos"), 2e-15
"""Those whose last bits depend on the kernel, which differs within a batch."""
_COMPARISONS = {
    **{"==": "equal", "!=": "not_equal", "in": "equal"},
    **{"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
}
"""TensorFlow and Arrow give these functions the same names."""

_Result = tuple[Any, Any]
"""A value for each row, and whether it is missing."""


class _Evaluator(abc.ABC):
    """The logic, and the rules for missing values. A subclass adds its arrays' primitives."""

    def __init__(self, library: Any, nowhere: Any) -> None:
        self._library = library
        self._nowhere = nowhere
        self._results: dict[Node, _Result] = {}

    def result(self, node: Node) -> _Result:
        if node not in self._results:
            self._results[node] = self._finished(node, *self._computed(node))
        return self._results[node]

    def _computed(self, node: Node) -> _Result:
        name = node.operation
        if name in _COMPARISONS:
            gaps = (self.result(a)[1] for a in node.arguments if a.operation != CONSTANT)
            return self._compared(node), functools.reduce(operator.or_, gaps, self._nowhere)
        arguments = list(map(self.result, node.arguments))
        if name == "is_missing":
            return arguments[0][1], self._nowhere
        if name == "if":
            (test, is_unknown), chosen, other = arguments
            flat, missing = self._chosen(node, test != 0, chosen, other)
            return flat, missing | is_unknown
        if name == "coalesce":
            return functools.reduce(lambda a, b: self._chosen(node, ~a[1], a, b), arguments)
        values, fails = [flat for flat, _ in arguments], self._nowhere
        if name in ("and", "or"):
            join = self._library.minimum if name == "and" else self._library.maximum
            flat = functools.reduce(join, values)
        elif name == "not":
            flat = values[0] == 0
        else:
            flat, fails = self._primitive(node, values)
        return flat, functools.reduce(operator.or_, (gaps for _, gaps in arguments), fails)

    @abc.abstractmethod
    def _primitive(self, node: Node, values: list[Any]) -> _Result:
        """An input, a constant, or a function of these values."""

    @abc.abstractmethod
    def _compared(self, node: Node) -> Any: ...

    @abc.abstractmethod
    def _chosen(self, node: Node, test: Any, first: _Result, second: _Result) -> _Result: ...

    @abc.abstractmethod
    def _finished(self, node: Node, flat: Any, missing: Any) -> _Result: ...


class ColumnEvaluator(_Evaluator):
    """For `where`, so that reading rows needs no TensorFlow. It has no arithmetic.

    `unknown` marks the cells of each input that pass every test.
    """

    def __init__(self, inputs: Sequence[pa.Array], unknown: Sequence[np.ndarray | None]) -> None:
        super().__init__(np, np.zeros(len(inputs[0]), bool))
        self._inputs = inputs
        self._unknown = unknown

    def _primitive(self, node: Node, values: list[Any]) -> _Result:
        if node.operation == CONSTANT:
            return np.full_like(self._nowhere, node.value), self._nowhere
        column = self._inputs[node.value]
        return column, to_bool_array(column.is_null()) if column.null_count else self._nowhere

    def _compared(self, node: Node) -> np.ndarray:
        left, *others = node.arguments
        column, constants = self.result(left)[0], [other.value for other in others]
        if column.null_count == len(column):  # it may have no type
            return self._nowhere
        if others[0].base == "float":
            constants = list(map(float, constants))
            column = column if left.base == "float" else column.cast(pa.float64(), safe=False)
        typed = pa.array(constants).cast(column.type, safe=False)
        if node.operation == "in":
            return to_bool_array(pc.is_in(column, typed))
        return to_bool_array(pc.call_function(_COMPARISONS[node.operation], [column, typed[0]]))

    def _chosen(self, node: Node, test: np.ndarray, first: _Result, second: _Result) -> _Result:
        flat, missing = ((test & a) | (~test & b) for a, b in zip(first, second, strict=True))
        return flat, missing

    def _finished(self, node: Node, flat: Any, missing: np.ndarray) -> _Result:
        is_test = node.arguments and len(node.inputs) == 1
        unknown = self._unknown[min(node.inputs)] if is_test else None
        return (flat, missing) if unknown is None else (flat | unknown, missing & ~unknown)


class TensorEvaluator(_Evaluator):
    """For `expr`. Each value is an int64, a float64 or a string."""

    def __init__(self, inputs: Sequence[Values]) -> None:
        rows = inputs[0].splits[0][1:] if inputs[0].splits else inputs[0].flat
        super().__init__(tf, tf.zeros_like(rows, tf.bool))
        self._inputs = inputs

    def _primitive(self, node: Node, values: list[Tensor]) -> _Result:
        name = node.operation
        if name == CONSTANT:
            return tf.fill(tf.shape(self._nowhere), _constant(node, _dtype(node))), self._nowhere
        if name == INPUT:
            x = self._inputs[node.value]
            if x.splits:  # all that an expression takes of a list is its length
                return x.splits[0][1:] - x.splits[0][:-1], self._nowhere
            return x.flat, self._nowhere if x.missing is None else x.missing
        if name == "length":
            base = node.arguments[0].base
            unit = "BYTE" if base == "bytes" else "UTF8_CHAR"
            length = values[0] if base == "list" else tf.strings.length(values[0], unit)
            return length, self._nowhere
        if values[0].dtype == tf.string:
            return tf.strings.join(values), self._nowhere
        if node.base != "float" and all(value.dtype == tf.int64 for value in values):
            return _ON_INTS[name](*values)
        result = _ON_FLOATS[name](*map(_floats, values))
        if _is_inexact(node):
            result = _without_noise(result)
        return (result, self._nowhere) if node.base == "float" else _to_int(result)

    def _compared(self, node: Node) -> Tensor:
        compare, (left, *others) = getattr(tf, _COMPARISONS[node.operation]), node.arguments
        sides = [(self._side(left, other), self._side(other, left)) for other in others]
        if node.operation[0] in "<>" and sides[0][0].dtype == tf.string:  # in the where of events
            both = ranks(tf.concat([sides[0][0], sides[0][1][None]], 0))
            return compare(both[:-1], both[-1])
        return functools.reduce(operator.or_, (compare(*pair) for pair in sides), self._nowhere)

    def _side(self, own: Node, other: Node) -> Tensor:
        dtype = tf.float64 if other.base == "float" else _dtype(own)
        if own.operation == CONSTANT:
            return _constant(own, dtype)
        flat = tf.cast(self.result(own)[0], dtype)
        is_rounded = own.base == "float" and any(self._inputs[n].rounded for n in own.inputs)
        if other.operation != CONSTANT or not is_rounded or abs(other.value) >= WHOLE_UP_TO:
            return flat
        # A preprocessing_fn gives 0.1 as the float32 0.10000000149, which is not above 0.1.
        as_read = tf.constant(np.float32(other.value), dtype)
        return tf.where(flat == as_read, _constant(other, dtype), flat)

    def _chosen(self, node: Node, test: Tensor, first: _Result, second: _Result) -> _Result:
        flat = tf.where(test, tf.cast(first[0], _dtype(node)), tf.cast(second[0], _dtype(node)))
        return flat, tf.where(test, first[1], second[1])

    def _finished(self, node: Node, flat: Tensor, missing: Tensor) -> _Result:
        """What is missing is 0 or "". That also keeps TensorFlow from reordering the arithmetic."""
        flat = tf.cast(flat, _dtype(node))
        if flat.dtype == tf.float64:
            missing |= ~tf.math.is_finite(flat)
        return tf.where(missing, tf.zeros_like(flat), flat), missing


def _dtype(node: Node) -> Any:
    return {"float": tf.float64, "string": tf.string, "bytes": tf.string}.get(node.base, tf.int64)


def _constant(node: Node, dtype: Any) -> Tensor:
    return tf.constant(int(node.value) if node.base == "bool" else node.value, dtype)


def _floats(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float64)


def _exactly(function: Callable[..., Tensor]) -> Callable[..., _Result]:
    """An int64 that has wrapped around is at least 2^64 from the same result in floats."""

    def checked(*ints: Tensor) -> _Result:
        result = function(*ints)
        return result, ~(tf.abs(function(*map(_floats, ints)) - _floats(result)) < 2.0**62)

    return checked


def _int_quotient(a: Tensor, b: Tensor) -> _Result:
    negated, wraps = _exactly(operator.neg)(a)
    is_safe = (b != 0) & (b != -1)  # the least int64 over -1 would end the process
    quotient = a // tf.where(is_safe, b, tf.ones_like(b))
    return tf.where(is_safe, quotient, negated), (b == 0) | ((b == -1) & wraps)


def _int_remainder(a: Tensor, b: Tensor) -> _Result:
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
    return 2 * _EARTH_RADIUS_KM * tf.asin(tf.sqrt(tf.clip_by_value(chord, 0, 1)))


def _rounded(x: Tensor, digits: Tensor | None = None) -> Tensor:
    """Halves go to the even neighbour."""
    if digits is None:
        return tf.math.rint(x)
    scale = tf.math.rint(tf.pow(tf.constant(10, tf.float64), tf.abs(digits)))
    fractions = _divided(tf.math.rint(x * scale), scale)
    return tf.where(digits >= 0, fractions, tf.math.rint(_divided(x, scale)) * scale)


def _is_inexact(node: Node) -> bool:
    return node.operation in _INEXACT or any(map(_is_inexact, node.arguments))


def _without_noise(x: Tensor) -> Tensor:
    """So 27 ** (1 / 3) is 3 in every batch and runtime, as `floor` or `>=` would show."""
    short = _floats(tf.cast(x, tf.float32))
    return tf.where(tf.abs(x - short) <= tf.abs(x) * _LAST_BITS, short, x)


def _to_int(whole: Tensor) -> _Result:
    fits = (whole >= -(2.0**63)) & (whole < 2.0**63)
    return tf.cast(tf.where(fits, whole, tf.zeros_like(whole)), tf.int64), ~fits


_ON_EITHER: dict[str, Callable[..., Tensor]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "**": operator.pow},
    "negative": operator.neg,
    "abs": abs,
    "min": lambda *x: functools.reduce(tf.minimum, x),
    "max": lambda *x: functools.reduce(tf.maximum, x),
}
_ON_INTS: dict[str, Callable[..., _Result]] = {
    **{name: _exactly(function) for name, function in _ON_EITHER.items()},
    **dict.fromkeys(("round", "floor", "ceil"), _exactly(lambda x, *_: x)),
    **{"//": _int_quotient, "%": _int_remainder},
}
_ON_FLOATS: dict[str, Callable[..., Tensor]] = {
    **_ON_EITHER,
    **{"/": _divided, "//": _floor_divided, "%": operator.mod},
    **{"round": _rounded, "haversine_km": _haversine_km},
    **{
        name: functools.partial(lambda name, x: getattr(tf.math, name)(x), name)
        for name in ("floor", "ceil", "sqrt", "exp", "log", "sin", "cos")
    },
}
