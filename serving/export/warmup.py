"""Requests that TF Serving runs before it takes traffic. They are made up, and show no row."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from ...runtime.description import EXAMPLES, TEXT, Description
from ...runtime.requests import as_request, as_tensors, made_up_row, spelled
from ...storage.disk import LocalPath

WARMUP = "assets.extra/tf_serving_warmup_requests"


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
