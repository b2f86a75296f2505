"""TensorFlow and tf.Transform, imported on first use, so that ops can check a job without them."""

import importlib
import os
import sys
import threading
from typing import Any

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"
_IMPORTING = threading.Lock()

skipped_by_tensorflow: set[str] = set()
"""Modules that TensorFlow would import with itself, and does without. The command sets them."""


def import_tensorflow() -> None:
    """Whoever needs a skipped module can import it afterwards."""
    with _IMPORTING:
        hidden = set() if "tensorflow" in sys.modules else skipped_by_tensorflow - set(sys.modules)
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        try:
            importlib.import_module("tensorflow")
        finally:
            for name in hidden:
                del sys.modules[name]


class LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # pickle and doctest probe for these
            raise AttributeError(attribute)
        import_tensorflow()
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
