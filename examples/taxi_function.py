"""A tf.Transform module as TFX's Transform component takes it. taxi_function.yaml runs it."""

import tensorflow as tf
import tensorflow_transform as tft

AMOUNTS = ["fare", "trip_miles", "trip_seconds"]
COORDINATES = ["pickup_latitude", "pickup_longitude"]
CATEGORIES = ["company", "pickup_community_area"]


def filled(column: tf.SparseTensor, default: tf.Tensor | float | str) -> tf.Tensor:
    """An optional column comes as a SparseTensor, with one value in a row or none."""
    return tft.sparse_tensor_to_dense_with_shape(column, [None, 1], default)[:, 0]


def preprocessing_fn(inputs: dict, custom_config: dict) -> dict:
    outputs = {}
    for name in AMOUNTS:  # two passes: the z-score's input needs the mean
        amount = filled(inputs[name], tft.mean(inputs[name]))
        outputs[f"{name}_z"] = tft.scale_to_z_score(tf.math.log1p(amount))
    for name in COORDINATES:
        degrees = filled(inputs[name], tft.mean(inputs[name]))
        outputs[f"{name}_bucket"] = tft.bucketize(degrees, custom_config["buckets"])
    for name in CATEGORIES:
        outputs[f"{name}_id"] = tft.compute_and_apply_vocabulary(
            filled(inputs[name], "?"), frequency_threshold=5, num_oov_buckets=1, vocab_filename=name
        )
    area = filled(inputs["pickup_community_area"], "?")
    outputs["fare_in_area"] = tft.scale_to_z_score_per_key(outputs["fare_z"], area)
    outputs["payment"] = tft.compute_and_apply_vocabulary(
        inputs["payment_type"][:, 0], vocab_filename="payment"
    )
    return outputs
