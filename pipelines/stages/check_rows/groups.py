"""Counts the rows of each key, for the checks `unique` and `rows` with `per`, at any size.

Each range's keys are sorted by their hash. A task then takes one stretch of the hashes from all
ranges, and compares the keys themselves.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import plain, to_bool_array
from ....columns.hashing import hash_rows
from ....columns.times.zones import changes_of, offsets_at
from ....runtime.checks.tallies import SHOWN_PLACES
from ....runtime.ledger import Ledger
from ....runtime.splitting import in_one_form
from ....schemas.checks import Check
from ....schemas.job import RowSettings
from ....storage.location import Location
from ..parsed import ParsedBatch, ParsedRange
from ..sorting.regroup import Regroup
from ..sorting.runs import END, PLACE, Runs, SortedTables
from ..stage import Artifact, Chain, ParallelStage
from ..summaries import Summaries

TASK_BYTES = 64 << 20
_DAY = 86_400
_TOTALS = {"rows": "sum", "first": "min", "last": "max"}
"""Of a group: how many rows it has, and the ids of the outer two."""


class Group(NamedTuple):
    first: int
    """Its first row's id or, for a day, the number of that."""
    last: int
    rows: int


@dataclass
class Groups:
    """What one check found. `unique` counts rows, and `rows` counts groups."""

    failed: int = 0
    total: int = 0
    first_failing: list[Group] = field(default_factory=list)


def is_by_day(check: Check, settings: RowSettings) -> bool:
    return bool(check.settings.rows) and settings.schema[check.columns[0]].base == "timestamp"


def add_grouping(
    chain: Chain, summaries: Artifact[Summaries], rows: RowSettings
) -> Artifact[dict[int, Groups]] | None:
    """By the checks' positions in the job."""
    checks = {n: c for n, c in enumerate(rows.checks) if c.groups_rows and c.can_read(rows.schema)}
    if not checks:
        return None
    sorted_keys = chain.add(Regroup(chain.add(SortKeys(summaries, rows, checks))))
    return chain.add(CountGroups(sorted_keys, rows))


@dataclass
class SortKeys(ParallelStage[ParsedRange, dict[int, Runs], SortedTables]):
    summaries: Artifact[Summaries]
    rows: RowSettings
    checks: dict[int, Check]
    title = "Checking rows"

    def tasks(self) -> list[ParsedRange]:
        return self.summaries.load().parsed.listed()

    def run(self, index: int, task: ParsedRange) -> dict[int, Runs]:
        parts: dict[int, list[pa.Table]] = {number: [] for number in self.checks}
        for batch in task.batches(self.rows, Ledger()):
            for number, check in self.checks.items():
                parts[number].append(self._keys(check, batch))
        runs = {}
        for number, own in parts.items():
            if own and len(table := _summed(pa.concat_tables(own))):
                columns = {name: table[name].combine_chunks() for name in table.column_names}
                places = columns.pop(PLACE).to_numpy()
                file = self.file(f"{index}-{number}")
                runs[number] = Runs.written(file, places, np.argsort(places), columns)
        return runs

    def _keys(self, check: Check, batch: ParsedBatch) -> pa.Table:
        """Without the rows that have no value in any of the columns."""
        keys = [in_one_form(plain(batch.columns[name])) for name in check.columns]
        keys = [pc.add(k, 0.0) if pa.types.is_floating(k.type) else k for k in keys]  # -0 is 0
        has_key = functools.reduce(operator.or_, (to_bool_array(key.is_valid()) for key in keys))
        if is_by_day(check, self.rows):  # one task must see all days, to find those with no row
            seconds = keys[0].fill_null(0).to_numpy()
            if zone := self.rows.reading.source.timezone:
                seconds = seconds + offsets_at(seconds, changes_of(zone))
            keys, places = [pa.array(seconds // _DAY)], np.zeros_like(seconds)
        else:
            places = (hash_rows(keys, len(batch), 0) >> np.uint64(2)).astype(np.int64)
        ids = batch.first_id + np.arange(len(batch))
        totals = {PLACE: places, "rows": np.ones_like(ids), "first": ids, "last": ids}
        return pa.table({str(n): key for n, key in enumerate(keys)} | totals).filter(has_key)

    def gather(self, results: Iterator[dict[int, Runs]]) -> SortedTables:
        done = list(results)
        tables = {n: Runs.joined(own[n] for own in done if n in own) for n in self.checks}
        return SortedTables(self.saved("runs", tables), self.file(""))


def _summed(table: pa.Table) -> pa.Table:
    """A row for each key. Only those whose hash repeats need comparing, and most often none do."""
    places = np.sort(table[PLACE].to_numpy())
    may_repeat = pc.is_in(table[PLACE], pa.array(np.unique(places[1:][places[1:] == places[:-1]])))
    keys = [name for name in table.column_names if name not in _TOTALS]
    groups = table.filter(may_repeat).group_by(keys, use_threads=False)
    summed = groups.aggregate(list(_TOTALS.items()))
    summed = summed.rename_columns({f"{name}_{how}": name for name, how in _TOTALS.items()})
    return pa.concat_tables(
        [table.filter(pc.invert(may_repeat)), summed.select(table.column_names)]
    )


_Stretch = tuple[int, int, int]
"""A check's position, and the hashes from one up to another."""


@dataclass
class CountGroups(ParallelStage[_Stretch, tuple[int, Groups], dict[int, Groups]]):
    keys: Artifact[SortedTables]
    rows: RowSettings

    def tasks(self) -> list[_Stretch]:
        stretches = []
        for number, runs in self.keys.load().runs.load().items():
            count = 1 + int((runs.blocks["end"] - runs.blocks["start"]).sum()) // TASK_BYTES
            cuts = [*(n * (END // 2) // count for n in range(count)), END]
            stretches += [(number, *pair) for pair in itertools.pairwise(cuts)]
        return stretches

    def prepare(self, scratch: str) -> None:
        self._runs: dict[int, Runs] = self.keys.load().runs.load()

    def run(self, index: int, task: _Stretch) -> tuple[int, Groups]:
        number, low, high = task
        if (found := self._runs[number].read(low, high)) is None:
            return number, Groups()
        table, check = _summed(pa.table(found)), self.rows.checks[number]
        rows, first, last = (table[name].to_numpy() for name in _TOTALS)
        if is_by_day(check, self.rows):
            days = table["0"].to_numpy()
            first = last = np.arange(days.min(), days.max() + 1)
            rows = np.bincount(days - first[0], rows).astype(np.int64)
        if bounds := check.settings.rows:
            is_bad = bounds.are_broken_by(rows)
            result = Groups(int(is_bad.sum()), len(rows))
        else:
            is_bad, result = rows > 1, Groups(int(rows.sum()) - len(rows), int(rows.sum()))
        shown = np.flatnonzero(is_bad)[np.argsort(first[is_bad])[:SHOWN_PLACES]]
        result.first_failing = [Group(first.item(n), last.item(n), rows.item(n)) for n in shown]
        return number, result

    def gather(self, results: Iterator[tuple[int, Groups]]) -> dict[int, Groups]:
        totals: dict[int, Groups] = {}
        for number, own in results:
            total = totals.setdefault(number, Groups())
            total.failed += own.failed
            total.total += own.total
            total.first_failing = sorted(total.first_failing + own.first_failing)[:SHOWN_PLACES]
        return totals

    def obsolete_folders(self) -> Iterable[Location]:
        return [self.keys.load().folder]
