"""Compares new data with train, column by column.

An alarm needs two things: a measure above its threshold, and a difference too large for two
samples of these sizes from one distribution.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from ..schemas.errors import counted, quoted
from ..schemas.manifest import EventSpec, FeatureSpec
from ..schemas.settings import DriftThresholds
from ..summaries.quantiles import bucket_starts
from ..transforms.ops.registry import id_source
from .history import as_columns, early_share, feature_names
from .rendering import render
from .statistics import CATEGORY, LEAST_ROWS, Profile, SplitStatistics, histogram

FALSE_ALARMS = 1e-3
"""The chance of any alarm, over all columns, when nothing has changed."""
_BINS = 10
_CHECKS_PER_COLUMN = 4


@dataclass(frozen=True)
class ColumnDrift:
    """How one column of new data differs from train."""

    metric: str
    """jensen_shannon or l_infinity."""
    distance: float | None
    """None if either side has no values."""
    missing_change: float
    """The new share of missing values, less train's."""
    oov_rate: float | None
    """The share of values that are out of vocabulary. None if it has no vocabulary."""
    out_of_range: float | None
    """The share of numbers outside train's range. None for a category."""
    alarms: tuple[str, ...]
    """The measures that are above their thresholds, by the thresholds' names."""


@dataclass(frozen=True)
class Drift:
    """What `Output.drift` returns. A notebook shows it as a table."""

    rows: int
    """How many new rows were compared."""
    columns: dict[str, ColumnDrift]
    """The measures of each column and, with history, of each table of events and its features."""
    thresholds: DriftThresholds
    reference: SplitStatistics = field(repr=False)
    new: SplitStatistics = field(repr=False)
    rejected: int = 0
    """How many more rows could not be read."""
    types: dict[str, str] = field(default_factory=dict, repr=False)
    subjects: dict[str, str] = field(default_factory=dict, repr=False)
    """For those of `columns` that are no column."""

    def subject(self, name: str) -> str:
        """As a sentence starts with it."""
        return self.subjects.get(name, f"Column {quoted(name)}")

    @property
    def drifted(self) -> list[str]:
        """The columns with an alarm."""
        return [name for name, column in self.columns.items() if column.alarms]

    @property
    def sides(self) -> dict[str, SplitStatistics]:
        return {"train": self.reference, "new data": self.new}

    @property
    def verdict(self) -> str:
        found = "No drift"
        if self.drifted:
            found = f"{len(self.drifted)} of {counted(len(self.columns), 'column')} drifted"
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
            "thresholds": asdict(self.thresholds),
            "columns": {name: asdict(column) for name, column in self.columns.items()},
        }


def measure_drift(
    reference: SplitStatistics,
    new: SplitStatistics,
    features: Mapping[str, FeatureSpec],
    thresholds: DriftThresholds,
    events: Mapping[str, EventSpec] = MappingProxyType({}),
) -> Drift:
    """It compares the history from these `events` too."""
    of_history = feature_names(features, [*reference["columns"], *events]) if events else {}
    early = {own: early_share(features[n], events, reference) for n, own in of_history.items()}
    reference, new = (as_columns(side, events, of_history) for side in (reference, new))
    names = [name for name in new["columns"] if name in reference["columns"]]
    evidence_threshold = math.log(_CHECKS_PER_COLUMN * max(len(names), 1) / FALSE_ALARMS)
    vocabularies: dict[str, list[str]] = {}
    for name, spec in features.items():
        if all("oov" in side["features"].get(name, {}) for side in (reference, new)) and (
            len(spec.columns) == 1 or name in of_history
        ):
            vocabularies.setdefault(of_history.get(name, spec.columns[0]), []).append(name)
    columns, ignored = {}, {*thresholds.ignore, *map(of_history.get, thresholds.ignore)}
    for name in names:
        pair = _Pair(
            reference["columns"][name], new["columns"][name], evidence_threshold, early.get(name, 0)
        )
        oov = [
            pair.oov(reference["features"][f], new["features"][f], features[f])
            for f in vocabularies.get(name, [])
        ]
        columns[name] = pair.drift(max(oov, key=lambda found: found[1], default=None), thresholds)
        # Train's first rows had no past yet, so fewer rows without one are no news.
        if name in ignored or (name in events and columns[name].missing_change < 0):
            columns[name] = replace(columns[name], alarms=())
    rows = max((profile["rows"] for profile in new["columns"].values()), default=0)
    subjects = {name: f"The history from {quoted(name)}" for name in events}
    subjects |= {own: f"Feature {quoted(name)}" for name, own in of_history.items()}
    return Drift(rows, columns, thresholds, reference, new, subjects=subjects)


