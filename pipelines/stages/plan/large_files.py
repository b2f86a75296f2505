"""The stages in which many tasks work on one large file: they cut it, and then search it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ....schemas.job import ReadSettings
from ....sources.base import Planner, SourceFile
from ....sources.common.blocks import Block, Survey, blocks_of, survey
from ....sources.common.cuts import cut, is_utf8
from ....sources.file_search import SourceFiles
from ....sources.spellings.evidence import Clues
from ....sources.spellings.search import Question, answers, possible_questions, take_answers
from ..stage import Artifact, ParallelStage
from .each_file import Started
from .planned import Planned, plan_files
from .ranges import Ranges, ranges_of

_MOST_STEPS_WITH_NEAR_ENDS = 1024
"""The row ends that it takes to cut as a single pass does grow as the square of the steps."""

_Surveyed = tuple[int, list[Survey]]
"""With its file's position."""


@dataclass
class CutFiles(ParallelStage[tuple[int, Block], _Surveyed, Started]):
    """A file that turns out not to be UTF-8 stays uncut."""

    started: Artifact[Started]
    settings: ReadSettings
    title = "Cutting files"

    def tasks(self) -> list[tuple[int, Block]]:
        started = self.started.load()
        keeps_near_ends = _keeps_near_ends(started)
        return [
            (position, block)
            for position, file in started.unfinished.items()
            if file.uncut
            for block in blocks_of(file.uncut, keeps_near_ends)
        ]

    def run(self, index: int, task: tuple[int, Block]) -> _Surveyed:
        return task[0], survey(task[1], self.settings.limits.row_bytes)

    def gather(self, results: Iterator[_Surveyed]) -> Started:
        started = self.started.load()
        has_near_ends = _keeps_near_ends(started)
        surveys: dict[int, list[Survey]] = {position: [] for position in started.unfinished}
        for position, found in results:
            surveys[position] += found
        planner = Planner(self.settings, started.size.bytes, self.folder)
        for position, file in started.unfinished.items():
            if file.uncut and is_utf8(surveys[position]):
                rest = cut(file.uncut, surveys[position], has_near_ends, planner)
                file.parts += [replace(part, supplied=file.parts[0].supplied) for part in rest]
                file.detected["encoding"], file.uncut = "utf-8", None
        return started


def _keeps_near_ends(started: Started) -> bool:
    uncut = [file.uncut for file in started.unfinished.values() if file.uncut]
    return sum(rest.part.size // rest.step for rest in uncut) <= _MOST_STEPS_WITH_NEAR_ENDS


@dataclass(frozen=True)
class _Replan:
    """A file that must be transcoded, which takes one pass from its start."""

    position: int
    file: SourceFile
    range_bytes: int


@dataclass(frozen=True)
class _Search:
    places: list[tuple[int, int]]
    """For each question, its file's position, and its part's in that."""
    questions: list[Question]


_Finished = tuple[dict[int, Planned], dict[tuple[int, int], dict[str, Clues]]]
"""The files that were planned again, and the answers, by their places."""


@dataclass
class FinishPlan(ParallelStage[_Replan | _Search, _Finished, Ranges]):
    files: Artifact[SourceFiles]
    started: Artifact[Started]
    settings: ReadSettings
    title = "Checking numbers and dates"

    def tasks(self) -> list[_Replan | _Search]:
        started, asked = self.started.load(), []
        tasks: list[_Replan | _Search] = []
        for position, file in started.unfinished.items():
            if file.uncut:
                tasks.append(_Replan(position, file.file, started.size.bytes))
                continue
            questions = possible_questions(file.evidence, file.parts[1:], self.settings)
            asked += [((position, n), q) for n, q in enumerate(questions, 1) if q[1]]
        for group in started.size.grouped(asked, lambda item: item[1][0].size):
            tasks.append(_Search([place for place, _ in group], [q for _, q in group]))
        return tasks

    def run(self, index: int, task: _Replan | _Search) -> _Finished:
        if isinstance(task, _Search):
            return {}, dict(zip(task.places, answers(task.questions, self.settings), strict=True))
        copies = self.work.root / f"{self.name}-copy-{index}"
        planned = plan_files([task.file], self.settings, task.range_bytes, copies, finishes=True)
        return {task.position: planned[0]}, {}

    def gather(self, results: Iterator[_Finished]) -> Ranges:
        started = self.started.load()
        if isinstance(started.finished, Ranges):
            return started.finished
        planned = started.finished.load() | started.unfinished
        for replanned, answered in results:
            planned |= replanned
            for (position, number), found in answered.items():
                file = planned[position]
                take_answers(file.evidence, file.parts[number], found, self.settings)
        in_order = [planned[position] for position in sorted(planned)]
        return ranges_of(in_order, self.files.load(), self.settings, self.folder / "parts")
