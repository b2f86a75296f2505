"""Hashes of Arrow columns. Splits depend on the 64-bit one, so its values never change."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from .arrays import binary_array, binary_parts, list_parts, offsets_of, parents_of, to_bool_array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROWS_AT_ONCE = 1 << 15
"""Hashing a text takes many times its size in memory."""
_WORD_MASKS = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer."""
    values = values + _GOLDEN
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_rows(columns: Iterable[pa.Array], rows: int, seed: int) -> np.ndarray:
    hashes = mix(np.full(rows, seed, np.uint64))
    for column in columns:
        for start in range(0, rows, _ROWS_AT_ONCE):
            own = slice(start, start + _ROWS_AT_ONCE)
            hashes[own] = mix(hashes[own] ^ _hash_values(column[own]))
    return hashes


def checksums(columns: Iterable[pa.Array], bounds: np.ndarray) -> list[int]:
    """For the rows between each two bounds, whatever the others are. At about memory's speed."""
    sums = [0] * (len(bounds) - 1)
    for array in columns:
        for values, cuts in _buffers(array, bounds):
            view, stretches = values.data, itertools.pairwise(cuts.tolist())
            sums = [crc32(view[a:b], crc) for (a, b), crc in zip(stretches, sums, strict=True)]
    return sums


def _buffers(array: pa.Array, bounds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """All that tells its values, each with the bounds that stand for those of the rows."""
    if pa.types.is_large_list(array.type):
        offsets, items = list_parts(array)
        yield np.diff(offsets), bounds
        yield from _buffers(items, offsets[bounds])
        return
    is_null = to_bool_array(array.is_null()) if array.null_count else np.zeros(len(array), bool)
    yield is_null, bounds
    if pa.types.is_primitive(array.type):
        yield (array.fill_null(0) if array.null_count else array).to_numpy(), bounds
        return
    offsets, data = binary_parts(array)
    lengths = np.diff(offsets)
    if array.null_count and lengths[is_null].any():  # the bytes of a cell that was made null
        lengths[is_null] = 0
        offsets, data = offsets_of(lengths), binary_parts(array.drop_null())[1]
    yield lengths, bounds
    yield data, offsets[bounds]


def _hash_values(array: pa.Array) -> np.ndarray:
    if pa.types.is_large_list(array.type):
        offsets, items = list_parts(array)
        return _fold(_hash_values(items), offsets)
    if pa.types.is_floating(array.type):
        hashes = (array.fill_null(0).to_numpy() + 0.0).astype(np.float64).view(np.uint64)
    elif pa.types.is_integer(array.type):
        hashes = array.fill_null(0).to_numpy().astype(np.uint64)
    else:
        hashes = _hash_bytes(array)
    return np.where(to_bool_array(array.is_null()), _GOLDEN, hashes) if array.null_count else hashes


def to_words(tokens: pa.Array) -> np.ndarray | None:
    """Each as a uint64, if none has more than 8 bytes, or a zero byte."""
    offsets, data = binary_parts(tokens)
    if (lengths := np.diff(offsets)).max(initial=0) > 8 or not data.all():
        return None
    return _words_at(data, offsets[:-1], lengths)


def from_words(words: np.ndarray) -> pa.Array:
    chars = words.astype("<u8", copy=False).view(np.uint8)
    return binary_array(offsets_of(np.searchsorted(_WORD_MASKS, words)), chars[chars != 0])


def _words_at(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    return np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))[starts] & _WORD_MASKS[lengths]


def _hash_bytes(array: pa.Array) -> np.ndarray:
    offsets, data = binary_parts(array)
    word_offsets = offsets_of((np.diff(offsets) + 7) // 8)
    owners = parents_of(word_offsets)
    starts = offsets[owners] + 8 * (np.arange(len(owners)) - word_offsets[owners])
    words = _words_at(data, starts, np.minimum(offsets[owners + 1] - starts, 8))
    return _fold(words, word_offsets) + np.diff(offsets).astype(np.uint64)


def _fold(items: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """One hash per list, which depends on its items and their order."""
    positions = np.arange(len(items)) - np.repeat(offsets[:-1], np.diff(offsets))
    sums = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(mix(items ^ mix(positions.astype(np.uint64))), out=sums[1:])
    return np.diff(sums[offsets])
