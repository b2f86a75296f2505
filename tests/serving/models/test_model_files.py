"""Each library's own file goes in, with its stamp; a pickle never does."""

import copy
import importlib
import os
import pickle
import sys
import zipfile

import joblib
import lightgbm
import numpy as np
import onnx
import pytest
import xgboost
from sklearn.linear_model import LinearRegression, LogisticRegression

import skewless
from forks import forked_command
from skewless.runtime.description import MATRIX
from skewless.serving.models import kinds, table_models
from skewless.serving.models.provenance import Provenance
from skewless.serving.models.stamps import stamp_of
from skewless.training import reads
from skewless.transforms.onnx.session import open_session

pytestmark = pytest.mark.without_beam
LGB = {"n_estimators": 3, "verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 3, "n_jobs": 1}


def loaded_by_xgboost(path):
    (model := xgboost.XGBClassifier()).load_model(path)
    return model


@pytest.fixture(scope="module")
def rows(table):
    X, y = table.to_matrix()
    return X[["sparse", "city=서울", "x"]][:300], y[:300]


def predictions(output, model, X):
    converted = kinds.to_onnx(kinds.opened(model, ""), output._files)
    session = open_session(converted.graph.SerializeToString())
    return session.run(None, {MATRIX: X.to_numpy(np.float64)})[0], converted.class_values


@pytest.mark.parametrize(
    ("model", "classes", "name", "load"),
    [
        (lightgbm.LGBMClassifier(**LGB), [3, 8], "m.txt", lambda p: lightgbm.Booster(model_file=p)),
        (xgboost.XGBClassifier(**XGB, missing=0.0), [0, 1], "m.json", loaded_by_xgboost),
        (xgboost.XGBClassifier(**XGB), [0, 1], "m.ubj", lambda p: xgboost.Booster(model_file=p)),
        (LogisticRegression(), [3, 8], "m.onnx", onnx.load),
    ],
)
def test_a_saved_model_keeps_its_stamp(
    table, trips_output, rows, tmp_path, model, classes, name, load
):
    X, y = rows
    model.fit(X, np.where(y > 0, *classes[::-1]))
    table.save_model(model, file := tmp_path / name)
    table.save_model(model, file)
    for given in (model, file, load(file)):
        found, found_classes = predictions(table, given, X)
        np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-6)
        assert found_classes == (None if classes == [0, 1] else classes)  # XGBoost keeps none
        assert Provenance.of(kinds.opened(given, ""), "", table._files).check(["x"]) is None
        with pytest.raises(skewless.JobError, match=f"trained on another fit, {table.fit_id}"):
            trips_output.export(given, tmp_path / "export")
    assert stamp_of(model.fit(X, y > 1)) is None


def test_a_model_that_is_trained_with_a_stamped_ones_parameters_has_no_stamp(table, rows, tmp_path):
    X, y = rows
    table.save_model(lightgbm.LGBMRegressor(**LGB).fit(X, y), file := tmp_path / "m.txt")
    loaded = lightgbm.Booster(model_file=file)
    assert stamp_of(copy.deepcopy(loaded)) == table.fit_id
    assert stamp_of(lightgbm.train(loaded.params, lightgbm.Dataset(X, -y))) is None


def test_an_unstamped_model_is_judged_by_what_was_read_or_by_its_age(table, rows, run, tmp_path):
    other = run(
        {"x": [1, 2], "y": [5, 9]}, {"x": "float", "y": "int"}, {"x": [], "y": []}, label="y"
    )
    X, y = table.to_matrix(features=["x"])
    model = lightgbm.LGBMClassifier(**LGB).fit(X, np.where(y > 0, 9, 5))
    model.booster_.save_model(file := tmp_path / "model")
    for given in (model, file):
        with pytest.raises(skewless.JobError, match="read only the data of another fit"):
            other.export(given, tmp_path / "export")
    reads.reads.clear()
    os.utime(file, (0, 0))
    with pytest.raises(skewless.JobError, match="older than the fit"):
        other.export(file, tmp_path / "export")
    # The file numbers its classes, and the label tells their values.
    assert predictions(other, file, X)[1] == [5, 9]
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_allclose(predictions(table, file, X)[0], model.predict_proba(X))


def test_a_boosters_columns_get_the_names_of_the_classes_in_train(run, tmp_path):
    (tmp_path / "classes.txt").write_text("bird\ncat\ndog\nfish\n")
    x, names = np.arange(300) % 3, ["bird", "dog", "fish"]
    features = {"x": [], "y": [{"vocabulary": {"file": str(tmp_path / "classes.txt")}}]}
    data = {"x": x, "y": np.array(names)[x]}
    output = run(data, {"x": "int", "y": "string"}, features, label="y")
    X, y = output.to_matrix()
    light = lightgbm.LGBMClassifier(**LGB).fit(X, y).booster_
    dense = xgboost.XGBClassifier(**XGB).fit(X, np.unique(y, return_inverse=True)[1])
    for model in (light, dense):
        output.export(model, tmp_path / "export", decode=True, overwrite=True)
        export = skewless.load_export(tmp_path / "export")
        assert export.classes == export.predict({"x": [0, 1, 2]})["label"].tolist() == names
    two = lightgbm.LGBMClassifier(**LGB).fit(X[y > 0], y[y > 0]).booster_
    with pytest.raises(skewless.JobError, match="it has 4 classes"):
        output.export(two, tmp_path / "two", decode=True)


