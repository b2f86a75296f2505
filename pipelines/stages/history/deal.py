"""Sorts rows and events by a hash of their key and by time, and cuts that order into partitions.

A cut may fall inside a key, so a hot key is cut by time. The partition after such a cut also reads
the events that its first rows look back on.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import arrow_type, plain, to_bool_array
from ....columns.hashing import hash_rows
from ....columns.times.epochs import EARLIEST, LATEST
from ....runtime.batch import Batch
from ....runtime.checks.where import check_where_values
from ....runtime.history.counting import checked_counts, table_warnings
from ....runtime.history.keys import are_whole, earlier, moments_of
from ....runtime.history.named import no_key_reason
from ....runtime.history.recency import (
    as_time,
    fitted_tolerance,
    last_event,
    late_start,
    usual_quiet,
)
from ....runtime.ledger import Ledger
from ....runtime.reading import read_batches
from ....runtime.splitting import in_one_form
from ....schemas.errors import DataError, quoted
from ....schemas.history.durations import HOUR
from ....schemas.job import EventTable, RowSettings
from ....schemas.manifest import REJECTS, EventSpec, RowCounts
from ....schemas.settings import TRAIN
from ....sources.base import Part
from ..parsed import ParsedBatch, ParsedRange
from ..plan import Ranges
from ..sorting.runs import END, Runs, SortedTables
from ..stage import Artifact, ParallelStage
from ..summaries import Summaries

PARTITION_SIZE = 1 << 20
"""The most rows and events, except where one window of one key holds more events."""
RUN_ROWS = 1 << 20
_MANY_HOURS = 100
ROW_ID, IS_TRAIN = "$id", "$train"


def key_names(table: EventSpec) -> list[str]:
    """In a run, of rows and of events alike."""
    return [f"$key{number}" for number in range(len(table.key))]


class _Events(NamedTuple):
    table: str
    parts: list[Part]


@dataclass
class _Side:
    """What was found of a table's events, or of the rows that look back on it."""

    runs: list[Runs] = field(default_factory=list)
    first: int = LATEST
    last: int = EARLIEST
    hours: Counter[int] = field(default_factory=Counter)
    """How many events each hour has."""
    ledger: Ledger = field(default_factory=Ledger)
    rejects: dict[str, str] = field(default_factory=dict)
    sampled: dict[int, str] = field(default_factory=dict)
    filled: set[str] = field(default_factory=set)
    """Of the rows' key and time, the columns that have a value in some row."""

    def note(self, times: np.ndarray) -> None:
        self.first = int(times.min(initial=self.first))
        self.last = int(times.max(initial=self.last))

    def usual_quiet(self, spec: EventSpec) -> int:
        return usual_quiet(spec, *np.array(sorted(self.hours.items())).T)

    def last_event(self, spec: EventSpec) -> int:
        """To the hour, if later times are passed over."""
        return last_event(spec, np.minimum((np.array(list(self.hours)) + 1) * HOUR, self.last))

    def add(self, other: "_Side") -> None:
        self.runs += other.runs
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.hours.update(other.hours)
        self.ledger.add(other.ledger)
        self.rejects |= other.rejects
        self.sampled |= other.sampled
        self.filled |= other.filled


_Sides = dict[tuple[str, bool], _Side]
"""By the table, and by whether it is that of the events."""


@dataclass(frozen=True)
class Dealt(SortedTables):
    """Its runs are by the table, and by whether they are its events or the rows."""

    specs: dict[str, EventSpec]
    cuts: dict[str, list[int]]
    """For each table, where each partition starts, and where the last one ends."""
    sampled: dict[int, str]
    """The ids in the sample, by the rows' own."""
    last_events: dict[str, int]
    """For new data, of each table that has events."""
    warnings: list[str]
    rejects: dict[str, str]
    """The checksum of each file of them, by its name."""


