"""For `init`: what a column's name suggests. It counts only where the values leave a doubt."""

import re
from typing import Literal

Hint = Literal["id", "postcode", "code", "place", "number", "amount", "time"]
"""An id or a code names things. A place or a number may, or may be an amount."""
NAMING: tuple[Hint, ...] = ("id", "postcode", "code")

_WORDS: dict[Hint, str] = {
    "id": """id uuid guid key pk sku ean gtin upc isbn barcode phone
        (user|item|customer|product|store|order|movie|session|account|row)id
        .*(번호|编号|編號|番号)""",
    "postcode": "zip zipcode postcode postalcode plz fips",
    "code": """code category categorie p?class classe type kind status genre segment tract cluster
        history token tag codigo código .*(코드|代码|コード)""",
    "place": """area zone region district ward group store shop branch site station channel
        department dept""",
    "number": "number num no nr index nummer numero número",
    "amount": """amount count n total sum mean avg delay duration gap length width height distance
        price cost fee sale revenue income salary quantity quantitie qty rating reading score point
        rank second minute hour day week month year age size value weight volume population room
        line mile km kg sqft rate""",
    "time": "time date datetime timestamp ts at epoch created updated modified start end when",
}
_PATTERNS = {hint: re.compile(f"({'|'.join(words.split())})s?") for hint, words in _WORDS.items()}
_LINKS = ("of", "per", "in", "since")


def hint_in(name: str) -> Hint | None:
    """By its main word: the last, as in price_class, or else the first, as in id_store."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", re.sub(r"(zip|post|postal)\W?_?code", "zip", spaced))
    if link := next((n for n, word in enumerate(words) if n and word in _LINKS), 0):
        return "amount" if words[link] != "in" else hint_in(" ".join(words[:link]))
    for word in words[-1:] + words[:1]:
        for hint, pattern in _PATTERNS.items():
            if pattern.fullmatch(word):
                return hint
    return None
