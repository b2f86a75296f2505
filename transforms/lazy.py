"""TensorFlow and tf.Transform, imported on first use, so that ops can check a job without them."""

import importlib
import os
from typing import Any

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"


class LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # pickle and doctest probe for these
            raise AttributeError(attribute)
        if self._name.startswith("tensorflow_transform"):
            import_tft()
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


tf: Any = LazyModule("tensorflow")
tft: Any = LazyModule("tensorflow_transform")
Tensor = Any


def import_tft() -> None:
    """Imports tf.Transform, and leaves `tf.keras` and the environment as they were."""
    before = os.environ.get(_LEGACY_KERAS)
    tf.keras.Model  # noqa: B018 - tf.keras picks its version on first use
    try:
        importlib.import_module("tensorflow_transform")
    finally:
        if before is None:
            os.environ.pop(_LEGACY_KERAS, None)
