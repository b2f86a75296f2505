"""A column of a side table, by each row's key."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import as_tokens, list_parts, to_bool_array
from ....columns.tensors import to_tensor
from ....columns.text_forms import vietnamese_forms
from ....schemas.errors import InvalidSetting, quoted
from ....schemas.lazy import Tensor, tf
from ....schemas.value_type import ValueType
from ...fitted import Fitted, pairs
from ...values import Values, is_missing
from ..common import DecodedAsIs
from ..common.key_table import KEY, KeyTableOp, column_of, gathered, read_table, table_assets
from ..common.token_ids import exact_ids, token_ids

_AMBIGUOUS, _NOT_PADDED = -1, -2
_NUMBERS = "[0-9]+([-/_|: ][0-9]+)*"
"""One, or several that an expr has joined into a key."""
_PADDING, _UNPADDED = r"\.0$|(^|[^0-9])0+", r"\1"


def lookup_rows(keys: Values, fitted: Fitted) -> Tensor:
    """As `key_rows`. A whole number that the table lacks may match as it is spelled there."""
    ids, tokens = token_ids(keys, fitted)
    digits = fitted.once("digit keys", lambda: _DigitKeys.of(column_of(read_table(fitted), KEY)))
    # An int has no zeros to take off, so it can only match a key that has some.
    if digits.has_any if keys.flat.dtype == tf.string else digits.has_padded:
        at = tf.where(ids < 0)
        ids = tf.tensor_scatter_nd_update(ids, at, digits.ids_of(tf.gather_nd(tokens, at), fitted))
    return keys.unless_missing(ids, -1) + 1


@dataclass(frozen=True)
class _DigitKeys:
    pattern: str
    has_any: bool
    has_padded: bool
    unpadded: pa.Array
    """The keys with leading zeros or a final .0, without those."""
    ids: np.ndarray
    """Of those keys. Where the table has the same number twice, neither is meant."""

    @classmethod
    def of(cls, keys: pa.Array) -> "_DigitKeys":
        text = keys.view(pa.large_string())
        # A gap in a column makes pandas write 1001 as 1001.0. But beside 250.1, 250.0 is a code.
        has_codes = pc.any(pc.match_substring_regex(text, r"^[0-9]+\.[0-9]*[1-9]")).as_py()
        pattern = _NUMBERS if has_codes else rf"{_NUMBERS}(\.0)?"
        is_digits = pc.match_substring_regex(text, f"^{pattern}$")
        is_padded = pc.and_(is_digits, pc.match_substring_regex(text, _PADDING))
        ids = np.flatnonzero(to_bool_array(is_padded))
        unpadded = pc.replace_substring_regex(
            text.take(ids), _PADDING, _UNPADDED
        ).dictionary_encode()
        numbers, owners = unpadded.dictionary, unpadded.indices.to_numpy()
        uses = np.bincount(owners, minlength=len(numbers))
        uses[pc.index_in(text.filter(is_digits), numbers).drop_null().to_numpy()] += 1
        own = np.full(len(numbers), _AMBIGUOUS, np.int64)
        own[owners] = np.where(uses[owners] == 1, ids, _AMBIGUOUS)
        has_padded = text.take(ids[:2]).tolist() not in ([], ["0"])
        return cls(pattern, pc.any(is_digits).as_py(), has_padded, numbers, own)

    def ids_of(self, tokens: Tensor, fitted: Fitted) -> Tensor:
        numbers = tf.strings.regex_replace(tokens, _PADDING, _UNPADDED)
        ids = exact_ids(numbers, fitted)
        if len(self.ids):
            padded = fitted.table(
                "padded keys", lambda: pairs(to_tensor(self.unpadded), self.ids), _NOT_PADDED
            ).lookup(numbers)
            ids = tf.where(padded == _NOT_PADDED, ids, padded)
        return tf.where(tf.strings.regex_full_match(tokens, self.pattern), ids, np.int64(-1))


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
        # It is fitted before any row is read, so it expects the one mixed form that is common.
        mixed = None if pa.types.is_large_binary(known[0].type) else vietnamese_forms(keys)
        return table_assets(keys.take(order), columns, mixed)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        kind, rows, splits = ValueType.parse(self.type), lookup_rows(x, fitted), x.splits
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
