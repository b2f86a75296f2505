"""Libraries that are imported on first use, and what to install where one is missing.

So ops can check a job without TensorFlow, and an ONNX export is served where there is none.
"""

import contextlib
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from .errors import JobError

T = TypeVar("T")

_USERS_OWN = {"lightgbm": "lightgbm", "xgboost": "xgboost", "sklearn": "scikit-learn"}
_OF_THE_ONNX_EXTRA = {"onnx", "onnxruntime", "onnxscript", "skl2onnx", "tf2onnx"}
_NOT_IN_THE_SMALL_INSTALL = {
    *("absl", "apache_beam", "fsspec", "gcsfs", "google", "jinja2", "keras", "openpyxl", "pandas"),
    *("requests", "tensorflow", "tensorflow_metadata", "tensorflow_serving"),
    *("tensorflow_transform", "tfx_bsl"),
}
_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"
_IMPORTING = threading.Lock()

skipped_extras: dict[str, Collection[str]] = {}
"""By library, modules that it would import with itself, and does without. The command sets them."""


@contextlib.contextmanager
def missing_libraries_explained() -> Iterator[None]:
    """Around each entrance, so that no import inside needs a check of its own."""
    try:
        yield
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        if package := _USERS_OWN.get(library):
            raise JobError(
                f"This needs {library}, which is not installed. Run: pip install {package}"
            ) from None
        if library not in _OF_THE_ONNX_EXTRA | _NOT_IN_THE_SMALL_INSTALL:
            raise
        what = "its onnx extra" if library in _OF_THE_ONNX_EXTRA else "the full install"
        raise JobError(
            f"skewless needs {error.name} for this, which comes with {what}. "
            'In skewless\'s folder, run: pip install -c constraints.txt ".[onnx]"'
        ) from None


def entrance(public: T) -> T:
    """Has a public function, or each method of a public class, explain a missing library."""
    if not inspect.isclass(public):
        return missing_libraries_explained()(public)  # type: ignore[type-var]
    for name, member in vars(public).items():
        if inspect.isfunction(member):
            setattr(public, name, entrance(member))
    return public


def import_lightly(library: str) -> None:
    """Whoever needs one of its `skipped_extras` can import that afterwards."""
    with _IMPORTING:
        extras = () if library in sys.modules else skipped_extras.get(library, ())
        hidden = [name for name in extras if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        try:
            importlib.import_module(library)
        finally:
            for name in hidden:
                del sys.modules[name]


class LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # pickle and doctest probe for these
            raise AttributeError(attribute)
        import_lightly("tensorflow")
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
