"""Reads the log of `serve --log` back, as typed rows for the graph of an output.

That output may be of a later fit than the export that answered, and may have other features.
"""

import contextlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import list_parts, parents_of
from ..columns.times.epochs import EARLIEST
from ..runtime.batch import Batch, concatenated
from ..runtime.checks.conditions import passing_rows
from ..runtime.history.held import NO_TABLES
from ..runtime.history.reader import HistoryReader
from ..runtime.ledger import MISSING_VALUE, Ledger
from ..schemas.checks import rejecting_checks
from ..schemas.errors import DataError, printable
from ..schemas.job import ReadSettings
from ..schemas.manifest import EventSpec, Manifest
from ..schemas.settings import Limits, Source, Splits
from ..sources.base import SourceFile
from ..sources.common.compression import Contents
from ..sources.file_search import find_files
from .request_log import log_fields

_BYTES_AT_ONCE = 4 << 20

_Line = tuple[int, int, dict[str, Any]]
"""The number of its file, its own number there, and its values."""


@dataclass(frozen=True)
class LoggedRows:
    """The lines that have the same columns, as those of one export do."""

    batch: Batch
    """With the job's keys, which are null where a caller sent none."""
    features: list[str]
    """The output's inputs that those columns suffice for."""


def log_files(path: str) -> list[SourceFile]:
    reading = ReadSettings(Source(path=(path,)), {}, Limits(), os.getcwd())
    return find_files(reading, Splits()).files


def graph_columns(manifest: Manifest, features: Iterable[str]) -> set[str]:
    """Those that the graph needs to give these features."""
    columns = manifest.columns_of(features)
    return columns | manifest.checked_columns if columns else columns


def events_in_window(
    table: EventSpec, columns: Mapping[str, pa.Array]
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many events its longest window holds, and the age of the oldest."""
    offsets, times = list_parts(columns[table.input_name(table.time)])
    rows, oldest = parents_of(offsets), np.zeros(len(offsets) - 1, np.int64)
    ages = columns[table.row_time].fill_null(EARLIEST).to_numpy()[rows] - times.to_numpy()
    is_inside = (ages > table.delay) & (ages <= table.delay + table.reach)
    np.maximum.at(oldest, rows[is_inside], ages[is_inside])
    return np.bincount(rows[is_inside], minlength=len(oldest)), oldest


class LogReader:
    def __init__(self, files: Sequence[SourceFile], manifest: Manifest) -> None:
        self._files = files
        self._manifest = manifest
        source, limits = (manifest.job.get(section) or {} for section in ("source", "limits"))
        self._reader = HistoryReader(manifest.columns, manifest.events, source, limits)
        schema, zone = self._reader.schema, source.get("timezone")
        self._checks = rejecting_checks(list(manifest.request_checks), schema, zone)
        self._fields = set(log_fields([*manifest.columns, *manifest.events]))

    def read(self, ledger: Ledger) -> tuple[list[LoggedRows], list[LoggedRows]]:
        """The good lines, and the keys of those that this output would refuse.

        The ledger counts the lines, and gets the reasons.
        """
        done: dict[frozenset[str], list[Batch]] = {}
        refused: list[Batch] = []
        for lines in self._bundles():
            ledger.read += len(lines)
            alike: dict[frozenset[str], list[_Line]] = {}
            for line in lines:
                alike.setdefault(self._columns_in(line[2]), []).append(line)
            for columns, own in alike.items():
                kept, left_out = self._typed(own, columns, ledger)
                done.setdefault(columns, []).extend(kept)
                refused += left_out
        groups = [
            LoggedRows(concatenated(batches), self._features_of(columns))
            for columns, batches in done.items()
            if batches
        ]
        return groups, [LoggedRows(concatenated(refused), [])] if refused else []

    def _bundles(self) -> Iterator[list[_Line]]:
        lines, size = [], 0
        for index, file in enumerate(self._files):
            for number, text in enumerate(_lines_in(file), 1):
                if not text.isspace():
                    lines.append((index, number, self._parsed(text, f"{file.name}:{number}")))
                if (size := size + len(text)) > _BYTES_AT_ONCE:
                    yield lines
                    lines, size = [], 0
        yield lines

    def _parsed(self, text: bytes, place: str) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(line := json.loads(text), dict) and not self._fields.isdisjoint(line):
                return line
        raise DataError(
            printable(
                f"{place}: this is not a whole line as `serve --log` writes them, in JSON and "
                "UTF-8. Name only the server's log, and copy its files unchanged."
            )
        )

    def _columns_in(self, line: dict[str, Any]) -> frozenset[str]:
        """A line has null for a missing value, so what it lacks, its export didn't read."""
        columns = line.keys() & self._manifest.columns.keys()
        for name, table in self._manifest.events.items():
            if isinstance(events := line.get(name), list):
                first = events[0] if events and isinstance(events[0], dict) else table.inputs
                sent = (own for own in table.inputs if own in first or own in table.may_lack)
                columns.update(map(table.input_name, sent))
        return frozenset(columns)

    def _features_of(self, columns: frozenset[str]) -> list[str]:
        manifest = self._manifest
        return [name for name in manifest.inputs if graph_columns(manifest, [name]) <= columns]

    def _typed(
        self, lines: list[_Line], columns: frozenset[str], ledger: Ledger
    ) -> tuple[list[Batch], list[Batch]]:
        """As `read` gives them. A good row's number tells its file and its line."""
        reader, needed = self._reader, graph_columns(self._manifest, self._features_of(columns))
        names = needed.union(self._manifest.keys)
        given = reader.cells([self._as_sent(values) for _, _, values in lines])
        typed = reader.with_events(given, names, True, NO_TABLES)
        typed.faults = [
            fault
            for fault in typed.faults
            if fault.kind != MISSING_VALUE or fault.column not in names - needed
        ]
        typed.batch = replace(
            typed.batch,
            columns={name: typed.batch.columns[name] for name in names},
            origin=lambda row: (self._files[lines[row][0]].name, lines[row][1]),
        )
        good = passing_rows(typed.batch[typed.good(ledger)], self._checks, reader.schema, ledger)
        places = np.array([(number << 32) + line for number, line, _ in lines], np.int64)
        kept = list(filter(len, reader.with_images(good, typed.image_paths, ledger)))
        is_refused = np.ones(len(lines), bool)
        for batch in kept:
            is_refused[batch.rows] = False
        kept = [replace(batch, rows=places[batch.rows], origin=self._origin) for batch in kept]
        keys = {name: typed.batch.columns[name] for name in self._manifest.keys}
        return kept, [replace(typed.batch, columns=keys)[is_refused]] if is_refused.any() else []

    def _as_sent(self, line: dict[str, Any]) -> dict[str, Any]:
        """A null key would have emptied the row's events, so its caller had left it out."""
        for name, table in self._manifest.events.items():
            for key in table.row_key if line.get(name) else ():
                if line.get(key) is None:
                    line.pop(key, None)
        return line

    def _origin(self, row: int) -> tuple[str, int]:
        return self._files[row >> 32].name, row & (2**32 - 1)


def _lines_in(file: SourceFile) -> Iterator[bytes]:
    """None if a running server has dropped the file since it was listed."""
    with contextlib.suppress(FileNotFoundError), Contents(file, None) as contents:
        yield from io.BytesIO(b"".join(contents.chunks(_BYTES_AT_ONCE)))
