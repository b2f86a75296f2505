"""Rows of a CSV file that are read as data, and may be none."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from ...columns.arrays import to_bool_array
from ...schemas.value_type import ValueType
from ...sources.base import FEW_SHORT_ROWS, RARE_SHARE, Rows
from ..batch import Batch
from ..ledger import RowWarning

_BARE_DELIMITERS = re.compile(r'[,;|\t" ]+')


def doubtful_rows(
    batch: Batch, rows: Rows, schema: Mapping[str, ValueType]
) -> Iterator[RowWarning]:
    """`batch` has the good ones among `rows`."""
    if rows.abridged is not None:
        short = np.flatnonzero(rows.abridged[batch.rows])
        if len(short) and rows.abridged.sum() <= max(FEW_SHORT_ROWS, RARE_SHARE * rows.count):
            fix = "Its last cells are read as empty. If it is damaged, mend it."
            yield RowWarning(
                "with fewer cells than the header", len(short), batch.place(short[0]), fix
            )
    columns = batch.columns.values()
    if rows.text and len(schema) > 1 and all(column.null_count for column in columns):
        has_value = np.any([to_bool_array(column.is_valid()) for column in columns], 0)
        empty = np.flatnonzero(~has_value)
        if len(empty) and _BARE_DELIMITERS.fullmatch(rows.text(batch.rows[empty[-1]])):
            fix = (
                "As every column is optional, it is read as a row of missing values. To skip a "
                "spreadsheet's empty rows, declare a column without `optional`."
            )
            yield RowWarning("with no value at all", len(empty), batch.place(empty[-1]), fix)
