"""Says why a cell can't be read as its column's type."""

import re
from collections.abc import Callable

import pyarrow as pa

from ..columns import epochs
from ..columns.arrays import as_text
from ..columns.coerce import Cells
from ..columns.logical_types import refusal
from ..columns.python_values import Unfit, type_of
from ..schemas.errors import quoted
from ..schemas.spelling import UNIT_NAMES, Spelling
from ..schemas.value_type import ValueType
from ..sources.common.objects import as_json, cell_getter


def wrong_as_a_whole(cells: Cells, kind: ValueType) -> str | None:
    return refusal(cells.type, kind) if isinstance(cells, pa.Array | pa.ChunkedArray) else None


def wrong_type(cells: Cells, kind: ValueType, spelling: Spelling) -> Callable[[int], str]:
    """From a row to its reason."""
    cell, wanted = cell_getter(cells), kind.with_article()

    def reason(row: int) -> str:
        value = cell(row)
        if isinstance(value, str):
            text = value
        elif isinstance(value, bytes):
            text = as_text(value)
            if kind.base == "string" and not kind.depth:
                fix = "set source.encoding to the file's own, or declare it as bytes"
                return f"{quoted(text)} does not decode as text; {fix}"
        elif value is NotImplemented:
            return "its path leads through a value that is not an object"
        elif name := type_of(value):
            shown = "" if isinstance(value, Unfit) else f", as in {quoted(value)}"
            return f"its type is {name}{shown}, which can't be read as {wanted}"
        else:
            text = as_json(value)
        return f"{quoted(text)} is not {wanted}{_hint(text, kind, spelling)}"

    return reason


def _hint(text: str, kind: ValueType, spelling: Spelling) -> str:
    if kind.depth:
        if "..." in text:
            return "; NumPy cut it short, so write the column again from lists"
        if text.startswith(("[", "(")):
            return ", or has a missing item"
        return '; for a|b, declare it as string, and use the op split: "|"' * (not text.isdecimal())
    if kind.base == "timestamp" and spelling.epoch_unit and re.match(epochs.NUMBER, text):
        return f" in epoch {UNIT_NAMES[spelling.epoch_unit]}; see source.epoch_unit"
    return " with a decimal comma" if spelling.decimal == "," and "." in text else ""
