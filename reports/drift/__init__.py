"""Compares new data with train: its columns, its tables and its features."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from ...schemas.errors import counted
from ...schemas.manifest import CheckResult, Manifest
from ...schemas.settings import DriftThresholds
from ..rendering import render
from ..statistics import CATEGORY, SIZE, SplitStatistics
from .measures import Pair
from .subjects import Sides, Subject

FALSE_ALARMS = 1e-3
"""The chance of any alarm, over all columns, when nothing has changed."""
_MEASURES_PER_COLUMN = 5
_CAUSES = {
    "jensen_shannon": "Jensen-Shannon divergence {distance:.3f}",
    "l_infinity": "L-infinity distance {distance:.3f}",
    "missing": "missing share {points:+.1f} points",
    "missing of feature": "share of missing results {points:+.1f} points",
    "missing of events": "share with no history {points:+.1f} points",
    "oov": "OOV rate {oov_rate:.1%}",
    "oov of lookup": "{oov_rate:.1%} of the keys are unknown",
    "out_of_range": "{out_of_range:.1%} out of train's range",
    "out_of_range of time": "{out_of_range:.1%} of its times are implausible",
    "spike": "a spike of {spike:.1%} at {at}",
}


@dataclass(frozen=True)
class ColumnDrift:
    """How one column of new data differs from train, or one of its features or tables."""

    metric: str
    """jensen_shannon, l_infinity, or for a timestamp, plausibility."""
    distance: float | None
    """None if either side has no values to compare, and for a timestamp."""
    missing_change: float
    """The new share of missing values, less train's. For a feature, of missing results."""
    oov_rate: float | None
    """The share of tokens or keys that the fit doesn't know. None if it has none."""
    out_of_range: float | None
    """The share of numbers outside train's range, or of implausible times, if it has either."""
    alarms: tuple[str, ...]
    """The measures that are above their thresholds, by the thresholds' names."""
    spike: float | None = None
    """The largest share of one value that train hardly has."""
    spike_at: str | None = None
    """That value, unless it is a key's."""


@dataclass(frozen=True)
class Drift:
    """What `Output.drift` returns. A notebook shows it as a table."""

    rows: int
    """How many new rows were compared."""
    columns: dict[str, ColumnDrift]
    """The measures of each column, lookup and table of events, and of some features."""
    thresholds: DriftThresholds
    reference: SplitStatistics = field(repr=False)
    new: SplitStatistics = field(repr=False)
    rejected: int = 0
    """How many more rows could not be read."""
    checks: tuple[CheckResult, ...] = ()
    """Of the job's checks."""
    types: dict[str, str] = field(default_factory=dict, repr=False)
    subjects: dict[str, Subject] = field(default_factory=dict, repr=False)

    def cause(self, name: str) -> str:
        """The alarms of one of `columns`, in words."""
        column, kind = self.columns[name], self.subjects[name].kind
        causes = (_CAUSES.get(f"{alarm} of {kind}", _CAUSES[alarm]) for alarm in column.alarms)
        figures = asdict(column) | {"points": 100 * column.missing_change}
        return ", ".join(causes).format_map(figures | {"at": column.spike_at or "one new value"})

    @property
    def causes(self) -> list[str]:
        """A sentence for each that has drifted."""
        return [f"{self.subjects[n].title} has drifted: {self.cause(n)}." for n in self.drifted]

    @property
    def drifted(self) -> list[str]:
        """The columns with an alarm."""
        return [name for name, column in self.columns.items() if column.alarms]

    @property
    def warnings(self) -> list[str]:
        return [str(check) for check in self.checks if check.outcome == "warned"]

    @property
    def sides(self) -> dict[str, SplitStatistics]:
        return {"train": self.reference, "new data": self.new}

    @property
    def verdict(self) -> str:
        found = "No drift"
        if self.drifted:
            has_others = any(own.kind not in ("column", "time") for own in self.subjects.values())
            things = counted(len(self.columns), "column") + ", tables and features" * has_others
            found = f"{len(self.drifted)} of {things} drifted"
        rejected = f" ({self.rejected:,} more were rejected)" if self.rejected else ""
        return f"{found}, in {counted(self.rows, 'row')}{rejected}."

    def _repr_html_(self) -> str:
        return render("drift.jinja", drift=self)

    def to_json(self) -> dict[str, Any]:
        """What `skewless drift --json` prints."""
        return {
            "rows": self.rows,
            "rejected": self.rejected,
            "drifted": self.drifted,
            "causes": self.causes,
            "checks": list(map(asdict, self.checks)),
            "thresholds": asdict(self.thresholds),
            "columns": {name: asdict(column) for name, column in self.columns.items()},
        }


def measure_drift(
    manifest: Manifest,
    reference: SplitStatistics,
    new: SplitStatistics,
    thresholds: DriftThresholds,
    only_columns: bool = False,
) -> Drift:
    sides = Sides(manifest, reference, new, thresholds.ignore)
    others = () if only_columns else (*sides.tables(), *sides.features())
    subjects: dict[str, Subject] = {}
    for each in (*sides.columns(), *others):
        subjects[f"{each.name} ({each.kind})" if each.name in subjects else each.name] = each
    return Drift(
        rows=max((profile["rows"] for profile in new["columns"].values()), default=0),
        columns=dict(zip(subjects, compared(subjects.values(), thresholds), strict=True)),
        thresholds=thresholds,
        reference=reference,
        new=new,
        types={name: column.type for name, column in manifest.columns.items()},
        subjects=subjects,
    )


def compared(subjects: Collection[Subject], thresholds: DriftThresholds) -> list[ColumnDrift]:
    evidence = math.log(_MEASURES_PER_COLUMN * max(len(subjects), 1) / FALSE_ALARMS)
    return [_drift(s, Pair(s.old, s.new, evidence, s.early), thresholds) for s in subjects]


def _drift(subject: Subject, pair: Pair, thresholds: DriftThresholds) -> ColumnDrift:
    is_category = pair.old["kind"] == CATEGORY
    metric = "l_infinity" if is_category else "jensen_shannon"
    measures = {"missing": pair.missing()}
    if pair.old["count"] and pair.new["count"]:
        if subject.kind == "time":
            metric = "plausibility"
            measures |= {"out_of_range": pair.implausible_times(), "spike": pair.stuck_time()}
        elif is_category:
            measures[metric] = pair.l_infinity()
        else:
            measures |= {metric: pair.jensen_shannon(), "out_of_range": pair.out_of_range()}
        if subject.kind == "column" and pair.old["kind"] != SIZE:
            measures["spike"] = pair.spike()
    if unknown := max(subject.unknown, key=lambda own: own.rate - own.expected, default=None):
        measures["oov"] = pair.oov(unknown)
    limits = asdict(thresholds) | {"spike": thresholds.spike_in(is_category)}
    alarms = [name for name, own in measures.items() if own.is_real and own.value > limits[name]]
    values = {name: own.value for name, own in measures.items()}
    return ColumnDrift(
        metric=metric,
        distance=values.get(metric),
        missing_change=pair.missing_change,
        oov_rate=unknown.rate if unknown else None,
        out_of_range=values.get("out_of_range"),
        alarms=() if subject.is_muted else tuple(alarms),
        spike=values.get("spike"),
        spike_at=measures["spike"].shown if "spike" in measures else None,
    )
