"""Keeps the events in the windows of the sample's rows, so that `verify` can replay those."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import combine_chunks, list_parts, offsets_of, plain, ranges, to_bool_array
from ....columns.times.epochs import EARLIEST
from ....runtime.history.grouped import Grouped, as_arrays
from ....runtime.history.keys import times_in
from ....runtime.requests import spelled
from ....schemas.manifest import SAMPLE_EVENTS, SAMPLE_VALUE
from ....transforms.fitted_graph import SavedGraph
from ....transforms.history.functions import grouped_schema
from ....transforms.history.timeline import ROW_GROUPS
from ....transforms.raw import raw_tensors
from ..parsed import ParsedBatch
from ..scan.sample import SAMPLE_ID, made_up_events
from .handing import History

MOST_BYTES = 16 << 20
"""Of the events' values, in equal shares for the tables."""
MOST_ROW_BYTES = 1 << 20
_SIZE = "$bytes"


def events_of_sample(
    grouped: Grouped, ids: np.ndarray, sampled: Mapping[int, str]
) -> pa.Table | None:
    """A list of events for each of a partition's rows that is in the sample, if it fits."""
    is_sampled = to_bool_array(pc.is_in(pa.array(ids), pa.array(list(sampled), pa.int64())))
    if not is_sampled.any():
        return None
    table, rows = grouped.table, np.flatnonzero(is_sampled[grouped.order])
    starts, ends = grouped.bounds(grouped.rows[rows], table.reach)
    names = [sampled[row] for row in ids[grouped.order[rows]].tolist()]
    sizes = (ends - starts) * 8 * len(table.inputs)
    for name in (name for name in grouped.columns if table.inputs[name].is_text):
        before = offsets_of(pc.binary_length(grouped.columns[name]).fill_null(0).to_numpy())
        sizes += before[ends] - before[starts]
    kept = np.flatnonzero((ends - starts <= SAMPLE_EVENTS) & (sizes <= MOST_ROW_BYTES))
    kept = kept[_fitting([names[row] for row in kept], sizes[kept], MOST_BYTES)]
    events, _ = ranges(starts[kept], lengths := (ends - starts)[kept])
    items = {name: values.take(events) for name, values in grouped.columns.items()}
    items[table.time] = pa.array(times_in(grouped.events[events]))
    lists = {n: pa.LargeListArray.from_arrays(offsets_of(lengths), a) for n, a in items.items()}
    own = {SAMPLE_ID: pa.array([names[row] for row in kept], pa.string()), _SIZE: sizes[kept]}
    return pa.table(own | {table.input_name(name): lists[name] for name in table.inputs})


def _fitting(ids: Sequence[str], sizes: np.ndarray, most: int) -> np.ndarray:
    """The first rows in one random order, so that no partition or table has a say in which."""
    order = np.argsort([zlib.crc32(name.encode()) for name in ids], kind="stable")
    return order[np.cumsum(sizes[order]) <= most]


class SampledEvents:
    """Of the rows that have all of their windows in every table."""

    def __init__(self, history: History, hashed: Collection[str]) -> None:
        specs = history.dealt.load().specs
        kept = {name: own for each in history.rounds for name, own in each.load().sampled.items()}
        self._specs, self._hashed = specs.values(), hashed
        self._tables = {}
        for name in (name for name in specs if kept.get(name)):
            table = pa.concat_tables(part.load() for part in kept[name])
            ids, sizes = table[SAMPLE_ID].to_pylist(), table[_SIZE].to_numpy()
            self._tables[name] = table.take(_fitting(ids, sizes, MOST_BYTES // len(specs)))
        self._rows = {
            name: {own: row for row, own in enumerate(table[SAMPLE_ID].to_pylist())}
            for name, table in self._tables.items()
        }

    def __contains__(self, id_: str) -> bool:
        return all(id_ in self._rows.get(spec.name, ()) for spec in self._specs)

    def values(self, ids: Sequence[str]) -> dict[str, pa.Array]:
        """The inputs of every table for these rows, made up where they are only hashed."""
        columns = {}
        for spec in self._specs:
            table = self._tables[spec.name].take([self._rows[spec.name][own] for own in ids])
            for column in spec.inputs:
                values = combine_chunks(table[name := spec.input_name(column)])
                if name in self._hashed and column in spec.may_lack:
                    offsets, items = list_parts(values)
                    values = type(values).from_arrays(offsets, pa.nulls(len(items), items.type))
                elif name in self._hashed:
                    values = made_up_events(values, ids)
                columns[name] = values
        return columns

    def with_made_up_windows(self, rows: ParsedBatch, graph: SavedGraph) -> ParsedBatch:
        """Rows of the sample, with the window values of their events as the sample has them."""
        events, columns = self.values(list(rows.sampled().values())), dict(rows.columns)
        for spec in (s for s in self._specs if any(n in self._hashed for n in s.input_schema)):
            given = {name: events[name] for name in spec.input_schema}
            given[spec.row_time] = plain(rows.columns[spec.row_time]).fill_null(EARLIEST)
            given[ROW_GROUPS] = pa.array(np.arange(len(rows)))
            found = as_arrays(graph.windows[spec.name](raw_tensors(given, grouped_schema(spec))))
            columns |= {name: found[name] for name in spec.values}
        return replace(rows, columns=columns)

    def added_to(self, batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
        """Their cells are in the form that serve_text takes, as no stage keeps those as written."""
        whole = []
        for given in batches:
            batch = given.filter(pa.array([own in self for own in given[SAMPLE_ID].to_pylist()]))
            if not len(batch):
                continue
            values = self.values(batch[SAMPLE_ID].to_pylist())
            for spec, column, kind in ((s, *i) for s in self._specs for i in s.inputs.items()):
                own = values[name := spec.input_name(column)]
                batch = batch.append_column(name, spelled(own, kind, spec.columns[column].spelling))
                batch = batch.append_column(SAMPLE_VALUE + name, own)
            whole.append(batch)
        return whole
