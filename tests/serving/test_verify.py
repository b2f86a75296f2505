import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from support import small_model, trips, trips_job, write_csv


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


@pytest.mark.parametrize("where", ["weights", "outputs"])
def test_a_model_that_gives_nan_fails(trips_output, tmp_path, where):
    fare, layer = trips_output.keras_inputs()["fare"], keras.layers.Dense(1)
    y = layer(fare[:, None])
    model = keras.Model({"fare": fare}, y if where == "weights" else keras.ops.log(y))
    if where == "weights":
        layer.kernel.assign([[np.nan]])
    trips_output.export(model, tmp_path / "export")
    with pytest.raises(skewless.VerificationError, match="gives NaN") as caught:
        trips_output.verify(tmp_path / "export")
    assert ("holds NaN" in str(caught.value)) == (where == "weights")


def test_a_feature_that_depends_on_its_batch_fails(run):
    def function(inputs):
        return {"centred": inputs["x"] - tf.reduce_mean(inputs["x"]), "plain": inputs["x"]}

    output = run({"x": [1, 2, 6]}, {"x": "float"}, None, preprocessing_fn=function)
    with pytest.raises(
        skewless.VerificationError, match='"centred" depends on its batch'
    ) as caught:
        output.verify()
    assert "plain" not in str(caught.value)


def test_a_model_that_looks_at_other_rows_fails(trips_output, tmp_path):
    fare = trips_output.keras_inputs()["fare"]
    model = keras.Model({"fare": fare}, fare - keras.ops.mean(fare))
    trips_output.export(model, tmp_path / "export")
    with pytest.raises(skewless.VerificationError, match='"predictions" depends on its batch,'):
        trips_output.verify(tmp_path / "export")


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_prediction_that_depends_on_padding_warns(run, tmp_path, recwarn, is_masked):
    output = run(
        {"x": ["a", "a b c d", "b c"]}, {"x": "string"}, {"x": ["tokenize", "vocabulary", "pad"]}
    )
    inputs = output.keras_inputs()
    table = keras.layers.Embedding(output.cardinality("x"), 1, mask_zero=is_masked)
    pooled = keras.layers.GlobalAveragePooling1D()(table(inputs["x"]))
    table.set_weights([np.arange(output.cardinality("x"))[:, None]])
    output.export(keras.Model(inputs, pooled), tmp_path / "export")
    assert len(output.verify(tmp_path / "export")) == 6
    warned = any("depends on its batch's padding" in str(w.message) for w in recwarn)
    assert warned != is_masked


def test_ints_above_2_to_the_53_verify(run, tmp_path):
    data = {"id": [2**53 + 1, 2**53 + 3, 5, None], "ids": [[1], [], [2], [2**62 + 1]]}
    features = {"id": ["vocabulary"], "ids": ["vocabulary", {"pad": 1}]}
    output = run(data, {"id": "optional int", "ids": "list of int"}, features)
    output.export(small_model(output), tmp_path / "export")
    *_, typed, text, examples = output.verify(tmp_path / "export")
    assert typed.endswith("match (without 3 rows with ints above 2^53, which it rounds)")
    assert text.endswith("match") and examples.endswith("match")


def test_the_sample_has_cells_as_the_file_held_them(tmp_path):
    cells = {"city": ["Seoul ", " Busan"], "fare": ["1,234.50", "NA"], "ok": ["Yes", "0"]}
    job = {
        "source": {"path": write_csv(tmp_path / "rows.csv", cells)},
        "schema": {"city": "string", "fare": "optional float", "ok": "bool"},
        "features": {"city": ["vocabulary"], "fare": [{"fill_missing": 0}], "ok": []},
    }
    output = skewless.run(job, output=tmp_path / "out")
    sample = pq.read_table(pa.BufferReader((tmp_path / "out/sample.parquet").read_bytes()))
    assert sample.select(list(cells)).to_pydict() == cells
    assert output.verify()
