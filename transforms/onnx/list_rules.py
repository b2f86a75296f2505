"""The rules for ragged and sparse tensors, segments, scatters and the arrays of tf.map_fn."""

import numpy as np

from .builder import (
    END,
    INT64,
    NoRule,
    Tensor,
    concat,
    cond,
    constant,
    filled,
    op,
    ops,
    type_code,
    vector,
)
from .lists import as_sparse, longest, owners_of, places_of, ranges, running, sizes_of, tally, upto
from .nodes import Node
from .rules import fixed, require_default, rule
from .workarounds import (
    count,
    failing_outside,
    flat_places,
    gather,
    maximum,
    minimum,
    sums_at,
    total,
    where,
)


def _scattered(into: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return op("ScatterND", into, places.to(INT64), values)


@rule("TensorScatterUpdate")
def _scatter_update(node: Node, into: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return _scattered(into, places, values)


@rule("ScatterNd")
def _scatter(node: Node, places: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    if not (depth := (node.inputs[0].shape or [None])[-1]):
        raise NoRule("tf.scatter_nd with indices of an unknown length")
    shape = shape.to(INT64)
    return sums_at(failing_outside(places.to(INT64), shape[:depth]), values, shape, depth)


@rule("SparseToDense")
def _to_dense(node: Node, places: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    places = places if node.inputs[0].rank in (2, None) else places.flat().column()
    return _scattered(
        filled(shape.to(INT64), default), places, filled(vector(places.dim()), values)
    )


@rule("UnsortedSegmentSum", "SegmentSum")
def _segment_sum(node: Node, x: Tensor, ids: Tensor, *segments: Tensor) -> Tensor:
    ids = ids.to(INT64)
    size = segments[0].to(INT64) if segments else longest(ids + 1)
    inner = x.shape()[op("Size", ids.shape()) :]
    shape = concat(vector(size + 1), inner)  # the last is for negative ids
    return sums_at(maximum(ids, -1).column(), x, shape)[:-1]


@rule("DenseBincount", "Bincount")
def _bincount(node: Node, ids: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    require_default(node, binary_output=False)
    if node.inputs[0].rank != 1 or fixed(weights):
        raise NoRule("tf.math.bincount with weights, or of a matrix")
    ids, size = ids.to(INT64), size.to(INT64)
    return tally(ids[places_of(ids < size)], size).to(node.dtype)


@rule("Unique", "UniqueWithCounts")
def _unique(node: Node, x: Tensor) -> list[Tensor]:
    own = x.to(INT64) if x.dtype.kind == "i" else x
    values, _, *others = ops("Unique", [own], [own.dtype, INT64, INT64, INT64], sorted=0)
    return [y.to(dtype) for y, dtype in zip([values, *others], node["dtypes"], strict=False)]


@rule("DenseToDenseSetOperation")
def _union(node: Node, first: Tensor, second: Tensor) -> list[Tensor]:
    """Both runtimes sort the members, text by its bytes."""
    require_default(node, set_operation=b"union")
    if (node.inputs[0].shape or ())[:-1] != (1,):
        raise NoRule("tf.sets.union of several rows")
    both = concat(first.flat(), second.flat())
    members = op("Unique", both.to(INT64) if both.dtype.kind in "iu" else both).to(both.dtype)
    return as_sparse(members, [vector(0, members.dim())])


@rule("RaggedRange")
def _ragged_range(node: Node, starts: Tensor, ends: Tensor, step: Tensor) -> list[Tensor]:
    if starts.dtype.kind != "i":
        raise NoRule("tf.ragged.range of floats")
    starts, ends, step = (x.to(INT64) for x in (starts, ends, step))
    sizes = maximum((ends - starts + step - op("Sign", step)) / step, 0).flat()
    steps, splits = ranges(sizes * 0, sizes)
    starts, step = (filled(sizes.shape(), x)[owners_of(splits)] for x in (starts, step))
    return [x.to(t) for x, t in zip([splits, starts + steps * step], node["dtypes"], strict=True)]


@rule("RaggedGather")
def _ragged_gather(node: Node, *inputs: Tensor) -> list[Tensor]:
    *levels, values, places = inputs
    if node.inputs[-1].rank != 1:
        raise NoRule("tf.gather from a ragged tensor, but by a vector")
    places, gathered = places.to(INT64), []
    for splits in (splits.to(INT64) for splits in levels):
        places, own = ranges(splits[places], sizes_of(splits)[places])
        gathered.append(own.to(node.dtype))
    return [*gathered, gather(values, places)]


@rule("RaggedTensorToSparse")
def _ragged_to_sparse(node: Node, *inputs: Tensor) -> list[Tensor]:
    *levels, values = inputs
    if node.inputs[-1].rank != 1:
        raise NoRule("a sparse tensor from a ragged one of vectors")
    return as_sparse(values, [splits.to(INT64) for splits in levels])


@rule("RaggedTensorToTensor")
def _ragged_to_dense(
    node: Node, shape: Tensor, values: Tensor, default: Tensor, *partitions: Tensor
) -> Tensor:
    levels, rows = [], constant(0)
    for kind, partition in zip(node["row_partition_types"], partitions, strict=True):
        if kind == b"FIRST_DIM_SIZE":
            rows = partition.to(INT64)
            continue
        own = partition.to(INT64)
        levels.append(own if kind == b"ROW_SPLITS" else running(tally(own, rows)))
        rows = levels[-1][-1]
    asked = shape.to(INT64).flat()
    at, is_item = upto(levels[0].dim() - 1), constant(True)
    # Each level adds an axis to `at`, the item at each place. It ends up as large as the result.
    for axis, splits in enumerate(levels, 1):
        width = filled([len(levels) + 1], asked[: len(levels) + 1])[axis]
        width = where(width < 0, longest(sizes_of(splits)), width)
        starts, ends = (concat(x, [0])[where(is_item, at, -1)] for x in (splits[:-1], splits[1:]))
        at = starts.column() + upto(width)
        is_item = at < ends.column()
    padding = filled(concat([1], values.shape()[1:]), default)
    return gather(concat(values, padding), where(is_item, at, -1))


def _rank_of(shape: Node) -> int:
    if not (rank := (shape.shape or [None])[0]):
        raise NoRule("a sparse tensor of an unknown rank")
    return rank


@rule("SparseReorder")
def _reorder(node: Node, places: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    flat = flat_places(places, shape, _rank_of(node.inputs[2]))
    order = ops("TopK", [flat, flat.shape()], [INT64, INT64], largest=0)[1]
    return [places[order], values[order]]


@rule("SparseSlice")
def _sparse_slice(
    node: Node, places: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
) -> list[Tensor]:
    moved = places - start
    kept = places_of(count((moved < 0) | (moved >= size), [1]).equals(0))
    return [moved[kept], values[kept], maximum(minimum(shape - start, size), 0)]


@rule("SparseReduceSum", "SparseReduceSumSparse")
def _sparse_sum(node: Node, places: Tensor, values: Tensor, shape: Tensor, axes: Tensor) -> object:
    require_default(node, keep_dims=False)
    rank = _rank_of(node.inputs[2])
    summed = {axis % rank for axis in fixed(axes.flat())}
    if not (kept := [axis for axis in range(rank) if axis not in summed]):
        return total(values, [0])
    places, shape = op("Gather", places, kept, axis=1), shape[kept]
    if node.op == "SparseReduceSum":
        return sums_at(places, values, shape, len(kept))
    _, firsts, groups = ops("Unique", [flat_places(places, shape, len(kept))], [INT64] * 3)
    return [places[firsts], sums_at(groups.column(), values, firsts.shape()), shape]


@rule("TensorListReserve")
def _new_array(node: Node, *_: Tensor) -> Tensor:
    dtype = np.dtype(node["element_dtype"].as_numpy_dtype)
    return ops("SequenceEmpty", [], [dtype], dtype=type_code(dtype))[0]


@rule("TensorListSetItem")
def _append(node: Node, array: Tensor, place: Tensor, item: Tensor) -> Tensor:
    """A sequence has no gaps, so the row fails if the items don't come in order."""
    place = place.to(INT64)
    is_next = place.equals(op("SequenceLength", array, dtype=INT64))
    return op("SequenceInsert", array, item, where(is_next, place, END))


@rule("TensorListFromTensor")
def _as_array(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return x


@rule("TensorListGetItem")
def _get_item(node: Node, array: Tensor, place: Tensor, shape: Tensor) -> Tensor:
    if node.inputs[0].op != "TensorListFromTensor":
        raise NoRule("a TensorArray that is both written and read")
    return gather(array, place)


@rule("TensorListStack", "TensorListConcatV2")
def _from_array(node: Node, array: Tensor, shape: Tensor, *_: Tensor) -> object:
    stacks, shape = node.op == "TensorListStack", maximum(shape.to(INT64).flat(), 0)
    whole = cond(
        op("SequenceLength", array, dtype=INT64) > 0,
        lambda: [op("ConcatFromSequence", array, axis=0, new_axis=int(stacks))],
        lambda: [filled(concat([0], shape if stacks else shape[1:]), _zero(node), node.dtype)],
    )
    return whole[0] if stacks else whole


def _zero(node: Node) -> object:
    return "" if node.dtype == object else 0