@dataclass
class Deal(ParallelStage[ParsedRange | _Events, _Sides, Dealt]):
    """A task takes one range: of the rows, or of a table's events."""

    summaries: Artifact[Summaries]
    rows: RowSettings
    tables: dict[str, EventTable]
    ranges: dict[str, Artifact[Ranges]]
    """Of each table, unless the caller has said that there are no events."""
    is_new_data: bool = False

    title = "Sorting events"

    def tasks(self) -> list[ParsedRange | _Events]:
        parts = {name: ranges.load().parts.load() for name, ranges in self.ranges.items()}
        events = [_Events(name, own) for name in parts for own in parts[name]]
        return [*events, *self.summaries.load().parsed.listed()]

    def run(self, index: int, task: ParsedRange | _Events) -> _Sides:
        if isinstance(task, _Events):
            return {(task.table, True): self._deal_events(index, task)}
        sides = {(name, False): _Side() for name in self.tables}
        for number, batches in enumerate(_in_runs(task.batches(self.rows, Ledger()))):
            for position, (name, table) in enumerate(self.tables.items()):
                _refuse_own_label(batches, table)
                file = f"{index}-{number}-{position}"
                self._deal_rows(batches, table.spec, sides[name, False], file)
        return sides

    def _deal_events(self, index: int, task: _Events) -> _Side:
        table, side = self.tables[task.table], _Side(ledger=Ledger(keeps_all=True))
        parts = [replace(part, file=replace(part.file, split=TRAIN)) for part in task.parts]
        spec, batches = table.spec, read_batches(parts, table.rows, side.ledger)
        for number, some in enumerate(_in_runs(batches)):
            columns = _joined(some, table.rows.schema)
            for name in spec.columns.keys() - columns.keys():  # only `where` would have read it
                columns[name] = pa.nulls(len(columns[spec.time]), arrow_type(spec.schema[name]))
            whole = are_whole([columns[name] for name in (*spec.key, spec.time)])
            if not whole.all():  # its schema allows that, and no row could see such an event
                columns = {name: values.filter(whole) for name, values in columns.items()}
            side.note(times := columns[spec.time].to_numpy())
            hours, counts = np.unique(times // HOUR, return_counts=True)
            side.hours.update(dict(zip(hours.tolist(), counts.tolist(), strict=True)))
            keys = [in_one_form(columns[name]) for name in spec.key]
            values = {name: columns[name] for name in spec.inputs if name != spec.time}
            run = self._run(f"{index}-{number}", spec, _buckets(keys), keys, times, values)
            side.runs.append(run)
        name = f"{REJECTS}/events-{list(self.tables).index(task.table)}-{index:05}.jsonl"
        side.rejects = side.ledger.save_rejects(self.work.output, name)
        return side

    def _deal_rows(
        self, batches: list[ParsedBatch], spec: EventSpec, side: _Side, file: str
    ) -> None:
        columns = _joined(batches, (*spec.row_key, spec.row_time))
        ids = np.concatenate([np.arange(b.first_id, b.first_id + len(b)) for b in batches])
        is_train = np.repeat([batch.split == TRAIN for batch in batches], list(map(len, batches)))
        keys = [in_one_form(columns[name]) for name in spec.row_key]
        buckets, times = _buckets(keys), columns[spec.row_time].fill_null(EARLIEST).to_numpy()
        if not (whole := are_whole(list(columns.values()))).all():  # they have no past, so any
            buckets = np.where(whole, buckets, ids.astype(np.uint16))  # partition will do
        side.note(times[whole])
        side.filled |= {name for name, own in columns.items() if own.null_count < len(own)}
        side.sampled |= {b.first_id + n: own for b in batches for n, own in b.sampled().items()}
        others = {ROW_ID: pa.array(ids), IS_TRAIN: pa.array(is_train)}
        side.runs.append(self._run(file, spec, buckets, keys, times, others))

    def _run(
        self,
        name: str,
        spec: EventSpec,
        buckets: np.ndarray,
        keys: Sequence[pa.Array],
        times: np.ndarray,
        others: Mapping[str, pa.Array],
    ) -> Runs:
        places = moments_of(buckets, times)
        # A stable sort of 16 bits takes two passes, and most logs are in the order of time.
        is_by_time = (times[:-1] <= times[1:]).all()
        order = np.argsort(buckets, kind="stable") if is_by_time else np.argsort(places)
        columns = dict(zip(key_names(spec), keys, strict=True)) | dict(others)
        return Runs.written(self.file(name), places, order, columns)

    def gather(self, results: Iterator[_Sides]) -> Dealt:
        sides = {key: _Side() for key in itertools.product(self.tables, (True, False))}
        for key, side in (item for result in results for item in result.items()):
            sides[key].add(side)
        runs = {key: Runs.joined(side.runs) for key, side in sides.items()}
        specs, cuts, warnings, rejects = {}, {}, list[str](), dict[str, str]()
        for name in self.tables:
            events, rows = sides[name, True], sides[name, False]
            spec = specs[name] = self._checked(name, events, rows)
            cuts[name] = _cuts(spec, runs[name, False], runs[name, True])
            warnings += self._warnings(spec, events, rows)
            rejects |= events.rejects
        last = {n: sides[n, True].last_event(specs[n]) for n in self.ranges if self.is_new_data}
        return Dealt(
            specs=specs,
            runs=self.saved("runs", runs),
            folder=self.file(""),
            cuts=cuts,
            sampled=rows.sampled,
            last_events=last,
            warnings=warnings,
            rejects=rejects,
        )

    def _checked(self, name: str, events: _Side, rows: _Side) -> EventSpec:
        """With what was found of it. Raises DataError if too few of its events can be used."""
        spec, settings, ledger = self.tables[name].spec, self.tables[name].rows, events.ledger
        may_come_later = settings.first_rows and ledger.read and not events.hours
        if name not in self.ranges or may_come_later:
            return replace(spec, rows=RowCounts(ledger.read, 0, 0, ledger.read))
        try:
            if not self.is_new_data:
                check_where_values(settings.where, ledger)
            counts = checked_counts(spec, settings.reading.source, ledger, events.hours.total())
        except DataError as error:
            raise DataError(f"{self.tables[name].title}: {error}") from None
        spec = replace(spec, rows=counts)
        if self.is_new_data:
            for column in (n for n in (*spec.row_key, spec.row_time) if n not in rows.filled):
                raise DataError(no_key_reason(spec, column))
            return spec
        planned = ledger.units.kept_in(self.ranges[name].load().columns)
        columns = {n: replace(planned[n], type=own.type) for n, own in spec.columns.items()}
        ahead = rows.last - spec.delay - events.last
        fitted = fitted_tolerance(spec, events.usual_quiet(spec), ahead)
        tolerance = fitted if spec.tolerance is None else spec.tolerance
        starts_at = events.first // HOUR * HOUR
        return replace(spec, columns=columns, tolerance=tolerance, starts_at=starts_at)

    def _warnings(self, spec: EventSpec, events: _Side, rows: _Side) -> Iterator[str]:
        if spec.name not in self.ranges:
            return
        table = self.tables[spec.name]
        if self.is_new_data or not spec.is_own:  # or else the rows have had the same
            yield from (*self.ranges[spec.name].load().warnings, *events.ledger.warnings())
        yield from table_warnings(spec, table.rows.schema, events.ledger)
        if table.rows.first_rows:
            return
        # A table with few events, as of prices, tells little of how long it may be quiet.
        is_busy = table.spec.tolerance is None and len(events.hours) >= _MANY_HOURS
        quiet = events.usual_quiet(spec) if is_busy else spec.tolerance or 0
        if self.is_new_data:
            yield from filter(None, [late_start(spec, rows.first, events.first)])
        elif rows.last - spec.delay - events.last > quiet:
            yield (
                f"Events {quoted(spec.name)} end at {as_time(events.last)}, and the last row looks "
                f"back from {as_time(rows.last - spec.delay)}. If the table is out of date, the "
                "later rows lack history that serving will have. If not, state a tolerance."
            )


def _refuse_own_label(batches: Sequence[Batch], table: EventTable) -> None:
    """With another time as an event than as a row, a row can be in its own past."""
    spec = table.spec
    if not (spec.is_own and table.shown_label) or spec.time == spec.row_time:
        return
    for batch in batches:
        own = _joined([batch], {*spec.key, *spec.row_key, spec.time, spec.row_time})
        ages = pc.subtract(own[spec.row_time], own[spec.time])
        tests = [pc.greater(ages, spec.delay), pc.less_equal(ages, spec.delay + spec.reach)]
        tests += [pc.equal(own[a], own[b]) for a, b in zip(spec.key, spec.row_key, strict=True)]
        for row in np.flatnonzero(np.all(list(map(to_bool_array, tests)), 0)).tolist():
            raise DataError(
                f"{batch.place(row)}: this row is in its own window of the events "
                f"{quoted(spec.name)}, with its label {quoted(table.shown_label[0])}, as its "
                f"{quoted(spec.time)} is before its {quoted(spec.row_time)}. As `time`, give the "
                "moment at which the label is known."
            )


def _in_runs(batches: Iterable[Batch]) -> Iterator[list]:
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        if (rows := rows + len(batch)) >= RUN_ROWS:
            yield waiting
            waiting, rows = [], 0
    if waiting:
        yield waiting


def _joined(batches: Sequence[Batch], names: Iterable[str]) -> dict[str, pa.Array]:
    return {name: pa.concat_arrays([plain(b.columns[name]) for b in batches]) for name in names}


def _buckets(keys: Sequence[pa.Array]) -> np.ndarray:
    return hash_rows(keys, len(keys[0]), 0).astype(np.uint16)


def _cuts(spec: EventSpec, rows: Runs, events: Runs) -> list[int]:
    """By the blocks' first places, which are a sample. Small ranges give small partitions."""
    places, before = Runs.joined([rows, events]).sample()
    event_places, events_before = events.sample()
    cuts, usual = [0], min(PARTITION_SIZE, before[-1] // max(len(rows.files), len(events.files)))
    while True:
        window = earlier(np.array(cuts[-1]), np.array([spec.delay + spec.reach, 0]))
        # A partition that is smaller than the events before it would mostly repeat other work.
        size = max(usual, np.ptp(events_before[event_places.searchsorted(window)]))
        start = places.searchsorted(cuts[-1], "right")
        if (end := before.searchsorted(before[start] + size)) >= len(places):
            return [*cuts, END]
        cuts.append(int(places[end]))
