"""A table with a row per key. It is kept in assets, and is variables and a hash table in the graph.

Tensors of it have a row 0 in front, for any other key.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ....columns.arrays import as_text, combine_chunks
from ....schemas.errors import DataError
from ....schemas.op import Op
from ...fitted import Asset, Fitted
from ...lazy import Tensor, tf
from ...values import Values
from .token_files import token_asset, token_table

KEY = "$key"
MAX_NUMBERS = 100_000_000
_OWN_VALUES = ("keys", "size", "file", "table")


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
        return {name: value for name, value in plain.items() if name not in _OWN_VALUES} | {
            "per": per
        }


def table_assets(keys: pa.Array, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Fitted values for these tokens. The last may be null, for a missing key."""
    table, file = pa.table({KEY: keys, **columns}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(table)
    return {
        "keys": len(keys),
        "size": len(keys) - keys.null_count,
        "file": token_asset(keys.drop_null()),
        "table": Asset(file.getvalue().to_pybytes(), ".arrow"),
    }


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
    tokens, size = keys.tokens(), fitted["size"]
    found = token_table(fitted).lookup(tokens) if size else -tf.ones_like(tokens, tf.int64)
    return keys.unless_missing(found, size if fitted["keys"] > size else -1) + 1


def gathered(fitted: Fitted, name: str, make: Callable[[], Any], rows: Tensor) -> Tensor:
    """These rows of the array that `make` gives, which is made once."""
    variable = fitted.variable(name, make)
    return tf.ensure_shape(tf.gather(variable, rows), [None, *variable.shape[1:]])


def with_row_0(first: Any, rest: np.ndarray) -> np.ndarray:
    return np.concatenate([np.broadcast_to(first, (1, *rest.shape[1:])), rest])
