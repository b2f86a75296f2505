"""report.html: one file with no outside parts. Jinja escapes every value that goes into it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from ..schemas.errors import brief, printable, quoted
from ..schemas.manifest import Manifest
from .drift import Drift, Profile, describe, histogram
from .profile import CATEGORY
from .statistics import SplitStatistics, Statistics
from .summary_text import fitted_text, format_text, op_text, type_text

_BINS = 24
_TOP_VALUES = 7
_MOST_SPLITS = 6
_TAIL = 0.01


def run_report(manifest: Manifest, statistics: Statistics) -> str:
    sides = {name: statistics.of(name) for name in manifest.splits if name in statistics.columns}
    if statistics.reference:
        sides = {"train": statistics.reference, "new data": statistics.of("train")}
    return _render("Run report", manifest, sides, manifest.warnings, drift=None)


def drift_report(manifest: Manifest, drift: Drift) -> str:
    warnings = [
        f"Column {quoted(name)} has drifted: {describe(drift.columns[name])}."
        for name in drift.drifted
    ]
    return _render(
        "Drift report", manifest, {"train": drift.reference, "new data": drift.new}, warnings, drift
    )


def _render(
    title: str,
    manifest: Manifest,
    sides: Mapping[str, SplitStatistics],
    warnings: Sequence[str],
    drift: Drift | None,
) -> str:
    sides = dict(list(sides.items())[:_MOST_SPLITS])
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(
            lambda name: resources.files(__package__).joinpath(name).read_text("utf-8")
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": _percent,
        "printable": printable,
        "op_text": op_text,
        "fitted_text": fitted_text,
        "format_text": format_text,
        "type_text": type_text,
    }
    warned = "\n".join(warnings)
    columns = [
        _column(name, spec.type, [side["columns"].get(name) for side in sides.values()])
        | {"warned": f"Column {quoted(name)}" in warned}
        for name, spec in manifest.columns.items()
        if any(name in side["columns"] for side in sides.values())
    ]
    usage = {
        name: [side["features"].get(name) for side in sides.values()] for name in manifest.features
    }
    keys = [side.get("lookups", {}) for side in sides.values()]
    lookups = {name: [side.get(name) for side in keys] for found in keys for name in found}
    return environment.get_template("report.jinja").render(
        title=title,
        manifest=manifest,
        splits=list(sides),
        warnings=warnings,
        drift=drift,
        columns=columns,
        usage=usage,
        lookups=lookups,
        outline=_outline,
    )


def _percent(share: float) -> str:
    return "0%" if share == 0 else "<0.1%" if share < 0.001 else f"{share:.1%}"


def _column(name: str, kind: str, profiles: list[Profile | None]) -> dict[str, Any]:
    card: dict[str, Any] = {"name": name, "type": kind, "top": None, "chart": None}
    card["missing"] = [profile and profile["missing"] / profile["rows"] for profile in profiles]
    filled = [profile for profile in profiles if profile and profile["count"]]
    if filled and filled[0]["kind"] == CATEGORY:
        values = {value for profile in filled for value in list(profile["top"])[:_TOP_VALUES]}
        shares = {
            v: [p["top"].get(v, 0) / max(p["count"], 1) if p else 0 for p in profiles]
            for v in sorted(values)
        }
        card["top"] = sorted(shares.items(), key=lambda item: -max(item[1]))[:_TOP_VALUES]
    elif filled:
        card["chart"] = _chart(profiles, filled, kind)
    return card


def _chart(profiles: list[Profile | None], filled: list[Profile], kind: str) -> dict[str, Any]:
    """Equal bins between the 1st and 99th percentiles, with the tails in the outer bins."""
    low = min(_quantile(p, _TAIL) for p in filled)
    high = max(_quantile(p, 1 - _TAIL) for p in filled)
    if low == high:
        low, high = min(p["min"] for p in filled), max(p["max"] for p in filled)
    edges = np.linspace(low, high, _BINS + 1)[1:-1]
    if all(value == int(value) for p in filled for value in p["values"]):
        edges = np.arange(1, 2 * _BINS) * float(max(1, -(-(high - low + 1) // (_BINS + 8)))) + low
        edges = edges[edges <= high]
    series = [histogram(p, edges) if p and p["count"] else None for p in profiles]

    def shown(value: float) -> str:
        if kind.endswith("timestamp"):
            return datetime.fromtimestamp(value, UTC).date().isoformat()
        return brief(value) + " B" * (filled[0]["kind"] != "number")

    return {
        "series": series,
        "peak": max(float(shares.max()) for shares in series if shares is not None),
        "low": "≤ " * any(p["min"] < low for p in filled) + shown(low),
        "high": "≥ " * any(p["max"] > high for p in filled) + shown(high),
        "facts": {key: shown(filled[0][key]) for key in ("min", "mean", "max")},
    }


def _quantile(profile: Profile, share: float) -> float:
    return profile["values"][
        int(np.searchsorted(np.cumsum(profile["weights"]), share * profile["count"]))
    ]


def _outline(heights: Sequence[float], peak: float) -> str:
    """An SVG path over bars of width 1, in a box 100 high."""
    steps = "".join(f"V{100 - 98 * height / (peak or 1):.0f}h1" for height in heights)
    return f"M0 100{steps}V100"
