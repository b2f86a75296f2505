"""Cuts a large text file between rows, from the surveys of its blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..base import Part, Planner, Uncut
from .blocks import ROW_END, Survey
from .lines import TextFile, most_in_last_part, wider_window
from .records import MARKS


def is_utf8(surveys: Sequence[Survey]) -> bool:
    return next((survey.is_utf8 for survey in surveys if survey.is_utf8 is not None), True)


def cut(
    uncut: Uncut, surveys: Sequence[Survey], has_near_ends: bool, planner: Planner
) -> list[Part]:
    """With the ends near each step, it cuts where a pass through the file would.

    From shortly before a fault, such a pass takes over, and raises the error for it.
    """
    rest, row_bytes = uncut.part, planner.settings.limits.row_bytes
    ends, is_whole = _chained(rest, surveys, row_bytes)
    picked = [0, *(_by_windows if has_near_ends else _by_steps)(ends, uncut.step, row_bytes)]
    if is_whole and picked[-1] < len(ends) - 1:
        picked.append(len(ends) - 1)
    marks = np.diff(np.cumsum(ends["marks"], 0)[picked], axis=0) > 0
    at, lines = ends["at"][picked].tolist(), (np.cumsum(ends["lines"])[picked]).tolist()
    parts = [
        replace(
            rest,
            start=at[n],
            end=at[n + 1],
            first_line=rest.first_line + lines[n],
            marks=bytes(mark for mark, occurs in zip(MARKS, own, strict=True) if occurs),
        )
        for n, own in enumerate(marks.tolist())
    ]
    if not is_whole:
        left = replace(rest, start=at[-1], first_line=rest.first_line + lines[-1])
        text = TextFile(rest.file, planner, rest.file.format, replace(uncut, part=left))
        parts += text.parts(uncut.rule, rest.details)
    return parts


def _chained(rest: Part, surveys: Sequence[Survey], row_bytes: int) -> tuple[np.ndarray, bool]:
    """The row ends that are known, each with the lines and marks since the one before it.

    Also whether they reach the end of the file, which they don't if there is a fault.
    """
    found = [np.array([(rest.start, 0, False, False)], ROW_END)]
    position = last_end = rest.start
    lines, marks = 0, np.zeros(len(MARKS), bool)
    for survey in surveys:
        is_in_quotes = last_end < position
        if survey.start != position or is_in_quotes >= len(survey.by_state):
            break
        own = survey.by_state[is_in_quotes]
        if own is None or own.first_row_end - last_end > row_bytes:
            break
        position, lines = survey.end, lines + survey.lines
        if len(kept := own.kept.copy()):
            before = lines - survey.lines
            last_end, lines = int(kept["at"][-1]), survey.lines - int(kept["lines"][-1])
            kept["lines"] = np.diff(kept["lines"].astype(np.int64), prepend=-before)
            kept["marks"][0] |= marks
            marks = np.zeros_like(marks)
            found.append(kept)
        marks = marks | own.last_marks
        if survey.is_last:
            if last_end < position:
                found.append(np.array([(position, lines, False, marks)], ROW_END))
            return np.concatenate(found), True
    return np.concatenate(found), False


def _by_windows(ends: np.ndarray, step: int, row_bytes: int) -> Iterator[int]:
    """As TextFile.parts goes: each cut is the last row end within a step of the one before."""
    at = ends["at"]
    seen_from = at + ends["is_cr"]  # a window's last CR may be half of a CRLF
    index, size = 0, step
    while at[-1] - at[index] > most_in_last_part(size):
        found = int(np.searchsorted(seen_from, at[index] + size, "right")) - 1
        if found > index or size > row_bytes + 1:  # such a window has an end that was not kept
            index, size = max(found, index + 1), step
            yield index
        else:
            size = wider_window(size, row_bytes)


def _by_steps(ends: np.ndarray, step: int, row_bytes: int) -> Iterator[int]:
    """The last row end before each multiple of the step."""
    at = np.ascontiguousarray(ends["at"])
    grid = np.arange(at[0] + step, at[-1] - step // 8, step)
    yield from filter(None, np.unique(np.searchsorted(at, grid, "right") - 1).tolist())
