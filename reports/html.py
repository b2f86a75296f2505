"""report.html, which is one file with no outside parts; and an output as a notebook shows it."""

from __future__ import annotations

from collections.abc import Sequence

from ..schemas.errors import quoted
from ..schemas.manifest import Manifest
from .drift import Drift, describe
from .lineage import lineage
from .rendering import render
from .statistics import SplitStatistics, Statistics

_MOST_SPLITS = 6

_Sides = dict[str, SplitStatistics]


def run_report(manifest: Manifest, statistics: Statistics) -> str:
    return _report("Run report", manifest, _sides(manifest, statistics), manifest.warnings, None)


def drift_report(manifest: Manifest, drift: Drift) -> str:
    warnings = [
        f"Column {quoted(name)} has drifted: {describe(drift.columns[name])}."
        for name in drift.drifted
    ]
    return _report("Drift report", manifest, drift.sides, warnings, drift)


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
    columns = [n for n in manifest.columns if any(n in side["columns"] for side in sides.values())]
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
        lineage=lineage({name: spec.columns for name, spec in manifest.features.items()}),
        unread=[name for name in manifest.columns if name not in read],
    )
