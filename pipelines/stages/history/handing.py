"""Hands the window values back to the rows of the parsed ranges, as further columns."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ....columns.arrays import plain
from ....columns.times.epochs import EARLIEST
from ....runtime.history.keys import are_whole
from ....runtime.history.recency import stale_reason, stale_rows
from ....schemas.errors import DataError, printable
from ....schemas.history.windows import value_schema
from ....storage.location import Location
from ....transforms.raw import rows_per_call
from ..parsed import ParsedBatch
from ..sorting.runs import PLACE, Runs, SortedTables
from ..stage import Artifact
from ..summaries import Sections
from .deal import Dealt

BATCH_BYTES = 64 << 20

Marks = dict[str, pa.Array]
"""The columns that mark rows, as `window_function` gives them."""


@dataclass(frozen=True)
class Handed(SortedTables):
    """What one round of windows gave. Each table's runs are in the order of the rows' ids."""

    sections: Artifact[Sections]
    """The summaries of windows' items, for the next scan."""
    sections_folder: Location
    token_bytes: Counter[str]
    sampled: dict[str, list[Artifact[pa.Table]]]
    """For each table, the events of the rows that are in the sample."""


@dataclass(frozen=True)
class History:
    """The stages so far that later ones take a row's past from."""

    dealt: Artifact[Dealt]
    rounds: tuple[Artifact[Handed], ...] = ()

    def then(self, handed: Artifact[Handed]) -> "History":
        return replace(self, rounds=(*self.rounds, handed))

    def folders(self) -> list[Location]:
        return [self.dealt.load().folder, *(each.load().folder for each in self.rounds)]


class WindowValues:
    def __init__(self, history: History | None) -> None:
        self._dealt = history.dealt.load() if history else None
        rounds = history.rounds if history else ()
        self._runs = [runs for each in rounds for runs in each.load().runs.load().values()]
        self.schema = value_schema(self._dealt.specs.values() if self._dealt else ())

    def added_to(self, batches: Iterable[ParsedBatch]) -> Iterator[tuple[ParsedBatch, Marks]]:
        """A batch is cut up if its rows have long lists of events."""
        for batch in batches:
            if not self._runs:
                yield batch, {}
                continue
            self._refuse_stale(batch)
            for low, high in itertools.pairwise(self._cuts(batch.first_id, len(batch))):
                some = batch[low - batch.first_id : high - batch.first_id]
                marks = {name: a for runs in self._runs for name, a in _read(runs, low, high)}
                values = {name: marks.pop(name) for name in self.schema if name in marks}
                size = min([some.rows_per_call, rows_per_call(values, self.schema)])
                yield replace(some, columns=some.columns | values, rows_per_call=size), marks

    def _cuts(self, first: int, rows: int) -> list[int]:
        blocks = np.concatenate([runs.blocks_in(first, first + rows) for runs in self._runs])
        blocks = np.sort(blocks[blocks["first"] > first], order="first")
        pieces = np.cumsum(blocks["end"] - blocks["start"]) // BATCH_BYTES
        inner = blocks["first"][np.flatnonzero(np.diff(pieces, prepend=0))]
        return [first, *np.unique(inner).tolist(), first + rows]

    def _refuse_stale(self, batch: ParsedBatch) -> None:
        assert self._dealt is not None
        for name, last in self._dealt.last_events.items():
            spec = self._dealt.specs[name]
            *keys, times = (plain(batch.columns[own]) for own in (*spec.row_key, spec.row_time))
            seconds = times.fill_null(EARLIEST).to_numpy()
            for row in np.flatnonzero(stale_rows(spec, seconds, last) & are_whole(keys)).tolist():
                reason = stale_reason(spec, seconds[row], last)
                raise DataError(printable(f"{batch.place(row)}: {reason}."))


def _read(runs: Runs, low: int, high: int) -> Iterator[tuple[str, pa.Array]]:
    found = runs.read(low, high)
    if found is None or len(found) != high - low:
        raise AssertionError("rows are without their window values")
    order = np.empty(len(found), np.int32)
    order[found[PLACE].to_numpy() - low] = np.arange(len(found), dtype=np.int32)
    found = found.drop_columns(PLACE).take(order)
    return zip(found.schema.names, found.columns, strict=True)