@dataclass(frozen=True)
class _Pair:
    """One column's two profiles. Each measure comes with whether chance fails to explain it."""

    old: Profile
    new: Profile
    evidence_threshold: float
    """Minus the log of the chance that one check may take of a false alarm."""
    early: float = 0
    """The share of the old rows that may have any values, as their history was cut short."""

    def drift(
        self, oov: tuple[float, float, bool] | None, thresholds: DriftThresholds
    ) -> ColumnDrift:
        is_category = self.old["kind"] == CATEGORY
        metric = "l_infinity" if is_category else "jensen_shannon"
        before, after = (side["missing"] / side["rows"] for side in (self.old, self.new))
        sizes = (self.old["rows"], self.new["rows"])
        measures = {"missing": (abs(after - before), self._differ(before, after, sizes))}
        if self.old["count"] and self.new["count"]:
            measures[metric] = self._l_infinity() if is_category else self._jensen_shannon()
            if not is_category:
                measures["out_of_range"] = self._out_of_range()
        if oov:
            measures["oov"] = oov[1:]
        alarms = tuple(
            name
            for name, (value, is_real) in measures.items()
            if is_real and value > getattr(thresholds, name)
        )
        values = {name: value for name, (value, _) in measures.items()}
        distance, outside = values.get(metric), values.get("out_of_range")
        return ColumnDrift(
            metric, distance, after - before, oov[0] if oov else None, outside, alarms
        )

    @property
    def _sizes(self) -> tuple[int, int]:
        """The items of one list are not independent, so a row counts once."""
        return (self.old["rows"] - self.old["missing"], self.new["rows"] - self.new["missing"])

    def _differ(self, before: float, after: float, sizes: tuple[int, int], tries: int = 1) -> bool:
        shares = np.array([[before, 1 - before], [after, 1 - after]])
        return _evidence(shares, sizes) > self.evidence_threshold + math.log(2 * tries)

    def _jensen_shannon(self) -> tuple[float, bool]:
        """The divergence in bits, over train's deciles."""
        values = np.array(self.old["values"])
        edges = values[bucket_starts(np.array(self.old["weights"]), _BINS)]
        if len(values) < _BINS:  # few enough to tell every other value from them
            edges = np.unique(np.concatenate([values, np.nextafter(values, np.inf)]))
        shares = np.stack([histogram(side, edges) for side in (self.old, self.new)])
        if self.early:
            rest = np.maximum(shares[0] - (later := (1 - self.early) * shares[1]), 0)
            shares[1] = later + self.early * rest / rest.sum()
        freedom = len(edges)
        chi_squared_bound = (
            freedom + 2 * math.sqrt(freedom * self.evidence_threshold) + 2 * self.evidence_threshold
        )
        divergence = _evidence(shares, (1, 1)) / 2 / math.log(2)
        return divergence, 2 * _evidence(shares, self._sizes) > chi_squared_bound

    def _l_infinity(self) -> tuple[float, bool]:
        """A value that a side may have left out as rare gets the nearest share that it can have."""
        sides = [(side.get("buckets", side["top"]), side["count"]) for side in (self.old, self.new)]
        rare = [min(LEAST_ROWS - 1, count - sum(top.values())) / count for top, count in sides]
        gaps = [(0.0, 0.0, 0.0)]
        for value in sides[0][0].keys() | sides[1][0].keys():
            shares = [top.get(value, 0) / count for top, count in sides]
            shares = [own or min(most, max(shares)) for own, most in zip(shares, rare, strict=True)]
            later = (1 - self.early) * shares[1]
            shares[1] = min(max(shares[0], later), later + self.early)
            gaps.append((abs(shares[0] - shares[1]), *shares))
        real = [
            gap for gap, a, b in sorted(gaps)[-5:] if self._differ(a, b, self._sizes, len(gaps))
        ]
        return max(gaps)[0], bool(real)

    def _out_of_range(self) -> tuple[float, bool]:
        values, weights = np.array(self.new["values"]), np.array(self.new["weights"])
        share = float(
            weights[(values < self.old["min"]) | (values > self.old["max"])].sum() / weights.sum()
        )
        expected = min(1, 2 / (self._sizes[0] + 1))
        return share, share > expected and self._differ(expected, share, self._sizes)

    def oov(self, old: Profile, new: Profile, spec: FeatureSpec) -> tuple[float, float, bool]:
        """The rate, its rise over what a fresh sample of train would have, and if that is real."""
        source = id_source(spec)[0]
        vocabulary = source.fitted if source else {"size": 0}
        rate = new["oov"] / max(new["total"], 1)
        # Without the counts, the most that it can be: every token was seen once.
        rise = vocabulary.get("expected_oov_rise", vocabulary["size"] / max(old["total"], 1))
        expected = min(1, old["oov"] / max(old["total"], 1) + rise)
        return (
            rate,
            rate - expected,
            self._differ(expected, rate, (self.old["rows"], self.new["rows"])),
        )


def _evidence(shares: np.ndarray, sizes: tuple[int, int]) -> float:
    """The log likelihood ratio of two distributions against one: half of the G statistic."""
    counts = shares * np.array(sizes)[:, None]
    pooled = np.broadcast_to(counts.sum(0) / max(sum(sizes), 1), shares.shape)
    seen = counts > 0
    return max(0.0, float((counts[seen] * np.log(shares[seen] / pooled[seen])).sum()))


def describe(column: ColumnDrift) -> str:
    """The alarms, in words."""
    texts = {
        "jensen_shannon": f"Jensen-Shannon divergence {column.distance or 0:.3f}",
        "l_infinity": f"L-infinity distance {column.distance or 0:.3f}",
        "missing": f"missing share {column.missing_change * 100:+.1f} points",
        "oov": f"OOV rate {column.oov_rate or 0:.1%}",
        "out_of_range": f"{column.out_of_range or 0:.1%} out of train's range",
    }
    return ", ".join(texts[alarm] for alarm in column.alarms)
