"""From an expression's text to its typed tree. Whatever is not taken here is refused."""

import ast
import functools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

from ..errors import InvalidSetting, quoted, suggestion
from ..graph import Step
from ..settings import epoch_seconds
from .tree import CONSTANT, DATE_IN_QUOTES, FUNCTIONS, Mismatch, Node, check_count, result_base

MAX_DEPTH = 100
MAX_CHARACTERS = 10_000
_SHOWN_CHARACTERS = 30
_STRING_OR_DATE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(\b(?:19|20)\d\d-\d\d-\d\d)""")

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


def parse_expression(text: str, resolve: Resolve, timezone: str | None) -> tuple[Node, list[Step]]:
    """Its tree and its inputs. Raises InvalidSetting, with the place in the text."""
    source = _Text(text)
    parser, syntax = _Parser(source, resolve, timezone), source.parsed()
    tree = parser.node(syntax)
    if not parser.inputs:
        raise source.error(syntax, "it is the same in every row. Use a column in it.")
    return tree, parser.inputs


class _Text:
    """An expression as Python's syntax tree, and the place of each part in it."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise InvalidSetting(
                f"expr has {len(text):,} characters, and {MAX_CHARACTERS:,} is the limit. "
                "Divide it into several features."
            )
        self._text = text.replace("\r", " ").rstrip()
        # In brackets it may be indented, and span lines.
        self._lines = f"({self._text}\n)".split("\n")

    def parsed(self) -> ast.expr:
        if not self._text:
            raise InvalidSetting('expr is empty. Write one, as in expr: "miles / hours".')
        if date := next((m for m in _STRING_OR_DATE.finditer(self._text) if m[1]), None):
            raise self._error_at(date.start(), f"this would be a subtraction. {DATE_IN_QUOTES}")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(self._lines), mode="eval").body
        except SyntaxError as error:
            raise self._syntax_error(error) from None
        except (ValueError, RecursionError, MemoryError):
            raise self._error_at(0, "it is nested too deeply, or not text. Simplify it.") from None
        if self._start(tree) < 0:  # it took our bracket for its own
            stray = max(self._text.find(")"), 0) if not isinstance(tree, ast.Tuple) else 0
            raise self._error_at(stray, "this is not one expression. Check brackets and commas.")
        return tree

    def of(self, part: ast.expr) -> str:
        """As it was typed. Python's own names are normalized, which would change a column's."""
        end = self._index(part.end_lineno or 1, part.end_col_offset or 0)
        return self._text[self._start(part) : end]

    def error(self, part: ast.expr, message: str) -> InvalidSetting:
        return self._error_at(self._start(part), message)

    def _start(self, part: ast.expr) -> int:
        return self._index(part.lineno, part.col_offset)

    def _index(self, line: int, byte: int) -> int:
        return self._line_start(line) + len(self._lines[line - 1].encode()[:byte].decode())

    def _line_start(self, line: int) -> int:
        return sum(len(earlier) + 1 for earlier in self._lines[: line - 1]) - 1

    def _syntax_error(self, error: SyntaxError) -> InvalidSetting:
        index = self._line_start(error.lineno or 1) + (error.offset or 1) - 1
        if self._text.count("(") != self._text.count(")"):
            return self._error_at(index, "its brackets don't pair up. Add or remove one.")
        cause = "it ends too soon" if index >= len(self._text) else error.msg.split(". ")[0]
        fix = 'Write it as Python, with == and `and`, and a name with spaces as col("a b").'
        return self._error_at(index, f"{cause.rstrip('.?')}. {fix}")

    def _error_at(self, index: int, message: str) -> InvalidSetting:
        index = min(max(index, 0), len(self._text) - 1)
        rest = quoted(self._text[index:], _SHOWN_CHARACTERS)
        return InvalidSetting(f"expr, at character {index + 1} ({rest}): {message}")


class _Parser:
    def __init__(self, text: _Text, resolve: Resolve, timezone: str | None) -> None:
        self._text = text
        self._resolve = resolve
        self._timezone = timezone
        self._depth = 0
        self.inputs: list[Step] = []
        # The middle of a < b < c is in two comparisons, and may hold more of its kind.
        self._once = functools.cache(self.node)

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
                join = functools.partial(_joined, checked.operation)
                return functools.reduce(join, checked.arguments)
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
            nearest = suggestion(function, [*FUNCTIONS, "col", "feature"])
            fix = _FOR_FUNCTIONS.get(function, nearest)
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

    def _as_time(self, part: ast.expr, node: Node) -> Node:
        """Beside a timestamp, a string constant is a date."""
        if node.operation != CONSTANT or node.base != "string":
            return node
        try:
            return Node(CONSTANT, "timestamp", value=epoch_seconds(node.value, self._timezone))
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