def test_a_booster_may_have_a_column_for_a_value_that_no_row_has(run, tmp_path):
    stars = np.arange(300) % 5 + 1
    output = run({"x": stars, "y": stars}, {"x": "int", "y": "int"}, {"x": [], "y": []}, label="y")
    settings = LGB | {"objective": "multiclass", "num_class": 6}
    model = lightgbm.train(settings, lightgbm.Dataset(*output.to_matrix()))
    output.export(model, tmp_path / "export", decode=True)
    found = skewless.load_export(tmp_path / "export").predict({"x": [1, 2, 5]})
    assert found["label"].tolist() == [1, 2, 5]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def as_torch_does(value, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(value))


@pytest.mark.parametrize("name", ["m.pkl", "m.onnx", "m.txt", "m.keras"])
def test_a_pickle_is_refused_unread_whatever_its_name(table, tmp_path, name):
    for dump in (joblib.dump, lambda *given: joblib.dump(*given, compress=3), as_torch_does):
        dump(Trap(tmp_path / "ran"), file := tmp_path / name)
        with pytest.raises(skewless.JobError, match=f"{name}: this is a pickle.*output.export"):
            table.export(file, tmp_path / "export")
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (lightgbm.LGBMRegressor(**LGB), "m.txt"),
        (xgboost.XGBRegressor(**XGB), "m.json"),
        (xgboost.XGBRegressor(**XGB), "m.ubj"),
        (LinearRegression(), "m.onnx"),
    ],
)
def test_a_damaged_file_is_named(table, rows, tmp_path, model, name):
    table.save_model(model.fit(*rows), file := tmp_path / name)
    for data in (file.read_bytes()[:700], b"a,b\n1,2\n", b""):
        file.write_bytes(data)
        with pytest.raises(skewless.JobError, match=f"{name}: .*(damaged|can't load it)"):
            kinds.to_onnx(kinds.opened(file, ""), table._files)


def test_save_model_writes_only_what_is_right(table, rows, tmp_path, monkeypatch):
    linear, trees = LinearRegression().fit(*rows), xgboost.XGBRegressor(**XGB).fit(*rows)
    for model, name, fix in [(linear, "m.pkl", r"end in \.onnx"), (trees, "m.txt", r"\.json or")]:
        with pytest.raises(skewless.JobError, match=fix):
            table.save_model(model, tmp_path / name)
    (tmp_path / "notes.json").write_text('{"mine": 1}')
    with pytest.raises(skewless.OutputError, match="is not an XGBoost model"):
        table.save_model(trees, tmp_path / "notes.json")
    monkeypatch.setattr(table_models.Graph, "call", lambda g, _, x: [g("ReduceMax", x, [1])])
    with pytest.raises(skewless.JobError, match="differ from its own"):
        table.save_model(linear, tmp_path / "m.onnx")
    assert os.listdir(tmp_path) == ["notes.json"]


def test_a_missing_library_is_named(table, rows, tmp_path, monkeypatch):
    table.save_model(lightgbm.LGBMRegressor(**LGB).fit(*rows), file := tmp_path / "m.txt")
    monkeypatch.delitem(sys.modules, "skewless.serving.models.lightgbm_models")
    for name in ("lightgbm", "skl2onnx"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(skewless.JobError, match="pip install lightgbm"):
        table.export(file, tmp_path / "export")
    with pytest.raises(
        skewless.JobError, match="needs skl2onnx for this, which comes with its onnx"
    ):
        table.save_model(LinearRegression().fit(*rows), tmp_path / "m.onnx")


def test_a_boosters_own_file_is_saved_without_the_onnx_extra(table, rows, tmp_path, monkeypatch):
    names = ("lightgbm_models", "xgboost_models", "ensemble", "table_models")
    for module in [importlib.import_module(f"skewless.serving.models.{name}") for name in names]:
        monkeypatch.setattr(module.__name__, module)  # puts the package's attribute back
        monkeypatch.delitem(sys.modules, module.__name__)
    for name in ("onnx", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    models = {"m.txt": lightgbm.LGBMRegressor(**LGB), "m.json": xgboost.XGBRegressor(**XGB)}
    for name, model in models.items():
        table.save_model(model.fit(*rows), tmp_path / name)
        assert stamp_of(kinds.opened(tmp_path / name, "")) == table.fit_id


def test_the_command_exports_a_boosters_file_without_keras(run, tmp_path):
    """The trees split between sin(0) and sin(pi), so the features must be equal to the last bit."""
    data = {"hour": np.arange(240) % 24, "unused": np.arange(240)}
    features = {
        "hour": [{"cyclic": 24}],
        "unused": [],
        "y": {"expr": "hour == 12"},
    }
    output = run(data, dict.fromkeys(data, "int"), features, {"shuffle": False}, label="y")
    X, y = output.to_matrix()
    X = X[["hour_sin"]]
    model = xgboost.XGBClassifier(**XGB, min_child_weight=0).fit(X, y)
    output.save_model(model, tmp_path / "m.ubj")
    arguments = ["export", output.path, "--model", "m.ubj", "--to", "export"]
    without_keras = "import sys; assert 'keras' not in sys.modules; sys.modules['keras'] = None"
    done = forked_command(*arguments, cwd=tmp_path, before=without_keras)
    assert done.returncode == 0, done.stderr
    found = skewless.load_export(tmp_path / "export").predict({"hour": data["hour"]})
    np.testing.assert_allclose(found["predictions"], model.predict_proba(X), atol=1e-6)
