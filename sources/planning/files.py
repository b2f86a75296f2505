"""Plans each file by itself, and puts the plans of all files together."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ...schemas.errors import DataError, counted, quoted
from ...schemas.job import ReadSettings
from ...schemas.manifest import ColumnSpec, FileGroup, file_groups
from ...schemas.names import safe_names
from ...schemas.settings import TRAIN
from ...schemas.spelling import Spelling
from ...storage.location import Location
from ..base import Part, Planner, SourceFile, has_packed_suffix
from ..common.bundles import LineFormat, small_bytes
from ..common.lines import grid_step
from ..common.records import RowRule, count_lines
from ..file_search import SourceFiles
from ..registry import formats
from ..spellings.evidence import Evidence, decide, in_every_file, of_column, shared
from ..spellings.search import search
from ..tables.partitions import numbered_columns

T = TypeVar("T")

LEAST_BLOCK_BYTES = 2 << 20
_FEWEST_BLOCKS = 4
_LEAST_RANGE = 4 << 20
_MOST_RANGE = 16 << 20
_IMAGE_PATHS_RANGE = 16 << 10
_FEWEST_FILES = 64
_MOST_FILES = 512
"""On an object store, each file costs a task a request."""
_MOST_WARNINGS = 10


@dataclass
class Planned:
    file: SourceFile
    parts: list[Part]
    detected: dict[str, Any]
    evidence: Evidence
    warnings: list[str]
    absent: dict[str, str]
    next_line: int | None = None
    """Set if it has only its first part, and the rest is to come from its blocks."""


def plan_files(
    files: Sequence[SourceFile],
    settings: ReadSettings,
    copies: Location,
    *,
    leaves_blocks: bool = False,
    part_bytes: int | None = None,
    most_bytes: float = math.inf,
) -> list[Planned]:
    """With `leaves_blocks`, the plan of a large text file ends with its first part, if it can.

    Any file's plan ends with the part that reaches `most_bytes`.
    """
    planned = []
    for number, file in enumerate(files):
        scratch = copies.parent / f"{copies.name}-{number}"
        planner = Planner(settings, part_bytes or range_bytes([file], settings), scratch)
        has_blocks = leaves_blocks and bool(block_spans(file, settings))
        planned.append(_planned(file, planner, has_blocks, most_bytes))
    search([(file.evidence, file.parts) for file in planned], settings)
    whole = [file for file in planned if file.next_line is None]
    for own, evidence in zip(whole, shared(file.evidence for file in whole), strict=True):
        own.evidence = evidence
    return planned


def _planned(file: SourceFile, planner: Planner, has_blocks: bool, most_bytes: float) -> Planned:
    kind = formats()[file.format]
    planner.partition = file.table_columns
    if kind.columns:
        planner.find_columns(list(kind.columns), file.name)
    parts = []
    next_line = None
    for part in kind.plan(file, planner) if file.size else ():
        parts.append(replace(part, supplied=planner.supplied) if planner.supplied else part)
        most_bytes -= part.size
        if has_blocks and rule_for_blocks(part):
            next_line = part.first_line + count_lines(part.read())
        if most_bytes <= 0 or next_line:
            break
    return Planned(
        file=file,
        parts=parts,
        detected={"format": file.format} | planner.detected,
        evidence=Evidence(file.name, planner.detected.get("delimiter", kind.delimiter)),
        warnings=planner.warnings,
        absent=planner.absent,
        next_line=next_line,
    )


def block_spans(file: SourceFile, settings: ReadSettings) -> list[range]:
    """For a large text file, the stretches of its grid that a task each cuts. Otherwise none."""
    if not isinstance(formats()[file.format], LineFormat) or has_packed_suffix(file.name):
        return []
    step = grid_step(file.size, range_bytes([file], settings))
    size = math.ceil(LEAST_BLOCK_BYTES / step) * step
    starts = range(step, file.size, size)
    return [range(start, start + size) for start in starts] if len(starts) >= _FEWEST_BLOCKS else []


def rule_for_blocks(first: Part) -> RowRule | None:
    """None if only a pass from the file's start can find its rows."""
    kind = formats()[first.file.format]
    if not isinstance(kind, LineFormat) or first.data != first.file.location:
        return None
    rule = kind.row_rule(first)
    return rule if rule.openings() else None


def in_tasks(
    items: Sequence[T],
    size_of: Callable[[T], float],
    files: Sequence[SourceFile],
    settings: ReadSettings,
) -> list[list[T]]:
    """Puts small neighbours together, and more of them the larger the source's `files` are."""
    most_bytes = range_bytes(files, settings)
    if not (settings.source.range_bytes or settings.has_images):
        most_bytes = max(most_bytes, small_bytes(settings))
    most_items = min(max(len(files) // 16, _FEWEST_FILES), _MOST_FILES)
    tasks: list[list[T]] = []
    filled = 0.0
    for item in items:
        if not tasks or filled + size_of(item) > most_bytes or len(tasks[-1]) == most_items:
            tasks.append([])
            filled = 0
        tasks[-1].append(item)
        filled += size_of(item)
    return tasks


def range_bytes(files: Sequence[SourceFile], settings: ReadSettings) -> int:
    """A file is cut by the size that it gets alone, so that no other file moves its cuts."""
    if settings.source.range_bytes:
        return settings.source.range_bytes
    if settings.has_images and any(formats()[file.format].has_text_rows for file in files):
        return _IMAGE_PATHS_RANGE
    # Each range costs a little per column, so wide tables get longer ones.
    most = _MOST_RANGE * (2 if len(settings.schema) > 200 else 1)
    return min(max(sum(file.size for file in files) // 8, _LEAST_RANGE), most)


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
    partitions: tuple[str, ...]


def put_together(
    planned: list[Planned], found: SourceFiles, settings: ReadSettings
) -> tuple[Overview, list[list[Part]]]:
    """With the parts of each range."""
    absent = list(_absent_columns(planned))
    spellings, columns = _spellings(planned, settings)
    parts = [
        replace(
            part, spellings=spelled, is_first=part is file.parts[0], is_last=part is file.parts[-1]
        )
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
        partitions=numbered_columns({file.partition for file in found.files}, settings.schema),
        skipped_files=len(found.files) - len(planned),
    )
    return overview, ranges


def _spellings(
    planned: list[Planned], settings: ReadSettings
) -> tuple[list[tuple[dict[str, Spelling], dict[str, Any]]], dict[str, ColumnSpec]]:
    """For each file, its columns' spellings and what the manifest says of them; and the columns."""
    distinct = list({id(file.evidence): file.evidence for file in planned}.values())
    everywhere = sum((Counter(evidence.total) for evidence in distinct), Counter[str]())
    common = in_every_file(distinct, settings)
    decided = [(own, decide(own, everywhere, settings)) for own in distinct]
    by_decision, by_evidence = {}, {}
    for evidence, own in decided:
        if (key := repr(own)) not in by_decision:
            spelled = {name: replace(common[name], **own.get(name, {})) for name in common}
            by_decision[key] = spelled, _detected(spelled, settings)
        by_evidence[id(evidence)] = by_decision[key]
    names = safe_names(common)
    columns = {
        name: ColumnSpec(str(kind), names[name], *of_column(name, common[name], decided))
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
