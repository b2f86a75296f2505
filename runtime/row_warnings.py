"""Rows that read without an error, but may not mean what they seem to."""

import re
import time
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns.arrays import to_bool_array
from ..columns.coerce import as_written
from ..schemas.conditions import Condition
from ..schemas.errors import argument, quoted, warn
from ..schemas.job import ReadSettings
from ..sources.base import Rows, RowWarning
from ..sources.common.bundles import Bundle
from ..sources.registry import formats
from .batch import Batch

_TOTAL = re.compile(
    r"""(?i)(^|[,;|\t])[ "']*((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|suma|итого|"""
    r"""всего|합계|총계|合計|合计|总计):?[ "']*([,;|\t]|$)"""
)
_BETWEEN_VALUES = re.compile(r"(?i)\s*[,;|&]\s*|\s+(?:and|or)\s+")
_NO_WHERE = 'source={"where": None}'
_ROWS_ABOVE = 200
_LEAST_LINES_ABOVE = 3
_LEAST_ROWS_TO_ADD = 4
_TWO_DIGIT_YEAR = r"(?i)^\s*([a-z]+\.?,? )?(\d\d?|[a-z]+)[a-z]*[-/., ]+\w+[-/., ]+\d\d($|[t ,])"


def row_warnings(batch: Batch, bundle: Bundle, settings: ReadSettings) -> Iterator[RowWarning]:
    """`batch` has the good ones among the bundle's rows."""
    yield from bundle.rows.row_warnings
    if not len(batch):
        return
    if settings.source.latest_year is None:
        yield from _future_years(batch, bundle.rows, settings)
    is_table = formats()[bundle.parts[0].file.format].has_text_numbers
    if is_table and any(part.is_last for part in bundle.parts):
        about = "at the end of a file, with the look of a total"
        fix = "A total is read as data: remove it, or drop it with source.where."
        yield from (
            RowWarning(about, 1, batch.place(n), fix) for n in _totals(batch, bundle, settings)
        )


def where_warnings(conditions: Iterable[Condition], batch: Batch) -> Iterator[RowWarning]:
    """`city != Seoul, Busan` names one city. It was meant as two if the data has both instead."""
    for name, value in (pair for condition in conditions for pair in condition.unquoted):
        pieces = _BETWEEN_VALUES.split(value) if _BETWEEN_VALUES.search(value) else value.split()
        if len(pieces) < 2 or (column := batch.columns.get(name)) is None:
            continue
        texts = pa.array([value, *pieces]).cast(column.type)
        rows = np.flatnonzero(to_bool_array(pc.is_in(column, texts)))
        has_whole, *has_pieces = to_bool_array(pc.is_in(texts, column.take(rows)))
        if all(has_pieces) and not has_whole:
            about = f"with a part of {quoted(value)}, which source.where takes for one value"
            fix = "For several, write `in [a, b]` or `not in [a, b]`. For one, use quotes."
            yield RowWarning(about, len(rows), batch.place(int(rows[0])), fix)


def warn_of_absent_columns(where: Iterable[Condition], present: Collection[str]) -> None:
    """For new data. `present` also has the columns that it is expected to lack."""
    for name in sorted({name for condition in where for name in condition.columns} - {*present}):
        warn(
            f"The new data starts without the column {quoted(name)}, so source.where drops no row "
            f"for its value. Add the column, or give {argument('--source where=null', _NO_WHERE)}."
        )


def _future_years(batch: Batch, rows: Rows, settings: ReadSettings) -> Iterator[RowWarning]:
    """A year of two digits is taken for one up to 2068, which suits no date of birth."""
    for name, kind in settings.schema.items():
        if kind.base != "timestamp" or kind.depth:
            continue
        late = np.flatnonzero(to_bool_array(pc.greater(batch.columns[name], int(time.time()))))
        if not len(late):
            continue
        cells = as_written(rows.cells(batch.rows[late])[name], kind)
        short = np.flatnonzero(to_bool_array(pc.match_substring_regex(cells, _TWO_DIGIT_YEAR)))
        if len(short):
            first = int(late[short[0]])
            year = time.gmtime(batch.columns[name][first].as_py()).tm_year
            about = f"with a date in the future in column {quoted(name)}, from a two-digit year"
            fix = (
                f"{quoted(cells[short[0]].as_py())} is read as {year}. Set source.latest_year to "
                "the latest year that a date can have."
            )
            yield RowWarning(about, len(short), batch.place(first), fix)


def _totals(batch: Batch, bundle: Bundle, settings: ReadSettings) -> Iterator[int]:
    """Files' last rows whose numbers are sums; or are large, where no row above is named so."""
    filled = np.flatnonzero(np.diff(bounds := batch.bounds))
    starts, lasts = bounds[filled], bounds[filled + 1] - 1
    has_numbers, has_zero, has_largest = np.zeros((3, len(filled)), bool)
    sums = np.zeros(len(filled), int)
    for name, kind in settings.schema.items():
        if kind.base in ("int", "float") and not kind.depth:
            values = np.array(batch.columns[name].cast(pa.float64(), safe=False))  # NaN for null
            last = values[lasts]
            values[lasts] = np.nan
            has_numbers |= ~np.isnan(last)
            has_zero |= last == 0
            has_largest |= last >= np.fmax(np.fmax.reduceat(values, starts), -np.inf)
            values[np.isnan(values)] = 0
            is_sum = np.isclose(last, np.add.reduceat(values, starts), 1e-6, 0.005)
            sums += is_sum & (np.add.reduceat(values != 0, starts) >= _LEAST_ROWS_TO_ADD)
    are_sums = (sums >= 2) & ~has_zero
    ends_part = batch.rows[lasts] == bundle.bounds[filled + 1] - 1
    for n in np.flatnonzero(ends_part & (are_sums | has_largest | ~has_numbers)).tolist():
        rows = batch.rows[starts[n] : lasts[n] + 1][:-_ROWS_ABOVE:-1]
        line, raw = bundle.rows.origin(int(rows[0]))
        if bundle.parts[filled[n]].is_last and line > _LEAST_LINES_ABOVE:
            above = (_TOTAL.search(bundle.rows.origin(int(row))[1]) for row in rows[1:])
            if are_sums[n] or (_TOTAL.search(raw) and not any(above)):
                yield int(lasts[n])
