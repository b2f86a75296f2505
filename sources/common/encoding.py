"""A text file's encoding: the one that the job sets, or else chardet's guess."""

import codecs
import re
from collections import Counter

import numpy as np

from ...schemas.errors import DataError, quoted

SAMPLE_BYTES = 1 << 16
_HEAD_BYTES = 64
# Given every encoding that it knows, chardet misreads short Windows-1252 files.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1252", "cp949", "gb18030", "cp932", "cp1251"),
)
_MARKED = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")


def exact_codec(name: str, head: bytes) -> tuple[str, int]:
    """The codec for what follows a byte order mark, and the mark's length."""
    name = codecs.lookup(name).name.removesuffix("-sig")
    for marked in _MARKED if name.startswith("utf") else ():
        if head.startswith(mark := "\ufeff".encode(marked)):
            return marked, len(mark)
    if name in ("utf-16", "utf-32"):  # the high byte of a digit or a delimiter is NUL
        name += "-be" if head[0:2000:2].count(0) > head[1:2000:2].count(0) else "-le"
    return name, 0


def guess_encoding(data: bytes, file: str) -> tuple[str, str | None]:
    """For text that is not plain ASCII. Also returns a warning, unless the guess is a UTF."""
    import chardet

    sample = _sample(data)
    name = chardet.detect(sample, include_encodings=_CANDIDATES, compat_names=False)["encoding"]
    if name is None:
        raise DataError(
            f"{file}: this does not look like text. Set source.format or source.encoding."
        )
    if name.startswith("utf"):
        return re.sub("16-[bl]e", "16", name), None  # on digits, it often has the order wrong
    words = re.findall(r"[A-Za-z\x80-\U0010ffff]+", sample.decode(name, "replace"))
    counts = Counter(word for word in words if not word.isascii())
    word = max(counts, key=lambda word: (counts[word], len(word)), default="")
    return name, (
        f"{file}: the encoding was guessed as {name}, which gives the word {quoted(word, 40)}. "
        "If that is wrong, set source.encoding."
    )


def is_plain_ascii(data: bytes, is_start: bool) -> bool:
    """In UTF-16, ASCII letters come with NUL bytes."""
    return data.isascii() and not (is_start and b"\0" in data[:_HEAD_BYTES])


def sample_start(first: int) -> int:
    """`first` is the position of the first byte that is not ASCII."""
    return max(first - _HEAD_BYTES, 0)


def _sample(data: bytes) -> bytes:
    """The distinct cells that are not ASCII. Digits and repeats would mislead chardet's models."""
    if b"\0" in data[:_HEAD_BYTES]:
        return data[:SAMPLE_BYTES]
    first = int(np.argmax(np.frombuffer(data, np.uint8) > 0x7F))
    end = first + SAMPLE_BYTES
    if end < len(data):  # not in the middle of a character
        end = max(data.rfind(mark, first, end) + 1 for mark in b"\n\r ,") or end
    cells = re.split(rb"[\x00-\x1f!-/:-?]", data[sample_start(first) : end])
    # A line break first, so that a cell that starts with BM or MZ is not taken for a binary file.
    return b"\n" * bool(first) + b"\n".join(dict.fromkeys(c for c in cells if not c.isascii()))
