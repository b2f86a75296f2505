"""Looks at a file's first rows, and on through the file only while a question stays open."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow.compute as pc

from ...columns.times import epochs
from ...schemas.job import ReadSettings
from ..base import Part
from ..common.bundles import Bundle, read_bundles
from ..registry import formats
from .evidence import (
    CELLS,
    FIRST_ROWS,
    MARKS,
    ORDERS,
    Clues,
    Evidence,
    add_time_clues,
    are_among_first,
    clues_in,
    given_unit,
    has_decimal_mark,
    leader,
)

_Question = tuple[Part, list[str]]
"""A part, and the columns to look at in it."""


def search(files: Sequence[tuple[Evidence, Sequence[Part]]], settings: ReadSettings) -> None:
    """Adds to each file's evidence. The files take turns, so that small ones are read together."""
    files = [(evidence, parts) for evidence, parts in files if parts]
    settings = _with_spelled_columns(settings)
    for turn in itertools.count(-1):
        if not (files := [(evidence, parts) for evidence, parts in files if turn < len(parts)]):
            return
        questions = []
        for evidence, parts in files:
            part = parts[max(turn, 0)]
            questions.append((part, _open_columns(evidence, part, settings, is_first=turn < 0)))
        found = _answers(questions, settings, first_rows_only=turn < 0)
        for (evidence, _), columns in zip(files, found, strict=True):
            for name, clues in columns.items():
                evidence.note(name, clues)


def likely_answers(
    evidence: Evidence, parts: Sequence[Part], settings: ReadSettings
) -> list[dict[str, Clues]]:
    """What a search will probably ask of some later parts, given the evidence of a file's start."""
    settings = _with_spelled_columns(settings)
    return _answers([(part, _open_columns(evidence, part, settings)) for part in parts], settings)


def continue_search(
    evidence: Evidence, parts: Iterable[tuple[Part, dict[str, Clues]]], settings: ReadSettings
) -> None:
    """Each part comes with its `likely_answers`, and is read only if they don't suffice."""
    settings = _with_spelled_columns(settings)
    for part, found in parts:
        names = _open_columns(evidence, part, settings)
        if not found.keys() >= set(names):
            [found] = _answers([(part, names)], settings)
        for name in names:
            evidence.note(name, found[name])


def _answers(
    questions: Sequence[_Question], settings: ReadSettings, first_rows_only: bool = False
) -> list[dict[str, Clues]]:
    found: list[dict[str, Clues]] = [{} for _ in questions]
    by_columns: dict[tuple[str, ...], list[int]] = {}
    for index, (_, names) in enumerate(questions):
        by_columns.setdefault(tuple(names), []).append(index)
    by_columns.pop((), None)
    for columns, indexes in by_columns.items():
        parts = [questions[index][0] for index in indexes]
        if first_rows_only:
            parts = [formats()[part.file.format].first_rows(part) for part in parts]
        by_part = {id(part): found[index] for part, index in zip(parts, indexes, strict=True)}
        narrowed = settings.with_schema({name: settings.schema[name] for name in columns})
        for bundle in read_bundles(parts, narrowed, first_rows_only):
            for name in columns:
                all_clues = _clues(bundle, name, settings, first_rows_only)
                for part, clues in zip(bundle.parts, all_clues, strict=True):
                    own = by_part[id(part)].setdefault(name, clues)
                    if not (own is clues or first_rows_only):
                        own.add(clues)
        for index in indexes:
            found[index] = {name: found[index].get(name) or Clues() for name in columns}
    return found


def _clues(bundle: Bundle, name: str, settings: ReadSettings, first_rows_only: bool) -> list[Clues]:
    cells = bundle.rows.columns[name]
    bounds = bundle.bounds
    kind = settings.schema[name]
    if first_rows_only and np.diff(bounds).max() > FIRST_ROWS:
        rows = np.flatnonzero(are_among_first(bounds))
        cells = cells[:FIRST_ROWS] if len(bundle.parts) == 1 else pc.take(cells, rows)
        bounds = np.searchsorted(rows, bounds)
    found = clues_in(cells, kind, bounds)
    if kind.base == "timestamp":
        add_time_clues(found, cells, kind, bounds, settings.source.missing_values)
    return found


def _with_spelled_columns(settings: ReadSettings) -> ReadSettings:
    kinds = settings.schema.items()
    return settings.with_schema(
        {name: kind for name, kind in kinds if kind.base == "timestamp" or has_decimal_mark(kind)}
    )


def _open_columns(
    evidence: Evidence, part: Part, settings: ReadSettings, is_first: bool = False
) -> list[str]:
    """`settings` has only the spelled columns."""
    marks = {",": b"", ";": b".,"}.get(evidence.delimiter or ",", b",")
    may_differ = is_first or any(mark in part.marks for mark in marks)
    lacks_mark = (
        formats()[part.file.format].has_text_numbers
        and settings.source.decimal is None
        and not leader(evidence.total, MARKS)
    )
    names = []
    for name, kind in settings.schema.items():
        if kind.base == "timestamp":
            is_open = _is_open_time(evidence, name, settings)
        else:
            is_open = lacks_mark and (
                may_differ or (kind.base == "float" and "either," in evidence.of(name).counts)
            )
        if is_open and name not in part.supplied:
            names.append(name)
    return names


def _is_open_time(evidence: Evidence, name: str, settings: ReadSettings) -> bool:
    clues = evidence.of(name)
    has_order = settings.source.day_first is not None or leader(clues.counts, ORDERS)
    has_unit = (
        clues.digits is None or given_unit(name, settings) or epochs.is_beyond_doubt(clues.digits)
    )
    return not (
        CELLS in clues.counts and has_unit and (has_order or not evidence.is_ambiguous(name))
    )
