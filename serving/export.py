"""One SavedModel with the transform graph in front of a Keras model."""

from __future__ import annotations

import json
import os
import tempfile
import zipfile
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from ..schemas.errors import JobError, OutputError, quoted, suggestion
from ..schemas.manifest import FeatureSpec, Manifest
from ..schemas.names import safe_names
from ..schemas.private_apis import attach_to_archive
from ..storage.disk import LocalPath
from ..storage.location import Location
from ..training.inputs import input_name
from ..training.loader import padded_batch
from ..transforms.saved import ModelInputs, SavedTransform, calls_python
from .id_check import check_every_id_fits
from .requests import from_examples, from_request, request_spec

DESCRIPTION = "assets.extra/skewless.json"
SAVED_MODEL = "saved_model.pb"


def load_model(model: Any) -> keras.Model:
    if isinstance(model, keras.Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise JobError(
            f"The model is a {type(model).__module__}.{type(model).__name__}. "
            "Give a Keras 3 model, or its .keras file."
        )
    if not os.path.isfile(model):
        raise JobError(
            f"{model}: there is no such file. Give a model saved with model.save('model.keras')."
        )
    if os.fspath(model).endswith(".keras") and not zipfile.is_zipfile(model):
        raise JobError(f"{model}: this is damaged, or not a .keras file. Save the model again.")
    try:
        return keras.saving.load_model(model, compile=False)
    except Exception as error:  # Keras raises several kinds, and so may a custom layer
        cause = str(error).strip().split("\n")[0].split(". ")[0][:200]
        raise JobError(
            f"{model}: Keras can't load it: {cause}. If it has custom layers, load it in Python "
            "and call output.export."
        ) from None


def export(
    model: keras.Model,
    manifest: Manifest,
    graph: SavedTransform,
    model_inputs: ModelInputs,
    target: Location,
    overwrite: bool,
) -> None:
    _check_target(target, overwrite)
    wanted = _wanted_features(model, manifest)
    names = list(dict.fromkeys(tf.nest.flatten(wanted)))
    used = {column for name in names for column in manifest.features[name].columns}
    schema = {name: kind for name, kind in manifest.schema.items() if name in used}
    keys = {name: manifest.columns[name].serving_name for name in schema}
    columns_spec = {keys[name]: request_spec(kind, keys[name]) for name, kind in schema.items()}
    examples_spec = tf.TensorSpec([None], tf.string, "examples")

    def features_of(raw: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        return list(model_inputs(graph(raw), names).values())

    # `verify` calls these parts one by one, to name the feature that differs.
    parts = tf.Module()
    parts.graphs = [graph.module, model_inputs.module]
    parts.from_columns = _traced(
        lambda x: features_of({n: from_request(x[keys[n]], k) for n, k in schema.items()}),
        columns_spec,
    )
    parts.from_examples = _traced(lambda x: features_of(from_examples(x, schema)), examples_spec)
    specs = [_spec_of(manifest.features[name]) for name in names]
    parts.predict = _traced(
        lambda x: _predict(model, wanted, dict(zip(names, x, strict=True)), manifest), specs
    )
    check_every_id_fits(parts.predict, {name: manifest.features[name] for name in names})

    archive = keras.export.ExportArchive()
    archive.track(model)
    attach_to_archive(archive, parts)
    archive.add_endpoint(
        "serving_default", lambda inputs: parts.predict(parts.from_columns(inputs)), [columns_spec]
    )
    archive.add_endpoint(
        "serve_examples",
        lambda examples: parts.predict(parts.from_examples(examples)),
        [examples_spec],
    )
    description = {
        "inputs": keys,
        "types": {n: str(k) for n, k in schema.items()},
        "features": names,
    }
    _write(archive, description, target)


def _traced(function: Any, spec: Any) -> Any:
    traced = tf.function(function, input_signature=[spec], autograph=False)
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


def _model_inputs(model: keras.Model) -> Any:
    try:
        return model.input
    except (AttributeError, ValueError):  # a subclassed model, or a Sequential never called
        inputs = getattr(model, "inputs", None) if isinstance(model, keras.Sequential) else None
        return inputs[0] if inputs else None


def _wanted_features(model: keras.Model, manifest: Manifest) -> Any:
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
            problem = "the label" if name in manifest.label else "not a feature"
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


def _predict(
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
    return {safe: outputs[name] for name, safe in safe_names(outputs).items()}


def _check_target(target: Location, overwrite: bool) -> None:
    if target.size() is None and not target.files():
        return
    if (target / SAVED_MODEL).size() is None:
        raise OutputError(
            f"{target}: it exists and is not a SavedModel, so it is left alone. "
            "Choose another path."
        )
    if not overwrite:
        raise OutputError(
            f"{target}: there is a model here already. "
            "Export to a new version's folder, or pass --overwrite."
        )


def _write(
    archive: keras.export.ExportArchive, description: dict[str, Any], target: Location
) -> None:
    """A model server that watches the folder above never sees half of it."""
    target.make_parents()
    beside = os.path.dirname(target.path) if isinstance(target, LocalPath) else None
    with tempfile.TemporaryDirectory(prefix=".skewless-", dir=beside) as folder:
        draft = LocalPath(folder) / "model"
        archive.write_out(draft.path, verbose=False)
        _refuse_python_ops(draft)
        (draft / DESCRIPTION).write(json.dumps(description, indent=1, ensure_ascii=False).encode())
        if isinstance(target, LocalPath):
            if os.path.exists(target.path):
                os.replace(target.path, f"{folder}/earlier")
            os.replace(draft.path, target.path)
            return
        target.remove()
        for name in sorted(draft.files(), key=SAVED_MODEL.__eq__):
            (draft / name).copy_to(target / name)


def _refuse_python_ops(folder: Location) -> None:
    saved = saved_model_pb2.SavedModel.FromString((folder / SAVED_MODEL).read())
    if calls_python(saved.meta_graphs[0].graph_def):
        raise JobError(
            "The model or the preprocessing_fn calls Python (tf.py_function or tf.numpy_function), "
            "which no model server can run. Write that step in TensorFlow ops."
        )
