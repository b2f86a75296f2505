""".keras files, and the stamp that tells which fit a model was trained on."""

import contextlib
import json
import os
import re
import weakref
import zipfile
from datetime import datetime
from typing import Any

import keras

from ...schemas.errors import JobError, first_line_of, warn
from ...schemas.manifest import Manifest
from ...storage.disk import LocalPath, Scratch
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.nesting import check_outside
from ...storage.ownership import check_replaceable
from ...training.reads import fits_read

_STAMP = b"skewless fit_id "
"""It starts the zip file's comment, which Keras never reads."""
_STAMP_IN_NAME = re.compile(r"_fit_([0-9a-f]{16})$")
"""The saved model's name has it too, as Keras keeps that when it loads the file."""
_SAVING_SECONDS, _ZONE_STEP, _WIDEST_ZONES = 5, 30 * 60, 26 * 3600
_stamps: weakref.WeakKeyDictionary[keras.Model, str] = weakref.WeakKeyDictionary()


def save_model(model: Any, target: Location, manifest: Manifest) -> None:
    if not isinstance(model, keras.Model):
        raise JobError(f"The model is a {_class_name(model)}. Give a Keras 3 model.")
    if not target.name.endswith(".keras"):
        raise JobError(f"{target}: Keras needs a file whose name ends in .keras. Rename it.")
    check_outside(target, may_adjoin=True)
    check_replaceable(target, "a Keras model", lambda head: head.startswith(b"PK"))
    # To refuse here would lose a trained model. With its true stamp, `export` decides.
    read, fit_id = fits_read(manifest, only_train=True), manifest.fit_id
    if read and fit_id not in (*read, stamp_of(model)):
        fit_id = read[-1]
    with Scratch() as scratch:
        draft = LocalPath(scratch) / "model.keras"
        name, model.name = model.name, f"{_STAMP_IN_NAME.sub('', model.name)}_fit_{fit_id}"
        try:
            model.save(draft.path)
        finally:
            model.name = name
        with zipfile.ZipFile(draft.path, "a") as archive:
            archive.comment = _STAMP + fit_id.encode()
        draft.copy_to(target.resolved())
    _stamps[model] = fit_id
    if fit_id != manifest.fit_id:
        warn(
            f"{target} is stamped with another fit, {fit_id}, as this process has read only that "
            f"fit's training data. For a stamp of {manifest.fit_id}, train it on this output."
        )


def load_model(path: Any, shown: Any, **options: Any) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, **options)
    except Exception as error:  # Keras raises several kinds, and so may a custom layer
        cause = first_line_of(error).split(". ")[0][:200]
        fix = "If it has custom layers, load it in Python and call output.export."
        if options:
            fix = "Write its custom layers in keras.ops, with a get_config."
        raise JobError(f"{shown}: Keras can't load it: {cause}. {fix}") from None


def local_file(model: Any, scratch: str) -> str:
    """A copy, if it is in a store."""
    if not isinstance(model, str | os.PathLike):
        fix = "Give a Keras 3 model, or its .keras file."
        raise JobError(f"The model is a {_class_name(model)}. {fix}")
    file = locate(model)
    if file.size() is None:
        fix = "Give a model saved with output.save_model."
        raise JobError(f"{model}: there is no such file. {fix}")
    if not isinstance(file, LocalPath):
        file.copy_to(file := LocalPath(scratch) / file.name)
    if file.name.endswith(".keras") and not zipfile.is_zipfile(file.path):
        raise JobError(f"{model}: this is damaged, or not a .keras file. Save the model again.")
    return file.path


def stamp_of(model: keras.Model | str) -> str | None:
    if isinstance(model, keras.Model):
        in_name = _STAMP_IN_NAME.search(model.name)
        return _stamps.get(model, in_name[1] if in_name else None)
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


def _class_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"
