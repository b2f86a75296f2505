"""A case for every registered op: its input, its chain and its oracle.

Each case fits on TRAIN and is tried on train and on EVAL, which has missing and unseen values.
Its oracle is NumPy, the standard library, Pillow or plain TensorFlow.
"""

import io
import math
import re
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import tensorflow as tf
from PIL import Image

from history_cases import NUMBERS, reduced

NAN, INF = math.nan, math.inf
RNG = np.random.default_rng(0)


def png(height, width):
    Image.fromarray(RNG.integers(0, 256, (height, width, 3), np.uint8)).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


SCHEMA = {
    "x": "optional float",
    "n": "optional int",
    "s": "optional string",
    "text": "optional string",
    "ids": "list of int",
    "amounts": "list of float",
    "visits": "list of list of int",
    "when": "optional timestamp",
    "picture": "image",
}
TRAIN = {
    "x": [1.0, 2.5, None, 4.0, NAN, 8.0, 2.5, INF, 0.0, 16.0],
    "n": [10, 9, 10, None, -3, 9, 100, 10, 2, 7],
    "s": ["b", "a", "b", None, "É", " d\u00a0", "b", "a", "x\ny", "c"],
    "text": [
        "The cat, the DOG",
        "안녕 세상!",
        None,
        "cat",
        "a|b||c",
        "dog dog",
        "",
        "café_1 x",
        "the",
        "...",
    ],
    "ids": [[1, 2, 2], [], [3], [2, 1, 5, 7], [], [2], [9, 9], [1], [3, 2], [4]],
    "amounts": [[0.5, -2.0, 0.5], [], [3.0], [0.0, -0.0], [1e30, 1.0], *[[4.0, 1.5, 9.0]] * 5],
    "visits": [[[1, 2], [], [3]], [], [[5, 5, -1]], *[[[7], [2, 9]]] * 7],
    "when": [
        0,
        951782400,
        951868799,
        None,
        -1,
        1709251199,
        1709251200,
        4102444800,
        -2208988800,
        86399,
    ],
    "picture": [png(4, 6) for _ in range(10)],
}
EVAL = {
    "x": [None, -INF, 100.0, -5.0, 2.5],
    "n": [None, 11, 10, -(2**40), 9],
    "s": [None, "unseen", "b", "ÀB", "x\ny"],
    "text": [None, "unseen cat cat", "세상", "|", "THE"],
    "ids": [[], [8, 1], [2, 2, 2, 2, 2], [77], [1]],
    "amounts": [[], [-1.0], [n / 4 for n in range(11)], [2.0, 2.0], [1e-3, 8.0]],
    "visits": [[], [[], [4]], [[2**40, 1]], [[0]], [[3, 3], [3]]],
    "when": [None, 1735689599, 1735689600, 68256000, 1],
    "picture": [png(4, 6) for _ in range(5)],
}


def missing(value):
    return value in (None, "") or (isinstance(value, float) and not math.isfinite(value))


def present(values):
    return [value for value in values if not missing(value)]


def fingerprint(text, buckets):
    return int(tf.strings.to_hash_bucket_fast(str(text), buckets))


def vocabulary_ids(tokens, top_k=None, oov=1):
    counts = Counter(map(str, tokens))
    order = sorted(counts, key=lambda token: (counts[token], token.encode()), reverse=True)[:top_k]

    def lookup(value):
        if missing(value):
            return len(order)
        return (
            order.index(str(value)) if str(value) in order else len(order) + fingerprint(value, oov)
        )

    return lookup, len(order) + oov


def words(text):
    return re.findall(r"\w+", text or "")


def each(column, function):
    return lambda rows: [function(value) for value in rows[column]]


def filled(column, fill):
    return each(column, lambda value: fill if missing(value) else value)


def vectors(lists, width, value=lambda ids, i: float(i in ids)):
    return [[value(ids, i) for i in range(width)] for ids in lists]


