"""The one entrance to every kind of model. It imports only the library of the model at hand."""

import os
from typing import Any

from ...schemas.errors import JobError
from ...storage.outputs import OutputFiles
from .converted import ConvertedModel
from .model_files import (
    BOOSTERS,
    ModelFile,
    kind_of,
    load_booster,
    load_model,
    local_file,
    module_of,
)


def opened(model: Any, scratch: str) -> Any:
    """The model itself, or the path of its file on this machine. The functions here take either."""
    if isinstance(model, str | os.PathLike):
        return local_file(model, scratch)
    return None if model is None else checked(model)


def checked(model: Any) -> Any:
    """Refuses what is no model, or has not been fitted."""
    if kind_of(model) in (*BOOSTERS, "sklearn") and hasattr(model, "fit"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(model)
        except NotFittedError:
            name = type(model).__name__
            raise JobError(f"The model is a {name} that is not fitted. Call its fit.") from None
    return model


def is_keras(model: Any) -> bool:
    """Of what `opened` gave. Only such a model can go into a SavedModel."""
    return kind_of(model) == "keras"


def to_onnx(model: Any, files: OutputFiles) -> ConvertedModel:
    """Of what `opened` gave. It takes the files, as columns are named by their vocabularies."""
    kind, is_file = kind_of(model), isinstance(model, ModelFile)
    if kind in (*BOOSTERS, "sklearn"):
        model = load_booster(model) if is_file else model
        return module_of(kind).read(model).converted(model, files)
    if kind == "onnx":
        from .stamped_onnx import restored

        if converted := restored(model, files):
            return converted
    if kind == "keras" and is_file:
        model = load_model(model, model.shown)
    return module_of(kind).to_onnx(model, files.manifest)
