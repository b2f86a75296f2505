"""The rule for each op on numbers and shapes: from its node and its inputs to its outputs."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import workarounds
from .builder import END, INT32, INT64, NoRule, Tensor, concat, constant, filled, op, ops, vector
from .lists import is_past_edge, search, upto
from .nodes import Node
from .workarounds import (
    atan2,
    count,
    divisor,
    failing_below_0,
    gather,
    maximum,
    minimum,
    total,
    where,
)

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def fixed(x: Tensor) -> Any:
    if x.value is None:
        raise NoRule("an axis, a size or a setting that depends on the data")
    return x.value.tolist()


def require_default(node: Node, **defaults: Any) -> None:
    for name, default in defaults.items():
        if node.attrs.get(name, default) != default:
            raise NoRule(f"the op {node.op} with {name}")


def _floor_mod(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f":
        return a % (divisor(b) if a.dtype.kind == "i" else b)
    rest = op("Mod", a, b, fmod=1)
    return where(~rest.equals(0) & op("Xor", rest < 0, b < 0), rest + b, rest)


def _floor_div(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return op("Floor", a / b)
    safe = divisor(b)
    toward_0 = a / safe
    is_above = ~(toward_0 * safe).equals(a) & op("Xor", a < 0, safe < 0)
    floored = toward_0 - is_above.to(a.dtype)
    return floored if safe is b else where(b.equals(-1), -1 - a + 1, floored)


def _cosine_of(sine: Tensor) -> Tensor:
    return op("Sqrt", (1 - sine) * (1 + sine))


_SAME = "Abs Ceil Exp Floor Log Neg Range Reciprocal Relu Round Sigmoid Sign Sqrt Tanh"
_OF_INPUTS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(op, name) for name in _SAME.split()},
    **{n: functools.partial(workarounds.in_float32, n) for n in workarounds.FLOAT32_ONLY},
    **{n: functools.partial(workarounds.sine_or_cosine, n) for n in ("Sin", "Cos")},
    **{"Add": operator.add, "AddV2": operator.add, "Sub": operator.sub, "Mul": operator.mul},
    **{"Less": operator.lt, "LessEqual": operator.le, "Equal": Tensor.equals},
    **{"Greater": operator.gt, "GreaterEqual": operator.ge, "RealDiv": operator.truediv},
    **{"LogicalAnd": operator.and_, "LogicalOr": operator.or_, "LogicalNot": operator.invert},
    **{"BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor},
    **{"FloorMod": _floor_mod, "FloorDiv": _floor_div, "Pow": workarounds.power},
    **{"Log1p": workarounds.log1p, "Expm1": workarounds.expm1, "Atan2": atan2},
    **{"Maximum": maximum, "Minimum": minimum, "SelectV2": where},
    "Acos": lambda x: atan2(_cosine_of(x), x),
    "Asin": lambda x: atan2(x, _cosine_of(x)),
    "Atan": lambda x: atan2(x, constant(1, x.dtype)),
    "AddN": lambda *parts: functools.reduce(operator.add, parts),
    "ClipByValue": lambda x, low, high: maximum(minimum(x, high), low),
    "DivNoNan": lambda a, b: where(b.equals(0), 0, a / b),
    "IsFinite": lambda x: op("Abs", x) < math.inf,
    "IsInf": lambda x: op("Abs", x).equals(math.inf),
    "IsNan": lambda x: op("IsNaN", x),
    "NotEqual": lambda a, b: ~a.equals(b),
    "Rint": lambda x: op("Round", x),
    "Rsqrt": lambda x: op("Reciprocal", op("Sqrt", x)),
    "Softmax": lambda x: op("Softmax", x),
    "Square": lambda x: x * x,
    "SquaredDifference": lambda a, b: (a - b) * (a - b),
    "BroadcastArgs": lambda a, b: filled(b.to(INT64), filled(a.to(INT64), 0)).shape().to(a.dtype),
    "BroadcastTo": lambda x, shape: filled(shape.to(INT64), x),
    "ConcatV2": lambda *parts: concat(*parts[:-1], axis=fixed(parts[-1])),
    "ExpandDims": lambda x, axis: op("Unsqueeze", x, np.ravel(fixed(axis))),
    "Fill": lambda shape, value: filled(shape.to(INT64), value),
    "Filled": lambda like, value: filled(like.shape(), value),
    "Rank": lambda x: op("Size", x.shape()).to(INT32),
    "Take": lambda places, values: values[places],
    "Tile": lambda x, times: op("Tile", x, times.to(INT64)),
    "Transpose": lambda x, order: op("Transpose", x, perm=fixed(order)),
    "Where": lambda x: op("Transpose", op("NonZero", x.to(bool))),
}
RULES |= {name: lambda _, *x, of=of: of(*x) for name, of in _OF_INPUTS.items()}
RULES |= {
    "Cast": lambda node, x: x.to(node.dtype),
    "Item": lambda node, outputs: outputs[node["index"]],
    "Shape": lambda node, x: x.shape().to(node.dtype),
    "Size": lambda node, x: op("Size", x).to(node.dtype),
    "Squeeze": lambda node, x: op("Squeeze", x, *filter(None, [node["squeeze_dims"]])),
    "Succeeds": lambda node, *x: RULES[f"{node['of']} succeeds"](node, *x),
    "Pow succeeds": lambda _, base, exponent: exponent >= 0,
    "CheckNumerics succeeds": RULES["IsFinite"],
    **{f"Floor{name} succeeds": lambda _, a, b: ~b.equals(0) for name in ("Div", "Mod")},
}


@rule("BiasAdd")
def _bias_add(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    require_default(node, data_format=b"NHWC")
    return x + bias


@rule("MatMul")
def _matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    a = op("Transpose", a) if node["transpose_a"] else a
    return op("MatMul", a, op("Transpose", b) if node["transpose_b"] else b)


@rule("Select")
def _select_rows(node: Node, mask: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Its mask lines up with the first axis."""
    ones = filled(first.shape().shape() - mask.shape().shape(), 1)
    return where(mask.reshaped(concat(mask.shape(), ones)), first, second)


