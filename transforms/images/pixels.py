"""From encoded images to the bytes in a record, and from those bytes to a model's floats."""

from collections.abc import Mapping
from typing import Any

from ...schemas.manifest import FeatureSpec
from ..lazy import Tensor, tf
from ..values import ImagePlan
from .decoders import decoder_numbers, rgb_pixels

SIZE_SUFFIX = "$size"
"""Beside images of mixed sizes, a record holds each one's height and width."""


def pixel_bytes(encoded: Tensor, plan: ImagePlan) -> tuple[Tensor, Tensor]:
    """Each image's RGB bytes, row by row, and its height and width."""

    def one(row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        data, decoder = row
        image = rgb_pixels(data, decoder)
        for step in plan.steps:
            image = step(image)
        image = tf.ensure_shape(image, [*(plan.size or (None, None)), 3])
        # No op turns uint8 into a string, but a serialized tensor ends in its raw bytes.
        size = tf.size(image)
        pixels = tf.strings.substr(tf.io.serialize_tensor(image), -size, size)
        return tf.ensure_shape(pixels, []), tf.shape(image, tf.int64)[:2]

    signature = (tf.TensorSpec([], tf.string), tf.TensorSpec([2], tf.int64))
    rows = (encoded, decoder_numbers(encoded))
    return tf.map_fn(one, rows, fn_output_signature=signature, parallel_iterations=2)


def save_pixels_graph(plans: Mapping[str, ImagePlan], folder: str) -> None:
    """Saves `pixels_fn`: a function per image feature, that the loader and the export both run."""
    if plans:
        module = tf.Module()
        module.functions = [_pixels_function(plans[name]) for name in sorted(plans)]
        tf.saved_model.save(module, folder)


def image_features(features: Mapping[str, FeatureSpec]) -> list[str]:
    """In the order of the functions in `pixels_fn`."""
    return sorted(name for name, spec in features.items() if spec.layout == "image")


def _pixels_function(plan: ImagePlan) -> Any:
    shape = (*(plan.size or (None, None)), 3)

    def scaled(pixels: Tensor) -> Tensor:
        floats = tf.cast(pixels, tf.float32)
        return plan.scale(floats) if plan.scale else floats

    def same_size(data: Tensor) -> Tensor:
        return scaled(tf.reshape(tf.io.decode_raw(data, tf.uint8), [-1, *shape]))

    def mixed_sizes(data: Tensor, sizes: Tensor) -> Tensor:
        largest = tf.maximum(tf.reduce_max(sizes, 0), 0)

        def one(row: tuple[Tensor, Tensor]) -> Tensor:
            size, margin = row[1], largest - row[1]
            image = tf.reshape(tf.io.decode_raw(row[0], tf.uint8), [size[0], size[1], 3])
            return tf.pad(scaled(image), [[0, margin[0]], [0, margin[1]], [0, 0]])

        return tf.map_fn(one, (data, sizes), fn_output_signature=tf.TensorSpec(shape))

    signature = [tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 2], tf.int64)]
    if plan.size is None:
        return tf.function(mixed_sizes, input_signature=signature, autograph=False)
    return tf.function(same_size, input_signature=signature[:1], autograph=False)
