"""Where a feature's values come from, if not from a column: `expr`, or the preprocessing_fn."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...schemas.errors import printable, shortened
from ...schemas.expressions.tree import CONSTANT, INPUT, Node
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Op
from ..fitted import Fitted
from ..values import Values
from .common.arithmetic import ON_FLOATS, ON_INTS, floats, to_int

_COMPARISONS = {
    **{"==": operator.eq, "!=": operator.ne, "in": operator.eq},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_SHOWN_CHARACTERS = 200

_Result = tuple[Tensor, Tensor]
"""A value for each row, and whether it is missing."""


@dataclass(frozen=True)
class _Origin(Op):
    makes_ids = "codes"
    replaces_values = True
    is_for_chains = False

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return values


@dataclass(frozen=True)
class FunctionOutput(_Origin):
    """Marks where an output of the preprocessing_fn enters a chain."""

    name = "preprocessing_fn"
    output: str

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return x


@dataclass(frozen=True)
class Expr(_Origin):
    """A missing input, a float that is not finite, or an int that overflows gives missing."""

    name = "expr"
    missing_becomes = "value"
    text: str
    tree: Node | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text}

    def describe_options(self, options: Mapping[str, Any]) -> str:
        return printable(shortened(" ".join(self.text.split()), _SHOWN_CHARACTERS))

    def rejects_missing_labels(self) -> bool:
        return True

    def apply(self, x: Values, fitted: Fitted) -> Values:
        assert self.tree is not None
        flat, missing = _Evaluator([x, *x.other_inputs]).result(self.tree)
        if flat.dtype == tf.string:
            missing |= flat == ""
        return Values(flat, missing, cardinality=2 if self.tree.base == "bool" else None)


class _Evaluator:
    def __init__(self, inputs: Sequence[Values]) -> None:
        first = inputs[0]
        self._inputs = inputs
        self._nowhere = tf.zeros_like(first.splits[0][1:] if first.splits else first.flat, tf.bool)
        self._results: dict[Node, _Result] = {}

    def result(self, node: Node) -> _Result:
        """What is missing is 0 or "". That also keeps TensorFlow from reordering the arithmetic."""
        if node not in self._results:
            flat, missing = self._computed(node)
            flat = tf.cast(flat, _dtype(node))
            if flat.dtype == tf.float64:
                missing |= ~tf.math.is_finite(flat)
            self._results[node] = tf.where(missing, tf.zeros_like(flat), flat), missing
        return self._results[node]

    def _computed(self, node: Node) -> _Result:
        name = node.operation
        if name == CONSTANT:
            flat = tf.fill(tf.shape(self._nowhere), _constant(node, _dtype(node)))
            return flat, self._nowhere
        if name == INPUT:
            x = self._inputs[node.value]
            if x.splits:  # all that an expression takes of a list is its length
                return x.splits[0][1:] - x.splits[0][:-1], self._nowhere
            return x.flat, self._nowhere if x.missing is None else x.missing
        if name in _COMPARISONS:
            return self._compared(node)
        arguments = list(map(self.result, node.arguments))
        if name == "is_missing":
            return arguments[0][1], self._nowhere
        if name == "if":
            (test, is_unknown), chosen, other = arguments
            flat, missing = _chosen(test != 0, chosen, other, _dtype(node))
            return flat, missing | is_unknown
        if name == "coalesce":
            return functools.reduce(lambda a, b: _chosen(~a[1], a, b, _dtype(node)), arguments)
        flat, fails = self._of_values(node, [flat for flat, _ in arguments])
        return flat, functools.reduce(operator.or_, (gaps for _, gaps in arguments), fails)

    def _of_values(self, node: Node, values: list[Tensor]) -> _Result:
        name, first = node.operation, node.arguments[0].base
        if name in ("and", "or"):
            return ON_FLOATS["min" if name == "and" else "max"](*values), self._nowhere
        if name == "not":
            return values[0] == 0, self._nowhere
        if name == "length":
            unit = "BYTE" if first == "bytes" else "UTF8_CHAR"
            length = values[0] if first == "list" else tf.strings.length(values[0], unit)
            return length, self._nowhere
        if values[0].dtype == tf.string:
            return tf.strings.join(values), self._nowhere
        if node.base != "float" and all(value.dtype == tf.int64 for value in values):
            return ON_INTS[name](*values)
        result = ON_FLOATS[name](*map(floats, values))
        return (result, self._nowhere) if node.base == "float" else to_int(result)

    def _compared(self, node: Node) -> _Result:
        compare, (left, *others) = _COMPARISONS[node.operation], node.arguments
        tests = (compare(*self._comparable(left, other)) for other in others)
        gaps = (self.result(a)[1] for a in node.arguments if a.operation != CONSTANT)
        missing = functools.reduce(operator.or_, gaps, self._nowhere)
        return functools.reduce(operator.or_, tests, self._nowhere), missing

    def _comparable(self, left: Node, right: Node) -> tuple[Tensor, Tensor]:
        dtype = tf.float64 if "float" in (left.base, right.base) else _dtype(left)

        def side(own: Node, other: Node) -> Tensor:
            if own.operation == CONSTANT:
                return _constant(own, dtype)
            flat = tf.cast(self.result(own)[0], dtype)
            if other.operation != CONSTANT or own.base != "float" or abs(other.value) >= 2**24:
                return flat
            # A column holds 0.1 as the float32 0.10000000149, which is not above 0.1.
            as_read = tf.constant(np.float32(other.value), dtype)
            return tf.where(flat == as_read, _constant(other, dtype), flat)

        return side(left, right), side(right, left)


def _dtype(node: Node) -> Any:
    return {"float": tf.float64, "string": tf.string, "bytes": tf.string}.get(node.base, tf.int64)


def _constant(node: Node, dtype: Any) -> Tensor:
    return tf.constant(int(node.value) if node.base == "bool" else node.value, dtype)


def _chosen(test: Tensor, first: _Result, second: _Result, dtype: Any) -> _Result:
    flat = tf.where(test, tf.cast(first[0], dtype), tf.cast(second[0], dtype))
    return flat, tf.where(test, first[1], second[1])
