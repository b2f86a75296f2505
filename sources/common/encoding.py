"""A text file's encoding: the one that the job sets, or else chardet's guess."""

import codecs
import re
from collections import Counter

import numpy as np

from ...schemas.errors import DataError, quoted

SAMPLE_BYTES = 1 << 16
_HEAD_BYTES = 64
_SHOWN_LETTERS = 8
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
    """From what follows the plain ASCII. Also returns a warning, unless the guess is a UTF."""
    import chardet

    guess = chardet.detect(data, max_bytes=SAMPLE_BYTES, prefer_superset=True, compat_names=False)
    name = guess["encoding"]
    if name is None:
        raise DataError(
            f"{file}: this does not look like text. Set source.format or source.encoding."
        )
    if name.startswith("utf"):
        return name, None
    # A whole word might be a value that the output must not hold.
    counts = Counter(re.sub(r"[\0-\x7f]", "", data[:SAMPLE_BYTES].decode(name, "replace")))
    letters = " ".join(sorted(letter for letter, _ in counts.most_common(_SHOWN_LETTERS)))
    return name, (
        f"{file}: the encoding was guessed as {name}, which gives characters such as "
        f"{quoted(letters)}. If that is wrong, set source.encoding."
    )


def ascii_length(data: bytes, is_start: bool) -> int:
    """How many of the first bytes are plain ASCII. In UTF-16, ASCII letters come with NUL bytes."""
    if is_start and b"\0" in data[:_HEAD_BYTES]:
        return 0
    return len(data) if data.isascii() else int(np.argmax(np.frombuffer(data, np.uint8) > 0x7F))
