"""For `init`: a short, commented job file that runs as it is."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow.compute as pc

from ..columns.coerce import Cells, Spelling
from ..pipelines import spellings
from ..pipelines.finding import find_files
from ..pipelines.images import image_size
from ..pipelines.sources import FORMATS
from ..pipelines.sources.base import Planner, SourceFile, folded
from ..schemas.document import wrap_document
from ..schemas.errors import DataError, JobError, counted, quoted, suggestion
from ..schemas.job import Job
from ..schemas.location import LocalPath
from ..schemas.options import parse_options
from ..schemas.settings import Source
from ..schemas.value_type import ValueType
from .guessing import Guess, guess_column
from .printing import detected_text

_SAMPLE_BYTES = 16 << 20
_LEAST_ROWS_TO_SPLIT = 100
_TOP_K = 100_000
_IMAGE_SIDE = 128


@dataclass
class _Draft:
    source: list[str] = field(default_factory=list)
    schema: list[str] = field(default_factory=list)
    features: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    label: str | None = None
    splits: bool = False

    def text(self, output: str) -> str:
        sections = [
            "# Written by `skewless init`. Every key is in docs/job-file.md, and every op in "
            "docs/ops.md.",
            *("source:", *_indented(self.source)),
            *("schema:  # only these columns are read", *_indented(self.schema)),
            *(["splits:", "  fractions: {train: 0.9, eval: 0.1}"] if self.splits else []),
            *(
                "features:",
                *_indented([f"{_yaml(name)}: {ops}" for name, ops in self.features.items()]),
            ),
            *([f"label: {_yaml(self.label)}"] if self.label else []),
            *(
                "output:",
                f"  path: {_yaml(output)}",
                "  shuffle: true  # false keeps the input order, for windows",
            ),
        ]
        return "\n".join(sections) + "\n"

    def add_feature(self, name: str, column: str, ops: list[str]) -> str:
        name = name.replace("$", "_")
        while name in self.features:
            name += "_"
        chain = f"[{', '.join(ops)}]"
        self.features[name] = (
            chain if name == column else f"{{from: {_yaml(column)}, ops: {chain}}}"
        )
        return name


def draft_job(
    data: str, label: str | None, settings: dict[str, Any], folder: str
) -> tuple[str, list[str]]:
    """The job file's text, with paths relative to `folder`; and what was guessed."""
    job = Job(
        {},
        parse_options(Source, wrap_document(settings | {"path": data}, "--source"), "source"),
        folder=os.getcwd(),
    )
    files = find_files(job).files
    file = next((file for file in files if file.size), files[0])
    path = data if "://" in data or os.path.isabs(data) else os.path.relpath(data, folder)
    draft = _Draft(
        [f"path: {_yaml(path)}", *(f"{key}: {_yaml(value)}" for key, value in settings.items())]
    )
    if "format" not in settings and (FORMATS[file.format].columns or file.format == "tfds"):
        draft.source.append(f"format: {file.format}")
    if file.format in ("images", "cifar10"):
        _draft_images(draft, files, label)
    else:
        _draft_table(draft, job, files, file, label)
    draft.splits &= len({file.split for file in files}) == 1
    stem = re.sub(r"[^\w-]+", "_", os.path.basename(data.rstrip("/")).partition(".")[0]).strip("_")
    return draft.text(f"out/{stem or 'data'}"), draft.guesses


def _draft_images(draft: _Draft, files: list[SourceFile], label: str | None) -> None:
    if label not in (None, "label"):
        raise JobError(
            f'--label {quoted(label)}: images have their class in the column "label". '
            "Give that, or leave it out."
        )
    is_folder = files[0].format == "images"
    members = [member for file in files for member in file.members]
    classes = {member.rpartition("/")[0].rpartition("/")[2] for member in members}
    sizes = (
        Counter(image_size((files[0].location / member).read()) for member in members[:50])
        if is_folder
        else Counter([(32, 32)])
    )
    width, height = (next(iter(sizes)) if len(sizes) == 1 else None) or (_IMAGE_SIDE, _IMAGE_SIDE)
    if max(width, height) > 2 * _IMAGE_SIDE:
        width = height = _IMAGE_SIDE
    draft.schema.append("image: image")
    draft.add_feature("image", "image", [f"resize: [{height}, {width}]", "normalize"])
    if len(classes) != 1:
        draft.schema.append(f"label: {'string' if is_folder else 'int'}")
        draft.label = draft.add_feature("label", "label", ["vocabulary"] * is_folder)
    draft.splits = len(members) >= _LEAST_ROWS_TO_SPLIT or not is_folder
    found = (
        f"{counted(len(members), 'image')} in {counted(len(classes), 'folder')}, by class"
        if is_folder
        else "CIFAR-10 batches"
    )
    draft.guesses += [found, f"image: resized to {height} x {width}, and normalized"]


