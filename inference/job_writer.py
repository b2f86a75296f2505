"""For `init`: a short, commented job file that runs as it is."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from ..columns.coerce import Cells
from ..pipelines.rows import spellings
from ..pipelines.rows.images import image_size
from ..pipelines.sources.base import Format, Planner, SourceFile, folded
from ..pipelines.sources.file_search import find_files
from ..pipelines.sources.registry import formats
from ..reports.summary_text import detected_text
from ..schemas.errors import DataError, JobError, counted, quoted, suggestion
from ..schemas.job import ReadSettings
from ..schemas.job_file.document import wrap_document
from ..schemas.job_file.validation import validate
from ..schemas.settings import Source, Splits
from ..schemas.spelling import Spelling
from ..schemas.value_type import ValueType
from ..storage.disk import LocalPath
from ..storage.scratch import Scratch
from .draft import Draft
from .guessing import Guess, guess_column
from .usual_ops import IMAGE_SIDE, add_features, add_label

_SAMPLE_BYTES = 16 << 20
_SPELLING_ROWS = 5000
_SAMPLE_IMAGES = 50
_LEAST_ROWS_TO_SPLIT = 100
_TOO_FEW_TO_SPLIT = f"there are under {_LEAST_ROWS_TO_SPLIT} rows"


def draft_job(
    data: str, label: str | None, given: dict[str, Any], folder: str
) -> tuple[str, list[str]]:
    """The job file's text, with paths relative to `folder`; and what was guessed."""
    source = validate(Source, wrap_document(given | {"path": data}, "--source"), "source")
    settings = ReadSettings(source, {}, folder=os.getcwd())
    found = find_files(settings, Splits())
    files = found.files
    file = next((file for file in files if file.size), files[0])
    kind = formats()[file.format]
    path = data if "://" in data or os.path.isabs(data) else os.path.relpath(data, folder)
    draft = Draft()
    draft.schema.comments.append("Only these columns are read.")
    for key, value in ({"path": path} | given).items():
        draft.source.set(key, value)
    if "format" not in given and (kind.columns or kind.is_dataset):
        draft.source.set("format", file.format)
    if "image" in kind.columns:
        _draft_images(draft, kind, files, label)
    else:
        _draft_table(draft, settings, files, file, label)
    if len({file.split for file in files}) > 1:
        draft.why_no_splits = "the data has its own"
    if draft.why_no_splits:
        draft.guesses.append(f"no `splits`, as {draft.why_no_splits}")
    if not draft.label:
        draft.guesses.append("no label: to name one, pass --label COLUMN")
    stem = re.sub(r"[^\w-]+", "_", os.path.basename(data.rstrip("/")).partition(".")[0]).strip("_")
    return draft.text(f"out/{stem or 'data'}"), draft.guesses + found.warnings


def _draft_images(draft: Draft, kind: Format, files: list[SourceFile], label: str | None) -> None:
    if label not in (None, "label"):
        raise JobError(
            f'--label {quoted(label)}: images have their class in the column "label". '
            "Give that, or leave it out."
        )
    if kind.image_size:
        _add_image(draft, f"images in the format {kind.name}", *kind.image_size)
        draft.schema.set("label", kind.columns["label"])
        draft.label = draft.add_feature("label", "label", [])
        return
    members = [member for file in files for member in file.members]
    classes = {member.rpartition("/")[0].rpartition("/")[2] for member in members}
    sizes = {image_size((files[0].location / name).read()) for name in members[:_SAMPLE_IMAGES]}
    common = sizes.pop() if len(sizes) == 1 else None
    width, height = common if common and max(common) <= 2 * IMAGE_SIDE else (IMAGE_SIDE, IMAGE_SIDE)
    found = f"{counted(len(members), 'image')} in {counted(len(classes), 'folder')}, by class"
    _add_image(draft, found, height, width)
    if len(classes) > 1:
        draft.schema.set("label", "string")
        draft.label = draft.add_feature("label", "label", ["vocabulary"])
    if len(members) < _LEAST_ROWS_TO_SPLIT:
        draft.why_no_splits = _TOO_FEW_TO_SPLIT


def _add_image(draft: Draft, found: str, height: int, width: int) -> None:
    draft.schema.set("image", "image")
    draft.add_feature("image", "image", [{"resize": [height, width]}, "normalize"])
    draft.guesses += [found, f"image: resized to {height} x {width}, and normalized"]


