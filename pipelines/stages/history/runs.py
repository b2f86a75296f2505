"""Tables on their way between tasks, as sorted runs: files that are in the order of one column.

A task writes its runs without knowing who will read them. A later task reads, from each run, just
the blocks that hold its stretch of that column.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ....storage.location import Location

PLACE = "$place"
"""The column of ints that a run is sorted by."""
BLOCK_BYTES = 256 << 10
_BLOCK = np.dtype([(name, np.int64) for name in ("run", "first", "last", "rows", "start", "end")])


@dataclass(frozen=True)
class Runs:
    schema: pa.Schema | None
    files: list[Location]
    blocks: np.ndarray
    """For each: its file, its first and last place, its rows, and its bytes in the file."""

    @classmethod
    def written(
        cls, file: Location, places: np.ndarray, order: np.ndarray, columns: Mapping[str, pa.Array]
    ) -> Self:
        """One run, of the rows in this `order`, which sorts their places."""
        places, indexes = places[order], pa.array(order)
        arrays = {name: array.take(indexes) for name, array in columns.items()}
        table = pa.record_batch({PLACE: places} | arrays)
        size, blocks, end = max(1, BLOCK_BYTES * len(table) // max(table.nbytes, 1)), [], 0
        with file.create() as stream:
            for first in range(0, len(table), size):
                stream.write(data := (block := table.slice(first, size)).serialize())
                start, end = end, end + len(data)
                last = first + len(block) - 1
                blocks.append((0, places[first], places[last], len(block), start, end))
        return cls(table.schema, [file], np.array(blocks, _BLOCK))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        schema, files, blocks = None, list[Location](), [np.empty(0, _BLOCK)]
        for part in parts:
            blocks.append(own := part.blocks.copy())
            own["run"] += len(files)
            schema, files = schema or part.schema, [*files, *part.files]
        return cls(schema, files, np.concatenate(blocks))

    def blocks_in(self, low: int, high: int) -> np.ndarray:
        return self.blocks[(self.blocks["last"] >= low) & (self.blocks["first"] < high)]

    def read(self, low: int, high: int) -> pa.RecordBatch | None:
        """The rows from one place up to another, run by run. None if there are none."""
        batches = [batch for batch in self._batches(low, high) if len(batch)]
        return pa.concat_batches(batches) if batches else None

    def _batches(self, low: int, high: int) -> Iterator[pa.RecordBatch]:
        blocks = self.blocks_in(low, high)
        for own in (
            np.split(blocks, np.flatnonzero(np.diff(blocks["run"])) + 1) if len(blocks) else ()
        ):
            data = self.files[own["run"][0]].read(int(own["start"][0]), int(own["end"][-1]))
            for block, message in zip(own, pa.ipc.MessageReader.open_stream(data), strict=True):
                batch = pa.ipc.read_record_batch(message, self.schema)
                if block["first"] < low or block["last"] >= high:
                    start, end = batch[PLACE].to_numpy().searchsorted([low, high])
                    batch = batch[start:end]
                yield batch
