"""The scikit-learn transformer, against pandas and scikit-learn's own arithmetic."""

import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
import tensorflow_transform as tft
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import skewless
from skewless.sklearn import Features
from support import write_csv, write_job

RNG, ROWS = np.random.default_rng(0), 600
X = pd.DataFrame(
    {
        "x": RNG.normal(5, 2, ROWS),
        "city": RNG.choice(list("abc"), ROWS),
        "shop": RNG.integers(0, 200, ROWS),
    },
    index=RNG.permutation(ROWS) + 1000,
)
Y = pd.Series(np.where(X.x + RNG.normal(size=ROWS) > 5, "yes", "no"), X.index)
JOB = {
    "source": {"path": "unread.csv"},
    "schema": {"id": "int", "x": "optional float", "city": "string", "shop": "int", "y": "string"},
    "splits": {"fractions": {"train": 0.5, "eval": 0.5}},
    "features": {"x": ["z_score"], "city": ["vocabulary", "one_hot"], "y": ["vocabulary"]},
    "label": "y",
    "weight": "balanced",
    "downsample": {"expr": "y == 'no'", "keep": 0.1},
    "keys": ["id"],
}


def with_features(**features):
    return JOB | {"features": JOB["features"] | features}


ENCODED = with_features(shop=[{"target_encode": {"smooth": 1}}])


@pytest.fixture(autouse=True)
def leaves_no_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.chdir(folder)
    yield
    assert list(folder.iterdir()) == []


def test_it_fits_on_every_row_names_its_columns_and_pickles():
    features = Features(JOB)
    matrix = features.fit_transform(X)
    cities = [f"city={city}" for city in X.city.value_counts().index]
    assert list(matrix) == list(features.get_feature_names_out()) == ["x", *cities, "city=(other)"]
    np.testing.assert_allclose(matrix.x, (X.x - X.x.mean()) / X.x.std(ddof=0), atol=1e-5)
    assert matrix["city=b"].equals((X.city == "b").astype("float32"))
    pd.testing.assert_frame_equal(features.transform(X), matrix)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(features)).transform(X), matrix)
    assert features.transform(X[:0]).shape == (0, 5)
    with pytest.raises(NotFittedError):
        clone(features).transform(X)
    assert abs(features.fit(X.assign(x=X.x + 100)).transform(X).x.mean()) > 40


def test_targets_are_encoded_out_of_fold_only_in_fit_transform():
    features, rarer = Features(ENCODED), Y.value_counts().idxmin() == Y
    assert abs(roc_auc_score(rarer, features.fit_transform(X, Y).shop) - 0.5) < 0.1
    by_shop = rarer.groupby(X.shop)
    smoothed = (by_shop.sum() + rarer.mean()) / (by_shop.size() + 1)
    np.testing.assert_allclose(features.transform(X).shop, X.shop.map(smoothed), rtol=1e-5)
    assert roc_auc_score(rarer, features.transform(X).shop) > 0.75


def test_cross_validation_and_a_search():
    model = make_pipeline(Features(ENCODED), LogisticRegression())
    plain = cross_val_score(LogisticRegression(), X[["x"]], Y, cv=2)
    np.testing.assert_allclose(
        cross_val_score(model, X, Y, cv=2, error_score="raise"), plain, atol=0.03
    )
    blind = with_features(x=[{"clip": {"min": 99}}, "z_score"])
    search = GridSearchCV(model, {"features__job": [blind, JOB]}, cv=2, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"features__job": JOB}
    assert (search.predict(X) == Y).mean() > 0.8


def test_y_is_the_value_of_a_label_that_is_computed(tmp_path):
    write_csv(tmp_path / "cities.csv", {"city": list("abc"), "size": [1, 2, 3]})
    job = {
        "schema": {"x": "float", "tips": "float", "city": "string"},
        "lookups": {"city": {"path": "cities.csv", "key": "city", "schema": {"size": "int"}}},
        "features": {
            "rate": {"from": "city.size", "ops": [{"target_encode": {"smooth": 0}}]},
            "generous": {"expr": "tips > 0.2 * x"},
        },
        "label": "generous",
    }
    is_yes = Y == "yes"
    matrix = Features(write_job(tmp_path, job)).fit(X, is_yes.to_numpy()).transform(X)
    np.testing.assert_allclose(matrix.rate, is_yes.groupby(X.city).transform("mean"), rtol=1e-5)


def test_y_goes_through_the_labels_own_ops():
    levels = list(Y.value_counts().index[::-1])  # a vocabulary would have them the other way round
    job = with_features(city=[{"target_encode": {"smooth": 0}}], y=[{"ordinal": levels}])
    shares = (levels[1] == Y).groupby(X.city).transform("mean")
    np.testing.assert_allclose(Features(job).fit(X, list(Y)).transform(X).city, shares, rtol=1e-5)


def test_several_labels_go_by_their_names():
    job = {
        "schema": {"city": "string", "y": "float", "z": "float"},
        "features": {"city": [{"target_encode": {"target": "z", "smooth": 0}}], "y": [], "z": []},
        "label": ["y", "z"],
    }
    matrix = Features(job).fit(X, pd.DataFrame({"z": X.x, "y": 0.0})).transform(X)
    np.testing.assert_allclose(matrix.city, X.x.groupby(X.city).transform("mean"), rtol=1e-5)
    with pytest.raises(skewless.DataError, match="y has 1 column"):
        Features(job).fit(X, X.x)


def test_rows_that_fail_where_fit_nothing_and_keep_their_place():
    job = ENCODED | {"source": {"where": ["x > 5", "y is not missing"]}}
    high = X.x[X.x > 5]
    matrix = Features(job).fit_transform(X, Y)
    np.testing.assert_allclose(matrix.x, (X.x - high.mean()) / high.std(ddof=0), atol=1e-5)


def test_a_split_by_time_still_encodes_from_earlier_rows():
    frame = X.assign(t=1_700_000_000 + 3600 * np.arange(ROWS), city="a")
    job = with_features(city=[{"target_encode": {"smooth": 0}}]) | {
        "schema": JOB["schema"] | {"t": "timestamp"},
        "splits": {"time": {"column": "t", "from": {"eval": "2023-11-20"}}},
    }
    is_late = np.arange(ROWS) >= 400
    matrix = Features(job).fit_transform(frame, np.where(is_late, "yes", "no"))
    assert (matrix.city[~is_late] == 0).all() and matrix.city.iloc[-1] > 0


def test_a_preprocessing_fn():
    def function(inputs):
        return {"x": tft.scale_to_0_1(inputs["x"]), "target": inputs["y"]}

    job = {"schema": {"x": "float", "y": "int"}, "preprocessing_fn": function, "label": "target"}
    matrix = Features(job).fit(X, Y == "yes").transform(X)
    assert matrix.shape == (ROWS, 1)
    np.testing.assert_allclose(matrix.squeeze(), (X.x - X.x.min()) / np.ptp(X.x), atol=1e-6)


def test_mistakes():
    with pytest.raises(skewless.JobError, match="X is of type ndarray"):
        Features(JOB).fit(X.to_numpy())
    with pytest.raises(skewless.DataError, match='needs "y", which X lacks'):
        Features(ENCODED).fit(X)
    with pytest.raises(skewless.DataError, match=r'<data>:2: column "x".* drop the 1 bad row'):
        Features(JOB).fit(X.assign(x=[1, "far", *X.x[2:]]))
