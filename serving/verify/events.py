"""Other ways to send the events of some rows, which must all give the same features."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ...columns.arrays import list_parts, offsets_of, parents_of
from ...columns.coerce import listed_values
from ...columns.times.epochs import EARLIEST, LATEST
from ...schemas.manifest import EventSpec

HOW = "as kept, shuffled, and with future events and older ones added"
_LATER = (0, 1, 86_400)
"""In seconds from the end of a window, which is itself outside it."""
_ANY_TIME = 1_700_000_000

Values = dict[str, pa.Array]


def variants(
    tables: Sequence[EventSpec], values: Mapping[str, pa.Array]
) -> Iterator[tuple[str, Values]]:
    """How each differs, as words that follow a message's subject, and the tables' new inputs."""
    if not tables:
        return
    random = np.random.default_rng(0)
    for adds, how in {False: "the events shuffled", True: "events outside the windows"}.items():
        changed: Values = {}
        for table in tables:
            changed |= _shuffled(table, values, adds, random)
        yield f", with {how},", changed


def _shuffled(
    table: EventSpec, values: Mapping[str, pa.Array], adds: bool, random: np.random.Generator
) -> Values:
    """It `adds` copies of any of the events, at times that are outside a row's windows."""
    time = table.input_name(table.time)
    offsets, kept = list_parts(values[time])
    added, times = _outside(table, values[table.row_time] if adds else kept[:0])
    rows, copied = np.concatenate([parents_of(offsets), added]), random.random(len(added))
    order, lengths = np.lexsort([random.random(len(rows)), rows]), np.diff(offsets)
    offsets, lists = offsets_of(lengths + np.bincount(added, minlength=len(lengths))), {}
    for name in table.input_schema:
        items = values[name].flatten()
        if name == time:
            new = pa.array(times)
        elif len(kept):
            new = items.take((copied * len(kept)).astype(int))
        else:
            new = pa.array(["1"] * len(added), pa.string()).cast(items.type)
        items = pa.concat_arrays([items, new]).take(order)
        lists[name] = pa.LargeListArray.from_arrays(offsets, items)
    return lists


def _outside(table: EventSpec, row_times: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and a time for each: from the end of its windows on, or just before the longest."""
    ends = row_times.fill_null(_ANY_TIME).to_numpy() - table.delay
    times = (ends[:, None] + [*_LATER, -table.reach - 1]).ravel()
    column = table.columns[table.time]
    is_time = (times >= EARLIEST) & (times <= LATEST)
    is_time &= ~np.isin(times, listed_values(column.kind, column.spelling))
    return np.flatnonzero(is_time) // (len(_LATER) + 1), times[is_time]
