"""Rejects that gather in one file, split or class, where their share of all rows hides them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import leaves, plain, to_bool_array
from ...columns.tensors import from_tensor
from ...schemas.errors import quoted
from ...schemas.graph import Step
from ...schemas.job import RowSettings
from ...schemas.settings import USUAL_REJECTS
from ...sources.common.objects import as_json
from ...transforms.evaluation import Evaluation
from ...transforms.fitted import FittedSteps
from ...transforms.raw import raw_tensors

FILE, SPLIT = "file", "split"
_MOST_SHARE = 0.05
_FALSE_ALARMS = 1e-3
_MOST_CLASSES = 1000

Groups = defaultdict[str, Counter[str]]
"""Rows, by the kind of group and then by its name. A label's classes are a kind."""


class Loss(NamedTuple):
    kind: str
    name: str
    lost: int
    rows: int

    def __str__(self) -> str:
        name = quoted(self.name) if self.kind == SPLIT else self.name
        return f"{self.lost:,} of the {self.rows:,} rows of {self.kind} {name} were rejected"


@dataclass
class Losses:
    rows: Groups = field(default_factory=lambda: defaultdict(Counter))
    lost: Groups = field(default_factory=lambda: defaultdict(Counter))
    uncounted: set[str] = field(default_factory=set)
    """The labels with too many values to be classes."""

    def add(self, other: Losses) -> None:
        self.uncounted |= other.uncounted
        for own, others in ((self.rows, other.rows), (self.lost, other.lost)):
            for kind, counts in others.items():
                own[kind].update(counts)
                self._limit(own, kind, len(own[kind]))

    def count_classes(
        self, into: Groups, settings: RowSettings, columns: Mapping[str, pa.Array], rows: np.ndarray
    ) -> None:
        """Of the marked rows."""
        for label, step in settings.classes.items():
            if (kind := f"{quoted(label)}'s class") not in self.uncounted and rows.any():
                found = pc.value_counts(_classes(step, settings, columns, rows))
                for each in found.tolist() if len(found) <= _MOST_CLASSES else ():
                    into[kind][as_json(each["values"])] += each["counts"]
                self._limit(into, kind, max(len(found), len(into[kind])))

    def _limit(self, groups: Groups, kind: str, size: int) -> None:
        if kind not in (FILE, SPLIT) and (size > _MOST_CLASSES or kind in self.uncounted):
            self.uncounted.add(kind)
            groups[kind].clear()

    def gathered(self, kept: Counter[str]) -> Iterator[Loss]:
        """Each group that has lost too much. `kept` has each split's good rows."""
        rows = self.rows | {SPLIT: kept + self.lost[SPLIT]}
        for kind in (kind for kind in rows if kind not in self.uncounted):
            for name, lost in self.lost[kind].most_common():
                size, groups = rows[kind][name], len(rows[kind])
                if size >= lost > _MOST_SHARE * size and _is_beyond_chance(lost, size, groups):
                    yield Loss(kind, name, lost, size)


def _is_beyond_chance(lost: int, rows: int, groups: int) -> bool:
    """If rows were bad at the rate that a job allows, in any of so many groups. By Chernoff."""
    pairs = ((lost, USUAL_REJECTS), (rows - lost, 1 - USUAL_REJECTS))
    evidence = sum(count * math.log(count / (rows * share)) for count, share in pairs if count)
    return evidence > math.log(groups / _FALSE_ALARMS)


def _classes(
    step: Step, settings: RowSettings, columns: Mapping[str, pa.Array], rows: np.ndarray
) -> pa.Array:
    """Of those of the marked rows that have one."""
    own = {name: plain(columns[name]) for name in step.columns}
    for name, column in own.items():
        if column.null_count and settings.schema[name].is_required:
            rows = rows & to_bool_array(column.is_valid())
    own = own if rows.all() else {name: column.filter(rows) for name, column in own.items()}
    if step.op is None:
        return leaves(own[step.columns[0]]).drop_null()
    raw = raw_tensors(own, settings.schema)
    values = Evaluation(raw, FittedSteps.empty()).values(step)
    flat = values.flat if values.missing is None else values.flat[~values.missing]
    return pa.array(from_tensor(flat))
