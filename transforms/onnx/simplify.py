"""Rewrites nodes, as they are made, into plain chains over columns, which can then be stacked.

The graph takes an optional column as a sparse tensor, and saves TensorFlow's time by working on
only some cells: it gathers them, changes them and scatters them back. A call in onnxruntime costs
by the node, so that is all taken out. Every rewrite keeps the values.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .builder import BOOL, INT64, STRING, UINT64
from .nodes import ELEMENTWISE, Node, Nodes, Shape

_FEW_VALUES, _FEW_EDGES = 8, 64
_TRIM = {"pattern": b"^ +| +$", "rewrite": b"", "replace_global": True}
Rewrite = Callable[..., Node | None]
_REWRITES: dict[str, list[Rewrite]] = {}


def _rewrites(*ops: str) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        for op in ops:
            _REWRITES.setdefault(op, []).append(rewrite)
        return rewrite

    return register


class SimpleNodes(Nodes):
    def make(
        self, op: str, inputs: Iterable[Node], dtype: Any, shape: Shape, /, **attrs: Any
    ) -> Node:
        node = super().make(op, inputs, dtype, shape, **attrs)
        varying = [x for x in node.inputs if not x.is_scalar]
        if op in ELEMENTWISE and varying and all(map(column_in, varying)):
            return self.upright(self.like(node, (column_in(x) or x for x in node.inputs)))
        rewritten = (rewrite(self, node, *node.inputs) for rewrite in _REWRITES.get(op, ()))
        return next(filter(None, rewritten), node)

    def like(self, node: Node, inputs: Iterable[Node]) -> Node:
        """The same elementwise op on these."""
        return self.each(node.op, node.dtype, *inputs, **node.attrs)

    def each(self, op: str, dtype: Any, *inputs: Node, **attrs: Any) -> Node:
        """An elementwise op on tensors of one shape, and scalars."""
        shape = next((x.shape for x in inputs if x.shape != ()), ())
        return self.make(op, inputs, dtype, shape, **attrs)

    def upright(self, column: Node) -> Node:
        """As [rows, 1]."""
        return super().make("ExpandDims", [column, self.constant(1)], column.dtype, (None, 1))

    def filled(self, like: Node, value: Any, dtype: Any) -> Node:
        return self.each("Filled", dtype, like, self.constant(value, dtype))

    def select(self, mask: Node, first: Node, second: Node) -> Node:
        return self.each("SelectV2", first.dtype, mask, first, second)


def column_in(node: Node) -> Node | None:
    """The column, if this is one as [rows, 1]."""
    is_upright = node.op == "ExpandDims" and node.inputs[0].is_column and node.inputs[1].holds(1)
    return node.inputs[0] if is_upright else None


def _measured(shape: Node) -> Node | None:
    """The tensor whose shape this is."""
    return shape.inputs[0] if shape.op == "Shape" else None


@_rewrites("ExpandDims")
def _expanded(nodes: SimpleNodes, node: Node, x: Node, axis: Node) -> Node | None:
    return nodes.upright(x) if x.is_column and (axis.holds(1) or axis.holds(-1)) else None


@_rewrites("Squeeze")
def _squeezed(nodes: SimpleNodes, node: Node, x: Node) -> Node | None:
    return column_in(x) if node["squeeze_dims"] in ([1], [-1]) else None


@_rewrites("StridedSlice")
def _sliced(nodes: SimpleNodes, node: Node, x: Node, begin: Node, _: Node, step: Node) -> Any:
    """`x[:, None]` and `x[:, 0]`."""
    if not (
        begin.holds([0, 0]) and step.holds([1, 1]) and node["begin_mask"] & node["end_mask"] & 1
    ):
        return None
    masks = node["new_axis_mask"], node["shrink_axis_mask"], node["ellipsis_mask"]
    if masks == (2, 0, 0) and x.is_column:
        return nodes.upright(x)
    return column_in(x) if masks == (0, 2, 0) else None


@_rewrites("Reshape")
def _reshaped(nodes: SimpleNodes, node: Node, x: Node, shape: Node) -> Node | None:
    while x.op == "Reshape":
        x = x.inputs[0]
    x, like = column_in(x) or x, _measured(shape)
    if x.is_column and (shape.holds([-1, 1]) or (like and column_in(like))):
        return nodes.upright(x)
    return x if x.rank == 1 and node.rank == 1 else None


@_rewrites("ZerosLike", "OnesLike")
def _filled_like(nodes: SimpleNodes, node: Node, x: Node) -> Node:
    return nodes.filled(x, b"" if x.dtype == STRING else node.op == "OnesLike", x.dtype)


@_rewrites("Fill")
def _fill(nodes: SimpleNodes, node: Node, shape: Node, value: Node) -> Node | None:
    like = _measured(shape)
    return like and nodes.each("Filled", node.dtype, like, value)


@_rewrites("Cast")
def _cast(nodes: SimpleNodes, node: Node, x: Node) -> Node | None:
    return x if x.dtype == node.dtype else None


@_rewrites("LogicalOr")
def _either(nodes: SimpleNodes, node: Node, *both: Node) -> Node | None:
    for x, other in (both, both[::-1]):
        if x.is_column and other.is_column and other.op == "Filled":
            return x if other.inputs[1].holds(False) else None
    return None


@_rewrites("Any")
def _is_in(nodes: SimpleNodes, node: Node, equal: Node, axis: Node) -> Node | None:
    if equal.op != "Equal" or not axis.holds(1) or node["keep_dims"]:
        return None
    x, values = column_in(equal.inputs[0]), equal.inputs[1].value
    if x is None or values is None or values.ndim != 1 or len(values) > _FEW_VALUES:
        return None
    tests = (nodes.each("Equal", BOOL, x, nodes.constant(value)) for value in values)
    either = functools.partial(nodes.each, "LogicalOr", BOOL)
    return functools.reduce(either, tests, nodes.filled(x, False, BOOL))


@_rewrites("SelectV2")
def _trimmed(nodes: SimpleNodes, node: Node, mask: Node, exact: Node, rough: Node) -> Node | None:
    """`raw.trimmed`: a text that has no white space at its ends has no spaces there either."""
    is_trim = exact.op == "StaticRegexReplace" and _TRIM.items() <= exact.attrs.items()
    is_strip = is_trim and rough.op == "StringStrip" and rough.inputs == exact.inputs
    is_change = is_strip and mask.op == "NotEqual" and mask.inputs == (rough, *rough.inputs)
    return exact if is_change else None


@_rewrites("Select")
def _selected_rows(nodes: SimpleNodes, node: Node, mask: Node, first: Node, second: Node) -> Any:
    is_plain = mask.rank == 0 or (mask.rank is not None and mask.rank == node.rank)
    return nodes.make("SelectV2", node.inputs, node.dtype, node.shape) if is_plain else None


@_rewrites("TensorScatterUpdate")
def _scattered(nodes: SimpleNodes, node: Node, old: Node, places: Node, new: Node) -> Node | None:
    """Among a list's items it stays, as those don't stack, and so do with less work."""
    chosen = _as_choice(nodes, old, places, new)
    return chosen if chosen and chosen.is_column else None


def _as_choice(nodes: SimpleNodes, old: Node, places: Node, new: Node) -> Node | None:
    mask, everywhere = _mask_of(nodes, places), _spread(nodes, new, places)
    return mask and everywhere and nodes.select(mask, everywhere, old)


@_rewrites("SparseToDense")
def _dense(
    nodes: SimpleNodes, node: Node, places: Node, shape: Node, values: Node, default: Node
) -> Node | None:
    if shape.op == "Maximum" and shape.inputs[1].holds([0, 1]):
        shape = shape.inputs[0]
    mask, like = _mask_of(nodes, places), _measured(shape)
    everywhere = _spread(nodes, values, places)
    if mask and like and everywhere and column_in(mask) and column_in(like):
        is_upright = everywhere.is_scalar or column_in(everywhere)
        return nodes.select(mask, everywhere, default) if is_upright else None
    return None


def _mask_of(nodes: SimpleNodes, places: Node) -> Node | None:
    """Where these are the places of a mask's true values, or some of those."""
    if places.op == "Where":
        return places.inputs[0] if places.inputs[0].dtype == BOOL else None
    if places.op != "GatherNd":
        return None
    outer, inner = (_mask_of(nodes, x) for x in places.inputs)
    inner = outer and inner and _spread(nodes, inner, places.inputs[0])
    if outer and inner and outer.is_column and inner.is_column:
        return nodes.each("LogicalAnd", BOOL, outer, inner)
    return None


