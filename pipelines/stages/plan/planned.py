"""Plans files through their formats, and searches them for evidence of their spellings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....schemas.job import ReadSettings
from ....storage.location import Location
from ...rows.spellings.evidence import Evidence, shared
from ...rows.spellings.search import search
from ...sources.base import Part, Planner, SourceFile, Uncut
from ...sources.registry import formats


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
) -> list[Planned]:
    """Unless it `finishes` them, it leaves to other tasks what they can do of a large file."""
    planned = []
    for number, file in enumerate(files):
        scratch = copies.parent / f"{copies.name}-{number}"
        planner = Planner(settings, range_bytes, scratch, may_leave_uncut=not finishes)
        planned.append(_planned(file, planner))
    search([(f.evidence, f.parts if finishes else f.parts[:1]) for f in planned], settings)
    finished = [file for file in planned if file.is_finished]
    for own, evidence in zip(finished, shared(f.evidence for f in finished), strict=True):
        own.evidence = evidence
    return planned


def _planned(file: SourceFile, planner: Planner) -> Planned:
    kind, planner.partition = formats()[file.format], file.table_columns
    if kind.columns:
        planner.find_columns(list(kind.columns), file.name)
    parts = list(kind.plan(file, planner)) if file.size else []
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
