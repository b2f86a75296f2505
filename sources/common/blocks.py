"""Finds where rows end in one block of a large text file, without the blocks before it.

A block starts with a line, which is either between rows or inside quotes. Only the blocks before
it tell which, so it is surveyed both ways.
"""

from __future__ import annotations

import functools
import itertools
import re
from dataclasses import dataclass

import numpy as np

from ...schemas.errors import DataError
from ..base import Uncut
from .encoding import SAMPLE_BYTES, exact_codec, guess_encoding, sample_start
from .records import CR, MARKS, RowRule, count_lines

_LEAST_BYTES = 1 << 18
_LEAST_BLOCKS = 3
_AHEAD_BYTES = 1 << 14
_KEPT_ENDS, _MORE_PER_STEP = 128, 4
"""Each cut falls short of a step by a piece of a row, so later ones lie further from the grid."""

ROW_END = np.dtype([("at", "i8"), ("lines", "u4"), ("is_cr", "?"), ("marks", "?", len(MARKS))])
"""The position after a row's line break; the survey's lines up to there; whether that break is a
lone CR; and which decimal marks occur since the end that was kept before it."""


@dataclass(frozen=True)
class Block:
    """The lines that start in a stretch of a file."""

    uncut: Uncut
    start: int
    end: int | None
    """None for the last."""
    keeps_near_ends: bool
    """Whether to keep the row ends shortly before each step, and not just the last of them."""


@dataclass(frozen=True)
class RowEnds:
    """The rows in some lines, if the first starts in a certain state."""

    kept: np.ndarray
    """Of ROW_END. They include its last."""
    first_row_end: int
    """Before its line break, or at the end of the lines if the row goes on."""
    last_marks: np.ndarray
    """Which decimal marks occur after its last row end."""


@dataclass(frozen=True)
class Survey:
    """Of some whole lines."""

    start: int
    end: int
    lines: int
    is_last: bool
    is_utf8: bool | None
    """By its first text that is not ASCII. None if it has none, or the encoding is known."""
    by_state: list[RowEnds | None]
    """For each of the rule's openings that it may start in. None where that makes an error."""


