"""The rules for TensorFlow's ops on strings."""

import functools
from collections.abc import Callable

import numpy as np

from ..builder import INT32, INT64, STRING, NoRule, Tensor, concat, constant, filled, op
from ..lists import Lists, as_sparse, owners_of, ranges, running, sizes_of, upto
from ..nodes import Node
from ..rules import RULES, fixed, require_default, rule
from ..workarounds import maximum, where
from .characters import Text, bytes_of, joined, matches
from .farmhash import fingerprint
from .letter_case import recased
from .replacing import replaced, split

_SPACE = r"[\t-\r ]"
_FLOAT = r"[-+]?((\d{1,99}(\.\d{0,99})?|\.\d{1,99})([eE][-+]?0*\d\d?)?|(?i:inf|infinity|nan))"
"""Within the range of a float64."""


def _each(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """For a function of a vector."""
    return function(x.flat()).reshaped(x.shape())


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise NoRule(f"the text {value!r}, which is not UTF-8") from None


@rule("Fingerprint")
def _fingerprint(node: Node, x: Tensor) -> Tensor:
    return _each(fingerprint, x)


@rule("AsString")
def _as_string(node: Node, x: Tensor) -> Tensor:
    require_default(node, width=-1)
    if x.dtype.kind == "f":
        raise NoRule("floats as text")
    return where(x, constant("true"), "false") if x.dtype == bool else x.to(STRING)


def _parsed(node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    """Cast would read "12abc" as 12, and fail the whole batch on "abc" or "1e999"."""
    dtype = np.dtype(node["out_type"].as_numpy_dtype)
    pattern = _FLOAT if dtype.kind == "f" else _ints_up_to(np.iinfo(dtype).max)
    is_number = matches(x, f"{_SPACE}*({pattern}){_SPACE}*")
    return where(is_number, x, "0").to(dtype), is_number


def _ints_up_to(most: int) -> str:
    digits = str(most)
    places = [(place, int(digit)) for place, digit in enumerate(digits) if digit != "0"]
    lower = (rf"{digits[:n]}[0-{digit - 1}]\d{{0,{len(digits) - n - 1}}}" for n, digit in places)
    return rf"[-+]?0*(\d{{1,{len(digits) - 1}}}|{'|'.join(lower)}|{most})|-0*{most + 1}"


RULES["StringToNumber"] = lambda node, x: _parsed(node, x)[0]
RULES["StringToNumber succeeds"] = lambda node, x: _parsed(node, x)[1]


@rule("StringJoin")
def _join(node: Node, *parts: Tensor) -> Tensor:
    separator = node["separator"]
    return functools.reduce(lambda a, b: (a + separator if separator else a) + b, parts)


@rule("ReduceJoin")
def _reduce_join(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    if np.ravel(fixed(axes)).tolist() not in ([-1], [(node.inputs[0].rank or 0) - 1]):
        raise NoRule("tf.strings.reduce_join along any axis but the last")
    width, outer = x.dim(-1), x.shape()[:-1]
    pieces = where(upto(width) > 0, constant(node["separator"]), "") + x
    splits = upto(op("ReduceProd", concat([1], outer), keepdims=0) + 1) * width
    result = joined(Lists(pieces.flat(), splits)).reshaped(outer)
    return result.column() if node["keep_dims"] else result


@rule("StringLength")
def _length(node: Node, x: Tensor) -> Tensor:
    pieces = bytes_of if node["unit"] == b"BYTE" else Text.of
    return _each(lambda cells: (sizes_of(pieces(cells).splits) - 1).to(INT32), x)


@rule("StringLower", "StringUpper")
def _recase(node: Node, x: Tensor) -> Tensor:
    name = node.op.removeprefix("String").lower()
    return _each(lambda cells: recased(cells, name, node["encoding"].decode()), x)


@rule("StaticRegexFullMatch")
def _full_match(node: Node, x: Tensor) -> Tensor:
    return matches(x, _text(node["pattern"]))


@rule("StaticRegexReplace")
def _replace(node: Node, x: Tensor) -> Tensor:
    require_default(node, replace_global=True)
    pattern, rewrite = _text(node["pattern"]), _text(node["rewrite"])
    try:
        return _each(lambda cells: replaced(cells, pattern, rewrite), x)
    except NoRule as lacked:
        raise NoRule(f"a replacement of the pattern {pattern}, as it has {lacked}") from None


@rule("StringStrip")
def _strip(node: Node, x: Tensor) -> Tensor:
    return _each(lambda cells: replaced(cells, f"^{_SPACE}+|{_SPACE}+$", ""), x)


@rule("Substr succeeds")
def _can_be_cut(node: Node, x: Tensor, start: Tensor, length: Tensor) -> Tensor:
    """A cut through a character would give what is not text."""
    unit, first, size = r"\C" if node["unit"] == b"BYTE" else ".", fixed(start), fixed(length)
    if not (isinstance(first, int) and isinstance(size, int)) or abs(first) + size > 1000:
        raise NoRule("tf.strings.substr at several positions, or beyond 1,000")
    if first < 0:
        end = max(-first - size, 0) if size >= 0 else 0
        return matches(x, f"(?s).*{unit}{{{-first}}}") & matches(x, f"(?s).*{unit}{{{end}}}")
    end = first + size if size >= 0 else first
    has_end = matches(x, f"(?s){unit}{{0,{end}}}|{unit}{{{end}}}.*")
    return matches(x, f"(?s){unit}{{{first}}}.*") & has_end


@rule("Substr")
def _substring(node: Node, x: Tensor, start: Tensor, length: Tensor) -> Tensor:
    def cut(cells: Tensor) -> Tensor:
        letters, splits = text = Text.of(cells)
        sizes = text.byte_sizes() if node["unit"] == b"BYTE" else filled(letters.shape(), 1)
        offsets, origins = running(sizes), splits[1:] - 1 if fixed(start) < 0 else splits[:-1]
        places = offsets[:-1] - offsets[origins][owners_of(splits)] - fixed(start)
        is_within = (places >= 0) & ((places < fixed(length)) | (fixed(length) < 0))
        return joined(Lists(*text).keeping(is_within))

    return _each(cut, x)


@rule("StringSplitV2", "StringSplit")
def _split(node: Node, x: Tensor, separator: Tensor) -> list[Tensor]:
    require_default(node, maxsplit=-1)
    text, drops_empty = _text(fixed(separator)), node.attrs.get("skip_empty", False)
    pattern = "".join(rf"\x{{{ord(letter):x}}}" for letter in text)
    if node.op == "StringSplit":  # at any one of these bytes
        if not (text and text.isascii()):
            raise NoRule("tf.compat.v1.string_split into bytes")
        pattern = f"[{pattern}]"
    pieces, drops_empty = split(x, pattern or f"{_SPACE}+"), drops_empty or not text
    if drops_empty:
        pieces = pieces.keeping(~pieces.items.equals(""))
    elif node.op == "StringSplit":
        pieces = pieces.keeping(~x.equals("")[owners_of(pieces.splits)])
    return as_sparse(pieces.items, [pieces.splits])


@rule("StringNGrams")
def _ngrams(node: Node, words: Tensor, splits: Tensor) -> list[Tensor]:
    require_default(node, pad_width=0, preserve_short_sequences=False)
    widths, splits = node["ngram_widths"], splits.to(INT64)
    sizes = maximum(sizes_of(splits).column() - widths + 1, 0)
    at, groups = ranges(filled(sizes.shape(), splits[:-1].column()).flat(), sizes.flat())
    width, grams = constant(widths)[owners_of(groups) % len(widths)], words[at]
    for step in range(1, max(widths)):
        longer = grams + node["separator"] + words[where(width > step, at + step, at)]
        grams = where(width > step, longer, grams)
    return [grams, groups[:: len(widths)].to(node["dtypes"][1])]