def _spread(nodes: SimpleNodes, x: Node, places: Node) -> Node | None:
    """If `x` is computed from the values at these places: the same for every place."""

    @functools.cache
    def spread(x: Node) -> Node | None:
        if x.is_scalar:
            return x
        if x.op == "GatherNd" and x.inputs[1] is places:
            return x.inputs[0]
        if x.op == "TensorScatterUpdate":
            x = _as_choice(nodes, *x.inputs) or x
        if x.op not in ELEMENTWISE and x.op != "Take":
            return None
        tables = x.inputs[1:] if x.op == "Take" else ()
        inputs = [spread(own) for own in x.inputs[: len(x.inputs) - len(tables)]]
        return nodes.like(x, [*filter(None, inputs), *tables]) if all(inputs) else None

    return spread(x)


@_rewrites("StringToHashBucketFast")
def _hashed(nodes: SimpleNodes, node: Node, x: Node) -> Node:
    """With the buckets as an input, so that columns with different numbers of them stack."""
    buckets = nodes.constant(node["num_buckets"], UINT64)
    ids = nodes.each("FloorMod", UINT64, nodes.each("Fingerprint", UINT64, x), buckets)
    return nodes.each("Cast", INT64, ids)


@_rewrites("SelectV2")
def _hashed_if_chosen(nodes: SimpleNodes, node: Node, mask: Node, *options: Node) -> Node | None:
    """A vocabulary uses the hash only of unseen tokens. The others become "", which is free."""

    def remade(x: Node, inputs: tuple[Node, ...]) -> Node:
        is_same = inputs == x.inputs
        return x if is_same else Nodes.make(nodes, x.op, inputs, x.dtype, x.shape, **x.attrs)

    @functools.cache
    def spared(x: Node, is_first: bool) -> Node:
        if x.op not in ELEMENTWISE or x.dtype.kind not in "iu" or x.shape != mask.shape:
            return x
        if x.op != "Fingerprint":
            return remade(x, tuple(spared(own, is_first) for own in x.inputs))
        texts = x.inputs[0], nodes.constant(b"")
        return remade(x, (nodes.select(mask, *texts[:: 1 if is_first else -1]),))

    new = remade(node, (mask, spared(options[0], True), spared(options[1], False)))
    return None if new is node else new


@_rewrites("UpperBound", "LowerBound")
def _searched(nodes: SimpleNodes, node: Node, edges: Node, x: Node) -> Node | None:
    """For a few fixed edges, counts those that a value is past. Padding lets columns stack."""
    if edges.value is None or len(edges.value) != 1 or not 0 < edges.value.size <= _FEW_EDGES:
        return None
    size, values = edges.value.size, x
    while values.op == "Reshape":
        values = values.inputs[0]
    values = column_in(values) or values
    padded = nodes.constant(np.pad(edges.value[0], (0, -size % 16), "edge"))
    side = "right" if node.op == "UpperBound" else "left"
    counts = nodes.make("Count", [values, padded], np.int32, values.shape, side=side)
    ids = nodes.each("Minimum", np.int32, counts, nodes.constant(size, np.int32))
    shape = nodes.make("Shape", [x], INT64, (2,))
    return Nodes.make(
        nodes, "Reshape", [nodes.each("Cast", node.dtype, ids), shape], node.dtype, node.shape
    )
