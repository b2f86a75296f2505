"""Finds the lines and the rows in some text."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...columns.arrays import as_text, binary_array

LF, CR = 10, 13
MARKS = b".,"
_STRETCH_BYTES = 1 << 20
_BREAK = re.compile(rb"\r\n|\n|\r(?!\Z)")


def _stretches(chars: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each with its start. Their masks stay in the processor's cache."""
    starts = range(0, max(len(chars), 1), _STRETCH_BYTES)
    return ((start, chars[start : start + _STRETCH_BYTES]) for start in starts)


def count_lines(data: bytes, end: int | None = None) -> int:
    """The line breaks: LF, CRLF or CR."""
    chars = np.frombuffer(data, np.uint8)[:end]
    breaks = sum(int(np.count_nonzero(some == LF)) for _, some in _stretches(chars))
    if b"\r" in data:
        breaks += data.count(b"\r", 0, end) - data.count(b"\r\n", 0, end)
    return breaks


def first_lines(data: bytes, count: int) -> list[bytes]:
    """With their line breaks. Splits little more of `data` than it must."""
    size = 1 << 14
    while size < len(data) and count_lines(data, size) <= count:
        size *= 4
    return data[:size].splitlines(keepends=True)[:count]


def after_last_break(data: bytes) -> int:
    """Where the last whole line stops. A final CR may be half of a CRLF."""
    last = data.rfind(b"\n")
    return max(last, data.rfind(b"\r", last + 1, len(data) - 1)) + 1


def after_next_break(data: bytes, position: int) -> int:
    """Where the first whole line stops that doesn't stop before `position`. 0 if none does."""
    found = _BREAK.search(data, position - 1)
    return found.end() if found else 0


def escaped_positions(chars: np.ndarray, escape: int) -> np.ndarray:
    """Of the bytes that follow an escape character which is not itself escaped."""
    marks = np.flatnonzero(chars[:-1] == escape)
    run_starts = np.maximum.accumulate(np.where(np.diff(marks, prepend=-2) > 1, marks, 0))
    return marks[(marks - run_starts) % 2 == 0] + 1


class Records:
    """Where the rows of some text start and end, without their line breaks."""

    def __init__(
        self, data: bytes, outside: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        self.data = data
        chars = np.frombuffer(data, np.uint8)
        has_cr = b"\r" in data
        breaks = np.concatenate(
            [
                start + np.flatnonzero((some == LF) | (some == CR) if has_cr else some == LF)
                for start, some in _stretches(chars)
            ]
        )
        is_second = (chars[breaks] == LF) & (chars[breaks - 1] == CR) & (breaks > 0)
        nexts = (breaks + 1 + np.append(is_second[1:], False)[: len(breaks)])[~is_second]
        breaks = breaks[~is_second]
        which = np.flatnonzero(outside(breaks)) if outside else np.arange(len(breaks))
        self.starts = np.append(0, nexts[which])
        self.ends = np.append(breaks[which], len(data))
        self.lines = np.append(0, which + 1)
        """Counted from 0."""
        if self.starts[-1] == len(data):
            self.keep(np.arange(len(self.starts) - 1))

    @classmethod
    def at(cls, data: bytes, starts: np.ndarray, ends: np.ndarray) -> Records:
        """For rows that don't end at line breaks."""
        records = cls(data)
        records.lines = np.searchsorted(records.starts, starts, "right") - 1
        records.starts, records.ends = starts, ends
        return records

    def __len__(self) -> int:
        return len(self.starts)

    def keep(self, rows: np.ndarray) -> None:
        self.starts = self.starts[rows]
        self.ends = self.ends[rows]
        self.lines = self.lines[rows]

    def some(self, rows: np.ndarray) -> Records:
        records = copy.copy(self)
        records.keep(rows)
        return records

    def raw(self, row: int) -> bytes:
        return self.data[self.starts.item(row) : self.ends.item(row)]

    def text(self, row: int) -> str:
        return as_text(self.raw(row))

    def line(self, row: int, first_line: int) -> int:
        return first_line + self.lines.item(row)

    def array(self) -> pa.Array:
        bounds = np.append(np.stack([self.starts, self.ends], 1).ravel(), len(self.data))
        return binary_array(bounds, self.data).take(np.arange(0, len(bounds) - 1, 2))

    def occurrences(self, positions: np.ndarray) -> np.ndarray:
        """How many of the sorted positions lie in each row."""
        return np.searchsorted(positions, self.ends) - np.searchsorted(positions, self.starts)


@dataclass(frozen=True)
class RowRule:
    """Where rows end: at every line break, unless a subclass knows of quotes."""

    too_long_hint = ""

    def first_end(
        self, data: bytes, position: int, is_last: bool, place: Callable[[int], str]
    ) -> int:
        """The first row end at or after `position`, in text that starts with a row. 0 for none.

        It raises DataError if the text hides where its rows end. `is_last` if it ends the file.
        """
        return after_next_break(data, position)

    def records(self, data: bytes) -> Records:
        return Records(data)

    def openings(self) -> tuple[bytes, ...]:
        """For each state that a line may start in, text that leads to it. Between rows is first.
        Any other lasts at least until its first character occurs.

        With none, rows can be found only from the start of the file.
        """
        return (b"",)

    def without_escaped_breaks(self, data: bytes) -> bytes:
        """With a letter in the place of each line break that an escape character makes text."""
        return data
