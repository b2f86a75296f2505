"""The first stage: it checks each file, detects how it is written, and cuts it into ranges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...runtime.reading import is_ruled_out
from ...schemas.conditions import Condition
from ...schemas.job import ReadSettings, RowSettings
from ...schemas.settings import TRAIN, Splits
from ...sources.base import Part, Planner, SourceFile
from ...sources.file_search import SourceFiles
from ...sources.names import folded
from ...sources.planning.blocks import BlockPlan, TextBlock, plan_block, with_blocks
from ...sources.planning.files import (
    Overview,
    Planned,
    block_spans,
    in_tasks,
    plan_files,
    put_together,
)
from ...sources.registry import formats
from ...storage.location import Location
from .first_look import Settled, settle
from .stage import Artifact, ParallelStage

_PEEK_BYTES = 1 << 16


@dataclass(frozen=True)
class Ranges(Overview):
    parts: Artifact[list[list[Part]]]
    """What each task of the later stages reads, in the order of the input. Only this is large."""
    settled: Settled

    @classmethod
    def of(cls, overview: Overview, parts: Artifact[list[list[Part]]], settled: Settled) -> Self:
        columns = dict(overview.columns)
        for name in settled.wide:
            columns[name] = replace(columns[name], type=str(replace(columns[name].kind, wide=True)))
        warnings = [*overview.warnings, *settled.warnings]
        overview = replace(overview, columns=columns, warnings=warnings)
        return cls(**vars(overview), parts=parts, settled=settled)

    def splits_of(self, splits: Splits) -> Sequence[str]:
        """Those that exist even with no rows. Files that have a split are not divided by time."""
        declared = () if splits.time and self.file_splits else splits.declared
        return list(dict.fromkeys([TRAIN, *declared, *self.file_splits]))


def needed_files(
    files: list[SourceFile], where: tuple[Condition, ...], settings: ReadSettings, scratch: Location
) -> list[SourceFile]:
    """Without those that `where` rules out by their partition."""

    def passing(without: set[str]) -> list[SourceFile]:
        ruled_out = {
            partition: is_ruled_out(
                tuple(pair for pair in partition if folded(pair[0]) not in without), where, settings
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
class Plan(ParallelStage[list[SourceFile] | TextBlock, list[Planned] | BlockPlan, Ranges]):
    """A task plans some files, or a block of a large text file."""

    files: Artifact[SourceFiles]
    settings: ReadSettings
    where: tuple[Condition, ...] = ()
    to_settle: tuple[RowSettings, dict[str, bool]] | None = None
    """For a job that is to be fitted, the arguments of `settle`."""
    title = "Checking files"

    def tasks(self) -> list[list[SourceFile] | TextBlock]:
        files = self.files.load().files
        needed = needed_files(files, self.where, self.settings, self.work.root / "partition")
        blocks = [
            TextBlock(file, span) for file in needed for span in block_spans(file, self.settings)
        ]
        return [*in_tasks(needed, lambda file: file.size, files, self.settings), *blocks]

    def prepare(self, scratch: str) -> None:
        self._heads: dict[str, Planned] = {}

    def run(self, index: int, task: list[SourceFile] | TextBlock) -> list[Planned] | BlockPlan:
        copies = self.work.root / f"{self.name}-copy-{index}"
        if isinstance(task, TextBlock):
            return plan_block(task, self.settings, copies, self._heads)
        return plan_files(task, self.settings, copies, leaves_blocks=True)

    def gather(self, results: Iterator[list[Planned] | BlockPlan]) -> Ranges:
        planned = with_blocks(results, self.settings, self.work.root / f"{self.name}-copy-late")
        overview, ranges = put_together(planned, self.files.load(), self.settings)
        settled = settle(ranges, *self.to_settle) if self.to_settle else Settled()
        return Ranges.of(overview, self.saved("parts", ranges), settled)
