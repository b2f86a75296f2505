"""`export` and `verify` fail on a wrong ONNX file, and on no right one."""

import hashlib
import json
import os
import shutil
from dataclasses import replace

import keras
import lightgbm
import numpy as np
import onnx
import pytest
import tensorflow as tf
import xgboost
from onnx import numpy_helper
from sklearn import ensemble, linear_model, model_selection, pipeline, preprocessing, svm

import skewless
from skewless.serving.models import kinds
from skewless.serving.onnx import features as onnx_features
from skewless.serving.onnx import writer
from skewless.serving.onnx.joining import graphs_in
from skewless.transforms.onnx import workarounds
from support import ROOT, snapshot

pytestmark = pytest.mark.without_beam
CITIES = ["Seoul", "New York", "Lagos", "Ελλάς"]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """It keeps no sample, so only made-up rows can find a fault."""
    rng = np.random.default_rng(0)
    cities, fares = rng.integers(0, 4, 1000), rng.uniform(1, 50, 1000).round(2)
    data = {
        "city": [CITIES[n] for n in cities],
        "fare": fares,
        "y": fares > rng.normal(10 * cities, 30),
    }
    job = {
        "schema": {"city": "string", "fare": "float", "y": "bool"},
        "features": {
            "city": [{"vocabulary": {"oov_buckets": 100}}],
            "fare": ["log1p", "z_score"],
            "y": [],
        },
        "label": "y",
        "output": {"path": str(tmp_path_factory.mktemp("proof") / "out"), "sample_rows": 0},
    }
    return skewless.run(job, data=data)


@pytest.fixture(scope="module")
def model(output):
    return lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(*output.to_matrix("train"))


@pytest.fixture(scope="module")
def exported(output, model, tmp_path_factory):
    output.export(model, folder := tmp_path_factory.mktemp("proof") / "1")
    return folder


def attribute(file, name):
    nodes = (node for graph in graphs_in(file.graph) for node in graph.node)
    return next(x for node in nodes for x in node.attribute if x.name == name)


def change(tensor, function):
    array = numpy_helper.to_array(tensor).copy()
    function(array)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def rewrite(folder, damage):
    """With a new checksum, so that only the comparisons can tell."""
    damage(file := onnx.load(folder / "model.onnx"))
    onnx.save(file, folder / "model.onnx")
    about = json.loads((folder / "skewless.json").read_text())
    about["proof"]["sha256"] = hashlib.sha256((folder / "model.onnx").read_bytes()).hexdigest()
    (folder / "skewless.json").write_text(json.dumps(about))


def swap_two_ids(file):
    """In the table of the four cities, which alone has these values."""
    tensors = [x for graph in graphs_in(file.graph) for x in graph.initializer]
    tables = [x for x in tensors if x.data_type == onnx.TensorProto.INT32 and len(x.dims) == 1]
    (ids,) = (x for x in tables if set(numpy_helper.to_array(x)) >= {-1, 0, 1, 2, 3})
    change(ids, lambda array: np.copyto(array, 5 - array, where=np.isin(array, [2, 3])))


def test_verify_passes_with_no_sample_and_the_export_holds_no_token(output, exported):
    *_, rows, answers = output.verify(exported)
    assert "made-up rows through model.onnx: features and `valid` match" in rows
    assert answers.startswith("256 made-up inputs")
    assert len(description := (exported / "skewless.json").read_text()) < 30_000
    assert not any(city in description for city in CITIES)


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        (swap_two_ids, r'Feature "city": the file gives [23], but the saved graph gives [23], for'),
        (
            lambda file: change(attribute(file, "leaf_weights").t, lambda x: x.__imul__(1.001)),
            'Output "predictions": .* but at the export, the model\'s own library gave',
        ),
        (
            lambda file: change(attribute(file, "nodes_splits").t, lambda x: x.__iadd__(1e-6)),
            'Output "predictions": .* for the made-up features {"city": ',
        ),
    ],
    ids=["vocabulary", "leaves", "thresholds"],
)
def test_verify_names_what_changed_in_the_file(output, exported, tmp_path, damage, found):
    rewrite(export := shutil.copytree(exported, tmp_path / "export"), damage)
    with pytest.raises(skewless.VerificationError, match=found) as caught:
        output.verify(export)
    assert len(str(caught.value).splitlines()) == 3


