"""`source.where`: comparisons, joined by and, or, not and brackets, as an expression's tree.

Text needs no quotes, so a comparison runs up to the next `and` or `or`, and is then checked for
what looks like a further one.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from .errors import InvalidSetting, quoted, suggestion
from .expressions.tree import CONSTANT, Node
from .settings import epoch_seconds
from .value_type import ValueType

_QUOTED = r""""[^"]*"|'[^']*'"""
_OPERATOR = (
    r"\s*(?:(?P<test> is missing| is not missing)|"
    r"(?P<operator>[=!<>]=|[<>=](?!=)|(?<=\s)not in(?=\s*[\[(])|(?<=\s)in(?=\s*[\[(]))"
    r"\s*(?P<operand>\S.*))"
)
_COMPARISON = re.compile(rf"(?P<column>{_QUOTED}|.+?){_OPERATOR}", re.DOTALL)
_ANY_OPERATOR = r"(?:\s*[=!<>]|\s+is\s+(?:not\s+)?missing\b|\s+(?:not\s+)?in\s*[\[(])"
_JOINT = r"""(?<=[\s)\]"'])(and|AND|or|OR)(?=[\s(])"""
_NEGATIONS = {"==": "!=", "<": ">=", ">": "<=", "in": "not in", "is missing": "is not missing"}
_NEGATIONS |= {negation: operator for operator, negation in _NEGATIONS.items()}
_FALSE = Node(CONSTANT, "bool", value=False)
_MOST_DEPTH = 100
_FORMS = "Write it as fare > 0, city == Seoul, city in [Seoul, Busan] or fare is not missing."
_IN_QUOTES = "A value that has `and` or `or` in it needs quotes."
_JOIN_FIX = "Join comparisons with `and` or `or`. If it is all one value, put it in quotes."


@dataclass(frozen=True)
class Condition:
    tree: Node
    """`and` and `or` over tests of one column each. As in SQL, a missing value fails a comparison
    and its negation. So each `not` has gone into the tests, and none of them is ever missing."""
    columns: tuple[str, ...]
    """The names of the tree's inputs, in order."""
    unquoted: tuple[tuple[str, str], ...]
    """Each text with no quotes, after the column that it is compared with."""

    def without(self, is_dropped: Callable[[str, str], bool]) -> Self | None:
        """As if some tests always passed: by their column and operator. None if all rows do."""

        def pruned(node: Node) -> Node | None:
            if node.operation not in ("and", "or"):
                test = node.arguments[0] if node.operation == "coalesce" else node
                return None if is_dropped(self.columns[min(node.inputs)], test.operation) else node
            parts = list(filter(None, map(pruned, node.arguments)))
            if not parts or (node.operation == "or" and len(parts) < len(node.arguments)):
                return None
            return Node.of(node.operation, "bool", parts) if parts[1:] else parts[0]

        tree = pruned(self.tree)
        return replace(self, tree=tree) if tree else None


def parse_condition(
    text: str, schema: Mapping[str, ValueType], timezone: str | None = None
) -> Condition:
    parser = _Parser(text.strip(), schema, timezone)
    tree = parser.joined("or", 0, False)
    if rest := parser.rest.strip():
        raise InvalidSetting(f"{quoted(text)}: {quoted(rest)} can't follow a bracket. {_JOIN_FIX}")
    return Condition(tree, tuple(parser.inputs), tuple(parser.unquoted))


