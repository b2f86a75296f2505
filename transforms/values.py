"""A batch of values on its way through a chain of ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..schemas.lazy import Tensor, tf
from ..schemas.value_type import ValueType

SLACK = 1e-14
"""log1p can differ in its last bit between batch sizes and processors. A value that is this near
to a fitted one, as a share of it, counts as equal."""
BY_ROW = "holds_for_each_row"
"""In the name of an Assert whose condition sums up a bool for each row."""
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Values:
    flat: Tensor
    """A value per row, or per item of the rows' lists: string, int64 or float64. Or a vector."""
    missing: Tensor | None = None
    """Marks the values in `flat` that mean nothing. None if there can be none."""
    splits: tuple[Tensor, ...] = ()
    """For lists, the row splits, outermost first."""
    cardinality: int | None = None
    cardinalities: tuple[int, ...] = ()
    """In a stack, each column's own, if they may differ."""
    padded: bool = False
    other_inputs: tuple[Values, ...] = ()
    """The op's inputs after the first, such as a cross's other columns or the key of `per`."""
    image: ImagePlan | None = None
    first_id: int = 0
    """1 if the ids leave 0 to padding already, as those of a shared vocabulary may."""
    rounded: bool = False
    """Whether its floats were float32 on their way in, so that 0.1 is 0.10000000149."""
    is_bytes: bool = False
    """Whether its strings are of the type bytes, so that they have no other forms."""
    windows: Windows | None = None
    """In place of `splits`, if `flat` has each event once, however many rows see it."""

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """Where each window, or each innermost list, starts and ends in `flat`."""
        if self.windows:
            return self.windows.starts, self.windows.ends
        return self.splits[-1][:-1], self.splits[-1][1:]

    def at_most(self, length: int, keep: str | None) -> Values:
        """With the first or the last items of each window."""
        assert self.windows is not None
        starts, ends = self.bounds
        if keep == "last":
            starts = tf.maximum(starts, ends - length)
        else:
            ends = tf.minimum(ends, starts + length)
        return replace(self, windows=replace(self.windows, starts=starts, ends=ends))

    def as_lists(self) -> Values:
        """With each window's items as its row's list."""
        if self.windows is None:
            return self
        lists = tf.ragged.range(*self.bounds)
        flat, missing = tf.gather(self.flat, lists.values), self.missing
        if self.windows.offsets is not None:
            flat += tf.gather(self.windows.offsets, list_of_each_item(lists.row_splits))
        if missing is not None:
            missing = tf.gather(missing, lists.values)
            missing = missing | (flat == "") if flat.dtype == tf.string else missing
        return replace(self, flat=flat, missing=missing, splits=(lists.row_splits,), windows=None)

    def with_flat(self, flat: Tensor, **changes: Any) -> Values:
        """New values in the same lists: neither missing nor ids unless `changes` say so."""
        return replace(Values(flat, splits=self.splits), **changes)

    def floats(self) -> Tensor:
        return tf.cast(self.flat, tf.float64)

    def tokens(self) -> Tensor:
        """As strings. Ints become decimal digits, as in tf.Transform."""
        return self.flat if self.flat.dtype == tf.string else tf.strings.as_string(self.flat)

    def unless_missing(self, result: Tensor, otherwise: Any) -> Tensor:
        if self.missing is None:
            return result
        missing = self.missing[:, None] if result.shape.rank == 2 else self.missing
        return tf.where(missing, tf.convert_to_tensor(otherwise, result.dtype), result)

    def ragged(self, flat: Tensor | None = None) -> Tensor:
        """The values in their lists; a plain tensor if there are no lists."""
        flat = self.flat if flat is None else flat
        return tf.RaggedTensor.from_nested_row_splits(flat, self.splits, validate=False)

    def keeping(self, mask: Tensor) -> Values:
        """Only the items that `mask` marks, in the same lists."""
        splits = (*self.splits[:-1], tf.gather(running_sums(mask), self.splits[-1]))
        return replace(self, flat=tf.boolean_mask(self.flat, mask), missing=None, splits=splits)

    def finished(self) -> Tensor:
        """As a graph's output: finite float32, int64 or string, and a flat list as sparse."""
        flat = self.flat
        if flat.dtype == tf.float64:
            flat = tf.clip_by_value(self.unless_missing(flat, 0), -_FLOAT32_MAX, _FLOAT32_MAX)
            flat = tf.cast(flat, tf.float32)
        return self.ragged(flat).to_sparse() if len(self.splits) == 1 else self.ragged(flat)


@dataclass(frozen=True)
class Windows:
    """The stretch of the events that each row sees."""

    starts: Tensor | None
    """None until `within` has said how far back to look."""
    ends: Tensor
    first_from: Callable[[int], Tensor]
    """From a window's length to `starts`."""
    offsets: Tensor | None = None
    """For ages, which differ from row to row: what each row adds to its items."""


@dataclass(frozen=True)
class ImagePlan:
    """What is still to be done to encoded images. It runs image by image, to save memory."""

    steps: tuple[Callable[[Tensor], Tensor], ...] = ()
    size: tuple[int, int] | None = None
    scale: Callable[[Tensor], Tensor] | None = None
    """Records hold bytes, so this is applied to floats, later, by `pixels_fn`."""


