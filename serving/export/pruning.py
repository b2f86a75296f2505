"""The part of a saved graph that some outputs need, so that an export holds no other fitted value.

It goes by the graph's own edges, and so is the same for any op, any user's code and any format.
"""

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from ...runtime.description import TALLIES, Description
from ...runtime.featurizer import not_finite_reason
from ...schemas.errors import JobError
from ...schemas.manifest import Manifest
from ...transforms.images import SIZE_SUFFIX
from ...transforms.ops.common.token_tallies import (
    function_tally,
    has_function_vocabulary,
    saved_tallies,
)
from ...transforms.raw import cleaned, flat_values, raw_signature, with_flat_values
from ...transforms.saved import ModelInputs, SavedTransform, TracedTransform, called_functions
from ...transforms.stacks.parts import Narrowing, needed_inputs
from ...transforms.values import require


class ServedFeatures:
    """From the raw columns of an export to its features, as a model gets them."""

    def __init__(
        self,
        manifest: Manifest,
        graph_folder: str,
        description: Description,
        pixels_folder: str | None = None,
    ) -> None:
        # Another thread is outside the caller's tf.distribute scope, which would mirror variables.
        with ThreadPoolExecutor(1) as thread:
            self._whole = whole = thread.submit(SavedTransform, graph_folder).result()
        self._names, self._columns = description.features, description.input_columns
        self._may_be_nan = [name for name in self._names if manifest.features[name].may_be_nan]
        self._cleans = manifest.graph_cleans
        self._model_inputs = ModelInputs(manifest.features, pixels_folder)
        images = [name for name in self._names if manifest.features[name].layout == "image"]
        outputs = {*self._names, *(n + SIZE_SUFFIX for n in images)} & whole.output_specs().keys()
        schema = {name: column.kind for name, column in self._columns.items()}
        self._tallies = saved_tallies(whole.function.graph, self._names)
        specs = {name: manifest.features[name] for name in self._names}
        self._function_ids = {n: spec for n, spec in specs.items() if has_function_vocabulary(spec)}
        self.vocabularies = [*self._tallies, *self._function_ids]
        inner = [x for own in self._tallies.values() for tally in own for x in tally]
        self._ops = needed_ops(whole, schema, outputs, inner)
        captures = whole.captures()
        self._tables = Narrowing(self._ops).tables(captures)
        captures |= {op: table.resource_handle for op, table in self._tables.items()}

        def copy(raw: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            found = whole.copied(raw, self._ops, outputs, inner, captures)
            counts = [
                functools.reduce(operator.add, (found[x.name] for x in of_steps))
                for own in self._tallies.values()
                for of_steps in zip(*own, strict=True)
            ]
            stored = {name: found[name] for name in outputs}
            return stored | ({TALLIES: tf.stack(counts, 1)} if counts else {})

        traced = tf.function(copy, autograph=False)
        self._function = traced.get_concrete_function(raw_signature(schema))

    def tallied(self, raw: Mapping[str, tf.Tensor]) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
        """The features and, if it has `vocabularies`, the TALLIES under that name."""
        stored = self._function(raw if self._cleans else cleaned(raw, self._columns))
        features = self._model_inputs(stored, self._names)
        counts = [stored[TALLIES]] if self._tallies else []
        for name, spec in self._function_ids.items():
            counts.append(tf.stack(function_tally(features[name], spec), 1))
        return features, {TALLIES: tf.concat(counts, 1)} if counts else {}

    def finite(self, raw: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        """The features alone. It fails where a preprocessing_fn gives NaN or infinity."""
        return self.checked(self.tallied(raw)[0])

    def checked(self, features: dict[str, Any]) -> dict[str, Any]:
        for name in self._may_be_nan:
            flat = flat_values(features[name])
            flat = require(tf.math.is_finite(flat), not_finite_reason(name), flat)
            features[name] = with_flat_values(features[name], flat)
        return features

    def resources(self) -> list[Any]:
        """The tables, variables and assets that must be saved with it."""
        kept = self._ops - self._tables.keys()
        captured = [value for op, value in self._whole.captures().items() if op in kept]
        return [*_owners(captured, self._whole.module), *self._tables.values()]


def needed_ops(
    function: TracedTransform,
    columns: Collection[str],
    outputs: Collection[str],
    inner: Iterable[tf.Tensor] = (),
) -> set[Any]:
    """Those that compute these outputs and tensors, and the checks that belong to no other result.

    A preprocessing_fn may assert something of a column without any output waiting for that.
    """
    graph, available = function.function.graph, function.ops_within(columns)

    def prerequisites(op: Any) -> list[Any]:
        return needed_inputs(op) + [check for check in _awaited(op) if check in available]

    needed = _reached(
        (tensor.op for tensor in (*function.output_tensors(outputs), *inner)), prerequisites
    )
    stateful = [op for op in graph.get_operations() if op.op_def.is_stateful]
    effects = _effects(stateful, graph)
    unread = set(stateful) - _reached(effects, needed_inputs)
    others = _reached([*(tensor.op for tensor in graph.outputs), *unread], prerequisites) - needed
    for op in graph.get_operations():  # inputs come before the ops that use them
        if not others.isdisjoint(needed_inputs(op)):
            others.add(op)
    checks = (op for op in effects if op in available and op not in others)
    return needed | _reached(checks, needed_inputs)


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
