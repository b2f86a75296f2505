"""What planning gives, put together from the plans of all files."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...schemas.errors import DataError, counted, quoted
from ...schemas.job import ReadSettings
from ...schemas.manifest import ColumnSpec, FileGroup, file_groups
from ...schemas.names import safe_names
from ...schemas.settings import TRAIN
from ...schemas.spelling import Spelling
from ..base import Part
from ..file_search import SourceFiles
from ..spellings import decisions
from .files import Planned, in_tasks

_MOST_WARNINGS = 10


@dataclass(frozen=True)
class Overview:
    detected: dict[str, dict[str, Any]]
    """For the first file of each group."""
    file_groups: tuple[FileGroup, ...]
    train_files: list[str]
    """The first two that may hold rows of train, for messages."""
    file_splits: list[str]
    """Those that files stand for, which exist even without rows."""
    warnings: list[str]
    columns: dict[str, ColumnSpec]
    skipped_files: int
    """Those whose partition fails `where`."""


def put_together(
    planned: list[Planned], found: SourceFiles, settings: ReadSettings
) -> tuple[Overview, list[list[Part]]]:
    """With the parts of each range."""
    absent = list(_absent_columns(planned))
    spellings, columns = _spellings(planned, settings)
    parts = [
        replace(part, spellings=spelled, is_last=part is file.parts[-1])
        for file, (spelled, _) in zip(planned, spellings, strict=True)
        for part in file.parts
    ]
    # A group of images is a range by itself.
    ranges = in_tasks(
        parts, lambda p: math.inf if p.file.members else p.size, found.files, settings
    )
    detected = {
        file.file.name: file.detected | of_spellings
        for file, (_, of_spellings) in zip(planned, spellings, strict=True)
    }
    groups = file_groups(detected)
    guessed = list(dict.fromkeys(warning for file in planned for warning in file.warnings))
    empty = [f"{file.file.name} has no rows." for file in planned if not file.parts]
    warnings = [each for some in (absent, guessed, empty) for each in some[:_MOST_WARNINGS]]
    train_files = dict.fromkeys(file.name for file in found.files if file.split in (None, TRAIN))
    overview = Overview(
        detected={group.names[0]: detected[group.names[0]] for group in groups},
        file_groups=groups,
        train_files=list(train_files)[:2],
        file_splits=list(dict.fromkeys(file.split for file in found.files if file.split)),
        warnings=found.warnings + warnings,
        columns=columns,
        skipped_files=len(found.files) - len(planned),
    )
    return overview, ranges


def _spellings(
    planned: list[Planned], settings: ReadSettings
) -> tuple[list[tuple[dict[str, Spelling], dict[str, Any]]], dict[str, ColumnSpec]]:
    """For each file, its columns' spellings and what the manifest says of them; and the columns."""
    distinct = list({id(file.evidence): file.evidence for file in planned}.values())
    everywhere = sum((Counter(evidence.total) for evidence in distinct), Counter[str]())
    common = decisions.in_every_file(distinct, settings)
    decided = [(own, decisions.decide(own, everywhere, settings)) for own in distinct]
    by_decision, by_evidence = {}, {}
    for evidence, own in decided:
        if (key := repr(own)) not in by_decision:
            spelled = {name: replace(common[name], **own.get(name, {})) for name in common}
            by_decision[key] = spelled, _detected(spelled, settings)
        by_evidence[id(evidence)] = by_decision[key]
    names = safe_names(common)
    columns = {
        name: ColumnSpec(str(kind), names[name], *decisions.of_column(name, common[name], decided))
        for name, kind in settings.schema.items()
    }
    return [by_evidence[id(file.evidence)] for file in planned], columns


def _absent_columns(planned: list[Planned]) -> Iterator[str]:
    """Warnings. A column that no file has is an error, as its name may be mistyped."""
    telling = [file for file in planned if file.parts] or planned
    for name in dict.fromkeys(name for file in telling for name in file.absent):
        lacking = [file for file in telling if name in file.absent]
        if len(lacking) == len(telling):
            raise DataError(lacking[0].absent[name])
        yield (
            f"Column {quoted(name)} is absent from {len(lacking):,} of "
            f"{counted(len(telling), 'file')}, such as {lacking[0].file.name}, so it is missing "
            "in their rows. If they have it under another name, rename it there."
        )


def _detected(spelled: dict[str, Spelling], settings: ReadSettings) -> dict[str, Any]:
    detected: dict[str, Any] = {}
    for name, spelling in spelled.items():
        if spelling.decimal == ",":
            detected["decimal"] = ","
        if spelling.day_first is not None and settings.source.day_first is None:
            detected["day_first"] = spelling.day_first
        if spelling.epoch_unit:
            detected.setdefault("epoch_units", {})[name] = spelling.epoch_unit
    return detected
