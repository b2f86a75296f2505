"""The first stage: goes through each file once, to check it and cut it into ranges."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...schemas.conditions import Condition
from ...schemas.errors import DataError, counted, quoted
from ...schemas.job import ReadSettings
from ...schemas.manifest import ColumnSpec, FileGroup, file_groups
from ...schemas.names import safe_names
from ...schemas.settings import TRAIN
from ...schemas.spelling import Spelling
from ..rows import spellings
from ..rows.filtering import is_ruled_out
from ..sources.base import Part, Planner, SourceFile, folded
from ..sources.file_search import SourceFiles
from ..sources.registry import formats
from .stage import Artifact, Chain, ParallelStage

_LEAST_RANGE, _MOST_RANGE = 4 << 20, 16 << 20
_IMAGE_PATHS_RANGE = 16 << 10
_FILES_PER_TASK = 64
_MOST_WARNINGS = 10
_PEEK_BYTES = 1 << 16


@dataclass(frozen=True)
class _Planned:
    file: SourceFile
    parts: list[Part]
    detected: dict[str, Any]
    evidence: spellings.Evidence
    warnings: list[str]
    absent: dict[str, str]


@dataclass(frozen=True)
class Ranges:
    parts: Artifact[list[list[Part]]]
    """What each task of the later stages reads, in the order of the input. Only this is large."""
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


def add_plan(
    chain: Chain,
    files: Artifact[SourceFiles],
    settings: ReadSettings,
    where: tuple[Condition, ...] = (),
) -> Artifact[Ranges]:
    return chain.add(Plan(files, settings, where))


_Task = tuple[list[SourceFile], int]
"""Some files, and the size of a range."""


@dataclass
class Plan(ParallelStage[_Task, list[_Planned], Ranges]):
    files: Artifact[SourceFiles]
    settings: ReadSettings
    where: tuple[Condition, ...] = ()
    title = "Checking files"

    def tasks(self) -> list[_Task]:
        files = self.files.load().files
        size = _range_bytes(files, self.settings)
        return [(group, size) for group in _grouped(self._needed(files), size, _FILES_PER_TASK)]

    def _needed(self, files: list[SourceFile]) -> list[SourceFile]:
        """Without those that `where` rules out by their partition."""

        def passing(without: set[str]) -> list[SourceFile]:
            ruled_out = {
                partition: is_ruled_out(
                    tuple(pair for pair in partition if folded(pair[0]) not in without),
                    self.where,
                    self.settings,
                )
                for partition in {file.partition for file in files}
            }
            return [file for file in files if not ruled_out[file.partition]]

        kept = passing(set()) if self.where else files
        if len(kept) == len(files):
            return files
        # Files may have a partition's column themselves, with finer values, and theirs count.
        example = next((file for file in (*kept, *files) if file.size and file.partition), files[0])
        planner = Planner(self.settings.with_schema({}), _PEEK_BYTES, self.work.root / "partition")
        own = formats()[example.format].peek(example, planner) if example.size else {}
        return passing(set(map(folded, own)))

    def run(self, index: int, task: _Task) -> list[_Planned]:
        return [
            self._planned(
                file, Planner(self.settings, task[1], self.work.root / f"copy-{index}-{n}")
            )
            for n, file in enumerate(task[0])
        ]

    def _planned(self, file: SourceFile, planner: Planner) -> _Planned:
        kind, planner.partition = formats()[file.format], file.table_columns
        if kind.columns:
            planner.find_columns(list(kind.columns), file.name)
        parts = list(kind.plan(file, planner)) if file.size else []
        parts = [
            replace(part, supplied=planner.supplied, is_last=part is parts[-1]) for part in parts
        ]
        evidence = spellings.gather(parts, self.settings, planner.detected.get("delimiter"))
        detected = {"format": file.format} | planner.detected
        return _Planned(file, parts, detected, evidence, planner.warnings, planner.absent)

    def gather(self, results: Iterator[list[_Planned]]) -> Ranges:
        planned, found = [file for result in results for file in result], self.files.load()
        absent = list(_absent_columns(planned))
        everywhere = sum((file.evidence.total() for file in planned), Counter[str]())
        common = spellings.in_every_file([file.evidence for file in planned], self.settings)
        parts, decisions = [], []
        for file in planned:
            decided = spellings.decide(file.evidence, everywhere, self.settings)
            decisions.append((file.evidence, decided))
            spelled = {name: replace(common[name], **decided.get(name, {})) for name in common}
            parts += [replace(part, spellings=spelled) for part in file.parts]
            file.detected.update(_detected(spelled, self.settings))
        names = safe_names(common)
        columns = {
            name: ColumnSpec(
                str(kind), names[name], *spellings.of_column(name, common[name], decisions)
            )
            for name, kind in self.settings.schema.items()
        }
        guessed = list(dict.fromkeys(warning for file in planned for warning in file.warnings))
        empty = [f"{file.file.name} has no rows." for file in planned if not file.parts]
        ranges: Artifact[list[list[Part]]] = Artifact(self.folder / "parts")
        ranges.save(_grouped(parts, _range_bytes(found.files, self.settings), _FILES_PER_TASK))
        detected = {file.file.name: file.detected for file in planned}
        groups = file_groups(detected)
        return Ranges(
            ranges,
            {group.names[0]: detected[group.names[0]] for group in groups},
            groups,
            list(dict.fromkeys(f.name for f in found.files if f.split in (None, TRAIN)))[:2],
            list(dict.fromkeys(file.split for file in found.files if file.split)),
            found.warnings
            + [w for some in (absent, guessed, empty) for w in some[:_MOST_WARNINGS]],
            columns,
            len(found.files) - len(planned),
        )


def _absent_columns(planned: list[_Planned]) -> Iterator[str]:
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


def _range_bytes(files: list[SourceFile], settings: ReadSettings) -> int:
    """It depends on the data alone, so results don't depend on the number of workers."""
    if settings.source.range_bytes:
        return settings.source.range_bytes
    has_images = any(kind.base == "image" for kind in settings.schema.values())
    if has_images and any(formats()[file.format].has_text_rows for file in files):
        return _IMAGE_PATHS_RANGE
    # Each range costs a little per column, so wide tables get longer ones.
    most = _MOST_RANGE * (2 if len(settings.schema) > 200 else 1)
    return min(max(sum(file.size for file in files) // 8, _LEAST_RANGE), most)


def _grouped(items: list[Any], size: int, most: int) -> list[list[Any]]:
    """Puts small neighbours together."""
    groups: list[list[Any]] = []
    filled = 0
    for item in items:
        if not groups or filled + item.size > size or len(groups[-1]) == most:
            groups.append([])
            filled = 0
        groups[-1].append(item)
        filled += item.size
    return groups
