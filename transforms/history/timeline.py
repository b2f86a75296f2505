"""A table's events in order, and which of them each row may see.

Events come in groups, each of one key. In a request, each row has a group of its own. In a run,
all rows of a key share one, and ROW_GROUPS says which.
"""

import functools
import operator
from collections.abc import Mapping
from dataclasses import replace

from ...columns.times.epochs import EARLIEST, LATEST
from ...schemas.graph import SECONDS_AGO
from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import EventSpec
from ...schemas.value_type import ValueType
from ..expressions import TensorEvaluator
from ..values import Values, Windows, from_raw, list_of_each_item
from .ordering import likely_order_of, order_of, sort_keys

ROW_GROUPS = "$groups"
TIME_BITS = (LATEST - EARLIEST).bit_length()
"""A *moment* is one int for a group and a time: the group, and then so many bits of the time."""


class Timeline:
    def __init__(self, table: EventSpec, raw: Mapping[str, Tensor]) -> None:
        self._table = table
        self._columns = {
            name: from_raw(raw[table.input_name(name)], kind) for name, kind in table.inputs.items()
        }
        times, at = self._columns[table.time], from_raw(raw[table.row_time], ValueType("timestamp"))
        moments = (list_of_each_item(times.splits[0]) * 2**TIME_BITS) + _since_earliest(times.flat)
        if table.where:
            passing = tf.where(self._passes())[:, 0]
            order = tf.gather(passing, likely_order_of(tf.gather(moments, passing)))
        else:
            order = likely_order_of(moments)
        self._moments = tf.gather(moments, order)
        self._order = self._with_ties_broken(order) if set(table.used) - {table.time} else order

        groups = raw[ROW_GROUPS] if ROW_GROUPS in raw else tf.range(tf.size(at.flat, tf.int64))
        self._row_times = at.unless_missing(at.flat, EARLIEST)  # which has no past
        # A cached method would make a cycle, which keeps the tensors until the next collection.
        past = self._moments, groups * 2**TIME_BITS, self._row_times - table.delay
        self._first_from = functools.cache(functools.partial(_first_from, *past))
        self._ends = self._first_from(0)

    def column(self, name: str) -> Values:
        """For each row, all of its past."""
        is_age = name == SECONDS_AGO
        x = self._columns[self._table.time if is_age else name]
        flat = tf.gather(x.flat, self._order)
        return Values(
            -flat if is_age else flat,
            None if x.missing is None else tf.gather(x.missing, self._order),
            cardinality=x.cardinality,
            windows=Windows(
                None, self._ends, self._first_from, self._row_times if is_age else None
            ),
        )

    def has_none_within(self, seconds: int) -> Tensor:
        return self._first_from(seconds) == self._ends

    def _passes(self) -> Tensor:
        """As in a reader, a column that is not there rules no event out."""
        table, passes = self._table, []
        for condition in table.conditions:
            inputs = {name: replace(self._columns[name], splits=()) for name in condition.columns}
            holds = TensorEvaluator(list(inputs.values())).result(condition.tree)[0] != 0
            absent = (inputs[name].missing for name in inputs if name in table.may_lack)
            passes.append(functools.reduce(operator.or_, absent, holds))
        return functools.reduce(operator.and_, passes)

    def _with_ties_broken(self, order: Tensor) -> Tensor:
        """Events at one time go by their values, so that the order they came in is lost."""
        is_as_next = self._moments[:-1] == self._moments[1:]
        tied = tf.where(tf.pad(is_as_next, [[0, 1]]) | tf.pad(is_as_next, [[1, 0]]))
        events, moments = tf.gather(order, tied[:, 0]), tf.gather(self._moments, tied[:, 0])
        for name in (name for name in reversed(self._table.used) if name != self._table.time):
            by_value = order_of(sort_keys(self._columns[name], events))
            events, moments = tf.gather(events, by_value), tf.gather(moments, by_value)
        return tf.tensor_scatter_nd_update(order, tied, tf.gather(events, order_of(moments)))


def _first_from(events: Tensor, groups: Tensor, ends: Tensor, seconds: int) -> Tensor:
    """For each row, its first event that is at most so long before the end of its past."""
    return tf.searchsorted(events, groups + _since_earliest(ends - seconds), "left", tf.int64)


def _since_earliest(times: Tensor) -> Tensor:
    return tf.minimum(tf.maximum(times, EARLIEST), LATEST) - EARLIEST
