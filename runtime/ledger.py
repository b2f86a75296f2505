"""Accounts for every row: read = written + rejected + filtered."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

from ..schemas.errors import DataError, counted, json_string, printable, quoted
from ..sources.base import RowWarning

SHOWN_REJECTS = 5
WRONG_TYPE, WRONG_COLUMN, MISSING_VALUE = "wrong type", "column of a wrong type", "missing value"
BAD_KEY, UNKNOWN_KEYS = "unclear key", "no known key"
BAD_IMAGE, GRAPH_FAILED = "bad image", "preprocessing failed"
UNSEEN_LABEL, MISSING_LABEL, NOT_FINITE = "unseen label", "missing label", "not finite"
"""The kinds of reject that a request can meet too."""


@dataclass(slots=True)
class Reject:
    file: str
    line: int
    column: str | None
    reason: str
    raw: str
    row: int | None = field(default=None, compare=False)
    """Its index among the rows that the reader gave. None if it couldn't be divided into cells."""

    def __str__(self) -> str:
        column = "" if self.column is None else f"column {quoted(self.column)}: "
        return printable(f"{self.file}:{self.line}: {column}{self.reason}.")

    def json_line(self) -> bytes:
        """Put together by hand, which is several times quicker than from a dict."""
        column = "null" if self.column is None else json_string(self.column)
        return (
            f'{{"file": {json_string(self.file)}, "line": {self.line}, "column": {column}, '
            f'"reason": {json_string(self.reason)}, "raw": {json_string(self.raw)}}}\n'
        ).encode(errors="backslashreplace")


class RowPlace(NamedTuple):
    split: str | None
    time: int
    """0 unless the job splits by time."""


@dataclass
class Ledger:
    """Counts are by split; None is for rows that never got one."""

    keeps_all: bool = False
    most_graph_failures: float = 500
    """In one batch. Finding each takes several calls of the graph, so a run stops beyond it."""
    read: int = 0
    rejected: Counter[str | None] = field(default_factory=Counter)
    filtered: Counter[str | None] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)
    """All of them if `keeps_all`, and otherwise a few to show."""
    checksums: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """Of the good rows' values, by file and split. They add up, however tasks divide the file."""
    row_warnings: dict[str, RowWarning] = field(default_factory=dict)
    where_values: set[tuple[str, str]] = field(default_factory=set)
    """Of the texts that `where` may have meant, those that a column has, after its name."""
    runs: Counter[str | None] = field(default_factory=Counter)
    """How many stretches each split has, of rows that are consecutive and in order of time."""
    ends: tuple[RowPlace, ...] = ()
    """Of the first and of the last row."""

    def __getstate__(self) -> dict[str, Any]:
        """Rejects wait in the workspace for Write, and pickle is quicker with a list per field."""
        columns = [list(map(attrgetter(own.name), self.rejects)) for own in fields(Reject)]
        return vars(self) | {"rejects": columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, rejects=list(map(Reject, *state["rejects"])))

    def warn(self, warnings: Iterable[RowWarning]) -> None:
        for new in warnings:
            first = self.row_warnings.get(new.about, replace(new, count=0))
            self.row_warnings[new.about] = replace(first, count=first.count + new.count)

    def warnings(self) -> list[str]:
        return [printable(str(warning)) for warning in self.row_warnings.values()]

    def reject(self, kind: str, splits: Iterable[str | None], rejects: Iterable[Reject]) -> None:
        """`rejects` is consumed only as far as it is kept."""
        counts = Counter(splits)
        self.rejected += counts
        if counts:
            self.reasons[kind] += counts.total()
        room = counts.total() if self.keeps_all else SHOWN_REJECTS
        self.rejects += [reject for _, reject in zip(range(room), rejects, strict=False)]
        if not self.keeps_all:
            self.rejects = self.first_rejects()

    def add_runs(self, runs: Counter[str | None], ends: tuple[RowPlace, ...]) -> None:
        """Of the rows that come next."""
        self.runs += runs
        if self.ends and ends:
            last, first = self.ends[-1], ends[0]
            self.runs[first.split] -= last.split == first.split and last.time <= first.time
        if ends:
            self.ends = (self.ends or ends)[0], ends[-1]

    def first_rejects(self) -> list[Reject]:
        return heapq.nsmallest(SHOWN_REJECTS, self.rejects, key=attrgetter("file", "line"))

    def add(self, other: Ledger) -> None:
        self.read += other.read
        self.rejected += other.rejected
        self.filtered += other.filtered
        self.reasons += other.reasons
        self.checksums.update(other.checksums)
        self.add_runs(other.runs, other.ends)
        self.where_values |= other.where_values
        self.warn(other.row_warnings.values())
        self.rejects += other.rejects
        if not self.keeps_all:
            self.rejects = self.first_rejects()

    @classmethod
    def total(cls, ledgers: Iterable[Ledger]) -> Ledger:
        total = cls()
        for ledger in ledgers:
            total.add(ledger)
        return total

    def check_same_values(self, earlier: Ledger) -> None:
        """Whether this pass read what an earlier one did."""
        keys = [*earlier.checksums, *self.checksums]
        changed = [key for key in keys if earlier.checksums[key] != self.checksums[key]]
        if changed or self.read != earlier.read:
            file = next((file for file, _ in changed or keys), "The source")
            raise DataError(
                f"{file}: the data changed during the run, so the records might mix two versions "
                "of it. Nothing was published. Run the job again when nothing writes to the data."
            )

    def check(self, max_share: float) -> None:
        rejected = self.rejected.total()
        if rejected <= max_share * self.read * (1 + 1e-12):
            return
        reasons = ", ".join(f"{count:,} {kind}" for kind, count in self.reasons.most_common())
        shown = "".join(f"  {reject}\n" for reject in self.first_rejects())
        raise DataError(
            f"{rejected:,} of {counted(self.read, 'row')} were rejected ({reasons}), which is more "
            f"than the {max_share * 100:g}% that source.max_rejects allows. The first:\n{shown}"
            "Fix the data or the schema, or raise source.max_rejects."
        )
