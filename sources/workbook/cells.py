"""A sheet's cells as the text that a CSV file of it would have, but with numbers unrounded."""

import datetime
import functools
import re
from typing import Any, NamedTuple

from ...columns.units import PERCENT, is_sign

_DIGITS = 15
"""A spreadsheet keeps no more."""
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_NOT_SHOWN = re.compile(r"[_*].|\[[^$][^]]*]")
"""In a number format: padding, a colour or a condition."""
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\]]*)[^]]*]')


class _Shown(NamedTuple):
    """What a number format adds to a number."""

    is_percent: bool = False
    sign: str = ""
    least_digits: int = 0


@functools.lru_cache(1024)
def _shown(number_format: str) -> _Shown:
    code = _NOT_SHOWN.sub("", number_format).partition(";")[0]
    if re.fullmatch("0+", code):
        return _Shown(least_digits=len(code))
    if PERCENT in _LITERAL.sub("", code):
        return _Shown(True, PERCENT)
    text = _LITERAL.sub(lambda found: "".join(filter(None, found.groups())), code)
    sign = re.sub(r"[#0?][#0?,.]*|General|[\s()+-]", "", text)
    return _Shown(sign=sign if is_sign(sign) else "")


def is_number(cell: Any) -> bool:
    return type(cell.value) in (int, float, datetime.timedelta)


def text_of(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, _shown(cell.number_format))
    if isinstance(value, datetime.timedelta):
        return _number(value.total_seconds(), _Shown())
    if isinstance(value, datetime.datetime) and value.year < datetime.MAXYEAR:
        value += datetime.timedelta(milliseconds=500)  # a day's fraction is seldom a whole second
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value)


def _number(value: float, shown: _Shown) -> str:
    value *= 100 if shown.is_percent else 1
    if isinstance(value, int):
        text = str(value)
    elif abs(value) >= 10**_DIGITS:  # in the form that tells of lost digits
        text = f"{value:.{_DIGITS - 1}E}"
    else:
        text = f"{value:.{_DIGITS}g}"
    return text.zfill(shown.least_digits) + shown.sign