@rule("Reshape")
def _reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    is_plain = node.inputs[1].op == "Shape" or (shape.value is not None and shape.value.all())
    shape = shape.to(INT64).flat()
    return x.reshaped(shape if is_plain else workarounds.resolved_shape(x, shape))


@rule("Pack")
def _pack(node: Node, *parts: Tensor) -> Tensor:
    return concat(*(op("Unsqueeze", x, [node["axis"]]) for x in parts), axis=node["axis"])


@rule("Unpack")
def _unpack(node: Node, x: Tensor) -> Any:
    parts = [gather(x, place, node["axis"]) for place in range(node["num"])]
    return parts if len(parts) > 1 else parts[0]


@rule("Split", "SplitV")
def _split(node: Node, *inputs: Tensor) -> Any:
    parts = node["num_split"]
    if node.op == "Split":
        axis, x = fixed(inputs[0]), inputs[1]
        sizes = filled([parts], x.dim(axis) / parts)
    else:
        x, sizes, axis = inputs[0], inputs[1].to(INT64), fixed(inputs[2])
        sizes = where(sizes < 0, x.dim(axis) - total(sizes, [0]) - 1, sizes)
    return ops("Split", [x, sizes], [x.dtype] * parts, axis=axis) if parts > 1 else x


@rule("Pad", "PadV2")
def _pad(node: Node, x: Tensor, sizes: Tensor, *value: Tensor) -> Tensor:
    return op("Pad", x, op("Transpose", sizes.to(INT64)).flat(), *value)


