"""Rows and events, grouped by key, as the calls of the graph that give their window values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ...columns.arrays import nullified, offsets_of, to_bool_array
from ...columns.tensors import from_tensor
from ...schemas.errors import quoted
from ...schemas.history.windows import GAP
from ...schemas.lazy import Tensor
from ...schemas.manifest import EventSpec
from ...transforms.history.functions import Columns, grouped_schema
from ...transforms.history.timeline import ROW_GROUPS, TIME_BITS
from ...transforms.ops.registry import built_in_ops
from ...transforms.raw import raw_tensors
from ..batch import Batch
from ..ledger import RowWarning
from .keys import earlier, moments_of, numbered, times_in

CALL_ROWS = 1 << 17
"""So many keep a call's tensors in the processor's cache."""
CALL_ITEMS = 1 << 22
"""The most items that a call makes for its rows, unless it has only one row."""


@dataclass(frozen=True)
class Keyed:
    """Some rows, or some events."""

    keys: Sequence[pa.Array]
    """Text is in its plain form."""
    times: np.ndarray


@dataclass(frozen=True)
class Grouped:
    table: EventSpec
    order: np.ndarray
    """Where each of the `rows` stood among those that were given."""
    rows: np.ndarray
    events: np.ndarray
    """Both are moments, in order."""
    columns: dict[str, pa.Array]
    """Of the `events`, but for their time."""

    @classmethod
    def of(
        cls, table: EventSpec, rows: Keyed, events: Keyed, columns: Mapping[str, pa.Array]
    ) -> Self:
        """No event lacks its key, so a row that does has none."""
        pairs = zip(rows.keys, events.keys, strict=True)
        groups = numbered([pa.concat_arrays(pair) for pair in pairs])
        of_rows = moments_of(groups[: len(rows.times)], rows.times)
        of_events = moments_of(groups[len(rows.times) :], events.times)
        order, by_moment = np.argsort(of_rows), np.argsort(of_events)
        others = {
            name: columns[name].take(by_moment) for name in table.inputs if name != table.time
        }
        return cls(table, order, of_rows[order], of_events[by_moment], others)

    def bounds(self, rows: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
        """For rows at these moments, the events that a window of this length needs."""
        starts, ends = (earlier(rows, self.table.delay + back) for back in (span, 0))
        return self.events.searchsorted(starts), self.events.searchsorted(ends)

    def calls(self) -> Iterator[tuple[np.ndarray, dict[str, Tensor]]]:
        """The positions of some rows among those that were given, and the function's inputs."""
        items, start = self._items_before(), 0
        while start < len(self.rows):
            first, last = self.bounds(self.rows[start : start + 1], self.table.reach)
            # With fewer rows than a window has events, the events would be most of each call.
            end = start + max(CALL_ROWS, int(last[0] - first[0]))
            fitting = items.searchsorted(items[start] + CALL_ITEMS, "right") - 1
            end = min(end, max(start + 1, int(fitting)))
            yield self.order[start:end], self._inputs(self.rows[start:end])
            start = end

    def _items_before(self) -> np.ndarray:
        counts = np.full(len(self.rows), self.table.width)
        for span, most in self.table.listed:
            starts, ends = self.bounds(self.rows, span)
            counts += np.minimum(ends - starts, most or len(self.events))
        return offsets_of(counts)

    def _inputs(self, rows: np.ndarray) -> dict[str, Tensor]:
        table, (starts, ends) = self.table, self.bounds(rows[[0, -1]], self.table.reach)
        own, groups = slice(starts[0], ends[1]), rows >> TIME_BITS
        splits = self.events[own].searchsorted(np.arange(groups[0], groups[-1] + 2) << TIME_BITS)
        items = {name: values[own] for name, values in self.columns.items()}
        items[table.time] = pa.array(times_in(self.events[own]))
        columns = {
            table.input_name(name): pa.LargeListArray.from_arrays(splits, values)
            for name, values in items.items()
        }
        columns[table.row_time] = pa.array(times_in(rows))
        columns[ROW_GROUPS] = pa.array(groups - groups[0])
        return raw_tensors(columns, grouped_schema(table))


def as_arrays(columns: Columns) -> dict[str, pa.Array]:
    arrays = {}
    for name, parts in sorted(columns.items()):
        array = pa.array(from_tensor(parts["flat"]))
        if "missing" in parts:
            array = nullified(array, from_tensor(parts["missing"]))
        if "splits" in parts:
            array = pa.LargeListArray.from_arrays(from_tensor(parts["splits"]), array)
        arrays[name] = array
    return arrays


def gaps_in_windows(batch: Batch, marks: Mapping[str, pa.Array]) -> Iterator[RowWarning]:
    """As `Featurizer.gaps`, for the ops on a window's items."""
    for name in (name for name in marks if name.startswith(GAP)):
        if len(rows := np.flatnonzero(to_bool_array(marks[name]))):
            op, _, feature = name.removeprefix(GAP).partition("$")
            about = f"in which feature {quoted(feature)} has no value for an event"
            fix = str(built_in_ops()[op].gap_fix).replace("source.where", "the events' where")
            yield RowWarning(about, len(rows), batch.place(rows[0]), fix)
