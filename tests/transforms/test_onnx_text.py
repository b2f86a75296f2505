"""ONNX has no hash, no lower case and no regex replacement. Ours give TensorFlow's results."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from onnx_support import LETTERS, Both, encoded, texts
from skewless.transforms.onnx.convert import Unconvertible
from skewless.transforms.onnx.session import open_session, run_session


@pytest.mark.parametrize("letters", [LETTERS, "ab01"])
def test_hashes_are_equal_at_every_length(letters):
    rng = np.random.default_rng(0)
    cells = encoded(
        "".join(map(str, rng.choice(np.array([*letters], object), n))) for n in range(300)
    )
    Both(lambda x: tf.strings.to_hash_bucket_fast(x, 2**63 - 1), x=cells).assert_same_in_any_batch()


def test_a_hash_that_only_some_rows_choose_is_whole_for_its_other_uses():
    def function(x, n):
        hashed = tf.strings.to_hash_bucket_fast(x, 1000)
        either = tf.where(n > 0, tf.where(n > 1, hashed, -hashed) + 1, hashed * 2)
        for_each = tf.where(tf.stack([n > 0, n > 1], 1), hashed[:, None], -1)
        return hashed, either, for_each, tf.where(hashed > 500, hashed // n[:1], n)

    Both(function, x=texts(300), n=(np.arange(300) + 2) % 3).assert_same_in_any_batch()


@pytest.mark.parametrize(("tokens", "is_hashed"), [("aba", False), ("abc", True)])
def test_only_unseen_tokens_are_hashed(tokens, is_hashed, tmp_path):
    known = tf.lookup.KeyValueTensorInitializer(["a", "b"], [0, 1], value_dtype=tf.int64)
    table = tf.lookup.StaticVocabularyTable(known, 10)
    pair = Both(lambda x: table.lookup(x), x=encoded(tokens))
    pair.assert_same()
    session = open_session(pair.converted.model.SerializeToString(), profile_in=str(tmp_path))
    run_session(session, pair.arrays)
    assert ("Tokenizer" in Path(session.end_profiling()).read_text()) == is_hashed


def test_every_character_has_tensorflows_case_and_bytes():
    def function(x):
        lower = tf.strings.lower(x, "utf-8")
        return lower, tf.strings.upper(x, "utf-8"), tf.strings.to_hash_bucket_fast(x, 2**62)

    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x110000, 97)]
    rows = (codes[start : start + 15] for start in range(0, len(codes), 15))
    Both(function, x=encoded("".join(map(chr, row)) for row in rows)).assert_same()


def test_a_sigma_is_final_where_tensorflow_says():
    cells = texts(2000, longest=6, letters="ΣΣΣaΩ.'\u0301 1ʰ")
    Both(lambda x: tf.strings.lower(x, "utf-8"), x=cells).assert_same()


REPLACEMENTS = {
    r"^ +| +$": "",
    r"[^\pL\pM\pN_ ]+": " ",
    r"\.0$|(^|[^0-9])0+": r"\1",
    r"(\w)(\w+)?": r"\2-\1\\\0",
    r"(?i)é|(?-i:Z)": "한",
    r"(?m)^|$": "|",
    r"(?s)a.{1,3}?b|\b": "<\\0>",
    r"(?U)(a|b)+c?|[[:digit:]]{2}": "_",
    r"(?P<pair>a|ab){1,2}(c|bc)?": r"\2\1",
    r"[]\\$]|\x{1F600}|\x00|\055|\Q.,": "?",
    r"\Q|\E*": "x",
    r"": "-",
}


def random_pattern(rng, depth=2):
    def part():
        if depth and rng.random() < 0.3:
            return f"({random_pattern(rng, depth - 1)})" + rng.choice(
                ["", "?", "??", "{2}", "{0,2}"]
            )
        if rng.random() < 0.15:
            return rng.choice(["^", "$", r"\b"])
        letter = rng.choice(["a", "b", ".", "[aé]", "[^a]"])
        return letter + rng.choice(["", "", "*", "+", "?", "*?", "+?", "{1,2}", "{2,}"])

    options = (
        "".join(part() for _ in range(rng.integers(1, 4))) for _ in range(rng.integers(1, 3))
    )
    return "|".join(options)


@pytest.mark.parametrize("pattern", REPLACEMENTS)
def test_a_replacement_is_that_of_re2(pattern):
    cells = np.concatenate([texts(400), texts(9, longest=200), texts(200, letters="aabc0. ")])
    pair = Both(lambda x: tf.strings.regex_replace(x, pattern, REPLACEMENTS[pattern]), x=cells)
    pair.assert_same_in_any_batch()


@pytest.mark.parametrize("seed", range(12))
def test_random_patterns_are_replaced_as_by_re2(seed):
    pattern = random_pattern(np.random.default_rng(seed))
    rewrite = r"<\0" + "".join(rf",\{n + 1}" for n in range(min(3, pattern.count("(")))) + ">"
    cells = texts(300, seed, longest=8, letters="aab é\n")
    Both(lambda x: tf.strings.regex_replace(x, pattern, rewrite), x=cells).assert_same()


@pytest.mark.parametrize(
    ("pattern", "reason"), [("(ab)+", r"a group that repeats with \+"), (r"a\B", "inside a char")]
)
def test_a_pattern_that_cannot_be_done_is_refused(pattern, reason):
    with pytest.raises(Unconvertible, match=reason):
        Both(lambda x: tf.strings.regex_replace(x, pattern, ""), x=texts(1))


def test_a_separator_that_overlaps_itself_ends_with_its_cell():
    cells = texts(300, longest=7, letters="::a")
    Both(lambda x: tf.strings.split(x, "::"), x=cells).assert_same_in_any_batch()


def test_one_long_cell_does_not_cost_its_length_for_every_row():
    """With padding, this batch would take 2e9 strings."""

    def function(x):
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(x), r"\W+", " "))
        return words, tf.strings.to_hash_bucket_fast(x, 1000)

    cells = encoded([*["A, b"] * 20_000, "Long, " * 17_000, "c"])
    Both(function, x=cells).assert_same()