class _Parser:
    def __init__(self, text: str, schema: Mapping[str, ValueType], timezone: str | None) -> None:
        self._text = text
        self._timezone = timezone
        self._schema = schema
        self._position = 0
        self._open_brackets = 0
        self.inputs: dict[str, Node] = {}
        self.unquoted: list[tuple[str, str]] = []
        names = "|".join(map(re.escape, sorted(schema, key=len, reverse=True)))
        self._column = re.compile(rf"""(?P<quote>["']?)(?:{names})(?P=quote){_ANY_OPERATOR}""")

    @property
    def rest(self) -> str:
        return self._text[self._position :]

    def _take(self, pattern: str) -> bool:
        if match := re.compile(rf"\s*(?:{pattern})\s*").match(self._text, self._position):
            self._position = match.end()
        return bool(match)

    def joined(self, word: str, depth: int, negated: bool) -> Node:
        parse_part = functools.partial(self.joined, "and") if word == "or" else self._term
        parts: list[Node] = []
        while not parts or self._take(rf"({word}|{word.upper()})(?=[\s(])"):
            parts.append(parse_part(depth, negated))
        operation = "or" if (word == "or") != negated else "and"
        return Node.of(operation, "bool", parts) if len(parts) > 1 else parts[0]

    def _term(self, depth: int, negated: bool) -> Node:
        if depth > _MOST_DEPTH:
            raise InvalidSetting(f"it nests over {_MOST_DEPTH} deep. Make it simpler.")
        named = self._column.match(self._text, self._position)  # such as `not paid` or `(x)`
        if not named and self._take(r"(not|NOT)(?=[\s(])"):
            return self._term(depth + 1, not negated)
        if not named and self._take(r"\("):
            self._open_brackets += 1
            inner = self.joined("or", depth + 1, negated)
            self._open_brackets -= 1
            if not self._take(r"\)"):
                fix = _JOIN_FIX if self.rest else "Close it."
                raise InvalidSetting(f"{quoted(self._text)} has an unclosed bracket. {fix}")
            return inner
        start, self._position = self._position, self._end(named.end() if named else self._position)
        return self._comparison(self._text[start : self._position].strip(), negated)

    def _end(self, start: int) -> int:
        """Of a comparison: at a joint, or at the bracket that closes its group."""
        own = self._text[self._position : start]
        depth = own.count("(") - own.count(")")
        for mark in _outside_quotes(self._text, rf"{_JOINT}|[()]", start):
            depth += {"(": 1, ")": -1}.get(mark[0], 0)
            is_value = self._text[: mark.start()].rstrip().endswith("=")  # as in state == OR
            if (depth < 0 and self._open_brackets) or (mark[0] not in "()" and not is_value):
                return mark.start()
        return len(self._text)

    def _comparison(self, text: str, negated: bool) -> Node:
        if not (match := _COMPARISON.fullmatch(text)):
            raise InvalidSetting(f"{quoted(text)} is not a comparison. {_FORMS} {_IN_QUOTES}")
        if match["operand"]:
            self._check_operand(text, match)
        column = _unquoted(match["column"])
        kind = self._type_of(column)
        left = self.inputs.setdefault(column, Node.of_input(len(self.inputs), kind))
        operator, operand = (match["test"] or match["operator"]).strip(), match["operand"]
        operator = "==" if operator == "=" else operator
        operator = _NEGATIONS[operator] if negated else operator
        if not operand:
            test = Node.of("is_missing", "bool", [left])
            return test if operator == "is missing" else Node.of("not", "bool", [test])
        if operator.endswith("in") and operand[-1] not in "])":
            raise InvalidSetting(f"{quoted(text)} has an unclosed list. {_FORMS} {_IN_QUOTES}")
        if problem := _stray_syntax(operand, is_list=operator.endswith("in")):
            raise InvalidSetting(f"{quoted(text)}: {problem}. If it is all one value, use quotes.")
        texts = _items(operand[1:-1]) if operator.endswith("in") else [operand]
        values = [_operand(item.strip(), column, kind, self._timezone) for item in texts]
        self.unquoted += [(column, v) for v, t in zip(values, texts, strict=True) if v == t.strip()]
        base = "float" if float in map(type, values) else kind.base
        constants = [Node(CONSTANT, base, value=value) for value in values]
        test = Node.of(operator.removeprefix("not "), "bool", [left, *constants])
        test = Node.of("not", "bool", [test]) if operator == "not in" else test
        return Node.of("coalesce", "bool", [test, _FALSE])

    def _type_of(self, column: str) -> ValueType:
        if column not in self._schema:
            fix = f"{suggestion(column, self._schema)} Or else declare it there."
            if re.search(r"(?i)&|\||\s(and|or)\s", column):
                fix = _JOIN_FIX
            elif re.match(r"(?i)[!~]|not\b", column):
                fix = "To negate a comparison, put `not` before it."
            raise InvalidSetting(f"column {quoted(column)} is not in schema. {fix}")
        kind = self._schema[column]
        if kind.depth or kind.base == "image":
            problem = f"column {quoted(column)} is {kind.with_article()}"
            raise InvalidSetting(f"{problem}. Compare a scalar.")
        return kind

    def _check_operand(self, text: str, match: re.Match[str]) -> None:
        """Refuses what another language means by an operator, which here would be mere text."""
        written = text[match.start("operator") :]
        if unknown := re.match(r"<>|[=!]==|[=!<>~]{2,}(?=\s)(?<![=!<>]=)|=[<>]=(?=\s)", written):
            fix = "Write !=." if unknown[0] in ("<>", "!==") else "Use ==, !=, <, <=, > or >=."
            raise InvalidSetting(f"{quoted(text)}: there is no operator {unknown[0]}. {fix}")
        operand = match["operand"]
        for mark in _outside_quotes(operand, r"&&|\|\||(?<=\s)(and|or)$"):
            word = {"&&": "and", "||": "or"}.get(mark[0])
            fix = f"Write `{word}` for {mark[0]}" if word else f"Add a comparison after `{mark[0]}`"
            raise InvalidSetting(f"{quoted(text)}: {fix}. If it is part of a value, use quotes.")
        starts = (gap.end() for gap in _outside_quotes(operand, r"[\s&|,;(]"))
        further = r"\s[=!]=\s|(?i:[&|,;]|\s(and|or|xor)\s)\s*\w+\s*([<>!]=?|==)\s*-?\d"
        names_column = any(self._column.match(operand, start) for start in starts)
        if names_column or any(_outside_quotes(operand, further)):
            raise InvalidSetting(f"{quoted(text)} has more than one comparison. {_JOIN_FIX}")


