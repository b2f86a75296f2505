"""`decode`: from a model's predictions to the name of a class, or to the label's own units."""

import json
from dataclasses import dataclass, replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LinearRegression

import skewless
from skewless.serving.export.decoding import Decoding, Prediction
from skewless.serving.export.inputs import from_typed
from skewless.serving.export.labels import Labels
from skewless.transforms.onnx.session import open_session, run_session

ROWS = 240
RNG = np.random.default_rng(0)
STORES = np.array(["Zürich", "New York", "Oslo"])[np.arange(ROWS) % 3]
DATA = {
    "x": RNG.normal(size=ROWS),
    "words": [" ".join(["a", "b", "c"][: 1 + n % 3]) for n in range(ROWS)],
    "store": STORES,
    "region": [None if n % 4 == 0 else n % 4 for n in range(ROWS)],
    "animal": np.repeat(["cat", "dog", "émeu"], [120, 80, 40]),
    "code": np.repeat([70, -5, 2**60 + 1], [120, 80, 40]),
    "flag": np.arange(ROWS) % 2 == 0,
    "click": np.arange(ROWS) % 2,
    "digit": np.arange(ROWS) % 4,
    "stars": 1 + np.arange(ROWS) % 5,
    "sales": RNG.integers(1, 1000, ROWS) * np.where(STORES == "Oslo", 1000, 1),
    "same": np.full(ROWS, 7),
}
SCHEMA = dict.fromkeys(DATA, "int") | {"x": "float", "flag": "bool", "region": "optional int"}
SCHEMA |= dict.fromkeys(["words", "store", "animal"], "string")
SALES = DATA["sales"].astype(float)


@dataclass(frozen=True)
class SignedRoot(skewless.Op):
    name = "signed_root"

    def result(self, given):
        return given.with_base("float")

    def apply(self, x, fitted):
        return x.with_flat(tf.sign(x.floats()) * tf.sqrt(tf.abs(x.floats())) / 0.1)

    def invert(self, values, fitted):
        values = values * 1.0
        values *= 0.1
        return np.where(values < 0, -(values**2), values**2)


@dataclass(frozen=True)
class RootByLoop(SignedRoot):
    name = "root_by_loop"

    def invert(self, values, fitted):
        return np.array([value**2 if value > 0 else 0 for value in values.tolist()])


def of(column, *ops):
    return {"from": column, "ops": list(ops)}


LABELS = {
    "y_text": of("animal", "vocabulary"),
    "y_ints": of("code", "vocabulary"),
    "y_one_hot": of("animal", "vocabulary", "one_hot"),
    "y_shared": of("animal", {"vocabulary": {"shared": "animals"}}),
    "y_bool": of("flag"),
    "y_test": {"expr": "sales > 500"},
    "y_click": of("click"),
    "y_float_click": {"expr": "click / 1"},
    "y_digit": of("digit"),
    "y_stars": of("stars"),
    "y_sign": {"expr": "click * 2 - 1"},
    "y_from_1": {"expr": "click + 1"},
    "y_buckets": of("sales", {"bucketize": 3}),
    "y_tags": of("words", "tokenize", "vocabulary", "multi_hot"),
    "y_int": of("sales"),
    "y_log": of("sales", {"clip": {"min": 0}}, "log1p", "z_score"),
    "y_range": of("sales", "min_max"),
    "y_robust": of("sales", "robust_scale"),
    "y_rank": of("sales", "quantile_scale"),
    "y_constant": of("same", "quantile_scale"),
    "y_per": of("sales", {"z_score": {"per": "store"}}),
    "y_per_int": of("sales", {"min_max": {"per": "region"}}),
    "y_per_feature": of("sales", {"z_score": {"per": "y_digit"}}),
    "y_thousands": {"expr": "sales / 1000", "ops": ["z_score"]},
    "y_expr_log": {"expr": "log(sales)", "ops": ["z_score"]},
    "y_expr_scaled": {"expr": "y_range - 1"},
    "y_plain_text": of("animal"),
    "y_plugin": of("sales", "signed_root"),
    "y_loop": of("sales", "root_by_loop"),
    "y_hour": of("digit", {"cyclic": 24}),
}