def _draft_table(
    draft: _Draft, job: Job, files: list[SourceFile], file: SourceFile, label: str | None
) -> None:
    with tempfile.TemporaryDirectory(prefix="skewless-") as scratch:
        planner = Planner(job, _SAMPLE_BYTES, LocalPath(scratch) / "copy")
        columns = FORMATS[file.format].peek(file, planner) if file.size else {}
    columns.pop("", None)
    rows = len(next(iter(columns.values()), []))
    if not rows:
        raise DataError(
            f"{file.name}: there are no rows to guess from. Give a file with data in it."
        )
    label = _label_column(label, columns, file)
    detected = planner.detected
    is_partial = len(files) > 1 or planner.has_more
    if "column_names" in detected:
        draft.source += ["header: false", f"column_names: {_yaml(detected['column_names'])}"]
        if "header_line" in detected and job.source.skip_rows is None:
            draft.source.append(f"skip_rows: {detected['header_line'] - 1}")
    draft.guesses.append(
        f"{detected_text({'format': file.format} | detected)}; from "
        f"{'the first ' * is_partial}{counted(rows, 'row')}"
    )
    draft.source.append(
        f"# detected, as on each run: {detected_text({'format': file.format} | detected)}"
    )
    guesses = _guess_columns(draft, job, columns, detected.get("delimiter"), is_partial)
    draft.splits = rows >= _LEAST_ROWS_TO_SPLIT
    kept = {
        n: g
        for n, g in guesses.items()
        if g and (n == label or (len(g.present) and not g.is_unique_id))
    }
    if not kept.keys() - {label}:
        kept = {name: guess for name, guess in guesses.items() if guess}
    if not kept or (label and label not in kept):
        raise DataError(
            f"{file.name}: {f'column {quoted(label)}' if label else 'every column'} holds "
            "objects. Flatten them to values."
        )
    for name, guess in guesses.items():
        if guess is None or name not in kept:
            why = (
                "no type fits it"
                if guess is None
                else "it is a unique id"
                if len(guess.present)
                else "it is empty"
            )
            draft.schema.append(f"# {quoted(name)} is left out, as {why}")
            draft.guesses.append(f"{quoted(name)}: left out, as {why}")
            continue
        kind, role = (
            _add_label(draft, guess) if name == label else (guess.kind, _add_features(draft, guess))
        )
        draft.schema.append(
            f"{_yaml(name)}: {kind}" + "".join(f"  # {note}" for note in guess.notes)
        )
        draft.guesses.append("; ".join([f"{quoted(name)}: {kind}, {role}", *guess.notes]))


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
    draft: _Draft, job: Job, columns: dict[str, Cells], delimiter: str | None, is_partial: bool
) -> dict[str, Guess | None]:
    """Where the data is ambiguous, the job file gets a setting that says so."""
    marks, dates = spellings.Evidence("", delimiter), spellings.Evidence("", delimiter)
    for name, cells in columns.items():
        dates.add(name, cells[:5000], ValueType("timestamp"))
        if delimiter:
            marks.add(name, cells[:5000], ValueType("float"))
    guesses, settings = {}, {}
    for name, cells in columns.items():
        decimal, day_first = (
            job.source.decimal or marks.leader(name, spellings.MARKS),
            dates.leader(name, spellings.ORDERS),
        )
        spelling = Spelling(
            decimal
            or (
                ","
                if delimiter == ";" and marks.doubt(name) and marks.counts[name]["either,"]
                else "."
            ),
            job.source.day_first or day_first == "day",
            job.source.missing_values,
        )
        guess = guesses[name] = guess_column(name, cells, spelling, is_partial)
        if (
            guess
            and guess.kind.base == "timestamp"
            and job.source.day_first is None
            and not day_first
            and dates.doubt(name)
        ):
            settings["day_first: false"] = f"{quoted(dates.examples[name])} is ambiguous"
        if guess and guess.kind.base in ("int", "float") and not decimal and marks.doubt(name):
            settings.setdefault(
                f"decimal: {_yaml(spelling.decimal)}",
                f"{quoted(marks.examples[name])} is ambiguous",
            )
    for key in ("day_first", "decimal"):
        for setting, why in [item for item in settings.items() if item[0].startswith(key)][:1]:
            draft.source.append(f"{setting}  # CHECK THIS: {why}")
            draft.guesses.append(f"CHECK {setting}, as {why}")
    return guesses


