"""How a column's cells are written. The readers, the graph and serve_text all go by it."""

from dataclasses import dataclass
from typing import Literal

EpochUnit = Literal["s", "ms", "us", "ns"]
TICKS_PER_SECOND: dict[EpochUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
SPREADSHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
    *("#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#GETTING_DATA", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#N/B"),
    *("#¡DIV/0!", "#¡VALOR!", "#¡REF!", "#¿NOMBRE?", "#¡NUM!", "#VALOR!", "#VALORE!", "#NOME?"),
    *("#RIF!", "#NÚM!", "#DEEL/0!", "#WAARDE!", "#Н/Д", "#ДЕЛ/0!", "#ЗНАЧ!", "Err:502", "Err:503"),
)
"""As Excel, Sheets and LibreOffice write them, in several languages."""
MISSING_WORDS = (
    *("", "NA", "na", "N/A", "n/a", "<NA>", "?", "\\N"),
    *("null", "NULL", "Null", "None", "none", "NaN", "nan", "NAN", "NaT"),
    *SPREADSHEET_ERRORS,
)
"""Cells that are missing in a column that is not text."""
ANY_UNIT = "any"
LATEST_TWO_DIGIT_YEAR = 2068
"""As in C's and Python's strptime."""


@dataclass(frozen=True)
class Spelling:
    decimal: str = "."
    day_first: bool | None = None
    missing_values: tuple[str, ...] = ()
    trim: bool = False
    """Whether text loses the spaces at its ends."""
    epoch_unit: EpochUnit | None = None
    """None if the column had no epoch times. One is then in seconds, or from 12 digits on in ms."""
    epochs_only: bool = False
    """Whether 20250131 and 45000 are epoch times too, and not a date and a spreadsheet's day."""
    latest_year: int = LATEST_TWO_DIGIT_YEAR
    """The last of the hundred years that a year of two digits can stand for."""
    timezone: str | None = None
    """Of times that carry none. None is UTC."""
    needs_list: bool = False
    """Whether a missing list rejects its row, as a label's does. Otherwise it is an empty one."""
    verbatim: tuple[Literal["numbers", "times"], ...] = ()
    """The typed values that a text column of format 1 or 2 holds as their source wrote them."""
    unit: str = ""
    """The currency or the percent sign that a number may have. Until a fit has it, ANY_UNIT."""
