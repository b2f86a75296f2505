"""Cuts text files into parts between rows, and finds the lines in a part."""

from __future__ import annotations

import codecs
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ....columns.arrays import binary_array
from ....schemas.errors import DataError
from ..base import Part, Planner, SourceFile, row_too_long
from .compression import Contents
from .encoding import SAMPLE_BYTES, exact_codec, guess_encoding, is_plain_ascii

LF, CR = 10, 13
_HEAD_BYTES, _HEAD_LINES = 1 << 18, 100


def count_lines(data: bytes, end: int | None = None) -> int:
    """The line breaks: LF, CRLF or CR."""
    breaks = data.count(b"\n", 0, end)
    if b"\r" in data:
        breaks += data.count(b"\r", 0, end) - data.count(b"\r\n", 0, end)
    return breaks


def after_last_break(data: bytes, end: int) -> int:
    """Where the last whole line before `end` stops. A final CR may be half of a CRLF."""
    last = data.rfind(b"\n", 0, end)
    return max(last, data.rfind(b"\r", last + 1, min(end, len(data) - 1))) + 1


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
        breaks = np.flatnonzero((chars == LF) | (chars == CR) if b"\r" in data else chars == LF)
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
        self.starts, self.ends, self.lines = self.starts[rows], self.ends[rows], self.lines[rows]

    def some(self, rows: np.ndarray) -> Records:
        records = copy.copy(self)
        records.keep(rows)
        return records

    def raw(self, row: int) -> bytes:
        return self.data[self.starts.item(row) : self.ends.item(row)]

    def origin(self, row: int, first_line: int) -> tuple[int, str]:
        return first_line + self.lines.item(row), self.raw(row).decode(errors="backslashreplace")

    def array(self) -> pa.Array:
        bounds = np.append(np.stack([self.starts, self.ends], 1).ravel(), len(self.data))
        return binary_array(bounds, self.data).take(np.arange(0, len(bounds) - 1, 2))

    def occurrences(self, positions: np.ndarray) -> np.ndarray:
        """How many of the sorted positions lie in each row."""
        return np.searchsorted(positions, self.ends) - np.searchsorted(positions, self.starts)


class RowRule:
    """Where rows end: at every line break, unless a subclass knows of quotes."""

    too_long_hint = ""

    def last_end(self, data: bytes, is_last: bool, place: Callable[[int], str]) -> int:
        return len(data) if is_last else after_last_break(data, len(data))

    def records(self, data: bytes) -> Records:
        return Records(data)


