"""Runs an export over a range, and writes a row for each row that was read, good or bad."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...columns.arrays import arrow_type, combine_chunks, is_binary, is_string, leaves
from ...columns.coerce import Cells, as_written, coerce
from ...columns.times.epochs import LATEST
from ...runtime.batch import Batch
from ...runtime.description import Description
from ...runtime.export import open_export
from ...runtime.history.counting import check_matches
from ...runtime.history.held import HeldTables
from ...runtime.history.named import no_key_reason
from ...runtime.history.recency import late_start
from ...runtime.ledger import Ledger
from ...runtime.reading import good_batches
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings, RowSettings
from ...schemas.spelling import Spelling
from ...schemas.value_type import ValueType
from ...sources.base import Part, Rows
from ...sources.common.bundles import Bundle
from ...sources.registry import read_part
from ...storage.location import Location
from ..sinks.predictions import ERROR, Predictions, output_column, output_type
from .plan import Ranges
from .stage import Artifact, ParallelStage

_KEPT_TYPES = {
    "string": pa.string(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "timestamp": pa.timestamp("s", "UTC"),
}

_Task = tuple[list[Part], dict[str, pa.DataType], int]
"""A range, the types of the kept columns, and how many digits a file's number has."""


@dataclass
class _Written:
    path: str
    rows: int = 0
    errors: int = 0
    first_error: str | None = None
    filled: set[str] = field(default_factory=set)
    """The input columns that have a value in some good row."""
    first_times: dict[str, int] = field(default_factory=dict)
    """Of the rows that look back on each table of events."""
    looking: Counter[tuple[str, bool]] = field(default_factory=Counter)
    """Those rows, by the table and by whether they have any history in it."""


