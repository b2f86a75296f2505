"""The saved graphs of an output, loaded without tf.Transform."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..schemas.manifest import FeatureSpec
from .images import SIZE_SUFFIX, image_features
from .lazy import Tensor, tf

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def calls_python(graph_def: Any) -> bool:
    """Such a graph runs only in the process that traced it."""
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return any(node.op in _PYTHON_OPS for body in bodies for node in body)


class SavedTransform:
    """transform_fn: from raw columns to what the records hold."""

    def __init__(self, folder: str) -> None:
        self.module = tf.saved_model.load(folder)
        self._function = self.module.transform_fn
        self.specs: dict[str, Any] = dict(self._function.structured_input_signature[0][0])

    def __call__(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A column that is left out gets no rows, and so do the features that are made from it."""
        inputs = {n: raw[n] if n in raw else _no_rows(spec) for n, spec in self.specs.items()}
        return self._function(inputs)

    def output_specs(self) -> dict[str, Any]:
        return self._function.structured_outputs

    def columns_by_output(self) -> dict[str, tuple[str, ...]]:
        """The raw columns that each output is computed from."""
        graph = self._function.graph
        owners = dict(zip((t.op for t in graph.inputs), _owners(self.specs), strict=False))
        sources: dict[Any, set[str]] = {}
        for op in graph.get_operations():  # inputs come before the ops that use them
            own = {owners[op]} if op in owners else set()
            sources[op] = own.union(*(sources.get(tensor.op, ()) for tensor in op.inputs))
        columns: dict[str, set[str]] = {}
        for name, tensor in zip(_owners(self.output_specs()), graph.outputs, strict=True):
            columns.setdefault(name, set()).update(sources[tensor.op])
        return {name: tuple(sorted(found)) for name, found in columns.items()}


def _owners(structure: Mapping[str, Any]) -> Iterable[str]:
    """The key of each flattened tensor."""
    for name in sorted(structure):
        yield from [name] * len(tf.nest.flatten(structure[name], expand_composites=True))


def _no_rows(spec: Any) -> Tensor:
    values = tf.zeros([0], spec.dtype)
    if isinstance(spec, tf.SparseTensorSpec):
        return tf.SparseTensor(tf.zeros([0, 2], tf.int64), values, [0, 0])
    if isinstance(spec, tf.RaggedTensorSpec):
        splits = [tf.zeros([1], tf.int64)] * 2
        return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)
    return values


class ModelInputs:
    """From what the records hold to what a model takes. The loader and the export share it."""

    def __init__(self, features: Mapping[str, FeatureSpec], pixels_folder: str | None) -> None:
        self._features = features
        self.module = tf.saved_model.load(pixels_folder) if pixels_folder else tf.Module()

    def __call__(self, stored: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
        return {name: self._one(name, stored) for name in names}

    def _one(self, name: str, stored: Mapping[str, Tensor]) -> Tensor:
        spec, tensor = self._features[name], stored[name]
        if spec.layout == "image":
            function = self.module.functions[image_features(self._features).index(name)]
            sizes = [stored[name + SIZE_SUFFIX]] if None in spec.shape else []
            return tf.ensure_shape(function(tensor, *sizes), [None, *spec.shape])
        if spec.layout == "list" and isinstance(tensor, tf.SparseTensor):
            rows, count = tensor.indices[:, 0], tensor.dense_shape[0]
            return tf.RaggedTensor.from_value_rowids(tensor.values, rows, count, validate=False)
        return tensor
