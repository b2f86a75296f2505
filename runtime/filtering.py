"""Which rows pass `source.where`, and which files have none that can."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import to_bool_array
from ..columns.coerce import coerce
from ..schemas.conditions import Comparison, Condition, Joined
from ..schemas.job import ReadSettings
from ..schemas.spelling import Spelling
from ..sources.names import folded
from ..sources.tables.partitions import Partition, as_cells

_FUNCTIONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def may_pass(
    conditions: Iterable[Condition],
    columns: Mapping[str, pa.Array],
    wrong: Mapping[str, np.ndarray],
    rows: int,
) -> np.ndarray:
    """A cell that can't be read, or a column that is not there, rules no row out."""
    masks = (_may_pass(condition, columns, wrong, rows) for condition in conditions)
    return np.logical_and.reduce([np.ones(rows, bool), *masks])


def _may_pass(
    condition: Condition,
    columns: Mapping[str, pa.Array],
    wrong: Mapping[str, np.ndarray],
    rows: int,
) -> np.ndarray:
    if isinstance(condition, Joined):
        combine = np.logical_and if condition.word == "and" else np.logical_or
        return combine.reduce([_may_pass(part, columns, wrong, rows) for part in condition.parts])
    if condition.column not in columns:
        return np.ones(rows, bool)
    return _passes(condition, columns[condition.column]) | wrong.get(condition.column, False)


def is_ruled_out(
    partition: Partition, conditions: Collection[Condition], settings: ReadSettings
) -> bool:
    """Whether no row with these values can pass. A value with outer spaces may get trimmed."""
    values = {
        folded(key): value for key, value in partition if value is None or value == value.strip()
    }
    columns, wrong = {}, {}
    spelling = Spelling(missing_values=settings.source.missing_values)
    for name in {name for condition in conditions for name in condition.columns}:
        if name in settings.schema and folded(name) in values:
            cells = as_cells(values[folded(name)], name, settings)
            columns[name], wrong[name] = coerce(cells, settings.schema[name], spelling)
    return not may_pass(conditions, columns, wrong, 1)[0]


def _passes(condition: Comparison, column: pa.Array) -> np.ndarray:
    """As in SQL, a missing value fails every comparison."""
    if not condition.operands:
        return to_bool_array(
            column.is_null() if condition.operator == "is missing" else column.is_valid()
        )
    if pa.types.is_integer(column.type) and not all(
        type(o) is int and abs(o) < 2**63 for o in condition.operands
    ):
        column = column.cast(pa.float64(), safe=False)
    is_float = pa.types.is_floating(column.type)
    operands = pa.array([float(o) if is_float else o for o in condition.operands]).cast(
        column.type, safe=False
    )
    if condition.operator in _FUNCTIONS:
        return to_bool_array(
            pc.call_function(_FUNCTIONS[condition.operator], [column, operands[0]])
        )
    return (
        to_bool_array(pc.is_in(column, operands)) == (condition.operator == "in")
    ) & to_bool_array(column.is_valid())
