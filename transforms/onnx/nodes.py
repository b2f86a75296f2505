"""A TensorFlow graph as plain values, in which equal computations are one node."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .builder import STRING

_ON_NUMBERS = """
    Abs Add AddV2 Asin Cast Ceil Cos DivNoNan Equal Exp Expm1 Floor FloorDiv FloorMod Greater
    GreaterEqual IsFinite IsNan Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum
    Minimum Mul Neg NotEqual Pow RealDiv Rint Round SelectV2 Sign Sin Sqrt Square Sub
"""
_OURS = "Filled Find Fingerprint Succeeds"
_ON_TEXT = """
    AsString StaticRegexFullMatch StaticRegexReplace StringJoin StringLength StringLower
    StringStrip StringToNumber Substr
"""
ELEMENTWISE = {*_ON_NUMBERS.split(), *_ON_TEXT.split(), *_OURS.split()}
"""Each computes a value from those at its own place."""
_TABLE_AT = {"GatherV2": 0, "Count": 1, "Take": 1}
"""These do too, with a table for one of their inputs."""
_INNER = ("then", "otherwise", "test", "body")
"""The attributes in which an If or a While has nodes."""
Shape = tuple[int | None, ...] | None


@dataclass(frozen=True, eq=False)
class Node:
    """One tensor. For an op with several outputs, all of them: an Item then picks one."""

    op: str
    inputs: tuple[Node, ...]
    dtype: np.dtype
    shape: Shape
    attrs: Mapping[str, Any] = field(default_factory=dict)
    value: np.ndarray | None = None
    number: int = field(default_factory=itertools.count().__next__)
    """Higher than those of its inputs."""
    is_column: bool = False
    """Whether it is known to be a vector with a value for each row."""

    def __getitem__(self, attribute: str) -> Any:
        return self.attrs[attribute]

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_scalar(self) -> bool:
        return self.value is not None and not self.value.ndim

    def holds(self, value: Any) -> bool:
        return self.value is not None and self.value.tolist() == value

    @functools.cached_property
    def kind(self) -> tuple[Any, ...]:
        """What it does to its inputs."""
        return self.op, self.dtype, repr(sorted(self.attrs.items()))

    def __repr__(self) -> str:
        return f"{self.op}#{self.number}"


class Nodes:
    """Makes each distinct node once."""

    def __init__(self) -> None:
        self._made: dict[Any, Node] = {}

    def constant(self, value: Any, dtype: Any = None) -> Node:
        array = np.asarray(value, STRING if isinstance(value, bytes) else dtype)
        data = tuple(array.flat) if array.dtype == STRING else array.tobytes()
        node = Node("Const", (), array.dtype, array.shape, value=array)
        return self._made.setdefault((array.dtype, array.shape, data), node)

    def make(
        self, op: str, inputs: Iterable[Node], dtype: Any, shape: Shape, /, **attrs: Any
    ) -> Node:
        inputs = tuple(inputs)
        if op in _TABLE_AT:
            table, varying = inputs[_TABLE_AT[op]], [inputs[1 - _TABLE_AT[op]]]
            varying = varying if table.rank == 1 else []
        else:
            varying = [x for x in inputs if not x.is_scalar] if op in ELEMENTWISE else []
        is_column = bool(varying) and all(x.is_column for x in varying)
        shape = (None,) if is_column else shape
        node = Node(op, inputs, np.dtype(dtype), shape, attrs, is_column=is_column)
        return self._made.setdefault((node.kind, inputs), node)


def reached(starts: Iterable[Node], known: Container[Node] = (), deep: bool = False) -> list[Node]:
    """These nodes and all that they need, inputs first. With `deep`, inside Ifs and Whiles too."""
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found and node not in known:
            found.add(node)
            pending += node.inputs
            if deep:
                pending += (x for part in _INNER for x in node.attrs.get(part, ()))
    return sorted(found, key=lambda node: node.number)