def run(folder, features, label):
    job = {"schema": SCHEMA, "features": features, "label": label, "output": {"path": str(folder)}}
    return skewless.run(job | {"plugins": [SignedRoot, RootByLoop]}, data=DATA)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    pets = of("animal", "lower", "tokenize", {"vocabulary": {"shared": "animals"}}, {"pad": 2})
    features = {"x": [], "w": of("words", "tokenize", "vocabulary", "pad"), "pets": pets}
    return run(tmp_path_factory.mktemp("labels") / "out", features | LABELS, list(LABELS))


def decoding(output, label, values, last_op="", class_values=None, decode=True):
    """As if the job had only this label."""
    labels = Labels.of(output._files, output._plugin_ops, decode)
    labels = replace(labels, manifest=replace(labels.manifest, label=(label,)))
    spec = tf.TensorSpec([None, *values.shape[1:]], values.dtype)
    return Decoding(labels, {"predictions": Prediction(spec, last_op, class_values)})


def decoded(output, label, values, *arguments, **keys):
    """The classes and `label`, which must be the same in TensorFlow and in ONNX."""
    values = np.array(values, np.float64)
    own = decoding(output, label, values, *arguments)
    raw = from_typed({name: tf.constant(x) for name, x in keys.items()}, own.columns)
    result = own.labels({"predictions": tf.constant(values)}, own.key_rows(raw))["label"].numpy()
    assert result.shape == values.shape[:1]
    session = open_session(own.to_onnx().SerializeToString())
    in_onnx = run_session(session, {"predictions": values, **keys})["label"]
    assert in_onnx.dtype == result.dtype
    assert in_onnx.tolist() == (
        pytest.approx(result, 1e-12) if result.dtype == float else result.tolist()
    )
    return own.classes, [x.decode() if isinstance(x, bytes) else x for x in result.tolist()]


SCORES = [[0.1, 0.2, 0.7], [5, -1, 2], [0.2, 0.5, 0.3]]
ANIMALS, BIG = ["cat", "dog", "émeu"], 2**60 + 1


@pytest.mark.parametrize(
    ("label", "values", "known", "classes", "expected"),
    [
        ("y_text", SCORES, [], ANIMALS, ["émeu", "cat", "dog"]),
        ("y_one_hot", SCORES, [], ANIMALS, ["émeu", "cat", "dog"]),
        ("y_ints", SCORES, [], [70, -5, BIG], [BIG, 70, -5]),
        (
            "y_shared",
            [[9, 1, 2, 3, 9], [0, 1, 0, 0, 0]],
            [],
            [None, *ANIMALS, None],
            ["émeu", "cat"],
        ),
        ("y_text", [[0.4, 0.6], [0.9, 0.1]], ["", [0, 2]], ["cat", "émeu"], ["émeu", "cat"]),
        ("y_plain_text", SCORES, ["", ANIMALS], ANIMALS, ["émeu", "cat", "dog"]),
        ("y_bool", [[0.2], [0.6]], ["Sigmoid"], [False, True], [False, True]),
        ("y_test", [0.2, -0.2], ["logit"], [False, True], [True, False]),
        ("y_bool", [[0.7, 0.3], [-3, -2]], [], [False, True], [False, True]),
        ("y_click", [0.2, 0.6], ["Sigmoid"], [0, 1], [0, 1]),
        ("y_float_click", [0.2, -0.2], ["logit"], [0.0, 1.0], [1.0, 0.0]),
        ("y_sign", [0.2, 0.6], ["Sigmoid"], [-1, 1], [-1, 1]),
        ("y_from_1", [[0.2], [-0.2]], ["logit"], [1, 2], [2, 1]),
        ("y_range", [0.25, 0], ["Sigmoid"], None, [SALES.min() + np.ptp(SALES) / 4, SALES.min()]),
        ("y_digit", [[0, 0, 1, 0], [0, 0, 0, 1]], [], [0, 1, 2, 3], [2, 3]),
        ("y_stars", SCORES, ["", [1, 3, 5]], [1, 3, 5], [5, 1, 3]),
        ("y_stars", [[2.25], [-0.5]], [], None, [2.25, -0.5]),
    ],
)
def test_a_classifier_gives_the_name_of_its_likeliest_class(
    output, label, values, known, classes, expected
):
    assert json.dumps(decoded(output, label, values, *known)) == json.dumps([classes, expected])


