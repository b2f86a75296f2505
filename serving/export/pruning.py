"""The part of a saved graph that some outputs need, so that an export holds no other fitted value.

It goes by the graph's own edges, and so is the same for any op, any user's code and any format.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import tensorflow as tf

from ...schemas.errors import JobError
from ...schemas.value_type import ValueType
from ...transforms.raw import raw_signature
from ...transforms.saved import SavedTransform, TracedTransform, called_functions


class PrunedTransform:
    """One flat function from these columns to these outputs, and what must be saved with it."""

    def __init__(
        self, whole: SavedTransform, columns: Mapping[str, ValueType], outputs: Collection[str]
    ) -> None:
        ops = needed_ops(whole, columns, outputs)
        copy = tf.function(lambda raw: whole.copied(raw, ops, outputs), autograph=False)
        self.function = copy.get_concrete_function(raw_signature(columns))
        captured = [value for op, value in whole.captures().items() if op in ops]
        self.resources = _owners(captured, whole.module)
        """Tables, variables and assets."""


def needed_ops(
    function: TracedTransform, columns: Collection[str], outputs: Collection[str]
) -> set[Any]:
    """Those that compute these outputs, and the checks that belong to no other result.

    A preprocessing_fn may assert something of a column without any output waiting for that.
    """
    graph, available = function.function.graph, function.ops_within(columns)

    def inputs(op: Any) -> list[Any]:
        return [tensor.op for tensor in op.inputs]

    def prerequisites(op: Any) -> list[Any]:
        return inputs(op) + [check for check in _awaited(op) if check in available]

    needed = _reached((tensor.op for tensor in function.output_tensors(outputs)), prerequisites)
    stateful = [op for op in graph.get_operations() if op.op_def.is_stateful]
    effects = _effects(stateful, graph)
    unread = set(stateful) - _reached(effects, inputs)
    others = _reached([*(tensor.op for tensor in graph.outputs), *unread], prerequisites) - needed
    for op in graph.get_operations():  # inputs come before the ops that use them
        if not others.isdisjoint(inputs(op)):
            others.add(op)
    return needed | _reached((op for op in effects if op in available and op not in others), inputs)


def _awaited(op: Any) -> list[Any]:
    """What the op's author made it wait for, with tf.control_dependencies.

    Tracing adds such edges too, which would tie all outputs together: they keep stateful ops in
    order, and lead from each of those through a NoOp to every output.
    """
    if op.op_def.is_stateful or any(tensor.dtype == tf.resource for tensor in op.inputs):
        return []
    return [other for other in op.control_inputs if other.type != "NoOp"]


def _effects(stateful: Iterable[Any], graph: Any) -> list[Any]:
    """The ops that matter even if nothing reads them. Most assertions are inside a tf.cond."""
    library = {each.signature.name: each for each in graph.as_graph_def().library.function}

    def asserts(op: Any) -> bool:
        functions = called_functions([op.node_def], library)
        return any(node.op == "Assert" for function in functions for node in function.node_def)

    return [op for op in stateful if not op.outputs or asserts(op)]


def _reached(starts: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> set[Any]:
    found, pending = set(), list(starts)
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += following(op)
    return found


def _owners(captured: Iterable[tf.Tensor], module: Any) -> list[Any]:
    """The objects of a loaded graph that these tensors stand for, and the files that fill them."""
    by_tensor = {
        id(_tensor_of(owner)): owner for owner in tf.train.TrackableView(module).descendants()
    }
    found, pending = {}, list(captured)
    for key in map(id, pending):
        if key in by_tensor and key not in found:
            found[key] = by_tensor[key]
            pending += _captured_by(found[key])
    return list(found.values())


def _tensor_of(owner: Any) -> tf.Tensor | None:
    if isinstance(owner, tf.Variable):
        return owner.handle
    if isinstance(owner, tf.saved_model.Asset):
        return owner.asset_path
    is_table = isinstance(owner, tf.saved_model.experimental.TrackableResource)
    return owner.resource_handle if is_table else None


def _captured_by(owner: Any) -> list[tf.Tensor]:
    """By a table's initializer, whose file tf.Transform may keep apart from the table."""
    functions = (f for x in vars(owner).values() for f in getattr(x, "concrete_functions", ()))
    captured = [tensor for function in functions for tensor in function.captured_inputs]
    if any(tensor.dtype == tf.variant for tensor in captured):
        raise JobError(
            "The preprocessing_fn fills a table from a tf.data.Dataset, which TensorFlow can't "
            'save again. If a vocabulary has file_format="tfrecord_gzip", remove that argument.'
        )
    return captured
