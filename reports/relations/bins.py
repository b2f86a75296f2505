"""How each input of a model relates to each label: a strength, and the label's mean by bin.

What it gives may be sent around: no bin has fewer than five rows, and only text that the shared
statistics could show names one.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import brief
from ...schemas.manifest import Manifest
from ...storage.location import Location
from ...transforms.fitted import Fitted
from ...transforms.ops.common.token_files import tokens_of
from ...transforms.ops.registry import first_id, id_source
from ..sharing import hidden_columns
from ..statistics import LEAST_ROWS, MOST_CLASSES, SplitStatistics
from .feature_sample import FeatureSampler, has_order, text_hashes
from .strength import (
    MOST_GROUPS,
    bins_of,
    explained_by_groups,
    explained_by_items,
    most_frequent,
    ranks,
)

_MOST_LABELS = 8
_MOST_VALUES = 12
_NAME_CHARACTERS = 120
_DIGITS = 4
"""A mean is rounded to this digit of the label's standard deviation."""


@dataclass(frozen=True)
class _Label:
    values: np.ndarray
    """A column of its numbers, or one of 0 and 1 for each frequent class."""
    scored: np.ndarray
    """The same, with ranks for numbers, so that no outlier decides a strength."""
    classes: list[str] | None


@dataclass(frozen=True)
class _Bins:
    """Those that a chart shows."""

    members: np.ndarray
    """For each bin, which rows are in it."""
    names: list[str]
    keys: np.ndarray | None
    """Each row's group, shown or not. None for items."""


class Relations:
    """`shared` is train's statistics, as they may be sent around."""

    def __init__(self, manifest: Manifest, shared: SplitStatistics, assets: Location) -> None:
        self._manifest, self._shared, self._assets = manifest, shared, assets
        self._sampler = FeatureSampler(manifest.features, manifest.keys.values())
        self._hidden = hidden_columns(manifest)

    def of(self, sample: np.ndarray) -> dict[str, Any]:
        """By label, as statistics.json has them."""
        forms = self._sampler.forms
        names = [name for name in self._manifest.label if name in forms][:_MOST_LABELS]
        labels = {name: label for name in names if (label := self._label(name, sample))}
        result: dict[str, Any] = {name: {"rows": len(sample), "features": {}} for name in labels}
        for feature in (name for name in self._manifest.inputs if labels and name in forms):
            if (values := self._sampler.values(sample, feature)) is not None:
                bins = self._bins(feature, values)
                for name, label in labels.items():
                    result[name]["features"][feature] = _relation(label, values, bins)
        return result

    def _label(self, name: str, sample: np.ndarray) -> _Label | None:
        values, form = self._sampler.values(sample, name), self._sampler.forms[name]
        if values is None or len(values) < LEAST_ROWS:
            return None
        if form == "items":
            classes = most_frequent(values.sum(0), MOST_GROUPS)
            members = values[:, classes]
        else:
            distinct, counts = np.unique(values, return_counts=True)
            most = MOST_CLASSES if self._manifest.features[name].dtype == "int64" else 2
            if form == "number" and len(distinct) > most:
                is_key = name not in self._shared["distributions"]
                return None if is_key else _Label(values[:, None], ranks(values)[:, None], None)
            classes = distinct[most_frequent(counts, MOST_GROUPS)]
            members = values[:, None] == classes
        columns = np.asfortranarray(members, float)
        return _Label(columns, columns, self._names(name, classes)) if len(classes) else None

    def _bins(self, name: str, values: np.ndarray) -> _Bins:
        form = self._sampler.forms[name]
        if form == "items":
            shown = most_frequent(values.sum(0), _MOST_VALUES)
            shown = shown[~_is_rare(len(values) - values[:, shown].sum(0))]
            return _Bins(values[:, shown].T, self._names(name, shown), None)
        is_ordered = form == "number" or (form == "id" and has_order(self._manifest.features[name]))
        keys = bins_of(values) if is_ordered else values
        distinct, counts = np.unique(keys, return_counts=True)
        shown = most_frequent(counts, MOST_GROUPS if is_ordered else _MOST_VALUES)
        if _is_rare(len(keys) - counts[shown].sum()):
            shown = shown[:-1]  # or the label's overall mean would tell that of the few left
        members = keys == distinct[np.sort(shown) if is_ordered else shown, None]
        if not is_ordered or self._is_hidden(name):
            return _Bins(members, self._names(name, distinct[shown]), keys)
        return _Bins(members, [_range_text(values[rows]) for rows in members], keys)

    def _is_hidden(self, name: str) -> bool:
        return not self._hidden.isdisjoint(self._manifest.features[name].value_columns)

    def _names(self, name: str, values: np.ndarray) -> list[str]:
        """Of values that five rows have. One that may not be shown has an empty name."""
        spec, form = self._manifest.features[name], self._sampler.forms[name]
        if self._is_hidden(name):
            return [""] * len(values)
        if form == "number":
            return [brief(float(value)) for value in values]
        profiles = [self._shared["columns"].get(column, {}) for column in spec.value_columns]
        common = [text for profile in profiles for text in profile.get("top", ())]
        if form == "text":
            common += self._shared["distributions"].get(name, {}).get("top", ())
            hashes = text_hashes(pa.array(common, pa.large_binary()))
            texts = dict(zip(hashes, common, strict=True))
            return [texts.get(value, "") for value in values]
        ids, tokens = [int(value) for value in values], {}
        source, kind = id_source(spec)
        if source and kind == "tokens":
            first, size = first_id(spec), source.fitted["size"]
            known = [own for own in ids if 0 <= own - first < size]
            found = tokens_of(Fitted(source.fitted, self._assets), [own - first for own in known])
            tokens = dict(zip(known, map(str, found), strict=True))
        if spec.has_plugin or spec.last("impute") or spec.last("within"):
            # These can give one row's text to many.
            tokens = {own: token for own, token in tokens.items() if token in common}
        prefix = "" if has_order(spec) else "id "
        return [tokens.get(own, f"{prefix}{own}")[:_NAME_CHARACTERS] for own in ids]


def _is_rare(rows: Any) -> Any:
    return (rows > 0) & (rows < LEAST_ROWS)


def _range_text(numbers: np.ndarray) -> str:
    if np.isnan(numbers[0]):
        return "missing"
    return " to ".join(dict.fromkeys(brief(float(end)) for end in (numbers.min(), numbers.max())))


def _relation(label: _Label, values: np.ndarray, bins: _Bins) -> dict[str, Any]:
    if bins.keys is None:
        strength = explained_by_items(label.scored, values)
    else:
        strength = explained_by_groups(label.scored, bins.keys)
    rows, overall = bins.members.sum(1), label.values.mean(0)
    means = bins.members @ label.values / rows[:, None]
    # Of two classes the rarer is shown, and of more the one that differs most between the bins.
    is_binary = len(overall) == 2 and (label.values[:, 0] != label.values[:, 1]).all()
    shown = 1 if is_binary else (rows @ (means - overall) ** 2).argmax()
    std = float(label.values[:, shown].std())
    digits = _DIGITS - math.ceil(math.log10(std or 1))
    return {
        "strength": round(strength, 4),
        "class": None if label.classes is None else label.classes[shown],
        "overall": round(float(overall[shown]), digits) + 0,
        "std": round(std, digits),
        "bins": bins.names,
        "rows": rows.tolist(),
        "means": (means[:, shown].round(digits) + 0).tolist(),
    }
