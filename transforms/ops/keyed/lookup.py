"""A column of a side table, by each row's key."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import as_tokens, list_parts, to_bool_array
from ....columns.tensors import to_tensor
from ....schemas.errors import InvalidSetting, quoted
from ....schemas.lazy import Tensor, tf
from ....schemas.value_type import ValueType
from ...fitted import Fitted
from ...values import Values, is_missing
from ..common import DecodedAsIs
from ..common.key_table import KeyTableOp, column_of, gathered, key_rows, read_table, table_assets


@dataclass(frozen=True)
class Lookup(KeyTableOp, DecodedAsIs):
    """An unknown or missing key gives a missing value, or an empty list."""

    name = "lookup"
    makes_ids = "codes"
    replaces_values = True
    refit_keeps_meaning = True
    is_for_chains = False
    table: str
    column: str
    type: str

    @classmethod
    def of(cls, table: str, column: str, kind: ValueType) -> "Lookup":
        return cls(table, column, str(kind))

    def result(self, given: ValueType) -> ValueType:
        kind = ValueType.parse(self.type)
        if (depth := given.depth + kind.depth) > 2:
            raise InvalidSetting(
                f"{quoted(self.column)} for each of a list of keys would nest lists {depth} deep, "
                "and two is the limit. Flatten one of them."
            )
        return replace(kind, depth=depth, optional=not depth)

    def why_optional(self) -> str:
        return f"lookup {quoted(self.table)} has no value for an unknown key"

    def shared_fit(self) -> str:
        return self.table

    def fit_with(self, summary: None, known: tuple[pa.Array, pa.Table]) -> dict[str, Any]:
        """`known` is the keys, none of them twice, and their rows."""
        keys = as_tokens(known[0])
        order = pc.sort_indices(keys)
        columns = {name: column_of(known[1], name).take(order) for name in known[1].column_names}
        return table_assets(keys.take(order), columns)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        kind, rows, splits = ValueType.parse(self.type), key_rows(x, fitted), x.splits
        *levels, items = fitted.once(f"parts of {self.column}", lambda: self._parts(fitted))

        def taken(part: str, make: Any, at: Tensor) -> Tensor:
            return gathered(fitted, f"{part} of {self.column}", make, at)

        for level, offsets in enumerate(levels):
            starts, ends = (taken(f"offsets {level}", offsets.copy, rows + n) for n in (0, 1))
            lists = tf.ragged.range(starts, ends)
            rows, splits = lists.values, (*splits, lists.row_splits)
        flat = taken("values", lambda: to_tensor(items), rows)
        missing: Tensor = is_missing(flat)
        if kind.is_integer:
            missing = taken("gaps", lambda: to_bool_array(items.is_null()), rows)
        flat = tf.cast(flat, tf.float64) if kind.base == "float" else flat
        values = Values(flat, missing, splits, cardinality=2 if kind.ids else None)
        return values.keeping(~missing) if levels else values

    def _parts(self, fitted: Fitted) -> list[Any]:
        """The offsets of each level of lists, and then the items."""
        column = column_of(read_table(fitted), self.column)
        parts = [pa.concat_arrays([pa.nulls(1, column.type), column])]
        while pa.types.is_large_list(parts[-1].type):
            parts[-1:] = list_parts(parts[-1])
        return parts
