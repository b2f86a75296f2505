"""Rows from Python, a request or a PCollection, with their events: their own, or a table's."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...columns.arrays import to_bool_array
from ...schemas.errors import argument, quoted
from ...schemas.manifest import ColumnSpec, EventSpec
from ..batch import constant_reason
from ..given_rows import GivenCells, RowReader, TypedRows
from ..ledger import BAD_EVENT, MISSING_VALUE, NO_KEY
from ..typed_rows import Fault
from .carried import CarriedEvents, RowKey, carries_events
from .held import HeldTable, HeldTables
from .recency import misread_times


class HistoryReader(RowReader):
    def __init__(
        self,
        columns: Mapping[str, ColumnSpec],
        events: Mapping[str, EventSpec],
        source: Mapping[str, Any],
        limits: Mapping[str, Any],
    ) -> None:
        of_rows = {name: column for name, column in columns.items() if not column.kind.of_events}
        super().__init__(of_rows, source, limits, other_names=events)
        self._carried = {name: CarriedEvents(spec) for name, spec in events.items()}

    def with_events(
        self, given: GivenCells, names: Collection[str], is_request: bool, tables: HeldTables
    ) -> TypedRows:
        """As `typed`, for names of events' columns too. `tables.joined` adds those of `tables`."""
        used = [c for c in self._carried.values() if c.spec.input_name(c.spec.time) in names]
        if not used:
            return self.typed(given, names, is_request)
        keys = {name for carried in used for name in carried.spec.row_key}.difference(names)
        typed = self.typed(given, {*names, *keys}, is_request)
        typed.faults = [  # a row that carries its events needs no key
            replace(fault, rows=fault.rows & ~given.lacks(fault.column))
            if fault.kind == MISSING_VALUE and fault.column in keys
            else fault
            for fault in typed.faults
        ]
        for carried in used:
            spec, cells = carried.spec, given.cells(carried.spec.name)
            at = spec.row_time
            typed.faults.append(
                misread_times(spec, at, self._spellings[at], typed.batch.columns[at])
            )
            if (table := tables.by_name.get(spec.name)) is not None:
                typed.faults.append(_given_twice(spec.name, carries_events(cells)))
                typed.faults += self._without_keys(table, given, typed)
            else:
                row_key = [self._key(name, given, typed) for name in spec.row_key]
                lists, faults = carried.lists(cells, row_key, is_request)
                typed.batch.columns.update(lists)
                typed.faults += faults
        typed.faults += tables.stale(typed.batch)
        return typed

    def _key(self, name: str, given: GivenCells, typed: TypedRows) -> RowKey:
        """In an optional column, null is a value: that of a row with no history."""
        key = typed.batch.columns[name]
        return key, ~given.lacks(name) if self.schema[name].optional else to_bool_array(
            key.is_valid()
        )

    def _without_keys(
        self, table: HeldTable, given: GivenCells, typed: TypedRows
    ) -> Iterator[Fault]:
        for name in table.row_columns:
            fix = ", as null if the row has none" * self.schema[name].optional
            reason = f"it picks the row's events from the table {quoted(table.spec.name)}; give it"
            rows = ~self._key(name, given, typed)[1]
            yield Fault(rows, NO_KEY, name, constant_reason(reason + fix))


def _given_twice(name: str, rows: np.ndarray) -> Fault:
    """Events have no ids, so nothing tells which of a row's own are in the table too."""
    reason = (
        f"events {quoted(name)}: the row carries them, and {argument('--events', '`events`')} "
        "names a table of them too; leave out one of the two"
    )
    return Fault(rows, BAD_EVENT, name, constant_reason(reason))