def _add_label(draft: _Draft, guess: Guess) -> tuple[ValueType, str]:
    kind = replace(guess.kind, optional=False)
    if guess.values.null_count:
        draft.source.append(
            f"where: {_yaml(f'{json.dumps(guess.name, ensure_ascii=False)} is not missing')}  # "
            "rows without a label"
        )
    ops = ["vocabulary"] * kind.is_text + ["multi_hot"] * (kind.is_text and kind.depth == 1)
    if kind.is_text and (
        pc.value_counts(guess.present).field(1).to_numpy() <= 2
    ).sum() > 0.005 * len(guess.values):
        draft.splits = False  # eval would be full of labels that train never saw
    draft.label = draft.add_feature(guess.name, guess.name, ops)
    return kind, "the label"


def _add_features(draft: _Draft, guess: Guess) -> str:
    name, kind = guess.name, guess.kind
    if kind.base == "timestamp" and not kind.depth:
        for part, absent in (("hour", 24), ("weekday", 7), ("month", 0)):
            if part != "hour" or (guess.present.to_numpy() % 86_400).any():
                draft.add_feature(
                    f"{name}_{part}",
                    name,
                    [f"date_part: {part}", *[f"fill_missing: {absent}"] * kind.optional, "one_hot"],
                )
        return "as parts of a date"
    role, ops = _ops_for(guess)
    draft.add_feature(name, name, ops)
    return role


def _ops_for(guess: Guess) -> tuple[str, list[str]]:
    kind = guess.kind
    vocabulary = (
        f"vocabulary: {{top_k: {_TOP_K}, min_count: 2, oov_buckets: 10}}"
        if guess.distinct > 1000
        else "vocabulary"
    )
    padding = [] if not kind.depth else ["pad"]
    if kind.base == "image":
        return "images", [f"resize: [{_IMAGE_SIDE}, {_IMAGE_SIDE}]", "normalize"]
    if kind.base == "bool":
        return "yes or no", ["fill_missing: false"] * kind.optional + padding
    if kind.base == "string" and not kind.depth:
        if guess.share(r"\|") > 0.2:
            return 'a list, cut at "|"', ['split: "|"', "vocabulary: {top_k: 1000}", "multi_hot"]
        if guess.is_free_text:
            words = pc.quantile(pc.count_substring(guess.present, " "), 0.95)[0].as_py() + 1
            length = min(512, 1 << int(words).bit_length())
            return "free text", [
                "lower",
                "tokenize",
                "vocabulary: {top_k: 20000}",
                f"pad: {length}",
            ]
    if kind.is_text or guess.is_code:
        return "a category", [vocabulary, *padding]
    values = guess.present.to_numpy().astype(float)
    is_skewed = (
        len(values) > 20
        and values.min() >= 0
        and ((values - values.mean()) ** 3).mean() > 3 * values.std() ** 3 > 0
    )
    ops = ["impute: median"] * kind.optional + ["log1p"] * bool(is_skewed) + ["z_score", *padding]
    return "a skewed number" if is_skewed else "a number", ops


def _yaml(value: Any) -> str:
    """Plain where YAML would read it back as the same text, and otherwise quoted."""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    is_plain = isinstance(value, str) and re.fullmatch(
        r"([^\W\d]|\.{0,2}/)[\w./-]*( [\w./-]+)*", value
    )
    if is_plain and value.lower() not in ("true", "false", "null"):
        return value
    return "".join(
        c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False)
    )


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
