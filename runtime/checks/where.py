"""A `where` that parses, but may not mean what it seems to."""

import re
from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.conditions import Condition
from ...schemas.errors import DataError, argument, quoted, warn
from ..batch import Batch
from ..ledger import Ledger

_BETWEEN_VALUES = re.compile(r"(?i)\s*[,;|&]\s*|\s+(?:and|or)\s+")
_NO_WHERE = 'source={"where": None}'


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
