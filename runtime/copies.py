"""Whether a table's equal rows are copies of one another, or equal by chance."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ..columns.hashing import hash_rows, mix
from ..schemas.value_type import ValueType

_LEAST_REPEATS, _LEAST_SHARE = 3, 0.02
"""Fewer repeated rows than this do no harm in one split, whatever their cause."""
_FEW_ROWS, _MANY_TIMES = 32, 4
_LEAST_MEASURED = 10
"""So many rows that all differ in two measures, such as floats, are not a few combinations."""
_LONGEST_CATEGORY = 40
_EXPLAINED, _EXPLAINED_IF_CROWDED = 0.6, 0.15
"""Shares of the repeats. A label that its key foretells leaves fewer near misses."""
_MOST_COLUMNS = 64
_MOST_ODDS = 100
_MOST_COPIES, _NEARLY_ALL, _VARIED_COUNTS = 32, 0.9, 3


def spread_in(
    columns: Mapping[str, pa.Array],
    schema: Mapping[str, ValueType],
    hashes: np.ndarray,
    share: float,
) -> int | None:
    """How many equal rows stay together as they are spread: 1, or k if the table is there k times.

    None if all stay together. From some rows and their hashes, which are this share of the table.
    """
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    rows, repeats = len(hashes), len(hashes) - len(counts)
    if repeats < max(_LEAST_REPEATS, _LEAST_SHARE * rows * share):
        return None
    cells = [hash_rows([c.take(firsts)], len(firsts), n) for n, c in enumerate(columns.values())]
    sizes = [len(np.unique(own)) for own in cells]
    measures = [
        s for s, n in zip(sizes, columns, strict=True) if not _is_category(columns[n], schema[n])
    ]
    are_measurements = len(counts) >= _LEAST_MEASURED and measures.count(len(counts)) > 1
    if len(counts) <= min(_FEW_ROWS, rows / _MANY_TIMES) and not are_measurements:
        return 1
    possible = math.inf if measures else math.prod(sizes)
    copies = max(k for k in range(1, _MOST_COPIES + 1) if np.mean(counts % k == 0) >= _NEARLY_ALL)
    if possible <= rows / _MANY_TIMES:  # a table that is balanced by design has equal counts
        return copies if len(np.unique(counts)) >= _VARIED_COUNTS else 1
    if copies > 1:
        # Kept together, a key's rows would be sorted into splits and folds by their label.
        is_coarse = possible <= rows and _are_chance(cells, -(-counts // copies), is_crowded=True)
        return copies if is_coarse else None
    return 1 if _are_chance(cells, counts, possible <= rows) else None


def _are_chance(cells: list[np.ndarray], counts: np.ndarray, is_crowded: bool) -> bool:
    if (repeats := counts.sum() - len(counts)) < _LEAST_REPEATS:
        return False
    whole = np.sum([mix(own) for own in cells], 0)
    expected = (_by_chance(own, whole - mix(own), counts) for own in cells[:_MOST_COLUMNS])
    return max(expected) >= (_EXPLAINED_IF_CROWDED if is_crowded else _EXPLAINED) * repeats


def _is_category(column: pa.Array, kind: ValueType) -> bool:
    if kind.depth or kind.base in ("float", "timestamp"):
        return False
    return column.nbytes <= _LONGEST_CATEGORY * len(column)


def _by_chance(cells: np.ndarray, rest: np.ndarray, counts: np.ndarray) -> float:
    """How many repeats one column explains, given each distinct row's cell, other cells and count.

    Where rows are equal by chance, more still are equal in all columns but one. Copies have no
    such near misses. The odds of a cell come from the other rows, so copies don't raise them.
    """
    with_cell, with_rest = (_totals(own, counts) for own in (cells, rest))
    hits = with_cell - counts
    odds = hits / np.maximum(counts.sum() - with_rest - hits, 1)
    rates = (with_rest - counts) * np.minimum(odds, _MOST_ODDS)
    return float((rates * counts / (counts + 1)).sum())  # unbiased for a Poisson count, less 1


def _totals(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    groups = np.unique(keys, return_inverse=True)[1]
    return np.bincount(groups, counts)[groups]