def _stray_syntax(operand: str, is_list: bool) -> str | None:
    """`[deleted]`, `:)`, `&amp;` and the interval `(0, 5]` are values."""
    is_bracketed = operand[0] + operand[-1] in ("[]", "()")
    if is_bracketed and not is_list and re.search(r"""^.\s*["']|[^\d\s.]\s*,""", operand):
        return "to compare with a list, write `in` or `not in`"
    marks = [mark[0] for mark in _outside_quotes(operand, r"[][()]")]
    has_spare_closer = 2 * sum(mark in ")]" for mark in marks) > len(marks)
    ends_in_closer = re.search(r"""[\w"')\]][)\]]$""", operand)
    if (has_spare_closer and ends_in_closer) or re.search(r"(?<![&#])\b\w+;$", operand):
        return f"its last {operand[-1]} closes nothing"
    return None


def _outside_quotes(text: str, pattern: str, start: int = 0) -> Iterator[re.Match[str]]:
    """A quote mark in a word, as in O'Brien, opens nothing."""
    marks = re.compile(rf"(?P<skipped>(?<!\w)(?:{_QUOTED}))|{pattern}").finditer(text, start)
    return (mark for mark in marks if mark["skipped"] is None)


def _items(text: str) -> list[str]:
    commas = [mark.start() for mark in _outside_quotes(text, ",")]
    return [text[a + 1 : b] for a, b in zip([-1, *commas], [*commas, len(text)], strict=True)]


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _operand(written: str, column: str, kind: ValueType, timezone: str | None) -> Any:
    if re.match(r"""".|'[^']*'\s""", text := _unquoted(written)) and text == written:
        raise InvalidSetting(f"{quoted(written)} is only partly in quotes. Close them. {_JOIN_FIX}")
    if kind.is_text:
        return text
    if kind.base == "timestamp":
        return epoch_seconds(text, timezone)
    try:
        if kind.base == "bool":
            return {"true": 1, "false": 0, "1": 1, "0": 0}[text.lower()]
        is_int = kind.base == "int" and re.fullmatch(r"-?\d+", text) and abs(int(text)) < 2**63
        return int(text) if is_int else float(text)
    except (KeyError, ValueError):
        problem = f"column {quoted(column)} is {kind.with_article()}, and {quoted(text)} is not"
        raise InvalidSetting(f"{problem}. Compare it with a value of its type.") from None
