"""Finds the rows of a text table that only add up its other rows."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import to_bool_array
from ...schemas.value_type import ValueType
from ...sources.common.bundles import Bundle

_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "summe", "gesamt"),
    *("totale", "totaal", "suma", "итого", "всего", "합계", "총계", "소계", "合計", "合计", "总计"),
)
_CASES = (str, str.upper, str.title, str.capitalize)
_NAMES = [case(word) + end for word in _WORDS for case in _CASES for end in ("", ":")]
_NAME_IN_LINE = re.compile(rf"""(?i)(^|[,;|\t])[ "']*({"|".join(_WORDS)}):?[ "']*([,;|\t]|$)""")
_LEAST_TERMS_NAMED, _LEAST_TERMS_UNNAMED, _LEAST_TERMS_WITH_GAPS = 3, 4, 20


def find_totals(
    columns: Mapping[str, pa.Array], schema: Mapping[str, ValueType], bundle: Bundle, has_bad: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are totals; and last rows that are named so, where the numbers don't tell.

    `has_bad` is whether some cells could not be read, so that a sum lacks them.
    """
    text, bounds = bundle.rows.text, bundle.bounds
    assert text is not None
    scalars = [name for name in bundle.rows.columns if name in schema and not schema[name].depth]
    texts = [columns[name] for name in scalars if schema[name].base == "string"]
    numbers = [columns[name] for name in scalars if schema[name].base in ("int", "float")]
    ends = zip(bundle.parts, bounds[:-1].tolist(), bounds[1:].tolist(), strict=True)
    lasts = [end - 1 for part, start, end in ends if part.is_last and end > start]
    named = np.zeros(bundle.rows.count, bool)
    if texts:  # in the file's first column of text
        named |= to_bool_array(pc.is_in(texts[0], pa.array(_NAMES, texts[0].type)))
    named[lasts] = [bool(_NAME_IN_LINE.search(text(row))) for row in lasts]
    rows = np.union1d(np.flatnonzero(named), lasts).astype(np.int64)
    if not len(rows):
        return rows, rows

    named, parts = named[rows], np.searchsorted(bounds, rows, "right") - 1
    starts, stops = bounds[parts], bounds[parts + 1]
    filled = sum((to_bool_array(own.take(rows).is_valid()) for own in texts), np.zeros(len(rows)))
    sums = _Sums(numbers, rows, named, bounds)

    def in_its_part(marked: np.ndarray) -> np.ndarray:
        return np.bincount(parts[marked], minlength=len(bounds))[parts]

    is_total = sums.match(starts, stops)
    above = sums.match(np.maximum(starts, np.append(0, rows[:-1] + 1)), rows)
    below = sums.match(rows, np.minimum(stops, np.append(rows[1:] + 1, stops[-1])))
    # A category named Total has its other cells filled. A firm of that name is a sum by chance.
    is_subtotal = named & (filled <= 1) & (above | below)
    is_total |= is_subtotal & (2 * in_its_part(is_subtotal | is_total) > in_its_part(named))

    is_first, is_last = np.array([(part.is_first, part.is_last) for part in bundle.parts])[parts].T
    is_cut, ends_file = ~(is_first & is_last), is_last & (rows == stops - 1)
    is_alone = in_its_part(named) == named
    is_in_place = is_alone & (ends_file | (is_first & (rows == starts)))
    least_terms = np.where(is_cut, _LEAST_TERMS_NAMED, _LEAST_TERMS_WITH_GAPS)
    looks_so = is_in_place & (named | ((filled == 0) & bool(texts)))
    is_total |= looks_so & (is_cut | has_bad) & sums.exceed(starts, stops, least_terms)

    has_rows_above = is_cut | (rows - starts >= _LEAST_TERMS_NAMED)
    doubtful = np.flatnonzero(named & is_alone & ends_file & has_rows_above & ~is_total).tolist()
    return rows[is_total], rows[[n for n in doubtful if sums.may_be_total(n, starts[n])]]


class _Sums:
    """Compares each of some rows with the sum of a span, which leaves out the named ones."""

    def __init__(
        self, numbers: list[pa.Array], rows: np.ndarray, named: np.ndarray, bounds: np.ndarray
    ) -> None:
        self._numbers, self._rows, self._named = numbers, rows, named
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
        by_name = (is_sum & (terms >= _LEAST_TERMS_NAMED)).any(0)
        by_name |= (is_sum & (terms >= 2)).sum(0) >= 2
        # Numbers of both signs add up to a small one by chance.
        is_sum &= (terms >= _LEAST_TERMS_UNNAMED) & (2 * abs(totals) > sizes)
        return np.where(self._named, by_name, self._are_most(is_sum))

    def exceed(self, starts: np.ndarray, stops: np.ndarray, least_terms: np.ndarray) -> np.ndarray:
        """For a span that has only some of the terms."""
        _, sizes, terms = self._of(starts, stops)
        is_more = (abs(self._own) >= sizes) & (terms >= least_terms)
        return np.where(self._named, is_more.any(0), self._are_most(is_more))

    def may_be_total(self, index: int, start: int) -> bool:
        """Whether it has no number, or the largest of some column."""
        own, row = self._own[:, index], self._rows[index]
        largest = np.array([pc.max(c[start:row]).as_py() for c in self._numbers], float)
        return bool(np.isnan(own).all() or (own > np.nan_to_num(largest)).any())

    def _are_most(self, marked: np.ndarray) -> np.ndarray:
        return marked.sum(0) >= np.maximum(2, (~np.isnan(self._own)).sum(0) / 2)

    def _of(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """For each column and span: the sum, that of the sizes, and how many terms are not 0."""
        first, last, own = (np.searchsorted(self._cuts, at) for at in (starts, stops, self._rows))
        running, has_own = self._running, (first <= own) & (own < last)
        itself = running[..., own + 1] - running[..., own]
        return running[..., last] - running[..., first] - has_own * itself
