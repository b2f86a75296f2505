"""What the tensors of a traced function depend on. It knows only TensorFlow's graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..lazy import Tensor, tf

_VALUES_INPUT = {"Identity": 0, "Reshape": 0, "Squeeze": 0, "ExpandDims": 0, "SparseToDense": 2}
"""Ops that only move values, and the input that has them."""


def components(value: Any) -> list[Tensor]:
    return tf.nest.flatten(value, expand_composites=True)


class Dependencies:
    """By op, the raw columns that it is computed from."""

    def __init__(self, graph: Any, inputs: Mapping[str, Any]) -> None:
        self._names = list(inputs)
        self._masks = {
            tensor.op: 1 << position
            for position, value in enumerate(inputs.values())
            for tensor in components(value)
        }
        for op in graph.get_operations():  # inputs come before the ops that use them
            mask = self._masks.get(op, 0)
            for tensor in op.inputs:
                mask |= self._masks[tensor.op]
            self._masks[op] = mask

    def columns(self, value: Any) -> tuple[str, ...]:
        """For a tensor of any kind, or a list of them."""
        mask = 0
        for tensor in components(value):
            mask |= self._masks[tensor.op]
        return tuple(name for position, name in enumerate(self._names) if mask >> position & 1)


def parents(op: Any) -> list[Any]:
    """The ops that must run before it."""
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def ancestors(tensors: Iterable[Tensor], scope: str = "") -> Iterator[Any]:
    """The ops that these need, nearest first. It goes no further than the name scope does."""
    found = dict.fromkeys(tensor.op for tensor in tensors)
    pending = list(found)
    for op in pending:
        if op.name.startswith(scope):
            yield op
            pending += (
                new := [other for other in dict.fromkeys(parents(op)) if other not in found]
            )
            found |= dict.fromkeys(new)


def before_rounding(tensor: Tensor) -> list[Tensor]:
    """The ints that these are, or that they were cast from to float32; if there are any."""
    while tensor.op.type in _VALUES_INPUT:
        tensor = tensor.op.inputs[_VALUES_INPUT[tensor.op.type]]
    if tensor.op.type == "Cast" and tensor.dtype == tf.float32:
        tensor = tensor.op.inputs[0]
    return [tensor] if tensor.dtype.is_integer else []
