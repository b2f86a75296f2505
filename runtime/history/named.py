"""The tables of events that a caller names for new rows: which it must, and how they are read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from ...schemas.errors import InvalidSetting, JobError, argument, listed, quoted, suggestion
from ...schemas.history.durations import seconds_in
from ...schemas.job import ReadSettings, RowSettings
from ...schemas.manifest import EventSpec
from ...schemas.settings import Limits, Source
from ...sources.file_search import source_of

NO_EVENTS = "none"
"""In place of a path: no row has any history. From Python, an empty list says so too."""
_OF_THE_FITTED_FILES = ("format", "epoch_unit")


def check_names(tables: Mapping[str, EventSpec], given: Any) -> None:
    """Of the `events` argument."""
    _check_keys(tables, given, "events", "TABLE}, with a path or a DataFrame")
    for name, table in given.items():
        is_data = isinstance(table, Iterable | os.PathLike | pa.Table | pa.RecordBatch)
        if not (is_data or callable(table)) or "" in paths_in(table):
            raise JobError(
                f"`events` has {quoted(table)} for {quoted(name)}. Give a path or a DataFrame, "
                "or [] if no row has any history."
            )


def with_tolerance(tables: Mapping[str, EventSpec], given: Any) -> dict[str, EventSpec]:
    """With the durations of the `tolerance` argument in place of those of the fit."""
    changed = dict(tables)
    _check_keys(tables, given := {} if given is None else given, "tolerance", '"3d"}')
    for name, duration in given.items():
        try:
            changed[name] = replace(tables[name], tolerance=seconds_in(str(duration)))
        except InvalidSetting as problem:
            place = argument("--tolerance", "`tolerance`")
            raise JobError(f"{place} for {quoted(name)}: {problem}") from None
    return changed


def _check_keys(tables: Mapping[str, EventSpec], given: Any, what: str, value: str) -> None:
    if not isinstance(given, Mapping):
        example = quoted(next(iter(tables), "NAME"))
        raise JobError(f"`{what}` is of type {type(given).__name__}. Give {{{example}: {value}.")
    for name in (name for name in given if name not in tables):
        fix = suggestion(name, tables) if tables else "Its features use none, so leave it out."
        raise JobError(f"There are no events {quoted(name)}. {fix}")


def require_all(tables: Mapping[str, EventSpec], given: Mapping[str, Any]) -> None:
    """Files of rows carry no events, and taking that for an empty history would be skew."""
    check_names(tables, given)
    if lacking := [table for name, table in tables.items() if name not in given]:
        table = lacking[0]
        holds = "the earlier rows and the new ones" if table.is_own else "those before the rows"
        others = (
            f" Do likewise for {listed([own.name for own in lacking[1:]])}." if lacking[1:] else ""
        )
        raise JobError(
            f"Features are made from the events {quoted(table.name)}. Name a table that holds "
            f"{holds}, with {_as_argument(table.name, 'PATH', 'PATH')}. "
            f"{no_events_fix(table)}{others}"
        )


def no_key_reason(table: EventSpec, column: str) -> str:
    """For files in which no row has this column of its key, or its time."""
    return (
        f"Column {quoted(column)} has no value in any row, so no row would get events from "
        f"{quoted(table.name)}. Add it to the data. {no_events_fix(table)}"
    )


def no_events_fix(table: EventSpec) -> str:
    return f"If no row has any history, say so with {_as_argument(table.name, NO_EVENTS, '[]')}."


def _as_argument(name: str, flag: str, python: str) -> str:
    return argument(f"--events {name}={flag}", f"events={{{quoted(name)}: {python}}}")


def says_no_events(table: Any) -> bool:
    """An empty DataFrame doesn't, as it may come from a query that went wrong."""
    return (
        table == NO_EVENTS
        if isinstance(table, str)
        else isinstance(table, list | tuple) and not table
    )


def paths_in(data: Any) -> list[str]:
    """Empty for data from Python."""
    items = data if isinstance(data, list | tuple) else [data]
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return [os.fspath(item) for item in items] if are_paths else []


def how_to_read(table: EventSpec, paths: Sequence[str], limits: Limits) -> RowSettings:
    """With the spellings of the fit, and with the table's `where`."""
    section = {k: v for k, v in table.source.items() if k not in _OF_THE_FITTED_FILES}
    source = TypeAdapter(Source).validate_python(section | source_of(paths))
    reading = ReadSettings(
        source,
        table.schema,
        limits,
        folder=os.getcwd(),
        place=argument("--events", "events"),
        fitted={name: column.spelling for name, column in table.columns.items()},
        serving_names={name: name for name in table.columns},
    )
    return RowSettings(reading, table.conditions)
