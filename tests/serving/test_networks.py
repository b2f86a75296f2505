"""Keras models and .onnx files, as parts of an ONNX export. PyTorch is in test_torch.py."""

import keras
import numpy as np
import onnx
import onnx.parser
import pytest
import skl2onnx
import tensorflow as tf
from keras import layers
from sklearn.linear_model import LogisticRegression

import skewless
from skewless.serving.models import kinds
from skewless.transforms.onnx.session import SessionFailure, open_session, run_session

ROWS = 20_000
RNG = np.random.default_rng(0)
WORDS = np.array([" ".join(RNG.choice(list("abcdefg"), 1 + n % 9)) for n in range(200)])
DATA = {
    "fare": RNG.normal(size=ROWS).astype(np.float32),
    "zone/id": RNG.integers(0, 9, ROWS),
    "note": RNG.choice(WORDS, ROWS),
    "tip": RNG.choice(["none", "small", "big"], ROWS, p=[0.6, 0.3, 0.1]),
}
CLASSES = ["none", "small", "big"]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    features = {
        "fare": [],
        "zone/id": ["vocabulary"],
        "words": {"from": "note", "ops": ["tokenize", "vocabulary", "pad"]},
        "note": [],
        "ragged": {"from": "note", "ops": ["tokenize", "vocabulary"]},
        "tip": ["vocabulary"],
    }
    schema = {"fare": "float", "zone/id": "int", "note": "string", "tip": "string"}
    path = str(tmp_path_factory.mktemp("networks") / "out")
    job = {"schema": schema, "features": features, "label": "tip"}
    return skewless.run(
        job | {"output": {"path": path, "shuffle": False, "format": "parquet"}}, data=DATA
    )


@pytest.fixture(scope="module")
def batch(output):
    features = ["fare", "zone/id", "words"]
    features = next(iter(output.batches("train", ROWS, shuffle=False, features=features)))[0]
    return features | {"$matrix": np.stack([features["fare"], features["zone/id"]], 1)}


def converted(output, model):
    return kinds.to_onnx(kinds.opened(model, None), output._files)


def assert_agrees(model, batch, expected):
    """In plain onnxruntime: for all the rows, for one, and for none."""
    session = open_session(model.graph.SerializeToString())
    for rows in (ROWS, 1, 0):
        inputs = {x.name: batch[x.name][:rows] for x in session.get_inputs()}
        few = {name: values[:3] for name, values in inputs.items()}
        for got, count in (run_session(session, inputs), rows), (model.native(few), min(rows, 3)):
            assert got.keys() == expected.keys()
            for name, values in expected.items() if rows else ():
                np.testing.assert_allclose(got[name], values[:count], 0, 1e-5, strict=True)
            assert {len(values) for values in got.values()} == {count}


@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict", "ignore:Layer 'lstm'")
def test_keras_with_masks_recurrence_attention_and_several_outputs_agrees_with_predict(
    output, batch
):
    keras.utils.set_random_seed(0)
    inputs = {name: x for name, x in output.keras_inputs().items() if name in batch}
    words = layers.Embedding(output.cardinality("words"), 4, mask_zero=True)(inputs["words"])
    steps = layers.LSTM(4, return_sequences=True)(layers.MultiHeadAttention(2, 2)(words, words))
    zones = layers.Embedding(output.cardinality("zone/id"), 3)(inputs["zone/id"])
    fares = layers.Normalization(mean=1.0, variance=2.0)(inputs["fare"][:, None])
    hidden = layers.Dense(8, "gelu")(layers.Concatenate()([layers.GRU(4)(steps), zones, fares]))
    hidden = layers.Dropout(0.5)(keras.ops.log1p(keras.ops.abs(keras.ops.expm1(hidden))))
    model = keras.Model(inputs, {"tip": layers.Dense(3, "softmax")(hidden), "per word": steps})
    expected = model.predict_on_batch({name: batch[name] for name in inputs})
    expected = {"tip": expected["tip"], "per_word": expected["per word"]}
    assert_agrees(converted(output, model), batch, expected)


class OnFare(keras.Model):
    def __init__(self):
        super().__init__()
        self.logit = layers.Dense(1)

    def call(self, features):
        return self.logit(features["fare"][:, None])