Z = np.array([-1.5, 0.0, 0.123456789, 0.5, 1.0, 2.0])
LOGS, (LOW, MIDDLE, HIGH) = np.log1p(SALES), np.quantile(SALES, [0.25, 0.5, 0.75])


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("y_int", Z),
        ("y_log", np.expm1(Z * LOGS.std() + LOGS.mean())),
        ("y_range", Z * np.ptp(SALES) + SALES.min()),
        ("y_robust", Z * (HIGH - LOW) + MIDDLE),
        ("y_rank", np.quantile(SALES, Z.clip(0, 1))),
        ("y_constant", np.full(6, 7)),
        ("y_thousands", (Z * SALES.std() + SALES.mean()) / 1000),
        ("y_plugin", np.sign(Z) * (Z / 10) ** 2),
    ],
)
def test_a_regressor_gives_the_labels_own_units_in_float64(output, label, expected):
    classes, values = decoded(output, label, Z[:, None])
    assert classes is None
    np.testing.assert_allclose(values, expected, 1e-12)


def test_a_sine_and_a_cosine_give_the_hour(output):
    assert decoded(output, "y_hour", [[1, 0], [-0.3, 0.3]])[1] == pytest.approx([6, 21])


def test_a_label_that_is_scaled_per_key_goes_by_each_rows_key(output):
    keys = np.array(["Oslo", "Zu\u0308rich", "New\u00a0York", "Lagos"], object)
    groups = [SALES[store == STORES] for store in ("Oslo", "Zürich", "New York")] + [SALES]
    _, values = decoded(output, "y_per", [0.5] * 4, store=keys)
    np.testing.assert_allclose(values, [own.mean() + own.std() / 2 for own in groups], 1e-12)

    _, values = decoded(output, "y_per_int", [1] * 3, region=np.array([2, np.nan, 9]))
    assert values == [SALES[2::4].max(), SALES[::4].max(), SALES.max()]


@pytest.mark.parametrize(
    ("label", "shape", "known", "cause"),
    [
        ("y_bool", [1], ["BiasAdd"], "not from a sigmoid.*End a network with a sigmoid"),
        ("y_click", [], [], "not from a sigmoid"),
        ("y_text", [], [], "it has 3 classes.*Train a classifier"),
        ("y_text", [4], ["Softmax"], "it has 3 classes"),
        ("y_text", [2], ["", [1, 3]], "the class 3, which is no value of the label"),
        ("y_stars", [5], ["", [0, 1, 2, 3, 4]], "the class 0, which is no value of the label"),
        ("y_log", [2], ["", [0, 1]], "which is no value of the label"),
        ("y_stars", [5], ["Softmax"], "a row has 1 value of it"),
        ("y_stars", [1], ["Sigmoid"], "runs from 1 to 5 in the records.*sigmoid can't give"),
        ("y_buckets", [3], [], "bucketize can't be undone"),
        ("y_tags", [3], ["Sigmoid"], "a row may have several of its classes"),
        ("y_expr_log", [], [], "its expr uses log.*such as log1p"),
        ("y_expr_scaled", [], [], "its expr uses min_max"),
        ("y_per_feature", [], [], 'per "y_digit", which is not a column'),
        ("y_loop", [], [], "the `invert` of root_by_loop can't go into a graph"),
    ],
)
def test_what_cannot_be_known_is_refused_only_with_decode(output, label, shape, known, cause):
    values = np.zeros([1, *shape])
    with pytest.raises(skewless.JobError, match=f'Label "{label}" can\'t be decoded: .*{cause}'):
        decoded(output, label, values, *known)
    classes = {"y_buckets": [0, 1, 2], "y_tags": ["a", "b", "c"]}
    assert decoding(output, label, values, *known, decode=False).classes == classes.get(label)


