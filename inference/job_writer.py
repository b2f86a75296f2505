"""For `init`: a short, commented job file that runs as it is."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.coerce import Cells
from ..columns.logical_types import type_name
from ..columns.python_values import type_of
from ..reports.summary_text import detected_text
from ..runtime.images import image_size
from ..schemas.errors import DataError, JobError, counted, one_line, quoted, suggestion
from ..schemas.job import ReadSettings
from ..schemas.job_file.document import validate, wrap_document
from ..schemas.settings import Source, Splits
from ..schemas.spelling import ANY_UNIT, Spelling
from ..schemas.value_type import ValueType
from ..sources.base import SourceFile, extension_of
from ..sources.class_folders import Images, SplitFolders, split_folders
from ..sources.file_search import as_tables, find_files, source_of
from ..sources.names import folded
from ..sources.registry import formats
from ..sources.spellings.evidence import MARKS, ORDERS, Evidence
from .chains import IMAGE_SIDE, add_features, add_label
from .draft import Draft
from .guess import Guess
from .guessing import guess_column
from .missing_words import missing_words
from .sampling import Sample, sample_files

_SPELLING_ROWS = 5000
_SAMPLE_IMAGES = 50
_LEAST_ROWS_TO_SPLIT = 100
_TOO_FEW_TO_SPLIT = f"there are under {_LEAST_ROWS_TO_SPLIT} rows"


def draft_job(
    data: str, label: str | None, given: dict[str, Any], folder: str
) -> tuple[str, list[str]]:
    """The job file's text, with paths relative to `folder`; and what was guessed."""
    named = source_of([data])
    source = validate(Source, wrap_document(given | named, "--source"), "source")
    settings = ReadSettings(source, {}, folder=os.getcwd())
    found = find_files(settings.with_capped_bill(), Splits())
    files = as_tables(found.files, settings, label)
    file = next((file for file in files if file.size), files[0])
    kind = formats()[file.format]
    is_relative = not ("://" in data or os.path.isabs(data))
    path = os.path.relpath(data, folder) if is_relative else data
    own_splits = next((own for _, own in split_folders(files)), None)
    draft = Draft()
    draft.schema.comments.append("Only these columns are read.")
    for key, value in (({"path": path} if source.path else named) | given).items():
        draft.source.set(key, value)
    if "format" not in given and (kind.columns or kind.is_dataset):
        draft.source.set("format", file.format)
    if files[0].format != found.files[0].format:
        draft.source.set("format", file.format, "`text` would read each line as one value")
    if "image" in kind.columns:
        _draft_images(draft, source, files, label, own_splits)
    else:
        _draft_table(draft, settings, sample_files(files, settings), label)
    if own_splits:
        del draft.source.values["path"]
        start = str(file.location)
        draft.split_files = own_splits.files(
            os.path.relpath(start, folder) if is_relative else start
        )
        draft.why_no_splits = None
        draft.guesses.append(f"splits: {', '.join(own_splits.paths)}, by the folders' names")
        if doubt := own_splits.doubt or own_splits.label_doubt:
            draft.check(f"folders are named like splits, but {doubt}")
    elif len({file.split for file in files}) > 1:
        draft.why_no_splits = "the data has its own"
    if draft.why_no_splits:
        draft.guesses.append(f"no `splits`, as {draft.why_no_splits}")
    if not draft.label:
        draft.guesses.append("no label: to name one, pass --label COLUMN")
    stem = os.path.basename(data.rstrip("/")).partition(".")[0]
    if source.table_key:
        stem = (source.table or "query").rpartition(".")[2]
    stem = re.sub(r"[^\w-]+", "_", stem).strip("_")
    return draft.text(f"out/{stem or 'data'}"), [*map(one_line, draft.guesses + found.warnings)]


def _note_rejects(draft: Draft, source: Source, bad: int, rows: int, example: str) -> None:
    if not bad:
        return
    note = f"{bad:,} of {counted(rows, 'row')} will be rejected; {example}"
    if bad > source.reject_share * rows:
        draft.check(f"{note}. That stops a run, unless you raise source.max_rejects")
    else:
        draft.guesses.append(note)


