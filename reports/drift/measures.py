"""How far two profiles of one thing differ, and whether chance explains it.

An alarm needs two things: a measure above its threshold, and a difference too large for two
samples of these sizes from one distribution.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...runtime.history.recency import as_time
from ...schemas.errors import brief, quoted
from ...summaries.quantiles import bucket_starts
from ..statistics import CATEGORY, LEAST_ROWS, POINTS, Profile, histogram

_BINS = 10
_DAY, _YEAR, _QUARTER_HOUR = 86_400, 365 * 86_400, 900
_NEW_BELOW = 0.2
"""A value is new if train's share of it is at most this part of the new data's."""
_MANY_LISTED = 80
"""A list of so many values, or of their buckets, may have left out common ones."""
_STUCK_SHARE = 0.5
_MIDNIGHTS = 3
"""The times of day in UTC that a zone's dates may have, with summer time."""


class Measure(NamedTuple):
    value: float
    is_real: bool
    """Whether chance fails to explain it."""
    shown: str | None = None
    """For a spike: its value, if that may be shown."""


class Unknown(NamedTuple):
    """Of keys or tokens: the share that a fit doesn't know."""

    rate: float
    expected: float
    """In a fresh sample of train."""


@dataclass(frozen=True)
class Pair:
    old: Profile
    new: Profile
    evidence_threshold: float
    """Minus the log of the chance that one check may take of a false alarm."""
    early: float = 0
    """The share of the old rows that may have any values, as their history was cut short."""

    @property
    def missing_change(self) -> float:
        return self.new["missing"] / self.new["rows"] - self.old["missing"] / self.old["rows"]

    def missing(self) -> Measure:
        before, after = (side["missing"] / side["rows"] for side in (self.old, self.new))
        return Measure(abs(after - before), self._differ(before, after, self._rows))

    def oov(self, unknown: Unknown) -> Measure:
        rate, expected = unknown
        return Measure(rate - expected, self._differ(expected, rate, self._rows))

    def jensen_shannon(self) -> Measure:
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
        return Measure(divergence, 2 * _evidence(shares, self._sizes) > chi_squared_bound)

    def l_infinity(self) -> Measure:
        """A value that a side may have left out as rare gets the nearest share that it can have."""
        sides = [(_listed(side), side["count"]) for side in (self.old, self.new)]
        rare = [min(LEAST_ROWS - 1, count - sum(top.values())) / count for top, count in sides]
        gaps = [(0.0, 0.0, 0.0)]
        for value in sides[0][0].keys() | sides[1][0].keys():
            shares = [top.get(value, 0) / count for top, count in sides]
            shares = [own or min(most, max(shares)) for own, most in zip(shares, rare, strict=True)]
            later = (1 - self.early) * shares[1]
            shares[1] = min(max(shares[0], later), later + self.early)
            gaps.append((abs(shares[0] - shares[1]), *shares))
        real = (self._differ(a, b, self._sizes, len(gaps)) for _, a, b in sorted(gaps)[-5:])
        return Measure(max(gaps)[0], any(real))

    def out_of_range(self) -> Measure:
        share = _share_outside(self.new, self.old["min"], self.old["max"])
        return self._excess(share, min(1, 2 / (self._sizes[0] + 1)))

    def spike(self) -> Measure:
        """The largest share of one value that train hardly has."""
        spikes, new = [Measure(0, False)], _listed(self.new)
        old, unlisted = _listed(self.old), _most_of_an_unlisted_value(self.old)
        for value in sorted(new, key=new.__getitem__)[-POINTS // 4 :]:
            is_outside = "min" in self.old and not self.old["min"] <= value <= self.old["max"]
            before = 0 if is_outside else max(old.get(value, 0), unlisted) / self.old["count"]
            if before <= _NEW_BELOW * (share := new[value] / self.new["count"]):
                shown = quoted(value, 30) if isinstance(value, str) else brief(value)
                is_real = self._differ(before, share, self._sizes, len(new))
                spikes.append(Measure(share, is_real, None if "buckets" in self.new else shown))
        return max(spikes, key=lambda spike: spike[1::-1])

    def implausible_times(self) -> Measure:
        """Times move on, so only those far from train's and from today are out of range."""
        ends = self._plausible_times
        return self._excess(*(_share_outside(side, *ends) for side in (self.new, self.old)))

    def stuck_time(self) -> Measure:
        """A spike at 1970 or at an implausible time, or most of the rows at one moment."""
        (low, high), old, new = self._plausible_times, _listed(self.old), _listed(self.new)
        spikes, usual = [Measure(0, False)], self._most_at_one_moment()
        for value, count in new.items():
            share, before = count / self.new["count"], old.get(value, 0) / self.old["count"]
            is_wrong = abs(value) < _DAY or not low <= value <= high
            is_stuck = share > _STUCK_SHARE and count > usual
            if (is_wrong or is_stuck) and before <= _NEW_BELOW * share:
                is_real = self._differ(before, share, self._sizes, len(new))
                spikes.append(Measure(share, is_real, as_time(value)))
        return max(spikes, key=lambda spike: spike[1::-1])

    def _most_at_one_moment(self) -> float:
        """Rows that may share a time, as those of a date, a load or a rounded hour do."""
        old, pooled = _listed(self.old), 3 * self.old["count"] / POINTS
        is_rounded = not any(value % _QUARTER_HOUR for value in old)
        if is_rounded and len({value % _DAY for value in old}) <= _MIDNIGHTS:
            return math.inf
        if max(old.values()) > max(LEAST_ROWS, pooled):
            return math.inf
        return is_rounded * max(old.values()) / _NEW_BELOW

    @property
    def _plausible_times(self) -> tuple[float, float]:
        """From train's middle 98%, so that a few wrong times there don't excuse new ones."""
        ranks = np.cumsum(self.old["weights"]) / self.old["count"]
        low, high = (self.old["values"][at] for at in np.searchsorted(ranks, [0.01, 0.99]))
        margin = max(high - low, 2 * _YEAR)
        return low - margin, max(high + margin, time.time() + _YEAR)

    @property
    def _rows(self) -> tuple[int, int]:
        return self.old["rows"], self.new["rows"]

    @property
    def _sizes(self) -> tuple[int, int]:
        """The items of one list are not independent, so a row counts once."""
        return (self.old["rows"] - self.old["missing"], self.new["rows"] - self.new["missing"])

    def _excess(self, share: float, expected: float) -> Measure:
        return Measure(share, share > expected and self._differ(expected, share, self._sizes))

    def _differ(self, before: float, after: float, sizes: tuple[int, int], tries: int = 1) -> bool:
        shares = np.array([[before, 1 - before], [after, 1 - after]])
        return _evidence(shares, sizes) > self.evidence_threshold + math.log(2 * tries)


def _listed(profile: Profile) -> Mapping[Any, int]:
    """Counts by value. A frequent number has its own, and the others are pooled."""
    if profile["kind"] == CATEGORY:
        return profile.get("buckets", profile["top"])
    return dict(zip(profile["values"], profile["weights"], strict=True))


def _most_of_an_unlisted_value(profile: Profile) -> float:
    counts = _listed(profile).values()
    if profile["kind"] != CATEGORY:
        is_pooled = len(counts) >= _MANY_LISTED or not profile.get("is_exact")
        return profile["count"] / POINTS * is_pooled
    most = min(counts) if len(counts) >= _MANY_LISTED else LEAST_ROWS - 1
    return min(most, profile["count"] - sum(counts))


def _share_outside(profile: Profile, low: float, high: float) -> float:
    values, weights = np.array(profile["values"]), np.array(profile["weights"])
    return float(weights[(values < low) | (values > high)].sum() / weights.sum())


def _evidence(shares: np.ndarray, sizes: tuple[int, int]) -> float:
    """The log likelihood ratio of two distributions against one: half of the G statistic."""
    counts = shares * np.array(sizes)[:, None]
    pooled = np.broadcast_to(counts.sum(0) / max(sum(sizes), 1), shares.shape)
    seen = counts > 0
    return max(0.0, float((counts[seen] * np.log(shares[seen] / pooled[seen])).sum()))
