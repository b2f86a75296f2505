"""The events that rows carry, as the graph's inputs."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import any_item, is_list, list_parts, offsets_of, parents_of, to_bool_array
from ...columns.coerce import Cells
from ...schemas.errors import argument, quoted
from ...schemas.manifest import EventSpec
from ...sources.common.objects import as_python
from ...sources.names import BadKey, is_row
from ..batch import constant_reason
from ..given_rows import GivenCells, RowReader, fix_for
from ..ledger import BAD_EVENT, MISSING_VALUE, WRONG_TYPE
from ..reading import may_pass
from ..splitting import in_one_form
from ..typed_rows import Fault
from .recency import misread_times

RowKey = tuple[pa.Array, np.ndarray]
"""A column of the rows' key, and a mask of the rows that give it."""

_NO_OBJECT = "it is not an object; give each column's name and value"
_LEFT_OUT = "the table's where reads it; give it, as null if it has no value"


class CarriedEvents:
    def __init__(self, spec: EventSpec) -> None:
        self.spec = spec
        self._reader = RowReader(spec.columns, {}, {})

    def lists(
        self, cells: Cells, keys: list[RowKey], is_request: bool
    ) -> tuple[dict[str, pa.Array], list[Fault]]:
        """Without the events that no window of their row can hold."""
        spec, (offsets, items, is_object, is_listed) = self.spec, _flattened(cells)
        given, rows = self._reader.cells(items), parents_of(offsets)

        def place(event: int) -> str:
            return f"events {quoted(spec.name)}, event {event - offsets[rows[event]]}"

        typed = self._reader.typed(
            given, spec.columns, is_request, lambda event: f"Row {rows[event]}: {place(event)}"
        )
        columns, lacks = typed.batch.columns, functools.cache(given.lacks)
        kept, faults = self._passing(columns, typed.faults, given)
        may_lack = {*spec.key, *spec.only_filtered} - {spec.time, *spec.used}
        for fault in typed.faults:
            is_excused = fault.kind == MISSING_VALUE and fault.column in may_lack
            bad = fault.rows & kept & ~lacks(fault.column) if is_excused else fault.rows & kept
            faults.append(Fault(bad, fault.kind, fault.column, self._reason(fault)))
        misread = misread_times(
            spec, spec.time, spec.columns[spec.time].spelling, columns[spec.time]
        )
        faults.append(replace(misread, rows=misread.rows & kept))
        faults.insert(0, Fault(~is_object, BAD_EVENT, None, constant_reason(_NO_OBJECT)))

        kept &= to_bool_array(columns[spec.time].is_valid())
        for name, (of_rows, is_given) in zip(spec.key, keys, strict=True):
            own, of_row = in_one_form(columns[name]), in_one_form(of_rows).take(rows)
            is_same = to_bool_array(pc.equal(own, of_row))
            kept &= to_bool_array(own.is_valid()) | lacks(name)
            kept &= ~is_given[rows] | is_same | (lacks(name) & to_bool_array(of_row.is_valid()))
        splits = offsets_of(kept)[offsets]
        lists = {
            spec.input_name(name): pa.LargeListArray.from_arrays(splits, columns[name].filter(kept))
            for name in spec.inputs
        }
        unlisted = Fault(~is_listed, BAD_EVENT, spec.name, lambda row: self._unlisted(cells, row))
        return lists, [unlisted, *self._of_rows(faults, offsets, place)]

    def _passing(
        self, columns: Mapping[str, pa.Array], faults: list[Fault], given: GivenCells
    ) -> tuple[np.ndarray, list[Fault]]:
        """Marks the events that pass `where`. As in a run, the others may have bad cells."""
        spec, count = self.spec, len(given)
        if not spec.where:
            return np.ones(count, bool), []
        read = {name for condition in spec.conditions for name in condition.columns}
        left_out = {name: given.lacks(name) for name in read}
        unknown = {name: left_out[name] & (not spec.schema[name].optional) for name in read}
        for fault in (fault for fault in faults if fault.kind != MISSING_VALUE):
            for name in read if fault.column is None else read & {fault.column}:
                unknown[name] = unknown[name] | fault.rows
        passes = may_pass(spec.conditions, columns, unknown, count)
        # A caller that has filtered its events may see no need to send such a column.
        unsent = [name for name in spec.only_filtered if spec.schema[name].optional]
        unknown |= {name: unknown[name] | left_out[name] for name in unsent}
        in_doubt = may_pass(spec.conditions, columns, unknown, count) & ~passes if unsent else None
        reason = constant_reason(_LEFT_OUT)
        return passes, [Fault(left_out[n] & in_doubt, BAD_EVENT, n, reason) for n in unsent]

    def _reason(self, fault: Fault) -> Callable[[int], str]:
        if fault.kind == MISSING_VALUE:
            return constant_reason("it is not optional, and has no value; give one")
        if fault.kind == WRONG_TYPE:
            fix = fix_for(self.spec.schema[str(fault.column)])
            return lambda event: f"{fault.reason(event)}; give {fix}"
        return fault.reason

    def _of_rows(
        self, faults: list[Fault], offsets: np.ndarray, place: Callable[[int], str]
    ) -> Iterator[Fault]:
        """A row's reason is that of its first bad event."""
        if (bad := np.logical_or.reduce([fault.rows for fault in faults])).any():

            def reason(row: int) -> str:
                event = int(offsets[row] + bad[offsets[row] : offsets[row + 1]].argmax())
                fault = next(fault for fault in faults if fault.rows[event])
                column = "" if fault.column is None else f"column {quoted(fault.column)}: "
                return f"{place(event)}: {column}{fault.reason(event)}"

            yield Fault(any_item(bad, offsets), BAD_EVENT, self.spec.name, reason)

    def _unlisted(self, cells: Cells, row: int) -> str:
        name = self.spec.name
        cell = cells[row] if isinstance(cells, list) else as_python(cells[row : row + 1])[0]
        problem = "they are not given" if _is_null(cell) else "they are not a list"
        if isinstance(cell, BadKey):
            problem = cell.reason.partition(";")[0]
        table = argument(f"--events {name}=PATH", f"events={{{quoted(name)}: TABLE}}")
        return (
            f"events {quoted(name)}: {problem}; give the row a list of objects under that name, "
            f"[] if it has no history, or name a table with {table}"
        )


