"""Takes out of the statistics what must not be sent around: keys, and rare or hashed values."""

import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ..schemas.manifest import FittedOp, Manifest
from ..transforms.ops.registry import restore
from .statistics import AMOUNT_OPS, CATEGORY, LEAST_ROWS, Profile, SplitStatistics, Statistics

_BUCKETS = 1000
"""So few that a bucket stands for no one value, and so many that `drift` still sees a change."""


def shareable(statistics: Statistics, manifest: Manifest) -> Statistics:
    sides = {split: shareable_split(statistics.of(split), manifest) for split in statistics.columns}
    return replace(
        statistics,
        columns={split: side["columns"] for split, side in sides.items()},
        reference=statistics.reference and shareable_split(statistics.reference, manifest),
        distributions={split: side["distributions"] for split, side in sides.items()},
    )


def shareable_split(side: SplitStatistics, manifest: Manifest) -> SplitStatistics:
    """It leaves alone what it has made, so that an earlier fit's statistics can pass too."""
    hidden = hidden_columns(manifest)
    specs = manifest.features.items()
    amounts = manifest.value_columns_of(n for n, spec in specs if any(map(spec.last, AMOUNT_OPS)))
    used = manifest.value_columns_of(name for name, spec in specs if spec.ops)
    amounts |= {name for name in used if manifest.columns[name].kind.base in ("float", "timestamp")}
    columns, distributions = {}, {}
    for name, profile in side["columns"].items():
        is_hidden = name in hidden and (profile["kind"] == CATEGORY or name not in amounts)
        is_flag = manifest.columns[name].kind.base == "bool"
        columns[name] = _unnamed(profile) if is_hidden else profile if is_flag else _common(profile)
    for name, spec in manifest.features.items():
        if (profile := side.get("distributions", {}).get(name)) is None:
            continue
        shows_keys = not hidden.isdisjoint(spec.value_columns)
        if "names" in profile:
            named = () if shows_keys else _common(profile)["top"]
            profile = profile | {"names": {k: v for k, v in profile["names"].items() if k in named}}
        elif shows_keys and (spec.dtype == "string" or not any(map(_replaces_key, spec.ops))):
            continue
        distributions[name] = _common(profile) if spec.dtype == "string" else profile
    return side | {"columns": columns, "distributions": distributions}


def hidden_columns(manifest: Manifest) -> set[str]:
    """The keys, and the columns that are only hashed."""
    hidden = {*manifest.hashed, *_key_columns(manifest)}
    for table in manifest.events.values():  # a key is one under each of its names
        same = hidden.intersection(table.columns) - {table.time}
        hidden |= {*map(table.input_name, (*same, *table.key)), *(table.key * table.is_own)}
    return hidden


def _replaces_key(op: FittedOp) -> bool:
    """Whether it gives ids, counts, or values from a fit. A fill or an expr may pass a key on."""
    own = restore(op)
    return own.hashes or own.only_counts() or (bool(op.fitted) and own.missing_becomes != "fill")


def _key_columns(manifest: Manifest) -> Collection[str]:
    """Those of `keys`, `splits.by`, lookups and events. A lookup's key may be a feature."""
    lookups = (manifest.job.get("lookups") or {}).values()
    keys = [str(table.get("from") or table.get("key")) for table in lookups]
    features = (name for name in keys if name in manifest.features and name not in manifest.columns)
    return {
        *manifest.keys,
        *manifest.split_by,
        *keys,
        *manifest.value_columns_of(features),
        *(name for table in manifest.events.values() for name in table.row_key),
    }


def _common(profile: Profile) -> dict[str, Any]:
    if profile["kind"] != CATEGORY:
        return dict(profile)
    return {**profile, "top": {v: n for v, n in profile["top"].items() if n >= LEAST_ROWS}}


def _unnamed(profile: Profile) -> dict[str, Any]:
    buckets: Counter[str] = Counter(profile.get("buckets", {}))
    for value, count in _common(profile).get("top", {}).items():
        buckets[str(zlib.crc32(value.encode(errors="backslashreplace")) % _BUCKETS)] += count
    counts = {key: profile[key] for key in ("rows", "missing", "count")}
    return {"kind": CATEGORY, **counts, "top": {}, "buckets": dict(buckets)}
