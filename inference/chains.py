"""For `init`: the ops that suit each column."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ..columns.times.zones import changes_of, offsets_at
from ..reports.relations.strength import explained_by_groups, ranks
from ..reports.statistics import LEAST_ROWS
from ..schemas.errors import listed, quoted
from ..schemas.value_type import ValueType
from .draft import Draft, Ops
from .guess import Guess

IMAGE_SIDE = 128
_MANY_CATEGORIES = 16
"""A tree finds its way among fewer ids by itself, though their order means nothing."""
_MOST_ENCODED_CLASSES = 10
_BEYOND_CHANCE = 10
_MOST_TOKENS = 100_000
_LONG_TAIL, _SOME_ROWS = 0.1, 500
_MOST_POSITIONS = 64
_SOME_GAPS = 0.02


def add_label(draft: Draft, guess: Guess, is_partial: bool) -> ValueType:
    """Returns the type to declare."""
    gaps = guess.values.null_count - int(guess.wrong.sum())
    if gaps > 0:
        mark = next((mark for mark in "\"'" if mark not in guess.name), "")
        condition = f"{mark}{guess.name}{mark} is not missing"
        given = draft.source.values.get("where") or []
        conditions = [given] if isinstance(given, str) else given
        draft.source.set("where", [*conditions, condition], "drops the rows without a label")
        draft.guesses.append(
            f"source.where drops the rows without a label: {gaps:,} of the "
            f"{len(guess.values):,} that were read"
        )
    ops: Ops = []
    if guess.kind.is_text:
        ops = _classes_of_text(draft, guess)
    elif guess.kind.base == "int" and guess.meaning == "code" and not guess.kind.depth:
        levels = np.unique(guess.present.to_numpy()).tolist()
        levels = [0, 1] if {*levels} <= {0, 1} else None if is_partial else levels
        ops = [{"ordinal": levels}] if levels and len(levels) <= 100 else ["vocabulary"]
    if ops and "multi_hot" not in ops:
        guess.notes.append(f"{max(guess.distinct, 2):,} classes")
    draft.label = draft.add_feature(guess.name, guess.name, ops)
    return replace(guess.kind, optional=gaps > 0 and not guess.kind.depth)


def _classes_of_text(draft: Draft, guess: Guess) -> Ops:
    mark, classes = guess.separator, guess.present
    ops: Ops = ["vocabulary", "multi_hot"] if mark or guess.kind.depth == 1 else ["vocabulary"]
    if mark:
        ops[:0], classes = _cut_at(mark, guess), pc.split_pattern(classes, mark).flatten()
        guess.notes.append(f"several classes in a row, cut at {quoted(mark)}")
    counts = pc.value_counts(classes)
    if (counts.field(1).to_numpy() <= 2).sum() > 0.005 * len(guess.values):
        draft.why_no_splits = "eval would hold labels that train never saw"
    spelled: dict[str, list[str]] = {}
    for name in counts.field(0).tolist() if guess.kind.base == "string" and not mark else ():
        spelled.setdefault(name.lower().rstrip(". "), []).append(name)
    for alike in [names for names in spelled.values() if len(names) > 1][:1]:
        guess.doubts.append(f"if {listed(alike)} are one class, join them with lower or replace")
    return ops


def _cut_at(mark: str, guess: Guess) -> Ops:
    return [{"split": mark}, *["strip"] * bool(guess.share(f" [{mark}]|[{mark}] "))]


def add_features(draft: Draft, guess: Guess, label: Guess | None) -> str:
    """Returns what the column is taken for."""
    name, kind = guess.name, guess.kind
    if kind.base == "timestamp" and not kind.depth:
        _add_times(draft, guess)
        return "a time" + f", in {guess.timezone}" * bool(guess.timezone)
    is_amount = kind.base in ("int", "float") and guess.meaning == "amount"
    if is_amount and 1 < guess.fixed_length <= _MOST_POSITIONS:
        for position in range(guess.fixed_length):
            draft.add_feature(f"{name}_{position}", name, [{"item": position}, "z_score"])
        return "numbers, each position scaled by itself"
    role, ops = _role_and_ops(guess)
    pad: Ops = [{"pad": guess.fixed_length} if is_amount and guess.fixed_length else "pad"]
    draft.add_feature(name, name, ops + pad * bool(kind.depth))
    if role == "a category" and label and (encoding := _target_encoding(guess, label)):
        draft.add_feature(f"{name}_target", name, encoding)
    if not kind.depth and (is_amount or kind.base == "bool"):
        _add_gaps(draft, guess)
    return role


def _add_times(draft: Draft, guess: Guess) -> None:
    seconds, zone = guess.present.to_numpy(), guess.timezone
    local = seconds + offsets_at(seconds, changes_of(zone)) if zone else seconds
    for part in ["hour"] * bool((local % 86_400).any()) + ["weekday", "month"]:
        options = {"part": part, "timezone": zone} if zone else part
        draft.add_feature(f"{guess.name}_{part}", guess.name, [{"date_part": options}, "one_hot"])
    draft.add_feature(f"{guess.name}_trend", guess.name, ["z_score"])


def _add_gaps(draft: Draft, guess: Guess) -> None:
    """A fill would hide them from the model."""
    if guess.values.null_count >= max(_SOME_GAPS * len(guess.values), 5):
        column = f"col({guess.name!r})"
        draft.add_expression(f"{guess.name}_missing", f"is_missing({column})")


def _target_encoding(guess: Guess, label: Guess) -> Ops:
    """Only for many categories that clearly tell of the label. Otherwise it would add noise."""
    is_amount = label.meaning == "amount" and label.kind.base != "bool"
    is_plain = not (
        label.kind.depth or label.separator or label.kind.base in ("timestamp", "image")
    )
    if not (is_plain and (is_amount or label.distinct <= _MOST_ENCODED_CLASSES)):
        return []
    rows = pc.and_(guess.values.is_valid(), label.values.is_valid())
    keys, targets = guess.values.filter(rows), label.values.filter(rows)
    keys = keys.dictionary_encode().indices.to_numpy()
    common = np.count_nonzero(np.bincount(keys) >= LEAST_ROWS)
    if common <= _MANY_CATEGORIES or np.count_nonzero(np.bincount(keys) == 1) > len(keys) / 2:
        return []
    if is_amount:
        scored = ranks(targets.to_numpy())[:, None]
    else:
        scored = np.eye(label.distinct)[targets.dictionary_encode().indices.to_numpy()]
    by_chance = np.sqrt(2 * common) / len(keys)  # the standard deviation of a strength
    if explained_by_groups(scored, keys) < _BEYOND_CHANCE * by_chance:
        return []
    return ["target_encode", *["z_score"] * is_amount]


def _vocabulary(guess: Guess) -> Ops:
    """In a long tail, ids that few rows have are noise, and the id for unseen values has no row."""
    counts = pc.value_counts(guess.present).field(1).to_numpy()
    has_tail = len(counts) > _MANY_CATEGORIES and (counts == 1).mean() >= _LONG_TAIL
    if not has_tail or counts.sum() < _SOME_ROWS:
        return ["vocabulary" if len(counts) < _MOST_TOKENS else {"vocabulary": _MOST_TOKENS}]
    return [{"vocabulary": {"top_k": _MOST_TOKENS, "min_count": 10 if counts.max() >= 20 else 2}}]


def _role_and_ops(guess: Guess) -> tuple[str, Ops]:
    kind = guess.kind
    if kind.base == "image":
        return "images", [{"resize": [IMAGE_SIDE, IMAGE_SIDE]}, "normalize"]
    if kind.base == "bool":
        return "yes or no", [] if kind.depth else [{"fill_missing": False}]
    if kind.base == "string" and not kind.depth:
        if mark := guess.separator:
            ops: Ops = [*_cut_at(mark, guess), {"vocabulary": {"top_k": 1000}}, "multi_hot"]
            return f"a list, cut at {quoted(mark)}", ops
        if guess.is_free_text:
            words = {"vocabulary": {"top_k": 1000, "min_count": 2}}
            guess.notes.append("for a sequence, put `pad: N` in place of tfidf")
            return "free text", ["lower", "tokenize", words, "tfidf"]
    if kind.is_text or guess.meaning in ("code", "unique id"):
        role = "a list of ids" if kind.depth else "a category"
        return role, _vocabulary(guess)
    fill: Ops = [] if kind.depth else [{"impute": "median"}]
    if _is_skewed(guess.present.to_numpy().astype(float)):
        return "skewed numbers" if kind.depth else "a skewed number", [*fill, "log1p", "z_score"]
    return "numbers" if kind.depth else "a number", [*fill, "z_score"]


def _is_skewed(values: np.ndarray) -> bool:
    if len(values) <= 20 or values.min() < 0:
        return False
    return bool(((values - values.mean()) ** 3).mean() > 3 * values.std() ** 3 > 0)
