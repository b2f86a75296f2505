"""The forms of a token: texts that differ only in Unicode form (NFC or NFD), or in no-break spaces.

A token's plain form is in NFC. If it has no-break spaces, they become spaces, and it is trimmed.
ASCII is plain already, and costs one pass over its bytes. Every array here is of large_binary.
"""

import unicodedata
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import binary_array, binary_parts, to_bool_array

NO_BREAK_SPACES = "\u00a0\u2007\u202f"
ZERO_WIDTH_SPACE = "\ufeff"
"""The no-break space that is also a byte order mark. It stands for nothing."""
HAS_NO_BREAK_SPACE = f"(?s).*[{NO_BREAK_SPACES}{ZERO_WIDTH_SPACE}].*"
NO_TOKENS = binary_array(np.zeros(1), b"")  # `pa.array` would import pandas


def is_ascii(tokens: pa.Array) -> bool:
    return binary_parts(tokens)[1].max(initial=0) < 0x80


def not_ascii(tokens: pa.Array) -> np.ndarray:
    """The positions of the tokens that aren't."""
    if is_ascii(tokens):
        return np.empty(0, np.intp)
    return np.flatnonzero(to_bool_array(pc.invert(pc.string_is_ascii(_as_strings(tokens)))))


def normalized(tokens: pa.Array, form: Literal["NFC", "NFD"]) -> pa.Array:
    """Arrow's utf8_normalize never composes, so Python gets all the tokens as one text."""
    if not len(rows := not_ascii(tokens)):
        return tokens
    empty, newline = (pa.scalar(text, tokens.type) for text in (b"", b"\n"))
    offsets, data = binary_parts(pc.binary_join_element_wise(tokens.take(rows), empty, newline))
    text = data.tobytes().decode(errors="surrogateescape")
    if (changed := unicodedata.normalize(form, text)) == text:
        return tokens
    result = np.frombuffer(changed.encode(errors="surrogateescape"), np.uint8)
    # A token may have line breaks of its own, but normalizing keeps their number.
    lasts = np.searchsorted(np.flatnonzero(data == ord("\n")), offsets[1:] - 1)
    ends = np.flatnonzero(result == ord("\n"))[lasts]
    made = binary_array(np.append(0, ends - np.arange(len(ends))), np.delete(result, ends))
    return _replaced(tokens, rows, made)


def with_plain_spaces(tokens: pa.Array, *, trim: bool) -> pa.Array:
    """Only a token with a no-break space changes."""
    rows = not_ascii(tokens)
    text = _as_strings(tokens.take(rows))
    has = to_bool_array(pc.match_substring_regex(text, f"[{NO_BREAK_SPACES}{ZERO_WIDTH_SPACE}]"))
    if not has.any():
        return tokens
    text = pc.replace_substring(text.filter(has), ZERO_WIDTH_SPACE, "")
    text = pc.replace_substring_regex(text, f"[{NO_BREAK_SPACES}]", " ")
    return _replaced(tokens, rows[has], pc.ascii_trim(text, " ") if trim else text)


def plain_forms(tokens: pa.Array) -> pa.Array:
    return normalized(with_plain_spaces(tokens, trim=True), "NFC")


def partition_keys(tokens: pa.Array) -> pa.Array:
    """Equal for the forms of a token, whichever other tokens there are."""
    plain = plain_forms(tokens)
    if not (binary_parts(plain)[1] == ord(" ")).any():
        return plain
    return pc.ascii_trim(_as_strings(plain), " ").view(tokens.type)


def token_positions(texts: pa.Array, tokens: pa.Array) -> np.ndarray:
    """For each text, the first of the tokens that it is a form of, or -1."""
    return _positions(texts, plain_forms(tokens))


def exact_positions(texts: pa.Array, tokens: pa.Array) -> np.ndarray:
    return pc.index_in(texts, tokens).fill_null(-1).to_numpy().astype(np.int64)


def _positions(texts: pa.Array, plain: pa.Array) -> np.ndarray:
    """A no-break space at an end is a space if a token has one there, and otherwise nothing."""
    spaced = with_plain_spaces(texts, trim=False)
    found = exact_positions(normalized(spaced, "NFC"), plain)
    if spaced is not texts and len(rows := np.flatnonzero(found < 0)):
        found[rows] = exact_positions(plain_forms(texts.take(rows)), plain)
    return found


def grouped_forms(texts: pa.Array) -> tuple[pa.Array, np.ndarray] | None:
    """The tokens among distinct texts, and each text's token. None if each is a token by itself.

    A token keeps a form that the texts have: the plain one, or else the first by bytes.
    """
    if (plain := plain_forms(texts)) is texts:
        return None
    groups = _positions(texts, plain)
    firsts, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(firsts) == len(texts):
        return None
    rows = np.flatnonzero(sizes[groups] > 1)
    shared = texts.take(rows)
    ranks = {"is_other": pc.not_equal(shared, plain.take(rows)), "text": shared}
    order = pc.sort_indices(pa.record_batch(ranks), [(name, "ascending") for name in ranks])
    rows = rows[order.to_numpy()]
    with_several, best = np.unique(groups[rows], return_index=True)
    firsts[with_several] = rows[best]
    return texts.take(firsts), groups


def mixed_forms(texts: pa.Array) -> pa.Array:
    """Those that are neither NFC nor NFD. Only the data can tell which of them to expect."""
    texts = texts.take(not_ascii(texts))
    texts = texts.filter(pc.not_equal(texts, normalized(texts, "NFC")))
    return texts.filter(pc.not_equal(texts, normalized(texts, "NFD")))


def vietnamese_forms(tokens: pa.Array) -> pa.Array:
    """The mixed forms that Windows-1258 gives: each vowel composed, and its tone mark apart."""
    text = _as_strings(normalized(tokens.take(not_ascii(tokens)), "NFD"))
    text = text.filter(pc.match_substring_regex(text, "[\u0302\u0306\u031b]"))
    text = pc.replace_substring_regex(text, "(\u0323)([\u0302\u0306])", r"\2\1")
    # Nothing composes across U+034F.
    text = pc.replace_substring_regex(text, "[\u0300\u0301\u0303\u0309\u0323]", "\u034f\\0")
    composed = normalized(text.view(tokens.type), "NFC")
    return mixed_forms(pc.replace_substring(composed, "\u034f", ""))


def _as_strings(tokens: pa.Array) -> pa.Array:
    """Unchecked: RE2 passes over what is not UTF-8, here as in TensorFlow."""
    return tokens.view(pa.large_string())


def _replaced(tokens: pa.Array, rows: np.ndarray, new: pa.Array) -> pa.Array:
    sources = np.arange(len(tokens))
    sources[rows] = len(tokens) + np.arange(len(rows))
    return pa.concat_arrays([tokens, new.view(tokens.type)]).take(sources)
