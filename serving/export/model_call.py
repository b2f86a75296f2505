"""A Keras model as one traced function of the features that it reads, for either format."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...schemas.errors import JobError, quoted, suggestion
from ...schemas.manifest import FeatureSpec, Manifest
from ...schemas.names import safe_names
from ...schemas.private_apis import all_layers
from ...training.inputs import input_name
from ...training.loader import padded_batch
from ...training.matrix import Column, as_matrix, features_of, matrix_columns
from ...transforms.saved import TracedTransform
from ..models.converted import PREDICTIONS
from .pruning import needed_ops
from .tf_serving import writable_in_json


class ModelCall:
    """From features by name to the outputs that an export gives."""

    def __init__(self, model: keras.Model, manifest: Manifest) -> None:
        if not model.built:
            fix = "Train it, or call it on a batch, before the export."
            raise JobError(f"The model is not built. {fix}")
        self._model, self._manifest = model, manifest
        self._columns = _matrix_taken(model, manifest)
        self._wanted = features_of(self._columns) or _wanted_features(model, manifest)
        self.specs = {n: spec_of(manifest.features[n]) for n in tf.nest.flatten(self._wanted)}
        """Of the features that it takes."""
        self.padded = {name for name in self.specs if manifest.features[name].padded}
        """Those that it takes as plain tensors, even if they are lists."""
        if not self._columns and (inputs := _model_inputs(model)) is not None:
            pairs = zip(tf.nest.flatten(self._wanted), tf.nest.flatten(inputs), strict=True)
            self.padded = {name for name, tensor in pairs if not tensor.ragged}
        loss, losses = getattr(model, "loss", None), keras.losses
        is_binary = isinstance(loss, losses.BinaryCrossentropy | losses.BinaryFocalCrossentropy)
        self.gives_logits = is_binary and getattr(loss, "from_logits", False)

    def __call__(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        with _portable_kernels(self._model):
            outputs = self._model(self._arguments(features), training=False)
        return signature_outputs(self._named(outputs))

    def on_arrays(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The same under any of Keras's backends, for padded features."""
        arguments = tf.nest.map_structure(np.asarray, self._arguments(features))
        outputs = self._named(self._model(arguments, training=False))
        tensors = {name: tf.constant(keras.ops.convert_to_numpy(x)) for name, x in outputs.items()}
        return {name: tensor.numpy() for name, tensor in signature_outputs(tensors).items()}

    def _arguments(self, features: Mapping[str, Any]) -> Any:
        if self._columns:
            matrix = as_matrix(features, self._manifest, self._columns)
            return tf.cast(matrix, "float64" if self._model.dtype == "float64" else "float32")

        def argument(name: str) -> Any:
            is_padded = name in self.padded and isinstance(features[name], tf.RaggedTensor)
            return padded_batch(features[name]) if is_padded else features[name]

        return tf.nest.map_structure(argument, self._wanted)

    def _named(self, outputs: Any) -> Mapping[str, Any]:
        if isinstance(outputs, Mapping):
            return outputs
        flat = tf.nest.flatten(outputs)
        names = getattr(self._model, "output_names", None)
        names = names or [f"output_{n}" for n in range(len(flat))]
        return dict(zip(names if len(flat) > 1 else [PREDICTIONS], flat, strict=True))


def traced(function: Any, spec: Any) -> Any:
    traced = tf.function(lambda x: function(x), input_signature=[spec], autograph=False)
    traced.get_concrete_function()
    return traced


def spec_of(spec: FeatureSpec) -> tf.TypeSpec:
    shape = [None, *spec.shape]
    if spec.is_variable_list:
        return tf.RaggedTensorSpec(shape, spec.dtype, max(1, spec.shape.count(None)), tf.int64)
    if spec.layout == "sparse":
        return tf.SparseTensorSpec([None] * len(shape), spec.dtype)
    return tf.TensorSpec(shape, spec.dtype)


