"""What is compared of two sides: columns and, in new data, what the fit makes of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...schemas.errors import quoted
from ...schemas.manifest import FeatureSpec, Manifest
from ...transforms.ops.registry import id_source
from ..history import early_share
from ..statistics import CATEGORY, Profile, SplitStatistics
from .measures import Unknown

Kind = Literal["column", "time", "feature", "lookup", "events"]
_TITLES = {"feature": "Feature", "lookup": "Lookup", "events": "The history from"}
_OF_OWN_ROW = ("count", "target_encode")
"""Train's records hold other values of these than any new row gets."""


@dataclass(frozen=True)
class Subject:
    kind: Kind
    name: str
    old: Profile
    new: Profile
    """With a count of 0 if only what is missing or unknown can be compared."""
    unknown: tuple[Unknown, ...] = ()
    is_muted: bool = False
    """Whether it is measured, but raises no alarm."""
    early: float = 0

    @property
    def title(self) -> str:
        return f"{_TITLES.get(self.kind, 'Column')} {quoted(self.name)}"


@dataclass(frozen=True)
class Sides:
    manifest: Manifest
    old: SplitStatistics
    new: SplitStatistics
    ignored: Collection[str]
    """By the user."""

    def columns(self) -> Iterator[Subject]:
        """A column has the unknown values of the features that only it goes into."""
        unknown: dict[str, list[Unknown]] = {}
        for name, spec in self.manifest.features.items():
            if _is_plain(spec) and spec.columns and not self._follows_time(spec):
                unknown.setdefault(spec.columns[0], []).extend(self._unknown(name, spec))
        by_design, schema = self._differing_by_design(), self.manifest.schema
        for name, new in self.new["columns"].items():
            if old := self.old["columns"].get(name):
                is_time = schema[name].base == "timestamp" and old["kind"] != CATEGORY
                is_muted = name in self.ignored or (name in by_design and not is_time)
                own = tuple(unknown.get(name, ()))
                yield Subject("time" if is_time else "column", name, old, new, own, is_muted)

    def tables(self) -> Iterator[Subject]:
        for name, old, new in self._both("lookups"):
            if old["total"] and new["total"]:
                rates = Unknown(*(side["unknown"] / side["total"] for side in (new, old)))
                profiles = _counted(old["total"]), _counted(new["total"])
                yield Subject("lookup", name, *profiles, (rates,), name in self.ignored)
        for name, *sides in self._both("events"):
            old, new = (_counted(side["total"], side["without"]) for side in sides)
            # Train's first rows had no past yet, so fewer rows without one are no news.
            has_fallen = new["missing"] / new["rows"] < old["missing"] / old["rows"]
            yield Subject("events", name, old, new, is_muted=name in self.ignored or has_fallen)

    def features(self) -> Iterator[Subject]:
        """Those that can tell more than their columns do."""
        manifest = self.manifest
        muted = {*self.ignored, *self._differing_by_design()}
        for name in (*manifest.inputs, *manifest.label):
            spec, subject = manifest.features[name], self._feature(name)
            if subject:
                is_muted = name in self.ignored or not muted.isdisjoint(self._amounts(spec))
                early = early_share(spec, manifest.events, self.old) if spec.last("within") else 0
                yield replace(subject, is_muted=is_muted, early=early)

    def _feature(self, name: str) -> Subject | None:
        spec, sides = self.manifest.features[name], (self.old, self.new)
        tells_more = not _is_plain(spec) and not self._follows_time(spec)
        unknown = tuple(self._unknown(name, spec)) if tells_more else ()
        profiles = [_profile(side, name) for side in sides]
        is_vector = spec.width > 1 and not spec.last("within")
        if not (tells_more and all(profiles)) or is_vector or any(map(spec.last, _OF_OWN_ROW)):
            profiles = []
        lost = [side.get("missing_results", {}).get(name) for side in sides]
        if not (profiles or unknown or None not in lost):
            return None
        old, new = (
            {**(profiles[n] if profiles else _counted(_rows(side))), "missing": own}
            for n, (side, own) in enumerate(
                zip(sides, [0, 0] if None in lost else lost, strict=True)
            )
        )
        return Subject("feature", name, old, new, unknown)

    def _unknown(self, name: str, spec: FeatureSpec) -> Iterator[Unknown]:
        if keys := self.new.get("unknown_keys", {}).get(name):
            yield Unknown(keys["unknown"] / max(keys["total"], 1), keys["expected"])
        old, new = (side["features"].get(name, {}) for side in (self.old, self.new))
        if "oov" in old and "oov" in new:
            source, total = id_source(spec)[0], max(old["total"], 1)
            vocabulary = source.fitted if source else {"size": 0}
            # Without the counts, the most that it can be: every token was seen once.
            rise = vocabulary.get("expected_oov_rise", vocabulary["size"] / total)
            yield Unknown(new["oov"] / max(new["total"], 1), min(1, old["oov"] / total + rise))

    def _both(self, key: str) -> Iterator[tuple[str, Any, Any]]:
        old, new = self.old.get(key, {}), self.new.get(key, {})
        return ((name, old[name], new[name]) for name in new if name in old)

    def _amounts(self, spec: FeatureSpec) -> list[str]:
        """Its columns, without the times."""
        return [n for n in spec.value_columns if self.manifest.columns[n].kind.base != "timestamp"]

    def _follows_time(self, spec: FeatureSpec) -> bool:
        """A weekday does, and the time between two columns doesn't."""
        kinds = (self.manifest.columns[name].kind for name in spec.value_columns)
        times = sum(kind.base == "timestamp" and not kind.of_events for kind in kinds)
        return times == 1 or bool(spec.last("date_part"))

    def _differing_by_design(self) -> set[str]:
        """The columns that are new in each day's clean data, or that tell the splits apart."""
        manifest = self.manifest
        splits = manifest.job.get("splits") or {}
        picking = {splits.get("column", ""), (splits.get("time") or {}).get("column", "")}
        grouping = {name for check in manifest.checks for name in check.keys}
        unread = grouping - manifest.value_columns_of(manifest.features)
        return {*picking, *manifest.split_by, *manifest.partitions, *manifest.key_columns, *unread}


def _is_plain(spec: FeatureSpec) -> bool:
    """Whether one column's own measures tell how it moves."""
    return len(spec.columns) <= 1 and not any(map(spec.last, ("expr", "lookup")))


def _profile(side: SplitStatistics, name: str) -> Profile:
    if profile := side.get("distributions", {}).get(name):
        return profile
    fill = side["features"].get(name, {}).get("fill")
    return (
        _counted(_rows(side)) | {"count": sum(fill), "buckets": dict(enumerate(fill))}
        if fill
        else {}
    )


def _rows(side: SplitStatistics) -> int:
    return max(profile["rows"] for profile in side["columns"].values())


def _counted(rows: int, missing: int = 0) -> dict[str, Any]:
    return {"kind": CATEGORY, "rows": rows, "missing": missing, "count": 0, "top": {}}
