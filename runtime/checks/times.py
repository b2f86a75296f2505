"""Stops a run at times that parse, but that their column shows to be misread."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import is_list, leaves, list_parts, parents_of, to_bool_array
from ...columns.coerce import Cells, as_written, coerce, take_cells
from ...columns.times import epochs
from ...schemas.errors import DataError, quoted
from ...schemas.job import ReadSettings
from ...schemas.spelling import TICKS_PER_SECOND, UNIT_NAMES, Spelling
from ...sources.common.bundles import Bundle
from ..batch import Batch
from ..ledger import RowWarning

_SAMPLED_ROWS = 64
_ANOTHER_ZONE = "Etc/GMT+1"
_EARLY_1970, _AROUND_1970 = 10**7, 10**8
_OUR_TIMES = 315_532_800, 4_102_444_800  # 1980 to 2100
_TEN_YEARS = 10 * 365 * 86_400
_TWO_DIGIT_YEAR = r"(?i)^([a-z]+\.?,? )?(\d\d?|[a-z]+)[a-z]*[-/., ]+\w+[-/., ]+\d\d($|[t ,])"
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_HOURS = r"(([01]\d|2[0-3])([0-5]\d){0,2})"
_DATE_FORMS = (
    rf"{_YEAR}{_MONTH}({_DAY}{_HOURS}?)?",
    rf"[0-3]?\d[0-3]\d{_YEAR}",  # the day or the month first
    rf"\d\d{_MONTH}{_DAY}",
    rf"{_YEAR}[0-3]\d\d",  # a day of the year
)
_WEAK_DATE_FORMS = (
    rf"\d\d{_MONTH}{_DAY}{_HOURS}",
    rf"1\d\d{_MONTH}{_DAY}",  # the 1 stands for the century
    rf"([0-3]?\d{_MONTH}|[01]?\d{_DAY})\d\d",
    rf"{_YEAR}[0-5]\d",  # a week
    rf"{_YEAR}{_MONTH}{_DAY}{_HOURS}\d{{3}}",
)
"""One epoch time can have such a form by chance, but not those of several days."""
_SEVERAL_DAYS = 3
_SHORT_DATE = r"^(?P<first>\d\d)[-/.](?:0[1-9]|1[0-2])[-/.](?P<last>\d\d)(?:$|[Tt ,])"
_LEAST_DAYS = 7


def check_times(batch: Batch, bundle: Bundle, settings: ReadSettings) -> Iterator[RowWarning]:
    """Raises DataError. `batch` has the good ones among the bundle's rows."""
    source, spellings = settings.source, bundle.parts[0].spellings or {}
    for name in (name for name, kind in settings.schema.items() if kind.base == "timestamp"):
        spelling, cells = spellings.get(name, Spelling()), bundle.rows.columns[name]
        if not len((times := _Times.of(batch, name, cells, spelling, settings)).rows):
            continue
        if name in settings.zoned:
            _check_zone(times, settings.zoned[name])
        if not source.epoch_unit_of(name):
            _check_digits(times)
            _check_unit(times)
        if source.day_first is None:
            _check_year_is_last(times)
        if source.latest_year is None:
            yield from _future_years(times)


