"""Cuts a text file into parts: at the first row end at or after each point of a grid.

The grid depends only on the file and the job, so other files never move a cut.
"""

import codecs
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...schemas.errors import DataError
from ..base import Part, Planner, SourceFile, row_too_long
from .compression import Contents
from .encoding import SAMPLE_BYTES, ascii_length, exact_codec, guess_encoding
from .records import MARKS, RowRule, after_last_break, count_lines, first_lines

_HEAD_BYTES, _HEAD_LINES = 1 << 18, 100


def grid_step(file_bytes: int, range_bytes: int) -> int:
    """The distance between the points of an unpacked file's grid, which divides it evenly."""
    if file_bytes <= range_bytes:
        return range_bytes  # transcoding may make it longer
    return math.ceil(file_bytes / math.ceil(file_bytes / range_bytes))


def ahead_bytes(step: int) -> int:
    """How far past a point of the grid to look for a row end, at first."""
    return step // 64 + 64


class TextFile:
    """A file as UTF-8 text, whatever its compression and encoding."""

    def __init__(
        self,
        file: SourceFile,
        planner: Planner,
        expected: str,
        rest: Part | None = None,
        loaded: bytes = b"",
    ) -> None:
        """With `rest`, it starts there, in plain UTF-8, of which `loaded` are the first bytes."""
        self._file = file
        self._planner = planner
        self._offset = rest.start if rest else 0
        self.line = rest.first_line if rest else 1
        self._pending = loaded
        self._step = grid_step(file.size, planner.range_bytes)
        self._is_verbatim = True
        self._chunks: Iterator[bytes]
        if rest:
            self._chunks = self._read_from(rest.start + len(loaded))
        else:
            raw = self._raw(expected)
            self._chunks = self._utf8(itertools.chain([next(raw, b"")], raw))

    def _read_from(self, position: int) -> Iterator[bytes]:
        """A file that has grown since it was listed is read to its new end, as in one pass."""
        size = max(self._step + ahead_bytes(self._step) + 1, SAMPLE_BYTES)
        read = self._file.location.read
        while position != self._file.size and (chunk := read(position, position + size)):
            yield chunk
            position += len(chunk)

    def _raw(self, expected: str) -> Iterator[bytes]:
        with Contents(self._file, expected) as contents:
            contents.note_layers(self._planner)
            if contents.layers:
                self._is_verbatim = False
                self._step = self._planner.range_bytes
            size = self._step if contents.layers else min(self._step, self._file.size)
            yield from contents.chunks(max(size, SAMPLE_BYTES))

    def whole(self) -> bytes | None:
        """All that is left, unless that is more than one row may be."""
        return None if self._load(self._planner.settings.limits.row_bytes + 1) else self._pending

    def replace(self, text: bytes) -> None:
        """Puts this in the place of what `whole` gave."""
        self._pending = text
        self._is_verbatim = False
        self.line = 1

    def start(self, size: int) -> bytes:
        """The next bytes, which may end in mid-line."""
        self._load(size)
        return self._pending[:size]

    def _load(self, size: int) -> bool:
        """Whether there are so many bytes left."""
        while len(self._pending) < size and (chunk := next(self._chunks, b"")):
            self._pending += chunk
        return len(self._pending) >= size

    def head(self) -> bytes:
        """The next lines: enough to find a header in, and all of them whole."""
        limit = self._planner.settings.limits.row_bytes
        while (
            len(self._pending) < _HEAD_BYTES
            or len(first_lines(self._pending, _HEAD_LINES)) < _HEAD_LINES
        ):
            if len(self._pending) > max(limit, _HEAD_BYTES):
                break
            if not self._load(len(self._pending) + 1):
                return self._pending
        if not (end := after_last_break(self._pending)):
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
        for index in itertools.count():
            if not (end := self._next_cut(rule)):
                return
            yield self._part(end, index, details)

    def _next_cut(self, rule: RowRule) -> int:
        """The cut, and any error, depend only on where it starts, not on how much is loaded."""
        point = self._step - self._offset % self._step
        ahead = ahead_bytes(self._step)
        while True:
            is_last = not self._load(point + ahead + 1)
            if not (window := self._pending[: point + ahead + 1]):
                return 0
            end = rule.first_end(window, point, is_last, self.place)
            if len(window) > self._planner.settings.limits.row_bytes:
                self._check_lengths(rule, window)
            if end or is_last:
                return end or len(window)
            ahead *= 2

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
        while encoding is None and chunk and (plain := ascii_length(chunk, is_start)) == len(chunk):
            yield chunk
            chunk, is_start = next(raw, b""), False
        if encoding is None and chunk:
            if plain + SAMPLE_BYTES >= len(chunk):  # the sample would reach past this chunk
                chunk += next(raw, b"")
            encoding, warning = guess_encoding(chunk[plain:], self._file.name)
            planner.warnings += [warning] if warning else []
        encoding, mark = exact_codec(encoding or "utf-8", chunk if is_start else b"")
        if mark:
            self._offset = mark
            planner.detected["bom"] = True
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