def signature_outputs(features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    """A signature gives only plain tensors, so a list is padded, and its lengths come with it."""
    outputs = {}
    for name, value in features.items():
        if isinstance(value, tf.RaggedTensor):
            lengths = value.row_lengths(value.ragged_rank)
            outputs[f"{name}$lengths"] = padded_batch(lengths) if value.ragged_rank > 1 else lengths
            value = padded_batch(value)
        elif isinstance(value, tf.SparseTensor):
            value = tf.sparse.to_dense(tf.sparse.reorder(value))
        outputs[name] = writable_in_json(name, value)
    return {safe: outputs[name] for name, safe in safe_names(outputs).items()}


def without_unread_features(
    model: TracedTransform, taken: list[str]
) -> tuple[list[str], Callable[[Any], Any]]:
    """The features that a model reads, and its function of those. A subclass takes them all."""
    read = set().union(*model.columns_by_output().values())
    if not read:
        raise JobError("The model's outputs depend on no feature. Make it give a row per row.")
    if len(read) == len(taken):
        return taken, model.function
    outputs = list(model.output_specs())
    ops = needed_ops(model, read, outputs)
    return [name for name in taken if name in read], lambda x: model.copied(x, ops, outputs)


@contextlib.contextmanager
def _portable_kernels(model: keras.Model) -> Iterator[None]:
    """Where Keras sees a GPU, it traces a GRU or an LSTM as a cuDNN op, which no CPU can run."""
    before = [(x, x.use_cudnn) for x in all_layers(model) if hasattr(x, "use_cudnn")]
    try:
        for layer, _ in before:
            layer.use_cudnn = False
        yield
    finally:
        for layer, setting in before:
            layer.use_cudnn = setting


def _model_inputs(model: keras.Model) -> Any:
    try:
        return model.input
    except (AttributeError, ValueError):  # a subclassed model, or a Sequential never called
        inputs = getattr(model, "inputs", None) if isinstance(model, keras.Sequential) else None
        return inputs[0] if inputs else None


def _matrix_taken(model: keras.Model, manifest: Manifest) -> list[Column]:
    """The columns of `to_matrix`, if the model's one input is as wide and is not a feature's."""
    inputs, columns = _model_inputs(model), matrix_columns(manifest)
    if inputs is None:  # a subclass remembers what it was first called on
        shape = (model.get_build_config() or {}).get("input_shape")
    else:
        first, *others = tf.nest.flatten(inputs)
        is_named = isinstance(inputs, Mapping) or first.name in map(input_name, manifest.features)
        shape = None if others or is_named or len(manifest.inputs) == 1 else first.shape
    is_matrix = isinstance(shape, tuple | list) and list(shape[1:]) == [len(columns)]
    return columns if is_matrix else []


def _wanted_features(model: keras.Model, manifest: Manifest) -> Any:
    """Feature names, in the structure that the model takes."""
    features, inputs = manifest.inputs, _model_inputs(model)
    by_input_name = {input_name(name): name for name in features}

    def feature_for(name: str, tensor: keras.KerasTensor) -> str:
        name = name if name in features else by_input_name.get(name, name)
        if name not in features and len(features) == 1 and len(tf.nest.flatten(inputs)) == 1:
            name = next(iter(features))
        if name not in features:
            problem = "the weight" if name == manifest.weight else "not a feature"
            problem = "the label" if name in manifest.label else problem
            raise JobError(
                f"The model's input {quoted(name)} is {problem}. "
                f"{suggestion(name, features)} Build it on output.keras_inputs(), or on all the "
                "columns of output.to_matrix."
            )
        given, taken = tf.TensorShape(features[name].shape), tf.TensorShape(tensor.shape[1:])
        shapes = taken, taken[:-1] if taken[-1:] == [1] else taken, [*taken, 1]
        if not any(map(given.is_compatible_with, shapes)):
            raise JobError(
                f"The model's input {quoted(name)} has the shape {taken}, and the feature "
                f"{given}. Build it on output.keras_inputs(), without windows."
            )
        return name

    if inputs is None:
        return {name: name for name in features}
    if isinstance(inputs, Mapping):
        return {key: feature_for(key, tensor) for key, tensor in inputs.items()}
    return tf.nest.map_structure(lambda tensor: feature_for(tensor.name, tensor), inputs)


def check_ids_fit(predict: Callable[[Any], Any], features: Mapping[str, FeatureSpec]) -> None:
    """Calls the model on each feature's largest id, so it works for a model of any build."""
    largest = {
        name: spec.cardinality - 1
        for name, spec in features.items()
        if spec.cardinality and spec.dtype == "int64"
    }

    def overruns(names: Collection[str]) -> bool:
        row = [_row(spec, largest[n] if n in names else 0) for n, spec in features.items()]
        try:
            predict(row)
        except tf.errors.OpError as error:  # a made-up row may fail for other reasons too
            return "is not in [0," in error.message
        return False

    if largest and overruns(largest) and not overruns(()):
        for name in filter(lambda name: overruns([name]), largest):
            raise JobError(
                f"The model has no embedding for id {largest[name]} of feature {quoted(name)}. "
                "Build it with this output's cardinality, or export it with the output that it "
                "was trained on."
            )


def _row(spec: FeatureSpec, value: int) -> Any:
    shape = [1, *(1 if size is None else size for size in spec.shape)]
    dense = tf.constant("" if spec.dtype == "string" else value, spec.dtype, shape)
    if spec.is_variable_list:
        return tf.RaggedTensor.from_tensor(dense, ragged_rank=max(1, spec.shape.count(None)))
    return tf.sparse.from_dense(dense) if spec.layout == "sparse" else dense
