"""From cells to columns of their declared types, and why a cell can't be read as one."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..columns.arrays import as_text, list_parts, to_bool_array
from ..columns.coerce import Cells, coerce, take_cells
from ..columns.logical_types import refusal
from ..columns.python_values import Unfit, type_of
from ..columns.times import epochs
from ..schemas.errors import quoted
from ..schemas.spelling import ANY_UNIT, UNIT_NAMES, Spelling
from ..schemas.value_type import ValueType
from ..sources.common.objects import as_json, cell_getter
from ..sources.names import BadKey
from .batch import Batch, constant_reason
from .ledger import BAD_KEY, MISSING_VALUE, UNKNOWN_KEYS, WRONG_COLUMN, WRONG_TYPE, Ledger

_FEW_ROWS = 1024


@dataclass(frozen=True)
class Fault:
    rows: np.ndarray
    """A mask."""
    kind: str
    column: str | None
    reason: Callable[[int], str]


def reject_faults(batch: Batch, faults: Iterable[Fault], ledger: Ledger) -> np.ndarray:
    """Marks the rows with no fault. Each of the others is rejected for its first."""
    good = np.ones(len(batch), bool)
    for fault in faults:
        batch.without(fault.rows & good, ledger, fault.kind, fault.column, fault.reason)
        good &= ~fault.rows
    return good


def typed_columns(
    cells: Mapping[str, Cells],
    schema: Mapping[str, ValueType],
    spellings: Mapping[str, Spelling],
    misshapen: Mapping[str, np.ndarray],
) -> tuple[dict[str, pa.Array], list[Fault]]:
    """A bad cell is null. `misshapen` marks those that the reader already knows to be wrong."""
    spellings = {name: spellings.get(name) or Spelling() for name in schema}
    coerced = dict(_coerced(cells, schema, spellings))
    columns: dict[str, pa.Array] = {}
    faults: list[Fault] = []
    for name, kind in schema.items():
        columns[name], wrong = coerced[name]
        wrong = wrong | misshapen[name] if name in misshapen else wrong
        if np.count_nonzero(wrong):  # quicker than `any`, for a few rows
            faults += _wrong_cells(wrong, name, cells[name], kind, spellings[name])
        if kind.is_required and columns[name].null_count:
            fix = "" if kind.base == "image" else f"; to allow that, declare it `optional {kind}`"
            missing = to_bool_array(columns[name].is_null()) & ~wrong
            reason = constant_reason(f"the value is missing{fix}")
            faults.append(Fault(missing, MISSING_VALUE, name, reason))
        elif spellings[name].needs_list:
            faults.append(_missing_lists(name, columns[name], cells[name], spellings[name]))
    return columns, faults


def _coerced(
    cells: Mapping[str, Cells], schema: Mapping[str, ValueType], spellings: Mapping[str, Spelling]
) -> Iterator[tuple[str, tuple[pa.Array, np.ndarray]]]:
    """Python's lists that are written alike take one call: for a few rows, calls are the cost."""
    groups: dict[tuple[ValueType, Spelling], list[str]] = {}
    for name, kind in schema.items():
        if isinstance(cells[name], list) and len(cells[name]) <= _FEW_ROWS:
            groups.setdefault((kind, spellings[name]), []).append(name)
        else:
            yield name, coerce(cells[name], kind, spellings[name])
    for (kind, spelling), names in groups.items():
        values, wrong = coerce(list(itertools.chain(*(cells[n] for n in names))), kind, spelling)
        rows = len(values) // len(names)
        for start, name in zip(itertools.count(0, rows), names):
            yield name, (values.slice(start, rows), wrong[start : start + rows])


def _missing_lists(name: str, column: pa.Array, cells: Cells, spelling: Spelling) -> Fault:
    missing = np.diff(list_parts(column)[0]) == 0
    text, is_no_text = coerce(
        take_cells(cells, np.flatnonzero(missing)), ValueType("bytes"), spelling
    )
    missing[missing] = to_bool_array(text.is_null()) & ~is_no_text
    reason = "the label is missing; if the row has an empty list, write []"
    return Fault(missing, MISSING_VALUE, name, constant_reason(reason))


def _wrong_cells(
    wrong: np.ndarray, name: str, cells: Cells, kind: ValueType, spelling: Spelling
) -> Iterator[Fault]:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        if cause := refusal(cells.type, kind):
            yield Fault(wrong, WRONG_COLUMN, name, constant_reason(cause))
            return
    elif (is_key := np.array([isinstance(cell, BadKey) for cell in cells], bool)).any():
        is_whole = np.array([getattr(cell, "is_of_whole_row", False) for cell in cells], bool)
        yield Fault(is_whole, UNKNOWN_KEYS, None, lambda row: cells[row].reason)
        yield Fault(is_key & ~is_whole, BAD_KEY, name, lambda row: cells[row].reason)
        wrong = wrong & ~is_key
    yield Fault(wrong, WRONG_TYPE, name, _wrong_type(cells, kind, spelling))


def _wrong_type(cells: Cells, kind: ValueType, spelling: Spelling) -> Callable[[int], str]:
    """From a row to its reason."""
    cell, wanted = cell_getter(cells), kind.with_article()

    def reason(row: int) -> str:
        value = cell(row)
        if isinstance(value, str):
            text = value
        elif isinstance(value, bytes):
            text = as_text(value)
            if kind.base == "string" and not kind.depth:
                fix = "set source.encoding to the file's own, or declare it as bytes"
                return f"{quoted(text)} does not decode as text; {fix}"
        elif value is NotImplemented:
            return "its path leads through a value that is not an object"
        elif name := type_of(value):
            shown = "" if isinstance(value, Unfit) else f", as in {quoted(value)}"
            return f"its type is {name}{shown}, which can't be read as {wanted}"
        else:
            text = as_json(value)
        return f"{quoted(text)} is not {wanted}{_hint(text, kind, spelling)}"

    return reason


def _hint(text: str, kind: ValueType, spelling: Spelling) -> str:
    if kind.depth:
        if "..." in text:
            return "; NumPy cut it short, so write the column again from lists"
        if text.startswith(("[", "(")):
            return ", or has a missing item"
        return '; for a|b, declare it as string, and use the op split: "|"' * (not text.isdecimal())
    if kind.base == "timestamp" and spelling.epoch_unit and re.match(epochs.NUMBER, text):
        unit = spelling.epoch_unit
        if re.match(epochs.LOOK_ALIKE, text):
            return f", but looks like a date; if it is an epoch time, set source.epoch_unit: {unit}"
        return f" in epoch {UNIT_NAMES[unit]}; see source.epoch_unit"
    if kind.base == "timestamp" and re.fullmatch(r"[2-5]\d{4}(\.\d*)?", text):
        return "; if it is a spreadsheet's day, format its cells as dates there"
    if kind.base in ("int", "float") and spelling.unit != ANY_UNIT:
        cells = pa.array([text.encode(errors="replace")])
        if not coerce(cells, kind, replace(spelling, unit=ANY_UNIT))[1][0]:
            return f" in {spelling.unit}" if spelling.unit else "; the fitted data had no such sign"
    return " with a decimal comma" if spelling.decimal == "," and "." in text else ""
