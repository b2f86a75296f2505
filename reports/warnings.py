"""What a user should know of a run that succeeded."""

from collections.abc import Iterator

import pyarrow as pa

from ..columns.floats import is_flattened
from ..columns.text_forms import token_positions
from ..schemas.errors import listed, quoted
from ..schemas.manifest import Manifest
from ..schemas.settings import TRAIN, DriftThresholds
from ..transforms.ops.registry import is_made_by_ops, restore
from .drift import measure_drift
from .history import history_warnings, missing_as_oov
from .statistics import CATEGORY, NUMBER, Profile, Statistics
from .summary_text import percent

_HIGH_OOV = 0.2


def find_warnings(
    manifest: Manifest, statistics: Statistics, shared: Statistics, thresholds: DriftThresholds
) -> list[str]:
    """Splits are compared by the `shared` statistics, as an earlier fit has only those."""
    return [
        *(
            f"Split {quoted(name)} has no rows."
            for name, split in manifest.splits.items()
            if not split.rows
        ),
        *(str(check) for check in manifest.checks if check.outcome == "warned"),
        *_columns(manifest, statistics),
        *_unique_keys(manifest),
        *_unlisted_levels(manifest, statistics, shared),
        *_nothing_downsampled(manifest),
        *_unknown_keys(manifest, statistics),
        *history_warnings(manifest),
        *_splits(manifest, shared, thresholds),
    ]


def _where(split: str, manifest: Manifest) -> str:
    if manifest.applied:
        return "the new data"
    return split if split == TRAIN else f"split {quoted(split)}"


def _columns(manifest: Manifest, statistics: Statistics) -> Iterator[str]:
    used = manifest.value_columns_of(manifest.features) - manifest.key_columns
    where, schema = _where(TRAIN, manifest), manifest.schema
    outputs = (n for n, spec in manifest.features.items() if not is_made_by_ops(spec))
    of_function = manifest.columns_of(outputs if manifest.has_function else ())
    for name, profile in statistics.columns.get(TRAIN, {}).items():
        kind, column = schema[name], f"Column {quoted(name)}"
        if name not in used:
            continue
        if not profile["count"]:
            yield (
                f"{column} has no value at all in {where}, so its features are what a missing "
                "value gives."
            )
        elif _is_constant(profile) and profile["rows"] > 1:
            gaps = ", where it is not missing" if profile["missing"] else ""
            yield f"{column} is constant in {where}{gaps}."
        elif name in of_function and kind.base == "float":
            if is_flattened(profile.get("min", 0), profile.get("max", 0)):
                yield (
                    f"{column} varies too little for the float32 that the preprocessing_fn gets. "
                    "Declare it as int or timestamp, or scale it with an op."
                )
        elif kind.base == "int" and not kind.is_required and _largest(profile) >= 2**53:
            yield (
                f"{column} has ints from 2^53 on, which serving_default refuses, as it takes the "
                "column as float64. Declare it as string, or use serve_text."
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


def _unique_keys(manifest: Manifest) -> Iterator[str]:
    for name, spec in () if manifest.applied else manifest.features.items():
        if any(op.op == "target_encode" and op.fitted.get("is_unique") for op in spec.ops):
            yield (
                f"Feature {quoted(name)} tells a model nothing, as each row of train has a key of "
                "its own in target_encode. If one of those keys is served, its value gives that "
                "row's target away. Encode a coarser column."
            )


def _unlisted_levels(
    manifest: Manifest, statistics: Statistics, shared: Statistics
) -> Iterator[str]:
    """A level that is misspelt would otherwise be filled in without a word."""
    for name, spec in manifest.inputs.items():
        if not (spec.ops and spec.ops[0].op == "ordinal" and not spec.has_plugin):
            continue
        profile = statistics.columns.get(TRAIN, {}).get(spec.columns[0], {})
        values, levels = list(profile.get("top", ())), spec.ops[0].options["levels"]
        positions = token_positions(*(pa.array(own, pa.large_binary()) for own in (values, levels)))
        if unlisted := [value for value, at in zip(values, positions, strict=True) if at < 0]:
            common = shared.columns[TRAIN][spec.columns[0]].get("top", ())
            examples = [value for value in unlisted if value in common]
            share = sum(map(profile["top"].get, unlisted)) / profile["count"]
            yield (
                f"Feature {quoted(name)}: ordinal doesn't list {percent(share)} of the values in "
                f"{_where(TRAIN, manifest)}{f', such as {listed(examples)}' * bool(examples)}, so "
                "they count as missing."
            )


def _nothing_downsampled(manifest: Manifest) -> Iterator[str]:
    rule = None if manifest.applied else manifest.job.get("downsample")
    if rule and rule["keep"] < 1 and not manifest.splits[TRAIN].downsampled and manifest.weight:
        yield "downsample left out no row. Check that its expr matches some of train's."


def _unknown_keys(manifest: Manifest, statistics: Statistics) -> Iterator[str]:
    for split, lookups in statistics.lookups.items():
        for name, keys in lookups.items():
            if keys["unknown"] > _HIGH_OOV * keys["total"]:
                yield (
                    f"Lookup {quoted(name)} lacks {keys['unknown'] / keys['total']:.0%} of the "
                    f"keys in {_where(split, manifest)}, so its columns are missing there. Check "
                    "that the table is current, and spells its keys as the data does."
                )


def _missing_as_oov(name: str, split: str, manifest: Manifest, statistics: Statistics) -> int:
    """How many of a feature's OOV ids stand for a missing value rather than an unseen one."""
    spec = manifest.features[name]
    if spec.last("within"):
        return missing_as_oov(name, spec, statistics.fitted_on(), statistics.of(split))
    if len(spec.columns) != 1 or manifest.schema[spec.columns[0]].depth:
        return 0
    if is_made_by_ops(spec):
        is_oov = all(restore(op).missing_becomes == "missing" for op in spec.ops)
    else:  # only train's counts tell what a function does with it
        train = statistics.fitted_on()
        oov = train["features"].get(name, {}).get("oov", 0)
        is_oov = spec.layout == "dense" and oov >= train["columns"][spec.columns[0]]["missing"]
    return statistics.columns[split][spec.columns[0]]["missing"] if is_oov else 0


def _splits(
    manifest: Manifest, statistics: Statistics, thresholds: DriftThresholds
) -> Iterator[str]:
    for split in statistics.columns:
        if manifest.is_training(split):
            continue
        where = _where(split, manifest)
        for name, usage in statistics.features.get(split, {}).items():
            missing = _missing_as_oov(name, split, manifest, statistics)
            unseen, total = usage.get("oov", 0) - missing, usage["total"] - missing
            if total > 0 and unseen > _HIGH_OOV * total:
                yield (
                    f"Feature {quoted(name)} has a high OOV rate in {where}: "
                    f"{unseen / total:.0%} of its values are not in the vocabulary."
                )
        # History builds up with time, so it differs between the splits of clean data.
        sides = statistics.fitted_on(), statistics.of(split)
        drift = measure_drift(manifest, *sides, thresholds, only_columns=not manifest.applied)
        for name, subject in drift.subjects.items():
            # _unknown_keys warns of lookups.
            if subject.kind != "lookup" and (cause := drift.cause(name)):
                yield f"{subject.title} differs from train in {where}: {cause}."
