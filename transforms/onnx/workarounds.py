"""What onnxruntime lacks, or gets wrong, made from what it has."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .builder import (
    BOOL,
    BUILT_INTO_RUNTIME,
    FLOAT32,
    INT32,
    INT64,
    STRING,
    UINT32,
    UINT64,
    NoRule,
    Tensor,
    concat,
    constant,
    filled,
    loop,
    op,
)

FLOAT32_ONLY = ("Tan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Erf", "Softplus", "Softsign")


def where(test: Tensor, first: Any, second: Any) -> Tensor:
    """There is no kernel for bool or uint64."""
    dtype = (first if isinstance(first, Tensor) else constant(second)).dtype
    first, second = constant(first, dtype), constant(second, dtype)
    if dtype == BOOL:
        return (test & first) | (~test & second)
    own = INT64 if dtype == UINT64 else dtype
    return op("Where", test, first.to(own), second.to(own), dtype=own).to(dtype)


def maximum(a: Tensor, b: Any) -> Tensor:
    """Some versions compare only 32 bits of an int64."""
    return where(a > b, a, b) if a.dtype == INT64 else op("Max", a, constant(b, a.dtype))


def minimum(a: Tensor, b: Any) -> Tensor:
    return where(a < b, a, b) if a.dtype == INT64 else op("Min", a, constant(b, a.dtype))


def _from_start(axes: Sequence[int], x: Tensor) -> Any:
    """Before 1.32, as in Node and browsers, an empty tensor is not reduced over an axis below 0."""
    return axes if min(axes) >= 0 else constant(axes) % x.shape().shape()


def count(mask: Tensor, axes: Sequence[int], keeps: bool = False) -> Tensor:
    """A reduction of bools fails if there are none."""
    return op("ReduceSum", mask.to(INT32), _from_start(axes, mask), keepdims=int(keeps))


def total(x: Tensor, axes: Sequence[int], keeps: bool = False) -> Tensor:
    """ReduceSum takes an int64 through a float64."""
    if x.dtype != INT64:
        return op("ReduceSum", x, _from_start(axes, x), keepdims=int(keeps))
    for axis in axes:
        sums = op("CumSum", op("Pad", x, [1, 0], 0, [axis]), axis)
        x = op("Gather", sums, [-1], axis=axis)
    return x if keeps else op("Squeeze", x, axes)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """So does Pow. And it rounds twice in a cube, if the exponent is a scalar."""
    if base.dtype.kind == "f":
        return op("Pow", base, op("Expand", exponent, base.shape()))

    def step(_: Tensor, result: Tensor, square: Tensor, left: Tensor) -> list[Tensor]:
        result = where((left & 1).equals(1), result * square, result)
        return [count((left > 1).flat(), [0]) > 0, result, square * square, left / 2]

    return loop(True, [(base + exponent) * 0 + 1, base, exponent], step)[0]


def divisor(b: Tensor) -> Tensor:
    """An int division by 0, or of the least int by -1, would end the process."""
    if b.value is not None and (b.value > 0).all():
        return b
    return where(b.equals(0) | b.equals(-1), 1, b)


def failing_below_0(indexes: Tensor) -> Tensor:
    """Gather counts those from the end, where TensorFlow fails."""
    if indexes.value is not None and (indexes.value >= 0).all():
        return indexes
    return where(indexes < 0, 2**31 - 1, indexes)


def failing_outside(indexes: Tensor, sizes: Tensor) -> Tensor:
    """TensorFlow fails on any index that is out of range, on any axis."""
    return where((indexes < 0) | (indexes >= sizes), 2**31, indexes)


def resolved_shape(x: Tensor, shape: Tensor) -> Tensor:
    """Reshape can't work out a -1 beside a 0. TensorFlow then leaves out every 0."""

    def product(sizes: Tensor) -> Tensor:
        return op("ReduceProd", maximum(sizes, 1))

    size = where(count(shape.equals(0), [0]) > 0, product(x.shape()), op("Size", x))
    return where(shape < 0, size / product(shape), shape)


def log1p(x: Tensor) -> Tensor:
    """There is none, and Log(1 + x) loses a small x. This corrects that as TensorFlow does."""
    rounded = x + 1
    is_exact = rounded.equals(1) | x.equals(math.inf)
    return where(is_exact, x, x * (op("Log", rounded) / (rounded - 1)))


def expm1(x: Tensor) -> Tensor:
    """By the same correction."""
    grown = op("Exp", x)
    corrected = where(grown.equals(1), x, (grown - 1) * (x / op("Log", grown)))
    return where(op("Abs", x) < 1, corrected, grown - 1)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """Inverse trigonometry has only float32 kernels. A step of Newton's restores the digits."""
    most = np.finfo(y.dtype).max / 4
    y, x = (maximum(minimum(each, most), -most) for each in (y, x))
    is_origin = y.equals(0) & x.equals(0)
    angle = op("Atan", where(is_origin, 0, y / op("Abs", x)).to(FLOAT32)).to(y.dtype)
    sine, cosine, across = op("Sin", angle), op("Cos", angle), op("Abs", x)
    step = (y * cosine - across * sine) / (across * cosine + y * sine)
    angle = where(is_origin, 0, angle + step)
    return where(x < 0, where(y < 0, constant(-math.pi, y.dtype), math.pi) - angle, angle)