@dataclass(frozen=True)
class _Times:
    """A column's values that are not missing, and the row in the batch of each."""

    batch: Batch
    name: str
    cells: Cells
    spelling: Spelling
    settings: ReadSettings
    seconds: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(
        cls, batch: Batch, name: str, cells: Cells, spelling: Spelling, settings: ReadSettings
    ) -> "_Times":
        values, rows = batch.columns[name], np.arange(len(batch))
        while is_list(values.type):
            offsets, values = list_parts(values)
            rows = rows[parents_of(offsets)]
        rows = rows[to_bool_array(values.is_valid())]
        return cls(batch, name, cells, spelling, settings, values.drop_null().to_numpy(), rows)

    def sampled(self) -> np.ndarray:
        return np.unique(self.rows[:: -(-len(self.rows) // _SAMPLED_ROWS)])

    def cells_of(self, rows: np.ndarray) -> Cells:
        return take_cells(self.cells, self.batch.rows[rows])

    def text_of(self, rows: np.ndarray) -> pa.Array:
        """Of a list, its first item."""
        text = as_written(self.cells_of(rows), self.settings.schema[self.name])
        while is_list(text.type):
            offsets, items = list_parts(text)
            text = items.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))
        return pc.utf8_trim_whitespace(text)

    def error(self, row: int, problem: str) -> DataError:
        cell = quoted(self.text_of(np.array([row]))[0].as_py())
        return DataError(f"{self.batch.place(row)}: column {quoted(self.name)}: {cell} {problem}")


def _check_zone(times: _Times, zone: str) -> None:
    """A time that carries no zone is one that source.timezone would move."""
    rows, kind = np.unique(times.rows), times.settings.schema[times.name]
    moved, _ = coerce(times.cells_of(rows), kind, replace(times.spelling, timezone=_ANOTHER_ZONE))
    if len(values := leaves(moved).drop_null()) == len(times.rows):  # unless out of the calendar
        for row in times.rows[values.to_numpy() != times.seconds][:1]:
            raise times.error(
                row,
                f"has no time zone, and date_part would move it from UTC to {zone}. Set "
                f"source.timezone: {zone} if it is local time there, or else to its zone, or UTC.",
            )


def _check_digits(times: _Times) -> None:
    """Of numbers, only one like 20250131 is read as a date."""
    rows, epochs_only = times.sampled(), times.spelling.epochs_only
    text = times.text_of(rows)
    if not (is_number := epochs.are_epochs(text, True)).any():
        return
    digits = [str(round(Decimal(cell))) for cell in text.filter(is_number).tolist()]
    has_days = len({cell[: 8 if len(cell) > 12 else 6] for cell in digits}) >= _SEVERAL_DAYS
    forms = (*_DATE_FORMS, *_WEAK_DATE_FORMS * has_days)
    matches = (pc.match_substring_regex(digits, f"^{form}$") for form in forms)
    shares = [to_bool_array(own).sum() / len(rows) for own in matches]
    if max(shares) == 1 and epochs.are_epochs(text, epochs_only).any():
        raise times.error(
            rows[0],
            "and the column's other numbers look like the digits of dates. Write them as "
            "2025-01-31 12:30 or, if they are epoch times, set source.epoch_unit.",
        )
    if shares[0] > 0.5 and not epochs_only:
        early = np.unique(times.rows[abs(times.seconds) < _AROUND_1970])
        for row in early[epochs.are_epochs(times.text_of(early), False)][:1]:
            raise times.error(
                row,
                "is among dates like 20250131, but is none from 1900 to 2099. If it stands for no "
                "date, add it to source.missing_values. Otherwise write it as 1899-12-31.",
            )


def _check_year_is_last(times: _Times) -> None:
    """24-01-31 is read with the day first. Then a few days would recur over many years."""
    rows = times.sampled()
    if (fields := pc.extract_regex(times.text_of(rows), _SHORT_DATE)).null_count:
        return
    firsts, lasts = (np.unique(fields.field(n).cast(pa.int8())) for n in ("first", "last"))
    # A 1 is far more often the first of a month than the year 2001.
    may_be_years = firsts[0] > 1 and firsts[-1] <= time.gmtime().tm_year % 100 + 1
    may_be_days = lasts[0] >= 1 and lasts[-1] <= 31
    if may_be_years and may_be_days and len(lasts) >= max(2 * len(firsts), _LEAST_DAYS):
        raise times.error(
            rows[0],
            "and the column's other dates seem to start with their year. Write the year with "
            "four digits or, if it is last, set source.day_first.",
        )


def _check_unit(times: _Times) -> None:
    """A time of ours in a longer unit lands in early 1970. Real times there have neighbours."""
    unit = times.spelling.epoch_unit or "s"
    if (unit_ticks := TICKS_PER_SECOND[unit]) == 1:
        return
    is_early, sizes = np.zeros(len(times.seconds), bool), abs(times.seconds)
    for ratio in (ticks for ticks in TICKS_PER_SECOND.values() if 1 < ticks <= unit_ticks):
        low, high = (moment / ratio for moment in _OUR_TIMES)
        is_early |= (times.seconds >= low) & (times.seconds <= high)
    if is_early.sum() > ((sizes >= _EARLY_1970) & (sizes < 3 * _AROUND_1970)).sum():
        raise times.error(
            times.rows[is_early.argmax()],
            f"would be in early 1970, as the column is in epoch {UNIT_NAMES[unit]}. If it is "
            "in another unit, convert the column to one. Otherwise set source.epoch_unit.",
        )


def _future_years(times: _Times) -> Iterator[RowWarning]:
    """A year of two digits is taken for one up to 2068. Only a near one may be a date to come."""
    if not len(late := np.flatnonzero(times.seconds > (now := time.time()))):
        return
    text = times.text_of(times.rows[late])
    if not len(late := late[to_bool_array(pc.match_substring_regex(text, _TWO_DIGIT_YEAR))]):
        return
    latest = late[times.seconds[late].argmax()]
    year = time.gmtime(times.seconds[latest]).tm_year
    fix = "Set source.latest_year to the latest year that a date can have."
    if times.seconds[latest] > now + _TEN_YEARS:
        raise times.error(times.rows[latest], f"may be in {year - 100} or in {year}. {fix}")
    about = f"with a date in the future in column {quoted(times.name)}, from a two-digit year"
    yield RowWarning(about, len(late), times.batch.place(times.rows[late[0]]), fix)
