"""`source.where`: simple comparisons. They are parsed, and never evaluated as code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import InvalidSetting, quoted, suggestion
from .settings import epoch_seconds
from .value_type import ValueType

_QUOTED = r""""[^"]*"|'[^']*'"""
_CONDITION = re.compile(
    rf"(?P<column>{_QUOTED}|.+?)\s*(?:(?P<test> is missing| is not missing)|"
    r"(?P<operator>==|!=|<=|>=|<|>|=|(?<=\s)not in(?=\s*[\[(])|(?<=\s)in(?=\s*[\[(]))"
    r"\s*(?P<operand>\S.*))",
    re.DOTALL,
)
_FORMS = "Write it as fare > 0, city == Seoul, city in [Seoul, Busan] or fare is not missing."


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    operands: tuple[Any, ...] = ()


def parse_conditions(text: str, schema: Mapping[str, ValueType]) -> list[Condition]:
    """The comparisons in `a > 1 and b == x`."""
    if len(_split(text, r"\s(?:or|OR)\s")) > 1:
        raise InvalidSetting(
            f"{quoted(text)}: there is no `or`. Use `in [a, b]`, or quote the text."
        )
    return [_parse(part.strip(), schema) for part in _split(text, r"\s(?:and|AND)\s")]


def _split(text: str, separator: str) -> list[str]:
    """Splits outside quotes."""
    parts, start = [], 0
    for match in re.finditer(rf"(?<!\w)(?:{_QUOTED})|({separator})", text):
        if match[1]:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def _parse(text: str, schema: Mapping[str, ValueType]) -> Condition:
    match = _CONDITION.fullmatch(text)
    if not match:
        raise InvalidSetting(f"{quoted(text)} is not a comparison. {_FORMS}")
    column = _unquoted(match["column"])
    if column not in schema:
        raise InvalidSetting(
            f"column {quoted(column)} is not in schema. {suggestion(column, schema)}"
        )
    kind = schema[column]
    if kind.depth or kind.base == "image":
        raise InvalidSetting(f"column {quoted(column)} is {kind.with_article()}. Compare a scalar.")
    if match["test"]:
        return Condition(column, match["test"].strip())
    operator, operand = match["operator"], match["operand"]
    if operator.endswith("in") and operand[-1] not in "])":
        raise InvalidSetting(f"{quoted(text)} has an unclosed list. {_FORMS}")
    texts = _split(operand[1:-1], ",") if operator.endswith("in") else [operand]
    operands = tuple(_operand(_unquoted(item), column, kind) for item in texts)
    return Condition(column, "==" if operator == "=" else operator, operands)


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _operand(text: str, column: str, kind: ValueType) -> Any:
    if kind.is_text:
        return text
    if kind.base == "timestamp":
        return epoch_seconds(text)
    try:
        if kind.base == "bool":
            return {"true": 1, "false": 0, "1": 1, "0": 0}[text.lower()]
        return int(text) if kind.base == "int" and re.fullmatch(r"-?\d+", text) else float(text)
    except (KeyError, ValueError):
        raise InvalidSetting(
            f"column {quoted(column)} is {kind.with_article()}, and {quoted(text)} is not. "
            "Compare it with a value of its type."
        ) from None
