"""Saved graphs, loaded without tf.Transform: what they compute, and why they fail."""

import contextlib
import functools
import hashlib
import importlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..columns.arrays import as_text
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import PIXELS_GRAPH, FeatureSpec
from ..storage.outputs import OutputFiles
from .images import SIZE_SUFFIX, image_features
from .raw import flat_values, with_flat_values
from .stacks.parts import Narrowing, in_empty_stacks, needed_inputs
from .values import sparse_to_ragged

FLOAT64_FN = "float64_fn"
"""Beside transform_fn, if a column is float64. tf.Transform takes only float32."""
FROM_VALUES_FN = "from_window_values_fn"
"""For a run of a job with events: it takes their window values in their place."""
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def load_saved_model(folder: str) -> Any:
    """Every graph is loaded here. A preprocessing_fn may use the ops of tensorflow_text."""
    _register_text_ops()
    return tf.saved_model.load(folder)


@functools.cache
def _register_text_ops() -> None:
    """Like tf.Transform, it does without them if they are absent or for another TensorFlow."""
    with contextlib.suppress(ImportError, tf.errors.NotFoundError):
        importlib.import_module("tensorflow_text")


def cause_of(error: Exception) -> str:
    """The line of a TensorFlow error that says what went wrong."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    noise = ("Graph execution", "Detected at", "File ", "[[", "<stack", "0 ", "2 root")
    causes = [line for line in lines if line and not line.startswith(noise)]
    return (causes[-1] if causes else "no reason given").rpartition("}} ")[2].rstrip(".")


@contextlib.contextmanager
def readable_failures() -> Iterator[None]:
    """An op's error may quote its input. If that is not UTF-8, TensorFlow fails to raise it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise tf.errors.InvalidArgumentError(None, None, as_text(error.object)) from None


