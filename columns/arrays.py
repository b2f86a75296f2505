"""Views between Arrow arrays and NumPy, and the Arrow type of each column type."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.value_type import ValueType

_ITEM_TYPES = {
    "string": pa.large_string(),
    "bytes": pa.large_binary(),
    "image": pa.large_binary(),
    "float": pa.float32(),
    "int": pa.int64(),
    "bool": pa.int64(),
    "timestamp": pa.int64(),
}
_LIST_TYPES = (
    *(pa.ListType, pa.LargeListType, pa.FixedSizeListType),
    *(pa.ListViewType, pa.LargeListViewType),
)


def arrow_type(kind: ValueType) -> pa.DataType:
    """How a column is held once it is read. A missing value is null, and a missing list empty."""
    result = pa.float64() if kind.wide else _ITEM_TYPES[kind.base]
    for _ in range(kind.depth):
        result = pa.large_list(result)
    return result


def combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LIST_TYPES) and not pa.types.is_map(kind)


def leaves(array: pa.Array) -> pa.Array:
    """The items of its lists, however deep they are nested."""
    while is_list(array.type):
        array = array.flatten()
    return array


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: pa.DataType) -> bool:
    variable = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return variable or pa.types.is_fixed_size_binary(kind)


def to_bool_array(array: pa.Array) -> np.ndarray:
    """A boolean array as NumPy's, with null as false."""
    array = combine_chunks(array)
    (valid, values), (first, skipped) = array.buffers(), divmod(array.offset, 8)

    def unpacked(bits: pa.Buffer | None) -> np.ndarray:  # several times quicker than Arrow's cast
        own = np.frombuffer(bits or b"", np.uint8)[first:]
        return np.unpackbits(own, None, skipped + len(array), "little")[skipped:].view(bool)

    return unpacked(values) & unpacked(valid) if array.null_count else unpacked(values)


def nullified(array: pa.Array, mask: np.ndarray) -> pa.Array:
    """The same values, with null where `mask` is set."""
    if not mask.any():
        return array
    if array.offset:
        return pc.if_else(pa.array(mask), pa.scalar(None, array.type), array)
    valid = to_bool_array(array.is_valid()) & ~mask if array.null_count else ~mask
    bitmap = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [bitmap, *array.buffers()[1:]])


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def parents_of(offsets: np.ndarray) -> np.ndarray:
    """For each item, the index of its list."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs of these lengths from these starts, end to end; and which run each number is in."""
    offsets = offsets_of(lengths)
    owners = parents_of(offsets)
    return np.arange(len(owners)) + (starts - offsets[:-1])[owners], owners


def nested_lists(items: list, levels: Sequence[np.ndarray]) -> list:
    """The items in Python lists. `levels` has the offsets of each depth, outermost first."""
    for offsets in reversed(levels):
        items = [items[start:end] for start, end in itertools.pairwise(offsets)]
    return items


def list_parts(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Offsets from 0, and the items. A null list has none."""
    return offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy()), lists.flatten()


def binary_parts(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Offsets from 0, and the bytes, of a large_string or large_binary array. No copy."""
    _, offsets_buffer, data = array.buffers()
    if not len(array) or data is None:
        return np.zeros(len(array) + 1, np.int64), np.empty(0, np.uint8)
    offsets = np.frombuffer(offsets_buffer, np.int64, len(array) + 1, array.offset * 8)
    first, last = offsets[0], offsets[-1]
    return offsets - first if first else offsets, np.frombuffer(data, np.uint8)[first:last]


def binary_array(offsets: np.ndarray, data: np.ndarray | bytes | pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def as_tokens(values: pa.Array) -> pa.Array:
    """Strings as bytes, and numbers as their decimal digits."""
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        values = values.cast(pa.large_string())
    return values.cast(pa.large_binary())


def as_text(token: bytes) -> str:
    return token.decode(errors="backslashreplace")


def any_item(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each list, whether `mask` marks any of its items."""
    result = np.zeros(len(offsets) - 1, bool)
    if mask.any():
        result[parents_of(offsets)[mask]] = True
    return result


class Distinct(NamedTuple):
    values: pa.Array
    """In the order in which they first occur. A null is one of them."""
    indexes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, encoded: pa.DictionaryArray) -> "Distinct":
        """Without the values of rows that were taken out after it was encoded."""
        values, indexes = encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)
        counts = np.bincount(indexes, minlength=len(values))
        if counts.all():
            return cls(values, indexes, counts)
        used = np.flatnonzero(counts)
        return cls(values.take(used), (np.cumsum(counts > 0) - 1)[indexes], counts[used])


def dictionary_encoded(array: pa.Array) -> pa.DictionaryArray:
    """With the narrowest indexes that serve."""
    if (starts := _starts_of_rising(array)) is not None:
        values, indexes = array.filter(starts), np.cumsum(starts, dtype=np.int32) - 1
    else:
        wide = array.dictionary_encode("encode")
        values, indexes = wide.dictionary, wide.indices.to_numpy()
    narrow = indexes.astype(np.min_scalar_type(len(values)))
    return pa.DictionaryArray.from_arrays(narrow, values, safe=False)


def _starts_of_rising(array: pa.Array) -> np.ndarray | None:
    """Marks each new value, if ints never fall. A log's ids and times are slow to hash."""
    if array.type != pa.int64() or array.null_count or not len(array):
        return None
    ints = array.to_numpy()
    return np.append(True, ints[1:] > ints[:-1]) if (ints[1:] >= ints[:-1]).all() else None


def is_encoded(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def plain(array: pa.Array) -> pa.Array:
    """A value for each row, whether or not it is encoded."""
    return array.dictionary_decode() if is_encoded(array) else array
