"""`export`: checks the model against the fit, and publishes the SavedModel whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import keras

from ...runtime.description import DESCRIPTION, SAVED_MODEL, Description
from ...schemas.errors import OutputError, argument, quoted, warn
from ...schemas.manifest import GRAPH, PIXELS_GRAPH, Manifest
from ...storage.disk import LocalPath, Scratch
from ...storage.location import Location
from ...storage.nesting import check_holds_none, check_outside
from ...storage.outputs import OutputFiles
from ...storage.publishing import swap_in
from .model_files import check_stamp, load_model, local_file, stamp_of, warn_if_older
from .other_backends import write_under_tensorflow
from .saved_model import Blueprint


def export(
    model: Any, files: OutputFiles, target: Location, overwrite: bool, allow_other_fit: bool
) -> None:
    check_outside(target, may_adjoin=True)
    _check_target(target, overwrite)
    manifest, shown = files.manifest, "The model" if isinstance(model, keras.Model) else str(model)
    with Scratch() as scratch:
        if not isinstance(model, keras.Model | None):
            model = local_file(model, scratch)
        stamp = None if model is None or allow_other_fit else stamp_of(model)
        if stamp:  # before tracing, in which another fit's model may fail for lesser reasons
            check_stamp(stamp, shown, files, ())
        target.make_parents()
        # A model server that watches the folder above takes only numbers for versions.
        with Scratch(
            os.path.dirname(target.path) if isinstance(target, LocalPath) else None
        ) as beside:
            draft = LocalPath(beside) / "model"
            with files.unchanged():
                pixels = files.on_disk(PIXELS_GRAPH) if manifest.has_images else None
                blueprint = Blueprint(manifest, files.on_disk(GRAPH), pixels, draft)
                if keras.backend.backend() != "tensorflow":
                    write_under_tensorflow(blueprint, model, shown, scratch)
                else:
                    blueprint.write(load_model(model, shown) if isinstance(model, str) else model)
            description = Description.read(draft)
            if stamp:
                check_stamp(stamp, shown, files, description.features)
            _publish(draft, target, overwrite)
        if isinstance(model, str) and not (stamp or allow_other_fit):
            warn_if_older(model, shown, files)
    for text in _warnings(manifest, description):
        warn(text)


def _warnings(manifest: Manifest, description: Description) -> Iterator[str]:
    columns = {name: manifest.columns[name] for name in description.inputs}
    for name, column in columns.items():
        if column.not_served:
            takes = (
                "ISO 8601 and epoch times" if column.kind.base == "timestamp" else "decimal points"
            )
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


def _check_target(target: Location, overwrite: bool) -> None:
    if target.size() is None and not target.files():
        return
    if (target / SAVED_MODEL).size() is None:
        if not isinstance(target, LocalPath) and (target / DESCRIPTION).size() is not None:
            check_holds_none(target)
            return  # an export that was killed while it was being copied
        raise OutputError(
            f"{target}: it exists and is not a SavedModel, so it is left alone. "
            "Choose another path."
        )
    if not overwrite:
        raise OutputError(
            f"{target}: there is a model here already. "
            "Export to a new version's folder, or pass "
            f"{argument('--overwrite', 'overwrite=True')}."
        )
    check_holds_none(target)


def _publish(draft: LocalPath, target: Location, overwrite: bool) -> None:
    """A model server never sees half of it. In a store, it sees no model until the last file."""
    _check_target(target, overwrite)
    if isinstance(target, LocalPath):
        swap_in(draft.path, target.path, (draft.parent / "earlier").path)
        return
    (draft / DESCRIPTION).copy_to(target / DESCRIPTION)
    (target / SAVED_MODEL).remove()
    target.remove_files(target.files().keys() - {DESCRIPTION})
    for name in sorted(draft.files(), key=SAVED_MODEL.__eq__):
        (draft / name).copy_to(target / name)
