"""`export`: checks the model against the fit, and publishes the SavedModel whole."""

import contextlib
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import keras
import tensorflow as tf

from ...runtime.description import DESCRIPTION, Description
from ...schemas.errors import JobError, OutputError, SkewlessError, argument, quoted, warn
from ...schemas.manifest import GRAPH, PIXELS_GRAPH, Manifest
from ...schemas.private_apis import all_layers
from ...storage.disk import LocalPath, Scratch
from ...storage.location import NO_ROOM, Location
from ...storage.nesting import SAVED_MODEL, check_outside
from ...storage.outputs import OutputFiles
from ...storage.ownership import Occupants
from ...storage.publishing import swap_in
from .model_files import load_model, local_file
from .provenance import Provenance
from .saved_model import Blueprint


def export(
    model: Any, files: OutputFiles, target: Location, overwrite: bool, allow_other_fit: bool
) -> None:
    check_outside(target, may_adjoin=True)
    target = target.resolved()
    _checked_target(target, overwrite)
    manifest, shown = files.manifest, "The model" if isinstance(model, keras.Model) else str(model)
    with Scratch() as scratch:
        if not isinstance(model, keras.Model | None):
            model = local_file(model, scratch)
        is_checked = model is not None and not allow_other_fit
        provenance = Provenance.of(model, shown, files) if is_checked else None
        if provenance:  # before tracing, in which another fit's model may fail for lesser reasons
            provenance.check(())
        target.make_parents()
        # A model server that watches the folder above takes only numbers for versions.
        above = os.path.dirname(target.path) if isinstance(target, LocalPath) else None
        with Scratch(above) as beside:
            draft = LocalPath(beside) / "model"
            with files.unchanged(), _full_disk_explained(target):
                pixels = files.on_disk(PIXELS_GRAPH) if manifest.has_images else None
                blueprint = Blueprint(manifest, files.on_disk(GRAPH), pixels, draft)
                if keras.backend.backend() != "tensorflow":
                    _write_under_tensorflow(blueprint, model, shown, scratch)
                else:
                    blueprint.write(load_model(model, shown) if isinstance(model, str) else model)
            description = Description.read(draft)
            doubt = provenance.check(description.features) if provenance else None
            _publish(draft, target, overwrite)
    for text in filter(None, [doubt, *_warnings(manifest, description)]):
        warn(text)


def _warnings(manifest: Manifest, description: Description) -> Iterator[str]:
    columns = {name: manifest.columns[name] for name in description.inputs}
    for name, column in columns.items():
        if column.not_served:
            is_time = column.kind.base == "timestamp"
            takes = "ISO 8601 and epoch times" if is_time else "decimal points"
            yield (
                f"serve_text doesn't take the spelling of column {quoted(name)} in the data, as in "
                f"{quoted(column.not_served)}. It takes {takes}. Convert the cells in the client."
            )
    if lists := [name for name, column in columns.items() if column.kind.depth]:
        yield (
            f"Column {quoted(lists[0])} is a list. TF Serving's batching pads lists of different "
            "widths with a request's first item, which changes the predictions. Pad every request "
            "to one width, use serve_examples, or leave --enable_batching off."
        )
    was_trimmed = (manifest.job.get("source") or {}).get("trim") is not False and any(
        "delimiter" in detected for detected in manifest.detected.values()
    )
    if not manifest.graph_cleans and was_trimmed and any(c.kind.is_text for c in columns.values()):
        yield (
            "This fit is of format 1, whose graph doesn't trim text as the CSV reader did. "
            "Send text with no spaces around it, or run the job again."
        )


def _checked_target(target: Location, overwrite: bool, paths: Collection[str] = ()) -> Occupants:
    found = Occupants.of(target)
    # With a description and no model, an export was killed while it was being copied.
    if target.size() is not None or (found.others | found.ours and DESCRIPTION not in found.ours):
        raise OutputError(
            f"{target}: it exists and is not a skewless export, so it is left alone. "
            "Choose another path."
        )
    if SAVED_MODEL in found.ours and not overwrite:
        raise OutputError(
            f"{target}: there is a model here already. Export to a new version's folder, or pass "
            f"{argument('--overwrite', 'overwrite=True')}."
        )
    found.check_room_for(paths, owns_folders=False)
    return found


def _publish(draft: LocalPath, target: Location, overwrite: bool) -> None:
    """A model server never sees half of it. In a store, it sees no model until the last file."""
    found = _checked_target(target, overwrite, draft.files())
    if isinstance(target, LocalPath):
        swap_in(draft.path, found, (draft.parent / "earlier").path)
        return
    (draft / DESCRIPTION).copy_to(target / DESCRIPTION)
    (target / SAVED_MODEL).remove()
    target.remove_files(found.ours - {DESCRIPTION})
    for name in sorted(draft.files(), key=SAVED_MODEL.__eq__):
        (draft / name).copy_to(target / name)


@contextlib.contextmanager
def _full_disk_explained(target: Location) -> Iterator[None]:
    """TensorFlow writes in C++, and gives the system's error as the text of its own."""
    try:
        yield
    except tf.errors.OpError as error:
        for code in (code for code in NO_ROOM if os.strerror(code) in error.message):
            raise OSError(code, os.strerror(code), str(target)) from error
        raise


def _write_under_tensorflow(
    blueprint: Blueprint, model: keras.Model | str | None, shown: str, scratch: str
) -> None:
    """For Keras's JAX or torch backend. A process has one backend, so another runs this module."""
    options = {}
    if isinstance(model, keras.Model):
        classes = {type(layer) for layer in all_layers(model)}
        own = {c.__name__: c for c in classes if not c.__module__.startswith("keras.")}
        # The file is this process's own model, so its Lambda layers are safe to load.
        options = {"custom_objects": keras.saving.get_custom_objects() | own, "safe_mode": False}
        with warnings.catch_warnings(action="ignore"):
            model.save(file := f"{scratch}/model.keras")
        model = file
    task = Path(scratch, "task")
    task.write_bytes(cloudpickle.dumps((blueprint, model, shown, options)))
    variables = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__, str(task)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True)
    if (error := Path(scratch, "error")).exists():
        raise pickle.loads(error.read_bytes())
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["it was killed"]
        raise JobError(
            f"{shown}: it doesn't run under TensorFlow: {lines[-1][:300]}. "
            f"Write its custom layers in keras.ops, with no {keras.backend.backend()} code."
        )


def _main(task: Path) -> None:
    blueprint, file, shown, options = pickle.loads(task.read_bytes())
    try:
        with _full_disk_explained(blueprint.draft):
            blueprint.write(file and load_model(file, shown, **options))
    except (SkewlessError, OSError) as error:
        task.with_name("error").write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
