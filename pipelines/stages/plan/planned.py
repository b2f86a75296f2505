"""Plans files through their formats, and searches them for evidence of their spellings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....schemas.job import ReadSettings
from ....sources.base import Part, Planner, SourceFile, Uncut
from ....sources.registry import formats
from ....sources.spellings.evidence import Evidence, shared
from ....sources.spellings.search import search
from ....storage.location import Location


@dataclass
class Planned:
    file: SourceFile
    parts: list[Part]
    detected: dict[str, Any]
    evidence: Evidence
    warnings: list[str]
    absent: dict[str, str]
    uncut: Uncut | None
    is_finished: bool
    """If not, only its first part has been searched."""


def plan_files(
    files: Sequence[SourceFile],
    settings: ReadSettings,
    range_bytes: int,
    copies: Location,
    finishes: bool,
    most_bytes: float = math.inf,
) -> list[Planned]:
    """Unless it `finishes` them, it leaves to other tasks what they can do of a large file.

    A file's plan ends with the part that reaches `most_bytes`.
    """
    planned = []
    for number, file in enumerate(files):
        scratch = copies.parent / f"{copies.name}-{number}"
        planner = Planner(settings, range_bytes, scratch, may_leave_uncut=not finishes)
        planned.append(_planned(file, planner, most_bytes))
    search([(f.evidence, f.parts if finishes else f.parts[:1]) for f in planned], settings)
    finished = [file for file in planned if file.is_finished]
    for own, evidence in zip(finished, shared(f.evidence for f in finished), strict=True):
        own.evidence = evidence
    return planned


def _planned(file: SourceFile, planner: Planner, most_bytes: float) -> Planned:
    kind, planner.partition = formats()[file.format], file.table_columns
    if kind.columns:
        planner.find_columns(list(kind.columns), file.name)
    parts = []
    for part in kind.plan(file, planner) if file.size else ():
        parts.append(part)
        if (most_bytes := most_bytes - part.size) <= 0:
            break
    if planner.supplied:
        parts = [replace(part, supplied=planner.supplied) for part in parts]
    return Planned(
        file,
        parts,
        {"format": file.format} | planner.detected,
        Evidence(file.name, planner.detected.get("delimiter")),
        planner.warnings,
        planner.absent,
        planner.uncut,
        not (planner.may_leave_uncut and (planner.uncut or len(parts) > 1)),
    )
