"""The saved graphs of an output, loaded without tf.Transform."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..schemas.manifest import GRAPH, PIXELS_GRAPH, FeatureSpec
from ..storage.outputs import OutputFiles
from .failures import readable_failures
from .images.pixels import SIZE_SUFFIX, image_features
from .lazy import Tensor, tf
from .traced import TracedTransform, owners_of
from .values import sparse_to_ragged

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def calls_python(graph_def: Any) -> bool:
    """Such a graph runs only in the process that traced it."""
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return any(node.op in _PYTHON_OPS for body in bodies for node in body)


class SavedTransform(TracedTransform):
    """transform_fn: from raw columns to what the records hold."""

    def __init__(self, folder: str) -> None:
        self.module = tf.saved_model.load(folder)
        super().__init__(self.module.transform_fn)
        self._narrowed: dict[frozenset[str], Any] = {}

    @readable_failures()
    def __call__(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The outputs that these columns suffice for."""
        given = {name: raw[name] for name in self.specs if name in raw}
        if len(given) == len(self.specs):
            return self._function(given)
        if (names := frozenset(given)) not in self._narrowed:
            specs = {name: self.specs[name] for name in given}
            narrowed = tf.function(self.inlined, autograph=False)
            self._narrowed[names] = narrowed.get_concrete_function(specs)
        return self._narrowed[names](given)

    def inlined(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Copies the graph into the one being traced, without any op on a column that is absent.

        No stand-in for such a column would do: an empty one can't be added to a full one, and a
        made-up one may not parse.
        """
        raw = {name: raw[name] for name in self.specs if name in raw}
        graph, needs = self._function.graph, self.columns_by_output()
        kept = {op.name for op, columns in self._columns_by_op().items() if columns <= raw.keys()}
        whole = graph.as_graph_def()
        copy = tf.compat.v1.GraphDef(versions=whole.versions, library=whole.library)
        copy.node.extend(node for node in whole.node if node.name in kept)
        for node in copy.node:
            node.input[:] = [name for name in node.input if name[0] != "^" or name[1:] in kept]
        values = tf.nest.flatten(raw, expand_composites=True) + self._function.captured_inputs
        names = (tensor.name for tensor in graph.inputs if tensor.op.name in kept)
        feeds = {name: tf.identity(value) for name, value in zip(names, values, strict=True)}
        outputs = {
            name: x for name, x in self.output_specs().items() if set(needs[name]) <= raw.keys()
        }
        owned = zip(owners_of(self.output_specs()), graph.outputs, strict=True)
        fetches = [tensor for name, tensor in owned if name in outputs]
        results = tf.graph_util.import_graph_def(copy, feeds, [tensor.name for tensor in fetches])
        for result, tensor in zip(results or [], fetches, strict=True):
            result.set_shape(tensor.shape)
        return tf.nest.pack_sequence_as(outputs, results or [], expand_composites=True)

    def serving_module(self) -> Any:
        """For an export, which has no use for what only writing records needs."""
        if hasattr(self.module, "writing"):
            del self.module.writing
        return self.module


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
            return sparse_to_ragged(tensor)
        return tensor


def load_graphs(files: OutputFiles) -> tuple[SavedTransform, ModelInputs]:
    with files.unchanged():
        return SavedTransform(files.on_disk(GRAPH)), load_model_inputs(files)


def load_model_inputs(files: OutputFiles) -> ModelInputs:
    with files.unchanged():
        pixels = files.on_disk(PIXELS_GRAPH) if files.manifest.has_images else None
        return ModelInputs(files.manifest.features, pixels)
