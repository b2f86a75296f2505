"""Each row of "Where this differs from tf.Transform" in docs/ops.md, with both of its sides."""

import math
import re

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from plain_tft import plain_tft

import skewless
from support import ROOT, stored

ROWS = 100
TRAIN = {
    "nan": [math.nan, *map(float, range(1, ROWS))],
    "inf": [math.inf, *map(float, range(1, ROWS))],
    "tenth": [0.1] * ROWS,
    "epoch": [1_700_000_000 + second for second in range(ROWS)],
    "rare": [0.0] * 95 + [1.0] * 5,
    "a b": ["x"] * 60 + ["y"] * 40,
    "a-b": ["p"] * 60 + ["q"] * 40,
    "token": ["line\nbreak"] * 50 + ["-"] * 30 + ["word"] * 20,
    "key": ["a", "b"] * 50,
    "x": [float(row) for row in range(ROWS)],
}
NEW = {name: values[1] for name, values in TRAIN.items()} | {
    "tenth": 0.2,
    "rare": math.nan,
    "key": "unseen",
    "x": 99.0,
}
TYPES = {float: tf.float32, int: tf.int64, str: tf.string}
OPS = {
    "nan": ("nan", ["min_max"]),
    "inf": ("inf", ["min_max"]),
    "tenth": ("tenth", ["z_score"]),
    "epoch z": ("epoch", ["z_score"]),
    "epoch buckets": ("epoch", [{"bucketize": 10}]),
    "rare": ("rare", [{"bucketize": 10}]),
    "a b": ("a b", ["vocabulary"]),
    "a-b": ("a-b", ["vocabulary"]),
    "도시": ("key", ["vocabulary"]),
    "token": ("token", [{"replace": {"pattern": "-", "with": ""}}, "vocabulary"]),
    "none": ("key", [{"vocabulary": {"min_count": 1000}}]),
    "key z": ("x", [{"z_score": {"per": "key"}}]),
    "key range": ("x", [{"min_max": {"per": "key"}}]),
    "key buckets": ("x", [{"bucketize": {"buckets": 4, "per": "key"}}]),
}


def twins(x):
    ids = tft.compute_and_apply_vocabulary
    return {
        "nan": tft.scale_to_0_1(x["nan"]),
        "inf": tft.scale_to_0_1(x["inf"]),
        "tenth": tft.scale_to_z_score(x["tenth"]),
        "epoch z": tft.scale_to_z_score(x["epoch"]),
        "epoch buckets": tft.bucketize(x["epoch"], 10),
        "rare": tft.bucketize(x["rare"], 10),
        "a b": ids(x["a b"], vocab_filename="a b"),
        "a-b": ids(x["a-b"], vocab_filename="a-b"),
        "token": ids(tf.strings.regex_replace(x["token"], "-", ""), vocab_filename="token"),
        "none": ids(x["key"], frequency_threshold=1000, num_oov_buckets=1, vocab_filename="none"),
        "key z": tft.scale_to_z_score_per_key(x["x"], x["key"]),
        "key range": tft.scale_to_0_1_per_key(x["x"], x["key"]),
        "key buckets": tft.bucketize_per_key(x["x"], x["key"], 4),
    }


def run_plain(function, folder):
    specs = {name: tf.io.FixedLenFeature([], TYPES[type(value)]) for name, value in NEW.items()}
    train = [dict(zip(TRAIN, row, strict=True)) for row in zip(*TRAIN.values(), strict=True)]
    return plain_tft(function, specs, train, folder, [NEW])


class Side:
    """By name, a feature's values in train and then in the new row."""

    def __init__(self, folder, values):
        self.opened, self._values = tft.TFTransformOutput(str(folder)), values

    def __getitem__(self, name):
        return np.ravel(self._values[name])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return Side(folder, run_plain(twins, folder))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    names = {float: "optional float", int: "int", str: "string"}
    job = {
        "schema": {name: names[type(value)] for name, value in NEW.items()},
        "splits": {"column": "part"},
        "features": {name: {"from": column, "ops": ops} for name, (column, ops) in OPS.items()},
    }
    data = {name: [*values, NEW[name]] for name, values in TRAIN.items()}
    data["part"] = ["train"] * ROWS + ["new"]
    output = skewless.run(job, data=data, output=tmp_path_factory.mktemp("ours") / "out")
    train, new = stored(output), stored(output, "new")
    return Side(output.path, {name: train[name] + new[name] for name in OPS})


TESTED = []


def row(start):
    TESTED.append(start)
    return lambda test: test


def test_every_row_of_the_table_has_a_test():
    table = (ROOT / "docs/ops.md").read_text().partition("## Where this differs")[2]
    inputs = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)[2:]
    assert [text[: len(start)] for text, start in zip(inputs, TESTED, strict=True)] == TESTED


@row("One NaN or infinity")
def test_one_value_that_is_not_finite(plain, ours):
    values = np.arange(1, ROWS)
    np.testing.assert_allclose(plain["nan"][1:ROWS], 1 / (1 + np.exp(-values)), atol=1e-6)
    assert not plain["inf"][1:].any()
    for name in ("nan", "inf"):
        np.testing.assert_allclose(ours[name][:ROWS], [0.5, *((values - 1) / 98)], atol=1e-6)


@row("0.1 in every row")
def test_a_constant(plain, ours):
    assert plain["tenth"][-1] > 1e6
    assert not ours["tenth"].any()


@row("Epoch seconds")
def test_large_ints(plain, ours):
    seconds = np.arange(ROWS)
    assert len(set(plain["epoch z"])) == len(set(plain["epoch buckets"])) == 2
    expected = (seconds - seconds.mean()) / seconds.std()
    np.testing.assert_allclose(ours["epoch z"][:ROWS], expected, atol=1e-6)
    assert ours["epoch buckets"][:ROWS].tolist() == (seconds // 10).tolist()


@row("95 zeros and 5 ones")
def test_a_rare_value(plain, ours):
    assert set(plain["rare"]) == {9}
    assert ours["rare"].tolist() == [0] * 95 + [1] * 5 + [10]


@row('Features "a b" and "a-b"')
def test_names_that_are_no_file_names(plain, ours, tmp_path):
    assert sorted([set(plain["a b"]), set(plain["a-b"])], key=len) == [{-1}, {0, 1}]
    with pytest.raises(ValueError, match="not a valid scope name"):
        run_plain(lambda x: {"y": tft.vocabulary(x["key"], vocab_filename="도시")}, tmp_path)
    tokens = [ours.opened.vocabulary_by_name(name) for name in ("a b", "a-b", "도시")]
    assert tokens == [[b"x", b"y"], [b"p", b"q"], [b"b", b"a"]]


@row("A token that is empty")
def test_tokens_that_are_no_lines(plain, ours):
    assert plain.opened.vocabulary_by_name("token") == [b"word"]
    assert ours.opened.vocabulary_by_name("token") == [b"line\nbreak", b"", b"word"]


@row("An empty vocabulary")
def test_an_empty_vocabulary(plain, ours):
    assert (len(plain.opened.vocabulary_by_name("none")), set(plain["none"])) == (1, {1})
    assert (ours.opened.vocabulary_by_name("none"), set(ours["none"])) == ([], {0})


@row("An unseen key")
def test_an_unseen_key(plain, ours):
    names, x = ("key z", "key range", "key buckets"), np.array(TRAIN["x"])
    assert [plain[name][-1] for name in names] == pytest.approx([99, 1 / (1 + math.exp(-99)), -1])
    assert [ours[name][-1] for name in names] == pytest.approx([(99 - x.mean()) / x.std(), 1, 3])
