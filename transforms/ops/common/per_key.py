"""`per: COLUMN`: a statistic for each key, with the overall one for any other key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.errors import JobError
from ....summaries.by_key import Columns, PerKey
from ...fitted import Fitted
from ...lazy import Tensor, tf
from ...values import Values, list_of_each_item
from .key_table import KEY, KeyTableOp, gathered, key_rows, read_table, table_assets

Of = Callable[[pa.Table], np.ndarray]
"""From a table of fitted values to a parameter for each of its rows."""


@dataclass(frozen=True)
class PerKeyOp(KeyTableOp):
    reads_as = "amount"
    per: str | None = field(
        default=None, kw_only=True, metadata={"description": "Fit for each value of this column."}
    )

    def key_column(self) -> str | None:
        return self.per

    def fit(self, summary: PerKey[Any]) -> dict[str, Any]:
        fitted = self.fit_overall(summary.overall)
        if self.per is None:
            return fitted
        keys, entries = summary.by_key.result()
        return fitted | table_assets(keys, self.fit_keys(len(keys), entries))

    def describe(self, fitted: Mapping[str, Any]) -> str:
        keys = fitted.get("keys", len(fitted.get("per", ())))
        return super().describe(fitted) + (f", and for each of {keys:,} keys" if self.per else "")

    def fit_overall(self, summary: Any) -> dict[str, Any]:
        raise NotImplementedError

    def fit_keys(self, keys: int, entries: Columns) -> dict[str, Any]:
        """The same values as columns, with a row per key."""
        raise NotImplementedError


class Parameters:
    """An op's parameters for a batch: constants or, with `per`, one for each value."""

    def __init__(self, x: Values, fitted: Fitted) -> None:
        self._fitted, self.table = fitted, _statistics(fitted)
        self._rows = None
        if len(self.table) > 1:
            self._rows = key_rows(x.other_inputs[0], fitted)
            for splits in x.splits:
                self._rows = tf.gather(self._rows, list_of_each_item(splits))

    def get(self, name: str, of: Of) -> Tensor:
        if self._rows is None:
            return tf.constant(of(self.table)[0])
        return gathered(self._fitted, name, lambda: of(self.table), self._rows)


def host_parameter(fitted: Fitted, of: Of) -> np.ndarray:
    """The same for `decode`, which puts the rows' keys into `fitted`."""
    table = _statistics(fitted)
    if len(table) == 1:
        return of(table)[0]
    if "row_keys" not in fitted:
        raise JobError("This feature is fitted per key. Pass each row's key as `keys=`.")
    keys = fitted["row_keys"]
    rows = pc.index_in(pa.array(keys.ravel(), pa.large_binary()), table[KEY]).fill_null(0)
    return of(table)[rows.to_numpy()].reshape(keys.shape)


def _statistics(fitted: Fitted) -> pa.Table:
    """The overall values, and then each key's."""

    def make() -> pa.Table:
        own = {name: [value] for name, value in fitted.items() if name not in ("per", "row_keys")}
        tables = [pa.table(own | {KEY: pa.nulls(1, pa.large_binary())})]
        if fitted.get("keys"):
            tables.append(read_table(fitted))
        elif per := fitted.get("per"):  # format 1 has them in the manifest
            keys = pa.array(list(per), pa.large_binary())
            values = pa.Table.from_struct_array(pa.array(list(per.values())))
            tables.append(values.append_column(KEY, keys))
        return pa.concat_tables(tables, promote_options="permissive")

    return fitted.once("statistics", make)
