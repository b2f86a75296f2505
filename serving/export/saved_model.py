"""Traces the signatures through the graph and the model, and writes the SavedModel to a folder."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ...runtime.description import DESCRIPTION, EXAMPLES, PARTS, TEXT, TYPED, Description
from ...runtime.featurizer import not_finite_reason
from ...runtime.requests import Request, as_request, as_tensors, made_up_row, spelled, typed_dtype
from ...schemas.errors import JobError, quoted, suggestion
from ...schemas.manifest import ColumnSpec, FeatureSpec, Manifest
from ...schemas.names import safe_names
from ...schemas.private_apis import all_layers, attach_to_archive
from ...storage.disk import LocalPath
from ...training.inputs import input_name
from ...training.loader import padded_batch
from ...transforms.images import SIZE_SUFFIX
from ...transforms.raw import cleaned, flat_values, with_flat_values
from ...transforms.saved import ModelInputs, SavedTransform, TracedTransform
from ...transforms.values import require
from .inputs import from_examples, from_text, from_typed
from .pruning import PrunedTransform, needed_ops
from .tf_serving import adapt_to_tf_serving, writable_in_json, write_warmup


@dataclass(frozen=True)
class Blueprint:
    """All that the export is made from, but for the model. Another process can take it over."""

    manifest: Manifest
    graph_folder: str
    pixels_folder: str | None
    draft: LocalPath

    def write(self, model: keras.Model | None) -> None:
        manifest = self.manifest
        wanted = list(manifest.inputs) if model is None else _wanted_features(model, manifest)
        taken = {name: _spec_of(manifest.features[name]) for name in tf.nest.flatten(wanted)}
        if not taken:
            raise JobError("This output has no feature but its label. Add one to the job.")

        def outputs_of(features: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            if model is None:
                return _signature_outputs({name: features[name] for name in taken})
            with _portable_kernels(model):
                return _signature_outputs(_call_model(model, wanted, dict(features), manifest))

        whole = TracedTransform(_traced(outputs_of, taken).get_concrete_function())
        names, predict = _without_unread_features(whole, list(taken))
        description = Description.of(manifest, names, model is not None, taken)
        parts, specs = self._features(description)
        parts.model_variables = list(whole.function.variables)
        parts.predict = _traced(
            lambda values: predict(dict(zip(names, values, strict=True))), [taken[n] for n in names]
        )
        archive = keras.export.ExportArchive()
        if model is not None:
            _check_ids_fit(parts.predict, {name: manifest.features[name] for name in names})
            archive.track(model)
        attach_to_archive(archive, parts)
        endpoints = {name: _endpoint(parts, name) for name in specs}
        for name, spec in specs.items():
            # AutoGraph would write a file into TMPDIR, which a killed process leaves there.
            unconverted = tf.autograph.experimental.do_not_convert(endpoints[name])
            archive.add_endpoint(name, unconverted, [spec])
        archive.write_out(self.draft.path, verbose=False)
        requests = _answered_requests(endpoints, description)
        adapt_to_tf_serving(self.draft, requests)
        write_warmup(self.draft, requests)
        (self.draft / DESCRIPTION).write(description.to_json())

    def _features(self, description: Description) -> tuple[Any, dict[str, Any]]:
        """A module with each signature's function to the features; and what each takes."""
        # Another thread is outside the caller's tf.distribute scope, which would mirror variables.
        with ThreadPoolExecutor(1) as thread:
            whole = thread.submit(SavedTransform, self.graph_folder).result()
        columns = description.input_columns
        images = [n for n in description.features if self.manifest.features[n].layout == "image"]
        stored = {*description.features, *(name + SIZE_SUFFIX for name in images)}
        schema = {name: column.kind for name, column in columns.items()}
        graph = PrunedTransform(whole, schema, stored & whole.output_specs().keys())
        model_inputs = ModelInputs(self.manifest.features, self.pixels_folder)

        def features_of(raw: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
            if not self.manifest.graph_cleans:
                raw = cleaned(raw, columns)
            features = model_inputs(graph.function(raw), description.features)
            for name in (name for name in features if self.manifest.features[name].may_be_nan):
                flat = flat_values(features[name])
                flat = require(tf.math.is_finite(flat), not_finite_reason(name), flat)
                features[name] = with_flat_values(features[name], flat)
            return list(features.values())

        specs: dict[str, Any] = {
            TYPED: {c.serving_name: _input_spec(c, typed_dtype(c.kind)) for c in columns.values()},
            TEXT: {c.serving_name: _input_spec(c, "string") for c in columns.values()},
            EXAMPLES: tf.TensorSpec([None], tf.string, "examples"),
        }
        parts = tf.Module()
        parts.resources = graph.resources
        for name, read in ((TYPED, from_typed), (TEXT, from_text), (EXAMPLES, from_examples)):
            function = _traced(lambda x, read=read: features_of(read(x, columns)), specs[name])
            # Saving would trace a tf.function again.
            setattr(parts, PARTS[name], function.get_concrete_function())
        return parts, specs


def _endpoint(parts: Any, signature: str) -> Callable[[Any], dict[str, tf.Tensor]]:
    features_of = getattr(parts, PARTS[signature])
    if signature == EXAMPLES:
        return lambda examples: parts.predict(features_of(examples))
    return lambda inputs: parts.predict(features_of(inputs))


def _traced(function: Any, spec: Any) -> Any:
    traced = tf.function(lambda x: function(x), input_signature=[spec], autograph=False)
    traced.get_concrete_function()
    return traced


def _input_spec(column: ColumnSpec, dtype: str) -> tf.TensorSpec:
    return tf.TensorSpec([None] * (1 + column.kind.depth), dtype, column.serving_name)


def _spec_of(spec: FeatureSpec) -> tf.TypeSpec:
    shape = [None, *spec.shape]
    if spec.is_variable_list:
        return tf.RaggedTensorSpec(shape, spec.dtype, max(1, spec.shape.count(None)), tf.int64)
    if spec.layout == "sparse":
        return tf.SparseTensorSpec([None] * len(shape), spec.dtype)
    return tf.TensorSpec(shape, spec.dtype)


def _without_unread_features(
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


def _answered_requests(
    endpoints: Mapping[str, Callable[[Any], Any]], description: Description
) -> dict[str, Request]:
    """A made-up row for each signature that doesn't fail on it."""
    columns, requests = description.input_columns, {}
    values = made_up_row(description)
    cells = {name: spelled(values[name], c.kind, c.spelling) for name, c in columns.items()}
    for signature, endpoint in endpoints.items():
        request = as_request(signature, cells if signature == TEXT else values, columns)
        tensors = as_tensors(request)
        with contextlib.suppress(tf.errors.OpError):
            endpoint(tensors["examples"] if signature == EXAMPLES else tensors)
            requests[signature] = request
    return requests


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


def _signature_outputs(features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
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


def _model_inputs(model: keras.Model) -> Any:
    try:
        return model.input
    except (AttributeError, ValueError):  # a subclassed model, or a Sequential never called
        inputs = getattr(model, "inputs", None) if isinstance(model, keras.Sequential) else None
        return inputs[0] if inputs else None


def _wanted_features(model: keras.Model, manifest: Manifest) -> Any:
    """Feature names, in the structure that the model takes."""
    if not model.built:
        fix = "Train it, or call it on a batch, before the export."
        raise JobError(f"The model is not built. {fix}")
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


def _call_model(
    model: keras.Model, wanted: Any, features: dict[str, tf.Tensor], manifest: Manifest
) -> dict[str, tf.Tensor]:
    tensors = {}
    if (inputs := _model_inputs(model)) is not None:
        tensors = dict(zip(tf.nest.flatten(wanted), tf.nest.flatten(inputs), strict=True))
    for name, value in features.items():
        takes_dense = not tensors[name].ragged if tensors else manifest.features[name].padded
        if isinstance(value, tf.RaggedTensor) and takes_dense:
            features[name] = padded_batch(value)
    outputs = model(tf.nest.map_structure(features.__getitem__, wanted), training=False)
    if not isinstance(outputs, Mapping):
        flat = tf.nest.flatten(outputs)
        names = getattr(model, "output_names", None) or [f"output_{n}" for n in range(len(flat))]
        outputs = dict(zip(names if len(flat) > 1 else ["predictions"], flat, strict=True))
    return dict(outputs)


def _check_ids_fit(predict: Callable[[Any], Any], features: Mapping[str, FeatureSpec]) -> None:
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
