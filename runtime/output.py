"""An output in this process: from rows in memory to their features."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..schemas.checks import REJECT, rejecting_checks
from ..schemas.errors import JobError
from ..schemas.graph import Step
from ..sources.memory import TableCells
from ..storage.outputs import OutputFiles
from ..transforms.fitted_graph import SavedGraph
from .batch import Batch
from .checks.conditions import passing_rows
from .featurizer import Computed, Featurizer, joined
from .given_rows import GivenCells, TypedRows
from .history.held import NO_TABLES, HeldTables
from .history.reader import HistoryReader
from .ledger import MISSING_VALUE, NO_KEY, Ledger, Reject


class LoadedOutput:
    """Threads may share one."""

    def __init__(self, files: OutputFiles, label_steps: Mapping[str, Step]) -> None:
        manifest = self._manifest = files.manifest
        self._featurizer = Featurizer(SavedGraph.of(files, label_steps))
        source, limits = (manifest.job.get(section) or {} for section in ("source", "limits"))
        self._reader = HistoryReader(manifest.columns, manifest.events, source, limits)
        rejecting = [each.check for each in manifest.checks if each.action == REJECT]
        self._checks = rejecting_checks(rejecting, self._reader.schema, source.get("timezone"))

    def tables_of(self, features: Sequence[str] | None) -> list[str]:
        """The tables of events that these features, or else a model's inputs, are made from."""
        needed, tables = self._columns_of(features), self._manifest.events
        return [name for name, table in tables.items() if table.input_name(table.time) in needed]

    def _columns_of(self, features: Sequence[str] | None) -> set[str]:
        if features is not None and not features:
            raise JobError("features is empty. Name some, or leave it out for all of them.")
        specs = map(self._manifest.feature, features or self._manifest.inputs)
        return self._manifest.checked_columns.union(*(spec.columns for spec in specs))

    def transform(
        self, data: Any, names: Sequence[str] | None, tables: HeldTables = NO_TABLES
    ) -> dict[str, Any]:
        """Each feature of all rows. Raises DataError for a row that a run would reject."""
        manifest, reader, needed = self._manifest, self._reader, self._columns_of(names)
        extra = set() if names else manifest.label_columns
        given = reader.cells(data)
        if isinstance(given, TableCells):
            given.require([name for name in manifest.row_columns if name in needed])
        typed = reader.with_events(given, needed | extra, True, tables)
        absent = {name for name in extra if len(given) and _lacking(name, given, typed).all()}
        typed.faults = [
            fault for fault in typed.faults if fault.column not in absent or fault.kind == NO_KEY
        ]
        ledger = reader.refuse_faults(typed, given)
        made = {*manifest.inputs, *manifest.training_only}
        whole = (n for n, spec in manifest.features.items() if absent.isdisjoint(spec.columns))
        names = names or [name for name in whole if name in made]
        calls = self._featurized(typed, typed.batch, absent, names, ledger, tables)
        parts = [{name: computed.as_batch(name) for name in names} for _, computed in calls]
        return {name: joined([part[name] for part in parts]) for name in names}

    def outcomes(
        self, data: Any, tables: HeldTables = NO_TABLES
    ) -> Iterator[tuple[int, dict[str, Any] | Reject]]:
        """Each row's index and its features, or its reject, in no fixed order.

        A label, a weight or a key comes only with the rows that have its columns.
        """
        manifest, reader = self._manifest, self._reader
        given, needed = reader.cells(data), self._columns_of(None)
        used = needed | manifest.columns_of(manifest.features)
        typed = reader.with_events(given, used, False, tables)
        unneeded = used - needed
        lacking = {name: _lacking(name, given, typed) for name in unneeded}
        excused = {(MISSING_VALUE, name) for name in unneeded}
        typed.faults = [
            fault for fault in typed.faults if (fault.kind, fault.column) not in excused
        ]
        ledger = Ledger(keeps_all=True, most_graph_failures=math.inf)
        left = typed.good(ledger)
        while left.any():
            first = left.argmax()
            alike = np.logical_and.reduce([left, *(own == own[first] for own in lacking.values())])
            left &= ~alike
            absent = {name for name, own in lacking.items() if own[first]}
            names = manifest.features_from(used - absent)
            for good, computed in self._featurized(
                typed, typed.batch[alike], absent, names, ledger, tables
            ):
                yield from zip(good.rows.tolist(), self._as_rows(computed, names), strict=True)
        yield from ((reject.row or 0, reject) for reject in ledger.rejects)

    def _featurized(
        self,
        typed: TypedRows,
        rows: Batch,
        absent: set[str],
        names: Collection[str],
        ledger: Ledger,
        tables: HeldTables,
    ) -> Iterator[tuple[Batch, Computed]]:
        for some in tables.joined(rows):
            some = replace(some, columns={n: a for n, a in some.columns.items() if n not in absent})
            if not len(
                some := passing_rows(some, self._checks, self._reader.schema, ledger)
            ) and len(rows):
                continue
            for batch in self._reader.with_images(some, typed.image_paths, ledger):
                yield from self._featurizer.featurized(batch, names, ledger)

    def _as_rows(self, computed: Computed, names: Collection[str]) -> Iterator[dict[str, Any]]:
        """With numbers, bytes and lists of them. An image is an array, and a key's text a str."""
        manifest, columns = self._manifest, []
        schema = self._reader.schema
        text_keys = {name for key, name in manifest.keys.items() if schema[key].base == "string"}
        for name in names:
            values, layout = computed.by_row(name), manifest.features[name].layout
            if layout == "dense":
                values = values.tolist()
            elif layout == "sparse":
                values = [row.tolist() for row in values]
            columns.append(
                [key and key.decode() for key in values] if name in text_keys else values
            )
        return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _lacking(name: str, given: GivenCells, typed: TypedRows) -> np.ndarray:
    """The rows without a column that no input needs. In an optional one, None is a value."""
    own = (fault for fault in typed.faults if (fault.kind, fault.column) == (MISSING_VALUE, name))
    return np.logical_or.reduce([given.lacks(name), *(fault.rows for fault in own)])
