"""Picks the raw rows that `verify` replays: their cells as written, and the values read."""

import io
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....columns.coerce import as_written
from ....runtime.batch import Batch
from ....schemas.job import RowSettings
from ....schemas.manifest import SAMPLE_FOLD, SAMPLE_RECORD, SAMPLE_SHARD, SAMPLE_VALUE

_ID = "$id"
_MOST_TASKS = 16
_MOST_BYTES = 16 << 20


class Sampler:
    """One task's share: rows with missing values first, then rows spread over each batch."""

    def __init__(self, settings: RowSettings, rows: int, task: int, tasks: int) -> None:
        self._schema, self._has_folds = settings.schema, settings.has_folds
        sampling = min(tasks, _MOST_TASKS, rows)
        takes_part = sampling and task * sampling // tasks != (task - 1) * sampling // tasks
        self._task = task
        self._rows = rows // sampling if takes_part else 0
        self._bytes = _MOST_BYTES // max(sampling, 1)
        self._taken: Counter[str | None] = Counter()
        self.picked: list[pa.RecordBatch] = []

    def pick(self, batch: Batch) -> dict[int, str]:
        """The ids of the rows that it takes. It leaves half of its room for later batches."""
        room = self._rows - self._taken.total()
        size = sum(self._bytes_of(*column) for column in batch.columns.items()) if room else 0
        size = size // len(batch) + 1
        count = min(
            -(-room // 2), len(batch), max(self._bytes // size // 2, not self._taken[batch.split])
        )
        if count <= 0:
            return {}
        gaps = [pc.index(a.is_null(), True).as_py() for a in batch.columns.values() if a.null_count]
        spread = np.linspace(0, len(batch) - 1, count).astype(int).tolist()
        rows = sorted(list(dict.fromkeys(gaps + spread))[:count])
        ids = {row: f"{self._task}-{self._taken.total() + n}" for n, row in enumerate(rows)}
        columns = self._columns(batch[np.array(rows)])
        self.picked.append(pa.record_batch(columns | {_ID: list(ids.values())}))
        self._taken[batch.split] += len(rows)
        self._bytes -= size * len(rows)
        return ids

    def _bytes_of(self, name: str, values: pa.Array) -> int:
        return values.nbytes * (1 if self._schema[name].base == "image" else 2)

    def _columns(self, batch: Batch) -> dict[str, pa.Array]:
        """An image's cell may be a path, so only its bytes are kept."""
        columns, cells = dict(batch.columns), batch.cells(batch.rows)
        for name, kind in self._schema.items():
            if kind.base != "image":
                columns[SAMPLE_VALUE + name] = columns[name]
                columns[name] = as_written(cells[name], kind)
        if self._has_folds:
            hashes = batch.fold_hashes
            columns[SAMPLE_FOLD] = pa.array(np.full(len(batch), -1) if hashes is None else hashes)
        return columns


def sample_file(batches: list[pa.RecordBatch], places: Mapping[str, tuple[str, int]]) -> bytes:
    """As Parquet, with each row's shard and its record's position there in place of its id.

    A row that was rejected after it was picked has no place, and is left out.
    """
    table, file = pa.Table.from_batches(batches), io.BytesIO()
    table = table.filter(pc.is_in(table[_ID], pa.array(list(places))))
    paths, records = zip(*(places[name] for name in table[_ID].to_pylist()), strict=True)
    table = table.drop_columns(_ID).append_column(SAMPLE_SHARD, [paths])
    pq.write_table(table.append_column(SAMPLE_RECORD, [records]), file)
    return file.getvalue()
