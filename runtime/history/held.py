"""A named table of events in memory, and the events of it that each row can see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import arrow_type, binary_parts, offsets_of, plain, ranges, to_bool_array
from ...columns.hashing import hash_rows
from ...columns.times.epochs import EARLIEST, LATEST
from ...schemas.manifest import EventSpec
from ...transforms.history.timeline import TIME_BITS
from ..batch import Batch
from ..ledger import STALE_EVENTS
from ..splitting import in_one_form
from ..typed_rows import Fault
from .keys import are_whole, earlier, moments_of, numbered, times_in
from .recency import last_event, stale_reason, stale_rows

MOST_KEYS = 1 << (63 - TIME_BITS)
JOINED_ITEMS = 1 << 21
"""The most values and bytes of text in a batch's events, unless it has only one row."""


@dataclass(frozen=True)
class HeldTable:
    """It never changes, so threads may share one."""

    spec: EventSpec
    hashes: np.ndarray
    """Of the distinct keys, in order. A key's position here is its group."""
    keys: Sequence[pa.Array]
    moments: np.ndarray
    """Of the events, in order."""
    columns: dict[str, pa.Array]
    """The table's inputs, but for the time."""
    first: int
    last: int
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, spec: EventSpec, columns: Mapping[str, pa.Array]) -> Self:
        """No event lacks its key or its time."""
        keys, times = [in_one_form(columns[n]) for n in spec.key], columns[spec.time].to_numpy()
        numbers = numbered(keys)
        examples = np.zeros(numbers.max(initial=-1) + 1, np.int64)
        examples[numbers] = np.arange(len(numbers))
        hashes = hash_rows([key.take(examples) for key in keys], len(examples), 0)
        by_hash = np.argsort(hashes)
        moments = moments_of(np.argsort(by_hash)[numbers], times)
        order = np.argsort(moments)
        return cls(
            spec=spec,
            hashes=hashes[by_hash],
            keys=[key.take(examples[by_hash]) for key in keys],
            moments=moments[order],
            columns={name: columns[name].take(order) for name in spec.inputs if name != spec.time},
            first=int(times.min(initial=LATEST)),
            last=last_event(spec, times),
        )

    @classmethod
    def empty(cls, spec: EventSpec) -> Self:
        """For a caller who says that no row has any history."""
        return cls.of(spec, {n: pa.array([], arrow_type(kind)) for n, kind in spec.schema.items()})

    def __len__(self) -> int:
        return len(self.moments)

    @property
    def row_columns(self) -> tuple[str, ...]:
        """Those that pick a row's events."""
        return (*self.spec.row_key, self.spec.row_time) if len(self) else ()

    def row_times(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Also marks the rows that can have a history."""
        columns = [plain(batch.columns[name]) for name in self.row_columns]
        return columns[-1].fill_null(EARLIEST).to_numpy(), are_whole(columns)

    def bounds(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Where the events of each row's longest window start and end."""
        starts, ends = np.zeros((2, len(batch)), np.int64)
        if len(self):
            keys = [in_one_form(plain(batch.columns[name])) for name in self.spec.row_key]
            hashes = hash_rows(keys, len(batch), 0)
            low = self.hashes.searchsorted(hashes)
            groups, rows = ranges(low, self.hashes.searchsorted(hashes, "right") - low)
            pairs = zip(self.keys, keys, strict=True)
            same = np.all(
                [to_bool_array(pc.equal(a.take(groups), b.take(rows))) for a, b in pairs], 0
            )
            moments = moments_of(groups[same], self.row_times(batch)[0][rows[same]])
            for found, back in ((starts, self.spec.reach), (ends, 0)):
                found[rows[same]] = self.moments.searchsorted(
                    earlier(moments, self.spec.delay + back)
                )
        return starts, ends

    def lengths(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The values of those events, and the bytes of their text."""
        texts = (a for name, a in self.columns.items() if self.spec.schema[name].is_text)
        offsets = (binary_parts(text)[0] for text in texts)
        return (ends - starts) * len(self.spec.inputs) + sum(o[ends] - o[starts] for o in offsets)

    def lists(self, starts: np.ndarray, ends: np.ndarray) -> dict[str, pa.Array]:
        """Those events, as the graph's inputs."""
        events, offsets = ranges(starts, ends - starts)[0], offsets_of(ends - starts)
        items = {name: values.take(events) for name, values in self.columns.items()}
        items[self.spec.time] = pa.array(times_in(self.moments[events]))
        return {
            self.spec.input_name(name): pa.LargeListArray.from_arrays(offsets, values)
            for name, values in items.items()
        }

    def stale(self, batch: Batch) -> Fault:
        times, whole = self.row_times(batch)
        rows = stale_rows(self.spec, times, self.last) & whole
        return Fault(
            rows, STALE_EVENTS, None, lambda r: stale_reason(self.spec, times[r], self.last)
        )


@dataclass(frozen=True)
class HeldTables:
    by_name: Mapping[str, HeldTable] = field(default_factory=dict)

    @property
    def row_columns(self) -> set[str]:
        return {name for table in self.by_name.values() for name in table.row_columns}

    @property
    def warnings(self) -> list[str]:
        return [warning for table in self.by_name.values() for warning in table.warnings]

    def stale(self, batch: Batch) -> list[Fault]:
        return [table.stale(batch) for table in self.by_name.values() if len(table)]

    def lengths(self, batch: Batch) -> np.ndarray:
        """What `joined` will add to each row."""
        lengths = (table.lengths(*table.bounds(batch)) for table in self.by_name.values())
        return sum(lengths, np.zeros(len(batch), np.int64))

    def joined(self, batch: Batch) -> Iterator[Batch]:
        """The rows with their events, a few at a time if they see many."""
        if not self.by_name:
            yield batch
            return
        found = [(table, *table.bounds(batch)) for table in self.by_name.values()]
        before, start = offsets_of(np.sum([table.lengths(*own) for table, *own in found], 0)), 0
        while start < max(len(batch), 1):
            fitting = int(before.searchsorted(before[start] + JOINED_ITEMS, "right")) - 1
            rows = slice(start, start := max(start + 1, fitting))
            columns = dict((some := batch[rows]).columns)
            for table, starts, ends in found:
                columns |= table.lists(starts[rows], ends[rows])
            yield replace(some, columns=columns)


NO_TABLES = HeldTables()
