import json
import math
import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import skewless
from forks import forked_command, forked_script
from skewless.cli.main import main
from support import example, serve, shard_records, small_model


def test_an_export_runs_after_it_is_moved_and_the_output_deleted(copy, tmp_path):
    output = skewless.load(copy)
    inputs = output.keras_inputs()
    del inputs["id"]
    dropped = keras.layers.Dropout(0.5)(inputs["fare"][:, None])
    parts = [
        dropped,
        *(keras.ops.cast(inputs[name], "float32")[:, None] for name in ("city", "stops")),
    ]
    model = keras.Model(inputs, keras.layers.Concatenate()(parts))
    model.save(tmp_path / "model.keras")
    output.export(tmp_path / "model.keras", tmp_path / "export")
    (tmp_path / "export").rename(tmp_path / "moved")
    fitted = output.fitted("fare")
    shutil.rmtree(copy)

    def z(fare):
        return (math.log1p(fare) - fitted["z_score"]["mean"]) / fitted["z_score"]["std"]

    expected = [[z(10), 1, 0], [z(fitted["impute"]["value"]), 4, 3]]
    answer = serve(tmp_path / "moved", city=["Busan", ""], fare=[10, math.nan], stops=[0, math.nan])
    np.testing.assert_allclose(answer["predictions"], expected, atol=1e-6)
    answer = serve(
        tmp_path / "moved",
        "serve_examples",
        examples=[example(city=[b"Busan"], fare=[10.0], stops=[0]), example()],
    )
    np.testing.assert_allclose(answer["predictions"], expected, atol=1e-6)
    assert set(tf.saved_model.load(tmp_path / "moved").signatures) == {
        "serving_default",
        "serve_text",
        "serve_examples",
    }


def test_odd_names_and_every_type_reach_serving(run, tmp_path):
    schema = {
        "a b": "float",
        "도시": "string",
        "_x": "bool",
        "Age": "optional bool",
        "age": "optional int",
        "km/h (max)": "timestamp",
        "ids": "list of int",
        "inputs": "int",
    }
    data = dict(
        zip(
            schema,
            [
                [1, 2],
                ["서울", "부산"],
                [True, False],
                [None, True],
                [3, None],
                [0, 3600],
                [[5, 6], []],
                [1, 2],
            ],
            strict=True,
        )
    )
    features = {name: [{"fill_missing": 0}] for name in schema} | {
        "도시": ["vocabulary"],
        "ids": [{"pad": 2}],
    }
    output = run(data, schema, features)
    model = small_model(output)
    model.compile("adam", "mse")
    model.fit(output.dataset().map(lambda x: (x, x["a b"])), verbose=0)
    output.export(model, tmp_path / "export")
    assert len(output.verify(tmp_path / "export")) == 6
    keys = json.loads((tmp_path / "export/assets.extra/skewless.json").read_text())["inputs"]
    assert keys == {name: column.serving_name for name, column in output.manifest.columns.items()}
    request = data | {"Age": [math.nan, 1], "age": [3, math.nan], "ids": [[5, 6], [math.nan] * 2]}
    answer = serve(tmp_path / "export", **{keys[name]: values for name, values in request.items()})
    np.testing.assert_allclose(
        answer["predictions"], model(next(iter(output.dataset(shuffle=False)))), rtol=1e-5
    )


def test_an_export_refuses_what_could_not_serve_or_would_lose_files(trips_output, tmp_path):
    fare = trips_output.keras_inputs()["fare"]
    in_python = keras.layers.Lambda(
        lambda x: tf.numpy_function(np.abs, [x], tf.float32), output_shape=()
    )
    with pytest.raises(skewless.JobError, match="calls Python"):
        trips_output.export(keras.Model({"fare": fare}, in_python(fare)), tmp_path / "export")
    tipped = keras.Input((), name="tipped")
    with pytest.raises(skewless.JobError, match='"tipped" is the label'):
        trips_output.export(keras.Model({"tipped": tipped}, tipped * 2), tmp_path / "export")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(skewless.OutputError, match="not a skewless export"):
        trips_output.export(small_model(trips_output), tmp_path, overwrite=True)