def test_a_subclass_needs_only_the_features_that_it_reads(output, batch):
    expected = (model := OnFare())({"fare": batch["fare"]}).numpy()
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    own = converted(output, model)
    assert own.features == ["fare"]
    assert own.graph.graph.output[0].doc_string == "logit"
    assert_agrees(own, batch, {"predictions": expected})


@pytest.mark.parametrize("format", ["savedmodel", "onnx"])
def test_a_keras_model_on_the_matrix_gives_its_predictions_and_classes(output, format, tmp_path):
    matrix, _ = output.to_matrix("train", features=["fare", "zone/id"])
    (model := keras.Sequential([layers.Dense(3, "softmax")])).build((None, 2))
    output.export(model, tmp_path / "1", format=format, decode=True)
    got = skewless.load_export(tmp_path / "1").predict({n: DATA[n] for n in ("fare", "zone/id")})
    expected = model.predict_on_batch(matrix.to_numpy(np.float32))
    np.testing.assert_allclose(got["predictions"], expected, 0, 1e-5)
    names = [CLASSES[n] for n in got["predictions"].argmax(1)]
    assert got["label"].tolist() == names


class Lookup(layers.Layer):
    def call(self, ids):
        return tf.gather(np.arange(20, dtype=np.float32).reshape(10, 2), ids)


def test_an_embedding_of_a_plain_int_fails_below_0_and_not_for_an_invalid_row(run, tmp_path):
    output = run({"i": [*range(10), None]}, {"i": "optional int"}, {"i": [{"fill_missing": 0}]})
    inputs = output.keras_inputs()
    output.export(keras.Model(inputs, Lookup()(inputs["i"])), tmp_path / "export", format="onnx")
    session = open_session((tmp_path / "export/model.onnx").read_bytes())
    found = run_session(session, {"i": np.array([9, 12.5])})
    assert (found["predictions"][0].tolist(), found["valid"].tolist()) == ([18, 19], [True, False])
    with pytest.raises(SessionFailure, match="out of data bounds"):
        run_session(session, {"i": np.array([-1.0])})


def mean_of_ragged(lists):
    return tf.reduce_mean(tf.cast(lists, tf.float32), 1)


@pytest.mark.parametrize(
    ("feature", "layer", "cause"),
    [
        (
            "zone/id",
            lambda: layers.Hashing(3, name="mine"),
            "the op StringToHashBucketFast, in .*mine",
        ),
        ("zone/id", lambda: layers.IntegerLookup(vocabulary=[1], name="mine"), "table, in .*mine"),
        ("ragged", lambda: layers.Lambda(mean_of_ragged, ()), '"ragged" as a RaggedTensor'),
        ("zone/id", lambda: layers.Embedding(9, 2), 'no embedding for id 9 of feature "zone/id"'),
        ("fare", lambda: layers.ReLU(dtype="float16", name="half"), '"half" computes in float16'),
    ],
)
def test_a_layer_that_onnx_cannot_run_is_refused_by_name(output, feature, layer, cause):
    x = output.keras_inputs()[feature]
    with pytest.raises(skewless.JobError, match=cause):
        converted(output, keras.Model(x, layer()(x)))


def onnx_file(folder, graph, opset=17, ir=8, **options):
    header = f'<ir_version: {ir}, opset_import: ["": {opset}, "mine": 1]> '
    onnx.save(onnx.parser.parse_model(header + graph), folder / "model.onnx", **options)
    return folder / "model.onnx"


FILES = {
    "features, with other types and a last axis": (
        """g (double[N, 1] fare, int32[N] zone_id, float[N] unused) => (double[N, 1] y) {
            predictions = Cast<to = 11>(zone_id)
            axes = Constant<value_ints = [1]>()
            column = Unsqueeze(predictions, axes)
            y = Mul(fare, column)
        }""",
        {},
        lambda x: x.prod(1, keepdims=True),
    ),
    "one row at a time": (
        """g (double[1, 2] X) => (double[1, 1] y) <int64[2] shape = {1, 1}> {
            sum = ReduceSum(X)
            y = Reshape(sum, shape)
        }""",
        {},
        lambda x: x.sum(1, keepdims=True),
    ),
    "a shape that is stated wrongly": (
        "g (double[N, 2] X) => (double[1] y) { y = Neg(X) }",
        {},
        np.negative,
    ),
    "four rows at a time": (
        "g (double[4, 2] X) => (double[4, 2] y) { y = Neg(X) }",
        {},
        np.negative,
    ),
    "opset 9, with its weights among the inputs": (
        """g (double[N, 2] X, double[1, 2, 1] w = {1, 2}) => (double[N, 2, 1] y) {
            cube = Unsqueeze<axes = [2]>(X)
            scores = Mul(cube, w)
            y = Softmax(scores)
        }""",
        {"opset": 9, "ir": 3},
        lambda x: (np.exp(x * [1, 2]) / np.exp(x * [1, 2]).sum(1, keepdims=True))[..., None],
    ),
}


