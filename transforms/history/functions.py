"""The function from rows and events, both grouped by key, to the rows' window values."""

from collections.abc import Callable, Mapping, Sequence

from ...schemas.graph import Step
from ...schemas.history.windows import GAP, NO_HISTORY, column_of, table_of
from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import EventSpec
from ...schemas.value_type import ValueType
from ..evaluation import Evaluation
from ..faults.gaps import lost_rows, unfilled_steps
from ..fitted import FittedSteps
from ..values import Values
from .timeline import ROW_GROUPS

Columns = dict[str, dict[str, Tensor]]
"""Each has its `flat` values. A list has `splits`, and an int that can be missing has `missing`."""


def grouped_schema(table: EventSpec) -> dict[str, ValueType]:
    """The events have a list for each group, and the other two a value for each row."""
    of_rows = {table.row_time: ValueType("timestamp"), ROW_GROUPS: ValueType("int")}
    return table.input_schema | of_rows


def window_function(
    table: EventSpec, values: Sequence[Step], marked: Mapping[str, Step], fitted: FittedSteps
) -> Callable[[Mapping[str, Tensor]], Columns]:
    """For the window values that come from this table, and the marks of any `marked` features."""

    def columns(raw: Mapping[str, Tensor]) -> Columns:
        evaluation = Evaluation(raw, fitted)
        own = (value for value in values if table_of(value).name == table.name)
        found = {column_of(value): _parts(evaluation.values(value)) for value in own}
        return found | _marks(table, marked, evaluation) if marked else found

    return columns


def _marks(table: EventSpec, features: Mapping[str, Step], evaluation: Evaluation) -> Columns:
    """The rows with no history, and those in whose window an op loses a value."""
    found = {NO_HISTORY + table.name: evaluation.timeline(table).has_none_within(table.reach)}
    for name, last in features.items():
        for step, _ in unfilled_steps(name, last):
            if step.op and step.is_windowed and table_of(step).name == table.name:
                key = f"{GAP}{step.op.name}${name}"
                found[key] = lost_rows(step, evaluation) | found.get(key, False)
    return {name: {"flat": mask} for name, mask in found.items()}


def _parts(x: Values) -> dict[str, Tensor]:
    parts = {"flat": x.flat}
    if x.flat.shape.rank == 2:
        splits = tf.range(tf.shape(x.flat, tf.int64)[0] + 1) * x.flat.shape[1]
        return {"flat": tf.reshape(x.flat, [-1]), "splits": splits}
    if x.missing is not None and x.flat.dtype == tf.int64:
        parts["missing"] = x.missing
    elif x.missing is not None:
        parts["flat"] = x.unless_missing(x.flat, "" if x.flat.dtype == tf.string else float("nan"))
    return parts | ({"splits": x.splits[0]} if x.splits else {})
