"""A job's `checks`: what its data must be like."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from .errors import InvalidSetting, quoted, suggestion
from .expressions.parser import parse_expression
from .expressions.tree import COMPARISONS, CONSTANT, INPUT, Node
from .graph import Step
from .options import Options, option
from .value_type import ValueType

Action = Literal["stop", "reject", "warn"]
REJECT: Action = "reject"
_MOST_TRIED = 20
_LOSES_CENTS = 100_000
"""From about here on, in float32."""


@dataclass(frozen=True)
class RowBounds(Options):
    """How many rows there must be."""

    min: int | None = option(None, "The fewest rows.", minimum=0)
    max: int | None = option(None, "The most rows.", minimum=0)
    per: str | None = option(
        None, "For each value of this column; for a timestamp, each day from its first to its last."
    )

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise InvalidSetting("it sets no bound. Add min, max or both.")
        if self.max is not None and (self.min or 0) > self.max:
            raise InvalidSetting("min is above max. Swap them.", "min")

    def are_broken_by(self, rows: Any) -> Any:
        """For a count, or an array of them."""
        return (rows < (self.min or 0)) | (rows > (math.inf if self.max is None else self.max))

    def __str__(self) -> str:
        ends = (("at least", self.min), ("at most", self.max))
        bounds = " and ".join(f"{words} {end:,}" for words, end in ends if end is not None)
        return f"{bounds} rows" + (f" per {self.per}" if self.per else "")


@dataclass(frozen=True)
class CheckSettings(Options):
    """One of expr, rows and unique."""

    expr: str | None = option(None, "A condition on a row's columns, written as a feature's is.")
    rows: RowBounds | None = None
    unique: tuple[str, ...] = option((), "No two rows may agree in all of these columns.")
    allow: float | None = option(
        None, "The share of rows, or of groups with `per`, that may fail.", minimum=0, maximum=1
    )
    action: Action = option("stop", "reject leaves out each row that fails, and refuses a request.")

    def __post_init__(self) -> None:
        kinds = [key for key in ("expr", "rows", "unique") if getattr(self, key)]
        if len(kinds) != 1:
            fix = "Give each its own list item." if kinds else "Add one."
            raise InvalidSetting(f"a check has one of expr, rows and unique. {fix}")
        if self.action == REJECT and not self.expr:
            problem = f"{kinds[0]} can't reject, as a request doesn't know of the other rows"
            raise InvalidSetting(f"{problem}. Give stop or warn.", "action")
        if self.allow is not None and self.rows and not self.rows.per:
            raise InvalidSetting("allow is a share of the groups of `per`. Remove it.", "allow")

    def __str__(self) -> str:
        return (self.expr or "").strip() or str(self.rows or f"unique {', '.join(self.unique)}")


@dataclass(frozen=True)
class Check:
    """A check whose columns are known to suit it."""

    settings: CheckSettings
    columns: tuple[str, ...]
    tree: Node | None = None
    """For an expr. `columns` are its inputs."""

    @classmethod
    def of(
        cls, settings: CheckSettings, schema: Mapping[str, ValueType], timezone: str | None
    ) -> Self:
        """Raises InvalidSetting."""

        def column(name: str, _: object = None) -> Step:
            if name not in schema:
                fix = suggestion(name, schema, "A check reads only a row's own columns.")
                raise InvalidSetting(f"column {quoted(name)} is not in schema. {fix}")
            return Step.of_column(name, schema[name])

        if settings.expr:
            tree, inputs = parse_expression(settings.expr, column, timezone)
            if tree.base != "bool":
                found = f"expr gives {tree.type.with_article()}, and no bool"
                raise InvalidSetting(f"{found}. Write a condition, such as miles >= 0.")
            return cls(settings, tuple(step.columns[0] for step in inputs), tree)
        names = filter(None, [settings.rows.per]) if settings.rows else settings.unique
        for name in (columns := tuple(dict.fromkeys(names))):
            if (kind := column(name).type).depth or kind.base == "image":
                problem = f"column {quoted(name)} is {kind.with_article()}"
                raise InvalidSetting(f"{problem}. Name a column of single values.")
        return cls(settings, columns)

    @property
    def rejects(self) -> bool:
        return self.settings.action == REJECT

    @property
    def groups_rows(self) -> bool:
        return self.tree is None and bool(self.columns)

    @property
    def needs_float64(self) -> bool:
        """Unless it only compares columns with small constants, which allows for their rounding."""
        return self.tree is None or any(_computing(self.tree))

    def likely_values(self, kind: ValueType) -> list[str | int]:
        """For a column of text or ints: its constants, their neighbours, and texts that long."""
        nodes = [self.tree] if self.tree else []
        for node in nodes:
            nodes += (argument for argument in node.arguments if argument not in nodes)
        constants = [node.value for node in nodes if node.operation == CONSTANT][:_MOST_TRIED]
        ints = [
            c + step for c in constants if type(c) is int and abs(c) < 2**53 for step in (0, -1, 1)
        ]
        texts = [c for c in constants if type(c) is str] + ["x" * n for n in ints if 0 < n < 1000]
        return [*(texts if kind.is_text else ints)]

    def can_read(self, columns: Collection[str]) -> bool:
        return all(name in columns for name in self.columns)

    def __str__(self) -> str:
        return str(self.settings)


def _computing(node: Node) -> Iterator[Node]:
    """The operations that take a column for more than a test of it alone."""
    varying = [argument for argument in node.arguments if argument.operation != CONSTANT]
    is_test = node.operation in (*COMPARISONS, "in", "is_missing") and len(varying) == 1
    is_test &= not any(
        isinstance(own.value, int | float) and abs(own.value) >= _LOSES_CENTS
        for own in node.arguments
        if own.operation == CONSTANT
    )
    for argument in varying:
        if argument.operation != INPUT:
            yield from _computing(argument)
        elif not is_test and argument.base == "float":
            yield node


def rejecting_checks(
    texts: Collection[str], schema: Mapping[str, ValueType], timezone: str | None
) -> list[Check]:
    """From what an output or an export says of them."""
    return [Check.of(CheckSettings(expr=text, action=REJECT), schema, timezone) for text in texts]


def refusal_reason(check: object) -> str:
    """Why a row is rejected, in every entrance."""
    return f"it fails the check {quoted(check, 200)}"