@dataclass
class Predict(ParallelStage[_Task, _Written, Predictions]):
    ranges: Artifact[Ranges]
    export: Location
    settings: ReadSettings
    kept: list[str]
    tables: Artifact[HeldTables]
    title = "Predicting"

    def tasks(self) -> list[_Task]:
        """With no rows there is still one file, so that the folder opens as a table."""
        ranges = self.ranges.load().parts.load() or [[]]
        first = next((rows for _, rows in self._read(ranges[0][:1])), None) if self.kept else None
        declared = Description.read(self.export).columns
        types = {
            name: _declared_type(declared[name].kind)
            if name in declared
            else _own_type(first.columns[name] if first else [])
            for name in self.kept
        }
        return [(parts, types, max(5, len(str(len(ranges))))) for parts in ranges]

    def prepare(self, scratch: str) -> None:
        self._export = open_export(self.export)
        self._tables = self.tables.load()
        names = _needed(self._export.description, self._tables)
        needed = {name: self.settings.schema[name] for name in names}
        # A key that can't be read is its row's error, but a missing one is none.
        declared = self._export.description.columns
        kinds = {n: declared[n].kind for n in self.kept if n in declared}
        kept = {n: replace(k, optional=not k.depth) for n, k in kinds.items() if k.base != "image"}
        self._inputs = RowSettings(self.settings.with_schema(kept | needed))
        self._outputs = {key: output_type(*spec) for key, spec in self._export.outputs.items()}
        self._outputs |= dict.fromkeys(self._export.text_outputs, pa.string())

    def run(self, index: int, task: _Task) -> _Written:
        parts, kept, digits = task
        written = _Written(f"part-{index:0{digits}}.parquet")
        names = [f"output_{key}" if key in (*kept, ERROR) else key for key in self._outputs]
        fields = [*kept.items(), *zip(names, self._outputs.values(), strict=True)]
        schema = pa.schema([*fields, (ERROR, pa.string())])
        with (
            (self.work.output / written.path).create() as file,
            pq.ParquetWriter(file, schema) as writer,
        ):
            for part, rows in self._read(parts):
                columns = self._columns(rows, part, kept, written)
                writer.write_batch(pa.record_batch(columns, schema))
                errors = columns[-1].drop_null()
                written.rows += len(columns[-1])
                written.errors += len(errors)
                written.first_error = written.first_error or next(iter(errors[:1].tolist()), None)
        return written

    def gather(self, results: Iterator[_Written]) -> Predictions:
        parts = list(results)
        self.work.finished_files()
        about, tables = Description.read(self.export), self.tables.load()
        rows, errors = sum(part.rows for part in parts), sum(part.errors for part in parts)
        first_error = next((part.first_error for part in parts if part.first_error), None)
        if rows == errors > 0:
            raise DataError(
                f"No row of {rows:,} got a prediction, so nothing was written. "
                f"The first: {first_error}"
            )
        filled = {name for part in parts for name in part.filled}
        unfilled = [n for n in _needed(about, tables) if rows and n not in filled]
        for table in tables.by_name.values():  # JSON has no header that would have shown it
            for name in (name for name in table.row_columns if name in unfilled):
                raise DataError(no_key_reason(table.spec, name))
            found, cold = (
                sum(p.looking[table.spec.name, has] for p in parts) for has in (True, False)
            )
            check_matches(table.spec, found + cold, found, len(table))
        empty = [
            f"Column {quoted(name)} has no value in any row. If the data has it under another "
            "name, rename it there."
            for name in unfilled
        ]
        firsts = {n: min(p.first_times.get(n, LATEST) for p in parts) for n in tables.by_name}
        late = [late_start(t.spec, firsts[n], t.first) for n, t in tables.by_name.items() if len(t)]
        return Predictions(
            rows=rows,
            errors=errors,
            first_error=first_error,
            fit_id=about.fit_id,
            paths=[part.path for part in parts],
            warnings=[*self.ranges.load().warnings, *empty, *tables.warnings, *filter(None, late)],
        )

    def _read(self, parts: list[Part]) -> Iterator[tuple[Part, Rows]]:
        for part in parts:
            for rows in read_part(part, self.settings):
                yield part, rows

    def _columns(
        self, rows: Rows, part: Part, kept: dict[str, pa.DataType], written: _Written
    ) -> list[pa.Array]:
        ledger = Ledger(keeps_all=True, most_graph_failures=math.inf)
        total = rows.count + len(rows.unreadable)
        places, of_unreadable = _places(rows, part)
        predicted, outputs = self._predicted(rows, part, ledger, written)
        errors, unreadable = np.full(total, None, object), iter(of_unreadable)
        for reject in ledger.rejects:
            errors[next(unreadable) if reject.row is None else places[reject.row]] = str(reject)
        columns = [
            _scattered(self._kept(name, rows.columns[name], kind, part), places, total)
            for name, kind in kept.items()
        ]
        columns += [_scattered(values, places[predicted], total) for values in outputs]
        return [*columns, pa.array(errors, pa.string())]

    def _predicted(
        self, rows: Rows, part: Part, ledger: Ledger, written: _Written
    ) -> tuple[np.ndarray, list[pa.Array]]:
        """The rows that have a prediction, and each output for those. It adds to `written`."""
        done = [np.empty(0, np.int64)]
        outputs = {key: [pa.array([], kind)] for key, kind in self._outputs.items()}
        for batch in good_batches(rows, part, self._inputs, ledger):
            written.filled |= {name for name, own in batch.columns.items() if _has_value(own)}
            if not len(batch := self._within_tables(batch, ledger, written)):
                continue
            for indexes, result in self._export.predicted(batch, ledger, self._tables):
                done.append(indexes)
                for key, values in result.items():
                    outputs[key].append(output_column(values, self._outputs[key]))
        return np.concatenate(done), [pa.concat_arrays(arrays) for arrays in outputs.values()]

    def _within_tables(self, batch: Batch, ledger: Ledger, written: _Written) -> Batch:
        """Rejects the rows that a table of events is too old for."""
        for name, table in self._tables.by_name.items():
            if len(table):
                times, whole = table.row_times(batch)
                first = written.first_times.get(name, LATEST)
                written.first_times[name] = int(times[whole].min(initial=first))
                stale = table.stale(batch)
                batch = batch.without(stale.rows, ledger, stale.kind, stale.column, stale.reason)
                found = np.count_nonzero(np.less(*table.bounds(batch)))
                written.looking.update({(name, True): found, (name, False): len(batch) - found})
        return batch

    def _kept(self, name: str, cells: Cells, wanted: pa.DataType, part: Part) -> pa.Array:
        if column := self._export.description.columns.get(name):
            spelling = (part.spellings or {}).get(name, Spelling())
            kind = replace(column.kind, wide=column.kind.base == "float")
            return coerce(cells, kind, spelling)[0].cast(wanted)
        if wanted == pa.string():
            return as_written(cells, ValueType("string")).cast(wanted)
        try:
            return combine_chunks(cells if hasattr(cells, "cast") else pa.array(cells)).cast(wanted)
        except pa.ArrowException:
            raise DataError(
                f"{part.file.name}: column {quoted(name)} doesn't fit the type {wanted} that the "
                "first file gives it. Give it one type, or don't keep it."
            ) from None


def _needed(about: Description, tables: HeldTables) -> list[str]:
    """The columns that the files must have."""
    own = (name for name, column in about.input_columns.items() if not column.kind.of_events)
    return list(dict.fromkeys([*own, *sorted(tables.row_columns)]))


def _has_value(values: pa.Array) -> bool:
    items = leaves(values)
    return items.null_count < len(items)


def _declared_type(kind: ValueType) -> pa.DataType:
    result = _KEPT_TYPES.get(kind.base) or arrow_type(replace(kind, depth=0))
    for _ in range(kind.depth):
        result = pa.list_(result)
    return result


def _own_type(cells: Cells) -> pa.DataType:
    """Text, unless the format stores a type."""
    kind = getattr(cells, "type", pa.null())
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if is_string(kind) or is_binary(kind) or kind == pa.null() else kind


def _places(rows: Rows, part: Part) -> tuple[np.ndarray, np.ndarray]:
    """Where the rows that have cells, and those that have none, stand in the order of the file."""
    before = Bundle.of(part, rows).unreadable_places()
    unreadable = np.array(before, np.int64) + np.arange(len(before))
    return np.delete(np.arange(rows.count + len(before)), unreadable), unreadable


def _scattered(values: pa.Array, places: np.ndarray, total: int) -> pa.Array:
    """With null at every other place."""
    indexes = np.full(total, -1)
    indexes[places] = np.arange(len(places))
    return values.take(pa.array(indexes, mask=indexes < 0))
