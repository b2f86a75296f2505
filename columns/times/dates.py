"""Epoch seconds from the usual spellings of a date. What doesn't parse comes out null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.spelling import LATEST_TWO_DIGIT_YEAR, TICKS_PER_SECOND, Spelling
from ..arrays import nullified, to_bool_array
from . import epochs
from .zones import local_changes_of, offsets_at

DAY_FIRST, MONTH_FIRST, AMBIGUOUS = "day", "month", "ambiguous"
DAYS_FROM_MARCH_0000 = 719_468
ISO = (
    r"(?i)^(?:\d{4}-\d\d-\d\d|(?:19|20)\d{6}(?:\.0+$)?)"
    r"(?:[t ]\d\d(?::\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(?:z|utc|gmt)?(?:[-+]\d\d:?(?:\d\d)?)?)?$"
)
"""The spellings, beside epoch times, that serve_text takes."""
ZONED = r"(?i).*(z|utc|gmt|[t ].*[-+].*)"
"""Those among them that say which zone they are in."""

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4] if number == 9 else name)
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +(?:at )?)(?P<hour>\d{1,2})"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR_LAST = rf"^(?P<month>\d{{1,2}})[-/](?P<day>\d{{1,2}})[-/]{_YEAR}"
_SPELLINGS = (
    r"^(?P<year>\d{4})(?:[-/.년年] ?)(?P<month>\d{1,2})(?:[-/.월月] ?)(?P<day>\d{1,2})[.일日]?",
    r"^(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:\.0+$)?",  # a gap makes it a float
    _YEAR_LAST,
    rf"^(?P<day>\d{{1,2}})\. ?(?P<month>\d{{1,2}})\. ?{_YEAR}",
    rf"^{_WEEKDAY}{_DAY}\.?[- /](?P<month>[a-z]{{3,9}})\.?,?[- /]{_YEAR}",
    rf"^{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.?[- ]{_DAY},?[- ]{_YEAR}",
)


def order_evidence(cells: pa.Array) -> dict[str, np.ndarray]:
    """The positions of dates like 31/01/2025, like 01/31/2025, and like 03/04/2025."""
    matched, fields = _extract(pc.utf8_trim_whitespace(cells), _YEAR_LAST)
    dated, first, second = np.flatnonzero(matched), fields["month"], fields["day"]
    return {
        DAY_FIRST: dated[(first > 12) & (first <= 31) & (second <= 12)],
        MONTH_FIRST: dated[(second > 12) & (second <= 31) & (first <= 12)],
        AMBIGUOUS: dated[(first <= 12) & (second <= 12) & (first != second)],
    }


def are_served(text: pa.Array) -> np.ndarray:
    """Which cells of a timestamp column have a form that serve_text takes."""
    return to_bool_array(pc.match_substring_regex(text, f"{epochs.NUMBER}|{ISO}"))


def parse_timestamps(cells: pa.Array, written: Spelling) -> pa.Array:
    """Fractions of a second are dropped."""
    try:
        return from_arrow_times(cells.cast(pa.timestamp("us")), written.timezone)
    except pa.ArrowInvalid:
        pass
    seconds = np.zeros(len(cells), np.int64)
    parsed = np.zeros(len(cells), bool)
    are_epochs = epochs.are_epochs(cells, written.epochs_only)
    pending = np.flatnonzero(to_bool_array(cells.is_valid()) & ~are_epochs)
    lowered = pc.utf8_lower(cells)
    for spelling in _SPELLINGS:
        if not len(pending):
            break
        matched, fields = _extract(lowered.take(pending), spelling + _TIME, written.latest_year)
        may_swap = spelling is _YEAR_LAST
        decided = _order_day_and_month(fields, written.day_first) if may_swap else True
        rows, pending = pending[matched], pending[~matched]
        seconds[rows], valid = _to_seconds(fields, written.timezone)
        parsed[rows] = valid & decided
    of_epochs = epochs.from_text(nullified(cells, ~are_epochs), written.epoch_unit)
    return pc.coalesce(epochs.within_calendar(seconds, parsed), of_epochs)


def from_arrow_times(times: pa.Array, timezone: str | None) -> pa.Array:
    if not pa.types.is_timestamp(times.type):
        times = times.cast(pa.timestamp("ms"))
    values = times.cast(pa.int64()).fill_null(0).to_numpy() // TICKS_PER_SECOND[times.type.unit]
    if timezone and not times.type.tz:
        values = values - offsets_at(values, local_changes_of(timezone))
    return epochs.within_calendar(values, to_bool_array(times.is_valid()))


def _extract(
    cells: pa.Array, pattern: str, latest_year: int = LATEST_TWO_DIGIT_YEAR
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Which cells match, and each group of those as a number, with -1 for an absent group."""
    groups = pc.extract_regex(cells, pattern)
    matched = to_bool_array(groups.is_valid())
    groups = groups.filter(matched)
    words = {"month": _MONTH_NAMES, "half": {"am": 0, "pm": 12}, "sign": {"+": 1, "-": 0}}
    words["utc"] = dict.fromkeys(("z", "utc", "gmt"), 1)
    fields = {}
    for field in groups.type:
        texts = groups.field(field.name).dictionary_encode()
        known = words.get(field.name, {})
        numbers = [int(t) if t.isdecimal() else known.get(t, -1) for t in texts.dictionary.tolist()]
        fields[field.name] = np.array(numbers, np.int64)[texts.indices.to_numpy()]
    short = to_bool_array(pc.equal(pc.binary_length(groups.field("year")), 2))
    in_full = latest_year - (latest_year - fields["year"]) % 100
    fields["year"] = np.where(short, in_full, fields["year"])
    return matched, fields


def _order_day_and_month(fields: dict[str, np.ndarray], day_first: bool | None) -> np.ndarray:
    """Swaps the two where the day is first, and tells which dates are beyond doubt."""
    first, second = fields["month"], fields["day"]
    swap = first > 12 if day_first is None else day_first
    fields["month"], fields["day"] = np.where(swap, second, first), np.where(swap, first, second)
    return (day_first is not None) | (first > 12) | (second > 12) | (first == second)


def _to_seconds(
    fields: dict[str, np.ndarray], timezone: str | None
) -> tuple[np.ndarray, np.ndarray]:
    year, month, day, half = (fields[name] for name in ("year", "month", "day", "half"))
    hour, minute, second, zone_hours, zone_minutes = (
        np.maximum(fields[name], 0)
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first_day, next_first = ((months + n).astype("datetime64[D]").astype(np.int64) for n in (0, 1))
    valid = (year >= 1) & (month >= 1) & (month <= 12)
    valid &= (day >= 1) & (day <= next_first - first_day)
    valid &= np.where(half >= 0, (hour >= 1) & (hour <= 12), hour <= 23)
    valid &= (minute <= 59) & (second <= 60) & (zone_hours <= 23) & (zone_minutes <= 59)
    hour = np.where(half >= 0, hour % 12 + half, hour)
    zone = np.where(fields["sign"] == 0, -1, 1) * (zone_hours * 3600 + zone_minutes * 60)
    shown = (first_day + day - 1) * 86400 + hour * 3600 + minute * 60 + second
    if timezone:
        is_local = (fields["sign"] < 0) & (fields["utc"] < 0)
        zone = np.where(is_local, offsets_at(shown, local_changes_of(timezone)), zone)
    return shown - zone, valid