@pytest.mark.parametrize("damage", ["flip", "truncate", "remove", "description"])
def test_verify_fails_on_a_damaged_file(output, exported, tmp_path, damage):
    export = shutil.copytree(exported, tmp_path / "export")
    data = (file := export / "model.onnx").read_bytes()
    if damage == "description":
        about = json.loads((export / "skewless.json").read_text())
        about["proof"]["answers"]["predictions"] = "AAAA"
        (export / "skewless.json").write_text(json.dumps(about))
    elif damage == "remove":
        file.unlink()
    else:
        file.write_bytes(data[:999] if damage == "truncate" else data.replace(b"fit_id", b"fit_ie"))
    with pytest.raises(skewless.VerificationError, match=r"is damaged|not the file that `export`"):
        output.verify(export)


@pytest.mark.parametrize(
    "edit",
    [
        lambda about: about["classes"].reverse(),
        lambda about: about["outputs"].update(predictions="valid"),
        lambda about: about["columns"]["fare"]["spelling"].update(timezone="Asia/Seoul"),
        lambda about: about["proof"].pop("description_sha256"),
    ],
)
def test_verify_fails_on_an_edited_description(output, exported, tmp_path, edit):
    file = shutil.copytree(exported, tmp_path / "export") / "skewless.json"
    edit(about := json.loads(file.read_text()))
    file.write_text(json.dumps(about))
    with pytest.raises(skewless.VerificationError, match=r"skewless\.json is not the file"):
        output.verify(file.parent)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_verify_fails_on_a_saved_models_edited_spelling(trips_output, tmp_path, has_checksum):
    trips_output.export(None, tmp_path / "export")
    about = json.loads((file := tmp_path / "export/assets.extra/skewless.json").read_text())
    about["columns"]["fare"]["spelling"]["timezone"] = "Asia/Seoul"
    file.write_text(
        json.dumps(about if has_checksum else about | {"proof": {}, "format_version": 2})
    )
    with pytest.raises(skewless.VerificationError, match=r"skewless\.json is not the file"):
        trips_output.verify(tmp_path / "export")


def test_verify_compares_with_the_records_and_knows_another_fit(trips_output, output, tmp_path):
    trips_output.export(None, export := tmp_path / "export", format="onnx")
    assert (
        "raw rows through model.onnx: features match the records" in trips_output.verify(export)[4]
    )
    with pytest.raises(skewless.VerificationError, match="made from another output"):
        output.verify(export)

    def swap_outputs(file):
        nodes = {node.output[0]: node for node in file.graph.node}
        nodes["city$out"].input[0] = nodes["stops$out"].input[0]

    rewrite(export, swap_outputs)
    with pytest.raises(skewless.VerificationError, match=r'"city": .* but the record holds \d'):
        trips_output.verify(export)


def assert_refused(output, model, folder, found, **options):
    with pytest.raises(skewless.VerificationError, match=found):
        output.export(model, folder / "export", format="onnx", **options)
    assert os.listdir(folder) == []


def test_a_rule_that_is_a_little_off_stops_an_export_and_keeps_the_earlier_one(
    output, model, exported, tmp_path, monkeypatch
):
    op = workarounds.op
    monkeypatch.setattr(
        workarounds,
        "op",
        lambda name, *x, **k: op(name, *x, **k) * 1.00001 if name == "Log" else op(name, *x, **k),
    )
    export = shutil.copytree(exported, tmp_path / "export")
    with pytest.raises(
        skewless.VerificationError, match=r'Feature "fare": .* row {"fare": [\d.]+}'
    ):
        output.export(model, export, overwrite=True)
    assert snapshot(export) == snapshot(exported) and os.listdir(tmp_path) == ["export"]


def converting(monkeypatch, change_inputs):
    """The file's features then read their inputs otherwise than the saved graph's."""
    with_faults = onnx_features.with_faults
    monkeypatch.setattr(
        onnx_features,
        "with_faults",
        lambda inputs, about: with_faults(change_inputs(inputs), about),
    )