def sine_or_cosine(name: str, x: Tensor) -> Tensor:
    """The float64 kernels give 0 for sin(pi), and not 1.2e-16. A tree may split between those."""
    if x.dtype == FLOAT32:
        return op(name, x)
    head = math.floor(math.pi / 2 * 2**32) / 2**32  # so short that its multiples are exact
    tail, quarters = math.pi / 2 - head + math.cos(math.pi / 2), op("Round", x * (2 / math.pi))
    rest, value = x - quarters * head - quarters * tail, op(name, x)
    slope = op("Cos", x) if name == "Sin" else op("Neg", op("Sin", x))
    return where((op("Abs", value) < 1e-6) & (op("Abs", x) < 1e6), slope * rest, value)


def in_float32(name: str, x: Tensor) -> Tensor:
    if x.dtype != FLOAT32:
        raise NoRule(f"{name} of {x.dtype}")
    return op(name, x)


def character_grid(cells: Tensor) -> Tensor:
    """No standard op gives a text's characters. It pads each row to the longest."""
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    return op("Tokenizer", cells, domain=BUILT_INTO_RUNTIME, **settings)


def murmur(text: Tensor, seed: int = 0) -> Tensor:
    """The only op that makes a number of any text's bytes."""
    return op("MurmurHash3", text, domain=BUILT_INTO_RUNTIME, seed=seed, positive=1, dtype=UINT32)


def character_bytes(characters: Tensor, sizes: Tensor) -> Tensor:
    """Each one's bytes as a little-endian uint32: MurmurHash3 of up to 4 bytes can be undone."""

    def over(x: Tensor, factor: int) -> Tensor:
        return x * pow(factor, -1, 2**32)

    def turned(x: Tensor, bits: int) -> Tensor:
        return (x >> bits) | (x << 32 - bits)

    x = murmur(characters)
    x = over(x ^ (x >> 16), 0xC2B2AE35)
    x = over(x ^ (x >> 13) ^ (x >> 26), 0x85EBCA6B)
    x = x ^ (x >> 16) ^ sizes.to(UINT32)
    if sizes.value is None:  # a whole block is mixed once more than a shorter tail
        block = turned(over(x - 0xE6546B64, 5), 13)
        x = x + (block - x) * sizes.equals(4).to(UINT32)
    return over(turned(over(x, 0x1B873593), 15), 0xCC9E2D51)


def gather(x: Tensor, places: Any, axis: int = 0) -> Tensor:
    """Of a row of strings, Gather copies only the first."""
    if x.dtype != STRING:
        return op("Gather", x, places, axis=axis)
    numbers = op("Range", 0, op("Size", x), 1).reshaped(x.shape())
    return x.flat()[op("Gather", numbers, places, axis=axis)]


def flat_places(indexes: Tensor, shape: Tensor, depth: int) -> Tensor:
    """Where these indexes lead once the first `depth` axes are one."""
    places = op("Gather", indexes, 0, axis=-1)
    for axis in range(1, depth):
        places = places * shape[axis] + op("Gather", indexes, axis, axis=-1)
    return places


def gather_nd(x: Tensor, indexes: Tensor, depth: int) -> Tensor:
    """GatherND fails on an empty tensor, so this takes rows of a flat one."""
    shape = x.shape()
    places = flat_places(indexes, shape, depth)
    if depth > 1:
        x = x.reshaped(concat(op("ReduceProd", shape[:depth]), shape[depth:]))
    return gather(x, places)


def sums_at(indexes: Tensor, values: Tensor, shape: Tensor, depth: int = 1) -> Tensor:
    """As tf.scatter_nd. ScatterND's threads lose each other's sums at an index that repeats."""
    places = flat_places(indexes, shape, depth).flat().column()
    outer, inner = (op("ReduceProd", concat([1], x)) for x in (shape[:depth], shape[depth:]))
    grid = concat(places.shape()[:1], inner)
    zeros = filled(concat(outer, inner), "" if values.dtype == STRING else 0, values.dtype)
    operands = zeros, op("Expand", places, grid), values.reshaped(grid)
    return op("ScatterElements", *operands, reduction="add").reshaped(shape)


def reduced(name: str, x: Tensor, axes: Sequence[int], keeps: bool) -> Tensor:
    """Max, Min or Prod. Of nothing, each gives what TensorFlow does only with this padding."""
    limits: Any = np.iinfo(x.dtype) if x.dtype.kind != "f" else None
    lowest, highest = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    neutral = constant({"Max": lowest, "Min": highest, "Prod": 1}[name], x.dtype)
    padded = op("Pad", x, [1] * len(axes) + [0] * len(axes), neutral, axes)
    return op(f"Reduce{name}", padded, _from_start(axes, x), keepdims=int(keeps))
