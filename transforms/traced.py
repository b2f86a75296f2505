"""What the graph of a function from raw columns to features tells of itself."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .lazy import Tensor, tf


class TracedTransform:
    """A concrete function, as it was traced or as it is loaded."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.specs: dict[str, Any] = dict(function.structured_input_signature[0][0])

    def output_specs(self) -> dict[str, Any]:
        return self._function.structured_outputs

    def columns_by_output(self) -> dict[str, tuple[str, ...]]:
        """The raw columns that each output is computed from."""
        graph, sources = self._function.graph, self._columns_by_op()
        columns: dict[str, set[str]] = {}
        for name, tensor in zip(owners_of(self.output_specs()), graph.outputs, strict=True):
            columns.setdefault(name, set()).update(sources[tensor.op])
        return {name: tuple(sorted(found)) for name, found in columns.items()}

    def digest(self) -> str:
        """A hash of its ops and constants, which leaves out the names that tracing gave them."""
        graph = self._function.graph
        whole = graph.as_graph_def()
        bodies = {function.signature.name: function.node_def for function in whole.library.function}

        def of_node(node: Any) -> str:
            parts: list[Any] = [node.op]
            for key, value in sorted(node.attr.items()):
                if called := [value.func] if value.HasField("func") else value.list.func:
                    parts += [sorted(map(of_node, bodies[each.name])) for each in called]
                elif not key.startswith("_") and key != "shared_name":
                    parts.append(value.SerializeToString(deterministic=True))
            return _hash(parts)

        columns, captured = self._columns_by_op(), self._captured_values()
        hashes: dict[Any, str] = {}
        for op in graph.get_operations():
            inputs = [(hashes[tensor.op], tensor.value_index) for tensor in op.inputs]
            own = [of_node(op.node_def), captured.get(op), sorted(columns[op])]
            hashes[op] = _hash([own, inputs])
        variables = [variable.numpy().tobytes() for variable in graph.variables]
        return _hash([[hashes[tensor.op] for tensor in graph.outputs], sorted(variables)])

    def _captured_values(self) -> dict[Any, bytes]:
        """What analyzers gave, by the op that takes it in. An asset's path loses its folder."""
        function = self._function
        pairs = zip(function.graph.inputs[::-1], function.captured_inputs[::-1], strict=False)
        return {
            tensor.op: tf.io.serialize_tensor(_without_folder(value)).numpy()
            for tensor, value in pairs
            if value.dtype != tf.resource
        }

    def _columns_by_op(self) -> dict[Any, set[str]]:
        graph = self._function.graph
        owners = dict(zip((t.op for t in graph.inputs), owners_of(self.specs), strict=False))
        return columns_by_op(graph, owners)


def columns_by_op(graph: Any, owners: Mapping[Any, str]) -> dict[Any, set[str]]:
    """The raw columns that each op is computed from. `owners` has the column of each input's op."""
    sources: dict[Any, set[str]] = {}
    for op in graph.get_operations():  # inputs come before the ops that use them
        own = {owners[op]} if op in owners else set()
        sources[op] = own.union(*(sources.get(tensor.op, ()) for tensor in op.inputs))
    return sources


def _without_folder(value: Tensor) -> Tensor:
    is_path = value.dtype == tf.string and value.shape == () and os.path.isfile(value.numpy())
    return tf.constant(os.path.basename(value.numpy())) if is_path else value


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def owners_of(structure: Mapping[str, Any]) -> Iterable[str]:
    """The key of each flattened tensor."""
    for name in sorted(structure):
        yield from [name] * len(tf.nest.flatten(structure[name], expand_composites=True))
