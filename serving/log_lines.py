"""Answered rows as lines of the log. Sent as a request, a line gives the same features."""

import base64
import datetime
import json
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import is_list, list_parts, nested_lists
from ..columns.floats import as_float64
from ..runtime.batch import Batch
from ..runtime.description import Description
from ..runtime.export.sizes import Call
from ..runtime.history.held import HeldTables
from ..runtime.history.recency import as_time
from ..schemas.manifest import EventSpec
from .answers import as_text, values_in
from .request_log import Entry, log_fields

_ROWS_AT_ONCE = 256
_ARRAY_BYTES = 1000
"""What an array takes beside its values."""


def log_entry(
    about: Description,
    version: str,
    batch: Batch,
    tables: HeldTables,
    calls: list[Call],
    marked: np.ndarray,
) -> Entry:
    """Of the marked rows of a request. All but picking them is left to the log's thread."""
    batch, now = batch[marked], time.time()
    calls = [
        (rows[own], {key: array[own] for key, array in outputs.items()})
        for rows, outputs in calls
        if (own := marked[rows]).any()
    ]

    def lines() -> Iterator[bytes]:
        fields = log_fields([*about.columns, *about.events])
        at = datetime.datetime.fromtimestamp(now, datetime.UTC).isoformat("T", "milliseconds")
        shared = {fields.model_version: version, fields.request_time: at.replace("+00:00", "Z")}
        places = {row: (own, n) for rows, own in calls for n, row in enumerate(rows.tolist())}
        for some in (few for part in tables.joined(batch) for few in part.slices(_ROWS_AT_ONCE)):
            for number, row in zip(some.rows.tolist(), _rows(some, about), strict=True):
                line = row | {fields.prediction: _prediction(*places[number])} | shared
                yield f"{_dumps(line)}\n".encode()

    sizes = [column.get_total_buffer_size() for column in batch.columns.values()]
    sizes += [8 * values_in(array) for _, outputs in calls for array in outputs.values()]
    return Entry(lines, len(batch), sum(sizes) + _ARRAY_BYTES * len(sizes))


def _rows(batch: Batch, about: Description) -> Iterator[dict[str, Any]]:
    kinds = {name: about.columns[name].kind for name in (*about.keys, *about.inputs)}
    columns = {n: _values(batch.columns[n], k.base) for n, k in kinds.items() if not k.of_events}
    columns |= {name: _events(batch, table) for name, table in about.events.items()}
    # A null there would say that the row has no history.
    picking = {name for table in about.events.values() for name in table.row_key}
    return _objects(columns, picking.difference(about.inputs))


def _events(batch: Batch, table: EventSpec) -> list[Any]:
    columns = {}
    for name, kind in table.inputs.items():
        offsets, items = list_parts(batch.columns[table.input_name(name)])
        columns[name] = _values(items, kind.base)
    return nested_lists(list(_objects(columns, table.may_lack)), [offsets])


def _objects(columns: dict[str, list[Any]], never_null: set[str]) -> Iterator[dict[str, Any]]:
    for values in zip(*columns.values(), strict=True):
        pairs = zip(columns, values, strict=True)
        yield {name: x for name, x in pairs if x is not None or name not in never_null}


def _values(array: pa.Array, base: str) -> list[Any]:
    if is_list(array.type):
        offsets, items = list_parts(array)
        return nested_lists(_values(items, base), [offsets])
    if array.type == pa.float32():
        return _finite(as_float64(array.to_numpy(zero_copy_only=False)))
    spell = _SPELLED.get(base)
    return [spell(x) if spell and x is not None else x for x in array.to_pylist()]


def _prediction(outputs: dict[str, np.ndarray], row: int) -> Any:
    """As in the answer to `instances`."""
    values = {key: _finite(array[row, ...]) for key, array in outputs.items()}
    return values if len(values) > 1 else values.popitem()[1]


def _finite(array: np.ndarray) -> Any:
    """With null for NaN and infinity, which strict JSON lacks."""
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        array = np.where(is_finite, array.astype(object), None)  # type: ignore[call-overload]
    return array.tolist()


def _b64(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}


_SPELLED: dict[str, Any] = {"timestamp": as_time, "bool": bool, "bytes": _b64, "image": _b64}
_dumps = json.JSONEncoder(default=as_text).encode
"""In ASCII, since some readers also end a line at U+2028."""
