"""Writes an ONNX graph as Python: `op("Add", a, 1)`, operators on tensors, `cond` and `loop`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

STRING, BOOL, INT32, INT64, UINT32, UINT64, FLOAT32 = map(
    np.dtype, ("O", "bool", "int32", "int64", "uint32", "uint64", "float32")
)
OPSET, IR_VERSION = 21, 10
BUILT_INTO_RUNTIME = "com.microsoft"
END = 2**62
_GIVE = dict.fromkeys(("Shape", "Size", "NonZero", "ArgMax", "ArgMin"), INT64) | dict.fromkeys(
    ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "RegexFullMatch", "IsNaN"), BOOL
)
_SMALL = 64
"""A constant of this many values is copied into each branch that uses it."""


def _operator(name: str, swaps: bool = False, **attributes: Any) -> Callable[..., Tensor]:
    def apply(self: Tensor, other: Any) -> Tensor:
        own = {"AddO": "StringConcat", "BitwiseAndb": "And", "BitwiseOrb": "Or"}
        operands = self, constant(other, self.dtype)
        chosen = own.get(name + self.dtype.kind, name)
        return op(chosen, *operands[:: -1 if swaps else 1], **attributes)

    return apply


@dataclass(eq=False)
class Tensor:
    dtype: np.dtype
    name: str = ""
    value: np.ndarray | None = None
    """If it is a constant."""
    __array_ufunc__ = None

    equals = _operator("Equal")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __add__, __radd__ = _operator("Add"), _operator("Add", swaps=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swaps=True)
    __mul__, __truediv__, __mod__ = _operator("Mul"), _operator("Div"), _operator("Mod")
    __and__, __or__ = _operator("BitwiseAnd"), _operator("BitwiseOr")
    __xor__ = _operator("BitwiseXor")
    __lshift__ = _operator("BitShift", direction="LEFT")
    __rshift__ = _operator("BitShift", direction="RIGHT")

    def __invert__(self) -> Tensor:
        return op("Not", self)

    def __getitem__(self, which: Any) -> Tensor:
        """Along the first axis, by a slice or by indexes."""
        if not isinstance(which, slice):
            return op("Gather", self, which)
        start, stop = which.start or 0, END if which.stop is None else which.stop
        return op("Slice", self, vector(start), vector(stop), [0], [which.step or 1])

    def to(self, dtype: Any) -> Tensor:
        if self.dtype == dtype:
            return self
        if self.value is not None and self.dtype.kind == np.dtype(dtype).kind == "i":
            return constant(self.value.astype(dtype))
        return op("Cast", self, to=type_code(dtype), dtype=dtype)

    def flat(self) -> Tensor:
        return op("Reshape", self, [-1]) if self.value is None else constant(self.value.ravel())

    def column(self) -> Tensor:
        return op("Unsqueeze", self, [-1])

    def shape(self) -> Tensor:
        return op("Shape", self)

    def dim(self, axis: int = 0) -> Tensor:
        return self.shape()[axis]

    def reshaped(self, shape: Any) -> Tensor:
        return op("Reshape", self, shape, allowzero=1)


@dataclass
class _Scope:
    """The graph, or a branch or a loop's body in it."""

    numbers: Iterator[int]
    outer: _Scope | None = None
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[Any, onnx.TensorProto] = field(default_factory=dict)

    def new(self, dtype: Any) -> Tensor:
        return Tensor(np.dtype(dtype), f"${next(self.numbers)}")

    def name_of(self, tensor: Tensor) -> str:
        if (value := tensor.value) is None:
            return tensor.name
        if value.size > _SMALL and self.outer:
            return self.outer.name_of(tensor)
        is_small = value.size <= _SMALL
        key = (value.dtype, value.shape, repr(value.tolist())) if is_small else tensor
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(value, self.new(value.dtype).name)
        return self.constants[key].name

    def graph(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.GraphProto:
        """Without what no output needs."""
        nodes, needed = [], {output.name for output in outputs}
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(_read_by(node))
        constants = [each for each in self.constants.values() if each.name in needed]
        return helper.make_graph(nodes[::-1], "skewless", inputs, outputs, constants)


_scope: ContextVar[_Scope] = ContextVar("scope")


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for inner in (inner for attribute in node.attribute for inner in attribute.g.node):
        yield from _read_by(inner)


def type_code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def constant(value: Any, dtype: Any = None) -> Tensor:
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value, STRING if isinstance(value, str | bytes) else dtype)
    return Tensor(array.dtype, value=array)


