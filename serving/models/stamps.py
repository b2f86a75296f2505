"""Saves a model with a stamp, which tells the fit that it was trained on, and reads that back."""

import contextlib
import json
import os
import re
import weakref
import zipfile
from datetime import datetime
from typing import Any

from ...schemas.errors import JobError, warn
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location
from ...storage.nesting import check_outside
from ...storage.outputs import OutputFiles
from ...storage.ownership import check_replaceable
from ...training.reads import fits_read
from . import kinds
from .model_files import (
    BOOSTERS,
    ModelFile,
    is_pickle_name,
    kind_of,
    kind_of_head,
    load_booster,
    module_of,
)

_STAMP = b"skewless fit_id "
"""It starts the comment of a .keras file, which is a zip file. Keras never reads that."""
_STAMP_IN_NAME = re.compile(r"_fit_([0-9a-f]{16})$")
"""The saved model's name has it too, as Keras keeps that when it loads the file."""
_NOUNS = {
    "keras": "a Keras model",
    "lightgbm": "a LightGBM model",
    "xgboost": "an XGBoost model",
    "onnx": "an ONNX model",
}
_SAVING_SECONDS, _ZONE_STEP, _WIDEST_ZONES = 5, 30 * 60, 26 * 3600
_stamps: weakref.WeakKeyDictionary[Any, tuple[str, str | None]] = weakref.WeakKeyDictionary()
"""Of the models that this process saved, each with its `_state` then."""


def save_model(model: Any, target: Location, files: OutputFiles) -> None:
    kind, manifest = kind_of(kinds.checked(model)), files.manifest
    written = _kind_of_file(kind, target)
    check_outside(target, may_adjoin=True)
    check_replaceable(target, _NOUNS[written], lambda head: kind_of_head(head) == written)
    # To refuse here would lose a trained model. With its true stamp, `export` decides.
    read, fit_id = fits_read(manifest, only_train=True), manifest.fit_id
    if read and fit_id not in (*read, stamp_of(model)):
        fit_id = read[-1]
    with Scratch() as scratch:
        draft = LocalPath(scratch) / f"model{os.path.splitext(target.name)[1]}"
        if written == "keras":
            _save_keras(model, draft.path, fit_id)
        elif written == "onnx":
            from . import stamped_onnx

            stamped_onnx.save(kinds.to_onnx(model, files), files, draft.path, fit_id)
        else:
            module_of(kind).save(model, draft.path, {"fit_id": fit_id})
        draft.copy_to(target.resolved())
    if kind != "onnx":  # a ModelProto is no key
        _stamps[model] = fit_id, _state(model)
    if fit_id != manifest.fit_id:
        warn(
            f"{target} is stamped with another fit, {fit_id}, as this process has read only that "
            f"fit's training data. For a stamp of {manifest.fit_id}, train it on this output."
        )


def _kind_of_file(kind: str, target: Location) -> str:
    name = target.name
    if kind == "keras":
        if name.endswith(".keras"):
            return kind
        problem = "Keras needs a file whose name ends in .keras"
    elif name.endswith(".onnx"):
        return "onnx"
    elif kind == "lightgbm":
        if not (is_pickle_name(name) or name.endswith(".keras")):
            return kind
        problem = "LightGBM's file is text, so its name should end in .txt"
    elif kind == "xgboost":
        if name.endswith((".json", ".ubj")):
            return kind
        problem = "XGBoost needs a file whose name ends in .json or .ubj"
    else:
        problem = (
            "this model is saved as ONNX, and never as a pickle, so the name must end in .onnx"
        )
    raise JobError(f"{target}: {problem}. Rename it.")


def _save_keras(model: Any, path: str, fit_id: str) -> None:
    name, model.name = model.name, f"{_STAMP_IN_NAME.sub('', model.name)}_fit_{fit_id}"
    try:
        model.save(path)
    finally:
        model.name = name
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = _STAMP + fit_id.encode()


def _state(model: Any) -> str | None:
    """An estimator's `fit` starts afresh in the same object, which then has no stamp."""
    if not hasattr(model, "get_params"):
        return None
    import joblib

    return joblib.hash(model)


def stamp_of(model: Any) -> str | None:
    """Of what `kinds.opened` gave."""
    kind, is_file = kind_of(model), isinstance(model, ModelFile)
    if kind == "onnx":
        from . import stamped_onnx

        return stamped_onnx.notes_of(model).get("fit_id")
    if not is_file and model in _stamps and _stamps[model][1] == _state(model):
        return _stamps[model][0]
    if kind in BOOSTERS:
        return module_of(kind).notes_of(load_booster(model) if is_file else model).get("fit_id")
    if kind != "keras":
        return None
    if not is_file:
        in_name = _STAMP_IN_NAME.search(model.name)
        return in_name[1] if in_name else None
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(model) as archive:
        if archive.comment.startswith(_STAMP):
            return archive.comment.removeprefix(_STAMP).decode(errors="replace")
    return None


def saved_at(file: str) -> float:
    """In epoch seconds. A copy has a new time of its own, so Keras's note counts too."""
    changed = os.path.getmtime(file)
    unreadable = contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError)
    with unreadable, zipfile.ZipFile(file) as archive:
        saved = json.loads(archive.read("metadata.json"))["date_saved"]
        noted = datetime.strptime(saved, "%Y-%m-%d@%H:%M:%S").timestamp() + 1
        # It is cut to the second, and in the time zone of a machine that may not be this one.
        beyond_zone = (changed - noted + _SAVING_SECONDS) % _ZONE_STEP
        is_other_zone = _ZONE_STEP / 2 < changed - noted < _WIDEST_ZONES
        if not (is_other_zone and beyond_zone < 2 * _SAVING_SECONDS):
            return min(changed, noted)
    return changed
