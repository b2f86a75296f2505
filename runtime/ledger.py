"""Accounts for every row: read = written + rejected + filtered."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

from ..schemas.errors import DataError, counted, json_string, printable, quoted
from ..schemas.settings import Source
from ..storage.location import Location, checksum_of
from .checks.losses import FILE, Losses
from .checks.tallies import Tally
from .checks.units import Units

SHOWN_REJECTS = 5
WRONG_TYPE, WRONG_COLUMN, MISSING_VALUE = "wrong type", "column of a wrong type", "missing value"
BAD_KEY, UNKNOWN_KEYS = "unclear key", "no known key"
BAD_IMAGE, GRAPH_FAILED = "bad image", "preprocessing failed"
UNSEEN_LABEL, MISSING_LABEL, NOT_FINITE = "unseen label", "missing label", "not finite"
BAD_EVENT, NO_KEY, STALE_EVENTS = "bad event", "no key for events", "stale events"
NOT_FOR_ONNX, FAILED_CHECK = "no input of an ONNX file", "failed check"
"""The kinds of reject that a request can meet too."""


@dataclass(slots=True)
class Reject:
    file: str
    line: int
    column: str | None
    reason: str
    raw: str | None
    """The cells of the schema's columns, as JSON. None if it couldn't be divided into cells."""
    row: int | None = field(default=None, compare=False)
    """Its index among the rows that the reader gave, if it has cells."""

    def __str__(self) -> str:
        column = "" if self.column is None else f"column {quoted(self.column)}: "
        return printable(f"{self.file}:{self.line}: {column}{self.reason}.")

    def json_line(self) -> bytes:
        """Put together by hand, which is several times quicker than from a dict."""
        column = "null" if self.column is None else json_string(self.column)
        raw = "null" if self.raw is None else json_string(self.raw)
        return (
            f'{{"file": {json_string(self.file)}, "line": {self.line}, "column": {column}, '
            f'"reason": {json_string(self.reason)}, "raw": {raw}}}\n'
        ).encode(errors="backslashreplace")


@dataclass(frozen=True)
class RowWarning:
    """Rows that may not mean what they seem to, or that are no data."""

    about: str
    """What sets them apart, to follow "a row" or "rows". Equal ones make one warning."""
    count: int
    first: str
    """The place of one."""
    fix: str

    def __str__(self) -> str:
        which = "a row" if self.count == 1 else f"one of {self.count:,} rows"
        return f"{self.first}: this is {which} {self.about}. {self.fix}"

    def as_error(self) -> DataError:
        """Without the count, which is of one batch."""
        return DataError(printable(str(replace(self, count=1))))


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
    downsampled: int = 0
    """Those of train's filtered rows that `downsample` left out."""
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
    losses: Losses = field(default_factory=Losses)
    """They are whole only if it `keeps_all`."""
    examples: dict[str | None, Reject] = field(default_factory=dict)
    """A reject of each file and of each split."""
    units: Units = field(default_factory=Units)
    checks: dict[int, Tally] = field(default_factory=dict)
    """By their position among the job's."""
    allowed: int = 0
    """Those of the rejects that a check's own `allow` bounds, in place of source.max_rejects."""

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
        counts = Counter(splits := list(splits))
        self.rejected += counts
        if counts:
            self.reasons[kind] += counts.total()
        room = counts.total() if self.keeps_all else SHOWN_REJECTS
        self.rejects += (kept := list(itertools.islice(rejects, room)))
        self.losses.lost[FILE].update(reject.file for reject in kept)
        for split, reject in zip(splits, kept, strict=False):
            self.examples.setdefault(reject.file, reject)
            self.examples.setdefault(split, reject)
        if not self.keeps_all:
            self.rejects = self.first_rejects()

    def reject_as_allowed(self, splits: list[str | None], rejects: Iterable[Reject]) -> None:
        """Such rows may gather in a file, a split or a class."""
        lost = self.losses.lost[FILE].copy()
        self.reject(FAILED_CHECK, splits, rejects)
        self.losses.lost[FILE] = lost
        self.allowed += len(splits)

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

    def save_rejects(self, output: Location, name: str) -> dict[str, str]:
        """Keeps only a few to show. It gives the file's checksum by its name, if there are any."""
        if not self.rejects:
            return {}
        rejects = sorted(self.rejects, key=attrgetter("file", "line"))
        (output / name).write(lines := b"".join(map(Reject.json_line, rejects)))
        self.rejects = self.first_rejects()
        return {name: checksum_of([lines])}

    def add(self, other: Ledger) -> None:
        self.read += other.read
        self.rejected += other.rejected
        self.filtered += other.filtered
        self.downsampled += other.downsampled
        self.allowed += other.allowed
        for number, tally in other.checks.items():
            self.checks.setdefault(number, Tally()).add(tally)
        self.reasons += other.reasons
        self.checksums.update(other.checksums)
        self.losses.add(other.losses)
        self.units.add(other.units)
        for name, reject in other.examples.items():
            self.examples.setdefault(name, reject)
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

    def check(self, source: Source, kept: Counter[str]) -> None:
        """Stops at mixed units, or at too many rejects. `kept` has each split's good rows."""
        self.units.check()
        rejected, share = self.rejected.total(), source.reject_share
        reasons = ", ".join(f"{count:,} {kind}" for kind, count in self.reasons.most_common())
        in_all = f"{rejected:,} of {counted(self.read, 'row')} were rejected ({reasons})"
        shown, fix = self.first_rejects(), "raise source.max_rejects"
        if rejected - self.allowed > share * self.read * (1 + 1e-12):
            allowed = f"the {share * 100:g}% that source.max_rejects allows"
            problem = f"{in_all}, which is more than {allowed}"
        elif source.max_rejects is None and (loss := next(self.losses.gathered(kept), None)):
            problem = f"{loss}, which is more than chance explains. In all, {in_all}"
            shown = [self.examples[loss.name]] if loss.name in self.examples else shown
            fix = f"set source.max_rejects, such as to {share:g}, to go on without those rows"
        else:
            return
        lines = "".join(f"  {reject}\n" for reject in shown)
        raise DataError(f"{problem}. The first:\n{lines}Fix the data or the schema, or {fix}.")
