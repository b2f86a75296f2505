"""All of a graph's lookup tables as one hash table of plain tensors.

A key is its 64-bit fingerprint, so an entry takes 16 bytes, where LabelEncoder's takes 240. Any
number of nodes can share the table, and one node looks up many columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .builder import INT32, INT64, STRING, UINT64, NoRule, Tensor, build, constant
from .session import open_session
from .workarounds import count, murmur, where

_ODD = 0x9E3779B97F4A7C15
"""Multiplying by it spreads ints, and never makes two the same."""


@dataclass(frozen=True)
class Entries:
    salt: np.ndarray
    """Sets this table's keys apart from those of the others."""
    keys: np.ndarray
    values: np.ndarray
    """Ints from 0."""


def salt_of(number: int) -> np.ndarray:
    return np.random.SeedSequence(number).generate_state(1, np.uint64).reshape(())


class Tables:
    def __init__(self, tables: Sequence[Entries]) -> None:
        parts = [_fingerprinted(table) for table in tables]
        keys = np.concatenate([np.zeros(1, UINT64), *(keys for keys, _ in parts)])
        values = np.concatenate([[-1], *(values for _, values in parts)])
        order = np.argsort(keys)
        keys, values = keys[order], values[order]
        if (keys[1:] == keys[:-1]).any():
            raise NoRule("a table in which two keys have the same 64-bit fingerprint")
        self._shift = 64 - len(keys).bit_length()
        sizes = np.bincount((keys >> self._shift).astype(INT64), minlength=1 << 64 - self._shift)
        self._steps = np.arange(sizes.max(), dtype=INT32)
        self._starts = constant((np.cumsum(sizes) - sizes).astype(INT32))
        self._keys = constant(np.pad(keys, (0, 2 * sizes.max()), "edge"))
        narrow = values.astype(INT32 if values.max() < 2**31 else INT64)
        self._values = constant(np.pad(narrow, (0, 2 * sizes.max()), "edge"))

    def find(self, x: Tensor, salt: Tensor) -> Tensor:
        """Each key's value, or -1."""
        keys = _fingerprints(x) + salt
        start = self._starts[(keys >> self._shift).to(INT64)]
        is_before = self._keys[start.column() + self._steps] < keys.column()
        at = start + count(is_before, [-1])
        return where(self._keys[at].equals(keys), self._values[at], -1).to(INT64)


def _fingerprints(x: Tensor) -> Tensor:
    """Some texts collide under every seed of MurmurHash3, but not once their bytes have moved."""
    if x.dtype != STRING:
        return x.to(UINT64) * _ODD
    return (murmur(x, 1).to(UINT64) << 32) | murmur("\x01" + x, 2).to(UINT64)


def _fingerprinted(table: Entries) -> tuple[np.ndarray, np.ndarray]:
    """By the nodes that `find` has. An ONNX string is UTF-8, so no other key can be asked for."""
    keys, values = table.keys, table.values
    if keys.dtype == STRING:
        texts = np.array([key.decode(errors="ignore") for key in keys], STRING)
        is_text = np.array([a.encode() == b for a, b in zip(texts, keys, strict=True)], bool)
        keys, values = texts[is_text], values[is_text]
    model = build({"x": (keys.dtype, [None])}, lambda x: {"y": (_fingerprints(x["x"]), [None])})
    session = open_session(model.SerializeToString())
    return session.run(None, {"x": keys})[0] + table.salt, values
