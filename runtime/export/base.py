"""What both kinds of export share: from rows to the outputs that each of them gets alone."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.errors import DataError, JobError, OutputError, quoted
from ...schemas.manifest import ColumnSpec
from ...schemas.value_type import ValueType
from ...storage.location import Location
from ...transforms.saved import cause_of
from ..batch import Batch, concatenated, constant_reason, run_rejecting_failures
from ..checks.conditions import without_failing
from ..description import Description
from ..featurizer import joined
from ..given_rows import GivenCells
from ..history.held import NO_TABLES, HeldTables
from ..history.reader import HistoryReader
from ..ledger import Ledger
from ..requests import batch_slices, made_up_row, rounded_rows
from ..typed_rows import Fault
from .sizes import Call, Plan, Shape, Widths, call_slices, lengths_of

BATCH_ROWS = 1024
_ROUNDED = "serving_default takes it as a float64, which rounds it; name no signature"

Columns = Mapping[str, pa.Array]


class OutputSpec(NamedTuple):
    dtype: str
    shape: Shape


class LoadedExport(ABC):
    """A subclass runs the graph, and sets the attributes that are only declared here."""

    outputs: dict[str, OutputSpec]
    """In the order of their names."""
    signature_definitions: dict[str, Any]
    """As TF Serving's metadata has them."""
    _widths: Widths
    _is_padded: bool
    """Whether the model takes something whose size varies from row to row."""
    _most_rows: int
    _failure: ClassVar[type[Exception]]
    """What the graph raises for a bad row."""

    def __init__(self, description: Description) -> None:
        about = self.description = description
        self.columns = about.input_columns
        self._images = [name for name, column in self.columns.items() if column.type == "image"]
        self._lists = [name for name, column in self.columns.items() if column.kind.depth]
        self._of_any_length: dict[ValueType, list[str]] = {}
        for name, column in self.columns.items():
            if column.kind.depth or column.kind.is_text:
                self._of_any_length.setdefault(column.kind, []).append(name)
        self._reader = HistoryReader(about.columns, about.events, about.source, about.limits)
        events = {n: replace(e, columns=_in_seconds(e.columns)) for n, e in about.events.items()}
        self._in_seconds = _in_seconds(about.columns)
        self._typed_reader = HistoryReader(self._in_seconds, events, about.source, about.limits)

    @abstractmethod
    def _calls(self, columns: Columns) -> Iterator[Call]:
        """Runs the graph on all of these rows."""

    @abstractmethod
    def _sizes(self, row: Columns) -> np.ndarray:
        """One row's length on each axis of each list that the model gets."""

    @abstractmethod
    def _is_refusal(self, error: Exception, row: Columns) -> bool:
        """Whether the row failed on its way to the features, and not in the model."""

    @abstractmethod
    def _failing_checks(self, columns: Columns) -> dict[str, np.ndarray]:
        """For each rejecting check, the rows that fail it."""

    def plan_examples(self, examples: list[bytes], keys: Collection[str] = ()) -> Plan:
        """As `plan`, for serialized tf.Examples, if it has a signature for them."""
        raise NotImplementedError

    @property
    def text_outputs(self) -> list[str]:
        """The strings of any other output may be any bytes."""
        return [key for key in self.description.decoded if self.outputs[key].dtype == "string"]

    def predict(self, data: Any, tables: HeldTables = NO_TABLES) -> list[Call]:
        """Raises DataError for a row that a run would reject."""
        batches, ledger = self._read(self._reader.cells(data), self._reader, tables)
        return [call for batch in batches for call in self.predicted(batch, ledger, tables)]

    def plan(
        self,
        data: Any,
        names_serving_default: bool = False,
        tables: HeldTables = NO_TABLES,
        keys: Collection[str] = (),
    ) -> Plan:
        """For a server, which bounds the work of what `predict` would do at once.

        Its rows also have the columns `keys`, with null for a cell that is absent or wrong.
        """
        reader = self._typed_reader if names_serving_default else self._reader
        lazy, ledger = self._read(given := reader.cells(data), reader, tables)
        batch = concatenated(list(lazy))
        of_tables = tables.lengths(batch)
        lengths, pixels = self._lengths(batch) + of_tables, np.zeros(len(batch), np.int64)
        for name in self._images:
            pixels += self._reader.pixels(name, batch.columns[name].to_pylist())
        unread = {key: _lenient(given, key, reader) for key in keys if key not in batch.columns}
        rows = replace(batch, columns=batch.columns | unread)
        return Plan(
            calls=self._predicted_with_events(batch, ledger, lengths, pixels, tables),
            rows=lambda: rows,
            widths=self._widths,
            lengths=lengths,
            pixels=pixels,
            nbytes=pa.record_batch(rows.columns).get_total_buffer_size(),
            sizes_of=lambda row: self._sizes(next(tables.joined(batch[row : row + 1])).columns),
            joined=int(of_tables.sum()),
        )

    def items_in_text(self, data: Any) -> int:
        """At most how many items the lists have that these rows give as text, as in "[1 2]"."""
        given = self._reader.cells(data)
        kinds = {name: self.columns[name].kind for name in self._lists}
        lists = {name: kind.depth for name, kind in kinds.items() if not kind.of_events}
        return sum(_items_in_text(given.cells(name), depth) for name, depth in lists.items())

    def predicted(
        self, batch: Batch, ledger: Ledger, tables: HeldTables = NO_TABLES
    ) -> Iterator[Call]:
        """By the rows' indexes in `batch.rows`. One that the graph fails on is rejected."""
        no_pixels = np.zeros(len(batch))  # `with_images` has bounded them
        lengths = self._lengths(batch) + tables.lengths(batch)
        return self._predicted_with_events(batch, ledger, lengths, no_pixels, tables)

    def warm_up(self) -> str | None:
        """The first call builds the graph, which would otherwise delay the first request.

        Returns what is wrong with the model's answer to a made-up row.
        """
        row = made_up_row(self.description)
        try:
            ((_, outputs),) = self._calls(row)
            if self._is_padded:
                self._try({name: pa.concat_arrays([own, own]) for name, own in row.items()})
        except self._failure as error:
            is_refusal = self._is_refusal(error, row)
            return None if is_refusal else f"the model fails on a made-up row: {cause_of(error)}"
        has_nan = any(x.dtype.kind == "f" and np.isnan(x).any() for x in outputs.values())
        return "the model gives NaN for a made-up row" if has_nan else None

    def _read(
        self, given: GivenCells, reader: HistoryReader, tables: HeldTables
    ) -> tuple[Iterator[Batch], Ledger]:
        typed = reader.with_events(given, self.columns, True, tables)
        for name, values in typed.batch.columns.items() if reader is self._typed_reader else ():
            if name in self.columns:
                rows = rounded_rows(values, self.columns[name].kind)
                typed.faults.append(Fault(rows, "rounded int", name, constant_reason(_ROUNDED)))
        ledger = reader.refuse_faults(typed, given)
        return reader.with_images(typed.batch, typed.image_paths, ledger), ledger

    def _lengths(self, batch: Batch) -> np.ndarray:
        """Columns of one type are measured together: for a few rows, calls are the cost."""
        lengths = np.zeros(len(batch), np.int64)
        for kind, names in self._of_any_length.items():
            if not (arrays := [batch.columns[name] for name in names if name in batch.columns]):
                continue  # a named table has them
            own = lengths_of(pa.concat_arrays(arrays)).reshape(len(arrays), len(batch)).sum(0)
            lengths += own // 4 if kind.base == "bytes" else own  # more often decoded than split
        return lengths

    def _slices(self, lengths: np.ndarray, pixels: np.ndarray) -> Iterator[slice]:
        values = self._widths.of_features(lengths, pixels)
        if not self._is_padded:  # or else `_calls` goes by the features' true sizes
            values += self._widths.of_model_at_most(lengths)
        return call_slices(values, not self._is_padded, self._most_rows)

    def _predicted_with_events(
        self,
        batch: Batch,
        ledger: Ledger,
        lengths: np.ndarray,
        pixels: np.ndarray,
        tables: HeldTables,
    ) -> Iterator[Call]:
        end = 0
        for some in tables.joined(batch):
            rows = slice(end, end := end + len(some))
            yield from self._predicted(some, ledger, lengths[rows], pixels[rows])

    def _predicted(
        self, batch: Batch, ledger: Ledger, lengths: np.ndarray, pixels: np.ndarray
    ) -> Iterator[Call]:
        for rows in self._slices(lengths, pixels):
            some = batch if rows.stop - rows.start == len(batch) else batch[rows]
            lists = [some.columns[name] for name in self._lists]
            for own in (some[few] for few in batch_slices(lists, len(some))) if lists else [some]:
                yield from self._calls_of_good_rows(own, ledger)

    def _calls_of_good_rows(self, batch: Batch, ledger: Ledger) -> Iterator[Call]:
        is_left = np.ones(len(batch), bool)
        with contextlib.suppress(self._failure):
            for rows, values in self._calls(batch.columns):
                is_left[rows] = False
                yield batch.rows[rows], values
            return
        left, image = batch[is_left], next(iter(self._images), None)
        if self.description.rejecting:  # all at once, as many rows may fail one
            left = without_failing(left, self._failing_checks(left.columns), ledger)
            if not len(left):
                return
        good, _ = run_rejecting_failures(
            left, lambda some: self._try(some.columns), ledger, image, self._failure
        )
        for rows, values in self._calls(good.columns) if len(good) else ():
            yield good.rows[rows], values

    def _try(self, columns: Columns) -> None:
        """Keeps no output."""
        for _ in self._calls(columns):
            pass


