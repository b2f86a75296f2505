"""Which rows pass `source.where`, and which split and fold each row belongs to."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import to_bool_array
from ...columns.hashing import hash_rows, mix
from ...schemas.conditions import Condition
from ...schemas.settings import Splits

_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def passes(condition: Condition, column: pa.Array) -> np.ndarray:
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
    if condition.operator in _COMPARISONS:
        return to_bool_array(
            pc.call_function(_COMPARISONS[condition.operator], [column, operands[0]])
        )
    return (
        to_bool_array(pc.is_in(column, operands)) == (condition.operator == "in")
    ) & to_bool_array(column.is_valid())


def assign(
    splits: Splits, columns: Mapping[str, pa.Array], rows: int
) -> tuple[list[str | None], np.ndarray]:
    """Names, and each row's index into them. A row with no time or no name gets None."""
    if splits.column is not None:
        encoded = columns[splits.column].dictionary_encode()
        return [*encoded.dictionary.tolist(), None], encoded.indices.fill_null(
            len(encoded.dictionary)
        ).to_numpy()
    names: list[str | None] = [*splits.declared, None]
    if splits.time:
        times = columns[splits.time.column]
        codes = np.searchsorted(
            list(splits.time.starts().values()), times.fill_null(0).to_numpy(), "right"
        )
        return names, np.where(to_bool_array(times.is_valid()), codes, len(names) - 1)
    hashes, _ = _hashes(splits, columns, rows)
    # In the order of the names, so that the order in the job file doesn't matter.
    ordered = sorted((splits.fractions or {}).items())
    edges = np.cumsum([share for _, share in ordered])
    positions = (hashes >> np.uint64(11)) / 2**53 * edges[-1]
    return [name for name, _ in ordered], np.searchsorted(edges[:-1], positions, "right")


def fold_hashes(splits: Splits, columns: Mapping[str, pa.Array], rows: int) -> np.ndarray:
    """For each row, an int64 of 0 or more. Its remainder is the row's fold."""
    hashes, has_equal_rows = _hashes(splits, columns, rows)
    if has_equal_rows:
        # The first such row of every range would be in one fold, which then tells its label.
        hashes = hashes ^ hashes.sum(keepdims=True)
    return (mix(hashes) >> np.uint64(1)).astype(np.int64)


def _hashes(splits: Splits, columns: Mapping[str, pa.Array], rows: int) -> tuple[np.ndarray, bool]:
    """And whether it had to tell equal rows apart."""
    hashes = hash_rows([columns[name] for name in sorted(splits.by or columns)], rows, splits.seed)
    if splits.by:
        return hashes, False
    # Equal rows would all land together, and a table of few distinct rows miss its fractions.
    earlier = _earlier_equals(hashes)
    return mix(hashes + earlier), bool(earlier.any())


def _earlier_equals(hashes: np.ndarray) -> np.ndarray:
    order = np.argsort(hashes, kind="stable")
    ranks = np.empty(len(hashes), np.uint64)
    ranks[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return ranks
