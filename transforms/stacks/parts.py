"""The parts of a stack in a saved graph, which their names tell, and a stack of fewer columns.

The saved graph has no other record of its stacks, so these names are part of the output's format.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...schemas.lazy import Tensor, tf
from ..fitted import pairs

STACK = "like_columns"
ENTRY = "entry"
"""It has an input from each column."""
BY_COLUMN = "by_column"
"""A constant with a row for each column."""
TABLE = "table"
"""A lookup, whose keys start with their column's prefix."""
SPLIT = "split"
"""It has an output for each column."""
EXIT = "exit"
"""Its first input is an output of a split. The others are that column's entries."""
_NAME = re.compile(rf"(.*{STACK}_\d+)/([a-z]+(?:_column)?)(?:_\d+)?(?:/LookupTableFindV2)?")


def part_named(name: str) -> tuple[str, str] | tuple[None, None]:
    """The stack that a node of this name belongs to, and its part in it."""
    match = _NAME.fullmatch(name) if STACK in name else None
    return (match[1], match[2]) if match else (None, None)


def needed_inputs(op: Any) -> list[Any]:
    """The ops that it can't do without. A stack can do without any of its columns."""
    first = len(op.inputs) - (op.type == "ConcatV2") if part_named(op.name)[1] == ENTRY else 0
    return [tensor.op for tensor in op.inputs[first:]]


def in_empty_stacks(graph: Any, ops: Iterable[Any]) -> set[Any]:
    """The ops of the stacks that have no exit among these, and those that follow them."""
    used = {stack for stack, part in (part_named(op.name) for op in ops) if part == EXIT}
    found: set[Any] = set()
    for op in graph.get_operations():  # inputs come before the ops that use them
        stack = part_named(op.name)[0]
        if (stack and stack not in used) or any(tensor.op in found for tensor in op.inputs):
            found.add(op)
    return found


def key_prefixes(columns: int) -> list[bytes]:
    return [str(number).zfill(len(str(columns))).encode() for number in range(columns)]


class Narrowing:
    """Takes out of each stack the columns that have no exit among some ops of its graph."""

    def __init__(self, ops: Iterable[Any]) -> None:
        self._parts = {op: named for op in ops if (named := part_named(op.name))[0]}
        used: dict[str | None, set[int]] = {}
        self._widths: dict[str | None, int] = {}
        for op, (stack, part) in self._parts.items():
            if part == EXIT:
                used.setdefault(stack, set()).add(op.inputs[0].value_index)
                self._widths[stack] = len(op.inputs[0].op.outputs)
        self._kept = {s: sorted(own) for s, own in used.items() if len(own) < self._widths[s]}

    def apply_to(self, nodes: Iterable[Any]) -> None:
        """Changes those ops' NodeDefs in place."""
        for node in nodes:
            stack, part = part_named(node.name)
            if not (kept := self._kept.get(stack)):
                continue
            if len(kept) == 1:  # a concatenation needs two
                kept = kept * 2
            if part in (ENTRY, BY_COLUMN, SPLIT):
                node.attr.pop("_output_shapes", None)
            if part == ENTRY:
                rest = node.input[node.attr["N"].i :]
                node.input[:] = [*(node.input[column] for column in kept), *rest]
                node.attr["N"].i = len(kept)
            elif part == BY_COLUMN:
                value = node.attr["value"].tensor
                value.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(value)[kept], value.dtype))
            elif part == SPLIT:
                node.attr["num_split"].i = len(kept)
            elif part == EXIT:
                split, _, column = node.input[0].partition(":")
                node.input[0] = f"{split}:{kept.index(int(column or 0))}"

    def tables(self, captures: dict[Any, Tensor]) -> dict[Any, Any]:
        """For each op that takes in a stack's table, one without the other columns' tokens."""
        lookups = (op for op, (_, part) in self._parts.items() if part == TABLE)
        stacks = {op.inputs[0].op: self._parts[op][0] for op in lookups}
        with tf.init_scope():
            return {
                op: self._table(stack, captures[op])
                for op, stack in stacks.items()
                if stack in self._kept
            }

    def _table(self, stack: str | None, handle: Tensor) -> Any:
        keys, ids = tf.raw_ops.LookupTableExportV2(
            table_handle=handle, Tkeys=tf.string, Tvalues=tf.int64
        )
        prefixes = tf.strings.substr(keys, 0, len(key_prefixes(self._widths[stack])[0]))
        is_kept = np.isin(tf.strings.to_number(prefixes, tf.int64), self._kept[stack])
        keys, ids = keys.numpy()[is_kept], ids.numpy()[is_kept]
        order = np.argsort(keys)  # the table's own order differs in each process
        return tf.lookup.StaticHashTable(pairs(keys[order], ids[order]), -1)