def not_as_written(file: Location) -> OutputError:
    return OutputError(
        f"{file}: it is not the file that `export` wrote. Copy it whole, or export it again."
    )


def check_rows(outputs: Mapping[str, Any], rows: int) -> None:
    """Of arrays or tensors."""
    for key, output in outputs.items():
        if tuple(output.shape[:1]) != (rows,):
            raise JobError(
                f"The model's output {quoted(key)} has the shape {output.shape} for "
                f"{rows} rows. Make it give a row per row."
            )


def _lenient(given: GivenCells, name: str, reader: HistoryReader) -> pa.Array:
    try:
        return reader.typed(given, [name], True).batch.columns[name]
    except DataError:  # bad base64, which would cost every row its cell
        return reader.typed(given, [name], False).batch.columns[name]


def _items_in_text(cells: Any, depth: int) -> int:
    inner = (cell for cell in cells if isinstance(cell, list)) if depth > 1 else ()
    own = sum(len(cell) // 2 for cell in cells if isinstance(cell, str))
    return own + sum(_items_in_text(items, depth - 1) for items in inner)


def as_arrays(calls: list[Call]) -> dict[str, np.ndarray]:
    """In the order of the rows. An output for each step of a list is padded."""
    if len(calls) == 1:
        return calls[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in calls]))
    return {key: joined([values[key] for _, values in calls])[order] for key in calls[0][1]}


def _in_seconds(columns: Mapping[str, ColumnSpec]) -> dict[str, ColumnSpec]:
    """As serving_default takes a time, whatever the unit of the files."""
    return dict(columns) | {
        name: replace(column, spelling=replace(column.spelling, epoch_unit="s", epochs_only=True))
        for name, column in columns.items()
        if column.kind.base == "timestamp"
    }
