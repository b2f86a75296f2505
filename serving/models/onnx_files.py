"""Any .onnx file: which features its inputs take, and what a stock classifier gives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from ...columns.arrays import as_text
from ...runtime.description import MATRIX
from ...schemas.errors import JobError, first_line_of, quoted, suggestion
from ...schemas.manifest import Manifest
from ...schemas.names import safe_names
from ...training.matrix import matrix_columns
from ..onnx.joining import sizes_of
from ..onnx.network import NAME_THEM, Network, opened, origin, prune
from .converted import PASS_VALUES_ON, PREDICTIONS, ConvertedModel
from .model_files import ModelFile

_CLASS_LISTS = ("classlabels_ints", "classlabels_int64s", "classlabels_strings")


def to_onnx(model: Any, manifest: Manifest) -> ConvertedModel:
    """Of an onnx.ModelProto, or of the path of a file that `stamped_onnx` could parse."""
    shown = f"{model.shown}: the model" if isinstance(model, ModelFile) else "The model"
    graph, fix = _loaded(model), "Save it again, with standard ops."
    opened(graph, shown, fix)
    class_values = _take_probabilities(graph.graph)
    prune(graph)
    sources = _sources(graph.graph.input, manifest, shown)
    names = [output.name for output in graph.graph.output]
    outputs = safe_names(names) if len(names) > 1 else dict.fromkeys(names, PREDICTIONS)
    network = Network(graph, manifest, sources, outputs, shown, fix)
    return replace(network.converted(), class_values=class_values)


def _loaded(model: Any) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return onnx.ModelProto.FromString(model.SerializeToString())
    try:
        graph = onnx.load(str(model), "protobuf")
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise JobError(
            f"{model.shown}: its weights are in another file, which onnx can't read: "
            f"{first_line_of(error)[:300]}. Keep both files in one folder on a disk, or save the "
            "model without external data."
        ) from None
    names = [x.name for x in (*graph.graph.input, *graph.graph.output, *graph.graph.initializer)]
    for node in graph.graph.node:
        names += [node.op_type, node.domain, *node.input, *node.output]
    # protobuf gives bytes for a name that is not UTF-8.
    if not (graph.graph.output and graph.opset_import) or bytes in map(type, names):
        raise JobError(f"{model.shown}: this is damaged, or not an ONNX file. Save it again.")
    return graph


def _take_probabilities(graph: onnx.GraphProto) -> list[Any] | None:
    """The stock converters give a classifier a label and, maybe through a ZipMap, probabilities.

    This leaves only those, as `predict_proba` does, and returns the classes.
    """
    makers = {name: node for node in graph.node for name in node.output}
    for output in graph.output:
        if (node := origin(output.name, makers, {"Identity"})) and node.op_type == "ZipMap":
            graph.node.append(helper.make_node("Identity", node.input, [output.name]))
            makers[output.name].output[0] += "$map"
            output.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    names = [output.name.removeprefix("output_") for output in graph.output]
    if names not in (["label", "probabilities"], ["label", "probability"]):
        return None
    node = origin(graph.output[0].name, makers, PASS_VALUES_ON)
    options = {x.name: helper.get_attribute_value(x) for x in node.attribute} if node else {}
    if node and node.op_type == "SVMClassifier" and not options.get("prob_a"):
        return None  # it gives scores, whose largest need not be the label's
    del graph.output[0]
    lists = [options[key] for key in _CLASS_LISTS if key in options]
    if node and node.op_type == "ArrayFeatureExtractor":
        tables = (x for x in graph.initializer if x.name == node.input[0])
        lists += [numpy_helper.to_array(table).tolist() for table in tables]
    return [as_text(x) if isinstance(x, bytes) else x for x in lists[0]] if lists else None


def _sources(inputs: Sequence[Any], manifest: Manifest, shown: str) -> dict[str, str]:
    """For each input, its feature or MATRIX."""
    features = manifest.inputs
    known = {safe: name for name, safe in safe_names(features).items()} | {n: n for n in features}
    if len(inputs) == 1 and (name := inputs[0].name) not in {*known, *manifest.training_only}:
        is_feature = len(features) == 1 and (
            len(sizes_of(inputs[0])) != 2 or not matrix_columns(manifest)
        )
        return {name: next(iter(features)) if is_feature else MATRIX}
    for name in (value.name for value in inputs if value.name not in known):
        problem = "a label or the weight" if name in manifest.training_only else "not a feature"
        raise JobError(
            f"{shown}'s input {quoted(name)} is {problem}. {suggestion(name, features)} {NAME_THEM}"
        )
    return {value.name: known[value.name] for value in inputs}
