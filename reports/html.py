"""report.html, which is one file with no outside parts; and an output as a notebook shows it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from ..schemas.errors import quoted
from ..schemas.manifest import Manifest
from ..schemas.settings import TRAIN
from .diagram import figures_of
from .drift import Drift
from .flow import whole_flow
from .rendering import render
from .statistics import SplitStatistics, Statistics

_MOST_SPLITS = 6
_LEAST_FULL_BAR = 0.1
"""The strength that fills a bar, if none is higher, so that noise does not look strong."""

_Sides = dict[str, SplitStatistics]


def run_report(manifest: Manifest, statistics: Statistics) -> str:
    return _report("Run report", manifest, _sides(manifest, statistics), manifest.warnings, None)


def drift_report(manifest: Manifest, drift: Drift) -> str:
    unmet = [str(check) for check in drift.checks if check.outcome in ("failed", "warned")]
    return _report("Drift report", manifest, drift.sides, [*unmet, *drift.causes], drift)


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
    relations = sides.get(TRAIN, {}).get("relations", {})
    features = _ranked(manifest, relations)
    strongest = _strongest_features(manifest, features)
    profiled = manifest.row_columns.keys() & {n for side in sides.values() for n in side["columns"]}
    order = dict.fromkeys([*(drift.drifted if drift else ()), *strongest, *manifest.columns])
    columns = [name for name in order if name in profiled]
    strengths = [own[0]["strength"] for own in features.values() if own]
    return render(
        "report.jinja",
        title=title,
        date=datetime.now(UTC).date().isoformat(),
        manifest=manifest,
        sides=sides,
        warnings=warnings,
        drift=drift,
        features=features,
        sampled_rows=max((own["rows"] for own in relations.values()), default=0),
        full_bar=max([_LEAST_FULL_BAR, *strengths]),
        columns=columns,
        strongest=strongest,
        warned={name for name in columns if f"Column {quoted(name)}" in warned},
        lookups=dict.fromkeys(name for side in sides.values() for name in side.get("lookups", {})),
        figures=figures_of(whole_flow(manifest), list(features)),
        unread=[name for name in manifest.columns if name not in read],
    )


def _strongest_features(manifest: Manifest, ranked: Iterable[str]) -> dict[str, str]:
    """For each column that an input is made from, in the order of those."""
    tables = (table for table in manifest.events.values() if table.is_own)
    in_rows = {table.input_name(column): column for table in tables for column in table.columns}
    inputs = manifest.inputs
    strongest: dict[str, str] = {}
    for name in (name for name in ranked if name in inputs):
        for column in inputs[name].value_columns:
            strongest.setdefault(in_rows.get(column, column), name)
    return strongest


def _ranked(manifest: Manifest, relations: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Each feature with its relation to each label, both strongest first. Inputs lead."""
    found: dict[str, list[dict[str, Any]]] = {n: [] for n in (*manifest.inputs, *manifest.features)}
    for label, own in relations.items():
        for name in found.keys() & own["features"].keys():
            found[name].append(own["features"][name] | {"label": label})
    for own in found.values():
        own.sort(key=lambda relation: -relation["strength"])
    return dict(sorted(found.items(), key=lambda item: -item[1][0]["strength"] if item[1] else 1))