def matching(pattern):
    return lambda x: (
        x | {"city": tf.where(tf.strings.regex_full_match(x["city"], pattern), "?", x["city"])}
    )


@pytest.mark.parametrize(
    ("change_inputs", "found"),
    [
        (matching(r"\p{Hangul}{5,}.*"), '"city".*\u1109\u1165'),
        (matching(r".*ΟΣ"), '"city".*ΟΔΟΣ'),
        (matching(r"(?s).{1000}.*"), '"city".*xxxxx'),
        (matching(r".*\x{1F600}.*"), '"city".*😀'),
        (matching(""), r'"valid" is true for .*"city": "".*the value is missing'),
        (
            lambda x: x | {"fare": tf.where(x["fare"] > 1e30, 1e30, x["fare"])},
            r'"fare": (3e\+38|inf)',
        ),
        (lambda x: x | {"fare": tf.where(x["fare"] == -1, np.nan, x["fare"])}, '"valid" is false'),
        (lambda x: x | {"fare": x["fare"] * tf.ones_like(x["fare"])[0]}, "on an empty batch"),
    ],
    ids=["NFD", "final sigma", "long", "emoji", "missing", "extreme", "refused", "empty"],
)
def test_made_up_rows_find_a_fault_that_only_odd_values_show(
    output, tmp_path, monkeypatch, change_inputs, found
):
    converting(monkeypatch, change_inputs)
    assert_refused(output, None, tmp_path, found)


def test_a_bad_row_must_not_harm_the_others(output, tmp_path, monkeypatch):
    def spread(x):
        has_gap = tf.reduce_any(tf.math.is_nan(x["fare"]))
        return x | {"fare": x["fare"] + tf.cast(has_gap, tf.float32)}

    converting(monkeypatch, spread)
    assert_refused(output, None, tmp_path, 'Feature "fare": beside a bad row it is')


@pytest.mark.parametrize("kind", ["own", "skl2onnx"])
def test_one_threshold_that_is_one_float32_off_stops_an_export(
    output, model, tmp_path, monkeypatch, kind
):
    if kind == "skl2onnx":
        model = ensemble.GradientBoostingClassifier(random_state=0).fit(*output.to_matrix("train"))
    to_onnx = kinds.to_onnx

    def damaged(*arguments):
        graph = (converted := to_onnx(*arguments)).graph
        last = np.flatnonzero(attribute(graph, "nodes_featureids").ints)[-1]  # deep in a tree

        def move(thresholds):
            thresholds[last] = float(np.nextafter(np.float32(thresholds[last]), np.float32(9)))

        if kind == "skl2onnx":
            move(attribute(graph, "nodes_values").floats)
        else:
            change(attribute(graph, "nodes_splits").t, move)
        return converted

    monkeypatch.setattr(kinds, "to_onnx", damaged)
    assert_refused(output, model, tmp_path, 'Output "predictions": .* own library gives .*"fare": ')


def test_a_wrong_label_stops_an_export(output, model, tmp_path, monkeypatch):
    to_onnx = writer.Decoding.to_onnx

    def damaged(decoding):
        graph = to_onnx(decoding)
        next(node for node in graph.graph.node if node.op_type == "ArgMax").op_type = "ArgMin"
        return graph

    monkeypatch.setattr(writer.Decoding, "to_onnx", damaged)
    assert_refused(output, model, tmp_path, '"label": .* its predictions stand for', decode=True)


@pytest.mark.parametrize(
    ("base", "method", "found"),
    [
        (lightgbm.LGBMClassifier, "predict_proba", "the model's own library gives"),
        (xgboost.XGBClassifier, "predict_proba", "the model's own library gives"),
        (lightgbm.LGBMClassifier, "predict", "doesn't always give its likeliest class"),
    ],
)
def test_the_users_very_object_is_what_must_agree(output, tmp_path, base, method, found):
    def opposite(self, X):
        return 1 - getattr(base, method)(self, X)

    model = type("Mine", (base,), {method: opposite})().fit(*output.to_matrix("train"))
    assert_refused(output, model, tmp_path, found, decode=method == "predict")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_classifier_with_its_own_rule_is_not_decoded(output, tmp_path):
    tuned = model_selection.TunedThresholdClassifierCV(linear_model.LogisticRegression(), cv=2)
    output.save_model(tuned.fit(*output.to_matrix("train")), file := tmp_path / "m.onnx")
    for model in (tuned, file, svm.SVC(probability=True).fit(*output.to_matrix("train"))):
        with pytest.raises(skewless.JobError, match="has its own rule for choosing a class"):
            output.export(model, tmp_path / "export", decode=True)


