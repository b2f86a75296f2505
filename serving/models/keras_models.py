"""A Keras model, traced as for a SavedModel and converted by tf2onnx."""

import functools
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from ...schemas.errors import JobError, argument, first_line_of, quoted
from ...schemas.manifest import Manifest
from ...schemas.private_apis import all_layers
from ...storage.disk import Scratch
from ...transforms.saved import TracedTransform
from ..export.keras_process import under_tensorflow
from ..export.model_call import ModelCall, traced, without_unread_features
from ..onnx.joining import graphs_in
from ..onnx.network import Network, made_up, prune, quietly
from .converted import Arrays, ConvertedModel

_OPSET = 18
"""tf2onnx's highest."""
_IN_TWO_OPS = {
    "Erfc": (("Erf", "x"), ("Sub", "1", "first")),
    "Expm1": (("Exp", "x"), ("Sub", "first", "1")),
    "Log1p": (("Add", "1", "x"), ("Log", "first")),
}
"""tf2onnx leaves these as they are. Keras's gelu and celu use the first two."""


def to_onnx(model: keras.Model, manifest: Manifest) -> ConvertedModel:
    call = ModelCall(model, manifest)
    for layer in all_layers(model):
        if layer.compute_dtype in ("float16", "bfloat16"):
            raise JobError(
                f"The layer {quoted(layer.name)} computes in {layer.compute_dtype}, which "
                "onnxruntime rounds otherwise on a CPU. Build the model in float32 and copy the "
                f"weights, or {_keep_saved_model()}."
            )
    with Scratch() as scratch:
        task = functools.partial(_network, manifest, _keep_saved_model())
        network = under_tensorflow(task, model, "The model", scratch)

    def native(inputs: Arrays) -> Arrays:
        rows = len(next(iter(inputs.values())))
        unread = {n: made_up(manifest.features[n], rows, 1) for n in call.specs if n not in inputs}
        return call.on_arrays({**inputs, **unread})

    return network.converted(native, call.gives_logits)


def _keep_saved_model() -> str:
    return f"""export with {argument("--format savedmodel", 'format="savedmodel"')}"""


def _network(manifest: Manifest, otherwise: str, model: keras.Model) -> Network:
    import tf2onnx

    call = ModelCall(model, manifest)
    # tf2onnx takes the tensors' names from these keys, and a feature's name may be any text.
    sources = {f"feature_{number}": name for number, name in enumerate(call.specs)}
    ragged = {n for n in call.specs.keys() - call.padded if manifest.features[n].is_variable_list}
    specs = {
        own: tf.TensorSpec([None, *manifest.features[name].shape], call.specs[name].dtype, own)
        for own, name in sources.items()
    }
    outputs: dict[str, str] = {}

    def outputs_of(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        features = {name: inputs[own] for own, name in sources.items()}
        results = call(features | {n: tf.RaggedTensor.from_tensor(features[n]) for n in ragged})
        outputs.update({f"output_{number}": name for number, name in enumerate(results)})
        return {own: results[name] for own, name in outputs.items()}

    function = traced(outputs_of, specs)
    read, _ = without_unread_features(TracedTransform(function.get_concrete_function()), [*specs])
    for name in (sources[own] for own in read if sources[own] in ragged):
        raise JobError(
            f"The model takes feature {quoted(name)} as a RaggedTensor, which ONNX lacks. End its "
            f'ops with `pad`, or build the model on keras_inputs(lists="padded"), or {otherwise}.'
        )
    for op in function.get_concrete_function().graph.get_operations():
        if op.type.startswith("LookupTable"):
            raise JobError(
                f"The model has a lookup table, in {quoted(op.name, 200)}, which tf2onnx can't "
                f"convert. Give the feature a vocabulary in the job instead, or {otherwise}."
            )
    fix = f"Build that part of other layers, or {otherwise}."
    try:
        with quietly():
            graph, _ = tf2onnx.convert.from_function(function, [specs], _OPSET)
    except Exception as error:  # its handlers raise whatever they meet
        raise JobError(
            f"tf2onnx can't convert the model: {first_line_of(error)[:300]}. {fix}"
        ) from None
    _hold_constants(graph, function.get_concrete_function())
    _spell_out(graph)
    prune(graph)
    return Network(graph, manifest, sources, outputs, "The model", fix)


def _hold_constants(model: onnx.ModelProto, function: Any) -> None:
    """tf2onnx makes an input of each tensor that a layer keeps, such as Normalization's mean."""
    inputs = {value.name for value in model.graph.input}
    for value, placeholder in function.graph.captures:
        if placeholder.name in inputs:
            weight = numpy_helper.from_array(np.asarray(value), placeholder.name)
            model.graph.initializer.append(weight)


def _spell_out(model: onnx.ModelProto) -> None:
    for graph in graphs_in(model.graph):
        for number in reversed([n for n, x in enumerate(graph.node) if x.op_type in _IN_TWO_OPS]):
            node = graph.node.pop(number)
            names = {key: f"{node.output[0]}/{key}" for key in ("any 1", "1", "first")}
            names |= {"x": node.input[0], "second": node.output[0]}
            first, second = _IN_TWO_OPS[node.op_type]
            steps = {"second": second, "first": first, "1": ("CastLike", "any 1", "x")}
            for result, (op, *inputs) in steps.items():
                own = helper.make_node(
                    op, [names[x] for x in inputs], [names[result]], names[result]
                )
                graph.node.insert(number, own)
            graph.node.insert(
                number, helper.make_node("Constant", [], [names["any 1"]], value_int=1)
            )