def test_with_no_model_it_gives_the_features_and_warms_up_on_no_row(run, tmp_path, capsys):
    data = {
        "name": ["secret", "private"],
        "tags": [["b", "a", "a"], []],
        "n": [31337, 4],
        "y": [0, 1],
    }
    schema = {"name": "string", "tags": "list of string", "n": "int", "y": "int"}
    output = run(data, schema, {"name": [], "tags": ["vocabulary"], "n": [], "y": []}, label="y")
    export = tmp_path / "export"
    assert main(["export", output.path, "--to", str(export)]) == 0
    assert 'Column "tags" is a list. TF Serving\'s batching' in capsys.readouterr().err
    answer = serve(export, name=["x", "y"], tags=[["a", ""], ["b", "c"]], n=[1, 2])
    assert {key: values.tolist() for key, values in answer.items()} == {
        "name": [b"x", b"y"],
        "tags": [[0, 0], [1, 2]],
        "tags_lengths": [1, 2],
        "n": [1, 2],
    }
    assert len(output.verify(export)) == 6

    records = shard_records(export / "assets.extra/tf_serving_warmup_requests")
    requests = [PredictionLog.FromString(record).predict_log.request for record in records]
    signatures = [request.model_spec.signature_name for request in requests]
    assert signatures == ["serving_default", "serve_text", "serve_examples"]
    for signature, request in zip(signatures, requests, strict=True):
        inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        answer = serve(export, signature, **inputs)
        assert (answer["name"].tolist(), answer["n"].tolist()) == ([b"1"], [1])


def test_a_gru_that_is_exported_beside_a_gpu_runs_on_a_cpu(run, tmp_path, monkeypatch):
    """With no GPU here, Keras is told that it has one."""
    output = run(
        {"x": ["a b", "b"]}, {"x": "string"}, {"x": ["tokenize", "vocabulary", {"pad": 2}]}
    )
    inputs = output.keras_inputs()
    steps = keras.layers.Embedding(output.cardinality("x"), 2)(inputs["x"])
    steps = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))(steps)
    model = keras.Model(inputs, (gru := keras.layers.GRU(2))(steps))
    expected = model({"x": np.array([[2, 1]])})
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)
    traced = tf.function(model).get_concrete_function({"x": tf.TensorSpec([None, 2], tf.int64)})
    assert "CudnnRNN" in str(traced.graph.as_graph_def())
    output.export(model, tmp_path / "export")
    assert b"CudnnRNN" not in (tmp_path / "export/saved_model.pb").read_bytes()
    np.testing.assert_allclose(serve(tmp_path / "export", x=["a b"])["predictions"], expected, 1e-5)
    assert gru.use_cudnn == "auto"


UNDER_JAX = """
import os
os.environ["KERAS_BACKEND"] = "jax"
import keras, skewless

class Double(keras.layers.Layer):
    def call(self, x):
        return keras.ops.multiply(x, 2)

output = skewless.load("copy")
city = output.keras_inputs()["city"]
table = keras.layers.Embedding(output.cardinality("city"), 1)
model = keras.Model({"city": city}, Double()(table(city)))
table.set_weights([keras.ops.arange(output.cardinality("city"))[:, None] + 0.5])
assert keras.backend.backend() == "jax"
output.export(model, "export")
"""


def test_a_model_of_the_jax_backend_is_exported(copy, tmp_path):
    done = forked_script(UNDER_JAX, tmp_path)
    assert done.returncode == 0, done.stderr
    assert serve(tmp_path / "export", city=["Seoul", "Busan"])["predictions"].tolist() == [[1], [3]]


KILLED = """
import os, tempfile
from skewless.serving.export import exporter
tempfile.tempdir = os.path.abspath("tmp")
exporter._publish = lambda *_: os.kill(os.getpid(), 9)
"""


def test_what_a_killed_export_leaves_is_no_version_and_the_next_removes_it(
    trips_output, tmp_path, monkeypatch
):
    (temporary := tmp_path / "tmp").mkdir()
    arguments = ["export", trips_output.path, "--to", "serving/1"]
    assert forked_command(*arguments, cwd=tmp_path, before=KILLED).returncode == -9
    (left,) = os.listdir(tmp_path / "serving")
    abandoned = set(os.listdir(temporary))
    assert left.startswith(".") and abandoned
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    trips_output.export(None, tmp_path / "serving/2")
    assert os.listdir(tmp_path / "serving") == ["2"]
    assert abandoned.isdisjoint(os.listdir(temporary))
