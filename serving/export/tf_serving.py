"""Makes a SavedModel one that stock TF Serving 2.19 loads and answers from on a CPU, or refuses it.

That server has XLA turned off. It links TensorFlow's own ops, those of tensorflow_text and those
of decision forests.
"""

import hashlib
import itertools
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from ...runtime.requests import Request, as_tensors
from ...schemas.errors import JobError, quoted
from ...storage.disk import LocalPath
from ...storage.nesting import SAVED_MODEL
from ...transforms.saved import called_functions, calls_python, cause_of, load_saved_model
from .plain_ops import is_channels_first, rewrite_for_cpu

_WARMUP = "assets.extra/tf_serving_warmup_requests"
_WIDER = {tf.float16: tf.float32, tf.bfloat16: tf.float32, tf.uint16: tf.int32}
_IN_JSON = (tf.float32, tf.float64, tf.bool, tf.string)
_LINKED = ("TFText>", "SimpleML")
_LACKED = {
    ("Xla",): "needs XLA",
    ("Cudnn", "Nccl", "TPU"): "no CPU runs",
    ("DecodeWebP", "DecodeJxl"): "is newer than its TensorFlow",
}
_TAKE_CHANNELS_FIRST = ("BiasAdd", "FusedBatchNorm")
_OURS = "The model or the preprocessing_fn"


def writable_in_json(name: str, output: Any) -> tf.Tensor:
    """The same values, in a type that the REST API can write."""
    if not isinstance(output, tf.Tensor) or output.shape.rank == 0:
        raise JobError(
            f"The model's output {quoted(name)} is not a tensor with a row per row, so TF Serving "
            "can't write it. Make the model give such a tensor, or a flat dict of them."
        )
    output = tf.cast(output, _WIDER[output.dtype]) if output.dtype in _WIDER else output
    if not (output.dtype.is_integer or output.dtype in _IN_JSON):
        raise JobError(
            f"The model's output {quoted(name)} is {output.dtype.name}, which TF Serving can't "
            "write. Make the model give real numbers."
        )
    return output


def adapt_to_tf_serving(folder: LocalPath, requests: Mapping[str, Request]) -> None:
    """`requests` has, by signature, some that the graph answered before it was saved."""
    saved = SavedModel.FromString((folder / SAVED_MODEL).read())
    graph = saved.meta_graphs[0].graph_def
    if calls_python(graph):
        raise JobError(
            f"{_OURS} calls Python (tf.py_function or tf.numpy_function), which no model server "
            "can run. Write that step in TensorFlow ops."
        )
    is_rewritten = rewrite_for_cpu(graph.library)
    _refuse_lacking_ops(graph)
    if _rename_tables(graph) or is_rewritten:
        (folder / SAVED_MODEL).write(saved.SerializeToString(deterministic=True))
        (folder / "fingerprint.pb").remove()  # optional, and no longer true
    if is_rewritten:
        _refuse_if_unanswered(folder, requests)


def _rename_tables(graph: Any) -> bool:
    """TensorFlow names a table after its file, which would give the run's folder away."""
    nodes = itertools.chain(graph.node, *(each.node_def for each in graph.library.function))
    names = [node.attr["shared_name"] for node in nodes if node.op == "HashTableV2"]
    with_paths = [name for name in names if b"/" in name.s]
    for name in with_paths:
        name.s = hashlib.sha256(name.s).hexdigest().encode()
    return bool(with_paths)


def _refuse_lacking_ops(graph: Any) -> None:
    library = {function.signature.name: function for function in graph.library.function}
    linked = {*dir(tf.raw_ops), *library, *_text_ops()}
    for function in called_functions(graph.node, library):
        for node in function.node_def:
            if cause := _why_lacking(node, linked):
                raise JobError(
                    f"{_OURS} uses the op {node.op}, which {cause}, so TF Serving 2.19 couldn't "
                    f"run the export. Write the step {quoted(node.name)} in other ops."
                )


def _why_lacking(node: Any, linked: set[str]) -> str | None:
    for starts, cause in _LACKED.items():
        if node.op.startswith(starts):
            return cause
    if node.op not in linked and not node.op.startswith(_LINKED):
        return "is from a library of custom ops"
    if is_channels_first(node) and not node.op.startswith(_TAKE_CHANNELS_FIRST):
        return "a CPU runs only with channels_last"
    return None


def _text_ops() -> set[str]:
    """Its modules each keep the library that they loaded, which has a function for each op."""
    modules = [each for name, each in sys.modules.copy().items() if "tensorflow_text." in name]
    members = (member for module in modules for member in vars(module).values())
    return {name for member in members if type(member) is ModuleType for name in vars(member)}


def _refuse_if_unanswered(folder: LocalPath, requests: Mapping[str, Request]) -> None:
    """XLA takes some ops with types and settings that no plain kernel does."""
    loaded = load_saved_model(folder.path)
    for signature, request in list(requests.items())[:1]:
        try:
            loaded.signatures[signature](**as_tensors(request))
        except tf.errors.OpError as error:
            raise JobError(
                f"{_OURS} has a step that runs only with jit_compile, which TF Serving turns off: "
                f"{cause_of(error)[:300]}. Write that step in other ops."
            ) from None


def write_warmup(folder: LocalPath, requests: Mapping[str, Request]) -> None:
    """TF Serving won't load a model whose warm-up fails, so each of these must succeed."""
    if not requests:
        return
    (folder / _WARMUP).make_parents()
    with tf.io.TFRecordWriter((folder / _WARMUP).path) as writer:
        for signature, request in requests.items():
            log = PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for key, array in request.items():
                log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(array))
            writer.write(log.SerializeToString(deterministic=True))
