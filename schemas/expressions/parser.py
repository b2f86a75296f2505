"""From an expression's text to its typed tree. Whatever is not taken here is refused."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..errors import InvalidSetting, quoted, suggestion
from ..graph import Step
from ..settings import epoch_seconds
from .signatures import FUNCTIONS, Mismatch, check_count, result_base
from .syntax import Text
from .tree import CONSTANT, Node

MAX_DEPTH = 100

Among = Literal["col", "feature"] | None
Resolve = Callable[[str, Among], Step]
"""Raises InvalidSetting for a name that it doesn't know."""

_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//"},
    **{ast.Mod: "%", ast.Pow: "**", ast.And: "and", ast.Or: "or"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
_INSTEAD: dict[type, str] = {
    ast.BitAnd: "Write `and`.",
    ast.BitOr: "Write `or`.",
    ast.Invert: "Write `not`.",
    ast.BitXor: "For a power, write **.",
    ast.Is: "Write ==, or is_missing(x).",
    ast.IsNot: "Write !=, or not is_missing(x).",
}
_FOR_FUNCTIONS = {
    "int": "Write floor(x) or round(x).",
    "float": "Remove it: / always gives a float.",
    "pow": "Write x ** y.",
    "log1p": "Write log(1 + x).",
    "log2": "Write log(x) / log(2).",
    "log10": "Write log(x) / log(10).",
}
"""The function with the nearest name would give something else."""
_TAKEN = f"It takes arithmetic, comparisons, and, or, not, if, in, and {', '.join(FUNCTIONS)}."
_BASES: dict[type, str] = {bool: "bool", int: "int", float: "float", str: "string"}


@dataclass(frozen=True)
class Expression:
    tree: Node
    inputs: tuple[Step, ...]


def parse_expression(text: str, resolve: Resolve) -> Expression:
    """Raises InvalidSetting, with the place in the text."""
    source = Text(text)
    parser, syntax = _Parser(source, resolve), source.parsed()
    tree = parser.node(syntax)
    if not parser.inputs:
        raise source.error(syntax, "it is the same in every row. Use a column in it.")
    return Expression(tree, tuple(parser.inputs))


class _Parser:
    def __init__(self, text: Text, resolve: Resolve) -> None:
        self._text, self._resolve = text, resolve
        self._depth = 0
        self.inputs: list[Step] = []

    def node(self, part: ast.expr) -> Node:
        self._depth += 1
        node = self._node(part) if self._depth <= MAX_DEPTH else None
        self._depth -= 1
        if node is None or node.depth > MAX_DEPTH:
            fix = "Divide it into several features."
            raise self._text.error(part, f"it has operations over {MAX_DEPTH} deep. {fix}")
        return node

    def _node(self, part: ast.expr) -> Node:
        match part:
            case ast.Constant(value):
                return self._constant(part, value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return self._constant(part, -value)
            case ast.Name() | ast.Attribute() if _is_name(part):
                name = ".".join(word.strip() for word in self._text.of(part).split("."))
                return self._input(part, name, None)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                signed = self._applied("negative", part, [operand])
                return signed if isinstance(sign, ast.USub) else signed.arguments[0]
            case ast.UnaryOp(ast.Not(), operand):
                return self._applied("not", part, [operand])
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], part, [left, right])
            case ast.BoolOp(operator, operands):
                checked = self._applied(_OPERATORS[type(operator)], part, operands)
                return functools.reduce(
                    functools.partial(_joined, checked.operation), checked.arguments
                )
            case ast.IfExp(test, chosen, other):
                return self._applied("if", part, [test, chosen, other])
            case ast.Compare(left, operators, others):
                pairs = zip(operators, [left, *others], others, strict=False)
                tests = [self._comparison(*pair) for pair in pairs]
                return tests[0] if len(tests) == 1 else Node.of("and", "bool", tests)
            case ast.Call(ast.Name(function), arguments, []):
                return self._call(part, function, arguments)
        raise self._refusal(part, getattr(part, "op", None))

    def _refusal(self, part: ast.expr, operator: object) -> InvalidSetting:
        fix = _INSTEAD.get(type(operator), _TAKEN)
        return self._text.error(part, f"expr doesn't take this part of Python. {fix}")

    def _constant(self, part: ast.expr, value: object) -> Node:
        if value is None:
            raise self._text.error(part, "expr has no None. Use is_missing(x) or coalesce(x, y).")
        if type(value) not in _BASES:
            raise self._refusal(part, None)
        if isinstance(value, str) and value != value.encode(errors="ignore").decode():
            raise self._text.error(part, "this is not valid Unicode. Remove the escape.")
        if (isinstance(value, int) and not -(2**63) <= value < 2**63) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise self._text.error(part, "the number doesn't fit in 64 bits. Give a smaller one.")
        return Node(CONSTANT, _BASES[type(value)], value=value)

    def _input(self, part: ast.expr, name: str, among: Among) -> Node:
        try:
            step = self._resolve(name, among)
        except InvalidSetting as problem:
            message = str(problem)
            if name in ("true", "false"):
                message = f"expr spells it as Python does. Write {name.title()}."
            raise self._text.error(part, message) from None
        keys = [given.key for given in self.inputs]
        if step.key not in keys:
            self.inputs.append(step)
        return Node.of_input([*keys, step.key].index(step.key), step.type)

    def _call(self, part: ast.expr, function: str, arguments: list[ast.expr]) -> Node:
        if function in ("col", "feature"):
            match arguments:
                case [ast.Constant(str(name))]:
                    return self._input(part, name, "col" if function == "col" else "feature")
            raise self._text.error(part, f'{function} takes a name. Write {function}("a b").')
        if function not in FUNCTIONS:
            fix = _FOR_FUNCTIONS.get(function) or suggestion(
                function, [*FUNCTIONS, "col", "feature"]
            )
            raise self._text.error(part, f"unknown function {quoted(function)}. {fix}")
        return self._applied(function, part, arguments)

    def _comparison(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> Node:
        if isinstance(right, ast.Name) and self._once(left).base == "string":
            try:
                self._once(right)
            except InvalidSetting as problem:  # source.where takes text with no quotes
                raise InvalidSetting(f"{problem} If it is text, put it in quotes.") from None
        if type(operator) in _OPERATORS:
            return self._applied(_OPERATORS[type(operator)], left, [left, right])
        if not isinstance(operator, ast.In | ast.NotIn):
            raise self._refusal(left, operator)
        items = right.elts if isinstance(right, ast.List | ast.Tuple | ast.Set) else []
        if not items or any(self.node(item).operation != CONSTANT for item in items):
            raise self._text.error(right, '`in` takes a list of constants. Write ["a", "b"].')
        test = self._applied("in", left, [left, *items])
        return test if isinstance(operator, ast.In) else Node.of("not", "bool", [test])

    def _applied(self, operation: str, whole: ast.expr, parts: Sequence[ast.expr]) -> Node:
        try:
            if operation in FUNCTIONS:
                check_count(operation, len(parts))
            arguments = [self._once(part) for part in parts]
            if any(argument.base == "timestamp" for argument in arguments):
                arguments = list(map(self._as_time, parts, arguments))
            return Node.of(operation, result_base(operation, arguments), arguments)
        except Mismatch as mismatch:
            at = whole if mismatch.position is None else parts[mismatch.position]
            raise self._text.error(at, str(mismatch)) from None

    @functools.cached_property
    def _once(self) -> Callable[[ast.expr], Node]:
        """The middle of a < b < c is in two comparisons, and may hold more of its kind."""
        return functools.cache(self.node)

    def _as_time(self, part: ast.expr, node: Node) -> Node:
        """Beside a timestamp, a string constant is a date."""
        if node.operation != CONSTANT or node.base != "string":
            return node
        try:
            return Node(CONSTANT, "timestamp", value=epoch_seconds(node.value))
        except InvalidSetting as problem:
            raise self._text.error(part, str(problem)) from None


def _is_name(part: ast.expr) -> bool:
    while isinstance(part, ast.Attribute):
        part = part.value
    return isinstance(part, ast.Name)


def _joined(operation: str, left: Node, right: Node) -> Node:
    """Where both use one input, the left side guards the right, as in `n == 0 or x / n > 1`."""
    if not left.inputs & right.inputs:
        return Node.of(operation, "bool", [left, right])
    decided = Node(CONSTANT, "bool", value=operation == "or")
    branches = [decided, right] if operation == "or" else [right, decided]
    return Node.of("if", "bool", [left, *branches])
