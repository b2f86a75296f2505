"""The tree of an `expr` or a `where`, and the types that each operation takes and gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import counted, quoted
from ..value_type import ValueType

INPUT, CONSTANT = "input", "constant"
FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(("abs", "floor", "ceil", "sqrt", "exp", "log", "sin", "cos"), (1, 1)),
    **dict.fromkeys(("length", "is_missing"), (1, 1)),
    **dict.fromkeys(("min", "max", "coalesce"), (2, math.inf)),
    "round": (1, 2),
    "haversine_km": (4, 4),
}
"""With the least and the most arguments of each."""
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
DATE_IN_QUOTES = 'Put a date in quotes, as in "2025-01-31".'

_NUMBERS = ("int", "bool", "float")
_AMOUNTS = (*_NUMBERS, "timestamp")
_TEXTS = ("string", "bytes")
_MOST_DIGITS = 15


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

    @property
    def operations(self) -> set[str]:
        """Its own, and those of all that it is computed from."""
        seen, pending = set(), [self]
        while pending:
            seen.add(node := pending.pop())
            pending += [argument for argument in node.arguments if argument not in seen]
        return {node.operation for node in seen}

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


class Mismatch(Exception):
    """`position` is that of the argument at fault, if one is."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


def check_count(function: str, given: int) -> None:
    least, most = FUNCTIONS[function]
    if not least <= given <= most:
        wanted = counted(least, "argument") if least == most else f"{least} or more arguments"
        wanted = f"{least} or {most} arguments" if least < most < math.inf else wanted
        raise Mismatch(f"{function} takes {wanted}, and has {given}. Fix the call.")


def result_base(operation: str, arguments: Sequence[Node]) -> str:
    bases = [argument.base for argument in arguments]
    name = operation if operation in FUNCTIONS else quoted(operation.replace("negative", "-"))
    if operation in ("and", "or", "not", "if"):
        conditions = bases[:1] if operation == "if" else bases
        _need(name, conditions, ("bool",), "true or false", "Compare it, as in x > 0.")
        return _common(name, bases[1:], first=1) if operation == "if" else "bool"
    if operation == "length":
        _need(name, bases, (*_TEXTS, "list"), "text or a list", "Give it a string or a list.")
        return "int"
    if operation in ("coalesce", "is_missing"):
        common = _common(name, bases)
        return common if operation == "coalesce" else "bool"
    if operation in (*COMPARISONS, "in") and "timestamp" in bases:
        for position, given in enumerate(arguments):
            if given.base in _NUMBERS and not given.inputs:  # such as 2025, or 1/31/2025
                raise Mismatch(f"this is a number, and not a time. {DATE_IN_QUOTES}", position)
    if operation in ("==", "!=", "in"):
        _common(name, bases)
        if empty := [n for n, argument in enumerate(arguments) if argument.value == ""]:
            raise Mismatch("an empty string is missing. Test for it with is_missing(x).", empty[0])
        return "bool"
    if operation == "+" and all(base in _TEXTS for base in bases):
        return _common(name, bases)
    takes_times = operation in (*COMPARISONS, "+", "-", "/", "//", "%", "min", "max")
    fix = "Give it a number; for text that holds one, declare the column as float in schema."
    fix += " To join the two, declare both as string." if operation == "+" else ""
    _need(name, bases, _AMOUNTS if takes_times else _NUMBERS, "a number", fix)
    return _arithmetic(operation, arguments, bases)


def _arithmetic(operation: str, arguments: Sequence[Node], bases: list[str]) -> str:
    number = "float" if "float" in bases else "int"
    if operation in COMPARISONS:
        return "bool"
    if operation in ("min", "max"):
        return _common(operation, bases)
    if operation in ("+", "-") and "timestamp" in bases:
        return _of_times(operation, bases)
    if operation == "round" and len(arguments) == 2:
        digits = arguments[1]
        if digits.operation != CONSTANT or digits.base != "int" or abs(digits.value) > _MOST_DIGITS:
            raise Mismatch(f"round takes up to {_MOST_DIGITS} digits. Write round(x, 2).", 1)
        return number if digits.value >= 0 else "float"
    if operation in ("round", "floor", "ceil"):
        return "int"
    if operation == "**":  # an int's negative power is a fraction
        return number if arguments[1].operation == CONSTANT and arguments[1].value >= 0 else "float"
    return number if operation in ("+", "-", "*", "//", "%", "negative", "abs") else "float"


def _of_times(operation: str, bases: list[str]) -> str:
    if bases == ["timestamp"] * 2:
        if operation == "+":
            raise Mismatch("two timestamps can't be added. Subtract them, or add seconds.", 1)
        return "int"
    if "float" in bases:
        message = "a timestamp moves by whole seconds, but this is a float. Put round() around it."
        raise Mismatch(message, bases.index("float"))
    return "int" if operation == "-" and bases[1] == "timestamp" else "timestamp"


def _need(name: str, bases: Sequence[str], allowed: Sequence[str], what: str, fix: str) -> None:
    for position, base in enumerate(bases):
        if base not in allowed:
            fix = "Take its length(), or use ops on it." if base == "list" else fix
            message = f"{name} needs {what}, but this is {_with_article(base)}. {fix}"
            raise Mismatch(message, position)


def _common(name: str, bases: Sequence[str], first: int = 0) -> str:
    """The type that holds them all. `first` is the position of the first of them."""
    for position, base in enumerate(bases, first):
        if base not in (*_AMOUNTS, *_TEXTS):
            fix = "Take its length(), or use ops on it." if base == "list" else "Use ops on it."
            message = f"{name} needs a single value, but this is {_with_article(base)}. {fix}"
            raise Mismatch(message, position)
        if (base in _TEXTS) != (bases[0] in _TEXTS):
            problem = f"{name} can't mix {_with_article(bases[0])} with {_with_article(base)}"
            raise Mismatch(f"{problem}. Give it values of one kind.", position)
    return next(b for b in ("bytes", "string", "float", "timestamp", "int", "bool") if b in bases)


def _with_article(base: str) -> str:
    return ValueType(base).with_article()
