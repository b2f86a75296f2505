"""Rows that read without an error, but may not mean what they seem to."""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.conditions import Condition
from ...schemas.errors import DataError, argument, quoted, warn
from ...schemas.job import ReadSettings
from ...sources.base import RowWarning
from ...sources.common.bundles import Bundle
from ...sources.registry import formats
from ..batch import Batch
from ..ledger import Ledger

_TOTAL = re.compile(
    r"""(?i)(^|[,;|\t])[ "']*((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|suma|итого|"""
    r"""всего|합계|총계|合計|合计|总计):?[ "']*([,;|\t]|$)"""
)
_BETWEEN_VALUES = re.compile(r"(?i)\s*[,;|&]\s*|\s+(?:and|or)\s+")
_NO_WHERE = 'source={"where": None}'
_ROWS_ABOVE = 200
_LEAST_LINES_ABOVE = 3
_LEAST_ROWS_TO_ADD = 4


def row_warnings(batch: Batch, bundle: Bundle, settings: ReadSettings) -> Iterator[RowWarning]:
    """`batch` has the good ones among the bundle's rows."""
    yield from bundle.rows.row_warnings
    if not len(batch):
        return
    is_table = formats()[bundle.parts[0].file.format].has_text_numbers
    if is_table and any(part.is_last for part in bundle.parts):
        about = "at the end of a file, with the look of a total"
        fix = "A total is read as data: remove it, or drop it with source.where."
        yield from (
            RowWarning(about, 1, batch.place(n), fix) for n in _totals(batch, bundle, settings)
        )


def _pieces(conditions: Iterable[Condition]) -> Iterator[tuple[str, str, list[str]]]:
    """Each unquoted text that may be meant as several: its column, itself, and those."""
    for name, value in (pair for condition in conditions for pair in condition.unquoted):
        pieces = _BETWEEN_VALUES.split(value) if _BETWEEN_VALUES.search(value) else value.split()
        if len(pieces) > 1:
            yield name, value, pieces


def where_values(conditions: Iterable[Condition], batch: Batch) -> set[tuple[str, str]]:
    """For `check_where_values`."""
    found = set()
    for name, value, pieces in _pieces(conditions):
        if (column := batch.columns.get(name)) is not None:
            texts = pa.array([value, *pieces])
            cells = column.filter(pc.is_in(column, texts.cast(column.type))).unique()
            found |= {(name, text) for text in cells.cast(texts.type).tolist()}
    return found


def check_where_values(conditions: Iterable[Condition], ledger: Ledger) -> None:
    """`city != Seoul, Busan` names one city. It was meant as two if the data has those instead."""
    for name, value, pieces in _pieces(conditions):
        has_pieces = [(name, piece) in ledger.where_values for piece in pieces]
        is_several = sum(has_pieces) >= (2 if _BETWEEN_VALUES.search(value) else len(pieces))
        if is_several and (name, value) not in ledger.where_values:
            raise DataError(
                f"source.where takes {quoted(value)} for one value. Column {quoted(name)} never "
                f"has it, but has {quoted(pieces[has_pieces.index(True)])}. For several values, "
                "write `in [a, b]` or `not in [a, b]`. For one, put it in quotes."
            )


def warn_of_absent_columns(where: Iterable[Condition], present: Collection[str]) -> None:
    """For new data. `present` also has the columns that it is expected to lack."""
    for name in sorted({name for condition in where for name in condition.columns} - {*present}):
        warn(
            f"The new data starts without the column {quoted(name)}, so source.where drops no row "
            f"for its value. Add the column, or give {argument('--source where=null', _NO_WHERE)}."
        )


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
