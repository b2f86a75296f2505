"""For `init`: the ops that suit a column."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ..schemas.errors import quoted
from ..schemas.value_type import ValueType
from .draft import Draft, Ops
from .guessing import Guess

IMAGE_SIDE = 128
_LARGE_VOCABULARY = {"vocabulary": {"top_k": 100_000, "min_count": 2, "oov_buckets": 10}}
_DATE_PARTS = {"hour": 24, "weekday": 7, "month": 0}
"""With the id of a missing date."""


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
