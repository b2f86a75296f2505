"""Events as a client of TF Serving sends them: a padded list for each input of a signature."""

from collections.abc import Mapping
from typing import Any

from ..runtime.description import Description
from ..schemas.errors import DataError, quoted
from ..schemas.manifest import EventSpec


def with_events_as_objects(data: Any, about: Description) -> Any:
    """Of `instances` or `inputs`. A row that has a table's events under its name keeps those."""
    for table in about.events.values():
        inputs = {n: about.columns[table.input_name(n)].serving_name for n in table.inputs}
        if isinstance(data, list):
            for number, row in enumerate(data):
                if isinstance(row, dict) and _has_lists(row, table, inputs):
                    row[table.name] = _events(row, table, inputs, number)
        elif isinstance(data, dict) and _has_lists(data, table, inputs):
            lists = {key: data[key] for key in inputs.values() if isinstance(data.get(key), list)}
            if any(isinstance(cell, list) for cell in lists[inputs[table.time]]):
                count = max(map(len, lists.values()))
                rows = ({k: c[n] for k, c in lists.items() if n < len(c)} for n in range(count))
                data[table.name] = [_events(row, table, inputs, n) for n, row in enumerate(rows)]
    return data


def _has_lists(row: Mapping[str, Any], table: EventSpec, inputs: Mapping[str, str]) -> bool:
    return table.name not in row and isinstance(row.get(inputs[table.time]), list)


def _events(
    row: Mapping[str, Any], table: EventSpec, inputs: Mapping[str, str], number: int
) -> list[dict[str, Any]]:
    """A blank in a required column that only `where` reads stands for a value that is left out."""
    may_lack = table.may_lack
    lists = {
        name: row.get(key) for name, key in inputs.items() if key in row or name not in may_lack
    }
    events: list[dict[str, Any]] = []
    for name, cells in lists.items():
        if not isinstance(cells, list) or len(cells) != len(lists[table.time] or ()):
            raise DataError(
                f"Row {number}: {quoted(inputs[name])} needs a list as long as that of "
                f'{quoted(inputs[table.time])}. Give a value for each event, with "" or NaN for '
                "a missing one."
            )
        events = events or [{} for _ in cells]
        for event, cell in zip(events, cells, strict=True):
            if not (name in may_lack and _is_blank(cell)):
                event[name] = cell
    while events and all(map(_is_blank, events[-1].values())):
        events.pop()
    return events


def _is_blank(cell: Any) -> bool:
    return cell is None or cell == "" or cell != cell
