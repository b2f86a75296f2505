"""From features to a signature's outputs: through a Keras model, or as they are."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from ...schemas.errors import JobError, quoted, suggestion
from ...schemas.manifest import FeatureSpec, Manifest
from ...schemas.names import safe_names
from ...schemas.private_apis import all_layers
from ...training.inputs import input_name
from ...training.loader import padded_batch


@contextlib.contextmanager
def portable_kernels(model: keras.Model) -> Iterator[None]:
    """Where Keras sees a GPU, it traces a GRU or an LSTM as a cuDNN op, which no CPU can run."""
    before = [(x, x.use_cudnn) for x in all_layers(model) if hasattr(x, "use_cudnn")]
    try:
        for layer, _ in before:
            layer.use_cudnn = False
        yield
    finally:
        for layer, setting in before:
            layer.use_cudnn = setting


def feature_outputs(features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    """A signature gives only plain tensors, so a list is padded, and its lengths come with it."""
    outputs = {}
    for name, value in features.items():
        if isinstance(value, tf.RaggedTensor):
            lengths = value.row_lengths(value.ragged_rank)
            outputs[f"{name}$lengths"] = padded_batch(lengths) if value.ragged_rank > 1 else lengths
            value = padded_batch(value)
        elif isinstance(value, tf.SparseTensor):
            value = tf.sparse.to_dense(tf.sparse.reorder(value))
        outputs[name] = value
    return _safely_named(outputs)


def _model_inputs(model: keras.Model) -> Any:
    try:
        return model.input
    except (AttributeError, ValueError):  # a subclassed model, or a Sequential never called
        inputs = getattr(model, "inputs", None) if isinstance(model, keras.Sequential) else None
        return inputs[0] if inputs else None


def wanted_features(model: keras.Model, manifest: Manifest) -> Any:
    """Feature names, in the structure that the model takes."""
    if not model.built:
        raise JobError(
            "The model is not built. Train it, or call it on a batch, before the export."
        )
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
                f"{suggestion(name, features)} Build it on output.keras_inputs()."
            )
        given, taken = tf.TensorShape(features[name].shape), tf.TensorShape(tensor.shape[1:])
        if not any(
            given.is_compatible_with(s)
            for s in (taken, taken[:-1] if taken[-1:] == [1] else taken, [*taken, 1])
        ):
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


def call_model(
    model: keras.Model, wanted: Any, features: dict[str, tf.Tensor], manifest: Manifest
) -> dict[str, tf.Tensor]:
    inputs = _model_inputs(model)
    tensors = (
        dict(zip(tf.nest.flatten(wanted), tf.nest.flatten(inputs), strict=True))
        if inputs is not None
        else {}
    )
    for name, value in features.items():
        takes_dense = not tensors[name].ragged if tensors else manifest.features[name].padded
        if isinstance(value, tf.RaggedTensor) and takes_dense:
            features[name] = padded_batch(value)
    outputs = model(tf.nest.map_structure(features.__getitem__, wanted), training=False)
    if not isinstance(outputs, Mapping):
        flat = tf.nest.flatten(outputs)
        names = getattr(model, "output_names", None) or [f"output_{n}" for n in range(len(flat))]
        outputs = dict(zip(names if len(flat) > 1 else ["predictions"], flat, strict=True))
    return _safely_named(outputs)


def _safely_named(outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    return {safe: outputs[name] for name, safe in safe_names(outputs).items()}


def check_every_id_fits(predict: Callable[[Any], Any], features: Mapping[str, FeatureSpec]) -> None:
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
