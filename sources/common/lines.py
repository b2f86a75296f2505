"""Cuts a text file into parts between rows, as it reads the file from its start."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...schemas.errors import DataError
from ..base import Part, Planner, SourceFile, Uncut, row_too_long
from .blocks import is_worth_blocks
from .compression import Contents
from .encoding import SAMPLE_BYTES, exact_codec, guess_encoding, is_plain_ascii
from .records import MARKS, RowRule, after_last_break, count_lines, first_lines

_HEAD_BYTES, _HEAD_LINES = 1 << 18, 100


def most_in_last_part(size: int) -> int:
    """A little more than a window of this size, so that a file doesn't end in a tiny part."""
    return size + size // 8


def wider_window(size: int, row_bytes: int) -> int:
    """For one in which no row ends."""
    return min(2 * size, max(size, row_bytes) + 2)


class TextFile:
    """A file as UTF-8 text, whatever its compression and encoding."""

    def __init__(
        self, file: SourceFile, planner: Planner, expected: str, rest: Uncut | None = None
    ) -> None:
        """With `rest`, it starts there."""
        self._file, self._planner = file, planner
        self._offset = 0
        self._pending = b""
        self.line = 1
        if rest:
            self._offset, self.line, self._step = rest.part.start, rest.part.first_line, rest.step
            self._is_verbatim, self._chunks = True, file.location.blocks(self._offset)
            return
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
            most = most_in_last_part(size)
            while len(self._pending) <= most and (chunk := next(self._chunks, b"")):
                self._pending += chunk
            if not self._pending:
                return
            is_last = not chunk
            window = self._pending if is_last else self._pending[:size]
            end = rule.last_end(window, is_last, self.place)
            if len(window) > settings.limits.row_bytes:
                self._check_lengths(rule, window)
            size = self._step if end else wider_window(size, settings.limits.row_bytes)
            if end:
                yield self._part(end, next(index), details)
                if self._leaves_rest(rule, details):
                    return

    def _leaves_rest(self, rule: RowRule, details: Any) -> bool:
        file, planner = self._file, self._planner
        if not (planner.may_leave_uncut and self._is_verbatim and rule.openings()):
            return False
        rest = Part(file, file.location, self._offset, file.size, self.line, details)
        if is_worth_blocks(rest.size, self._step):
            planner.uncut = Uncut(rest, self._step, rule, "encoding" in planner.detected)
        return planner.uncut is not None

    def _check_lengths(self, rule: RowRule, window: bytes) -> None:
        records, settings = rule.records(window), self._planner.settings
        if len(long := np.flatnonzero(records.ends - records.starts > settings.limits.row_bytes)):
            raise row_too_long(self.place(records.starts[long[0]]), settings, rule.too_long_hint)

    def _part(self, end: int, index: int, details: Any) -> Part:
        marks = bytes(mark for mark in MARKS if self._pending.find(mark, 0, end) >= 0)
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
