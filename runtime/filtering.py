"""Which rows pass `source.where`, and which files have none that can."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa

from ..columns.coerce import coerce
from ..schemas.conditions import Condition
from ..schemas.job import ReadSettings
from ..schemas.spelling import Spelling
from ..sources.names import folded
from ..sources.tables.partitions import Partition, as_cells
from ..transforms.expressions import ColumnEvaluator


def may_pass(
    conditions: Iterable[Condition],
    columns: Mapping[str, pa.Array],
    wrong: Mapping[str, np.ndarray],
    rows: int,
) -> np.ndarray:
    """A cell that can't be read, or a column that is not there, rules no row out."""
    passes = np.ones(rows, bool)
    for condition in conditions:
        names = condition.columns
        inputs = [columns[name] if name in columns else pa.nulls(rows) for name in names]
        unknown = [wrong.get(name) if name in columns else np.ones(rows, bool) for name in names]
        passes &= ColumnEvaluator(inputs, unknown).result(condition.tree)[0]
    return passes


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
