"""The stage in which a task plans whole files, or starts on large ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from ....runtime.filtering import is_ruled_out
from ....schemas.conditions import Condition
from ....schemas.job import ReadSettings
from ....sources.base import Planner, SourceFile
from ....sources.file_search import SourceFiles
from ....sources.names import folded
from ....sources.registry import formats
from ....storage.location import Location
from ..stage import Artifact, ParallelStage
from .planned import Planned, plan_files
from .ranges import Ranges, ranges_of
from .sizes import RangeSize

T = TypeVar("T")
_Task = tuple[list[SourceFile], int]
"""Some files, and the size of a range."""

_PEEK_BYTES = 1 << 16


def needed_files(
    files: list[SourceFile], where: tuple[Condition, ...], settings: ReadSettings, scratch: Location
) -> list[SourceFile]:
    """Without those that `where` rules out by their partition."""

    def passing(without: set[str]) -> list[SourceFile]:
        ruled_out = {
            partition: is_ruled_out(
                tuple(pair for pair in partition if folded(pair[0]) not in without),
                where,
                settings,
            )
            for partition in {file.partition for file in files}
        }
        return [file for file in files if not ruled_out[file.partition]]

    kept = passing(set()) if where else files
    if len(kept) == len(files):
        return files
    # Files may have a partition's column themselves, with finer values, and theirs count.
    example = next((file for file in (*kept, *files) if file.size and file.partition), files[0])
    planner = Planner(settings.with_schema({}), _PEEK_BYTES, scratch)
    own = formats()[example.format].peek(example, planner) if example.size else {}
    return passing(set(map(folded, own)))


@dataclass
class _EachFile(ParallelStage[_Task, list[Planned], T]):
    files: Artifact[SourceFiles]
    settings: ReadSettings
    where: tuple[Condition, ...] = ()
    title = "Checking files"
    finishes_files: ClassVar[bool]

    def tasks(self) -> list[_Task]:
        files = self.files.load().files
        size = RangeSize.of(files, self.settings)
        needed = needed_files(files, self.where, self.settings, self.work.root / "partition")
        return [(group, size.bytes) for group in size.grouped(needed, lambda f: f.size)]

    def run(self, index: int, task: _Task) -> list[Planned]:
        copies = self.work.root / f"{self.name}-copy-{index}"
        return plan_files(task[0], self.settings, task[1], copies, self.finishes_files)


class Plan(_EachFile[Ranges]):
    """All of the planning, for little data."""

    finishes_files = True

    def gather(self, results: Iterator[list[Planned]]) -> Ranges:
        planned = [file for result in results for file in result]
        return ranges_of(planned, self.files.load(), self.settings, self.folder / "parts")


@dataclass(frozen=True)
class Started:
    """Files are by their position in the source."""

    finished: Artifact[dict[int, Planned]] | Ranges
    """The whole plan, if no file is unfinished."""
    unfinished: dict[int, Planned]
    size: RangeSize


class StartPlan(_EachFile[Started]):
    finishes_files = False

    def gather(self, results: Iterator[list[Planned]]) -> Started:
        planned, found = [file for result in results for file in result], self.files.load()
        unfinished = {n: file for n, file in enumerate(planned) if not file.is_finished}
        size = RangeSize.of(found.files, self.settings)
        if not unfinished:
            return Started(
                ranges_of(planned, found, self.settings, self.folder / "parts"), {}, size
            )
        finished = self.saved("finished", {n: f for n, f in enumerate(planned) if f.is_finished})
        return Started(finished, unfinished, size)