class TextFile:
    """A file as UTF-8 text, whatever its compression and encoding."""

    def __init__(self, file: SourceFile, planner: Planner, expected: str) -> None:
        self._file, self._planner = file, planner
        self._offset = 0
        self._pending = b""
        self.line = 1
        raw = self._raw(expected)
        self._chunks = self._utf8(itertools.chain([next(raw, b"")], raw))

    def _raw(self, expected: str) -> Iterator[bytes]:
        size, most = self._file.size, self._planner.range_bytes
        with Contents(self._file, expected) as contents:
            contents.note_layers(self._planner)
            self._is_verbatim = not contents.layers
            self._step = most if contents.layers else -(-size // (-(-size // most) or 1)) or 1
            yield from contents.chunks(max(self._step, SAMPLE_BYTES))

    def whole(self) -> bytes | None:
        """All that is left, unless that is more than one row may be."""
        while len(self._pending) <= self._planner.settings.limits.row_bytes:
            if not (chunk := next(self._chunks, b"")):
                return self._pending
            self._pending += chunk
        return None

    def replace(self, text: bytes) -> None:
        """Puts this in the place of what `whole` gave."""
        self._pending, self._is_verbatim, self.line = text, False, 1

    def start(self, size: int) -> bytes:
        """The next bytes, which may end in mid-line."""
        while len(self._pending) < size and (chunk := next(self._chunks, b"")):
            self._pending += chunk
        return self._pending[:size]

    def head(self) -> bytes:
        """The next lines: enough to find a header in, and all of them whole."""
        limit = self._planner.settings.limits.row_bytes
        while (
            len(self._pending) < _HEAD_BYTES
            or len(first_lines(self._pending, _HEAD_LINES)) < _HEAD_LINES
        ):
            if len(self._pending) > max(limit, _HEAD_BYTES):
                break
            if not (chunk := next(self._chunks, b"")):
                return self._pending
            self._pending += chunk
        if not (end := after_last_break(self._pending, len(self._pending))):
            raise row_too_long(self.place(0), self._planner.settings)
        return self._pending[:end]

    def skip_lines(self, count: int) -> None:
        while count and (head := self.head()):
            lines = first_lines(head, count)
            self.advance(sum(map(len, lines)))
            count -= len(lines)

    def place(self, position: int) -> str:
        return f"{self._file.name}:{self.line + count_lines(self._pending, position)}"

    def parts(self, rule: RowRule, details: Any = None) -> Iterator[Part]:
        settings, size, index = self._planner.settings, self._step, itertools.count()
        while True:
            chunk = b"."
            while len(self._pending) <= size + size // 8 and (chunk := next(self._chunks, b"")):
                self._pending += chunk
            if not self._pending:
                return
            is_last = not chunk
            window = self._pending if is_last else self._pending[:size]
            end = rule.last_end(window, is_last, self.place)
            if len(window) > settings.limits.row_bytes:
                self._check_lengths(rule, window)
            size = self._step if end else min(2 * size, max(size, settings.limits.row_bytes) + 2)
            if end:
                yield self._part(end, next(index), details)

    def _check_lengths(self, rule: RowRule, window: bytes) -> None:
        records, settings = rule.records(window), self._planner.settings
        if len(long := np.flatnonzero(records.ends - records.starts > settings.limits.row_bytes)):
            raise row_too_long(self.place(records.starts[long[0]]), settings, rule.too_long_hint)

    def _part(self, end: int, index: int, details: Any) -> Part:
        marks = bytes(mark for mark in b".," if self._pending.find(mark, 0, end) >= 0)
        data, start = self._file.location, self._offset
        if not self._is_verbatim:
            data, start = self._planner.scratch / str(index), 0
            data.write(self._pending[:end])
        part = Part(self._file, data, start, start + end, self.line, details, marks)
        self.advance(end)
        return part

    def advance(self, size: int) -> None:
        self.line += count_lines(self._pending, size)
        self._offset += size
        self._pending = self._pending[size:]

    def _utf8(self, raw: Iterator[bytes]) -> Iterator[bytes]:
        """The encoding is settled at the first byte that is not ASCII, wherever that is."""
        planner, is_start = self._planner, True
        encoding, chunk = planner.settings.source.encoding, next(raw, b"")
        while encoding is None and chunk and is_plain_ascii(chunk, is_start):
            yield chunk
            chunk, is_start = next(raw, b""), False
        if encoding is None and chunk:
            if chunk[:-SAMPLE_BYTES].isascii():  # the sample would reach past this chunk
                chunk += next(raw, b"")
            encoding, warning = guess_encoding(chunk, self._file.name)
            planner.warnings += [warning] if warning else []
        encoding, mark = exact_codec(encoding or "utf-8", chunk if is_start else b"")
        if mark:
            self._offset, planner.detected["bom"] = mark, True
        planner.detected["encoding"] = encoding
        rest = itertools.chain([chunk[mark:]], raw)
        yield from filter(None, rest if encoding == "utf-8" else self._transcoded(rest, encoding))

    def _transcoded(self, raw: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        """A byte that doesn't decode is left as it is, and later costs only its row."""
        self._is_verbatim = False
        errors = "strict" if encoding.startswith("utf") else "surrogateescape"
        try:
            for text in codecs.iterdecode(raw, encoding, errors):
                yield text.encode(errors="surrogateescape")
        except UnicodeError as error:
            raise DataError(
                f"{self._file.name}: this is not {encoding}: {getattr(error, 'reason', error)}. "
                "Set source.encoding to the file's own or, if it is that, copy the file again."
            ) from None


def first_lines(data: bytes, count: int) -> list[bytes]:
    """With their line breaks. Splits little more of `data` than it must."""
    size = 1 << 14
    while size < len(data) and count_lines(data, size) <= count:
        size *= 4
    return data[:size].splitlines(keepends=True)[:count]
