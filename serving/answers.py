"""Writes a model's outputs as JSON, a little at a time, since that is many times their size."""

import base64
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .admission import Chunk

Outputs = dict[str, np.ndarray]

_CHUNK_BYTES = 1 << 16
_PIECE_VALUES = 2048
"""json.dumps holds the interpreter's lock to its end, which for this many takes a millisecond."""
_STRING_VALUES = 12
"""An empty `bytes` object takes the memory of this many floats."""


def as_json(value: Any) -> bytes:
    return _encoded(_dumps(value) + "\n")


def error_chunk(status: int, text: str) -> Chunk:
    return Chunk(as_json({"error": text}), status, is_last=True)


def values_in(array: np.ndarray) -> int:
    """A string counts as the floats that would take its memory."""
    if array.dtype != object:
        return array.size
    return array.size + sum(_STRING_VALUES + len(text) // 4 for text in array.flat if text)


def answer_chunks(
    calls: list[tuple[np.ndarray, Outputs]], is_by_row: bool, version: str
) -> Iterator[Chunk]:
    """`calls` have some rows' indexes, ascending, and each output for them."""
    keys = list(calls[0][1])
    runs = _in_order([rows for rows, _ in calls])

    def column(key: str) -> Iterator[str]:
        return _joined("[]", (x for n, rows in runs for x in _items(calls[n][1][key][rows])))

    if len(keys) == 1:
        pieces = column(keys[0])
    elif is_by_row:
        parts = ({key: calls[n][1][key][rows] for key in keys} for n, rows in runs)
        pieces = _joined("[]", (x for part in parts for x in _objects(part)))
    else:
        pieces = _object((key, column(key)) for key in keys)
    data = bytearray()
    key = "predictions" if is_by_row else "outputs"
    for piece in _object([(key, pieces), ("model_version", [_dumps(version)])]):
        if len(data) >= _CHUNK_BYTES:
            yield Chunk(bytes(data))
            data.clear()
        data += _encoded(piece)
    yield Chunk(bytes(data + b"\n"), is_last=True)


def _in_order(indexes: list[np.ndarray]) -> list[tuple[int, slice]]:
    """Each run of rows that one call gave: that call's number, and their place in it."""
    owners = np.repeat(np.arange(len(indexes)), list(map(len, indexes)))
    runs, starts = [], [0] * len(indexes)
    for call, rows in itertools.groupby(owners[np.argsort(np.concatenate(indexes))].tolist()):
        runs.append((call, slice(starts[call], end := starts[call] + len(list(rows)))))
        starts[call] = end
    return runs


def _items(array: np.ndarray) -> Iterator[Iterable[str]]:
    """The text of a few items at a time, or of one large item in pieces."""
    if step := _PIECE_VALUES // max(1, array[:1].size):
        for start in range(0, len(array), step):
            yield [_dumps(array[start : start + step].tolist())[1:-1]]
    else:
        yield from map(_array, array)


def _objects(outputs: Outputs) -> Iterator[Iterable[str]]:
    """As `_items`, with an object for each row."""
    step = _PIECE_VALUES // max(1, sum(array[:1].size for array in outputs.values()))
    for start in range(0, len(next(iter(outputs.values()))), step or 1):
        if step:
            rows = zip(*(x[start : start + step].tolist() for x in outputs.values()), strict=True)
            yield [_dumps([dict(zip(outputs, row, strict=True)) for row in rows])[1:-1]]
        else:
            yield _object((key, _array(x[start, ...])) for key, x in outputs.items())


def _array(array: np.ndarray) -> Iterable[str]:
    return _joined("[]", _items(array)) if array.ndim else [_dumps(array.item())]


def _object(members: Iterable[tuple[str, Iterable[str]]]) -> Iterator[str]:
    return _joined("{}", (itertools.chain([f"{_dumps(key)}: "], own) for key, own in members))


def _joined(brackets: str, items: Iterable[Iterable[str]]) -> Iterator[str]:
    yield brackets[0]
    for number, pieces in enumerate(items):
        if number:
            yield ", "
        yield from pieces
    yield brackets[1]


def as_text(value: bytes) -> str | dict[str, str]:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


_dumps = json.JSONEncoder(ensure_ascii=False, default=as_text).encode
"""As in TF Serving, a NaN is written bare. Names stay readable in any script."""


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