def _draft_images(
    draft: Draft,
    source: Source,
    files: list[SourceFile],
    label: str | None,
    own_splits: SplitFolders | None,
) -> None:
    kind = formats()[files[0].format]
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
    labels = [f.class_of(member) for f in files if isinstance(f, Images) for member in f.members]
    classes = set(labels) - {None}
    sizes = {image_size((files[0].location / name).read()) for name in members[:_SAMPLE_IMAGES]}
    sizes.discard(None)
    common = sizes.pop() if len(sizes) == 1 else None
    width, height = common if common and max(common) <= 2 * IMAGE_SIDE else (IMAGE_SIDE, IMAGE_SIDE)
    found = f"{counted(len(members), 'image')} in {counted(len(classes), 'folder')}, by class"
    _add_image(draft, found, height, width)
    if others := [name for name in members if extension_of(name) not in kind.extensions]:
        example = f"{quoted(others[0])} is of a format that the graph can't decode"
        _note_rejects(draft, source, len(others), len(members), example)
    if len(classes) > 1 and (own_splits is None or own_splits.has_classes):
        if not own_splits:
            loose = labels.count(None)
            _note_rejects(draft, source, loose, len(members), "they are in no class folder")
        draft.schema.set("label", "string")
        draft.label = draft.add_feature("label", "label", ["vocabulary"])
    if len(members) < _LEAST_ROWS_TO_SPLIT:
        draft.why_no_splits = _TOO_FEW_TO_SPLIT


def _add_image(draft: Draft, found: str, height: int, width: int) -> None:
    draft.schema.set("image", "image")
    draft.add_feature("image", "image", [{"resize": [height, width]}, "normalize"])
    draft.guesses += [found, f"image: resized to {height} x {width}, and normalized"]


def _draft_table(draft: Draft, settings: ReadSettings, sample: Sample, label: str | None) -> None:
    file, detected = sample.file, sample.detected
    draft.columns = sample.columns | sample.partitions
    label = _label_column(label, draft.columns, file)
    if "column_names" in detected:
        draft.source.set("header", False)
        draft.source.set("column_names", detected["column_names"])
        if "header_line" in detected and settings.source.skip_rows is None:
            draft.source.set("skip_rows", detected["header_line"] - 1)
    dialect = detected_text({"format": file.format} | detected)
    draft.source.comments.append(f"Detected, as on each run: {dialect}")
    draft.guesses += [f"{dialect}; from {sample.description}", *sample.left_out]
    for warning in sample.warnings:
        draft.check(warning)
    draft.schema.comments += sample.left_out
    if sample.rows < _LEAST_ROWS_TO_SPLIT:
        draft.why_no_splits = _TOO_FEW_TO_SPLIT
    guesses = _guess_with_missing_words(draft, settings, sample, label)
    for name, cells in sample.partitions.items():
        guesses[name] = guess_column(
            name, cells, Spelling(), is_partial=False, is_label=name == label
        )
    for name, guess in guesses.items():
        if guess:
            guess.notes += sample.notes[name]
    if not any(guesses.values()) or (label and not guesses[label]):
        which = f"column {quoted(label)}" if label else "every column"
        raise DataError(f"{file.name}: no type fits {which}. Convert it to plain values.")
    _add_columns(draft, guesses, label, sample)
    read = [guesses[name] for name in sample.columns if name in draft.schema.values]
    masks = [guess.wrong for guess in read if guess]
    wrong = int(np.any(masks, axis=0).sum())
    unreadable = len(sample.unreadable)
    example = next(iter(sample.unreadable), "the columns' notes say why")
    _note_rejects(draft, settings.source, wrong + unreadable, sample.rows + unreadable, example)


def _guess_with_missing_words(
    draft: Draft, settings: ReadSettings, sample: Sample, label: str | None
) -> dict[str, Guess | None]:
    listed = settings.source.missing_values
    guesses = _guess_columns(settings, sample, label)
    found = {name: guess for name, guess in guesses.items() if guess}
    added, doubts = missing_words(sample.columns, found, listed)
    if added:
        draft.source.set("missing_values", [*listed, *added], "in every column")
        draft.guesses.append(f"missing values, in every column: {', '.join(map(quoted, added))}")
        guesses = _guess_columns(
            settings.with_source(missing_values=(*listed, *added)), sample, label
        )
    for name, own in doubts.items():
        if (guess := guesses[name]) and guess.kind.is_text:
            guess.doubts += own
    return guesses


