"""A table with a row per key. It is kept in assets, and is variables and a hash table in the graph.

Tensors of it have a row 0 in front, for any other key.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import as_text, combine_chunks
from ....columns.text_forms import NO_TOKENS
from ....schemas.errors import DataError, JobError
from ....schemas.lazy import Tensor, tf
from ....schemas.op import Op
from ....summaries.by_key import Columns, PerKey
from ...fitted import Asset, Fitted
from ...values import Values, list_of_each_item
from .token_files import token_asset
from .token_ids import FORM_VALUES, form_assets, host_ids, token_ids

KEY = "$key"
MAX_NUMBERS = 100_000_000
TABLE_VALUES = ("keys", "size", "file", "table", *FORM_VALUES)
"""The fitted values that `table_assets` gives."""
Of = Callable[[pa.Table], np.ndarray]
"""From a table of fitted values to a parameter for each of its rows."""


@dataclass(frozen=True)
class KeyTableOp(Op):
    def plain(self, fitted: Fitted) -> dict[str, Any]:
        """With the table under "per", as a dict of each key's values."""
        plain = super().plain(fitted)
        if "table" not in fitted:
            return plain
        per = {}
        for row in read_table(fitted).to_pylist():
            key = row.pop(KEY)
            per[key if key is None else as_text(key)] = {
                name: value for name, value in row.items() if value is not None
            }
        overall = {name: value for name, value in plain.items() if name not in TABLE_VALUES}
        return overall | {"per": per}


def table_assets(
    keys: pa.Array, columns: Mapping[str, Any], mixed_forms: pa.Array | None = NO_TOKENS
) -> dict[str, Any]:
    """Fitted values for these tokens. The last may be null, for a missing key.

    `mixed_forms` are those of their summary. None is for bytes, which have no other forms.
    """
    table, file = pa.table({KEY: keys, **columns}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(table)
    return {
        "keys": len(keys),
        "size": len(keys) - keys.null_count,
        "file": token_asset(keys.drop_null()),
        "table": Asset(file.getvalue().to_pybytes(), ".arrow"),
    } | ({} if mixed_forms is None else form_assets(keys.drop_null(), mixed_forms))


def check_size(op: Op, keys: int, numbers_per_key: int, fix: str) -> None:
    if keys * numbers_per_key > MAX_NUMBERS:
        raise DataError(
            f"{op.name} would keep {numbers_per_key:,} numbers for each of {keys:,} keys, and "
            f"{MAX_NUMBERS:,} in all is the limit. {fix}, or fewer keys: vocabulary with top_k "
            "keeps the frequent ones."
        )


def read_table(fitted: Fitted) -> pa.Table:
    return fitted.once("table", lambda: pa.ipc.open_file(fitted.asset("table").read()).read_all())


def column_of(table: pa.Table, name: str) -> pa.Array:
    return combine_chunks(table[name])


def key_rows(keys: Values, fitted: Fitted) -> Tensor:
    """Each key's row."""
    found, size = token_ids(keys, fitted)[0], fitted["size"]
    return keys.unless_missing(found, size if fitted["keys"] > size else -1) + 1


def gathered(fitted: Fitted, name: str, make: Callable[[], Any], rows: Tensor) -> Tensor:
    """These rows of the array that `make` gives, which is made once."""
    variable = fitted.variable(name, make)
    return tf.ensure_shape(tf.gather(variable, rows), [None, *variable.shape[1:]])


def with_row_0(first: Any, rest: np.ndarray) -> np.ndarray:
    return np.concatenate([np.broadcast_to(first, (1, *rest.shape[1:])), rest])


@dataclass(frozen=True)
class PerKeyOp(KeyTableOp):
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
        columns = self.fit_keys(len(keys), entries)
        return fitted | table_assets(keys, columns, summary.by_key.mixed_forms)

    def fit_overall(self, summary: Any) -> dict[str, Any]:
        raise NotImplementedError

    def fit_keys(self, keys: int, entries: Columns) -> dict[str, Any]:
        """The same values as columns, with a row per key."""
        raise NotImplementedError


class Parameters:
    """An op's parameters for a batch: constants or, with `per`, one for each value."""

    def __init__(self, x: Values, fitted: Fitted) -> None:
        self._fitted = fitted
        tables = map(_statistics, fitted.members)
        self.table = pa.concat_tables(tables, promote_options="permissive")
        self._rows = None
        if len(self.table) > len(fitted.members):
            self._rows = key_rows(x.other_inputs[0], fitted)
            for splits in x.splits:
                self._rows = tf.gather(self._rows, list_of_each_item(splits))

    def get(self, name: str, of: Of) -> Tensor:
        if self._rows is None:
            return self._fitted.by_column(of(self.table))
        return gathered(self._fitted, name, lambda: of(self.table), self._rows)


def host_parameter(fitted: Fitted, of: Of) -> np.ndarray:
    """The same for `decode`, which puts the rows' keys into `fitted`.

    In an export's graph, it puts in a function that picks each row's parameter.
    """
    table = _statistics(fitted)
    if len(table) == 1:
        return of(table)[0]
    if "row_keys" not in fitted:
        raise JobError("This feature is fitted per key. Pass each row's key as `keys=`.")
    if callable(keys := fitted["row_keys"]):
        return keys(of(table))
    texts = pa.array(keys.ravel(), pa.large_binary())
    if fitted["keys_have_forms"] and "file" in fitted:
        rows = host_ids(texts, fitted) + 1
    else:
        rows = pc.index_in(texts, table[KEY]).fill_null(0).to_numpy()
    return of(table)[rows].reshape(keys.shape)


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
