"""Merges many sorted runs in groups, so that no later task reads from all of them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ....storage.location import Location
from ..stage import Artifact, ParallelStage
from .runs import END, PLACE, Runs, SortedTables

FAN_IN = 256
"""With up to this many runs, there are no tasks."""

Sorted = TypeVar("Sorted", bound=SortedTables)


class _Stretch(NamedTuple):
    key: Any
    group: range
    low: int
    high: int


@dataclass
class Regroup(ParallelStage[_Stretch, tuple[Any, Runs] | None, Sorted]):
    """Groups are as large as they are many, and each is cut into as many stretches as it has runs.

    A task merges one stretch. So it reads the square root of the runs, as does each later task.
    """

    given: Artifact[Sorted]

    def tasks(self) -> list[_Stretch]:
        tables = self.given.load().runs.load()
        if all(len(runs.files) <= FAN_IN for runs in tables.values()):
            return []
        return [_Stretch(key, *stretch) for key in tables for stretch in _stretches(tables[key])]

    def prepare(self, scratch: str) -> None:
        self._tables: dict[Any, Runs] = self.given.load().runs.load()

    def run(self, index: int, task: _Stretch) -> tuple[Any, Runs] | None:
        if (found := self._tables[task.key].only(task.group).read(task.low, task.high)) is None:
            return None
        columns = dict(zip(found.schema.names, found.columns, strict=True))
        places = columns.pop(PLACE).to_numpy()
        return task.key, Runs.written(self.file(str(index)), places, np.argsort(places), columns)

    def gather(self, results: Iterator[tuple[Any, Runs] | None]) -> Sorted:
        given, merged = self.given.load(), list(filter(None, results))
        if not merged:
            return given
        keys = given.runs.load()
        tables = {key: Runs.joined(runs for own, runs in merged if own == key) for key in keys}
        return replace(given, runs=self.saved("runs", tables), folder=self.file(""))

    def obsolete_folders(self) -> Iterable[Location]:
        folder = self.given.load().folder
        return [] if folder == self.output.load().folder else [folder]


def _stretches(runs: Runs) -> Iterator[tuple[range, int, int]]:
    size = math.isqrt(len(runs.files)) + 1
    for first in range(0, len(runs.files), size):
        group = range(first, min(first + size, len(runs.files)))
        places, before = runs.only(group).sample()
        shares = before[:-1] * len(group) // max(before[-1], 1)
        cuts = np.unique(places[np.flatnonzero(np.diff(shares)) + 1]).tolist()
        yield from ((group, *pair) for pair in itertools.pairwise([0, *cuts, END]))
