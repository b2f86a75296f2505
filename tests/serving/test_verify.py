import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from history_cases import DAY, FEATURES, Case, window
from skewless.pipelines.stages.history import sample as sampling
from skewless.storage.locate import locate
from skewless.transforms.history.timeline import Timeline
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


def test_the_sample_has_each_rows_whole_window(history):
    case, output = history
    sample = pq.read_table(Path(output.path, "sample.parquet")).to_pylist()
    assert len(sample) > 100
    for kept in sample:
        row = case.payments[kept["$value:id"]]
        events = window(case.events_of(row)["bought"], "paid_at", row["paid_at"], 7 * DAY, ())
        found = zip(kept["$value:bought.paid_at"], kept["$value:bought.amount"], strict=True)
        wanted = ((event["paid_at"], event["amount"]) for event in events)
        assert sorted(found, key=str) == sorted(wanted, key=str)


@pytest.fixture(scope="module")
def few_windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    features = {name: FEATURES[name] for name in ("bought_items_sum", "risk")}
    output = skewless.run(Case.seeded(0, 100).job(folder, features))
    for kind in ("savedmodel", "onnx"):
        output.export(None, folder / kind, format=kind)
    return folder


@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_verify_adds_events_at_the_edges_of_the_windows(few_windows, tmp_path, recwarn, kind):
    if kind == "onnx":  # test_privacy.py has a SavedModel that passes
        passed = skewless.load(few_windows / "out").verify(few_windows / kind)
        assert sum("shuffled, and with future events" in line for line in passed) == 2
    # The graphs now see one second more than the manifest says: at each end, in one table.
    file = shutil.copytree(few_windows / "out", tmp_path / "out") / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["events"]["disputes"]["delay"] += 1
    manifest["events"]["bought"]["spans"][-1] -= 1
    file.write_text(json.dumps(manifest))
    with pytest.raises(skewless.VerificationError) as caught:
        skewless.load(tmp_path / "out").verify(few_windows / kind)
    for name in ("risk", "bought_items_sum"):
        assert f'"{name}": the saved graph, with events outside the windows,' in str(caught.value)
    assert ("the file gives" if kind == "onnx" else "serve_text, with events") in str(caught.value)
    assert not [each for each in recwarn if "spelling" in str(each.message)]  # of a missing int


def test_verify_fails_on_other_events_than_the_records_had(few_windows, tmp_path):
    folder = shutil.copytree(few_windows / "out", tmp_path / "out")
    table, name = pq.read_table(file := folder / "sample.parquet"), "$value:bought.items"
    changed = pa.array([[7] * len(own) for own in table[name].to_pylist()], table[name].type)
    pq.write_table(table.drop_columns(name).append_column(name, changed), file)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"]["sample.parquet"] = locate(file).checksum()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(skewless.VerificationError, match='items_sum": the saved graph gives'):
        skewless.load(folder).verify()


def test_verify_fails_on_a_graph_that_leaves_ties_as_they_came(tmp_path, monkeypatch):
    monkeypatch.setattr(Timeline, "_with_ties_broken", lambda self, order: order)
    features = {"last": FEATURES["bought_amount_last"]}
    output = skewless.run(Case.seeded(0).job(tmp_path, features))
    with pytest.raises(skewless.VerificationError, match="graph, with the events shuffled, gives"):
        output.verify()


@pytest.mark.parametrize("bound", ["SAMPLE_EVENTS", "MOST_BYTES"])
def test_a_row_with_too_many_events_is_left_out_whole(run, monkeypatch, bound):
    monkeypatch.setattr(sampling, bound, {"SAMPLE_EVENTS": 3, "MOST_BYTES": 800}[bound])
    output = run(
        {"at": list(range(1_700_000_000, 1_700_000_060)), "key": ["a"] * 60},
        {"at": "timestamp", "key": "string"},
        {"n": {"from": "past.seconds_ago", "ops": [{"within": "1d"}, {"reduce": "count"}]}},
        events={"past": {"key": "key", "time": "at"}},
    )
    sample = pq.read_table(Path(output.path, "sample.parquet")).to_pydict()
    counts = list(map(len, sample["$value:past.at"]))
    assert counts == [at - 1_700_000_000 for at in sample["$value:at"]]
    assert counts == [0, 1, 2, 3] if bound == "SAMPLE_EVENTS" else 0 < 8 * sum(counts) <= 800
    with pytest.warns(UserWarning, match=f"only {len(counts)} of .* {60 - len(counts)} rows whose"):
        output.verify()
