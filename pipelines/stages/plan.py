"""The first stage: goes through each file once, to check it and cut it into parts."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from ...schemas.job import ReadSettings
from ..rows import spellings
from ..sources.base import Part, Planner, SourceFile
from ..sources.registry import formats
from .stage import Stage, load, save

_LEAST_RANGE, _MOST_RANGE = 4 << 20, 16 << 20
_IMAGE_PATHS_RANGE = 16 << 10
_FILES_PER_TASK = 64
_MOST_WARNINGS = 10


@dataclass(frozen=True)
class _Planned:
    file: SourceFile
    parts: list[Part]
    detected: dict[str, Any]
    evidence: spellings.Evidence
    warnings: list[str]


@dataclass
class Ranges:
    """What each task of the later stages reads, in the order of the input."""

    tasks: list[list[Part]] = field(default_factory=list)
    detected: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Plan(Stage[list[SourceFile], list[_Planned]]):
    settings: ReadSettings
    title = "Checking files"

    def give(self, files: list[SourceFile]) -> None:
        """Through the workspace, so that the pipeline stays small however many there are."""
        save((files, _range_bytes(files, self.settings)), self.file("files"))

    def tasks(self) -> list[list[SourceFile]]:
        files, size = load(self.file("files"))
        return _grouped(files, size, _FILES_PER_TASK)

    def prepare(self, scratch: str) -> None:
        self._range_bytes = load(self.file("files"))[1]

    def run(self, index: int, task: list[SourceFile]) -> list[_Planned]:
        planned = []
        for number, file in enumerate(task):
            planner = Planner(
                self.settings, self._range_bytes, self.work.root / f"copy-{index}-{number}"
            )
            parts = list(formats()[file.format].plan(file, planner)) if file.size else []
            evidence = spellings.gather(parts, self.settings, planner.detected.get("delimiter"))
            planned.append(
                _Planned(
                    file,
                    parts,
                    {"format": file.format} | planner.detected,
                    evidence,
                    planner.warnings,
                )
            )
        return planned

    def ranges(self) -> Ranges:
        planned = [file for result in self.results() for file in result]
        everywhere = sum((file.evidence.total() for file in planned), Counter[str]())
        ranges, parts, empty = Ranges(), [], []
        for file in planned:
            found = spellings.decide(file.evidence, everywhere, self.settings, file.detected)
            parts += [replace(part, spellings=found) for part in file.parts]
            ranges.detected[file.file.name] = file.detected
            if not file.parts:
                empty.append(f"{file.file.name} has no rows.")
        guessed = [warning for file in planned for warning in file.warnings]
        ranges.warnings = guessed[:_MOST_WARNINGS] + empty[:_MOST_WARNINGS]
        ranges.tasks = _grouped(parts, load(self.file("files"))[1], _FILES_PER_TASK)
        return ranges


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
