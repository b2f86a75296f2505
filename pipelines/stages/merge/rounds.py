"""The rounds before the last, which make many summaries few. Their shape depends on the data alone.

With little data they have no tasks.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from ....reports.profile import ColumnProfile
from ....schemas.fitting import Fitting
from ....summaries.summary import Summary
from ....summaries.tokens import TokenCounts
from ....transforms.analyzers.survey import Survey
from ....transforms.user_code.contract import update_in_place
from ..stage import Artifact, ParallelStage
from .sections import GROUPS, Key, Section, Sections, SectionWriter, Slot, Summaries, joined

FAN_IN = 256
"""Up to this many sections are merged by one task."""
SHARE_BYTES = 256 << 20
"""A vocabulary with more counts is split by hash."""
_MOST_SHARES = 256
_TOKEN_BYTES_PER_TASK = 192 << 20

Task = TypeVar("Task")
Result = TypeVar("Result")
T = TypeVar("T")


@dataclass
class Merging(ParallelStage[Task, Result, T], Generic[Task, Result, T]):
    summaries: Artifact[Summaries]
    fittings: dict[str, Fitting] = field(default_factory=dict)
    survey: Artifact[Survey] | None = None

    def prepare(self, scratch: str) -> None:
        self._summaries = self.summaries.load()
        self._ops = {key: fitting.op for key, fitting in self.fittings.items()}
        self._survey = self.survey.load() if self.survey else Survey()

    def _empty(self, key: Key) -> Any:
        return (self._survey.analyzers.get(str(key)) or self._ops[str(key)]).summary()

    def _merged(self, group: int, sections: Iterable[Section]) -> dict[Key, Any]:
        """By key, the total of each that the sections have."""
        counters = sum(key in self._summaries.token_bytes for key in self._keys_of(group))
        totals: dict[Key, Any] = {}
        for key, summary in (pair for section in sections for pair in section.summaries()):
            if key not in totals:
                totals[key] = self._start(key, summary, _TOKEN_BYTES_PER_TASK // max(counters, 1))
            if isinstance(key, str) and key in self._ops:
                update_in_place(self._ops[key], totals[key], "merge", summary)
            else:
                totals[key].merge(summary)
        return totals

    def _start(self, key: Key, first: Summary, token_bytes: int) -> Any:
        total = ColumnProfile(first.kind) if isinstance(first, ColumnProfile) else self._empty(key)
        if isinstance(total, TokenCounts):
            total.memory_bytes = min(total.memory_bytes, token_bytes)
        return total

    def _keys_of(self, group: int) -> list[str]:
        return self._summaries.steps[group::GROUPS]


_Run = tuple[Slot, list[Section]]


class _Round(Merging[_Run, tuple[Slot, Sections], Summaries]):
    """Each task merges some sections of one slot, and its own take their place."""

    def run(self, index: int, task: _Run) -> tuple[Slot, Sections]:
        slot, sections = task
        with SectionWriter() as writer:
            totals = self._merged(slot.group, sections)
            for key in list(totals):
                for target, summary in self._passed_on(slot, key, totals.pop(key)):
                    writer.add(target, key, summary)
            return slot, writer.write(self.file(str(index)))

    def _passed_on(self, slot: Slot, key: Key, total: Any) -> Iterator[tuple[Slot, Any]]:
        raise NotImplementedError

    def gather(self, results: Iterator[tuple[Slot, Sections]]) -> Summaries:
        given, done = self.summaries.load(), list(results)
        if not done:
            return given
        replaced = {slot for slot, _ in done}
        kept = {slot: own for slot, own in given.sections.load().items() if slot not in replaced}
        sections = self.saved("sections", joined([kept, *(made for _, made in done)]))
        return replace(given, sections=sections, folders=[*given.folders, self.file("")])


class MergeNeighbours(_Round):
    """Merges runs of neighbouring ranges, and splits large vocabularies by hash.

    Runs are as long as they are many, so a task reads about the square root of the sections.
    """

    def tasks(self) -> list[_Run]:
        given, runs = self.summaries.load(), []
        for slot, sections in given.sections.load().items():
            sizes = (given.token_bytes[key] for key in given.steps[slot.group :: GROUPS])
            if len(sections) > FAN_IN or max(sizes, default=0) > SHARE_BYTES:
                length = math.isqrt(len(sections) - 1) + 1
                runs += [(slot, sections[n : n + length]) for n in range(0, len(sections), length)]
        return runs

    def _passed_on(self, slot: Slot, key: Key, total: Any) -> Iterator[tuple[Slot, Any]]:
        if not isinstance(total, TokenCounts):
            yield slot, total
            return
        shares = min(math.ceil(self._summaries.token_bytes[str(key)] / SHARE_BYTES), _MOST_SHARES)
        for share, counts in total.divided(max(shares, 1)):
            yield Slot(slot.group, str(key), share) if shares > 1 else slot, counts


class CountShares(_Round):
    """Each share of a large vocabulary gets its final counts, and keeps only what can get an id."""

    def tasks(self) -> list[_Run]:
        sections = self.summaries.load().sections.load()
        return [(slot, sections[slot]) for slot in sorted(sections) if slot.vocabulary]

    def _passed_on(self, slot: Slot, key: Key, total: Any) -> Iterator[tuple[Slot, Any]]:
        yield Slot(slot.group), total.pruned()
