"""Tells the kinds of model and of model file apart, and loads a file. It never reads a pickle."""

import contextlib
import importlib
import os
import re
import zipfile
from typing import Any

from ...schemas.errors import JobError, first_line_of
from ...storage.disk import LocalPath
from ...storage.locate import locate

BOOSTERS = ("lightgbm", "xgboost")
_MODULES = {
    # In this order, as a Keras model may be a torch Module, and a booster is an estimator.
    "keras": "keras_models",
    "lightgbm": "lightgbm_models",
    "xgboost": "xgboost_models",
    "torch": "torch_models",
    "onnx": "onnx_files",
    "sklearn": "estimators.reading",
}
_MODEL_CLASSES = re.compile(
    r"keras\..*\.Model|lightgbm\..*\.(Booster|LGBMModel)|xgboost\..*\.(Booster|XGBModel)"
    r"|torch\..*\.Module|onnx\..*\.ModelProto|sklearn\..*\.BaseEstimator"
)
_HEADS = {
    "keras": re.compile(rb"PK|\x89HDF"),
    "lightgbm": re.compile(rb"tree\r?\n"),
    "xgboost": re.compile(rb'\{(\s*"|L.{8})(learner|version|Config)', re.DOTALL),
    "onnx": re.compile(rb"\x08"),
}
_PICKLE = re.compile(rb"\x80[\x02-\x05]|ZF|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x04\x22M")
"""Also as joblib compresses one."""
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".pt2", ".ckpt")
_FILES = "a .keras or .onnx file, LightGBM's text, or XGBoost's .json or .ubj"


class ModelFile(str):
    """The path of a model's file on this machine."""

    shown: str
    kind: str


def local_file(path: str | os.PathLike[str], scratch: str) -> ModelFile:
    """A copy, if it is in a store."""
    file = locate(path)
    if file.size() is None:
        fix = "Give a model saved with output.save_model."
        raise JobError(f"{path}: there is no such file, or it is a folder. {fix}")
    if not isinstance(file, LocalPath):
        file.copy_to(file := LocalPath(scratch) / file.name)
    head, is_zip = file.read(0, 64), zipfile.is_zipfile(file.path)
    kind = kind_of_head(head)
    is_named_so = kind not in BOOSTERS and is_pickle_name(file.name)
    if is_named_so or _PICKLE.match(head) or (is_zip and _has_pickle(file.path)):
        raise JobError(
            f"{path}: this is a pickle, or holds one, and loading it could run any code. Load it "
            "in Python if you trust it, and pass the model to output.export or output.save_model."
        )
    if file.name.endswith(".keras") and not is_zip:
        raise JobError(f"{path}: this is damaged, or not a .keras file. Save the model again.")
    if kind is None and not file.name.endswith(".onnx"):
        raise JobError(f"{path}: this is damaged, or not a model's file. Give {_FILES}.")
    found = ModelFile(file.path)
    found.shown, found.kind = str(path), kind or "onnx"
    return found


def kind_of_head(head: bytes) -> str | None:
    return next((kind for kind, pattern in _HEADS.items() if pattern.match(head)), None)


def is_pickle_name(name: str) -> bool:
    return name.lower().endswith(_PICKLE_SUFFIXES)


def _has_pickle(path: str) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith(".pkl") for name in archive.namelist())
    return False


def kind_of(model: Any) -> str:
    """The name of its library."""
    if isinstance(model, ModelFile):
        return model.kind
    classes = [f"{cls.__module__}.{cls.__name__}" for cls in type(model).__mro__]
    libraries = {name.partition(".")[0] for name in classes if _MODEL_CLASSES.fullmatch(name)}
    if not libraries:
        raise JobError(
            f"The model is a {classes[0]}. Give a model of Keras 3, LightGBM, XGBoost, "
            f"scikit-learn or PyTorch, or the path of {_FILES}."
        )
    return next(kind for kind in _MODULES if kind in libraries)


def module_of(kind: str) -> Any:
    return importlib.import_module(f".{_MODULES[kind]}", __package__)


def load_booster(file: ModelFile) -> Any:
    module = module_of(file.kind)
    try:
        return module.load(str(file))
    except Exception as error:  # each library has errors of its own
        cause = re.sub(r"^\[.*?\] \S+ ", "", first_line_of(error))[:200]  # a time, and a C++ file
        raise JobError(
            f"{file.shown}: {file.kind} can't load it: {cause}. Save the model again."
        ) from None


def load_model(path: Any, shown: Any, **options: Any) -> Any:
    """Of Keras."""
    import keras

    try:
        return keras.saving.load_model(str(path), compile=False, **options)
    except Exception as error:  # Keras raises several kinds, and so may a custom layer
        cause = first_line_of(error).split(". ")[0][:200]
        fix = "If it has custom layers, load it in Python and call output.export."
        if options:
            fix = "Write its custom layers in keras.ops, with a get_config."
        raise JobError(f"{shown}: Keras can't load it: {cause}. {fix}") from None
