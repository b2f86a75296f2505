"""Rewrites a saved graph's functions to give the same results on a CPU with no XLA.

Keras compiles an op with XLA where TensorFlow's CPU kernel fails or is wrong: a convolution with
groups or with channels_first, and a mean of float16. Each such node becomes a call of plain ops.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...transforms.saved import called_functions

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_SHAPES = "_output_shapes"


def rewrite_for_cpu(library: Any) -> bool:
    """Changes this FunctionDefLibrary in place, and tells whether there was anything to change."""
    functions = {function.signature.name: function for function in library.function}
    compiled = [each for each in functions.values() if _must_compile(each)]
    compiled += called_functions([node for each in compiled for node in each.node_def], functions)
    compiled_names, is_changed = {each.signature.name for each in compiled}, bool(compiled)
    for name, function in functions.items():
        function.attr.pop("_XlaMustCompile", None)
        for node in function.node_def:
            node.attr.pop("_XlaMustCompile", None)
            if "GPU" in node.device:
                node.device, is_changed = "", True
            if plain := _plain(node, function, name in compiled_names):
                _call_instead(node, plain, library)
                is_changed = True
    return is_changed


def is_channels_first(node: Any) -> bool:
    return "data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC")


def _must_compile(function: Any) -> bool:
    return "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b


def _plain(node: Any, function: Any, is_compiled: bool) -> Any:
    """A concrete function of the node's inputs, if a CPU can't run the node as it is."""
    if node.op in ("Mean", "Sum") and is_compiled and node.attr["T"].type == tf.float16:
        axes = tf.as_dtype(node.attr["Tidx"].type if "Tidx" in node.attr else tf.int32)
        specs = tf.TensorSpec(None, tf.float16), tf.TensorSpec(None, axes)
        return _traced(functools.partial(_reduced_in_float32, node), specs)
    if node.op not in _CONVOLUTIONS:
        return None
    is_first = is_channels_first(node)
    groups = _groups(node, function, is_first) if node.op == "Conv3D" else 1  # Conv2D takes groups
    if not is_first and groups == 1:
        return None
    spec = tf.TensorSpec([None] * len(node.attr["strides"].list.i), node.attr["T"].type)
    return _traced(functools.partial(_convolved, node, is_first, groups), (spec, spec))


def _traced(plain: Callable[..., tf.Tensor], specs: tuple[tf.TensorSpec, ...]) -> Any:
    return tf.function(lambda x, y: plain(x, y), autograph=False).get_concrete_function(*specs)


def _reduced_in_float32(node: Any, x: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    reduce = tf.reduce_mean if node.op == "Mean" else tf.reduce_sum
    keeps_axes = "keep_dims" in node.attr and node.attr["keep_dims"].b
    return tf.cast(reduce(tf.cast(x, tf.float32), axes, keeps_axes), tf.float16)


def _groups(node: Any, function: Any, is_first: bool) -> int:
    arguments = enumerate(function.signature.input_arg)
    owners = {each.name: function.arg_attr[n] for n, each in arguments if n in function.arg_attr}
    owners |= {each.name: each for each in function.node_def}
    x, kernel = (_shape_of(owners.get(name.partition(":")[0])) for name in node.input[:2])
    channels, per_group = x[1 if is_first else -1], kernel[-2]
    return channels // per_group if channels and per_group else 1


def _shape_of(owner: Any) -> tf.TensorShape:
    shapes = owner.attr[_SHAPES].list.shape if owner and _SHAPES in owner.attr else []
    return tf.TensorShape(shapes[0] if shapes else None)


def _convolved(
    node: Any, is_first: bool, groups: int, x: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor:
    """With channels last, one group at a time."""
    rank = x.shape.rank
    order = [0, *range(2, rank), 1] if is_first else list(range(rank))
    options = {"padding": node.attr["padding"].s.decode()}
    for key, width in (("strides", 1), ("dilations", 1), ("explicit_paddings", 2)):
        if key in node.attr and (values := node.attr[key].list.i):
            options[key] = [values[axis * width + n] for axis in order for n in range(width)]
    parts = zip(*(tf.split(t, groups, -1) for t in (tf.transpose(x, order), kernel)), strict=True)
    convolve = getattr(tf.raw_ops, node.op)
    y = tf.concat([convolve(input=own, filter=weights, **options) for own, weights in parts], -1)
    return tf.transpose(y, [order.index(axis) for axis in range(rank)])


def _call_instead(node: Any, plain: Any, library: Any) -> None:
    """Other nodes name its result `output`, which a call's result is named too."""
    library.function.append(plain.function_def)
    for key in [key for key in node.attr if key != _SHAPES]:
        del node.attr[key]
    node.op, node.attr["f"].func.name = "PartitionedCall", plain.function_def.signature.name
    for key, tensors in (("Tin", plain.inputs), ("Tout", plain.outputs)):
        node.attr[key].list.type.extend(tensor.dtype.as_datatype_enum for tensor in tensors)
