"""report.html, which is one file with no outside parts; and an output as a notebook shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..schemas.errors import quoted
from ..schemas.manifest import Manifest
from .drift import Drift, describe
from .rendering import render
from .statistics import SplitStatistics, Statistics

_MOST_ROWS = 16
_MOST_SPLITS = 6

_Sides = dict[str, SplitStatistics]


def run_report(manifest: Manifest, statistics: Statistics) -> str:
    return _report("Run report", manifest, _sides(manifest, statistics), manifest.warnings, None)


def drift_report(manifest: Manifest, drift: Drift) -> str:
    warnings = [
        f"{drift.subject(name)} has drifted: {describe(drift.columns[name])}."
        for name in drift.drifted
    ]
    return _report("Drift report", manifest, drift.sides, warnings, drift)


def is_drift_report(head: bytes) -> bool:
    return head.startswith(b"<!doctype html>") and b"<title>skewless: Drift report<" in head


def output_summary(path: str, manifest: Manifest, statistics: Statistics) -> str:
    return render("output.jinja", path=path, manifest=manifest, sides=_sides(manifest, statistics))


def _sides(manifest: Manifest, statistics: Statistics) -> _Sides:
    if statistics.reference:
        return {"train": statistics.reference, "new data": statistics.of("train")}
    names = [name for name in manifest.splits if name in statistics.columns]
    return {name: statistics.of(name) for name in names[:_MOST_SPLITS]}


def _report(
    title: str, manifest: Manifest, sides: _Sides, warnings: Sequence[str], drift: Drift | None
) -> str:
    warned, read = "\n".join(warnings), manifest.columns_of(manifest.features)
    for table in manifest.events.values():
        read |= {*table.row_key, *(table.columns if table.is_own else ())}
    columns = [
        n for n in manifest.row_columns if any(n in side["columns"] for side in sides.values())
    ]
    return render(
        "report.jinja",
        title=title,
        manifest=manifest,
        sides=sides,
        warnings=warnings,
        drift=drift,
        columns=columns,
        warned={name for name in columns if f"Column {quoted(name)}" in warned},
        lookups=dict.fromkeys(name for side in sides.values() for name in side.get("lookups", {})),
        lineage=lineage({name: spec.value_columns for name, spec in manifest.features.items()}),
        unread=[name for name in manifest.columns if name not in read],
    )


@dataclass(frozen=True)
class LineageGroup:
    """Features that share columns, which the diagram draws together."""

    columns: list[str]
    features: list[str]
    links: list[tuple[int, int]]
    """From a position among the columns to one among the features."""
    names: str
    """All of them, for the page's filter."""


def lineage(features: Mapping[str, Sequence[str]]) -> list[LineageGroup]:
    """`features` has each one's columns. Past some rows, a side ends in a count of the others."""
    readers: dict[str, list[str]] = {}
    for name, columns in features.items():
        for column in columns:
            readers.setdefault(column, []).append(name)
    groups, placed = [], set()
    for first in (name for name in features if name not in placed):
        members, read = [first], dict[str, None]()
        placed.add(first)
        for column in (column for name in members for column in features[name]):
            if column not in read:  # `members` grows as it is walked
                read[column] = None
                members += [name for name in readers[column] if name not in placed]
                placed.update(readers[column])
        groups.append(_group(list(read), members, features))
    return groups


def _group(
    columns: list[str], members: list[str], features: Mapping[str, Sequence[str]]
) -> LineageGroup:
    left, right = (
        {name: min(n, _MOST_ROWS - 1) for n, name in enumerate(s)} for s in (columns, members)
    )
    links = {(left[column], right[name]) for name in members for column in features[name]}
    return LineageGroup(_cut(columns), _cut(members), sorted(links), " ".join([*columns, *members]))


def _cut(names: list[str]) -> list[str]:
    if len(names) <= _MOST_ROWS:
        return names
    return [*names[: _MOST_ROWS - 1], f"… {len(names) - _MOST_ROWS + 1:,} more"]
