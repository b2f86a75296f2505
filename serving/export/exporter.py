"""`export`: checks the model against the fit, and publishes a SavedModel or an ONNX file whole."""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import Any

from ...runtime.description import DESCRIPTION, ONNX_DESCRIPTION, ONNX_FILE, Description
from ...schemas.errors import JobError, OutputError, argument, quoted, suggestion, warn
from ...schemas.manifest import GRAPH, PIXELS_GRAPH, Manifest
from ...storage.disk import LocalPath, Scratch
from ...storage.location import NO_ROOM, Location
from ...storage.nesting import SAVED_MODEL, check_outside
from ...storage.outputs import OutputFiles
from ...storage.ownership import Occupants
from ...storage.publishing import swap_in
from ...transforms.ops.registry import Ops
from ..models import kinds
from ..models.provenance import Provenance
from .labels import Labels

FORMATS = ("savedmodel", "onnx")
_DESCRIPTIONS, _MODELS = {DESCRIPTION, ONNX_DESCRIPTION}, {SAVED_MODEL, ONNX_FILE}


def export(
    model: Any,
    files: OutputFiles,
    target: Location,
    *,
    format: str | None,
    decode: bool,
    plugins: Ops,
    overwrite: bool,
    allow_other_fit: bool,
) -> None:
    check_outside(target, may_adjoin=True)
    target = target.resolved()
    _checked_target(target, overwrite)
    manifest = files.manifest
    shown = str(model) if isinstance(model, str | os.PathLike) else "The model"
    with Scratch() as scratch:
        model = kinds.opened(model, scratch)
        is_onnx = _is_onnx(format, model, shown)
        is_checked = model is not None and not allow_other_fit
        provenance = Provenance.of(model, shown, files) if is_checked else None
        if provenance:  # before tracing, in which another fit's model may fail for lesser reasons
            provenance.check(())
        with _draft_for(target) as draft:
            with files.unchanged():
                labels = Labels.of(files, plugins, decode)
                if is_onnx:
                    from ..onnx.writer import write_onnx

                    notes = write_onnx(model, files, labels, draft, checks_fit=is_checked)
                else:
                    from .keras_process import Blueprint, write_saved_model

                    pixels = files.on_disk(PIXELS_GRAPH) if manifest.has_images else None
                    blueprint = Blueprint(manifest, files.on_disk(GRAPH), pixels, draft, labels)
                    write_saved_model(blueprint, model, shown, scratch)
                    notes = []
            description = Description.read(draft)
            doubt = provenance.check(description.features) if provenance else None
            _publish(draft, target, overwrite)
    for text in filter(None, [doubt, *notes, *_warnings(manifest, description)]):
        warn(text)


def _is_onnx(format: str | None, model: Any, shown: str) -> bool:
    if format not in (None, *FORMATS):
        raise JobError(f"There is no format {quoted(format)}. {suggestion(format, FORMATS)}")
    fits_saved_model = model is None or kinds.is_keras(model)
    if format == "savedmodel" and not fits_saved_model:
        option = argument("--format savedmodel", 'format="savedmodel"')
        raise JobError(
            f"{shown}: only a Keras model can go into a SavedModel. Leave out {option}, for an "
            "ONNX export."
        )
    return format == "onnx" or not fits_saved_model


@contextlib.contextmanager
def _draft_for(target: Location) -> Iterator[LocalPath]:
    """A model server that watches the folder above takes only numbers for versions."""
    target.make_parents()
    with Scratch(os.path.dirname(target.path) if isinstance(target, LocalPath) else None) as beside:
        try:
            yield LocalPath(beside) / "model"
        except OSError as error:
            if error.errno in NO_ROOM:
                error.filename = str(target)
            raise


def _warnings(manifest: Manifest, description: Description) -> Iterator[str]:
    columns = {name: manifest.columns[name] for name in description.inputs}
    has_signatures = description.format == "savedmodel"
    for name, column in columns.items():
        if column.not_served and has_signatures:
            is_time = column.kind.base == "timestamp"
            takes = "ISO 8601 and epoch times" if is_time else "decimal points"
            yield (
                f"serve_text doesn't take the spelling of column {quoted(name)} in the data, as in "
                f"{quoted(column.not_served)}. It takes {takes}. Convert the cells in the client."
            )
    if description.events and has_signatures:
        yield (
            f"Requests carry the events of {quoted(next(iter(description.events)))} as lists. TF "
            "Serving's batching pads lists of different widths with a request's first item, which "
            "would count as more events. Pad every request to one width, use serve_examples, or "
            "leave --enable_batching off."
        )
    elif lists := [name for name, c in columns.items() if c.kind.depth and has_signatures]:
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
    if target.size() is not None or (found.others | found.ours and not _DESCRIPTIONS & found.ours):
        raise OutputError(
            f"{target}: it exists and is not a skewless export, so it is left alone. "
            "Choose another path."
        )
    if _MODELS & found.ours and not overwrite:
        raise OutputError(
            f"{target}: there is a model here already. Export to a new version's folder, or pass "
            f"{argument('--overwrite', 'overwrite=True')}."
        )
    found.check_room_for(paths, owns_folders=False)
    return found


def _publish(draft: LocalPath, target: Location, overwrite: bool) -> None:
    """A model server never sees half of it. In a store, it sees no model until the last file."""
    found = _checked_target(target, overwrite, names := draft.files())
    if isinstance(target, LocalPath):
        swap_in(draft.path, found, (draft.parent / "earlier").path)
        return
    # At any moment there is a description, which tells a later export that the files are ours.
    (description,) = _DESCRIPTIONS & names.keys()
    target.remove_files(found.ours & _MODELS)
    target.remove_files(found.ours - _MODELS - _DESCRIPTIONS)
    (draft / description).copy_to(target / description)
    target.remove_files(found.ours & _DESCRIPTIONS - {description})
    for name in sorted(names.keys() - {description}, key=lambda name: (name in _MODELS, name)):
        (draft / name).copy_to(target / name)
