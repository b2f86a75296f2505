"""What a user should know of a run that succeeded."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..schemas.errors import quoted
from ..schemas.job import Job
from ..schemas.manifest import Manifest
from ..schemas.settings import TRAIN
from .drift import Profile, describe, measure_drift
from .profile import CATEGORY, NUMBER
from .statistics import Statistics

_HIGH_OOV = 0.2
_LEAST_FLOAT32_STEPS = 1000


def find_warnings(manifest: Manifest, statistics: Statistics, job: Job) -> list[str]:
    return [
        *(
            f"Split {quoted(name)} has no rows."
            for name, split in manifest.splits.items()
            if not split.rows
        ),
        *_leaks(manifest),
        *_columns(manifest, statistics, job),
        *_logarithms(manifest, statistics),
        *_splits(manifest, statistics, job),
    ]


def _leaks(manifest: Manifest) -> Iterator[str]:
    of_label = {column for name in manifest.label for column in manifest.features[name].columns}
    for name, spec in manifest.inputs.items():
        for column in sorted(of_label.intersection(spec.columns))[:1]:
            yield (
                f"Feature {quoted(name)} is made from column {quoted(column)}, as the label is, "
                "and may leak it."
            )


def _columns(manifest: Manifest, statistics: Statistics, job: Job) -> Iterator[str]:
    used = {column for spec in manifest.features.values() for column in spec.columns}
    for name, profile in statistics.columns.get(TRAIN, {}).items():
        kind, column = job.schema[name], f"Column {quoted(name)}"
        if name not in used:
            continue
        if not profile["count"]:
            yield (
                f"{column} has no value at all in train, so its features are what a missing value "
                "gives."
            )
        elif _is_constant(profile) and profile["rows"] > 1:
            yield (
                f"{column} is constant in "
                f"train{', where it is not missing' * bool(profile['missing'])}."
            )
        if not profile["count"] or not kind.is_number:
            continue
        largest = _largest(profile)
        if kind.base == "float" and largest > 2**24:
            if profile["max"] - profile["min"] < _LEAST_FLOAT32_STEPS * float(
                np.spacing(np.float32(largest))
            ):
                yield (
                    f"{column} varies too little for float32 to hold at {largest:.3g}. "
                    "Declare it as int or timestamp."
                )
        elif kind.base == "int" and not kind.is_required and largest > 2**53:
            yield (
                f"{column} has ints above 2^53, which serving_default rounds to float64. "
                "Declare it as string, or use serve_examples."
            )


def _is_constant(profile: Profile) -> bool:
    if profile["kind"] == CATEGORY:
        return len(profile["top"]) == 1 and len(next(iter(profile["top"]))) < 100
    return profile["kind"] == NUMBER and profile["min"] == profile["max"]


def _largest(profile: Profile) -> float:
    values = (
        map(int, profile["top"])
        if profile["kind"] == CATEGORY
        else (profile["min"], profile["max"])
    )
    return max(map(abs, values))


def _logarithms(manifest: Manifest, statistics: Statistics) -> Iterator[str]:
    for name, spec in manifest.features.items():
        ops = [op.op for op in spec.ops if op.op not in ("fill_missing", "impute")]
        profile = statistics.columns.get(TRAIN, {}).get(spec.columns[0], {}) if spec.columns else {}
        if ops[:1] == ["log1p"] and profile.get("min", 0) <= -1:
            yield (
                f"Feature {quoted(name)}: log1p takes values of -1 or less as missing, and train "
                "goes down to "
                f"{profile['min']:g}. Put clip: {{min: 0}} before it, if that is not meant."
            )


def _splits(manifest: Manifest, statistics: Statistics, job: Job) -> Iterator[str]:
    for split in statistics.columns:
        if split == TRAIN and not manifest.applied:
            continue
        where = "the new data" if manifest.applied else f"split {quoted(split)}"
        for name, usage in statistics.features.get(split, {}).items():
            if usage.get("oov", 0) > _HIGH_OOV * usage["total"]:
                yield (
                    f"Feature {quoted(name)} has a high OOV rate in {where}: "
                    f"{usage['oov'] / usage['total']:.0%}."
                )
        drift = measure_drift(
            statistics.fitted_on(), statistics.of(split), manifest.features, job.drift
        )
        for name in drift.drifted:
            if name != job.splits.column:
                yield (
                    f"Column {quoted(name)} differs from train in {where}: "
                    f"{describe(drift.columns[name])}."
                )
