"""Detects a text file's encoding."""

import codecs
import re

from ....schemas.errors import DataError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
SAMPLE_BYTES = 1 << 16


def from_start(head: bytes, declared: str | None) -> tuple[str | None, int]:
    """The encoding if the settings or the first bytes tell it, and the length of a BOM."""
    declared = codecs.lookup(declared).name.removesuffix("-sig") if declared else None
    for mark, name in _MARKS:
        if head.startswith(mark) and (declared is None or declared.startswith("utf")):
            return name, len(mark)
    if declared is not None:
        return f"{declared}-le" if declared in ("utf-16", "utf-32") else declared, 0
    even, odd = head[0:2000:2].count(0), head[1:2000:2].count(0)
    if max(even, odd) > min(len(head), 2000) / 8 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be", 0
    return None, 0


def from_sample(sample: bytes, name: str) -> str:
    """The encoding of text that is not all ASCII. The sample may end in mid-character."""
    text = _decoded(sample, "utf-8")
    broken = text.count("\ufffd") - sample.count("\ufffd".encode())
    if broken <= len(re.findall("[^\x00-\x7f\ufffd]", text)) and (broken or not text.isascii()):
        return "utf-8"  # a few damaged bytes cost their rows, not the file
    korean = _decoded(sample, "cp949")
    letters = re.findall("[^\x00-\x7f]", korean)
    # CP949's extension overlaps accented Latin text, so only its common syllables count.
    common = [c for c in letters if "가" <= c <= "힣" and min(c.encode("cp949")) >= 0xA1]
    if (
        "\ufffd" not in korean
        and len(common) > 0.7 * len(letters)
        and re.search("[가-힣]{2}", korean)
    ):
        return "cp949"
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if "\ufffd" not in _decoded(sample, "cp1252") and sum(n for n in runs if n > 2) < sum(runs) / 4:
        return "cp1252"
    raise DataError(
        f"{name}: the text is not UTF-8, UTF-16, Windows-1252 or CP949. "
        "Set source.encoding, to shift_jis, gbk or cp1251 for example; or source.format, if it "
        "is not text."
    )


def _decoded(sample: bytes, encoding: str) -> str:
    return codecs.getincrementaldecoder(encoding)("replace").decode(sample)
