"""For `init`: a job file in the making, with its comments and the ops that suit each column."""

import io
import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from ruamel.yaml import YAML, CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from ..schemas.errors import quoted
from ..schemas.value_type import ValueType
from .guessing import Guess

IMAGE_SIDE = 128
_LARGE_VOCABULARY = {"vocabulary": {"top_k": 100_000, "min_count": 2, "oov_buckets": 10}}
_DATE_PARTS = {"hour": 24, "weekday": 7, "month": 0}
"""With the id of a missing date."""

Ops = list[str | dict[str, Any]]


class Section:
    """The keys under one top-level key."""

    def __init__(self) -> None:
        self.values = CommentedMap()
        self.comments: list[str] = []
        """Lines above its keys."""

    def set(self, key: str, value: Any, comment: str = "") -> None:
        key = _on_one_line(key)
        self.values[key] = _on_one_line(value)
        if comment:
            self.values.yaml_add_eol_comment(comment, key, column=0)


@dataclass
class Draft:
    source: Section = field(default_factory=Section)
    schema: Section = field(default_factory=Section)
    features: Section = field(default_factory=Section)
    split_files: dict[str, str | list[str]] | None = None
    guesses: list[str] = field(default_factory=list)
    """To print for the user."""
    label: str | None = None
    why_no_splits: str | None = None

    def check(self, key: str, value: Any, why: str) -> None:
        """Sets a key of `source` that the user should look at."""
        self.source.set(key, value, f"CHECK THIS: {why}")
        self.guesses.append(f"CHECK {key}: {json.dumps(value)}, as {why}")

    def add_feature(self, name: str, column: str, ops: Ops) -> str:
        """Returns its name, which is changed if it is taken."""
        name = name.replace("$", "_")
        while name in self.features.values:
            name += "_"
        self.features.set(name, ops if name == column else {"from": column, "ops": ops})
        return name

    def text(self, output_path: str) -> str:
        splits, output = Section(), Section()
        if self.split_files:
            splits.set("files", self.split_files)
        else:
            splits.set("fractions", {"train": 0.9, "eval": 0.1})
        output.set("path", output_path)
        output.set("shuffle", True, "false keeps the input order, for windows")
        job = CommentedMap(source=self.source.values, schema=self.schema.values)
        job.yaml_set_start_comment(
            "Written by `skewless init`. See docs/job-file.md and docs/ops.md."
        )
        for key, section in (("source", self.source), ("schema", self.schema)):
            job.yaml_set_comment_before_after_key(key, after="\n".join(section.comments) or None)
        if not self.why_no_splits:
            job["splits"] = splits.values
        job["features"] = self.features.values
        if self.why_no_splits:
            job.yaml_set_comment_before_after_key(
                "features", f"No `splits`, as {self.why_no_splits}."
            )
        if self.label:
            job["label"] = _on_one_line(self.label)
        job["output"] = output.values
        writer, text = YAML(), io.StringIO()
        writer.width = 1 << 20
        writer.dump(job, text)
        return text.getvalue()


def _on_one_line(value: Any) -> Any:
    """A copy in flow style. An object that is used twice would be written as an alias."""
    if isinstance(value, dict):
        value = CommentedMap({key: _on_one_line(item) for key, item in value.items()})
    elif isinstance(value, list):
        value = CommentedSeq(map(_on_one_line, value))
    elif isinstance(value, str) and (not value.isprintable() or value.startswith(("?", ":"))):
        return DoubleQuotedScalarString(value)  # in any other style, ruamel would garble it
    else:
        return value
    value.fa.set_flow_style()
    return value


def add_label(draft: Draft, guess: Guess) -> ValueType:
    """Returns the type to declare."""
    kind = replace(guess.kind, optional=False)
    if guess.values.null_count:
        condition = f"{json.dumps(guess.name, ensure_ascii=False)} is not missing"
        draft.source.set(
            "where", [*_given_conditions(draft), condition], "drops the rows without a label"
        )
        draft.guesses.append(
            f"source.where drops the rows without a label: {guess.values.null_count:,} of the "
            f"{len(guess.values):,} that were read"
        )
    ops: Ops = []
    if kind.is_text:
        mark, classes = guess.separator, guess.present
        ops = ["vocabulary", "multi_hot"] if mark or kind.depth == 1 else ["vocabulary"]
        if mark:
            ops[:0], classes = _cut_at(mark, guess), pc.split_pattern(classes, mark).flatten()
            guess.notes.append(f"several classes in a row, cut at {quoted(mark)}")
        rare = (pc.value_counts(classes).field(1).to_numpy() <= 2).sum()
        if rare > 0.005 * len(guess.values):
            draft.why_no_splits = "eval would hold labels that train never saw"
    draft.label = draft.add_feature(guess.name, guess.name, ops)
    return kind


def _cut_at(mark: str, guess: Guess) -> Ops:
    return [{"split": mark}, *["strip"] * bool(guess.share(f" [{mark}]|[{mark}] "))]


def _given_conditions(draft: Draft) -> list[str]:
    given = draft.source.values.get("where") or []
    return [given] if isinstance(given, str) else list(given)


def add_features(draft: Draft, guess: Guess) -> str:
    """Returns what the column is taken for."""
    name, kind = guess.name, guess.kind
    if kind.base != "timestamp" or kind.depth:
        role, ops = _role_and_ops(guess)
        draft.add_feature(name, name, [*ops, "pad"] if kind.depth else ops)
        return role
    has_times = (guess.present.to_numpy() % 86_400).any()
    for part, missing in _DATE_PARTS.items():
        if has_times or part != "hour":
            fill: Ops = [{"fill_missing": missing}] if kind.optional else []
            draft.add_feature(f"{name}_{part}", name, [{"date_part": part}, *fill, "one_hot"])
    return "as parts of a date"


def _role_and_ops(guess: Guess) -> tuple[str, Ops]:
    kind = guess.kind
    if kind.base == "image":
        return "images", [{"resize": [IMAGE_SIDE, IMAGE_SIDE]}, "normalize"]
    if kind.base == "bool":
        return "yes or no", [{"fill_missing": False}] if kind.optional else []
    if kind.base == "string" and not kind.depth:
        if mark := guess.separator:
            ops: Ops = [*_cut_at(mark, guess), {"vocabulary": {"top_k": 1000}}, "multi_hot"]
            return f"a list, cut at {quoted(mark)}", ops
        if guess.is_free_text:
            words = pc.quantile(pc.count_substring(guess.present, " "), 0.95)[0].as_py() + 1
            pad = {"pad": min(512, 1 << int(words).bit_length())}
            return "free text", ["lower", "tokenize", {"vocabulary": {"top_k": 20_000}}, pad]
    if kind.is_text or guess.is_code:
        role = "a list of ids" if kind.depth else "a category"
        return role, [_LARGE_VOCABULARY if guess.distinct > 1000 else "vocabulary"]
    fill: Ops = [{"impute": "median"}] if kind.optional else []
    if _is_skewed(guess.present.to_numpy().astype(float)):
        return "skewed numbers" if kind.depth else "a skewed number", [*fill, "log1p", "z_score"]
    return "numbers" if kind.depth else "a number", [*fill, "z_score"]


def _is_skewed(values: np.ndarray) -> bool:
    if len(values) <= 20 or values.min() < 0:
        return False
    return bool(((values - values.mean()) ** 3).mean() > 3 * values.std() ** 3 > 0)