def _add_columns(
    draft: Draft, guesses: dict[str, Guess | None], label: str | None, sample: Sample
) -> None:
    others = [guess for name, guess in guesses.items() if guess and name != label]
    # A job needs some feature.
    has_input = any(len(guess.present) and guess.meaning != "unique id" for guess in others)
    for name, guess in guesses.items():
        if guess is None or (has_input and name != label and not len(guess.present)):
            why = _why_useless(guess, sample.columns.get(name, ()))
            draft.schema.comments.append(f"{quoted(name)} is left out, as {why}")
            draft.guesses.append(f"{quoted(name)}: left out, as {why}")
            continue
        # New data has gaps where train had none. But in plain text, an empty line is no row.
        may_lack = guess.kind.base != "image" and not formats()[sample.file.format].columns
        kind = replace(guess.kind, optional=may_lack and not guess.kind.depth)
        if name == label:
            kind, role = add_label(draft, guess, sample.is_partial), "the label"
        elif has_input and guess.meaning == "unique id":
            draft.keys.append(name)
            role = "a key, as it is a unique id"
        else:
            role = add_features(draft, guess, guesses.get(label or ""))
        checks = [f"CHECK THIS: {doubt}" for doubt in guess.doubts]
        draft.schema.set(name, str(kind), "; ".join([*guess.notes, *checks]))
        draft.guesses.append("; ".join([f"{quoted(name)}: {kind}, {role}", *guess.notes]))
        draft.guesses += [f"CHECK {quoted(name)}: {doubt}" for doubt in guess.doubts]


def _why_useless(guess: Guess | None, cells: Cells) -> str:
    if guess is None:
        if isinstance(cells, pa.Array | pa.ChunkedArray):
            return f"no type fits its own, {type_name(cells.type)}"
        own = next(filter(None, map(type_of, cells)), None)
        return (
            f"no type fits its own, {own}" if own else "it holds objects, or values of mixed shapes"
        )
    return "it is empty"


def _label_column(label: str | None, columns: Collection[str], file: SourceFile) -> str | None:
    if label is None or label in columns:
        return label
    for name in columns:
        if folded(name) == folded(label):
            return name
    raise JobError(
        f"{file.name}: there is no column {quoted(label)} for --label. {suggestion(label, columns)}"
    )


def _guess_columns(
    settings: ReadSettings, sample: Sample, label: str | None
) -> dict[str, Guess | None]:
    """A spelling that is ambiguous gets no setting, so that the run stops for the user's."""
    kind = formats()[sample.file.format]
    columns, delimiter = sample.columns, sample.detected.get("delimiter", kind.delimiter)
    marks, dates = Evidence("", delimiter), Evidence("", delimiter)
    for name, cells in columns.items():
        spread = cells[:: -(-len(cells) // _SPELLING_ROWS)]
        dates.add(name, spread, ValueType("timestamp"))
        if delimiter:
            marks.add(name, spread, ValueType("float"))
    source, guesses = settings.source, {}
    for name, cells in columns.items():
        decimal = source.decimal or marks.leader(name, MARKS)
        order = dates.leader(name, ORDERS)
        may_be_comma = (
            delimiter == ";" and marks.is_ambiguous(name) and "either," in marks.of(name).counts
        )
        spelling = Spelling(
            decimal or ("," if may_be_comma else "."),
            order == "day" if source.day_first is None else source.day_first,
            source.missing_values,
            timezone=source.timezone,
            unit=ANY_UNIT,
        )
        guess = guesses[name] = guess_column(
            name, cells, spelling, is_partial=sample.is_partial, is_label=name == label
        )
        base = guess.kind.base if guess and not guess.kind.depth else None
        if base == "timestamp" and source.day_first is None and not order:
            evidence, fix = dates, "day_first to true or false"
        elif base in ("int", "float") and not decimal:
            evidence, fix = marks, 'decimal to "," or "."'
        else:
            continue
        if guess and evidence.is_ambiguous(name):
            cell = quoted(evidence.of(name).example)
            guess.doubts.append(f"{cell} is ambiguous, so a run stops until you set source.{fix}")
    return guesses
