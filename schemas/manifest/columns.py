"""What an output and an export say of their raw data: its columns, and its tables of events."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..conditions import Condition, parse_condition
from ..names import safe_names
from ..spelling import Spelling
from ..value_type import ValueType


@dataclass(frozen=True)
class ColumnSpec:
    type: str
    serving_name: str
    """The column's input in the serving_default and serve_text signatures."""
    spelling: Spelling = Spelling()
    not_served: str | None = None
    """A cell of the data whose spelling serve_text doesn't take."""

    @functools.cached_property
    def kind(self) -> ValueType:
        return ValueType.parse_saved(self.type)


@dataclass(frozen=True)
class RowCounts:
    """read = written + rejected + filtered."""

    read: int
    written: int
    rejected: int
    filtered: int


@dataclass(frozen=True)
class EventSpec:
    """A table of events. Times are in epoch seconds, and durations in seconds."""

    name: str
    key: tuple[str, ...]
    time: str
    row_key: tuple[str, ...]
    row_time: str
    delay: int
    columns: dict[str, ColumnSpec]
    """Those of the table that the job reads."""
    used: tuple[str, ...]
    """Those that features are made from, in the schema's order. They order events of one time."""
    where: tuple[str, ...] = ()
    source: dict[str, Any] = field(default_factory=dict)
    """How its files are written."""
    is_own: bool = False
    """Whether its events are the rows of the job's source."""
    spans: tuple[int, ...] = ()
    """The lengths of its windows, shortest first."""
    listed: tuple[tuple[int, int | None], ...] = ()
    """Each window whose items are made for every row: its length, and the most that it keeps."""
    width: int = 0
    """How many other items a row gets from it."""
    values: dict[str, str] = field(default_factory=dict)
    """The type of each value that a run computes from it for a row, by the value's column."""
    tolerance: int | None = None
    """How far a window may reach past the last event of a table that the caller names."""
    starts_at: int | None = None
    """The hour of the first event that was fitted on."""
    history_share: float | None = None
    """Of the rows that were fitted on, those with an event in its longest window."""
    rows: RowCounts | None = None
    """Of the events that were read for this output."""

    @property
    def reach(self) -> int:
        return self.spans[-1]

    @functools.cached_property
    def schema(self) -> dict[str, ValueType]:
        return {name: column.kind for name, column in self.columns.items()}

    @functools.cached_property
    def conditions(self) -> tuple[Condition, ...]:
        timezone = self.source.get("timezone")
        return tuple(parse_condition(text, self.schema, timezone) for text in self.where)

    @property
    def filtering(self) -> set[str]:
        """The columns that `where` reads."""
        return {name for condition in self.conditions for name in condition.columns}

    @functools.cached_property
    def only_filtered(self) -> tuple[str, ...]:
        """The columns that only `where` reads."""
        return tuple(n for n in self.columns if n in self.filtering - {self.time, *self.used})

    @property
    def may_lack(self) -> set[str]:
        """Those of them in which a missing value rules no event out."""
        return {name for name in self.only_filtered if not self.schema[name].optional}

    @functools.cached_property
    def inputs(self) -> dict[str, ValueType]:
        """The columns that a row's events have in the graph, each as a list of the same length.

        The time comes first, and is never missing. A caller that has applied `where` itself may
        leave out a column that nothing else reads.
        """
        kinds = {name: self.schema[name] for name in (self.time, *self.used)}
        kinds[self.time] = ValueType("timestamp")
        kinds |= {name: replace(self.schema[name], optional=True) for name in self.only_filtered}
        return {name: kind.as_events() for name, kind in kinds.items()}

    def input_name(self, column: str) -> str:
        """Among the columns of an output or an export."""
        return f"{self.name}.{column}"

    @property
    def input_schema(self) -> dict[str, ValueType]:
        return {self.input_name(column): kind for column, kind in self.inputs.items()}

    @property
    def needed(self) -> list[str]:
        """The columns that a named table must have."""
        return [name for name in self.columns if name in self.key or name not in self.may_lack]

    def hashed_among(self, hashed: Collection[str]) -> frozenset[str]:
        """Its own columns whose values no file may hold, from those of the job."""
        return frozenset(name for name in self.columns if self.input_name(name) in hashed)

    def without_cells(self) -> "EventSpec":
        """As an export has it."""
        columns = {name: replace(own, not_served=None) for name, own in self.columns.items()}
        return replace(self, columns=columns, rows=None)


def with_event_columns(
    columns: Mapping[str, ColumnSpec], tables: Iterable[EventSpec]
) -> dict[str, ColumnSpec]:
    """The rows' columns, and then those that each table gives the graph."""
    added = {
        table.input_name(name): replace(table.columns[name], type=str(kind))
        for table in tables
        for name, kind in table.inputs.items()
    }
    names = safe_names([*(column.serving_name for column in columns.values()), *added])
    return {**columns, **{n: replace(own, serving_name=names[n]) for n, own in added.items()}}
