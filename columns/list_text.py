"""Lists that are written in one cell, as JSON, Python, NumPy and so pandas write them."""

import ast
import json
import re
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import to_bool_array

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_USUAL_FORMS = (
    (rf"^\[{_NUMBER}(, ?{_NUMBER})*\]$", 1, ", ?"),
    (r"^\['[^'\\]*'(, '[^'\\]*')*\]$", 2, "', '"),
    (r'^\["[^"\\]*"(, "[^"\\]*")*\]$', 2, '", "'),
    (r'^\["[^"\\]*"(,"[^"\\]*")*\]$', 2, '","'),
)
"""A whole cell, how many characters stand around its items, and what stands between them."""
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<call>array\(|np\.\w+\(|Decimal\(|Timestamp\()
    | (?P<dtype>,\s*dtype=[^()]+)
    | (?P<open>[\[(]) | (?P<close>[\])]) | (?P<comma>,)
    | (?P<text>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
    | (?P<word>(?:{_NUMBER}|(?:np\.)?(?:True|False)_?|true|false|-?inf|-?Infinity)(?![^\s,\])]))
    | (?P<missing>(?:None|null|NULL|nan|NaN|<NA>)(?![^\s,\])]))
    )""",
    re.VERBOSE | re.DOTALL,
)
_MOST_OPEN = 8


def parse_list(cell: str) -> list[Any]:
    """Its items as text or None, in lists. Raises ValueError for anything else.

    Python's own parser won't do: it joins NumPy's ['a' 'b'] into one item.
    """
    cell, position = cell.strip(), 0
    lists: list[list[Any]] = [[]]
    openers: list[str] = []
    previous = None
    while token := _TOKEN.match(cell, position):
        kind, position = str(token.lastgroup), token.end()
        follows_item = previous in ("text", "word", "missing", "close")
        if kind in ("comma", "dtype"):
            is_in_place = follows_item and bool(openers)
        elif kind == "close":
            is_in_place = bool(openers) and (openers[-1] == "[") == (token[kind] == "]")
        else:
            is_in_place = not follows_item or token.start(kind) > token.start()
        if not is_in_place or len(openers) > _MOST_OPEN:
            raise ValueError(cell)
        if kind in ("open", "call"):
            openers.append(token[kind])
            lists.append([])
        elif kind == "close":
            items = lists.pop()
            lists[-1] += [items] if openers.pop() in "[(" else items
        elif kind not in ("comma", "dtype"):
            lists[-1].append(_item(kind, token[kind]))
        previous = kind
    if position < len(cell) or openers or [type(item) for item in lists[0]] != [list]:
        raise ValueError(cell)
    return lists[0][0]


def _item(kind: str, token: str) -> str | None:
    if kind != "text":
        return token.removeprefix("np.").rstrip("_") if kind == "word" else None
    if "\\" not in token:
        return token[1:-1]
    try:
        return json.loads(token, strict=False)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(token)
    except SyntaxError:
        raise ValueError(token) from None


def split_usual_lists(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The flat lists that need no Python, and their rows."""
    rows = [np.flatnonzero(to_bool_array(pc.fill_null(pc.equal(text, "[]"), True)))]
    lists = [pa.nulls(len(rows[0]), pa.list_(text.type))]
    is_left = np.ones(len(text), bool)
    for pattern, margin, separator in _USUAL_FORMS:
        is_left[rows[-1]] = False
        matches = to_bool_array(pc.match_substring_regex(text.filter(is_left), pattern))
        rows.append(np.flatnonzero(is_left)[matches])
        inner = pc.binary_slice(text.take(rows[-1]), margin, -margin)
        lists.append(pc.split_pattern_regex(inner, separator))
    return pa.concat_arrays(lists), np.concatenate(rows)