def test_a_saved_model_decodes_each_label_in_every_signature(output, tmp_path):
    inputs = {name: output.keras_inputs()[name] for name in ("x", "w")}
    words = keras.layers.Embedding(output.cardinality("w"), 2, mask_zero=True)(inputs["w"])
    pooled = keras.layers.GlobalAveragePooling1D()(words)
    hidden = keras.layers.Concatenate()([pooled, inputs["x"][:, None]])
    heads = {"y_text": (3, "softmax"), "y_per": (1, None), "y_bool": (1, "sigmoid")}
    keras.utils.set_random_seed(0)
    model = keras.Model(
        inputs, {name: keras.layers.Dense(*head)(hidden) for name, head in heads.items()}
    )
    output.export(model, tmp_path / "1", decode=True)
    assert sum("in a Session" in line for line in output.verify(tmp_path / "1")) == 3

    rows = {name: list(DATA[name][:30]) for name in ("x", "words", "store")}
    got = skewless.load_export(tmp_path / "1").predict(rows)
    assert got["y_text_label"].tolist() == [ANIMALS[n] for n in got["y_text"].argmax(1)]
    assert got["y_bool_label"].tolist() == (got["y_bool"][:, 0] > 0.5).tolist()
    groups = [SALES[store == STORES] for store in rows["store"]]
    expected = [
        own.mean() + own.std() * float(z) for own, z in zip(groups, got["y_per"][:, 0], strict=True)
    ]
    np.testing.assert_allclose(got["y_per_label"], expected, 1e-12)


def test_decode_needs_a_model_and_an_output_that_is_named_as_a_label(output, tmp_path):
    with pytest.raises(skewless.JobError, match="decode=True needs a model"):
        output.export(None, tmp_path / "1", decode=True)
    x = output.keras_inputs()["x"]
    with pytest.raises(skewless.JobError, match="can't tell which label the model predicts"):
        output.export(keras.Model(x, x * 2), tmp_path / "1", decode=True)
    assert list(tmp_path.iterdir()) == []


def scaled_and_named(inputs):
    import tensorflow_transform as tft

    ids = tft.compute_and_apply_vocabulary(inputs["animal"])
    return {"x": inputs["x"], "ids": ids, "scaled": tft.scale_to_z_score(inputs["sales"])}


def test_of_a_preprocessing_fns_labels_only_a_vocabularys_ids_are_decoded(tmp_path):
    job = {"schema": SCHEMA, "preprocessing_fn": scaled_and_named, "label": ["ids", "scaled"]}
    output = skewless.run(job | {"output": {"path": str(tmp_path / "out")}}, data=DATA)
    assert decoded(output, "ids", SCORES) == (ANIMALS, ["émeu", "cat", "dog"])
    with pytest.raises(skewless.JobError, match="it comes from the preprocessing_fn"):
        decoded(output, "scaled", Z)


def test_an_onnx_export_asks_for_the_labels_key_though_its_model_does_not_read_it(tmp_path):
    output = run(tmp_path / "out", {"x": [], "y": LABELS["y_per"]}, "y")
    matrix, label = output.to_matrix("train")
    output.export(model := LinearRegression().fit(matrix, label), tmp_path / "1", decode=True)
    output.verify(tmp_path / "1")
    got = skewless.load_export(tmp_path / "1").predict({"x": [0.5], "store": ["Oslo"]})
    z, oslo = model.intercept_ + model.coef_[0] / 2, SALES[STORES == "Oslo"]
    np.testing.assert_allclose(got["label"], [oslo.mean() + oslo.std() * z], 1e-6)


def test_a_regressor_of_the_raw_label_is_not_decoded(tmp_path):
    output = run(tmp_path / "out", {"x": [], "y": LABELS["y_log"]}, "y")
    model = LinearRegression().fit(output.to_matrix("train")[0], SALES)
    with pytest.raises(skewless.JobError, match=r"the model predicts about 1\d{5}\. Train it"):
        output.export(model, tmp_path / "1", decode=True)
    output.export(model, tmp_path / "1")