def ops(name: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any) -> list[Tensor]:
    """A node with an output of each of these types."""
    scope = _scope.get()
    names, outputs = [scope.name_of(constant(x)) for x in inputs], list(map(scope.new, dtypes))
    scope.nodes.append(helper.make_node(name, names, [x.name for x in outputs], **attributes))
    return outputs


def op(name: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Tensor:
    dtype = _GIVE.get(name, constant(inputs[0]).dtype) if dtype is None else dtype
    return ops(name, inputs, [dtype], **attributes)[0]


def concat(*parts: Any, axis: int = 0) -> Tensor:
    dtype = next((part.dtype for part in parts if isinstance(part, Tensor)), None)
    tensors = [constant(part, dtype) for part in parts]
    return op("Concat", *tensors, axis=axis) if len(parts) > 1 else tensors[0]


def vector(*scalars: Any) -> Tensor:
    return concat(*(constant(scalar).flat() for scalar in scalars))


def filled(shape: Any, value: Any, dtype: Any = None) -> Tensor:
    return op("Expand", constant(value, dtype), shape)


@contextmanager
def _entered(scope: _Scope) -> Iterator[_Scope]:
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


def _subgraph(
    body: Callable[..., Sequence[Any]], inputs: Sequence[Tensor] = (), typed: int = 0
) -> tuple[onnx.GraphProto, list[np.dtype]]:
    """The first `typed` inputs are scalars. The other types are inferred."""
    with _entered(_Scope(_scope.get().numbers, _scope.get())) as scope:
        outputs = [op("Identity", result) for result in body(*inputs)]
    taken = [helper.make_tensor_value_info(x.name, type_code(x.dtype), []) for x in inputs[:typed]]
    taken += [helper.make_empty_tensor_value_info(x.name) for x in inputs[typed:]]
    given = [helper.make_empty_tensor_value_info(x.name) for x in outputs]
    return scope.graph(taken, given), [x.dtype for x in outputs]


def cond(
    test: Tensor, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]
) -> list[Tensor]:
    (first, dtypes), (second, _) = _subgraph(then), _subgraph(otherwise)
    return ops("If", [test], dtypes, then_branch=first, else_branch=second)


def loop(goes: Any, state: Sequence[Tensor], body: Callable[..., Sequence[Any]]) -> list[Tensor]:
    """`body(step, *state)` gives whether to go on, and the next state."""
    dtypes = [x.dtype for x in state]
    inputs = list(map(_scope.get().new, [INT64, BOOL, *dtypes]))
    graph, _ = _subgraph(lambda step, _, *own: body(step, *own), inputs, typed=2)
    return ops("Loop", [END, goes, *state], dtypes, body=graph)


Shape = Sequence[int | str | None] | None


def build(
    inputs: Mapping[str, tuple[np.dtype, Shape]],
    body: Callable[[dict[str, Tensor]], Mapping[str, tuple[Tensor, Shape]]],
) -> onnx.ModelProto:
    """`body` gives each output, with its shape."""
    with _entered(_Scope(itertools.count())) as scope:
        outputs = body({name: Tensor(dtype, name) for name, (dtype, _) in inputs.items()})
    for name, (tensor, _) in outputs.items():
        scope.nodes.append(helper.make_node("Identity", [scope.name_of(tensor)], [name]))
    graph = scope.graph(
        [helper.make_tensor_value_info(n, type_code(t), shape) for n, (t, shape) in inputs.items()],
        [helper.make_tensor_value_info(n, type_code(x.dtype), s) for n, (x, s) in outputs.items()],
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(BUILT_INTO_RUNTIME, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


class NoRule(Exception):
    """Its text says what ONNX lacks, as in "the op Unique"."""