def pixels(rows):
    return np.array([np.asarray(Image.open(io.BytesIO(data))) for data in rows["picture"]], float)


def bucket(value):
    edges = np.sort(X)[[len(X) * k // 3 for k in (1, 2)]]
    return 3 if missing(value) else int(np.searchsorted(edges, value, "right"))


def tfidf(rows):
    documents = [set(map(WORD, words(text))) for text in TRAIN["text"]]
    idf = [math.log(11 / (1 + sum(i in d for d in documents))) + 1 for i in range(WORDS)]
    lists = [list(map(WORD, words(text))) for text in rows["text"]]
    return vectors(lists, WORDS, lambda ids, i: ids.count(i) / max(len(ids), 1) * idf[i])


def crossed(rows):
    keys = [
        "" if missing(s) or missing(n) else f"{len(s.encode())}:{s}:{len(str(n))}:{n}"
        for s, n in zip(rows["s"], rows["n"], strict=True)
    ]
    return [fingerprint(key, 1000) for key in keys]


def date_case(part, of, timezone=None):
    zone = ZoneInfo(timezone) if timezone else UTC
    oracle = each("when", lambda t: 99 if t is None else of(datetime.fromtimestamp(t, zone)))
    options = {"part": part, "timezone": timezone}
    return "when", [{"date_part": options}, {"fill_missing": 99}], oracle


def rank(x):
    """From below and from above, so that equal values get the middle of their ranks."""
    ranks = np.linspace(0, 1, len(X))
    return (np.interp(x, np.sort(X), ranks) - np.interp(-x, np.sort(-X), -ranks[::-1])) / 2


def turn(n):
    return [0, 0] if n is None else [f(2 * math.pi * (n % 24) / 24) for f in (math.sin, math.cos)]


def mean_x(s):
    own = present(x for x, key in zip(TRAIN["x"], TRAIN["s"], strict=True) if key == s)
    return (sum(own) + 3 * X.mean()) / (len(own) + 3)


def ratios(rows):
    pairs = zip(rows["n"], rows["x"], strict=True)
    return [-1 if missing(n) or missing(x) or x == 0 else n / x for n, x in pairs]


def reduce_case(column, how, items=lambda cell: cell, ops=(), fill=-1):
    def oracle(cell):
        value = reduced(items(cell), how, fill)
        return value.encode() if isinstance(value, str) else value

    return column, [*ops, {"reduce": how}, {"fill_missing": fill}], each(column, oracle)


def bigrams(text):
    tokens = words(text)
    return [
        t.encode() for t in tokens + [" ".join(tokens[i : i + 2]) for i in range(len(tokens) - 1)]
    ]


X = np.array(present(TRAIN["x"]))
INTERQUARTILE = np.quantile(X, 0.75) - np.quantile(X, 0.25)
STRING, STRINGS = vocabulary_ids(present(TRAIN["s"]))
NUMBER, _ = vocabulary_ids(present(TRAIN["n"]), top_k=4, oov=5)
LOWERED, _ = vocabulary_ids([s.lower() for s in present(TRAIN["s"])])
WORD, WORDS = vocabulary_ids([word for text in TRAIN["text"] for word in words(text)])
ITEM, ITEMS = vocabulary_ids([item for items in TRAIN["ids"] for item in items])
REBUCKETED, _ = vocabulary_ids(map(bucket, TRAIN["x"]))
FILL = {"fill_missing": "?"}
CASES = {
    "fill_missing": ("x", [{"fill_missing": -1}], filled("x", -1)),
    "fill_missing int": ("n", [{"fill_missing": -1}], filled("n", -1)),
    "impute mean": ("x", [{"impute": "mean"}], filled("x", X.mean())),
    "impute median": ("n", [{"impute": "median"}], filled("n", np.median(present(TRAIN["n"])))),
    "impute most_frequent": ("x", [{"impute": "most_frequent"}], filled("x", 2.5)),
    "impute string": ("s", [{"impute": "most_frequent"}], each("s", lambda s: (s or "b").encode())),
    "clip": (
        "x",
        [{"clip": {"min": 1, "max": 5}}, {"fill_missing": 9}],
        each("x", lambda x: 9 if missing(x) else min(max(x, 1), 5)),
    ),
    "clip quantiles": (
        "x",
        [{"clip": {"quantiles": [0.1, 0.8]}}, {"fill_missing": 99}],
        each("x", lambda x: 99 if missing(x) else np.clip(x, *np.quantile(X, [0.1, 0.8]))),
    ),
    "robust_scale": (
        "x",
        ["robust_scale"],
        each("x", lambda x: 0 if missing(x) else (x - np.median(X)) / INTERQUARTILE),
    ),
    "quantile_scale": (
        "x",
        ["quantile_scale"],
        each("x", lambda x: 0.5 if missing(x) else rank(x)),
    ),
    "cyclic": ("n", [{"cyclic": 24}], each("n", turn)),
    "concat": (
        ["cyclic", "fill_missing int"],
        ["concat"],
        each("n", lambda n: [*turn(n), -1 if n is None else n]),
    ),
    "count": ("s", ["count"], each("s", TRAIN["s"].count)),
    "count list": (
        "ids",
        ["count"],
        each("ids", lambda items: [sum(i.count(item) for i in TRAIN["ids"]) for item in items]),
    ),
    "target_encode": ("s", [{"target_encode": {"target": "x", "smooth": 3}}], each("s", mean_x)),
    "expr": ("n / x", [{"fill_missing": -1}], ratios),
    "lookup": ("names.name", [FILL], each("n", lambda n: {9: b"nine", 11: b"11"}.get(n, b"?"))),
    "log1p": (
        "x",
        ["log1p", {"fill_missing": 9}],
        each("x", lambda x: 9 if missing(x) or x <= -1 else math.log1p(x)),
    ),
    "z_score": (
        "x",
        ["z_score"],
        each("x", lambda x: 0 if missing(x) else (x - X.mean()) / X.std()),
    ),
    "min_max": ("x", ["min_max"], each("x", lambda x: (X.mean() if missing(x) else x) / 16)),
    "bucketize": ("x", [{"bucketize": 3}], each("x", bucket)),
    "bucketize given": (
        "n",
        [{"bucketize": {"boundaries": [0, 9.5]}}],
        each("n", lambda n: 3 if n is None else (n >= 0) + (n >= 9.5)),
    ),
    "vocabulary": ("s", ["vocabulary"], each("s", STRING)),
    "vocabulary int": ("n", [{"vocabulary": {"top_k": 4, "oov_buckets": 5}}], each("n", NUMBER)),
    "vocabulary after lower": (
        "s",
        ["lower", "vocabulary"],
        each("s", lambda s: LOWERED(s and s.lower())),
    ),
    "vocabulary after bucketize": (
        "x",
        [{"bucketize": 3}, "vocabulary"],
        each("x", lambda x: REBUCKETED(bucket(x))),
    ),
    "vocabulary list": ("ids", ["vocabulary"], each("ids", lambda items: list(map(ITEM, items)))),
    "hash": ("n", [{"hash": 50}], each("n", lambda n: fingerprint("" if n is None else n, 50))),
    "cross": (["s", "n"], [{"cross": 1000}], crossed),
    "one_hot": (
        "s",
        ["vocabulary", "one_hot"],
        lambda rows: vectors([[STRING(s)] for s in rows["s"]], STRINGS),
    ),
    "multi_hot": (
        "ids",
        ["vocabulary", "multi_hot"],
        lambda rows: vectors([list(map(ITEM, i)) for i in rows["ids"]], ITEMS),
    ),
    "lower": ("s", ["lower", FILL], each("s", lambda s: (s or "?").lower().encode())),
    "strip": ("s", ["strip", FILL], each("s", lambda s: (s or "?").strip().encode())),
    "replace": (
        "s",
        [{"replace": {"pattern": "^(a?)", "with": r"<\1>"}}, FILL],
        each("s", lambda s: (re.sub("^(a?)", r"<\1>", s) if s else "?").encode()),
    ),
    "split": (
        "text",
        [{"split": "|"}],
        each("text", lambda t: [p.encode() for p in (t or "").split("|") if p]),
    ),
    "tokenize": (
        "text",
        ["tokenize"],
        each("text", lambda t: [word.encode() for word in words(t)]),
    ),
    "ngrams": ("text", ["tokenize", {"ngrams": [1, 2]}], each("text", bigrams)),
    "pad": (
        "ids",
        ["vocabulary", {"pad": 3}],
        each("ids", lambda items: [*(ITEM(i) + 1 for i in items), 0, 0, 0][:3]),
    ),
    "pad last": (
        "ids",
        ["vocabulary", {"pad": {"length": 2, "keep": "last"}}],
        each("ids", lambda items: [*(ITEM(i) + 1 for i in items[-2:]), 0, 0][:2]),
    ),
    "tfidf": ("text", ["tokenize", "vocabulary", "tfidf"], tfidf),
    **{f"reduce floats {how}": reduce_case("amounts", how) for how in NUMBERS},
    **{f"reduce ints {how}": reduce_case("ids", how) for how in NUMBERS[1:]},
    "item": (
        "amounts",
        ["log1p", {"item": 1}, {"fill_missing": -9}],
        each("amounts", lambda own: math.log1p(own[1]) if own[1:] and own[1] > -1 else -9),
    ),
    "item text": (
        "text",
        ["tokenize", {"item": 1}, FILL],
        each("text", lambda text: [*words(text), "?", "?"][1].encode()),
    ),
    "reduce text distinct": reduce_case("text", "distinct", words, ["tokenize"]),
    "reduce text last": reduce_case("text", "last", words, ["tokenize"], "?"),
    "reduce inner lists": (
        "visits",
        [{"reduce": "sum"}],
        each("visits", lambda lists: list(map(sum, lists))),
    ),
    "reduce twice": reduce_case(
        "visits", "mean", lambda lists: [max(own) for own in lists if own], [{"reduce": "max"}]
    ),
    "ordinal": (
        "s",
        [{"ordinal": ["c", "E\u0301", "b", "New York"]}, {"fill_missing": 9}],
        each("s", lambda s: {"c": 0, "É": 1, "b": 2}.get(s, 9)),
    ),
    "ordinal int": (
        "n",
        [{"ordinal": [100, -3, 10]}, "one_hot"],
        each("n", lambda n: [float(n == level) for level in (100, -3, 10)]),
    ),
    "date_part minute": date_case("minute", lambda t: t.minute, "Asia/Kathmandu"),
    "date_part day_of_year": date_case("day_of_year", lambda t: t.timetuple().tm_yday),
    "date_part hour": date_case("hour", lambda t: t.hour),
    "date_part weekday": date_case("weekday", datetime.weekday),
    "date_part day": date_case("day", lambda t: t.day),
    "date_part month": date_case("month", lambda t: t.month),
    "date_part year": date_case("year", lambda t: t.year),
    "date_part timezone": date_case("day", lambda t: t.day, "America/Chicago"),
    # Halving bilinearly is the mean of each 2 x 2 block.
    "resize": (
        "picture",
        [{"resize": [2, 3]}],
        lambda rows: np.floor(pixels(rows).reshape(-1, 2, 2, 3, 2, 3).mean((2, 4)) + 0.5),
    ),
    "normalize": (
        "picture",
        ["normalize"],
        lambda rows: (pixels(rows) - pixels(TRAIN).mean((0, 1, 2))) / pixels(TRAIN).std((0, 1, 2)),
    ),
}
