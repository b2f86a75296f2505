"""Fills the templates, and makes the charts that they draw from a profile of each split.

Every value that goes into a template is escaped, its control characters too.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import jinja2
import numpy as np

from ..schemas.errors import brief, one_line
from ..schemas.history.durations import as_duration
from .statistics import CATEGORY, MOST_CLASSES, NUMBER, Profile, histogram
from .summary_text import (
    events_text,
    fitted_text,
    format_text,
    op_text,
    percent,
    role_text,
    type_text,
)

_BINS = 24
_TAIL = 0.01

Profiles = Sequence[Profile | None]
"""None for a split that has no such profile."""


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    charts = (classes_of, histogram_of, mean_bars, outline, percent, top_values)
    for function in (
        *charts,
        as_duration,
        brief,
        events_text,
        fitted_text,
        format_text,
        op_text,
        role_text,
        type_text,
    ):
        environment.filters[function.__name__] = function
    environment.filters |= {"count": "{:,}".format, "about": _about}
    return environment


def _about(sides: dict[str, Any], section: str, name: str) -> list[Any]:
    """What each split's statistics have for one name, or None."""
    return [side.get(section, {}).get(name) for side in sides.values()]


@dataclass(frozen=True)
class Histogram:
    series: list[np.ndarray | None]
    peak: float
    low: str
    high: str
    facts: dict[str, list[str]]
    """Such as the median, for each split."""


@dataclass(frozen=True)
class Bar:
    name: str
    counts: list[int | None]
    shares: list[float]


def histogram_of(profiles: Profiles, kind: str = "") -> Histogram | None:
    """Equal bins between the 1st and 99th percentiles, with the tails in the outer bins."""
    filled = [p for p in profiles if p and p["count"] and p["kind"] != CATEGORY]
    if not filled:
        return None
    low = min(_quantile(p, _TAIL) for p in filled)
    high = max(_quantile(p, 1 - _TAIL) for p in filled)
    if low == high:
        low, high = min(p["min"] for p in filled), max(p["max"] for p in filled)
    edges = np.linspace(low, high, _BINS + 1)[1:-1]
    if all(value == int(value) for p in filled for value in p["values"]):
        edges = np.arange(1, 2 * _BINS) * float(max(1, -(-(high - low + 1) // (_BINS + 8)))) + low
        edges = edges[edges <= high]
    series = [histogram(p, edges) if p and p["count"] else None for p in profiles]
    is_time, is_size = kind.endswith("timestamp"), filled[0]["kind"] != NUMBER

    def shown(value: float) -> str:
        if is_time:
            return datetime.fromtimestamp(value, UTC).date().isoformat()
        return brief(value) + " B" * is_size

    def fact(key: str, text: Callable[[Profile], str]) -> list[str]:
        """Format 1 has no median, and no count of zeros."""
        return [text(p) if p and p["count"] and key in p else "" for p in profiles]

    facts = {
        "min": fact("min", lambda p: shown(p["min"])),
        "median": fact("median", lambda p: "≈ " * (not p["is_exact"]) + shown(p["median"])),
        "mean": fact("mean", lambda p: shown(_without_noise(p["mean"], p["std"]))),
        "max": fact("max", lambda p: shown(p["max"])),
        "std": fact(
            "std", lambda p: f"{p['std'] / 86_400:.3g} days" if is_time else shown(p["std"])
        ),
    }
    if not (is_time or is_size):
        facts["zeros"] = fact("zeros", lambda p: percent(p["zeros"] / p["count"]))
    return Histogram(
        series,
        max(float(shares.max()) for shares in series if shares is not None),
        "≤ " * any(p["min"] < low for p in filled) + shown(low),
        "≥ " * any(p["max"] > high for p in filled) + shown(high),
        facts,
    )


def _without_noise(mean: float, std: float) -> float:
    """Rounding leaves a z-score's mean at about 1e-9."""
    return 0 if abs(mean) < 1e-6 * std else mean


def _quantile(profile: Profile, share: float) -> float:
    return profile["values"][
        int(np.searchsorted(np.cumsum(profile["weights"]), share * profile["count"]))
    ]


def top_values(profiles: Profiles, most: int = 7) -> list[Bar]:
    """The most frequent values of a category, by their share of its values."""
    tops = [p["top"] if p and p["kind"] == CATEGORY else None for p in profiles]
    return _bars(tops, [p["count"] if p else 0 for p in profiles], most)


def classes_of(profiles: Profiles) -> list[Bar]:
    """A label's most frequent classes, by their share of the rows. Few whole numbers count too."""
    counts = [profile and _class_counts(profile) for profile in profiles]
    if any(profile and not own for profile, own in zip(profiles, counts, strict=True)):
        return []
    return _bars(counts, [p["rows"] if p else 0 for p in profiles], MOST_CLASSES)


def _class_counts(profile: Profile) -> dict[str, int]:
    if profile["kind"] == CATEGORY:
        if (names := profile.get("names")) is None:
            return profile["top"]
        return {names.get(key, f"id {key}"): n for key, n in profile["top"].items()}
    values = profile["values"]
    if len(values) > MOST_CLASSES or any(value % 1 for value in values):
        return {}
    return dict(zip((str(int(value)) for value in values), profile["weights"], strict=True))


def _bars(tops: Sequence[Profile | None], totals: Sequence[int], most: int) -> list[Bar]:
    bars = []
    for name in sorted({name for top in tops if top for name in list(top)[:most]}):
        counts = [None if top is None else top.get(name, 0) for top in tops]
        shares = [(count or 0) / max(total, 1) for count, total in zip(counts, totals, strict=True)]
        bars.append(Bar(name, counts, shares))
    return sorted(bars, key=lambda bar: -max(bar.shares))[:most]


def mean_bars(relation: Profile) -> str:
    """An SVG path in a box of 100 by 100, with a bar from the label's mean to each bin's.

    So that noise looks like little, the scale spans at least the label's standard deviation, and
    a bin of few rows is narrow.
    """
    means, overall = relation["means"], relation["overall"]
    low, high = min(overall, *means), max(overall, *means)
    middle, span = (low + high) / 2, max(high - low, relation["std"]) or 1
    base, *tops = (round(50 - 96 * (mean - middle) / span) for mean in (overall, *means))
    edges = np.sqrt([0, *relation["rows"]]).cumsum()
    bars = "".join(
        f"M{left + 0.4:.1f} {base}V{top}H{right - 0.4:.1f}V{base}z"
        for top, (left, right) in zip(tops, pairwise(100 * edges / edges[-1]), strict=True)
    )
    return f"M0 {base}H100{bars}"


def outline(heights: Sequence[float], peak: float) -> str:
    """An SVG path over bars of width 1, in a box 100 high."""
    steps = "".join(f"V{100 - 98 * height / (peak or 1):.0f}h1" for height in heights)
    return f"M0 100{steps}V100"
