"""Keras inputs that match the loader's batches."""

import weakref

import keras

from ..schemas.manifest import Manifest
from .options import Lists, is_padded

_fits: weakref.WeakKeyDictionary[keras.KerasTensor, str] = weakref.WeakKeyDictionary()


def input_name(feature: str) -> str:
    return feature.replace("/", "_")  # the one character that Keras refuses


def keras_inputs(
    manifest: Manifest, lists: Lists | None, window: int | None
) -> dict[str, keras.KerasTensor]:
    inputs = {
        name: keras.Input(
            (window, *spec.shape) if window else spec.shape,
            dtype=spec.dtype,
            name=input_name(name),
            ragged=spec.is_variable_list and not is_padded(name, spec, lists),
            sparse=spec.layout == "sparse",
        )
        for name, spec in manifest.inputs.items()
    }
    _fits.update(dict.fromkeys(inputs.values(), manifest.fit_id))
    return inputs


def fit_of_inputs(model: keras.Model) -> str | None:
    """The fit_id of the output whose `keras_inputs` it was built on."""
    return next((_fits[x] for x in getattr(model, "inputs", None) or () if x in _fits), None)
