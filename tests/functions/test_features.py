"""A function's features have a cardinality, a vocabulary, a place in the report, and drift."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import skewless

CITIES = ["New York"] * 200 + ["b"] * 120 + ["c"] * 60 + ["d"] * 20
DATA = {"city": CITIES, "n": [row % 4 for row in range(400)], "x": list(range(400))}
DATA["text"] = CITIES


def function(inputs):
    import tensorflow_transform as tft

    ids, city = tft.compute_and_apply_vocabulary, inputs["city"]
    words = tf.strings.split(inputs["text"][:, 0])
    return {
        "city": ids(city, top_k=3, num_oov_buckets=2, vocab_filename="cities"),
        "counted": ids(city, store_frequency=True),
        "reserved": ids(city, reserved_tokens=["?"], default_value=0, top_k=2),
        "n": ids(inputs["n"], file_format="tfrecord_gzip"),
        "bucket": tft.bucketize(inputs["x"], 4, epsilon=1e-4),
        "words": ids(words),
        "after padding": ids(words, reserved_tokens=["<pad>"]),
        "hashed": tft.hash_strings(city, 7),
        "z": tft.scale_to_z_score(inputs["x"]),
        "moved": ids(city, vocab_filename="moved") + tf.constant(1, tf.int64),
    }


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    schema = {"city": "string", "n": "int", "x": "float", "text": "string"}
    job = {"schema": schema, "preprocessing_fn": function}
    path = skewless.run(job, data=DATA, output=tmp_path_factory.mktemp("features") / "out").path
    return skewless.load(path)


def test_cardinality(output):
    names = ["city", "counted", "reserved", "n", "bucket"]
    assert [output.cardinality(name) for name in names] == [5, 4, 3, 4, 4]
    for name in ("z", "moved", "hashed"):
        with pytest.raises(skewless.JobError, match="schema gives it no range"):
            output.cardinality(name)


def test_vocabulary_and_decode(output):
    assert output.vocabulary("city") == ["New York", "b", "c"]
    assert output.vocabulary("counted") == ["New York", "b", "c", "d"]
    assert output.vocabulary("reserved") == ["?", "New York", "b"]
    assert output.vocabulary("n") == [3, 2, 1, 0]
    assert output.decode("city", [1, 4, 0]).tolist() == ["b", None, "New York"]
    assert output.decode("counted", [-1, 3]).tolist() == [None, "d"]
    with pytest.raises(skewless.JobError, match="not straight from a vocabulary"):
        output.vocabulary("moved")
    with pytest.raises(skewless.JobError, match="bucket"):
        output.decode("bucket", [0])


def test_padding_that_would_pass_for_a_token_is_refused(output):
    with pytest.raises(skewless.JobError, match=r'"words" uses id 0 .*reserved_tokens'):
        output.keras_inputs(lists="padded")
    assert len(output.batches(features=["after padding"], lists="padded"))


def test_shapes_unseen_tokens_and_file_names_are_tf_transforms(output):
    import tensorflow_transform as tft

    assert output.keras_inputs()["z"].shape == (None, 1)
    assert output.transform({"city": ["?!"]}, features=["counted"])["counted"].tolist() == [[-1]]
    assert tft.TFTransformOutput(output.path).vocabulary_by_name("moved")[0] == b"New York"


def test_the_report_has_oov_rates_and_bucket_fill(output):
    usage = json.loads(Path(output.path, "statistics.json").read_text())["features"]["train"]
    assert [usage[name]["oov"] for name in ("city", "counted", "reserved")] == [20, 0, 80]
    boundaries = output.fitted("bucket")["tft.bucketize"]["boundaries"]
    assert boundaries == [100, 200, 300]
    assert usage["bucket"]["fill"] == np.bincount(np.digitize(DATA["x"], boundaries)).tolist()
    page = Path(output.path, "report.html").read_text()
    assert "tft.vocabulary" in page and "tft.bucketize" in page
    assert output.manifest.warnings == ()


def test_unseen_tokens_are_drift(output):
    assert output.drift(DATA).drifted == []
    result = output.drift(DATA | {"city": ["unseen"] * 32 + CITIES[32:]})
    assert result.drifted == ["city"]
    city = result.columns["city"]  # by "counted", whose rate rose the most
    assert (city.alarms, city.oov_rate) == (("spike", "oov"), 32 / 400)
