"""From the evidence of all files to how each one is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from ...columns import dates, epochs
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings
from ...schemas.spelling import Spelling
from .evidence import MARKS, ORDERS, TYPED_EPOCHS, Evidence, given_unit, has_decimal_mark, leader


def in_every_file(files: Sequence[Evidence], settings: ReadSettings) -> dict[str, Spelling]:
    """What a column has just one of, as a request doesn't say which file it is like."""
    source, spellings = settings.source, {}
    trim = any(file.delimiter for file in files) if source.trim is None else source.trim
    for name, kind in settings.schema.items():
        spelling = Spelling(missing_values=source.missing_values, trim=trim and kind.is_text)
        if fitted := settings.fitted.get(name):
            listed = tuple(dict.fromkeys(fitted.missing_values + source.missing_values))
            spelling = replace(fitted, decimal=".", day_first=None, missing_values=listed)
        if kind.base == "timestamp":
            digits = [own for file in files if (own := file.of(name).digits) is not None]
            found = epochs.unit_of(sum(digits, Counter())) if digits else None
            is_typed = not fitted and any(TYPED_EPOCHS in file.of(name).counts for file in files)
            spelling = replace(
                spelling,
                epoch_unit=given_unit(name, settings) or found,
                latest_year=source.latest_year or spelling.latest_year,
                epochs_only=bool(spelling.epochs_only or is_typed or source.epoch_unit_of(name)),
            )
        spellings[name] = spelling
    return spellings


def decide(
    evidence: Evidence, everywhere: Counter[str], settings: ReadSettings
) -> dict[str, dict[str, Any]]:
    """By column, the decimal mark or the order of dates that one file is known to have.

    A column's own cells decide, or else its file's, or else the other files' if they agree.
    New data is read as the fitted data was, unless a whole file is clearly written otherwise.
    """
    decided: dict[str, dict[str, Any]] = {}
    for name, kind in settings.schema.items():
        if not ((is_date := kind.base == "timestamp") or has_decimal_mark(kind)):
            continue
        key, choices = ("day_first", ORDERS) if is_date else ("decimal", MARKS)
        fitted = getattr(settings.fitted.get(name), key, None)
        if not (is_date or evidence.delimiter or fitted == ","):
            continue
        value, found = getattr(settings.source, key), None
        if value is None and fitted is not None:
            value, found = fitted, evidence.clear_leader(name, choices)
        elif value is None:
            found = _detected(evidence, name, choices, everywhere)
        if found:
            value = found == dates.DAY_FIRST if is_date else found
        if value is not None:
            decided[name] = {key: value}
    return decided


def _detected(
    evidence: Evidence, name: str, choices: tuple[str, str], everywhere: Counter[str]
) -> str | None:
    found = evidence.leader(name, choices)
    if found or not evidence.is_ambiguous(name):
        return found
    if not all(everywhere[choice] for choice in choices):
        found = leader(everywhere, choices)
    return found or _refuse(evidence, name, choices is ORDERS)


def of_column(
    name: str, spelling: Spelling, files: Sequence[tuple[Evidence, dict[str, dict[str, Any]]]]
) -> tuple[Spelling, str | None]:
    """How a request writes the column; and a cell of the files that serve_text doesn't take."""
    ways = {way for _, decided in files for way in decided.get(name, {}).items()}
    examples = [cell for evidence, _ in files if (cell := evidence.of(name).not_served)]
    if len(ways) == 1:
        spelling = replace(spelling, **dict(ways))
    elif ("decimal", ",") in ways:
        examples.append("1,5")
    return spelling, next(iter(examples), None)


def _refuse(evidence: Evidence, name: str, is_date: bool) -> NoReturn:
    start = f"{evidence.file}: column {quoted(name)}: nothing in the file tells whether"
    example = quoted(evidence.of(name).example)
    if is_date:
        raise DataError(
            f"{start} the ambiguous date {example} has the day or the month first. "
            "Set source.day_first to true or false."
        )
    raise DataError(
        f"{start} the ambiguous number {example} has a decimal mark or a thousands separator. "
        'Set source.decimal to "," or ".".'
    )
