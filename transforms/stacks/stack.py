"""Finds the features that can be stacked, joins their columns, and parts their results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping

from ...schemas.graph import FOLDS, Step, walk
from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import ColumnSpec
from ..fitted import FittedSteps
from ..ops.registry import is_built_in
from ..raw import cleaned
from ..values import from_optional, list_of_each_item, running_sums
from .fitted import StackedFitted
from .parts import ENTRY, EXIT, SPLIT, STACK

LEAST_COLUMNS = 8
"""Fewer gain little, and tf.Transform's own layer needs all of a stack's columns for any one."""


class Stack:
    """Its `raw` and `fitted` stand in for those of the `first` feature's chain."""

    def __init__(
        self,
        name: str,
        features: Mapping[str, Step],
        raw: Mapping[str, Tensor],
        columns: Mapping[str, ColumnSpec],
        fitted: FittedSteps,
    ) -> None:
        self.features = features
        self.first_name, self.first = next(iter(features.items()))
        self._name = name
        constant = functools.cache(tf.constant)  # one node for all columns
        entries = [_entries(raw[last.sources[0]], constant) for last in features.values()]
        sizes = [tf.raw_ops.Size(input=own[0], out_type=tf.int64) for own in entries]
        self._entered = [[size, *own[1:]] for size, own in zip(sizes, entries, strict=True)]
        packed = tf.raw_ops.Pack(values=sizes, name=f"{name}/{ENTRY}")
        # No other node may know how many columns there are, as a copy may have fewer.
        self._sizes = tf.raw_ops.PlaceholderWithDefault(input=packed, shape=[None])
        flat, *missing = (
            tf.raw_ops.ConcatV2(values=own, axis=0, name=f"{name}/{ENTRY}")
            for own in zip(*entries, strict=True)
        )
        self.raw = {self.first.sources[0]: _sparse(flat, missing[0]) if missing else flat}
        self.raw |= cleaned({n: x for n, x in self.raw.items() if n in columns}, columns)
        owners = list_of_each_item(running_sums(self._sizes))
        chains = ([step.fit_key for step in walk([last])] for last in features.values())
        self.fitted = fitted.with_steps(
            {
                keys[0]: StackedFitted(name, [fitted[key] for key in keys], owners)
                for keys in zip(*chains, strict=True)
            }
        )

    def parts(self, result: Tensor) -> dict[str, Tensor]:
        """By feature. Each part has an edge from its own column, which tells what it needs."""
        parts = tf.split(result, self._sizes, num=len(self.features), name=f"{self._name}/{SPLIT}")
        return {
            name: tf.raw_ops.IdentityN(input=[part, *entered], name=f"{self._name}/{EXIT}")[0]
            for name, part, entered in zip(self.features, parts, self._entered, strict=True)
        }


def _entries(raw: Tensor, constant: Callable[..., Tensor]) -> tuple[Tensor, ...]:
    """A value for each row. Only an int needs a mask too, as "" and NaN say what is missing."""
    if not isinstance(raw, tf.SparseTensor):
        return (raw,)
    flat, missing = from_optional(raw, constant)
    return (flat,) if missing is None else (flat, missing)


def _sparse(flat: Tensor, missing: Tensor) -> Tensor:
    """As a request's optional column is made."""
    flat, indices = flat[:, None], tf.where(~missing[:, None])
    return tf.SparseTensor(indices, tf.gather_nd(flat, indices), tf.shape(flat, tf.int64))


def stacks_of(
    features: Mapping[str, Step],
    raw: Mapping[str, Tensor],
    columns: Mapping[str, ColumnSpec],
    fitted: FittedSteps,
) -> Iterator[Stack]:
    """`columns` has those of `raw` that are still to be cleaned."""
    groups: dict[Hashable, dict[str, Step]] = {}
    for name, last in features.items() if len(features) >= LEAST_COLUMNS else ():
        if likeness := _likeness(name, last, columns, fitted):
            # A step's type doesn't tell the floats that the data made float64.
            groups.setdefault((likeness, raw[last.sources[0]].dtype), {})[name] = last
    for number, group in enumerate(groups.values()):
        if len(group) >= LEAST_COLUMNS:
            yield Stack(f"{STACK}_{number}", group, raw, columns, fitted)


def _likeness(
    name: str, last: Step, columns: Mapping[str, ColumnSpec], fitted: FittedSteps
) -> Hashable | None:
    """Equal for features that differ only in their column and in fitted numbers or tokens."""
    source, *steps = walk([last])
    is_plain = not (source.type.depth or source.events or source.stands_for or last.needs_function)
    if not is_plain or source.type.base == "image" or FOLDS in last.sources:
        return None
    column = columns.get(source.sources[0])
    likeness: list[Hashable] = [source.type, column and column.spelling]
    for step in steps:
        op, own = step.op, fitted[step.fit_key]
        if not (op and len(step.fit_inputs) == 1 and is_built_in(type(op)) and op.can_stack(own)):
            return None
        if op.makes_ids == "tokens" and step is not last:  # the next op would need one cardinality
            return None
        likeness += [repr(op), step.feature == name, frozenset(own)]
    return tuple(likeness)