@rule("Slice")
def _slice(node: Node, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    begin, size = begin.to(INT64), size.to(INT64)
    return op("Slice", x, begin, where(size < 0, END, begin + size))


@rule("ReverseV2")
def _reverse(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    ones = np.ones(len(fixed(axes)), INT64)
    return op("Slice", x, -ones, -END * ones, fixed(axes), -ones)


@rule("StridedSlice")
def _strided_slice(node: Node, x: Tensor, begin: Tensor, end: Tensor, steps: Tensor) -> Tensor:
    def has(mask: str, place: int) -> bool:
        return bool(node[f"{mask}_mask"] >> place & 1)

    def bound(bounds: Tensor, place: int) -> Tensor:
        return bounds.to(INT64)[place] if bounds.value is None else constant(fixed(bounds)[place])

    places = range(len(fixed(steps)))
    ellipsis = next((place for place in places if has("ellipsis", place)), len(places))
    # Those after "..." count their axes from the end.
    for some, axis, onward in ((places[:ellipsis], 0, 1), (places[:ellipsis:-1], -1, -1)):
        for place in some:
            step = fixed(steps)[place]
            if has("new_axis", place):
                x = op("Unsqueeze", x, [axis])
            elif has("shrink_axis", place):
                x = gather(x, bound(begin, place), axis)
                continue
            elif not (has("begin", place) and has("end", place) and step == 1):
                first = (0 if step > 0 else -1) if has("begin", place) else bound(begin, place)
                last = (END if step > 0 else -END) if has("end", place) else bound(end, place)
                x = op("Slice", x, vector(first), vector(last), [axis], [step])
            axis += onward
    return x


@rule("GatherV2")
def _gather(node: Node, x: Tensor, places: Tensor, axis: Tensor) -> Tensor:
    places, batch_axes = failing_below_0(places), node["batch_dims"]
    if not batch_axes:
        return gather(x, places, fixed(axis))
    if fixed(axis) != batch_axes:
        raise NoRule("tf.gather with an axis after batch_dims")
    return op("GatherND", x, places.to(INT64).column(), batch_dims=batch_axes)


@rule("GatherNd")
def _gather_nd(node: Node, x: Tensor, places: Tensor) -> Tensor:
    if not (depth := (node.inputs[1].shape or [None])[-1]):
        return op("GatherND", x, places.to(INT64))
    places = places.to(INT64)
    if node.inputs[1].op != "Where":
        places = workarounds.failing_outside(places, x.shape()[:depth])
    return workarounds.gather_nd(x, places, depth)


@rule("OneHot")
def _one_hot(node: Node, ids: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    require_default(node, axis=-1)
    return where(ids.to(INT64).column().equals(op("Range", 0, depth.to(INT64), 1)), on, off)


@rule("Cumsum")
def _cumsum(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    return op("CumSum", x, axis, exclusive=int(node["exclusive"]), reverse=int(node["reverse"]))


@rule("Cumprod")
def _cumprod(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    """By a square of factors for each vector. TensorFlow's own functions give it short ones."""
    size, order = x.dim(fixed(axis)), list(range(node.rank or 1))
    order[fixed(axis)], order[-1] = order[-1], order[fixed(axis)]
    ahead = (upto(size) - upto(size).column()) * (1 if node["reverse"] else -1)
    vectors = op("Unsqueeze", op("Transpose", x, perm=order), [-2])
    factors = where(ahead >= int(node["exclusive"]), vectors, 1)
    return op("Transpose", workarounds.reduced("Prod", factors, [-1], False), perm=order)


@rule("Sum", "Mean", "Prod", "Max", "Min", "Any", "All")
def _reduce(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    if _are_all_axes(*node.inputs) and not node["keep_dims"]:
        x, axes = x.flat(), constant(0)
    own, keeps = np.ravel(fixed(axes)).tolist(), node["keep_dims"]
    if not own:
        return x
    if node.op in ("Any", "All"):
        return count(x, own, keeps) > 0 if node.op == "Any" else count(~x, own, keeps).equals(0)
    if node.op == "Mean":  # of nothing, NaN
        size = op("ReduceProd", x.shape()[own], keepdims=0).to(x.dtype)
        return total(x, own, keeps) / (size if x.dtype.kind == "f" else maximum(size, 1))
    if node.op == "Sum":
        return total(x, own, keeps)
    return workarounds.reduced(node.op, x, own, keeps)


def _are_all_axes(x: Node, axes: Node) -> bool:
    """As TensorFlow writes them for a tensor of an unknown rank."""
    if axes.op != "Range":
        return False
    start, end, step = axes.inputs
    return start.holds(0) and step.holds(1) and (end.op, end.inputs) == ("Rank", (x,))


@rule("ArgMax", "ArgMin")
def _arg_extreme(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    x = x.to(INT32) if x.dtype == bool else x
    return op(node.op, x, axis=fixed(axis), keepdims=0).to(node.dtype)


@rule("TopKV2")
def _top(node: Node, x: Tensor, size: Tensor) -> list[Tensor]:
    values, places = ops("TopK", [x, vector(size.to(INT64))], [x.dtype, INT64])
    return [values, places.to(node["dtypes"][1])]


@rule("UpperBound", "LowerBound")
def _search(node: Node, edges: Tensor, x: Tensor) -> Tensor:
    return search(edges, x, "right" if node.op == "UpperBound" else "left").to(node.dtype)


@rule("Bucketize")
def _bucketize(node: Node, x: Tensor) -> Tensor:
    wide = x if x.dtype == "float64" else x.to("float32")
    edges = constant(node["boundaries"], wide.dtype)
    return search(edges, wide.flat(), "right").reshaped(x.shape()).to(INT32)


@rule("Count")
def _count(node: Node, x: Tensor, edges: Tensor) -> Tensor:
    return count(is_past_edge(x.column(), edges, node["side"]), [-1])
