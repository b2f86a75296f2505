"""Ops that pick a row's past events, and that make one value of a list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...schemas.errors import InvalidSetting
from ...schemas.history.durations import seconds_in
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Extent, Op, WrongInput
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ..fitted import Fitted
from ..history.reductions import Stretches, as_float_sum
from ..values import Values, require_by_row, running_sums
from .common import DecodedAsIs, needs
from .text import Pad

_FLOAT64_MAX = float(np.finfo(np.float64).max)
_COUNTING, _PICKING = ("count", "distinct"), ("min", "max", "first", "last")
_TOO_LARGE = "a sum of ints is too large for 64 bits; declare the column as float64"


@dataclass(frozen=True)
class Within(DecodedAsIs):
    """A row's events of so long a time before it, oldest first."""

    name = "within"
    shorthand = "duration"
    takes_windows = True

    duration: str = option(doc="Seconds, or a number with s, m, h or d.")
    last: int | None = option(None, "Keeps only so many of the latest events.", minimum=1)

    def __post_init__(self) -> None:
        if not seconds_in(self.duration, "duration"):
            raise InvalidSetting("a window of no length holds no event. Give more.", "duration")

    def result(self, given: ValueType) -> ValueType:
        if not given.of_events:
            fix = "Declare a table in `events`, and put it first after `from: TABLE.COLUMN`."
            raise WrongInput("a column of events", fix)
        return replace(given, of_events=False)

    def event_window(self) -> tuple[int, int | None]:
        return seconds_in(self.duration), self.last

    def ahead_of(self, later: Sequence[Op]) -> Op:
        """If nothing is fitted on the events that `pad` drops, no op need run on them."""
        for op in later:
            if isinstance(op, Pad) and op.length and op.keep == "last":
                return replace(self, last=min(op.length, self.last or op.length))
            if not op.works_by_item or op.summary() is not None:
                break
        return self

    def apply(self, x: Values, fitted: Fitted) -> Values:
        assert x.windows is not None
        starts = x.windows.first_from(self.event_window()[0])
        x = replace(x, windows=replace(x.windows, starts=starts))
        return x.at_most(self.last, "last") if self.last else x


@dataclass(frozen=True)
class Item(DecodedAsIs):
    """The item at one position of a list. It is missing if the list is shorter."""

    name = "item"
    shorthand = "position"

    position: int = option(doc="0 for the first.", minimum=0, maximum=1 << 31)

    def result(self, given: ValueType) -> ValueType:
        needs.flat_list(given)
        return replace(given, depth=0).with_base(given.base, optional=True, ids=given.ids)

    def why_optional(self) -> str:
        return f"a short list has no item {self.position}"

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(ids=inputs[0].ids)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        starts, ends = x.bounds
        starts = tf.minimum(starts + self.position, ends)
        missing = starts == ends
        if x.missing is not None:
            missing |= Stretches(tf.cast(x.missing, tf.int64), starts, ends).first() > 0
        item = Stretches(x.flat, starts, ends).first()
        return Values(item, missing, cardinality=x.cardinality, first_id=x.first_id)


@dataclass(frozen=True)
class Reduce(DecodedAsIs):
    """One value of a list, without its missing items."""

    name = "reduce"
    shorthand = "to"
    takes_windows = True

    to: Literal["count", "sum", "mean", "min", "max", "std", "first", "last", "distinct"]

    @property
    def replaces_values(self) -> bool:  # type: ignore[override]
        return self.to not in _PICKING

    def only_counts(self) -> bool:
        return self.to in _COUNTING

    def result(self, given: ValueType) -> ValueType:
        if not given.depth:
            fix = "Put `within` before it for events, or split or tokenize for text."
            raise WrongInput("a list", fix)
        given = replace(given, depth=given.depth - 1)
        if self.to in _COUNTING:
            return given.with_base("int")
        if self.to not in ("first", "last") and not given.is_number:
            raise WrongInput("numbers", "For text, reduce to count, distinct, first or last.")
        if self.to in _PICKING:
            return given.with_base(given.base, optional=True, ids=given.ids)
        if self.to == "sum":
            return given.with_base("int" if given.is_integer else "float")
        return given.with_base("float", optional=True)

    def why_optional(self) -> str | None:
        has_one = self.to in (*_COUNTING, "sum")
        return None if has_one else f"an empty list has no {self.to}"

    def least_extent(self, inputs: Sequence[Extent]) -> Extent:
        return Extent(ids=inputs[0].ids)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        flat, (starts, ends), gaps = x.flat, x.bounds, x.missing
        if flat.dtype == tf.string:  # strip and replace can leave an empty string
            gaps = flat == "" if gaps is None else gaps | (flat == "")
        if gaps is not None:
            before = running_sums(~gaps)
            starts, ends = tf.gather(before, starts), tf.gather(before, ends)
            flat = tf.boolean_mask(flat, ~gaps)
        lists, outer = Stretches(flat, starts, ends), x.splits[:-1]
        if self.to in _COUNTING:
            return Values(lists.counts if self.to == "count" else lists.distinct(), splits=outer)
        result, is_empty = self._of_items(lists, x), lists.counts == 0
        missing = None if self.to == "sum" else is_empty
        if result.dtype == tf.float64:
            missing = (
                tf.math.is_nan(result) if missing is None else tf.math.is_nan(result) | missing
            )
            result = tf.clip_by_value(result, -_FLOAT64_MAX, _FLOAT64_MAX)
        ids: Any = {"cardinality": x.cardinality, "first_id": x.first_id}
        return Values(result, missing, outer, **(ids if self.to in _PICKING else {}))

    def _of_items(self, lists: Stretches, x: Values) -> Tensor:
        offsets = x.windows and x.windows.offsets
        if self.to == "std":
            return lists.std()
        if self.to in _PICKING:
            if offsets is None:
                return getattr(lists, self.to)()
            oldest = self.to in ("first", "max")  # ages only fall
            return (lists.first() if oldest else lists.last()) + offsets * tf.sign(lists.counts)
        if lists.flat.dtype.is_floating:
            total = lists.float_sum()
        elif offsets is not None or x.cardinality is not None:
            total = lists.int_sum(lists.flat)
            total = total if offsets is None else total + offsets * lists.counts
        else:
            roughly = as_float_sum(lists, exact := lists.int_sum(lists.flat))
            fits = tf.abs(roughly) < 2.0**63
            if self.to == "sum":
                return require_by_row(fits, x.splits[:-1], _TOO_LARGE, exact)
            total = roughly
        if self.to == "sum":
            return total
        return tf.cast(total, tf.float64) / tf.cast(tf.maximum(lists.counts, 1), tf.float64)