@pytest.mark.parametrize(("graph", "versions", "oracle"), FILES.values(), ids=FILES)
def test_an_onnx_file_takes_features_or_the_matrix(
    output, batch, tmp_path, graph, versions, oracle
):
    model = converted(output, onnx_file(tmp_path, graph, **versions))
    assert_agrees(model, batch, {"predictions": oracle(batch["$matrix"])})


def test_an_onnx_file_takes_text(output, tmp_path):
    graph = """g (string[N, 1] note) => (bool[N, 1] y) <string a = {"é"}> {y = Equal(note, a)}"""
    model = converted(output, onnx_file(tmp_path, graph, opset=19, ir=9))
    assert_agrees(
        model,
        {"note": np.array(["é", "e"] * (ROWS // 2), object)},
        {"predictions": np.arange(ROWS)[:, None] % 2 == 0},
    )


@pytest.mark.parametrize("zipmap", [True, False])
def test_a_stock_classifier_gives_probabilities_and_knows_its_classes(output, batch, zipmap):
    matrix = batch["$matrix"].astype(np.float32)
    fitted = LogisticRegression().fit(matrix, 2 * (matrix[:, 0] > 0.1 * matrix[:, 1]))
    model = converted(output, skl2onnx.to_onnx(fitted, matrix[:1], options={"zipmap": zipmap}))
    assert model.class_values == [0, 2]
    assert_agrees(model, batch, {"predictions": fitted.predict_proba(matrix)})


def test_weights_in_another_file_are_taken_in_or_missed(output, batch, tmp_path):
    model = onnx.load(onnx_file(tmp_path, "g (double[N, 2] X) => (double[N] y) {y = MatMul(X, w)}"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2.0, 3.0]), "w"))
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, file := tmp_path / "model.onnx", **options)
    own = converted(output, file)
    (tmp_path / "weights").unlink()
    assert_agrees(own, batch, {"predictions": batch["$matrix"] @ [2, 3]})
    with pytest.raises(skewless.JobError, match=r"model\.onnx: its weights are in another file"):
        converted(output, file)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float[N] fare) => (float[N] y) {y = mine.Magic(fare)}", "needs the op Magic"),
        ("(float[N] tip) => (float[N] y) {y = Neg(tip)}", '"tip" is a label or the weight'),
        ("(float[N] fare, float[N] fair) => (float[N] y) {y = Add(fare, fair)}", 'mean "fare"'),
        (
            "(float[N, 3] X) => (float[N, 3] y) {y = Neg(X)}",
            r"\[None, 3\], and the matrix \[None, 2",
        ),
        (
            "(int64[N] fare) => (int64[N] y) {y = Neg(fare)}",
            'takes int64, and feature "fare" is float',
        ),
        ("(int64[N, 9] words) => (int64[N, 9] y) {y = Neg(words)}", "a dynamic axis"),
        ("(float[N] fare) => (float[1] y) {y = ReduceSum(fare)}", "give a row per row"),
        (
            "(float[N] fare) => (float[N] y) {y = Add(fare, lost)}",
            "doesn't load in plain onnxruntime",
        ),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_its_name(output, tmp_path, graph, cause):
    with pytest.raises(skewless.JobError, match=f"model.onnx: the model.*{cause}"):
        converted(output, onnx_file(tmp_path, f"g {graph}"))


@pytest.mark.parametrize("size", [0, 2, 40])
def test_a_file_that_is_cut_short_is_called_damaged(output, tmp_path, size):
    file = onnx_file(tmp_path, "g (float[N] fare) => (float[N] y) {y = Neg(fare)}")
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(skewless.JobError, match=r"model\.onnx: .*damaged"):
        converted(output, file)
