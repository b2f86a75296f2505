"""A model alone as an .onnx file, for the libraries that have no file of their own but a pickle.

Its metadata has the stamp, and what the graph doesn't tell: its columns and its classes.
"""

import copy
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...runtime.description import MATRIX
from ...schemas.errors import JobError, quoted
from ...storage.outputs import OutputFiles
from ...training.batches import to_numpy
from ...training.matrix import column_names, features_of
from ...training.options import named_features
from ...training.shards import ShardReader
from ...transforms.onnx.session import SessionFailure, open_session, run_session
from .converted import Arrays, ConvertedModel
from .table_models import matched_columns

_NOTES = "skewless"
_COMPARED_ROWS, _TOLERANCE = 1000, 1e-5
_FIX = "Train a model without the step or the layer that converts wrongly."


def save(converted: ConvertedModel, files: OutputFiles, path: str, fit_id: str) -> None:
    _compare(converted, files)
    columns, names = converted.columns, column_names(files)
    notes = {
        "fit_id": fit_id,
        "features": list(converted.features),
        "columns": None if columns is None else [names[column] for column in columns],
        "classes": converted.class_values,
        "own_rule": converted.own_rule,
    }
    graph = copy.deepcopy(converted.graph)
    onnx.helper.set_model_props(graph, {_NOTES: json.dumps(notes, ensure_ascii=False)})
    onnx.save(graph, path)


def notes_of(model: Any) -> dict[str, Any]:
    return _notes(_loaded(model))


def restored(model: Any, files: OutputFiles) -> ConvertedModel | None:
    """None for any other .onnx file."""
    if not (notes := _notes(graph := _loaded(model))):
        return None
    columns = notes["columns"] and matched_columns(files, notes["columns"], len(notes["columns"]))
    features = (
        features_of(columns) if columns else named_features(files.manifest, notes["features"])
    )
    classes, rule = notes["classes"], notes["own_rule"]
    return ConvertedModel(graph, list(features), _runner(graph), columns, classes, own_rule=rule)


def _loaded(model: Any) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return model
    try:
        return onnx.load(model, "protobuf", load_external_data=False)
    except DecodeError:
        raise JobError(
            f"{model.shown}: this is damaged, or not an ONNX file. Save the model again."
        ) from None


def _notes(graph: onnx.ModelProto) -> dict[str, Any]:
    return next((json.loads(x.value) for x in graph.metadata_props if x.key == _NOTES), {})


def _runner(graph: onnx.ModelProto) -> Callable[[Arrays], Arrays]:
    return functools.partial(run_session, open_session(graph.SerializeToString()))


def _compare(converted: ConvertedModel, files: OutputFiles) -> None:
    """`export` will have only the file, so this is the last chance to ask the model itself."""
    manifest = files.manifest
    specs = named_features(manifest, converted.features)
    split = max(manifest.splits, key=lambda name: manifest.splits[name].rows)
    rows = next(ShardReader(files, specs).batches(split))[:_COMPARED_ROWS]
    inputs = {name: to_numpy(rows[name], s, s.is_variable_list) for name, s in specs.items()}
    if converted.columns is not None:
        cells = [inputs[name].reshape(len(rows), -1)[:, at] for name, at in converted.columns]
        inputs = {MATRIX: np.stack(cells, 1, dtype=np.float64)}
    try:
        found = _runner(converted.graph)(inputs)
    except SessionFailure as error:
        raise JobError(f"As ONNX, the model fails: {str(error)[:300]}. {_FIX}") from None
    for name, expected in converted.native(inputs).items():
        if expected.dtype.kind in "OSU":  # only an .onnx file gives text, and is its own model
            continue
        scale = np.abs(np.nan_to_num(expected)).max(initial=1)
        if not np.allclose(found[name], expected, 0, _TOLERANCE * scale, equal_nan=True):
            raise JobError(
                f"As ONNX, the model's {quoted(name)} differ from its own by up to "
                f"{np.abs(found[name] - 1.0 * expected).max():.2g}, so it is not saved. {_FIX}"
            )
