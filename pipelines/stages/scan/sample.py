"""Picks the raw rows that `verify` replays: their cells as written, and the values read.

A column that is only hashed gets made-up values, and the sample holds the features of those.
"""

import io
import math
import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....columns.arrays import is_binary, is_list, list_parts, parents_of, plain, to_bool_array
from ....columns.coerce import as_written, coerce
from ....columns.tfrecord import serialized_examples
from ....runtime.batch import Batch
from ....runtime.checks.conditions import failing_rows
from ....runtime.featurizer import Featurizer
from ....runtime.ledger import Ledger
from ....runtime.requests import ROUNDED_FROM, rounded_rows
from ....schemas.job import RowSettings
from ....schemas.manifest import (
    SAMPLE_FOLD,
    SAMPLE_MADE_UP,
    SAMPLE_RECORD,
    SAMPLE_SHARD,
    SAMPLE_VALUE,
)
from ....schemas.spelling import Spelling
from ....schemas.value_type import ValueType
from ..parsed import ParsedBatch

SAMPLE_ID = "$id"
_OPTIONAL_INT = ValueType("int", True)
_MOST_TASKS = 16
_MOST_BYTES = 16 << 20


class Sampler:
    """One task's share: rows with missing values first, then rows spread over each batch."""

    def __init__(self, settings: RowSettings, rows: int, task: int, tasks: int) -> None:
        self._schema = settings.schema
        self._has_folds = settings.has_folds
        self._settings = settings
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
        columns = self._columns(batch[np.array(rows)], list(ids.values()))
        self.picked.append(pa.record_batch(columns | {SAMPLE_ID: list(ids.values())}))
        self._taken[batch.split] += len(rows)
        self._bytes -= size * len(rows)
        return ids

    def _bytes_of(self, name: str, values: pa.Array) -> int:
        return values.nbytes * (1 if self._schema[name].base == "image" else 2)

    def _columns(self, batch: Batch, ids: Sequence[str]) -> dict[str, pa.Array]:
        """An image's cell may be a path, so only its bytes are kept."""
        columns, cells = with_made_up(batch, ids, self._settings), batch.cells(batch.rows)
        for name, kind in self._schema.items():
            if kind.base != "image":
                columns[SAMPLE_VALUE + name] = values = columns[name]
                is_hashed = name in self._settings.hashed
                columns[name] = as_written(values if is_hashed else cells[name], kind)
        if self._has_folds:
            hashes = batch.fold_hashes
            columns[SAMPLE_FOLD] = pa.array(np.full(len(batch), -1) if hashes is None else hashes)
        return columns


def with_made_up(batch: Batch, ids: Sequence[str], settings: RowSettings) -> dict[str, pa.Array]:
    """Its columns. Where a rejecting check refuses a made-up value, the check suggests another."""
    hashed, schema = settings.hashed, settings.schema
    columns = {n: made_up(a, ids) if n in hashed else plain(a) for n, a in batch.columns.items()}
    checks = [check for check in settings.checks if check.rejects and check.can_read(columns)]
    for name in (n for n in columns if n in hashed and n in schema and not schema[n].depth):
        own = [check for check in checks if name in check.columns]
        for value in (value for check in own for value in check.likely_values(schema[name])):
            if (bad := np.any([failing_rows(c, columns, schema) for c in own], 0)).any():
                bad &= to_bool_array(columns[name].is_valid())
                columns[name] = pc.if_else(bad, pa.scalar(value, columns[name].type), columns[name])
    return columns


