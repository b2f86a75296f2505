""".keras files, and the stamp that tells which fit a model was trained on."""

import contextlib
import json
import os
import re
import weakref
import zipfile
from collections.abc import Collection
from datetime import datetime
from typing import Any

import keras

from ...schemas.errors import JobError, argument, first_line_of, quoted, warn
from ...storage.disk import LocalPath, Scratch
from ...storage.locate import locate
from ...storage.location import Location
from ...storage.nesting import check_outside
from ...storage.outputs import OutputFiles

_STAMP = b"skewless fit_id "
"""It starts the zip file's comment, which Keras never reads."""
_STAMP_IN_NAME = re.compile(r"_fit_([0-9a-f]{16})$")
"""The saved model's name has it too, as Keras keeps that when it loads the file."""
_stamps: weakref.WeakKeyDictionary[keras.Model, str] = weakref.WeakKeyDictionary()


def save_model(model: Any, target: Location, fit_id: str) -> None:
    if not isinstance(model, keras.Model):
        raise JobError(f"The model is a {_class_name(model)}. Give a Keras 3 model.")
    if not target.name.endswith(".keras"):
        raise JobError(f"{target}: Keras needs a file whose name ends in .keras. Rename it.")
    check_outside(target, may_adjoin=True)
    with Scratch() as scratch:
        draft = LocalPath(scratch) / "model.keras"
        name, model.name = model.name, f"{_STAMP_IN_NAME.sub('', model.name)}_fit_{fit_id}"
        try:
            model.save(draft.path)
        finally:
            model.name = name
        with zipfile.ZipFile(draft.path, "a") as archive:
            archive.comment = _STAMP + fit_id.encode()
        draft.copy_to(target)
    _stamps[model] = fit_id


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


def check_stamp(stamp: str, shown: str, files: OutputFiles, features: Collection[str]) -> None:
    """`features` are those that the model takes. Until they are known, none will do."""
    manifest = files.manifest
    if stamp == manifest.fit_id:
        return
    if stamp not in manifest.earlier_fits:
        cause = f"{files.folder} holds the fit {manifest.fit_id}, whose ids and scales may differ"
    elif moved := [name for name in features if name in manifest.earlier_fits[stamp]]:
        cause = f"the run that extended it did not keep the ids of feature {quoted(moved[0])}"
    else:
        return
    raise JobError(
        f"{shown}: it was trained on another fit, {stamp}, and {cause}. Train it on this output "
        "and save it with output.save_model, or export it with its own output. To export it "
        f"anyway, pass {argument('--allow-other-fit', 'allow_other_fit=True')}."
    )


def warn_if_older(file: str, shown: str, files: OutputFiles) -> None:
    fitted_at, saved_at = files.manifest.fitted_at, os.path.getmtime(file)
    if fitted_at is None and isinstance(files.manifest_file, LocalPath):
        fitted_at = os.path.getmtime(files.manifest_file.path)
    # A copy has a new time of its own. Keras's is local time, cut to the second.
    unreadable = contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError)
    with unreadable, zipfile.ZipFile(file) as archive:
        saved = json.loads(archive.read("metadata.json"))["date_saved"]
        saved_at = min(saved_at, datetime.strptime(saved, "%Y-%m-%d@%H:%M:%S").timestamp() + 1)
    if fitted_at is not None and saved_at < fitted_at:
        warn(
            f"{shown} is older than the fit in {files.folder}. If it was trained on an earlier "
            "run, its predictions will be wrong: train it again. A model that is saved with "
            "output.save_model is checked exactly."
        )


def _class_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"
