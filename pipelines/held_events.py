"""Reads the tables of events that a caller names into this process, again only if they change."""

import os
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from ..columns.arrays import arrow_type, plain
from ..runtime.history.counting import checked_counts, table_warnings
from ..runtime.history.held import MOST_KEYS, HeldTable, HeldTables
from ..runtime.history.keys import are_whole
from ..runtime.history.named import (
    check_names,
    how_to_read,
    paths_in,
    says_no_events,
    with_tolerance,
)
from ..runtime.ledger import Ledger
from ..runtime.reading import read_batches
from ..schemas.errors import DataError, quoted
from ..schemas.job import RowSettings
from ..schemas.manifest import EventSpec, Manifest
from ..schemas.settings import TRAIN, Limits
from ..sources import memory
from ..sources.file_search import SourceFiles, find_files
from ..sources.planning.files import plan_files, put_together
from ..storage.disk import LocalPath, Scratch
from ..storage.location import Location, os_errors_explained, stamps_of
from ..storage.workspace import Workspace
from .launch import Launch
from .new_source import NewSource
from .stages.plan import needed_files


@dataclass(frozen=True)
class TableFiles:
    """The files that some paths stand for, at one moment."""

    spec: EventSpec
    rows: RowSettings
    found: SourceFiles
    stamp: tuple[Any, ...]

    @classmethod
    def find(
        cls, spec: EventSpec, paths: Sequence[str], limits: Limits, target: Location | None = None
    ) -> Self:
        rows = how_to_read(spec, paths, limits)
        with os_errors_explained():
            found = (
                Launch().found(rows, target) if target else find_files(rows.reading, rows.splits)
            )
            places = [file.location for file in found.files if file.version is None]
            # A copy can keep a file's size and its time of modification, but not this time.
            changed = [os.stat(p.path).st_ctime_ns for p in places if isinstance(p, LocalPath)]
            versions = {(file.name, file.version) for file in found.files}
            return cls(spec, rows, found, (stamps_of(places), changed, versions))

    def read(self) -> HeldTable:
        return _read(self.spec, self.rows, Launch(), self.found)


class NamedEvents:
    """For an output or an export. It keeps the last version of each table that came from files."""

    def __init__(self, specs: Mapping[str, EventSpec], limits: Mapping[str, Any]) -> None:
        self.specs = specs
        self._limits = Limits(**{key: value for key, value in limits.items() if value is not None})
        self._kept: dict[str, tuple[Any, HeldTable]] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(manifest.events, manifest.job.get("limits") or {})

    def tables(
        self,
        events: Any,
        tolerance: Any = None,
        only: Collection[str] | None = None,
        target: Location | None = None,
    ) -> HeldTables:
        """From the arguments of those names. The `target` of a command must hold no table."""
        check_names(self.specs, events := {} if events is None else events)
        specs = with_tolerance(self.specs, tolerance)
        names = [name for name in events if only is None or name in only]
        return HeldTables(
            {n: replace(self._table(n, events[n], target), spec=specs[n]) for n in names}
        )

    def files(self, name: str, paths: Sequence[str]) -> TableFiles:
        return TableFiles.find(self.specs[name], paths, self._limits)

    def _table(self, name: str, data: Any, target: Location | None) -> HeldTable:
        spec = self.specs[name]
        if says_no_events(data):
            return HeldTable.empty(spec)
        if not (paths := paths_in(data)):
            rows = how_to_read(spec, paths, self._limits)
            return _read(spec, rows, Launch(data=data), SourceFiles())
        files = TableFiles.find(spec, paths, self._limits, target)
        with self._lock:
            if name not in self._kept or self._kept[name][0] != files.stamp:
                self._kept.pop(name, None)
                self._kept[name] = files.stamp, files.read()
            return self._kept[name][1]


def _read(spec: EventSpec, rows: RowSettings, launch: Launch, found: SourceFiles) -> HeldTable:
    start, ledger = f"Events {quoted(spec.name)}: ", Ledger()
    try:
        with os_errors_explained(), Scratch() as scratch:
            work = Workspace(LocalPath(scratch))
            columns, warnings = _columns(spec, rows, launch, found, work, ledger)
        checked_counts(spec, rows.reading.source, ledger, len(columns[spec.time]))
    except DataError as error:
        raise DataError(f"{start}{error}") from None
    table = HeldTable.of(spec, columns)
    if len(table.hashes) > MOST_KEYS:
        raise DataError(f"{start}the table has over {MOST_KEYS:,} keys. Name a part of it.")
    return replace(table, warnings=[*warnings, *ledger.warnings()])


def _columns(
    spec: EventSpec,
    rows: RowSettings,
    launch: Launch,
    found: SourceFiles,
    work: Workspace,
    ledger: Ledger,
) -> tuple[dict[str, pa.Array], list[str]]:
    """Of the events that a row can see, and the warnings about them."""
    source = NewSource(rows.reading, spec.columns, (), spec.needed, ())
    rows = replace(rows, reading=(reading := source.reading(launch, found, work)))
    if launch.data is None:
        files = needed_files(found.files, rows.where, reading, work.root / "partition")
        _check_size(sum(file.size for file in files), reading.limits, "in its files")
    else:
        files = found.files = memory.spill(launch.data, reading, work.root / "data", TRAIN)
    overview, ranges = put_together(plan_files(files, reading, work.root / "copy"), found, reading)
    parts = {name: [pa.array([], arrow_type(kind))] for name, kind in spec.schema.items()}
    size = 0
    for batch in read_batches((part for own in ranges for part in own), rows, ledger):
        batch = batch[are_whole([batch.columns[name] for name in (*spec.key, spec.time)])]
        for name, own in parts.items():  # one that only `where` reads may be absent
            own.append(plain(batch.columns.get(name, pa.nulls(len(batch), own[0].type))))
            _check_size(size := size + own[-1].nbytes, reading.limits, "in memory")
    warnings = [*overview.warnings, *table_warnings(spec, reading.schema, ledger)]
    return {name: pa.concat_arrays(parts.pop(name)) for name in spec.schema}, warnings


def _check_size(size: int, limits: Limits, where: str) -> None:
    if size > limits.events_bytes:
        raise DataError(
            f"the table takes over {limits.events_bytes:,} bytes {where}, and each process would "
            "hold it. Name only the files that the rows' windows reach, or raise the job's "
            "limits.events_bytes."
        )