def sparse_to_ragged(lists: Tensor) -> Tensor:
    """As `RaggedTensor.from_sparse`, without its checks. The indices must be in order."""
    rows, count = lists.indices[:, 0], lists.dense_shape[0]
    return tf.RaggedTensor.from_value_rowids(lists.values, rows, count, validate=False)


def list_of_each_item(splits: Tensor) -> Tensor:
    """As `value_rowids`. That, `tf.repeat` and ragged reductions take lists x the longest list."""
    return tf.searchsorted(splits, tf.range(splits[-1]), "right", tf.int64) - 1


def list_sums(items: Tensor, splits: Tensor) -> Tensor:
    """Of ints, or of a mask."""
    before = tf.gather(running_sums(items), splits)
    return before[1:] - before[:-1]


def running_sums(items: Tensor) -> Tensor:
    return tf.pad(tf.cumsum(tf.cast(items, tf.int64)), [[1, 0]])


def is_missing(flat: Tensor) -> Tensor | None:
    """By the convention of the serving signature: "", NaN or infinity."""
    if flat.dtype == tf.string:
        return tf.equal(flat, "")
    return tf.logical_not(tf.math.is_finite(flat)) if flat.dtype.is_floating else None


def from_raw(raw: Tensor, kind: ValueType) -> Values:
    """From a column as the graph takes it: see `raw.raw_spec`."""
    if kind.base == "image":
        return Values(raw, image=ImagePlan(size=kind.size))
    if kind.of_events:
        values = _events(raw, kind)
    elif kind.depth:
        values = _lists(raw, kind)
    elif isinstance(raw, tf.SparseTensor):
        flat, missing = from_optional(raw, tf.constant)
        values = Values(flat, is_missing(flat) if missing is None else missing)
    else:
        values = Values(raw, is_missing(raw))
    if kind.base == "float":
        return replace(values, flat=values.floats())
    if kind.base == "bool":
        return replace(values, flat=tf.cast(tf.not_equal(values.flat, 0), tf.int64), cardinality=2)
    return values


def from_output(tensor: Tensor, kind: ValueType) -> Values:
    """From an output of the preprocessing_fn."""
    if kind.vector:
        return Values(tf.cast(tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])]), tf.float64))
    if isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.with_row_splits_dtype(tf.int64)
        return from_raw(tensor if kind.depth == 2 else tensor.to_sparse(), kind)
    return from_raw(tf.sparse.reorder(tensor) if kind.depth else tf.reshape(tensor, [-1]), kind)


def from_optional(raw: Tensor, constant: Callable[..., Tensor]) -> tuple[Tensor, Tensor | None]:
    """A value for each row, with "" or NaN for a missing one. For ints, it gives a mask too."""
    shape = tf.maximum(raw.dense_shape, constant((0, 1), tf.int64))

    def dense(values: Tensor, default: Any) -> Tensor:
        column = tf.raw_ops.SparseToDense(
            sparse_indices=raw.indices,
            output_shape=shape,
            sparse_values=values,
            default_value=default,
            validate_indices=False,
        )
        column = tf.squeeze(column, 1)
        column.set_shape([None])
        return column

    if raw.dtype == tf.int64:
        return dense(raw.values, constant(0, tf.int64)), dense(False, True)
    return dense(raw.values, constant("" if raw.dtype == tf.string else math.nan, raw.dtype)), None


def _events(raw: Tensor, kind: ValueType) -> Values:
    """A missing item stays, as its event has other columns."""
    flat, splits = raw.flat_values, (raw.row_splits,)
    if flat.shape.rank == 2:
        return Values(flat[:, 0], flat[:, 1] == 0, splits)
    return Values(flat, is_missing(flat) if kind.optional else None, splits)


def _lists(raw: Tensor, kind: ValueType) -> Values:
    """Drops what a serving request can't tell from padding, so that training drops it too."""
    if kind.depth == 1:
        raw = sparse_to_ragged(raw)
    values = Values(raw.flat_values, splits=tuple(raw.nested_row_splits))
    if (missing := is_missing(values.flat)) is not None:
        values = values.keeping(tf.logical_not(missing))
    if kind.depth == 1:
        return values
    outer, inner = values.splits
    row_ends = tf.gather(tf.gather(inner, outer[1:]), list_of_each_item(outer))
    lists = Values(inner[1:], splits=(outer,)).keeping(inner[:-1] < row_ends)
    return replace(values, splits=(lists.splits[0], tf.pad(lists.flat, [[1, 0]])))


def require(holds: Tensor, problem: str, tensor: Tensor, name: str | None = None) -> Tensor:
    """`tensor`, if all of `holds` is true. Otherwise the graph fails, and the row is rejected."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[problem], name=name)
    with tf.control_dependencies([check]):
        return tf.identity(tensor)


def require_by_row(holds: Tensor, splits: Sequence[Tensor], problem: str, tensor: Tensor) -> Tensor:
    """The same, so that an ONNX file can tell the row. `splits` puts `holds` in the rows' lists."""
    for own in reversed(splits):
        holds = list_sums(~holds, own) == 0
    return require(holds, problem, tensor, BY_ROW)