def _draft_table(
    draft: Draft,
    settings: ReadSettings,
    files: list[SourceFile],
    file: SourceFile,
    label: str | None,
) -> None:
    with Scratch() as scratch:
        planner = Planner(settings, _SAMPLE_BYTES, LocalPath(scratch) / "copy")
        columns = formats()[file.format].peek(file, planner) if file.size else {}
    columns.pop("", None)
    rows = len(next(iter(columns.values()), []))
    if not rows:
        raise DataError(
            f"{file.name}: there are no rows to guess from. Give a file with data in it."
        )
    label = _label_column(label, columns, file)
    detected, is_partial = planner.detected, len(files) > 1 or planner.has_more
    if "column_names" in detected:
        draft.source.set("header", False)
        draft.source.set("column_names", detected["column_names"])
        if "header_line" in detected and settings.source.skip_rows is None:
            draft.source.set("skip_rows", detected["header_line"] - 1)
    dialect = detected_text({"format": file.format} | detected)
    draft.source.comments.append(f"Detected, as on each run: {dialect}")
    draft.guesses.append(f"{dialect}; from {'the first ' * is_partial}{counted(rows, 'row')}")
    draft.guesses += planner.warnings
    if rows < _LEAST_ROWS_TO_SPLIT:
        draft.why_no_splits = _TOO_FEW_TO_SPLIT
    guesses = _guess_columns(draft, settings, columns, detected.get("delimiter"), is_partial)
    if not any(guesses.values()) or (label and not guesses[label]):
        which = f"column {quoted(label)}" if label else "every column"
        raise DataError(f"{file.name}: {which} holds objects. Flatten them to values.")
    _add_columns(draft, guesses, label)


def _add_columns(draft: Draft, guesses: dict[str, Guess | None], label: str | None) -> None:
    useless = {name: _why_useless(guess) for name, guess in guesses.items() if name != label}
    if all(useless.values()):  # a job needs some feature
        useless = {name: why for name, why in useless.items() if not guesses[name]}
    for name, guess in guesses.items():
        if guess is None or useless.get(name):
            draft.schema.comments.append(f"{quoted(name)} is left out, as {useless[name]}")
            draft.guesses.append(f"{quoted(name)}: left out, as {useless[name]}")
            continue
        if name == label:
            kind, role = add_label(draft, guess), "the label"
        else:
            kind, role = guess.kind, add_features(draft, guess)
        draft.schema.set(name, str(kind), "; ".join(guess.notes))
        draft.guesses.append("; ".join([f"{quoted(name)}: {kind}, {role}", *guess.notes]))


def _why_useless(guess: Guess | None) -> str | None:
    if guess is None:
        return "no type fits it"
    if not len(guess.present):
        return "it is empty"
    return "it is a unique id" if guess.is_unique_id else None


def _label_column(label: str | None, columns: dict[str, Cells], file: SourceFile) -> str | None:
    if label is None or label in columns:
        return label
    for name in columns:
        if folded(name) == folded(label):
            return name
    raise JobError(
        f"{file.name}: there is no column {quoted(label)} for --label. {suggestion(label, columns)}"
    )


def _guess_columns(
    draft: Draft,
    settings: ReadSettings,
    columns: dict[str, Cells],
    delimiter: str | None,
    is_partial: bool,
) -> dict[str, Guess | None]:
    """Where the data is ambiguous, the job file gets a setting that says so."""
    marks, dates = spellings.Evidence("", delimiter), spellings.Evidence("", delimiter)
    for name, cells in columns.items():
        dates.add(name, cells[:_SPELLING_ROWS], ValueType("timestamp"))
        if delimiter:
            marks.add(name, cells[:_SPELLING_ROWS], ValueType("float"))
    source, guesses = settings.source, {}
    doubts: dict[str, tuple[Any, str]] = {}  # by key: the value chosen, and an ambiguous cell
    for name, cells in columns.items():
        decimal = source.decimal or marks.leader(name, spellings.MARKS)
        order = dates.leader(name, spellings.ORDERS)
        may_be_comma = delimiter == ";" and marks.doubt(name) and marks.counts[name]["either,"]
        spelling = Spelling(
            decimal or ("," if may_be_comma else "."),
            source.day_first or order == "day",
            source.missing_values,
        )
        guess = guesses[name] = guess_column(name, cells, spelling, is_partial)
        base = guess.kind.base if guess else None
        if base == "timestamp" and source.day_first is None and not order and dates.doubt(name):
            doubts.setdefault("day_first", (False, dates.examples[name]))
        if base in ("int", "float") and not decimal and marks.doubt(name):
            doubts.setdefault("decimal", (spelling.decimal, marks.examples[name]))
    for key, (value, cell) in doubts.items():
        draft.source.set(key, value, f"CHECK THIS: {quoted(cell)} is ambiguous")
        draft.guesses.append(f"CHECK {key}: {json.dumps(value)}, as {quoted(cell)} is ambiguous")
    return guesses
