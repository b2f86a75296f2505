"""Rejects the rows whose label or weight is missing, or is not in train's vocabulary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...columns.arrays import plain
from ...schemas.errors import quoted
from ...schemas.lazy import Tensor
from ...schemas.op import Op
from ...schemas.value_type import ValueType
from ...sources.common.objects import as_json
from ...transforms.faults.gaps import MISSING, UNSEEN
from ...transforms.raw import raw_tensors
from ..batch import Rows, constant_reason, run_rejecting_failures
from ..ledger import MISSING_LABEL, UNSEEN_LABEL, Ledger


@dataclass(frozen=True)
class LabelCheck:
    name: str
    columns: Sequence[str]
    ops: Sequence[Op]
    schema: Mapping[str, ValueType]
    states: Callable[[Mapping[str, Tensor]], Tensor]
    """From the columns to each row's state."""

    def good_rows(self, batch: Rows, ledger: Ledger, image: str | None = None) -> Rows:
        if not len(batch):
            return batch
        batch, states = run_rejecting_failures(batch, self._states_of, ledger, image)
        if states is None or not states.any():
            return batch
        column = self.columns[0]
        cells = batch.columns[column]
        batch = batch.without(
            states == UNSEEN, ledger, UNSEEN_LABEL, column, lambda row: self._unseen(cells[row])
        )
        reason = constant_reason(self._missing())
        named = column if len(self.columns) == 1 else None
        is_missing = states[states != UNSEEN] == MISSING
        return batch.without(is_missing, ledger, MISSING_LABEL, named, reason)

    def _states_of(self, rows: Rows) -> np.ndarray:
        columns = {name: plain(rows.columns[name]) for name in self.columns}
        return self.states(raw_tensors(columns, self.schema)).numpy()

    def _missing(self) -> str:
        fix = "make it an expr that has a value, as with coalesce"
        if any(op.name == "log1p" for op in self.ops):
            fix += ". log1p has none for -1 or less: drop those too, or put clip before it"
        return (
            f"{quoted(self.name)} has no value, and a label or a weight is never filled in. Drop "
            f"such rows with source.where, or {fix}"
        )

    def _unseen(self, cell: pa.Scalar) -> str:
        is_a_cell = not any(op.replaces_values for op in self.ops)
        if not is_a_cell or (value := cell.as_py()) is None:
            return f"label {quoted(self.name)} is missing, or not in train's vocabulary"
        text = value if isinstance(value, str) else as_json(value)
        return f"the label {quoted(text)} is not in train's vocabulary"
