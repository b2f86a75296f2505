"""Which split and fold each row belongs to."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ..columns.arrays import parents_of, to_bool_array
from ..columns.hashing import hash_rows, mix
from ..schemas.settings import Splits


def assign(
    splits: Splits,
    columns: Mapping[str, pa.Array],
    rows: int,
    hashes: np.ndarray | None = None,
    bounds: np.ndarray | None = None,
) -> tuple[list[str | None], np.ndarray]:
    """Names, and each row's index into them. A row with no time or no name gets None.

    `hashes` are those of `key_hashes`, if they are at hand. With `bounds`, the rows between each
    two are those of one part, and get what they would get alone.
    """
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
    hashes = key_hashes(splits, columns, rows) if hashes is None else hashes
    if not splits.by:
        # Equal rows would all land together, and a table of few distinct rows miss its fractions.
        hashes = mix(hashes + _earlier_equals(hashes, bounds))
    # In the order of the names, so that the order in the job file doesn't matter.
    ordered = sorted((splits.fractions or {}).items())
    edges = np.cumsum([share for _, share in ordered])
    positions = (hashes >> np.uint64(11)) / 2**53 * edges[-1]
    return [name for name, _ in ordered], np.searchsorted(edges[:-1], positions, "right")


def key_hashes(splits: Splits, columns: Mapping[str, pa.Array], rows: int) -> np.ndarray:
    """Equal for rows that are equal in `by`, or without it in every column."""
    return hash_rows([columns[name] for name in sorted(splits.by or columns)], rows, splits.seed)


def fold_hashes(splits: Splits, hashes: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
    """For each row, an int64 of 0 or more. Its remainder is the row's fold."""
    if not splits.by:
        earlier = _earlier_equals(hashes, bounds)
        hashes = mix(hashes + earlier)
        if earlier.any():
            # The first such row of every part would be in one fold, which then tells its label.
            bounds = np.array([0, len(hashes)]) if bounds is None else np.unique(bounds)
            sums = np.add.reduceat(hashes, bounds[:-1])
            sums[np.maximum.reduceat(earlier, bounds[:-1]) == 0] = 0
            hashes = hashes ^ np.repeat(sums, np.diff(bounds))
    return (mix(hashes) >> np.uint64(1)).astype(np.int64)


def _earlier_equals(hashes: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """For each row, how many before it in its part have its hash."""
    order, positions = np.argsort(hashes, kind="stable"), np.arange(len(hashes))
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = np.diff(hashes[order]) != 0
    if bounds is not None and len(bounds) > 2:
        is_first[1:] |= np.diff(parents_of(bounds)[order]) != 0
    ranks = np.empty(len(hashes), np.uint64)
    ranks[order] = positions - np.maximum.accumulate(positions * is_first)
    return ranks