def carries_events(cells: Cells) -> np.ndarray:
    """Marks the rows that have a list there."""
    if isinstance(cells, list):
        return np.array(list(map(_is_list, cells)), bool)
    return to_bool_array(cells.is_valid()) & is_list(cells.type)  # type: ignore[union-attr]


def _flattened(cells: Cells) -> tuple[np.ndarray, Any, np.ndarray, np.ndarray]:
    """Offsets, all rows' events, which of them are objects, and which rows have a list."""
    is_listed = carries_events(cells)
    if isinstance(cells, pa.Array):
        if is_list(cells.type) and pa.types.is_struct(cells.type.value_type):
            offsets, structs = list_parts(cells)
            if len(structs) and structs.type.num_fields:
                table = pa.record_batch(structs.flatten(), [field.name for field in structs.type])
                return offsets, table, to_bool_array(structs.is_valid()), is_listed
        cells = as_python(cells)
    lists = [cell if fits else () for cell, fits in zip(cells, is_listed, strict=True)]
    items = [item for own in lists for item in own]
    is_object = np.array(list(map(is_row, items)), bool)
    if not is_object.all():
        items = [item if fits else {} for item, fits in zip(items, is_object, strict=True)]
    return offsets_of(np.array(list(map(len, lists)), np.int64)), items, is_object, is_listed


def _is_list(cell: Any) -> bool:
    is_array = isinstance(cell, np.ndarray) and cell.ndim == 1
    return is_array or (isinstance(cell, list | tuple) and not is_row(cell))


def _is_null(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell)
