"""For `init`: the words that a table writes for a missing value."""

import re
from collections.abc import Iterator, Mapping

import pyarrow.compute as pc

from ..columns.coerce import Cells, as_written, coerce
from ..schemas.errors import quoted
from ..schemas.spelling import ANY_UNIT, MISSING_WORDS, SPREADSHEET_ERRORS, Spelling
from ..schemas.value_type import ValueType
from .guess import Guess

_PLACEHOLDER = re.compile(
    r"(?i)[-–—.?]+|n[./ ]?[ad]\.?|nil|null|none|unknown|missing|not available"
)
_FEW_WORDS = 3
_TEXT = ValueType("string")


def placeholders(cells: Cells) -> list[str]:
    """Such as "-" or "unknown", if they are all that keeps a column from being numbers."""
    text = pc.unique(coerce(cells, _TEXT, Spelling(trim=True))[0]).drop_null()
    words = text.filter(pc.invert(pc.match_substring_regex(text, r"\d"))).tolist()
    if len(words) > _FEW_WORDS + 1 or len(text) - len(words) <= _FEW_WORDS:
        return []
    words = [word for word in words if word not in MISSING_WORDS]
    spellings = (Spelling(mark, None, tuple(words), unit=ANY_UNIT) for mark in ".,")
    are_numbers = any(not coerce(text, ValueType("float"), own)[1].any() for own in spellings)
    return words if are_numbers and all(map(_PLACEHOLDER.fullmatch, words)) else []


def missing_words(
    columns: Mapping[str, Cells], guesses: Mapping[str, Guess], listed: tuple[str, ...]
) -> tuple[list[str], dict[str, list[str]]]:
    """Those to add to `missing_values`; and by column, what to check of the others.

    A word that means a missing number in a file means missing text there too, unless it is like
    some column's other values, as NA is among ZA and BW.
    """
    scalars = {name: guess for name, guess in guesses.items() if not guess.kind.depth}
    found = {name: list(_words_in(columns[name], listed)) for name in scalars}
    texts = [name for name, guess in scalars.items() if guess.kind.is_text]
    sure = {word for name in found.keys() - texts for word in found[name]} | {*SPREADSHEET_ERRORS}
    sure -= {word for name in texts for word in found[name] if _is_like_others(word, scalars[name])}
    added = [word for name in texts for word in found[name] if word in sure]
    for name in (
        name for name, guess in scalars.items() if guess.kind.base in ("string", "float", "int")
    ):
        added += [word for word in placeholders(columns[name]) if word not in listed]
    fix = "If it means missing, add it to source.missing_values"
    doubts = {
        name: [
            f"{quoted(word)} is taken for a value. {fix}"
            for word in found[name]
            if word not in sure
        ]
        for name in texts
    }
    return list(dict.fromkeys(added)), doubts


def _words_in(cells: Cells, listed: tuple[str, ...]) -> Iterator[str]:
    """Of those that are missing in a number column, and values in text."""
    found = set(pc.unique(as_written(cells, _TEXT)).tolist())
    return (word for word in MISSING_WORDS if word in found and word not in listed)


def _is_like_others(word: str, guess: Guess) -> bool:
    """Short codes may be any two letters. And a column that has empty cells writes gaps so."""
    if not word.isalpha() or guess.kind.base != "string":
        return False
    others = [value for value in pc.unique(guess.present)[:1000].tolist() if value != word]
    if len(word) == 2:
        alike = [
            v for v in others if 1 < len(v) <= 5 and v.isalpha() and v.isupper() == word.isupper()
        ]
        short = [v for v in alike if v.isupper() or len(v) == 2]
        if len(short) > len(others) / 2:
            return True
    return word.lower() in ("none", "na") and guess.values.null_count > 0
