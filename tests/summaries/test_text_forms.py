"""The forms of a token count as one, against unicodedata on each token."""

import random
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from skewless.columns import text_forms
from skewless.summaries.summary import Observed
from skewless.summaries.tokens import TokenCounts

LETTERS = ["a", "e", "\xe9", "\u0301", "\u0323", "\ud55c", "\u1112", "\u1161", "\u212b", "\ufb01"]


def texts(count, letters):
    rng = random.Random(0)
    return ["".join(rng.choices(letters, k=rng.randrange(5))) for _ in range(count)]


def plain(text):
    spaced = text.replace("\ufeff", "").replace("\xa0", " ")
    return unicodedata.normalize("NFC", spaced.strip(" "))


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_an_array_is_normalized_as_each_of_its_texts(form):
    given = texts(2000, [*LETTERS, "\n", "\0"])
    tokens = pa.array(["cut off", *given, None, b"\xff\xc3"], pa.large_binary())[1:]
    expected = [unicodedata.normalize(form, text).encode() for text in given]
    assert text_forms.normalized(tokens, form).tolist() == [*expected, None, b"\xff\xc3"]


def test_the_vietnamese_form_is_that_of_windows():
    written = [
        cell.decode("cp1258") for cell in (b"Ha\xcc N\xf4\xf2i", b"\xd0\xe3\xf2ng S\xf5\xecn")
    ]
    tokens = [unicodedata.normalize("NFC", text) for text in (*written, "Z\xfcrich", "a")]
    found = text_forms.vietnamese_forms(pa.array(tokens, pa.large_binary()))
    assert [form.decode() for form in found.tolist()] == written


@pytest.mark.parametrize(("memory_bytes", "shares"), [(1 << 20, 1), (2000, 1), (2000, 3)])
def test_counts_add_up_before_any_token_is_cut(memory_bytes, shares):
    def empty():
        return TokenCounts(60, 8, memory_bytes, joins_forms=True)

    given, total = texts(4000, [*LETTERS, "\xa0", "\ufeff"]), empty()
    for start in range(0, len(given), 1000):
        batch = Counter(given[start : start + 1000])
        part = empty()
        part.observe(Observed(pa.array(batch, pa.large_binary()), np.array([*batch.values()])))
        total.merge(part)
    if shares > 1:
        totals = [empty() for _ in range(shares)]
        for share, part in total.divided(shares):
            totals[share].merge(part)
        total = empty()
        for own in totals:
            total.merge(own.pruned())
    (kept, distinct), expected = total.most_frequent(), Counter(map(plain, given))
    assert distinct == len(expected)
    assert kept.counts.tolist() == [count for _, count in expected.most_common(60)]
    assert kept.counts.tolist() == [expected[plain(t.decode())] for t in kept.tokens.tolist()]
    mixed = {t for t in given if not any(unicodedata.is_normalized(f, t) for f in ("NFC", "NFD"))}
    assert {token.decode() for token in total.mixed_forms.tolist()} == mixed
