"""Which split and fold each row belongs to."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa

from ..columns.arrays import is_string, parents_of, to_bool_array
from ..columns.floats import as_float32
from ..columns.hashing import hash_rows, mix
from ..columns.text_forms import plain_forms
from ..schemas.job import RowSettings
from ..schemas.settings import Splits
from ..summaries.targets import with_halves

Columns = Mapping[str, pa.Array]


def assign(
    settings: RowSettings, columns: Columns, bounds: np.ndarray
) -> tuple[list[str | None], np.ndarray]:
    """Names, and each row's index into them. A row with no time or no name gets None.

    The rows between each two `bounds` are those of one part, and get what they would get alone.
    """
    splits = settings.splits
    if splits.column is not None:
        encoded = columns[splits.column].dictionary_encode()
        return [*encoded.dictionary.tolist(), None], encoded.indices.fill_null(
            len(encoded.dictionary)
        ).to_numpy()
    names: list[str | None] = [*splits.declared, None]
    if splits.time:
        times = columns[splits.time.column]
        starts = splits.time.starts(settings.reading.source.timezone)
        codes = np.searchsorted(list(starts.values()), times.fill_null(0).to_numpy(), "right")
        return names, np.where(to_bool_array(times.is_valid()), codes, len(names) - 1)
    hashes = key_hashes(splits, columns)
    if not splits.by:
        is_spread = splits.duplicates == "spread"
        hashes = numbered(hashes, bounds, settings.copies) if is_spread else mix(hashes)
        hashes = _salted(hashes, bounds) if settings.parts_repeat else hashes
    # In the order of the names, so that the order in the job file doesn't matter.
    ordered = sorted((splits.fractions or {}).items())
    edges = np.cumsum([share for _, share in ordered])
    positions = (hashes >> np.uint64(11)) / 2**53 * edges[-1]
    return [name for name, _ in ordered], np.searchsorted(edges[:-1], positions, "right")


def key_hashes(splits: Splits, columns: Columns) -> np.ndarray:
    """Equal for rows that are equal in `by`, or without it in every column."""
    keys = {name: in_one_form(columns[name]) for name in splits.by}
    return _hashed({**columns, **keys}, splits.by or columns, splits.seed)


def in_one_form(key: pa.Array) -> pa.Array:
    """The forms of a token are one key to every op, so they must share a split."""
    return plain_forms(key.view(pa.large_binary())).view(key.type) if is_string(key.type) else key


def _hashed(columns: Columns, names: Iterable[str], seed: int) -> np.ndarray:
    """A row's split doesn't depend on whether its floats are read as float64."""
    rows = len(next(iter(columns.values())))
    return hash_rows([as_float32(columns[name]) for name in sorted(names)], rows, seed)


def fold_hashes(
    splits: Splits, columns: Columns, blind: Collection[str], bounds: np.ndarray, copies: int = 1
) -> np.ndarray:
    """For each row, an int64 of 0 or more. Its remainder is the row's fold, or it holds its time.

    Copies share a fold, and so do rows that differ only in the `blind` columns.
    """
    if splits.by:
        hashes = key_hashes(splits, columns)
    elif splits.duplicates == "spread" or splits.time:
        hashes = _salted(numbered(key_hashes(splits, columns), bounds, copies), bounds)
    else:
        hashes = mix(_hashed(columns, columns.keys() - blind, splits.seed))
    hashes = (mix(hashes) >> np.uint64(1)).astype(np.int64)
    if splits.time:
        return with_halves(columns[splits.time.column].to_numpy(), hashes)
    return hashes


def numbered(hashes: np.ndarray, bounds: np.ndarray, copies: int) -> np.ndarray:
    """A part's equal rows get other hashes, `copies` at a time. The first are as if unique."""
    order, positions = np.argsort(hashes, kind="stable"), np.arange(len(hashes))
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = np.diff(hashes[order]) != 0
    if len(bounds) > 2:
        is_first[1:] |= np.diff(parents_of(bounds)[order]) != 0
    ranks = np.empty(len(hashes), np.uint64)
    ranks[order] = (positions - np.maximum.accumulate(positions * is_first)) // copies
    return mix(hashes + ranks)


def _salted(hashes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Equal rows of two parts get other hashes too, by what else the parts hold."""
    bounds = np.unique(bounds)
    starts, sizes = bounds[:-1], np.diff(bounds)
    positions = (np.arange(len(hashes)) - np.repeat(starts, sizes)).astype(np.uint64)
    return mix(hashes ^ np.repeat(np.add.reduceat(mix(hashes + positions), starts), sizes))
