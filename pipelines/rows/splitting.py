"""Which split and fold each row belongs to."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...columns.arrays import to_bool_array
from ...columns.hashing import hash_rows, mix
from ...schemas.settings import Splits


def assign(
    splits: Splits, columns: Mapping[str, pa.Array], rows: int, hashes: np.ndarray | None = None
) -> tuple[list[str | None], np.ndarray]:
    """Names, and each row's index into them. A row with no time or no name gets None.

    `hashes` are those of `key_hashes`, if they are at hand.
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
    hashes, _ = _told_apart(key_hashes(splits, columns, rows) if hashes is None else hashes, splits)
    # In the order of the names, so that the order in the job file doesn't matter.
    ordered = sorted((splits.fractions or {}).items())
    edges = np.cumsum([share for _, share in ordered])
    positions = (hashes >> np.uint64(11)) / 2**53 * edges[-1]
    return [name for name, _ in ordered], np.searchsorted(edges[:-1], positions, "right")


def key_hashes(splits: Splits, columns: Mapping[str, pa.Array], rows: int) -> np.ndarray:
    """Equal for rows that are equal in `by`, or without it in every column."""
    return hash_rows([columns[name] for name in sorted(splits.by or columns)], rows, splits.seed)


def fold_hashes(splits: Splits, hashes: np.ndarray) -> np.ndarray:
    """For each row, an int64 of 0 or more. Its remainder is the row's fold."""
    hashes, has_equal_rows = _told_apart(hashes, splits)
    if has_equal_rows:
        # The first such row of every range would be in one fold, which then tells its label.
        hashes = hashes ^ hashes.sum(keepdims=True)
    return (mix(hashes) >> np.uint64(1)).astype(np.int64)


def _told_apart(hashes: np.ndarray, splits: Splits) -> tuple[np.ndarray, bool]:
    """And whether it had to tell equal rows apart."""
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
