"""What the tensors of a traced function depend on. It knows only TensorFlow's graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..lazy import Tensor, tf
from ..traced import columns_by_op

_VALUES_INPUT = {"Identity": 0, "Reshape": 0, "Squeeze": 0, "ExpandDims": 0, "SparseToDense": 2}
"""Ops that only move values, and the input that has them."""


def components(value: Any) -> list[Tensor]:
    return tf.nest.flatten(value, expand_composites=True)


class Dependencies:
    """By op, the raw columns that it is computed from."""

    def __init__(self, graph: Any, inputs: Mapping[str, Any]) -> None:
        self._names = list(inputs)
        owners = {tensor.op: name for name, value in inputs.items() for tensor in components(value)}
        self._by_op = columns_by_op(graph, owners)

    def columns(self, value: Any) -> tuple[str, ...]:
        """For a tensor of any kind, or a list of them. They come in the order of the inputs."""
        found = {name for tensor in components(value) for name in self._by_op[tensor.op]}
        return tuple(name for name in self._names if name in found)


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
