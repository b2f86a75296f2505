"""Traces the signatures, and writes the SavedModel and its warm-up requests to a local folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from ...runtime.description import (
    DESCRIPTION,
    EXAMPLES,
    PARTS,
    SAVED_MODEL,
    TEXT,
    TYPED,
    Description,
)
from ...runtime.requests import as_request, as_tensors, made_up_row, spelled, typed_dtype
from ...schemas.errors import JobError
from ...schemas.manifest import FeatureSpec, Manifest
from ...schemas.private_apis import attach_to_archive
from ...storage.disk import LocalPath
from ...transforms.raw import cleaned
from ...transforms.saved import ModelInputs, SavedTransform, calls_python
from .model_call import (
    call_model,
    check_every_id_fits,
    feature_outputs,
    portable_kernels,
    wanted_features,
)
from .text_inputs import from_text
from .typed_inputs import from_examples, from_typed

WARMUP = "assets.extra/tf_serving_warmup_requests"


@dataclass(frozen=True)
class Blueprint:
    """All that the export is made from, but for the model. Another process can take it over."""

    manifest: Manifest
    graph_folder: str
    pixels_folder: str | None
    draft: LocalPath

    def write(self, model: keras.Model | None) -> None:
        manifest = self.manifest
        wanted = list(manifest.inputs) if model is None else wanted_features(model, manifest)
        names = list(dict.fromkeys(tf.nest.flatten(wanted)))
        if not names:
            raise JobError("This output has no feature but its label. Add one to the job.")
        description = Description.of(manifest, names, model is not None)
        parts, specs = self._features(description)

        def predict(values: list[tf.Tensor]) -> dict[str, tf.Tensor]:
            features = dict(zip(names, values, strict=True))
            if model is None:
                return feature_outputs(features)
            with portable_kernels(model):
                return call_model(model, wanted, features, manifest)

        parts.predict = _traced(predict, [_spec_of(manifest.features[name]) for name in names])
        archive = keras.export.ExportArchive()
        if model is not None:
            check_every_id_fits(parts.predict, {name: manifest.features[name] for name in names})
            archive.track(model)
        attach_to_archive(archive, parts)
        endpoints = {name: _endpoint(parts, name) for name in specs}
        for name, spec in specs.items():
            # AutoGraph would write a file into TMPDIR, which a killed process leaves there.
            archive.add_endpoint(
                name, tf.autograph.experimental.do_not_convert(endpoints[name]), [spec]
            )
        archive.write_out(self.draft.path, verbose=False)
        _refuse_python_ops(self.draft)
        (self.draft / DESCRIPTION).write(description.to_json())
        write_warmup(endpoints, description, self.draft)

    def _features(self, description: Description) -> tuple[Any, dict[str, Any]]:
        """A module with each signature's function to the features; and what each takes."""
        graph, columns = SavedTransform(self.graph_folder), description.input_columns
        model_inputs = ModelInputs(self.manifest.features, self.pixels_folder)

        def features_of(raw: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
            if not self.manifest.graph_cleans:
                raw = cleaned(raw, columns)
            return list(model_inputs(graph(raw), description.features).values())

        def tensors(dtype: Callable[[Any], str]) -> dict[str, tf.TensorSpec]:
            return {
                c.serving_name: tf.TensorSpec(
                    [None] * (1 + c.kind.depth), dtype(c.kind), c.serving_name
                )
                for c in columns.values()
            }

        specs = {
            TYPED: tensors(typed_dtype),
            TEXT: tensors(lambda _: "string"),
            EXAMPLES: tf.TensorSpec([None], tf.string, "examples"),
        }
        parts = tf.Module()
        parts.graphs = [graph.serving_module(), model_inputs.module]
        for name, read in ((TYPED, from_typed), (TEXT, from_text), (EXAMPLES, from_examples)):
            function = _traced(lambda x, read=read: features_of(read(x, columns)), specs[name])
            setattr(parts, PARTS[name], function)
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


def _spec_of(spec: FeatureSpec) -> tf.TypeSpec:
    shape = [None, *spec.shape]
    if spec.is_variable_list:
        return tf.RaggedTensorSpec(shape, spec.dtype, max(1, spec.shape.count(None)), tf.int64)
    return (
        tf.SparseTensorSpec([None] * len(shape), spec.dtype)
        if spec.layout == "sparse"
        else tf.TensorSpec(shape, spec.dtype)
    )


def _refuse_python_ops(folder: LocalPath) -> None:
    saved = saved_model_pb2.SavedModel.FromString((folder / SAVED_MODEL).read())
    if calls_python(saved.meta_graphs[0].graph_def):
        raise JobError(
            "The model or the preprocessing_fn calls Python (tf.py_function or tf.numpy_function), "
            "which no model server can run. Write that step in TensorFlow ops."
        )


def write_warmup(
    endpoints: Mapping[str, Callable[[Any], Any]], description: Description, folder: LocalPath
) -> None:
    """Only those that succeed, as TF Serving won't load a model whose warm-up fails."""
    columns, records = description.input_columns, []
    values = made_up_row(description)
    cells = {name: spelled(values[name], c.kind, c.spelling) for name, c in columns.items()}
    for signature, endpoint in endpoints.items():
        request = as_request(signature, cells if signature == TEXT else values, columns)
        tensors = as_tensors(request)
        try:
            endpoint(tensors["examples"] if signature == EXAMPLES else tensors)
        except tf.errors.OpError:
            continue
        log = prediction_log_pb2.PredictionLog()
        log.predict_log.request.model_spec.signature_name = signature
        for key, array in request.items():
            log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(array))
        records.append(log.SerializeToString(deterministic=True))
    if records:
        with tf.io.TFRecordWriter((folder / WARMUP).path) as writer:
            for record in records:
                writer.write(record)
