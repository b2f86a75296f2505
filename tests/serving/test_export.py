import json
import math
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import skewless
from support import serve, small_model, trips, trips_job, write_csv


def example(**features):
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    message = {
        name: {kinds[type(values[0])]: {"value": values}} for name, values in features.items()
    }
    return tf.train.Example(features={"feature": message}).SerializeToString()


@pytest.fixture
def copy(trips_output, tmp_path):
    return shutil.copytree(trips_output.path, tmp_path / "copy")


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
    with pytest.raises(skewless.OutputError, match="not a SavedModel"):
        trips_output.export(small_model(trips_output), tmp_path, overwrite=True)


@pytest.mark.parametrize("damage", ["flip", "truncate", "remove"])
def test_verify_fails_on_a_damaged_shard(copy, damage):
    shard = copy / "train/part-00001-of-00003.tfrecord"
    data = shard.read_bytes()
    shard.unlink()
    if damage != "remove":
        shard.write_bytes(
            data[:-100] + (bytes([data[-100] ^ 1]) + data[-99:] if damage == "flip" else b"")
        )
    with pytest.raises(
        skewless.VerificationError, match=r"train/part-00001-of-00003.tfrecord is damaged"
    ):
        skewless.load(copy).verify()


def swap_first_two_tokens(file):
    first, second, rest = file.read_text().split("\n", 2)
    file.write_text(f"{second}\n{first}\n{rest}")


def test_verify_names_the_feature_of_a_swapped_vocabulary(copy, tmp_path):
    output = skewless.load(copy)
    output.export(small_model(output), tmp_path / "export")
    swap_first_two_tokens(tmp_path / "export/assets/city")
    with pytest.raises(
        skewless.VerificationError, match='Feature "city": the export\'s serve_examples gives'
    ) as caught:
        output.verify(tmp_path / "export")
    assert 'Output "predictions": the export\'s serving_default gives' in str(caught.value)
    swap_first_two_tokens(copy / "transform_fn/assets/city")
    with pytest.raises(skewless.VerificationError, match='Feature "city": the saved graph gives'):
        output.verify()


def test_verify_catches_an_export_of_another_fit_and_the_sample_can_be_off(trips_output, tmp_path):
    job = trips_job(write_csv(tmp_path / "other.csv", trips(500, seed=1)), tmp_path / "other")
    job["output"]["sample_rows"] = 0
    other = skewless.run(job)
    assert not (tmp_path / "other/sample.parquet").exists()
    assert "no rows replayed" in other.verify()[-1]
    other.export(small_model(other), tmp_path / "export")
    with pytest.raises(skewless.VerificationError, match='Feature "fare"'):
        trips_output.verify(tmp_path / "export")
    with pytest.raises(skewless.VerificationError, match="no sample"):
        other.verify(tmp_path / "export")


def test_a_later_format_asks_for_an_upgrade(copy):
    (copy / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(skewless.OutputError, match="Upgrade skewless"):
        skewless.load(copy)
