"""Measures how much an export makes of a row, so that whoever serves it can bound its work."""

import json
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ...runtime.description import MATRIX, Description
from ...runtime.export.saved_model_engine import ngram_widths
from ...runtime.export.sizes import Shape, widths_of
from ...runtime.requests import Request
from ...schemas.manifest import GRAPH
from ...storage.disk import LocalPath, Scratch
from ...storage.nesting import SAVED_MODEL
from ...storage.outputs import OutputFiles
from ...transforms.onnx.session import SessionFailure, open_session, run_session
from ..models.converted import ConvertedModel

_STEPS = 16


def with_widths(
    about: Description, model: ConvertedModel | None, files: OutputFiles
) -> Description:
    saved = SavedModel.FromString((files.root / GRAPH / SAVED_MODEL).read())
    about = replace(about, ngram_widths=ngram_widths(saved.meta_graphs[0].graph_def))
    if model is None:
        return about
    shapes: Mapping[str, Shape] = {n: files.manifest.features[n].shape for n in model.features}
    if model.columns is not None:
        shapes = {MATRIX: (len(model.columns),)}
    widths = np.max([widths_of(shapes.values()), *_inner_widths(model.graph, shapes)], 0)
    return replace(about, model_widths=tuple(widths.tolist()))


def _inner_widths(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> list[list[int]]:
    """Of each tensor, from runs on zeros: onnx can't infer shapes through most models' reshapes."""
    types = {x.name: x.type.tensor_type.elem_type for x in model.graph.input}

    def zeros(name: str, rows: int, steps: int) -> np.ndarray:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(types[name])
        shape = [rows, *(steps if size is None else size for size in shapes[name])]
        return np.full(shape, "" if dtype.hasobject else 0, dtype)

    sizes = [(1, _STEPS), (2, _STEPS), (1, 2 * _STEPS)]
    try:
        one, two, longer = _shapes(model, [{n: zeros(n, *size) for n in types} for size in sizes])
    except SessionFailure:  # a model need not take zeros
        return []
    widths = []
    for key in one.keys() & two.keys() & longer.keys():
        axes = min(2, sum(map(operator.ne, one[key], longer[key])))
        values = math.prod(one[key]) if axes else math.prod(two[key]) - math.prod(one[key])
        widths.append([math.ceil(values / _STEPS**axes) * (n == axes) for n in range(3)])
    return widths


def _shapes(model: onnx.ModelProto, runs: list[Request]) -> list[dict[Any, list[int]]]:
    """In each run, of every node's outputs. Only a profile has those inside branches and loops."""
    with Scratch() as scratch:
        session = open_session(model.SerializeToString(), scratch)
        try:
            for inputs in runs:
                run_session(session, inputs)
        finally:
            profile = LocalPath(session.end_profiling())
        events = json.loads(profile.read().decode(errors="replace"), strict=False)
    found: list[dict[Any, list[int]]] = [{}]
    for event in events:
        for number, output in enumerate(event["args"].get("output_type_shape", ())):
            (found[-1][event["name"], number],) = output.values()
        if event["name"] == "model_run":
            found.append({})
    return found[:-1]
