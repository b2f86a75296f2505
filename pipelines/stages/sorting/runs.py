"""Tables on their way between tasks, as sorted runs: files that are in the order of one column.

A task writes its runs without knowing who will read them. A later task reads, from each run, just
the blocks that hold its stretch of that column.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import offsets_of
from ....storage.location import Location
from ..stage import Artifact

PLACE = "$place"
"""The column of ints that a run is sorted by."""
END = np.iinfo(np.int64).max
BLOCK_BYTES = 256 << 10
_LEAST_BLOCKS = 16
"""Their first places tell how a run's rows are spread."""
_BLOCK = np.dtype([(name, np.int64) for name in ("run", "first", "last", "rows", "start", "end")])


@dataclass(frozen=True)
class Runs:
    schema: pa.Schema | None
    files: list[tuple[Location, pa.Schema]]
    """Each has its ints in the narrowest type that holds them, as writing is most of the cost."""
    blocks: np.ndarray
    """For each: its file, its first and last place, its rows, and its bytes in the file."""

    @classmethod
    def written(
        cls, file: Location, places: np.ndarray, order: np.ndarray, columns: Mapping[str, pa.Array]
    ) -> Self:
        """One run, of the rows in this `order`, which sorts their places."""
        places, indexes = places[order], pa.array(order)
        arrays = {name: _narrowed(array).take(indexes) for name, array in columns.items()}
        table = pa.record_batch({PLACE: places} | arrays)
        size = max(1, len(table) // max(_LEAST_BLOCKS, table.nbytes // BLOCK_BYTES))
        blocks, end = [], 0
        with file.create() as stream:
            for first in range(0, len(table), size):
                stream.write(data := (block := table.slice(first, size)).serialize())
                start, end = end, end + len(data)
                last = first + len(block) - 1
                blocks.append((0, places[first], places[last], len(block), start, end))
        schema = pa.schema({PLACE: pa.int64()} | {n: array.type for n, array in columns.items()})
        return cls(schema, [(file, table.schema)], np.array(blocks, _BLOCK))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        schema, files, blocks = None, list[tuple[Location, pa.Schema]](), [np.empty(0, _BLOCK)]
        for part in parts:
            blocks.append(own := part.blocks.copy())
            own["run"] += len(files)
            schema = schema or part.schema
            files += part.files
        return cls(schema, files, np.concatenate(blocks))

    def only(self, runs: range) -> Self:
        start, end = self.blocks["run"].searchsorted([runs.start, runs.stop])
        return replace(self, blocks=self.blocks[start:end])

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some places in order; and about how many rows come before each, and in all."""
        order = np.argsort(self.blocks["first"], kind="stable")
        return self.blocks["first"][order], offsets_of(self.blocks["rows"][order])

    def blocks_in(self, low: int, high: int) -> np.ndarray:
        return self.blocks[(self.blocks["last"] >= low) & (self.blocks["first"] < high)]

    def read(self, low: int, high: int) -> pa.RecordBatch | None:
        """The rows from one place up to another, run by run. None if there are none."""
        found = (batch for batch in self._batches(low, high) if len(batch))
        alike = itertools.groupby(found, lambda batch: batch.schema)
        batches = [pa.concat_batches(list(own)).cast(self.schema) for _, own in alike]
        return pa.concat_batches(batches) if batches[1:] else next(iter(batches), None)

    def _batches(self, low: int, high: int) -> Iterator[pa.RecordBatch]:
        blocks = self.blocks_in(low, high)
        for own in np.split(blocks, np.flatnonzero(np.diff(blocks["run"], prepend=-1)))[1:]:
            file, schema = self.files[own["run"][0]]
            data = file.read(int(own["start"][0]), int(own["end"][-1]))
            for block, message in zip(own, pa.ipc.MessageReader.open_stream(data), strict=True):
                batch = pa.ipc.read_record_batch(message, schema)
                if block["first"] < low or block["last"] >= high:
                    start, end = batch[PLACE].to_numpy().searchsorted([low, high])
                    batch = batch[start:end]
                yield batch


@dataclass(frozen=True)
class SortedTables:
    runs: Artifact[dict[Any, Runs]]
    """By table."""
    folder: Location


def _narrowed(array: pa.Array) -> pa.Array:
    if array.type != pa.int64() or array.null_count == len(array):
        return array
    low, high = (end.as_py() for end in pc.min_max(array).values())
    return array.cast(np.min_scalar_type(min(low, -1 - high, -1)).name, safe=False)
