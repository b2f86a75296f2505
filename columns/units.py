"""What people write around a number: a currency, a percent sign, or an accountant's brackets.

The readers and serve_text take them off by the same RE2 patterns.
"""

import functools
import re

import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.spelling import ANY_UNIT

PERCENT = "%"
_SAME_UNIT = (
    *("% ％", "$ US$ USD ＄", "€ EUR", "£ GBP ￡", "¥ JPY ￥ 円", "CNY RMB CN¥ 元", "₩ KRW ￦ 원"),
    *("₹ INR Rs. Rs", "R$ BRL", "CAD C$ CA$", "AUD A$ AU$", "NZD NZ$", "HKD HK$", "SGD S$"),
    *("MXN MX$", "TWD NT$", "CHF Fr.", "zł PLN", "Kč CZK", "Ft HUF", "lei RON", "kr kr."),
    *("₽ RUB руб. руб", "₴ UAH грн", "₺ TRY TL", "₪ ILS", "฿ THB", "₫ VND", "₱ PHP", "₦ NGN"),
    *("Rp IDR", "RM MYR"),
)
"""The first sign of each names it."""
_OTHER_CODES = "AED ARS BDT BGN CLP COP DKK EGP ISK KES KZT MAD NOK PEN PKR QAR RSD SAR SEK ZAR"
_UNITS = {sign: signs.split()[0] for signs in _SAME_UNIT for sign in signs.split()}
_UNITS |= {code: code for code in _OTHER_CODES.split()}
_CODES_OF = {r"\$": "[A-Z]{2}D|MXN|ARS|CLP|COP", "¥": "JPY|CNY", "€": "EUR", "£": "GBP"}
_WITH_ITS_CODE = "|".join(rf"{sign}(.*\d.*(?:{codes})\)?)" for sign, codes in _CODES_OF.items())
"""As in $5 CAD."""
_GAP = "[ \u00a0\u202f\u2009]*"


def _signs(unit: str) -> str:
    """The longest first, as RE2 takes the first that matches."""
    signs = [sign for sign, own in _UNITS.items() if unit in (own, ANY_UNIT)] or [unit]
    patterns = [*map(re.escape, sorted(signs, key=len, reverse=True))]
    return "|".join(patterns + [r"[A-Z]{0,2}\p{Sc}"] * (unit == ANY_UNIT))


@functools.cache
def rewrites(unit: str) -> list[tuple[str, str]]:
    """Patterns and their replacements, which leave a bare number of one that is in this unit."""
    in_brackets = r"^\(([\d.,][^()]*)\)$", r"-\1"
    if not unit:
        return [in_brackets]
    sign = f"{_GAP}(?:{_signs(unit)}){_GAP}"
    return [
        (f"^([-+(]?)(?:{_WITH_ITS_CODE})$", r"\1\2\3\4\5"),
        (f"^(?:{sign}[-–]|[-–]{sign})$", "0"),  # as an accounting format shows it
        (rf"^([-+(]?){sign}(.*[\d.,)])$", r"\1\2"),
        (rf"^([-+(]?[\d.,].*?){sign}(\)?)$", r"\1\2"),
        in_brackets,
    ]


def is_sign(text: str) -> bool:
    return pc.match_substring_regex(text, f"^(?:{_signs(ANY_UNIT)})$").as_py()


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    for pattern, replacement in rewrites(unit):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def units_of(numbers: pa.Array) -> pa.Array:
    """For cells that are numbers in any unit: the unit of each, or null."""
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(numbers), *rewrites(ANY_UNIT)[0])
    found = pc.extract_regex(cells, f"(?P<sign>{_signs(ANY_UNIT)})")
    signs = found.flatten()[0].dictionary_encode()
    names = [_UNITS.get(sign, sign) for sign in signs.dictionary.tolist()]
    return pa.array(names, pa.string()).take(signs.indices)
