"""From a request to all of the graph's raw columns: the rows' own, and those of their events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ...columns.times.epochs import EARLIEST, LATEST
from ...runtime.description import EXAMPLES, TEXT, TYPED, Description
from ...runtime.requests import COUNT_SUFFIX, MISSING_SUFFIX
from ...schemas.manifest import ColumnSpec, EventSpec
from ...transforms.raw import has_pairs, narrowed, raw_dtype
from ...transforms.values import list_sums, running_sums
from . import inputs
from .inputs import Columns, Read, is_blank, read_typed, refusing
from .text_inputs import from_text, read_text

_MISSING = "an event has no value, and the column is not optional"
_NO_TIME = "an event has no time"


def from_request(signature: str, request: Any, about: Description) -> dict[str, Any]:
    """It fails where a reader would reject a row or an event."""
    of_rows: Any = {TYPED: inputs.from_typed, TEXT: from_text, EXAMPLES: inputs.from_examples}
    raw = of_rows[signature](request, _row_columns(about))
    for table in about.events.values():
        events = _Events(table, about.columns, read_text if signature == TEXT else read_typed)
        raw |= (events.from_examples if signature == EXAMPLES else events.from_padded)(request)
    return raw


def with_faults(
    request: Mapping[str, tf.Tensor], about: Description
) -> tuple[dict[str, Any], list[tf.Tensor]]:
    """As serving_default reads it, but where that would fail, this gives masks of the rows."""
    raw, faults = inputs.with_faults(request, _row_columns(about))
    for table in about.events.values():
        raw |= _Events(table, about.columns, read_typed, faults).from_padded(request)
    for name in dict.fromkeys(table.row_time for table in about.events.values()):
        # A wrong time could wrap around, and its window would then fail the good rows too.
        is_dense = isinstance(at := raw[name], tf.Tensor)
        clipped = tf.clip_by_value(at if is_dense else at.values, EARLIEST, LATEST)
        raw[name] = clipped if is_dense else at.with_values(clipped)
    return raw, faults


def _row_columns(about: Description) -> Columns:
    return {name: c for name, c in about.input_columns.items() if not c.kind.of_events}


@dataclass(frozen=True)
class _Events:
    """Reads those of one table."""

    table: EventSpec
    columns: Columns
    reader: Callable[[tf.Tensor, ColumnSpec], Read]
    faults: list[tf.Tensor] | None = None
    """If given, it gets a mask of the rows for each check, and no check fails the request."""

    def from_padded(self, request: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        """Each column is [rows, events]. A row's events end with its last time."""
        time = self.table.input_name(self.table.time)
        cells = {name: request[self.columns[name].serving_name] for name in self.table.input_schema}
        rows = tf.shape(request[self.columns[self.table.row_time].serving_name])[0]
        wanted = tf.stack([rows, tf.shape(cells[time])[1]])
        for name, own in cells.items():
            sizes = tf.broadcast_to(tf.shape(own), [rows, 2])
            cause = f"it must be [rows, events], with the same sizes as {time}, and has the size"
            cells[name] = self._checked(name, sizes != wanted, sizes, cause, own)
        is_event = ~inputs.is_padding(cells[time])
        places, splits = tf.where(is_event), running_sums(tf.math.count_nonzero(is_event, 1))
        raw = {}
        for name, own in cells.items():
            if name != time:
                cause = f"{_NO_TIME} in {time}, and has the value"
                own = self._checked(name, ~(is_event | is_blank(own)), own, cause, own)
            raw[name] = self._column(name, tf.gather_nd(own, places), splits)
        return raw

    def from_examples(self, examples: tf.Tensor) -> dict[str, Any]:
        """The count is required, so that forgotten events are not taken for an empty history."""
        schema, count = self.table.input_schema, self.table.name + COUNT_SUFFIX
        specs = {name: tf.io.VarLenFeature(raw_dtype(k)) for name, k in narrowed(schema).items()}
        specs |= {
            name + MISSING_SUFFIX: tf.io.VarLenFeature(tf.int64)
            for name, kind in schema.items()
            if has_pairs(kind)
        }
        parsed = tf.io.parse_example(examples, specs | {count: tf.io.FixedLenFeature([], tf.int64)})
        counts = parsed[count]
        splits, raw = running_sums(counts), {}
        for name, kind in schema.items():
            lists, absent = parsed[name], None
            lengths = tf.math.bincount(lists.indices[:, 0], minlength=lists.dense_shape[0])
            cause = f"it needs as many values as {count} says, and got"
            is_off = tf.cast(lengths, tf.int64) != counts
            lists = lists.with_values(self._checked(name, is_off, lengths, cause, lists.values))
            cells = (inputs.as_float64(examples, name, lists) if kind.wide else lists).values
            if has_pairs(kind):
                marks = parsed[key := name + MISSING_SUFFIX]
                rows, places = marks.indices[:, 0], marks.values
                is_off = (places < 0) | (places >= tf.gather(counts, rows))
                cause = "it takes positions among the events of its row, from 0, and got"
                places = self._checked(key, is_off, places, cause, places) + tf.gather(splits, rows)
                size = tf.size(cells, tf.int64)
                absent = tf.math.unsorted_segment_sum(tf.ones_like(places), places, size) > 0
            raw[name] = self._column(name, cells, splits, absent)
        return raw

    def _column(
        self, name: str, cells: tf.Tensor, splits: tf.Tensor, absent: tf.Tensor | None = None
    ) -> Any:
        """From a cell for each event: see `raw.raw_spec`."""
        kind = self.columns[name].kind
        read = self.reader(cells, replace(self.columns[name], type=str(kind.item)))
        values, missing = read.values, read.missing if absent is None else read.missing | absent
        if read.wrong is not None:
            is_wrong = read.wrong & ~missing
            values = self._checked(name, is_wrong, cells, read.why_wrong, values, splits)
        if not kind.optional:
            cause = _NO_TIME if name == self.table.input_name(self.table.time) else _MISSING
            values = self._checked(name, missing, cells, cause, values, splits)
        # In a column that can have none, a NaN would upset the sorting of other rows' events.
        blank = "" if kind.is_text else np.nan if kind.optional and kind.base == "float" else 0
        values = tf.where(missing, tf.constant(blank, values.dtype), values)
        if has_pairs(kind):
            values = tf.stack([values, tf.cast(~missing, tf.int64)], 1)
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)

    def _checked(
        self,
        name: str,
        bad: tf.Tensor,
        cells: tf.Tensor,
        cause: str,
        result: tf.Tensor,
        splits: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`bad` marks `cells`, which are [rows, n] or else a value for each event."""
        if self.faults is None:
            return refusing(bad[None], cells[None], [name], cause, result)
        self.faults.append(tf.reduce_any(bad, 1) if splits is None else list_sums(bad, splits) > 0)
        return result
