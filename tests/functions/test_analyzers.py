"""How a function's analyzers run in the scan. tests/oracle compares their values."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_transform as tft

import skewless
from skewless.pipelines.runners.runner import Runner
from skewless.transforms.analyzers import tft_internals
from skewless.transforms.analyzers.combined import KeyedAccumulators, KeyedSketches
from skewless.transforms.analyzers.survey import INPUT_CHECK, Dependencies, survey
from support import scalars, snapshot, stored, write_csv


@pytest.fixture
def pipelines(monkeypatch):
    started, run_pipeline = [], Runner.run_pipeline
    monkeypatch.setattr(Runner, "run_pipeline", lambda *a: started.append(run_pipeline(*a)))
    return started


def in_three_passes(inputs):
    x, key = inputs["x"][:, 0], inputs["key"][:, 0]
    z = tft.scale_to_z_score_per_key(x, key)
    buckets = tft.bucketize(z, 4)
    return {
        "z": z,
        "by key": tft.bucketize_per_key(x, key, 4),
        "id": tft.compute_and_apply_vocabulary(buckets, vocab_filename="buckets"),
    }


def test_it_is_one_pipeline_whose_result_doesnt_depend_on_the_workers(tmp_path, pipelines):
    rng = np.random.default_rng(0)
    x, key = rng.lognormal(0, 1, 12_000).astype(np.float32), rng.choice(list("aaab"), 12_000)
    source = {"path": write_csv(tmp_path / "a.csv", {"x": x, "key": key}), "range_bytes": 50_000}
    job = {"source": source, "schema": {"x": "float", "key": "string"}}
    job["preprocessing_fn"] = in_three_passes
    one = skewless.run(job, output=tmp_path / "1")
    three = skewless.run(job, ["--direct_num_workers=3"], output=tmp_path / "3")
    assert len(pipelines) == 2
    assert snapshot(tmp_path / "1/train") == snapshot(tmp_path / "3/train")
    assert one.fit_id == three.fit_id
    records = {name: np.ravel(values) for name, values in stored(one).items()}
    for own in (key == "a", key == "b"):
        np.testing.assert_allclose(
            records["z"][own], (x[own] - x[own].mean()) / x[own].std(), atol=1e-4
        )
        np.testing.assert_allclose(np.bincount(records["by key"][own]) / own.sum(), 0.25, atol=0.01)
    np.testing.assert_allclose(np.bincount(records["id"]) / len(x), 0.25, atol=0.01)


def test_analyzers_beam_asks_for_tf_transforms_own_pipeline(run, pipelines):
    def function(inputs):
        return {
            "x": tft.scale_to_0_1(inputs["x"]),
            "w": tft.compute_and_apply_vocabulary(inputs["w"]),
        }

    data, schema = {"x": [2, 4, 6], "w": list("abb")}, {"x": "float", "w": "string"}
    output = run(data, schema, None, preprocessing_fn=function, analyzers="beam")
    assert (scalars(output, "x"), output.vocabulary("w")) == ([0, 0.5, 1], ["b", "a"])
    assert (len(pipelines), output.manifest.warnings) == (3, ())


def test_traps_are_named_with_their_line_and_column(run):
    def function(inputs):
        tft.mean(inputs["x"]), tft.sum(inputs["same"]), tft.max(inputs["time"] - 1_700_000_000)
        logs = tft.scale_to_0_1(tf.math.log(inputs["x"] - 1))
        return {
            "log": tf.where(tf.math.is_finite(logs), logs, 0.0),
            "same": tft.scale_to_z_score(inputs["same"]),
            "time": tft.bucketize(inputs["time"], 2),
            "a": tft.compute_and_apply_vocabulary(inputs["a"], vocab_filename="a b"),
            "b": tft.compute_and_apply_vocabulary(inputs["b"], vocab_filename="a-b"),
        }

    data = {"x": [1, 2, 3], "same": [0.1] * 3, "time": [1_700_000_000 + n for n in range(3)]}
    schema = {"x": "float", "same": "float", "time": "int", "a": "string", "b": "string"}
    output = run(
        data | {"a": list("xxy"), "b": list("pqq")}, schema, None, preprocessing_fn=function
    )
    place, first = "test_analyzers.py:{}: tft.".format, function.__code__.co_firstlineno
    found = sorted(text for text in output.manifest.warnings if text.startswith("test_analyzers"))
    expected = [
        place(first + 2) + 'scale_to_0_1 gets NaN or infinity in 1 value of train, from column "x"',
        place(first + 5) + 'scale_to_z_score gets a constant in train, from column "same"',
        place(first + 6) + 'bucketize gets ints as large as 1,700,000,002, from column "time"',
        place(first + 8) + 'compute_and_apply_vocabulary has the file name "a-b", as an earlier',
    ]
    assert [text[: len(start)] for text, start in zip(found, expected, strict=True)] == expected
    assert (output.vocabulary("a"), output.vocabulary("b")) == (["x", "y"], ["q", "p"])


def test_through_beam_two_vocabularies_in_one_file_are_refused(run):
    def function(inputs):
        ids = tft.compute_and_apply_vocabulary
        return {name: ids(inputs[name], vocab_filename=name) for name in ("a b", "a-b")}

    data, job = {"a b": ["x"], "a-b": ["y"]}, {"preprocessing_fn": function, "analyzers": "beam"}
    with pytest.raises(skewless.JobError, match="One would replace the other"):
        run(data, dict.fromkeys(data, "string"), None, **job)


def test_analyzers_and_serving_get_trimmed_text_without_missing_values(tmp_path):
    def function(inputs):
        ids = tft.compute_and_apply_vocabulary(inputs["w"])
        x = tft.sparse_tensor_to_dense_with_shape(inputs["x"], [None, 1], tft.min(inputs["x"]))
        return {"w": ids, "x": x}

    (tmp_path / "a.csv").write_text('w,x\n a,-99\n"a ",4\n?,2\nb,3\n')
    job = {
        "source": {"path": str(tmp_path / "a.csv"), "missing_values": ["?", "-99"]},
        "schema": {"w": "optional string", "x": "optional float"},
        "preprocessing_fn": function,
    }
    output = skewless.run(job, output=tmp_path / "out")
    assert (output.vocabulary("w"), scalars(output, "x")) == (["a", "b"], [2, 4, 2, 3])
    served = output.transform({"w": [" b ", "?"], "x": [-99, 7]})
    assert (served["w"], served["x"].tolist()) == ([[1], []], [[2], [7]])


def test_analyzers_in_another_order_each_time_are_refused(run):
    names = ["a", "b"]

    def function(inputs):
        names.reverse()
        return {name: tft.scale_to_0_1(inputs[name]) for name in names}

    with pytest.raises(skewless.JobError, match="in another order each time"):
        run({"a": [1, 2], "b": [5, 9]}, {"a": "int", "b": "int"}, None, preprocessing_fn=function)


def test_a_row_that_the_function_fails_on_is_left_out_of_its_analyzers(run):
    def function(inputs):
        return {"n": tft.scale_to_0_1(tf.strings.to_number(inputs["s"]))}

    data, source = {"s": ["2", "x", "4", "6"]}, {"max_rejects": 0.5}
    output = run(data, {"s": "string"}, None, preprocessing_fn=function, source=source)
    assert scalars(output, "n") == [0, 0.5, 1]
    assert output.manifest.rejects == {"preprocessing failed": 1}
    assert any("fails on 1 row of train" in text for text in output.manifest.warnings)


def test_a_call_of_python_is_named_as_unfit_to_serve(run):
    def function(inputs):
        return {"y": tf.reshape(tft.apply_pyfunc(abs, tf.float32, False, "f", inputs["x"]), [-1])}

    output = run({"x": [1, -2]}, {"x": "float"}, None, preprocessing_fn=function)
    assert scalars(output, "y") == [1, 2]
    assert "only this process can verify or serve it" in output.manifest.warnings[0]


def test_a_call_of_python_is_found_inside_a_loop(run):
    def function(inputs):
        def one(x):
            return tf.reshape(tf.numpy_function(np.abs, [x], tf.float32), [])

        return {"y": tf.map_fn(one, tf.reshape(inputs["x"], [-1]))}

    output = run({"x": [1, -2]}, {"x": "float"}, None, preprocessing_fn=function)
    assert scalars(output, "y") == [1, 2]
    assert "only this process can verify or serve it" in "".join(output.manifest.warnings)


def surveyed(function, tmp_path):
    specs = {"x": tf.TensorSpec([None], tf.float32), "key": tf.TensorSpec([None], tf.string)}
    raw, outputs = {}, {}

    def recording(inputs):
        raw.update(inputs)
        outputs.update(function(inputs["x"], inputs["key"]))
        return outputs

    graph = tft_internals.trace(recording, specs, str(tmp_path))
    found = survey(graph, Dependencies(graph, raw), outputs, wants_beam=False)
    return [analyzer for key, analyzer in found.analyzers.items() if not key.endswith(INPUT_CHECK)]


def test_a_trace_gives_each_analyzer_its_pass_its_call_and_its_columns(tmp_path):
    def function(x, key):
        ids = tft.compute_and_apply_vocabulary(key)
        return {"y": x / tft.max(x - tft.mean(tf.cast(ids, tf.float32))) + tft.min(x)}

    assert [(a.call.name, a.phase, a.call.columns) for a in surveyed(function, tmp_path)] == [
        ("tft.compute_and_apply_vocabulary", 1, ("key",)),
        ("tft.mean", 2, ("key",)),
        ("tft.max", 3, ("x",)),
        ("tft.min", 1, ("x",)),
    ]


@pytest.mark.parametrize("kind", [KeyedAccumulators, KeyedSketches])
def test_a_summary_by_key_doesnt_grow_with_the_rows(tmp_path, kind):
    def function(x, key):
        is_sketch = kind is KeyedSketches
        return {"y": tft.bucketize_per_key(x, key, 4) if is_sketch else tft.count_per_key(key)[1]}

    (analyzer,), rng, sizes = surveyed(function, tmp_path), np.random.default_rng(0), []
    total, keys = analyzer.summary(), pa.array([b"a", b"b", b"c", b"d"] * 10_000)
    for _ in range(40):
        values = (
            rng.random(len(keys), np.float32) if kind is KeyedSketches else np.ones(len(keys), int)
        )
        total.merge(analyzer.summarize([keys, values]))
        sizes.append(len(pickle.dumps(total.reduce())))
    assert isinstance(total, kind)
    assert sizes[-1] < 2 * max(sizes[:10])
    results = analyzer.fit(total)
    assert results["0"].tolist() == [b"a", b"b", b"c", b"d"]
    if kind is KeyedAccumulators:
        assert results["1"].tolist() == [400_000] * 4
