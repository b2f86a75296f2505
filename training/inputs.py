"""Keras inputs that match the loader's batches."""

from collections.abc import Mapping

import keras

from ..schemas.manifest import FeatureSpec
from .options import Lists, is_padded


def input_name(feature: str) -> str:
    return feature.replace("/", "_")  # the one character that Keras refuses


def keras_inputs(
    features: Mapping[str, FeatureSpec], lists: Lists | None, window: int | None
) -> dict[str, keras.KerasTensor]:
    return {
        name: keras.Input(
            (window, *spec.shape) if window else spec.shape,
            dtype=spec.dtype,
            name=input_name(name),
            ragged=spec.is_variable_list and not is_padded(name, spec, lists),
            sparse=spec.layout == "sparse",
        )
        for name, spec in features.items()
    }
