"""Cuts rows into batches that stay small when each row is padded to the longest."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import is_list

MOST_PADDED = 1 << 20
"""A batch's rows times its longest list or text. A request is padded, and a model may pad too."""


def batch_slices(columns: Sequence[pa.Array], most_rows: int, start: int = 0) -> Iterator[slice]:
    """In order. Only a single row can be over MOST_PADDED."""
    rows = len(columns[0])
    if rows <= 1 or (rows <= most_rows and rows * max(map(padded_size, columns)) <= MOST_PADDED):
        yield slice(start, start + rows)
        return
    half = rows // 2
    yield from batch_slices([column[:half] for column in columns], most_rows, start)
    yield from batch_slices([column[half:] for column in columns], most_rows, start + half)


def padded_size(array: pa.Array) -> int:
    """The longest text, or the longest list with its inner lists padded too."""
    if is_list(array.type):
        inner = padded_size(array.flatten()) if is_list(array.type.value_type) else 1
        return inner * (pc.max(pc.list_value_length(array)).as_py() or 1)
    return pc.max(pc.binary_length(array)).as_py() or 1 if array.type == pa.large_string() else 1
