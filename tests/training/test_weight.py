"""A weight reaches model.fit, and is never asked of new data."""

import keras
import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

import skewless
from skewless.cli.main import main
from support import rejects, scalars, stored

ROWS = {"x": [1.0, 2.0, 3.0, 4.0], "tips": [2, 0, 9, 1], "fare": [4, 5, 3, 0], "n": [1, 3, 2, 1]}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    job = {
        "source": {"max_rejects": 0.25},
        "schema": {"x": "float", "tips": "float", "fare": "float", "n": "int"},
        "features": {"x": [], "share": {"expr": "tips / fare"}, "w": {"expr": "2 * n"}},
        "label": "share",
        "weight": "w",
    }
    return skewless.run(job, data=ROWS, output=tmp_path_factory.mktemp("weight") / "out")


def test_fit_weighs_each_rows_loss(output):
    inputs = output.keras_inputs()
    assert output.features == list(inputs) == ["x"]
    zero = keras.layers.Dense(1, kernel_initializer="zeros")(inputs["x"][:, None])
    model = keras.Model(inputs, zero)
    model.compile("sgd", "mse")
    loss = model.fit(output.dataset("train"), verbose=0).history["loss"][0]
    assert loss == pytest.approx((2 * 0.5**2 + 6 * 0**2 + 4 * 3**2) / 3)
    _, _, weights = next(iter(output.dataset("train", shuffle=False, window=2, allow_gaps=True)))
    assert (weights.dtype, weights.numpy().tolist()) == ("float32", [[2, 6], [6, 4]])


def test_a_label_whose_expr_has_no_value_rejects_its_row(output):
    (reject,) = rejects(output)
    assert reject["line"] == 4
    assert reject["reason"].startswith('"share" has no value')


def test_a_column_is_no_feature(output):
    with pytest.raises(skewless.JobError, match='That column gives "w"\\.'):
        output.transform(ROWS, features=["n"])


def test_new_data_may_lack_it(output, tmp_path, capsys):
    assert list(output.transform({"x": [1]})) == ["x"]
    assert output.transform({"x": [1], "n": [4]})["w"].tolist() == [8]
    labelled = output.apply({"x": [1], "tips": [1], "fare": [2]}, tmp_path / "labelled")
    assert len(next(iter(labelled.dataset()))) == 2
    bare = output.apply({"x": [1], "n": [1]}, tmp_path / "bare")
    assert list(stored(bare)) == list(next(iter(bare.dataset()))) == ["x"]
    assert main(["inspect", output.path, "--rows", "1"]) == 0
    assert "w (weight)" in capsys.readouterr().out


def test_balanced_is_scikit_learns_over_the_rows_that_are_written(run):
    labels = list("aaaaabbbccd")
    features = {"x": [], "y": [{"vocabulary": 3}]}
    settings = {"label": "y", "weight": "balanced", "source": {"max_rejects": 0.1}}
    output = run({"x": range(11), "y": labels}, {"x": "int", "y": "string"}, features, **settings)
    expected = compute_sample_weight("balanced", labels[:-1])
    np.testing.assert_allclose(scalars(output, "y$weight"), expected, rtol=1e-6)
    np.testing.assert_allclose(next(iter(output.dataset(shuffle=False)))[2], expected, rtol=1e-6)
    assert output.features == ["x"]
