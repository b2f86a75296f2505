"""An expression whose types are checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..value_type import ValueType

INPUT, CONSTANT = "input", "constant"


@dataclass(frozen=True, eq=False)
class Node:
    operation: str
    """INPUT, CONSTANT, an operator such as "+" or "if", or a function's name."""
    base: str
    """A column's base type, or "list" or "vector"."""
    arguments: tuple[Node, ...] = ()
    value: Any = None
    """A constant's value, or an input's position."""
    inputs: frozenset[int] = frozenset()
    optional_inputs: frozenset[int] = frozenset()
    """It is missing only if one of these is, or if arithmetic fails."""
    depth: int = 1

    @classmethod
    def of_input(cls, position: int, kind: ValueType) -> Node:
        base = "list" if kind.depth else "vector" if kind.vector else kind.base
        own = frozenset([position])
        return cls(INPUT, base, (), position, own, own if kind.optional else frozenset())

    @classmethod
    def of(cls, operation: str, base: str, arguments: Sequence[Node]) -> Node:
        inputs = frozenset[int]().union(*(argument.inputs for argument in arguments))
        depth = 1 + max(argument.depth for argument in arguments)
        optional = _optional_inputs(operation, arguments)
        return cls(operation, base, tuple(arguments), None, inputs, optional, depth)

    @property
    def type(self) -> ValueType:
        return ValueType(self.base, bool(self.optional_inputs), ids=self.base == "bool")

    def present_if(self, outcome: bool) -> frozenset[int]:
        """The inputs that are known to be there when this condition has this outcome."""
        if self.operation == "not":
            return self.arguments[0].present_if(not outcome)
        if self.operation == ("and" if outcome else "or"):
            return frozenset[int]().union(*(part.present_if(outcome) for part in self.arguments))
        if self.operation == "is_missing" and not outcome:
            return self.arguments[0].inputs if self.arguments[0].depth == 1 else frozenset()
        return frozenset()


def _optional_inputs(operation: str, arguments: Sequence[Node]) -> frozenset[int]:
    each = [argument.optional_inputs for argument in arguments]
    if operation == "is_missing":
        return frozenset()
    if operation == "coalesce":
        return each[-1] if all(each) else frozenset()
    if operation == "if":
        test = arguments[0]
        return each[0] | (each[1] - test.present_if(True)) | (each[2] - test.present_if(False))
    return frozenset[int]().union(*each)
