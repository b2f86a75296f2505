"""What the writing of a batch's numbers tells: their units, and whether they have lost digits."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import binary_parts, is_binary, is_string, to_bool_array
from ...columns.coerce import Cells, as_written, take_cells
from ...columns.logical_types import decoded
from ...columns.numbers import are_rounded_ids
from ...columns.units import PERCENT, units_of
from ...schemas.errors import quoted
from ...schemas.job import ReadSettings
from ...schemas.spelling import ANY_UNIT
from ...schemas.value_type import ValueType
from ...sources.common.bundles import Bundle
from ...sources.registry import formats
from ..batch import Batch
from ..ledger import RowWarning
from .units import FRACTIONS, LARGER, Units

_MAY_MIX = (ANY_UNIT, PERCENT)
"""After a fit, only percents and fractions can."""
_TEXT = ValueType("string")


def note_units(batch: Batch, bundle: Bundle, units: Units) -> None:
    """`batch` has the good ones among the bundle's rows."""
    spellings = bundle.parts[0].spellings or {}
    for name in (n for n in batch.columns if n in spellings and spellings[n].unit in _MAY_MIX):
        values, signed = batch.columns[name], np.empty(0, np.int64)
        if _has_text(cells := bundle.rows.columns[name]):
            rows = np.flatnonzero(to_bool_array(values.is_valid()))
            found = units_of(as_written(take_cells(cells, batch.rows[rows]), _TEXT))
            for unit in found.unique().drop_null().tolist():
                units.note(name, unit, batch.place(rows[pc.index(found, unit).as_py()]))
            signed = rows[to_bool_array(found.is_valid())]
        if len(values) and LARGER not in units.found.get(name, ()):
            sizes = np.abs(values.fill_null(0).to_numpy())
            sizes[signed] = 0
            if size := sizes[row := int(sizes.argmax())]:
                size = np.median(sizes[sizes > 0]) if len(signed) else size
                file = bundle.part_of(batch.rows[row]).file  # a line would take a second parse
                units.note(name, FRACTIONS if size <= 1 else LARGER, file.name)


def _has_text(cells: Cells) -> bool:
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        return any(issubclass(kind, str | bytes) for kind in set(map(type, cells)))
    kind = decoded(cells[:0]).type
    return is_string(kind) or is_binary(kind)


def rounded_ids(batch: Batch, bundle: Bundle, settings: ReadSettings) -> Iterator[RowWarning]:
    """Only a float may be written as 4.00638E+12 with nothing lost."""
    if not formats()[bundle.parts[0].file.format].has_text_numbers:
        return
    for name, kind in settings.schema.items():
        if kind.base not in ("int", "string") or kind.depth:
            continue
        if not _has_text(cells := bundle.rows.columns[name]):
            continue
        text = batch.columns[name]
        if kind.base == "int":
            text = as_written(take_cells(cells, batch.rows), _TEXT)
        has_plus = (binary_parts(text)[1] == ord("+")).any()
        if has_plus and len(rows := np.flatnonzero(are_rounded_ids(text))):
            about = f"in which column {quoted(name)} has lost digits, as 4.00638E+12 has"
            fix = (
                "A spreadsheet rounds long ids so, and they then merge. Export the data again "
                "with that column as text or, if it holds amounts, declare it as float."
            )
            yield RowWarning(about, len(rows), batch.place(rows[0]), fix)
