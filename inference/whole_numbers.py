"""For `init`: whether a column's ints are amounts, codes, ids or times."""

import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..schemas.spelling import TICKS_PER_SECOND
from .column_names import NAMING, Hint

Meaning = Literal["amount", "code", "unique id", "time"]
LEAST_ROWS_FOR_IDS = 10
_MOST_CLASSES = 20
_FEW_CODES = 12
_LONG = 7
"""Amounts of so many digits seldom all have the same number of them."""
_SINCE_1980, _SINCE_2001, _UNTIL_2096 = 3e8, 1e9, 4e9
_DAY_1980, _DAY_2040 = 29_221, 51_136
_AS_CODES = "If they are codes, give its feature the ops [vocabulary]"
_AS_AMOUNTS = "If they are amounts, give its feature the ops [z_score]"


class Verdict(NamedTuple):
    meaning: Meaning
    doubt: str = ""
    """If neither the values nor the name settle it: what to check."""


@dataclass(frozen=True)
class WholeNumbers:
    distinct: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "WholeNumbers":
        return cls(*np.unique(values, return_counts=True))

    @property
    def repeats(self) -> float:
        """How many rows have a value, on average."""
        return float(self.counts.mean())

    @property
    def density(self) -> float:
        """The share of the ints that occur, between the rows' 5th and 95th percentiles."""
        ranks = np.array([0.05, 0.95]) * self.counts.sum()
        low, high = np.searchsorted(np.cumsum(self.counts), ranks)
        return (high - low + 1) / (int(self.distinct[high]) - int(self.distinct[low]) + 1)

    @property
    def digits(self) -> int:
        """0 unless all have as many."""
        shortest, longest = (len(str(value)) for value in self.distinct[[0, -1]])
        return longest if shortest == longest and self.distinct[0] >= 0 else 0

    @property
    def are_numbered(self) -> bool:
        """As things are, from 0 or 1 on. Counts are so too."""
        is_dense = len(self.distinct) > self.distinct[-1] / 3
        return self.distinct[0] in (0, 1) and is_dense and self.repeats >= 3

    @property
    def are_scattered(self) -> bool:
        """What is measured or counted seldom hits the same few odd values again and again."""
        steps = np.diff(self.distinct)
        are_round = (
            np.gcd.reduce(steps) > (1 if self.distinct[-1] < 100 else 2)
            or (self.distinct % 5 == 0).mean() > 0.5
        )
        is_plausible = 2 < len(self.distinct) <= _FEW_CODES or self.digits > 2
        is_sparse = self.density < 0.3 and self.repeats >= 5 and self.distinct[0] > 0
        return bool(is_sparse and is_plausible and not are_round)

    @property
    def are_bell_shaped(self) -> bool:
        """Whether the counts fall away from one peak, as those of an amount do."""
        away = abs(self.distinct - self.distinct[self.counts.argmax()]).astype(float)
        has_peak = self.counts.max() > 2 * self.counts.min()
        return bool(has_peak and np.corrcoef(np.log1p(away), np.log(self.counts))[0, 1] < -0.5)


def meaning_of(values: np.ndarray, hint: Hint | None) -> Verdict:
    """`values` are those that are present."""
    if found := as_times(values, hint):
        return found
    ints = WholeNumbers.of(values)
    if ints.distinct[0] < -1 and hint != "id":
        return Verdict("amount")
    if hint in (None, "time") and _DAY_1980 < ints.distinct[0] < ints.distinct[-1] < _DAY_2040:
        return Verdict("amount", "if these are a spreadsheet's days, format them as dates there")
    if ints.repeats <= 1.01 and len(values) > 1 and (found := _as_unique(ints, hint)):
        return found
    if hint in ("id", "postcode"):
        return Verdict("code")
    if hint == "number" and not ints.are_scattered:
        return Verdict("amount", f"its ints are taken for amounts. {_AS_CODES}")
    if ints.repeats < 2 and not ints.digits and len(values) >= LEAST_ROWS_FOR_IDS:
        return Verdict("amount")
    if hint == "code" or (hint == "place" and ints.are_numbered and ints.distinct[0]):
        return Verdict("code")
    if hint in ("place", "number") and ints.are_scattered:
        return Verdict("code")
    if hint in ("amount", "time"):
        return Verdict("amount")
    if ints.are_scattered:
        return Verdict("code", f"a few far-apart ints recur, as codes do. {_AS_AMOUNTS}")
    may_be_codes = (
        ints.are_numbered and 2 < len(ints.distinct) <= _MOST_CLASSES and not ints.are_bell_shaped
    )
    may_be_codes |= hint == "place" and bool(
        ints.are_numbered or (ints.digits and ints.repeats >= 5)
    )
    if may_be_codes or ints.digits >= _LONG:
        return Verdict("amount", f"its ints are taken for amounts. {_AS_CODES}")
    return Verdict("amount")


def _as_unique(ints: WholeNumbers, hint: Hint | None) -> Verdict | None:
    if hint == "id":
        return Verdict("unique id")
    if hint in ("amount", "time", "postcode") or len(ints.distinct) < LEAST_ROWS_FOR_IDS:
        return None
    if ints.density > 0.9:
        return Verdict("unique id")
    if ints.digits >= _LONG:
        doubt = "its long ints all differ, as ids do. If they are amounts, make it a feature"
        return Verdict("unique id", "" if hint else doubt)
    return None


def as_times(values: np.ndarray, hint: Hint | None) -> Verdict | None:
    if hint in NAMING:
        return None
    month, day = values // 100 % 100, values % 100
    is_date = (abs(values - 20_000_000) < 1_000_000) & (month > 0) & (month <= 12) & (day > 0)
    if (is_date & (day <= 31)).all() and (hint == "time" or len(values) >= LEAST_ROWS_FOR_IDS):
        return Verdict("time")
    for ticks in TICKS_PER_SECOND.values():
        low, high = values.min() / ticks, values.max() / ticks
        if hint == "time" and _SINCE_1980 < low <= high < _UNTIL_2096:
            return Verdict("time")
        if not hint and ticks <= 1000 and _SINCE_2001 < low < high < time.time():
            return Verdict(
                "time", "its numbers are taken for epoch times. If not, declare it as int"
            )
    return None


def as_label(values: np.ndarray, hint: Hint | None) -> Verdict:
    """Codes are classes."""
    ints = WholeNumbers.of(values)
    if np.isin(ints.distinct, (0, 1)).all() or (len(ints.distinct) == 2 and ints.repeats >= 3):
        return Verdict("code")
    if meaning_of(values, hint).meaning == "code" and hint:
        return Verdict("code")
    if hint == "amount" or not 2 < len(ints.distinct) <= _MOST_CLASSES or ints.repeats < 5:
        return Verdict("amount")
    if ints.are_numbered or ints.are_scattered:
        return Verdict("code", "its few ints are taken for classes. For amounts, remove its ops")
    return Verdict("amount", "its few ints are taken for amounts. For classes, add vocabulary")