def test_a_network_is_held_to_its_weights_and_to_its_own_row(output, tmp_path):
    fare = output.keras_inputs()["fare"]
    scaled = keras.layers.Dense(3, kernel_initializer=keras.initializers.Constant(7))(fare[:, None])
    centred = keras.Model({"fare": fare}, scaled - keras.ops.mean(scaled))
    assert_refused(output, centred, tmp_path, '"predictions" depends on its batch, or on chance')
    output.export(keras.Model({"fare": fare}, scaled), export := tmp_path / "export", format="onnx")

    def damage(file):
        tensors = (x for graph in graphs_in(file.graph) for x in graph.initializer)
        kernel = next(x for x in tensors if numpy_helper.to_array(x).tolist() == [[7] * 3])
        change(kernel, lambda x: x.put(1, 7.01))

    rewrite(export, damage)
    with pytest.raises(skewless.VerificationError, match="the model's own library gave"):
        output.verify(export)


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBClassifier(),
        linear_model.LogisticRegression(C=1e6),
        pipeline.make_pipeline(preprocessing.StandardScaler(), ensemble.ExtraTreesClassifier(5)),
        svm.SVR(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_right_model_passes(output, estimator, tmp_path):
    matrix, label = output.to_matrix("train")
    output.export(estimator.fit(matrix, label), tmp_path / "export")
    assert "answers as the native model did" in output.verify(tmp_path / "export")[-1]


def test_a_native_model_may_refuse_made_up_rows(output, model, tmp_path, monkeypatch):
    to_onnx = kinds.to_onnx

    def picky(*arguments):
        converted = to_onnx(*arguments)

        def native(inputs):
            if (inputs["$matrix"][:, 0] > 50).any():
                raise ValueError("an unknown category")
            return converted.native(inputs)

        return replace(converted, native=native)

    monkeypatch.setattr(kinds, "to_onnx", picky)
    output.export(model, tmp_path / "export")
    assert 0 < int(output.verify(tmp_path / "export")[-1].split()[0]) < 256


def logarithms(dtype):
    def function(inputs):
        tf.debugging.assert_positive(price := tf.strings.to_number(inputs["price"], dtype))
        return {"z": tf.cast((tf.math.log1p(price) - 12) / 0.1, tf.float32), "y": inputs["y"]}

    return function


def test_rounding_in_users_code_stops_an_export_only_if_it_changes_a_prediction(run, tmp_path):
    """The function refuses most made-up rows. TensorFlow's float32 log1p is not rounded exactly."""
    steps = np.random.default_rng(0).integers(0, 200, 2000)
    data = {"price": [str(150_000 + 137 * step) for step in steps], "y": steps % 2}
    for dtype in ("float32", "float64"):
        more = {"preprocessing_fn": logarithms(dtype), "label": "y", "name": dtype}
        output = run(data, {"price": "string", "y": "int"}, None, **more)
        output.export(None, tmp_path / dtype / "features", format="onnx")
        model = xgboost.XGBClassifier(max_depth=12).fit(*output.to_matrix("train"))
        if dtype == "float32":
            with pytest.raises(
                skewless.VerificationError, match=r'last bits of "z" differ.*\n.*64'
            ):
                output.export(model, tmp_path / "export")
    output.export(model, tmp_path / "export")
    found = skewless.load_export(tmp_path / "export").predict(data)["predictions"]
    np.testing.assert_allclose(found, model.predict_proba(output.to_matrix("train")[0]), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["1/function", "1/keyed", "1/sequences", "1/text", "2/own_code", "2/trips"]
)
def test_an_output_of_a_release_passes(name, tmp_path):
    output = skewless.load(ROOT / f"tests/release/format{name}/output")
    output.export(None, tmp_path / "export", format="onnx")
    assert (
        "through model.onnx: features match the records" in output.verify(tmp_path / "export")[-2]
    )
