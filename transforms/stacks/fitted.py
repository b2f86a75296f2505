"""The fitted values of a stack, as an op gets them."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from ...schemas.lazy import Tensor, tf
from ..fitted import Fitted, pairs
from .parts import BY_COLUMN, TABLE, key_prefixes

_DIFFERS = object()
"""In place of a fitted value, so that an op can't take one column's for all."""


class StackedFitted(Fitted):
    """One op's fitted values in all of a stack's columns. `owners` has each value's column."""

    def __init__(self, stack: str, members: Sequence[Fitted], owners: Tensor) -> None:
        first = members[0]
        shared = {k: v if all(m[k] == v for m in members) else _DIFFERS for k, v in first.items()}
        dict.__init__(self, shared)
        self._stack = stack
        self._members = members
        self._owners = owners
        # Each function that is traced has the same tables.
        self._made = first.once(tuple(map(id, members)), dict)
        self.resources = first.resources

    @property
    def members(self) -> Sequence[Fitted]:
        return self._members

    def by_column(self, values: Any, dtype: Any = None) -> Tensor:
        rows = tf.constant(values, dtype, name=f"{self._stack}/{BY_COLUMN}")
        return tf.gather(rows, self._owners)

    def at(self, places: Tensor) -> Fitted:
        some = copy.copy(self)
        some._owners = tf.gather_nd(self._owners, places)
        return some

    def looked_up(self, texts: Tensor, entries: Callable[[list[bytes]], Any]) -> Tensor:
        """In one table for all columns. From their prefixes, `entries` gives its keys and ids."""
        prefixes = key_prefixes(len(self._members))
        table = self.table(TABLE, lambda: pairs(*entries(prefixes)))
        keys = tf.strings.join([self.by_column(prefixes), texts])
        return table.lookup(keys, name=f"{self._stack}/{TABLE}")
