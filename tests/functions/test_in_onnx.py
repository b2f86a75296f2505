"""Users' own code in an ONNX export: it converts as it is, or is refused by its feature's name."""

from dataclasses import dataclass

import lightgbm
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft

import skewless
from skewless.transforms.onnx.session import open_session, run_session


@dataclass(frozen=True)
class Price(skewless.Op):
    name = "price"

    def result(self, given):
        return given.with_base("float")

    def apply(self, x, fitted):
        entries = lambda: tf.lookup.KeyValueTensorInitializer(["tea", "차"], [1.5, 4.0])  # noqa: E731
        return x.with_flat(tf.cast(fitted.table("prices", entries, 0.0).lookup(x.flat), tf.float64))


def function(inputs):
    x, item = inputs["x"][:, 0], inputs["item"][:, 0]
    with tf.control_dependencies([tf.debugging.assert_less(x, 100.0, message="x is too large")]):
        root = tf.sqrt(x)
    return {
        "root": root,
        "z": tft.scale_to_z_score(x),
        "id": tft.compute_and_apply_vocabulary(item, num_oov_buckets=2),
        "gamma": tf.math.lgamma(x + 1),
    }


X, ITEMS = np.arange(60) / 2, ["tea", "차", "tea", "milk", "tea", "차"] * 10


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    job = {
        "plugins": [Price],
        "schema": {"x": "float", "item": "string"},
        "preprocessing_fn": function,
        "features": {
            "price": {"from": "item", "ops": ["price"]},
            "pairs": {"from": "item", "ops": [{"replace": {"pattern": "(te)+"}}, {"hash": 9}]},
            "y": {"from": "x", "ops": []},
        },
        "label": "y",
    }
    data = {"x": X, "item": ITEMS}
    return skewless.run(job, data=data, output=tmp_path_factory.mktemp("code") / "out")


def model_of(output, *names):
    matrix, labels = output.to_matrix()
    options = {"n_estimators": 5, "min_child_samples": 2, "verbose": -1, "n_jobs": 1}
    return lightgbm.LGBMRegressor(**options).fit(matrix[list(names)], labels)


@pytest.fixture(scope="module")
def exported(output, tmp_path_factory):
    model, folder = model_of(output, "root", "z", "id", "price"), tmp_path_factory.mktemp("export")
    output.export(model, folder / "1")
    return model, folder / "1"


def test_a_function_and_a_plug_in_give_the_model_their_values(exported):
    model, folder = exported
    ids, prices = {"tea": 0, "차": 1, "milk": 2}, {"tea": 1.5, "차": 4, "milk": 0}
    columns = [
        np.sqrt(X),
        (X - X.mean()) / X.std(),
        *([own[n] for n in ITEMS] for own in (ids, prices)),
    ]
    got = skewless.load_export(folder).predict({"x": X, "item": ITEMS})["predictions"]
    np.testing.assert_allclose(got, model.predict(np.float32(columns).T), atol=1e-5)


def test_a_row_that_fails_the_functions_check_or_gives_nan_is_not_valid(exported):
    inputs = {"x": np.float32([1, 100, -1, 2]), "item": np.array(["tea"] * 4, object)}
    valid = run_session(open_session(f"{exported[1]}/model.onnx"), inputs)["valid"]
    assert valid.tolist() == [True, False, False, True]
    with pytest.raises(skewless.DataError, match=r"[Rr]ow 1.*x is too large"):
        skewless.load_export(exported[1]).predict({"x": [1, 100], "item": ["tea", "tea"]})


@pytest.mark.parametrize(
    ("name", "need"),
    [("gamma", "the op Lgamma"), ("pairs", r"pattern \(te\)\+, as it has a group that repeats")],
)
def test_what_cannot_be_converted_is_refused_by_its_feature(output, tmp_path, name, need):
    with pytest.raises(skewless.JobError, match=f'Feature "{name}" needs .*{need}'):
        output.export(model_of(output, "z", name), tmp_path / "1")
    assert not (tmp_path / "1").exists()
