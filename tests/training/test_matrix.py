"""`to_matrix`, and the same matrix as a tensor."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import xgboost
from sklearn.linear_model import LinearRegression

import skewless
from skewless.training import matrix
from skewless.training.matrix import as_matrix, matrix_columns
from support import ROOT

# Most frequent first, so in the order of their ids.
TOKENS = ["서울", "a b", "a_b", '[x]{y}:"z",\\', "<=5", "$1-$2", "", "a\tb\n"]
CITIES = [token for n, token in enumerate(TOKENS) for _ in range(len(TOKENS) - n)]
N = np.arange(len(CITIES))
DATA = {
    "city": CITIES,
    "hour": N % 24,
    "big number": 2**53 + N,
    "words": [["p", "q", "p"][: n % 4] for n in N],
    "grade": np.array(list("aaabbc"))[N % 6],
    "share": N / 4 + 1,
    "id": N,
}


def every_kind(folder):
    job = {
        "source": {"trim": False, "missing_values": []},
        "schema": {
            "city": "optional string",
            "words": "list of string",
            "grade": "string",
            "share": "float",
        }
        | dict.fromkeys(["hour", "big number", "id"], "int"),
        "features": {
            "city": [{"fill_missing": ""}, "vocabulary", "one_hot"],
            "hour": [{"cyclic": 24}],
            "hour_sin": {"from": "hour", "ops": [{"bucketize": {"boundaries": [12]}}]},
            "big number": [],
            "share": [],
            "words": ["vocabulary", {"pad": 2}],
            "bag": {"from": "words", "ops": [{"vocabulary": {"oov_buckets": 2}}, "multi_hot"]},
            "text": {"from": "grade", "ops": []},
            "ids": {"from": "words", "ops": ["vocabulary"]},
            "grade": ["vocabulary", "one_hot"],
        },
        "label": "grade",
        "weight": "share",
        "keys": ["id"],
        "output": {"path": str(folder), "format": "parquet", "shuffle": False},
    }
    return skewless.run(job, data=DATA)


NUMERIC = ["city", "hour", "hour_sin", "big number", "words", "bag"]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return every_kind(tmp_path_factory.mktemp("matrix") / "out")


def test_each_number_has_a_column_that_says_what_it_is(output, monkeypatch):
    monkeypatch.setattr(matrix, "_DENSE_VALUES", 50)  # a few rows at a time
    X, y, weight = output.to_matrix("train", NUMERIC)
    names = ["서울", "a_b", "a_b#2", "(x)(y).'z';/", "≤5", "_1-_2", "(empty)", "a_b_"]
    expected = {f"city={n}": np.equal(CITIES, t) for n, t in zip(names, TOKENS, strict=True)}
    expected |= {
        "city=(other)": 0 * N,
        "hour_sin#2": np.sin(N % 24 * np.pi / 12),
        "hour_cos": np.cos(N % 24 * np.pi / 12),
        "hour_sin": N % 24 >= 12,
        "big_number": 2**53 + N,
        "words_0": N % 4 > 0,
        "words_1": 2 * (N % 4 > 1),
        "bag=p": N % 4 > 0,
        "bag=q": N % 4 > 1,
        "bag=(other_0)": 0 * N,
        "bag=(other_1)": 0 * N,
    }
    assert list(X) == list(expected)
    np.testing.assert_allclose(X, pd.DataFrame(expected).astype(float), atol=1e-6)
    assert X["big_number"].tolist() == (2**53 + N).tolist()
    assert set(map(str, X.dtypes)) == {"float32", "int8", "int64"}
    assert (y.name, y.dtype, y.tolist()) == ("grade", "int64", [0, 0, 0, 1, 1, 2] * 6)
    assert weight.tolist() == DATA["share"].tolist()
    assert list(output.to_matrix(features=["hour", "grade"])[0]) == ["hour_sin#2", "hour_cos"]


def test_the_libraries_keep_the_names(output, tmp_path):
    X, y, _ = output.to_matrix(features=NUMERIC)
    lightgbm.LGBMRegressor(n_estimators=1, verbose=-1).fit(X, y).booster_.save_model(tmp_path / "m")
    assert lightgbm.Booster(model_file=tmp_path / "m").feature_name() == list(X)
    xgboost.XGBRegressor(n_estimators=1).fit(X, y).save_model(tmp_path / "m.json")
    assert xgboost.Booster(model_file=tmp_path / "m.json").feature_names == list(X)
    assert list(LinearRegression().fit(X, y).feature_names_in_) == list(X)


def test_the_tensor_has_the_columns_that_are_asked_for(output):
    X, columns = output.to_matrix(features=NUMERIC)[0], matrix_columns(output.manifest)
    features = next(iter(output.dataset(shuffle=False)))[0]
    for places in (range(len(columns)), [12, 11], [16, 12, 0, 14, 9, 3], [9, 10]):
        chosen = [columns[n] for n in places]
        used = {column.feature: features[column.feature] for column in chosen}
        found = as_matrix(used, output.manifest, chosen).numpy()
        np.testing.assert_array_equal(
            found, X.iloc[:, list(places)].astype(np.float64), strict=True
        )


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (None, r'"text" is text.*vocabulary or a hash.*features=\['),
        (["ids"], '"ids" is a list whose length varies.*multi_hot'),
        (["id"], '"id" is a key'),
        (["grade"], "would be empty"),
        (["citi"], 'Did you mean "city"'),
    ],
)
def test_what_a_matrix_cant_hold_is_refused_by_name(output, features, message):
    with pytest.raises(skewless.JobError, match=message):
        output.to_matrix(features=features)


def test_a_matrix_that_is_larger_than_the_memory_is_refused(output, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 10)
    with pytest.raises(skewless.JobError, match=r'more than this machine has\. Feature "city"'):
        output.to_matrix(features=NUMERIC)


def test_a_functions_sparse_outputs_and_several_labels(run):
    def function(inputs):
        n = inputs["n"]
        rows = tf.range(tf.size(n, tf.int64))
        shape = tf.stack([tf.size(n, tf.int64), 1, 3])
        sparse = tf.SparseTensor(tf.stack([rows, 0 * n, n], 1), tf.cast(n + 1, tf.float32), shape)
        sparse.set_shape([None, 1, 3])
        grid = n[:, None, None] * tf.constant([[1, 2], [3, 4]], tf.int64)
        return {"s": sparse, "grid": grid, "a": n, "b": tf.cast(n, tf.float32) / 2}

    more = {"preprocessing_fn": function, "label": ["a", "b"]}
    output = run({"n": [2, 0, 1]}, {"n": "int"}, {}, {"shuffle": False}, **more)
    X, y = output.to_matrix(features=["s", "grid"])
    assert " ".join(X) == "s_0_0 s_0_1 s_0_2 grid_0_0 grid_0_1 grid_1_0 grid_1_1"
    expected = [[0, 0, 3, 2, 4, 6, 8], [1, 0, 0, 0, 0, 0, 0], [0, 2, 0, 1, 2, 3, 4]]
    assert X.to_numpy().tolist() == expected
    assert y.to_dict("list") == {"a": [2, 0, 1], "b": [1, 0, 0.5]}
    features = next(iter(output.dataset(shuffle=False)))[0]
    columns = matrix_columns(output.manifest, ["s", "grid"])
    assert as_matrix(features, output.manifest, columns).numpy().tolist() == expected


@pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("tests/release/format*/*/output")), ids=lambda path: path.parent.name
)
def test_a_released_output_gives_the_numbers_of_its_batches(folder):
    output = skewless.load(folder)
    split, inputs = next(iter(output.splits)), output.manifest.inputs
    names = list(dict.fromkeys(column.feature for column in matrix_columns(output.manifest)))
    if images := [name for name, spec in inputs.items() if spec.layout == "image"]:
        with pytest.raises(skewless.JobError, match="is an image"):
            output.to_matrix(split, images)
    if names:
        X, y, *_ = output.to_matrix(split, names)
        batch = next(iter(output.batches(split, len(X), shuffle=False, features=names)))
        features = batch[0] if output.manifest.label else batch
        expected = np.hstack([features[name].reshape(len(X), -1) for name in names])
        np.testing.assert_array_equal(X.to_numpy(), expected)
        assert X.columns.is_unique
        assert (y is None) == (not output.manifest.label)