class TracedTransform:
    """A concrete function, as it was traced or as it is loaded."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.specs: dict[str, Any] = dict(function.structured_input_signature[0][0])
        self._narrowed: dict[frozenset[str], Any] = {}

    @readable_failures()
    def __call__(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The outputs that these columns suffice for."""
        given = self._taken(raw)
        if len(given) == len(self.specs):
            return self.function(given)
        if (names := frozenset(given)) not in self._narrowed:
            specs = {name: self.specs[name] for name in given}
            narrowed = tf.function(self.inlined, autograph=False)
            self._narrowed[names] = narrowed.get_concrete_function(specs)
        return self._narrowed[names](given)

    def output_specs(self) -> dict[str, Any]:
        return self.function.structured_outputs

    def columns_by_output(self) -> dict[str, tuple[str, ...]]:
        """The raw columns that each output is computed from."""
        graph, sources = self.function.graph, self._columns_by_op()
        columns: dict[str, set[str]] = {}
        for name, tensor in zip(owners_of(self.output_specs()), graph.outputs, strict=True):
            columns.setdefault(name, set()).update(sources[tensor.op])
        return {name: tuple(sorted(found)) for name, found in columns.items()}

    def output_tensors(self, names: Collection[str]) -> list[Tensor]:
        owned = zip(owners_of(self.output_specs()), self.function.graph.outputs, strict=True)
        return [tensor for name, tensor in owned if name in names]

    def ops_within(self, columns: Collection[str]) -> set[Any]:
        """Those that read no other column."""
        given = set(columns)
        return {op for op, read in self._columns_by_op().items() if read <= given}

    def captures(self) -> dict[Any, Tensor]:
        """Each table, variable, asset and analyzer's result, by the op that takes it in."""
        ops = (tensor.op for tensor in reversed(self.function.graph.inputs))
        return dict(zip(ops, reversed(self.function.captured_inputs), strict=False))

    def inlined(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Copies the graph into the one being traced, without any op on a column that is absent.

        No stand-in for such a column would do: an empty one can't be added to a full one, and a
        made-up one may not parse.
        """
        names = [name for name, read in self.columns_by_output().items() if set(read) <= raw.keys()]
        ops = self.ops_within(raw)
        return self.copied(raw, ops - in_empty_stacks(self.function.graph, ops), names)

    def copied(
        self,
        raw: Mapping[str, Tensor],
        ops: Collection[Any],
        names: Collection[str],
        inner: Sequence[Tensor] = (),
        captures: Mapping[Any, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """These outputs, from a copy of these ops in the graph that is being traced.

        It also gives the `inner` tensors, under their names in the graph. `captures` take the place
        of its own.
        """
        graph, raw = self.function.graph, self._taken(raw)
        owned = zip(owners_of(self.specs), graph.inputs, strict=False)
        inputs = (tensor.op for name, tensor in owned if name in raw)
        values = dict(zip(inputs, tf.nest.flatten(raw, expand_composites=True), strict=True))
        values |= captures or self.captures()
        read = {tensor.op for op in ops for tensor in op.inputs}
        feeds = {op.name: _in_graph(value) for op, value in values.items() if op in read}
        whole = graph.as_graph_def(add_shapes=True)
        # TensorFlow refuses to save a function whose name it knows with other attributes.
        whole.library.CopyFrom(graph.as_graph_def().library)
        copy, fetches = (
            _part_of(whole, {*ops} - values.keys()),
            [*self.output_tensors(names), *inner],
        )
        results = tf.graph_util.import_graph_def(copy, feeds, [x.name for x in fetches]) or []
        for result, tensor in zip(results, fetches, strict=True):
            result.set_shape(tensor.shape)
        outputs = {name: self.output_specs()[name] for name in names}
        count = len(results) - len(inner)
        packed = tf.nest.pack_sequence_as(outputs, results[:count], expand_composites=True)
        return packed | {x.name: own for x, own in zip(inner, results[count:], strict=True)}

    def _taken(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A preprocessing_fn takes a float64 column as float32."""
        taken = {name: raw[name] for name in self.specs if name in raw}
        return taken | {
            name: with_flat_values(x, tf.cast(flat_values(x), tf.float32))
            for name, x in taken.items()
            if x.dtype == tf.float64 != self.specs[name].dtype
        }

    def digest(self) -> str:
        """A hash of its ops and constants, which leaves out the names that tracing gave them."""
        graph = self.function.graph
        whole = graph.as_graph_def()
        bodies = {function.signature.name: function.node_def for function in whole.library.function}

        def of_node(node: Any) -> str:
            parts: list[Any] = [node.op]
            for key, value in sorted(node.attr.items()):
                if called := _functions_in(value):
                    parts += [sorted(map(of_node, bodies[name])) for name in called]
                elif not key.startswith("_") and key != "shared_name":
                    parts.append(value.SerializeToString(deterministic=True))
            return _hash(parts)

        columns, captured = self._columns_by_op(), self._captured_values()
        hashes: dict[Any, str] = {}
        for op in graph.get_operations():
            inputs = [(hashes[tensor.op], tensor.value_index) for tensor in op.inputs]
            own = [of_node(op.node_def), captured.get(op), sorted(columns[op])]
            hashes[op] = _hash([own, inputs])
        variables = [_bytes_of(variable) for variable in graph.variables]
        return _hash([[hashes[tensor.op] for tensor in graph.outputs], sorted(variables)])

    def _captured_values(self) -> dict[Any, bytes]:
        """What analyzers gave, by the op that takes it in. An asset's path loses its folder."""
        return {
            op: tf.io.serialize_tensor(_without_folder(value)).numpy()
            for op, value in self.captures().items()
            if value.dtype != tf.resource
        }

    def _columns_by_op(self) -> dict[Any, set[str]]:
        graph = self.function.graph
        owners = dict(zip((t.op for t in graph.inputs), owners_of(self.specs), strict=False))
        return columns_by_op(graph, owners)


def columns_by_op(graph: Any, owners: Mapping[Any, str]) -> dict[Any, set[str]]:
    """The raw columns that each op is computed from. `owners` has the column of each input's op."""
    sources: dict[Any, set[str]] = {}
    for op in graph.get_operations():  # inputs come before the ops that use them
        own = {owners[op]} if op in owners else set()
        sources[op] = own.union(*(sources.get(given, ()) for given in needed_inputs(op)))
    return sources


def _in_graph(value: Tensor) -> Tensor:
    return value if tf.is_symbolic_tensor(value) else tf.identity(value)


def _part_of(whole: Any, ops: Collection[Any]) -> Any:
    """A GraphDef of these ops. It has only the functions that they call, which hold constants."""
    kept, part = {op.name for op in ops}, tf.compat.v1.GraphDef(versions=whole.versions)
    part.node.extend(node for node in whole.node if node.name in kept)
    for node in part.node:
        node.input[:] = [name for name in node.input if name[0] != "^" or name[1:] in kept]
        node.attr.pop("_gradient_op_type", None)  # it is of the original's tensors
    Narrowing(ops).apply_to(part.node)
    library = {function.signature.name: function for function in whole.library.function}
    part.library.function.extend(called_functions(part.node, library))
    return part


def called_functions(nodes: Sequence[Any], library: Mapping[str, Any]) -> list[Any]:
    """The FunctionDefs that these NodeDefs call, at any depth."""
    found, pending = {}, list(nodes)
    for node in pending:
        for name in (node.op, *(name for x in node.attr.values() for name in _functions_in(x))):
            if name in library and name not in found:
                found[name] = library[name]
                pending += library[name].node_def
    return [found[name] for name in sorted(found)]


def _functions_in(attribute: Any) -> list[str]:
    functions = [attribute.func] if attribute.HasField("func") else attribute.list.func
    return [function.name for function in functions]


def _bytes_of(variable: Any) -> bytes:
    if variable.dtype == tf.string:  # NumPy would give the strings' addresses
        return tf.io.serialize_tensor(variable).numpy()
    return variable.numpy().tobytes()


def _without_folder(value: Tensor) -> Tensor:
    is_path = value.dtype == tf.string and value.shape == () and os.path.isfile(value.numpy())
    return tf.constant(os.path.basename(value.numpy())) if is_path else value


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def owners_of(structure: Mapping[str, Any]) -> Iterable[str]:
    """The key of each flattened tensor."""
    for name in sorted(structure):
        yield from [name] * len(tf.nest.flatten(structure[name], expand_composites=True))


def calls_python(graph_def: Any) -> bool:
    """Such a graph runs only in the process that traced it."""
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return any(node.op in _PYTHON_OPS for body in bodies for node in body)


class SavedTransform(TracedTransform):
    """transform_fn: from raw columns to what the records hold."""

    def __init__(self, folder: str) -> None:
        self.module = load_saved_model(folder)
        super().__init__(getattr(self.module, FLOAT64_FN, self.module.transform_fn))


class ModelInputs:
    """From what the records hold to what a model takes. The loader and the export share it."""

    def __init__(self, features: Mapping[str, FeatureSpec], pixels: Any = None) -> None:
        """`pixels` is `pixels_fn`, or its folder."""
        self._features = features
        self.module = load_saved_model(pixels) if isinstance(pixels, str) else pixels or tf.Module()

    def __call__(self, stored: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
        return {name: self._one(name, stored) for name in names}

    def _one(self, name: str, stored: Mapping[str, Tensor]) -> Tensor:
        spec, tensor = self._features[name], stored[name]
        if spec.layout == "image":
            function = self.module.functions[image_features(self._features).index(name)]
            sizes = [stored[name + SIZE_SUFFIX]] if None in spec.shape else []
            return tf.ensure_shape(function(tensor, *sizes), [None, *spec.shape])
        if spec.layout == "list" and isinstance(tensor, tf.SparseTensor):
            return sparse_to_ragged(tensor)
        return tensor


def load_model_inputs(files: OutputFiles) -> ModelInputs:
    with files.unchanged():
        pixels = files.on_disk(PIXELS_GRAPH) if files.manifest.has_images else None
        return ModelInputs(files.manifest.features, pixels)