def made_up(values: pa.Array, ids: Sequence[str]) -> pa.Array:
    """In place of a hashed column's values in these rows.

    What is missing stays so, and so does what an ONNX file can't take, as `export` must refuse it.
    """
    numbers = np.array([zlib.crc32(name.encode()) for name in ids], np.int64)

    def replaced(array: pa.Array, numbers: np.ndarray) -> pa.Array:
        if is_list(array.type):
            offsets, items = list_parts(array)
            rows = parents_of(offsets)
            numbers = numbers[rows] + np.arange(len(items)) - offsets[rows]
            return pa.LargeListArray.from_arrays(offsets, replaced(items, numbers))
        if pa.types.is_integer(array.type):
            new = pa.array(numbers % 10**9 + ROUNDED_FROM * rounded_rows(array, _OPTIONAL_INT))
        else:  # a number stays one, as the graph may parse it
            words = pa.array([f"Madé-Up {number}" for number in numbers.tolist()], pa.string())
            is_number = pc.match_substring_regex(array, r"^[-+ .\d]+$")
            new = pc.if_else(is_number, pa.array(numbers % 10**9).cast(pa.string()), words)
        return _in_place_of(array, new)

    return replaced(plain(values), numbers)


def made_up_events(values: pa.Array, ids: Sequence[str]) -> pa.Array:
    """Likewise for events. Within a row, equal values stay equal, and all keep their order.

    So tied events stay in their order, and the features of other columns stay those of the record.
    """
    offsets, items = list_parts(values)
    rows, ranks = parents_of(offsets), pc.rank(items, tiebreaker="dense").to_numpy().astype(int)
    pairs, ranks = np.unique(rows * (len(items) + 1) + ranks, return_inverse=True)
    firsts = np.array([10**8 + zlib.crc32(name.encode()) % 10**8 for name in ids], np.int64)
    numbers = firsts[rows] + ranks - pairs.searchsorted(rows * (len(items) + 1))
    if pa.types.is_integer(items.type):
        signs = np.sign(items.fill_null(0).to_numpy())
        new = pa.array(numbers + ROUNDED_FROM * 2 * signs * rounded_rows(items, _OPTIONAL_INT))
    else:
        new = pc.binary_join_element_wise("Madé-Up ", pa.array(numbers).cast(pa.string()), "")
    return pa.LargeListArray.from_arrays(offsets, _in_place_of(items, new))


def _in_place_of(array: pa.Array, new: pa.Array) -> pa.Array:
    if is_binary(array.type):
        is_not_text = coerce(array, ValueType("string"), Spelling())[1]
        new = pc.binary_join_element_wise(
            new.cast(pa.binary()), pc.if_else(is_not_text, b"\xff", b""), b""
        )
    return pc.if_else(array.is_valid(), new.cast(array.type), None)


def made_up_records(
    rows: ParsedBatch, settings: RowSettings, names: Collection[str], featurizer: Featurizer
) -> dict[str, bytes]:
    """For rows of the sample, by their ids: these features of the made-up values, as a record."""
    ids = list(rows.sampled().values())
    if not names:
        return dict.fromkeys(ids, b"")
    columns = with_made_up(rows, ids, settings)
    records: dict[str, bytes] = {}
    # A row that a function fails on gets no record, and so no place in the sample.
    unsaid = replace(
        rows, columns=columns, origin=lambda _: ("", 0), cells=lambda _: {}, settings=None
    )
    for good, computed in featurizer.featurized(
        unsaid, names, Ledger(most_graph_failures=math.inf)
    ):
        fields = {k: f for name in names for k, f in computed.fields(name, 0, len(good)).items()}
        records |= zip(good.sampled().values(), serialized_examples(fields, len(good)), strict=True)
    return records


def sample_file(
    batches: list[pa.RecordBatch],
    places: Mapping[str, tuple[str, int]],
    records: Mapping[str, bytes],
) -> bytes:
    """As Parquet, with each row's shard and its record's position there in place of its id.

    A row that was rejected after it was picked has no place, and is left out. `records` are those
    of the made-up values.
    """
    table, file = pa.Table.from_batches(batches), io.BytesIO()
    table = table.filter(pc.is_in(table[SAMPLE_ID], pa.array(list(places))))
    ids = table[SAMPLE_ID].to_pylist()
    paths, positions = zip(*(places[name] for name in ids), strict=True)
    table = table.drop_columns(SAMPLE_ID).append_column(SAMPLE_SHARD, [paths])
    if records:
        table = table.append_column(SAMPLE_MADE_UP, [[records[name] for name in ids]])
    pq.write_table(table.append_column(SAMPLE_RECORD, [positions]), file)
    return file.getvalue()