def _block_bytes(step: int) -> int:
    return -(-_LEAST_BYTES // step) * step


def is_worth_blocks(size: int, step: int) -> bool:
    return size > _LEAST_BLOCKS * _block_bytes(step)


def blocks_of(uncut: Uncut, keeps_near_ends: bool) -> list[Block]:
    starts = range(uncut.part.start, uncut.part.end, _block_bytes(uncut.step))
    ends = [*starts[1:], None]
    return [Block(uncut, *bounds, keeps_near_ends) for bounds in zip(starts, ends, strict=True)]


def survey(block: Block, row_bytes: int) -> list[Survey]:
    """Of its stretches, end to end. There is none if no line starts in the block."""
    start, data, is_last = _whole_lines(block, row_bytes)
    openings = block.uncut.rule.openings()
    meeting = _meeting(data, block.uncut.rule)
    stretches = [(0, data, openings, is_last)]
    if meeting:
        stretches = [(0, data[:meeting], openings, False)]
        stretches.append((meeting, data[meeting:], openings[:1], is_last))
    return [
        Survey(
            start + offset,
            start + offset + len(text),
            count_lines(text),
            ends_file,
            _is_utf8(block.uncut, start + offset, text),
            [_row_ends(block, start + offset, text, own, ends_file, row_bytes) for own in states],
        )
        for offset, text, states, ends_file in stretches
        if text
    ]


def _meeting(data: bytes, rule: RowRule) -> int | None:
    """An early row end of every state without an error. What follows is surveyed just once."""
    quote = data.find(rule.openings()[-1][:1]) if len(rule.openings()) > 1 else -1
    end = _line_start(data, quote + _AHEAD_BYTES, rule.escape_of_breaks()) if quote >= 0 else None
    starts = [
        records.starts[1:] - len(opening)
        for opening in (rule.openings() if end else ())
        if (records := rule.checked_records(opening + data[:end], False)) is not None
    ]
    common = functools.reduce(np.intersect1d, starts) if starts else []
    return int(common[0]) if len(common) else None


def _whole_lines(block: Block, row_bytes: int) -> tuple[int, bytes, bool]:
    """Their position, their text, and whether they end the file."""
    location, escape = block.uncut.part.data, block.uncut.rule.escape_of_breaks()
    ahead, end = _AHEAD_BYTES, block.end
    data = location.read(block.start, end and end + ahead)
    first = 0 if block.start == block.uncut.part.start else _line_start(data, 0, escape)
    if first is None:
        return block.start, b"", False
    while end is not None:
        stop = _line_start(data, end - block.start, escape)
        if stop is None and block.start + len(data) < end + ahead:
            break
        if stop is not None or ahead > row_bytes + 2:
            return block.start + first, data[first:stop], False
        ahead = min(4 * ahead, row_bytes + 3)
        data += location.read(block.start + len(data), end + ahead)
    return block.start + first, data[first:], True


def _line_start(data: bytes, position: int, escape: bytes) -> int | None:
    """The next one that the bytes from `position` on prove, so that neighbours agree on it."""
    unescaped = b"[^%b](?:%b%b)*" % ((re.escape(escape),) * 3) if escape else b""
    found = re.compile(unescaped + rb"(?:\r\n?|\n)").search(data, position)
    return found.end() if found and found.end() < len(data) else None  # a last CR may get an LF


def _row_ends(
    block: Block, start: int, text: bytes, opening: bytes, is_last: bool, row_bytes: int
) -> RowEnds | None:
    if opening and opening[:1] not in text:  # the quote stays open
        marks = np.array([mark in text for mark in MARKS])
        return None if is_last else RowEnds(np.zeros(0, ROW_END), start + len(text), marks)
    data, uncut, origin = opening + text, block.uncut, start - len(opening)
    records = uncut.rule.checked_records(data, is_last)
    if records is None or (records.ends - records.starts)[1:].max(initial=0) > row_bytes:
        return None
    ends, lines = records.starts[1:], records.lines[1:]
    if records.ends[-1] < len(data):
        last_lines = records.lines[-1] + count_lines(data[records.starts[-1] :])
        ends, lines = np.append(ends, len(data)), np.append(lines, last_lines)
    steps = (ends + (origin - uncut.part.start - 1)) // uncut.step
    later = np.searchsorted(steps, steps, "right") - np.arange(1, len(steps) + 1)
    is_kept = later < (_KEPT_ENDS + _MORE_PER_STEP * steps if block.keeps_near_ends else 1)
    ends, kept = ends[is_kept], np.zeros(is_kept.sum(), ROW_END)
    bounds, chars = np.append(len(opening), ends), np.frombuffer(data, np.uint8)
    stretches = list(itertools.pairwise([*bounds.tolist(), len(data)]))
    marks = np.array([[data.find(mark, *own) >= 0 for mark in MARKS] for own in stretches])
    kept["at"], kept["lines"] = origin + ends, lines[is_kept] - count_lines(opening)
    kept["is_cr"], kept["marks"] = chars[ends - 1] == CR, marks[:-1]
    return RowEnds(kept, origin + int(records.ends[0]), marks[-1].copy())


def _is_utf8(uncut: Uncut, position: int, text: bytes) -> bool | None:
    """From the same sample as a pass through the file takes, which reads it in chunks."""
    if uncut.has_encoding or text.isascii():
        return None
    first = position + int(np.argmax(np.frombuffer(text, np.uint8) > 0x7F))
    chunk = max(uncut.step, SAMPLE_BYTES)
    start = max(sample_start(first), first - first % chunk)
    try:
        name, _ = guess_encoding(uncut.part.data.read(start, first + SAMPLE_BYTES + 1), "")
    except DataError:
        return False
    return exact_codec(name, b"")[0] == "utf-8"
