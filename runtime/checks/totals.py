"""Finds the rows of a text table that only add up its other rows."""

import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import to_bool_array
from ...schemas.value_type import ValueType
from ...sources.common.bundles import Bundle

_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "all", "summe", "gesamt"),
    *("gesamtergebnis", "total general", "total général", "totale", "totaal", "suma", "razem"),
    *("итого", "всего", "합계", "총계", "소계", "合計", "総計", "合计", "总计"),
)
_CASES = (str, str.upper, str.title, str.capitalize)
_NAMES = [case(word) + end for word in _WORDS for case in _CASES for end in ("", ":")]
_NAME_IN_LINE = re.compile(rf"""(?i)(^|[,;|\t])[ "']*({"|".join(_WORDS)}):?[ "']*([,;|\t]|$)""")
_NAMING_COLUMNS, _FOOTER_ROWS = 2, 3
_FEW_TERMS, _MANY_TERMS, _TERMS_WITH_GAPS = 3, 8, 20
"""Chance makes a sum of few small numbers, so those need a name or several columns beside."""


def find_totals(
    columns: Mapping[str, pa.Array], schema: Mapping[str, ValueType], bundle: Bundle, has_bad: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are totals, and those that may be.

    `has_bad` is whether some cells could not be read, so that a sum lacks them.
    """
    scalars = [name for name in bundle.rows.columns if name in schema and not schema[name].depth]
    texts = [columns[name] for name in scalars if schema[name].base == "string"]
    numbers = [columns[name] for name in scalars if schema[name].base in ("int", "float")]
    rows, named = _candidates(texts, bundle)
    if not len(rows):
        return rows, rows
    bounds = bundle.bounds
    parts = np.searchsorted(bounds, rows, "right") - 1
    starts, stops = bounds[parts], bounds[parts + 1]
    filled = sum((to_bool_array(own.take(rows).is_valid()) for own in texts), np.zeros(len(rows)))
    looks_so = named | ((filled == 0) & bool(texts))
    sums = _Sums(numbers, rows, named, looks_so, bounds)

    def in_its_part(marked: np.ndarray) -> np.ndarray:
        return np.bincount(parts[marked], minlength=len(bounds))[parts]

    is_total = sums.match(starts, stops)
    above = sums.match(np.maximum(starts, np.append(0, rows[:-1] + 1)), rows)
    below = sums.match(rows, np.minimum(stops, np.append(rows[1:] + 1, stops[-1])))
    is_subtotal = named & (above | below)
    # Among the rows of a firm named Total, a few are sums by chance.
    is_subtotal &= 2 * in_its_part(is_subtotal | is_total) > in_its_part(named)
    is_total |= is_subtotal & (filled <= 1)  # with other text, it may be a category of the data

    is_first, is_last = np.array([(part.is_first, part.is_last) for part in bundle.parts])[parts].T
    is_cut, ends_file = ~(is_first & is_last), is_last & (rows >= stops - _FOOTER_ROWS)
    is_alone = in_its_part(named & ~is_total) == named
    exceeds = (is_cut | has_bad) & is_alone & (ends_file | (is_first & (rows == starts)))
    exceeds &= sums.exceed(starts, stops, np.where(is_cut & named, _FEW_TERMS, _TERMS_WITH_GAPS))
    is_total |= exceeds & looks_so

    is_doubtful = is_subtotal | exceeds
    is_named_last = named & is_alone & ends_file & (is_cut | (rows - starts >= _FEW_TERMS))
    for index in np.flatnonzero(is_named_last & ~is_total).tolist():
        is_doubtful[index] |= sums.may_be_total(index, starts[index])
    return rows[is_total], rows[is_doubtful & ~is_total]


def is_named_total(line: str) -> bool:
    return bool(_NAME_IN_LINE.search(line))


def _candidates(texts: list[pa.Array], bundle: Bundle) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are named like a total or end a file, and which of them are so named."""
    text, named = bundle.rows.text, np.zeros(bundle.rows.count, bool)
    assert text is not None
    for own in texts[:_NAMING_COLUMNS]:
        is_name = pc.or_(pc.is_in(own, pa.array(_NAMES, own.type)), pc.ends_with(own, " Total"))
        named |= to_bool_array(is_name)
    lasts: list[int] = []
    for part, (start, stop) in zip(bundle.parts, pairwise(bundle.bounds.tolist()), strict=True):
        rows = range(start, stop)
        lasts += rows[-1:] if part.is_last else []
        # At either end of a file, the name may be in any column, even one outside the schema.
        for row in (*rows[: part.is_first], *rows[::-1][: _FOOTER_ROWS * part.is_last]):
            named[row] |= is_named_total(text(row))
    found = np.union1d(np.flatnonzero(named), lasts).astype(np.int64)
    return found, named[found]


class _Sums:
    """Compares each of some rows with the sum of a span, which leaves out the named ones."""

    def __init__(
        self,
        numbers: list[pa.Array],
        rows: np.ndarray,
        named: np.ndarray,
        looks_so: np.ndarray,
        bounds: np.ndarray,
    ) -> None:
        self._numbers = numbers
        self._rows = rows
        self._named = named
        self._least_terms = np.where(looks_so, _FEW_TERMS, _MANY_TERMS)
        self._cuts = np.unique([*bounds, *rows, *(rows + 1)])
        self._own = np.zeros((len(numbers), len(rows)))
        self._running = np.zeros((3, len(numbers), len(self._cuts)))
        for number, column in enumerate(numbers):
            values = np.array(column.cast(pa.float64(), safe=False))  # NaN for null
            self._own[number] = values[rows]
            values[rows[named]] = 0
            values[np.isnan(values)] = 0
            terms = np.stack([values, abs(values), values != 0])
            self._running[:, number, 1:] = np.add.reduceat(terms, self._cuts[:-1], 1).cumsum(1)

    def match(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        totals, sizes, terms = self._of(starts, stops)
        is_sum = np.isclose(self._own, totals, 1e-5, 0.005) & (totals != 0)
        by_name = (is_sum & (terms >= _MANY_TERMS)).any(0)
        by_name |= self._are_half(is_sum & (terms >= _FEW_TERMS), 1)
        by_name |= self._are_half(is_sum & (terms >= 2), 2)
        # Numbers of both signs add up to a small one by chance.
        is_sum &= (terms >= self._least_terms) & (2 * abs(totals) > sizes)
        return np.where(self._named, by_name, self._are_half(is_sum, 2))

    def exceed(self, starts: np.ndarray, stops: np.ndarray, least_terms: np.ndarray) -> np.ndarray:
        """For a span that has only some of the terms."""
        _, sizes, terms = self._of(starts, stops)
        is_more = (abs(self._own) >= sizes) & (terms >= least_terms)
        return np.where(self._named, is_more.any(0), self._are_half(is_more, 2))

    def may_be_total(self, index: int, start: int) -> bool:
        """Whether it has no number, or the largest of some column."""
        own, row = self._own[:, index], self._rows[index]
        largest = np.array([pc.max(c[start:row]).as_py() for c in self._numbers], float)
        return bool(np.isnan(own).all() or (own > np.nan_to_num(largest)).any())

    def _are_half(self, marked: np.ndarray, least: int) -> np.ndarray:
        """Of each row's numbers."""
        return marked.sum(0) >= np.maximum(least, (~np.isnan(self._own)).sum(0) / 2)

    def _of(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """For each column and span: the sum, that of the sizes, and how many terms are not 0."""
        first, last, own = (np.searchsorted(self._cuts, at) for at in (starts, stops, self._rows))
        running, has_own = self._running, (first <= own) & (own < last)
        itself = running[..., own + 1] - running[..., own]
        return running[..., last] - running[..., first] - has_own * itself
