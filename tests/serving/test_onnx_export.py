"""An ONNX export's file and folder. tests/test_onnx_proof.py has the slower tests of its proof."""

import json
import os
import shutil

import lightgbm
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pandas as pd
import pytest
import xgboost
from scipy.sparse import csr_matrix

import skewless
from skewless.cli.main import main
from skewless.serving.onnx import joining
from skewless.serving.onnx.joining import Part, joined
from support import ROOT, numbers_job, snapshot

SAVED_MODEL = ROOT / "tests/release/format1/keyed/export"


@pytest.fixture(scope="module")
def model(trips_output):
    return lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(*trips_output.to_matrix("train"))


@pytest.fixture(scope="module")
def exported(trips_output, model, tmp_path_factory):
    trips_output.export(model, folder := tmp_path_factory.mktemp("onnx") / "1", decode=True)
    return folder


@pytest.fixture
def export(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "export")


def plain(folder, **inputs):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return dict(
        zip((x.name for x in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def test_the_file_runs_in_plain_onnxruntime_and_describes_itself(trips_output, model, exported):
    rows = {"id": [3, 4, 5], "city": ["Busan", "", "Oslo"], "fare": [9, 2, 7], "stops": [0, 1, 2]}
    found = plain(exported, **rows | {"stops": np.array([0, 1, 2.5])})
    features = pd.DataFrame(trips_output.transform(rows))
    expected = model.predict_proba(features[trips_output.features])
    assert list(found) == ["predictions", "label", "valid"]
    assert found["valid"].tolist() == [True, True, False]
    np.testing.assert_allclose(found["predictions"][:2], expected[:2], atol=1e-9)
    onnx.checker.check_model(file := onnx.load(exported / "model.onnx"), full_check=True)
    assert {x.key: x.value for x in file.metadata_props} == {
        "fit_id": trips_output.fit_id,
        "classes": json.dumps(trips_output.vocabulary("tipped")),
    }
    assert sorted(files := snapshot(exported)) == ["model.onnx", "skewless.json"]
    assert not any(b"pytest" in data or os.fsencode(ROOT) in data for data in files.values())


def test_it_replaces_a_saved_model_with_the_same_bytes_each_time(
    trips_output, model, exported, tmp_path, capsys
):
    folder = shutil.copytree(SAVED_MODEL, tmp_path / "export")
    (folder / "card.md").write_text("mine")
    trips_output.save_model(model, tmp_path / "model.txt")
    with pytest.raises(skewless.OutputError, match="there is a model here already"):
        trips_output.export(model, folder)
    arguments = ["--model", str(tmp_path / "model.txt"), "--to", str(folder), "--decode"]
    assert main(["export", trips_output.path, *arguments, "--overwrite"]) == 0
    assert "model.onnx gives valid, predictions, label" in capsys.readouterr().out
    assert snapshot(folder) == snapshot(exported) | {"card.md": b"mine"}
    assert sorted(os.listdir(folder)) == ["card.md", "model.onnx", "skewless.json"]


@pytest.fixture
def as_saved_model(monkeypatch, trips_output):
    """Exports to a folder. It copies a SavedModel, as tracing one takes seconds."""
    monkeypatch.setattr(
        "skewless.serving.export.saved_model.Blueprint.write",
        lambda blueprint, _: shutil.copytree(SAVED_MODEL, blueprint.draft.path),
    )
    monkeypatch.setattr("skewless.serving.export.exporter._warnings", lambda *_: [])
    return lambda folder, **options: trips_output.export(None, folder, **options)


@pytest.mark.parametrize("damaged", [None, "model.onnx", "skewless.json"])
def test_a_saved_model_replaces_it_even_if_it_is_damaged(export, as_saved_model, damaged):
    if damaged:
        (export / damaged).write_bytes((export / damaged).read_bytes()[:99])
    with pytest.raises(skewless.OutputError, match="there is a model here already"):
        as_saved_model(export)
    as_saved_model(export, overwrite=True)
    assert snapshot(export) == snapshot(SAVED_MODEL)


def test_a_users_own_model_onnx_is_never_deleted(
    trips_output, export, as_saved_model, tmp_path, monkeypatch
):
    own = onnx.helper.make_model(onnx.GraphProto(), producer_name="mine").SerializeToString()
    (alone := tmp_path / "alone").mkdir()
    (alone / "model.onnx").write_bytes(own)
    for _ in range(2):
        with pytest.raises(skewless.OutputError, match="not a skewless export"):
            trips_output.export(None, alone, format="onnx", overwrite=True)
        (alone / "skewless.json").write_text('{"schema": {"n": "int"}}')

    ours = shutil.copytree(export, tmp_path / "ours")
    monkeypatch.setattr(
        "skewless.serving.onnx.writer.write_onnx",
        lambda *arguments, **_: shutil.copytree(ours, arguments[-1].path) and [],
    )
    (export / "model.onnx").write_bytes(own)
    for _ in ("in the place of ours", "beside a SavedModel"):
        with pytest.raises(skewless.OutputError, match=r"model\.onnx: skewless didn't write this"):
            trips_output.export(None, export, format="onnx", overwrite=True)
        as_saved_model(export, overwrite=True)
    assert snapshot(export) == snapshot(SAVED_MODEL) | {"model.onnx": own}


def test_it_nests_as_a_saved_model_does(trips_output, model, export, copy, tmp_path):
    with pytest.raises(skewless.OutputError, match="inside the skewless export"):
        skewless.run(numbers_job(tmp_path, 5), output=export / "out")
    with pytest.raises(skewless.OutputError, match="inside the skewless export"):
        trips_output.save_model(model, export / "model.onnx")
    with pytest.raises(skewless.OutputError, match="not a skewless output"):
        skewless.run(numbers_job(tmp_path, 5), output=export, overwrite=True)
    shutil.copytree(export, copy / "serving/1")
    (copy / "mine").mkdir()
    shutil.copy(export / "model.onnx", copy / "mine")
    skewless.run(numbers_job(tmp_path, 5), output=copy, overwrite=True)
    assert not (copy / "serving").exists() and (copy / "mine/model.onnx").exists()


def test_a_format_that_cannot_be_is_refused_with_the_fix(trips_output, model, tmp_path):
    with pytest.raises(
        skewless.JobError, match=r'only a Keras model.*Leave out format="savedmodel"'
    ):
        trips_output.export(model, tmp_path / "export", format="savedmodel")
    with pytest.raises(skewless.JobError, match=r'no format "onxx". Did you mean "onnx"'):
        trips_output.export(model, tmp_path / "export", format="onxx")
    assert os.listdir(tmp_path) == []


def test_trees_that_were_trained_on_the_raw_table_are_refused(run, tmp_path):
    table = pd.DataFrame({"age": np.arange(20.0, 80), "y": np.arange(60) % 7})
    output = run(table, {"age": "float", "y": "float"}, {"age": ["z_score"], "y": []}, label="y")
    raw = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(table[["age"]], table["y"])
    with pytest.raises(skewless.JobError, match=r'splits feature "age" at .* the raw column'):
        output.export(raw, tmp_path / "raw")
    output.export(raw, tmp_path / "raw", allow_other_fit=True)
    with pytest.raises(skewless.JobError, match=r"Call export\(model, path\)"):
        output.export(tmp_path / "swapped", raw)


def test_xgboost_exports_only_if_it_knows_what_stood_for_a_missing_value(run, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "city": rng.choice([*"abc"], 600)})
    table["y"] = table["x"] + (table["city"] == "a") + rng.normal(size=600)
    table.loc[::4, "x"] = np.nan
    schema = {"x": "optional float", "city": "string", "y": "float"}
    features = {"x": [{"fill_missing": 0}], "city": ["vocabulary", "one_hot"], "y": []}
    output = run(table, schema, features, label="y")
    X, y = output.to_matrix("train")
    knowing = xgboost.XGBRegressor(n_estimators=20, missing=0, n_jobs=1).fit(X, y)
    knowing.save_model(file := tmp_path / "own.json")
    sparse = xgboost.XGBRegressor(n_estimators=20, n_jobs=1).fit(csr_matrix(X.to_numpy()), y)
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(X[["x"]], y, missing=0), 20)
    for model in (sparse, booster, file):
        with pytest.raises(skewless.JobError, match="XGBRegressor with `missing`, which is 0"):
            output.export(model, tmp_path / "1")
    output.export(knowing, tmp_path / "1")
    found = skewless.load_export(tmp_path / "1").predict(table)["predictions"]
    np.testing.assert_allclose(found, sparse.predict(csr_matrix(X.to_numpy())), atol=1e-5)
    exact = xgboost.XGBRegressor(n_estimators=20, tree_method="exact", n_jobs=1).fit(X, y)
    output.export(exact, tmp_path / "2")


def test_columns_and_features_may_have_any_name(run, tmp_path, recwarn):
    data = {"valid": [1, 2], "label": [3, 4], "tags": [["a", "a"], ["b"]], "a b": [5, 6]}
    features = {"valid": [], "label": [], "tags": ["vocabulary"], "0": {"from": "a b"}}
    output = run(data, dict.fromkeys(data, "int") | {"tags": "list of string"}, features)
    recwarn.clear()
    output.export(None, tmp_path / "export", format="onnx")
    assert not [w for w in recwarn if w.category is skewless.SkewlessWarning]
    expected = {"valid": [1, 2], "label": [3, 4], "tags": [[0, 0], [1, 0]], "x_0": [5, 6]}
    expected["tags_lengths"] = [2, 1]
    found = skewless.load_export(tmp_path / "export").predict(data)
    assert {key: values.tolist() for key, values in found.items()} == expected
    found = plain(tmp_path / "export", valid=[7], label=[8], tags=[["b"]], a_b=[9])
    assert {name: values.tolist() for name, values in found.items()} == {
        "valid$out": [True],
        "valid$out$out": [7],
        "label$out": [8],
        "tags$out": [[1]],
        "tags_lengths": [1],
        "x_0": [9],
    }


def test_columns_whose_rows_the_file_cannot_take_are_refused(run, tmp_path):
    data = {"id": [2**53 + 1, None], "blob": [b"\xff\x00", b"a"], "fine": [2**62, 1]}
    schema = {"id": "optional int", "blob": "bytes", "fine": "int"}
    output = run(data, schema, {name: [{"hash": 9}] for name in data})
    for name, fix in (("id", "Declare the column as a string"), ("blob", "in hex or base64")):
        model = lightgbm.LGBMRegressor(verbose=-1).fit(
            output.to_pandas(features=["fine", name]), [0, 1]
        )
        with pytest.raises(skewless.DataError, match=f'column "{name}" has values.*{fix}'):
            output.export(model, tmp_path / "export")


FIRST = """
<ir_version: 10, opset_import: ["": 21]>
first (float[n, 2] x) => (float[n, 2] y) { t = Abs(x)  y = Sqrt(t) }
"""
OLD = """
<ir_version: 6, opset_import: ["": 11]>
old (float[n, 2] t) => (float[n] x) <bool yes = {1}> {
    y = ReduceSum<axes = [1], keepdims = 0>(t)
    x = If(yes) <then_branch = a () => (float[n] z) { z = Neg(y) },
                 else_branch = b () => (float[n] z) { z = Identity(y) }>
}
"""
NEW = """
<ir_version: 11, opset_import: ["": 23, "own": 1]>
new (float[n, 2] t) => (float[n] x) { y = Einsum<equation = "ij->i">(t)  x = own.Minus(y) }
<domain: "own", opset_import: ["": 23]>
Minus (t) => (y) { y = Neg(t) }
"""


@pytest.mark.parametrize("second", [OLD, NEW], ids=["older", "newer"])
def test_parts_of_other_versions_and_with_the_same_names_are_joined(second, monkeypatch):
    first, second = map(onnx.parser.parse_model, (FIRST, second))
    second.graph.node[0].name = second.graph.node[0].doc_string = second.doc_string = "/home/me"
    second.graph.node[0].metadata_props.add(key="stack", value="/home/me")
    parts = [Part(first, {"x": "t"}, {"y": "$seam"}), Part(second, {"t": "$seam"}, {"x": "y"})]
    file = joined(parts, ["y"], {})
    onnx.checker.check_model(file, full_check=True)
    assert onnxruntime.InferenceSession(file).run(None, {"t": [[-4, 9]]})[0].tolist() == [-5]
    assert b"/home" not in file
    monkeypatch.setattr(joining, "MOST_BYTES", 100)
    with pytest.raises(skewless.JobError, match=r"over 2 GB.*top_k"):
        joined(parts, ["y"], {})
