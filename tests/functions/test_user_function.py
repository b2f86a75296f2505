import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import skewless
from forks import forked_script
from support import rejects, scalars, serve, small_model, stored, write_job

TFX_MODULE = """
import tensorflow as tf
import tensorflow_transform as tft
from helpers import names


def _filled(x):
    shaped = tf.SparseTensor(x.indices, x.values, [x.dense_shape[0], 1])
    return tf.squeeze(tf.sparse.to_dense(shaped, "" if x.dtype == tf.string else 0), axis=1)


def preprocessing_fn(inputs, custom_config):
    miles = tf.squeeze(inputs["miles"], axis=1)
    centred = miles - tft.mean(miles)
    ids, weights = tft.tfidf(tft.compute_and_apply_vocabulary(inputs["tags"]), 2)
    return {
        names.out("fare"): tft.scale_to_z_score(_filled(inputs["fare"])),
        names.out("miles"): centred / tft.max(centred) * custom_config["scale"],
        names.out("city"): tft.compute_and_apply_vocabulary(
            _filled(inputs["city"]), num_oov_buckets=1, vocab_filename="cities"
        ),
        "tag_ids": ids,
        "tag_weights": weights,
        "big": tf.strings.to_number(inputs["tip"]) > 1,
    }
"""
DATA = {
    "fare": [2.0, None, 4.0, 6.0],
    "miles": [1.0, 2.0, 6.0, 1000.0],
    "city": ["a", "b", "a", "z"],
    "tags": [["x"], [], ["x", "y"], ["y"]],
    "tip": ["0", "2", "5", "0"],
    "part": ["train"] * 3 + ["eval"],
}
SCHEMA = {
    "fare": "optional float",
    "miles": "float",
    "city": "optional string",
    "tags": "list of string",
    "tip": "string",
}
FROM_OUTPUTS = {
    "ranged": {"from": "miles_xf", "ops": ["min_max"]},
    "sum": {"expr": "city_xf + miles + length(tag_ids)"},
    "tag counts": {"from": "tag_ids", "ops": ["count", {"pad": 2}]},
    "rate": {"from": "city_xf", "ops": [{"target_encode": {"smooth": 0}}]},
    "cities": {"from": "tip", "ops": ["vocabulary"]},  # its file has the name of the function's
}


def test_a_tfx_module_runs_unchanged_beside_built_in_ops(run, tmp_path):
    import tensorflow_transform as tft

    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/names.py").write_text("def out(name):\n    return name + '_xf'\n")
    (tmp_path / "module.py").write_text(TFX_MODULE)
    settings = {
        "preprocessing_fn": f"{tmp_path}/module.py:preprocessing_fn",
        "custom_config": {"scale": 3},
    }
    output = run(
        DATA,
        SCHEMA,
        {"city id": {"from": "city", "ops": ["vocabulary"]}} | FROM_OUTPUTS,
        splits={"column": "part"},
        label="big",
        weight="balanced",
        **settings,
    )
    records = stored(output)
    np.testing.assert_allclose(
        np.ravel(records["fare_xf"]), np.array([0, -2, 2]) / np.std([2, 0, 4]), atol=1e-6
    )
    assert (records["miles_xf"], records["big"]) == ([[-2], [-1], [3]], [[0], [1], [1]])
    assert records["city_xf"] == records["city id"] == [[0], [1], [0]]
    assert records["tag_ids"] == [[0], [], [0, 1]]
    assert scalars(output, "city_xf", "eval") == [2]
    assert output.cardinality("city_xf") == 3
    opened = tft.TFTransformOutput(output.path)
    assert opened.vocabulary_by_name("city id") == [b"a", b"b"]
    assert Path(output.path, "transform_fn/assets/cities").read_text().split() == ["a", "b"]
    assert opened.transformed_feature_spec().keys() == output.manifest.features.keys()
    assert opened.num_buckets_for_transformed_feature("city id") == 3

    np.testing.assert_allclose(np.ravel(records["ranged"]), [0, 0.2, 1])
    assert output.decode("ranged", [0.2]).tolist() == [-1]
    assert (records["sum"], records["tag counts"]) == ([[2], [3], [8]], [[2, 0], [0, 0], [2, 1]])
    assert (records["big$weight"], records["cities"]) == ([[1.5], [0.75], [0.75]], [[2], [1], [0]])
    assert output.vocabulary("cities") == ["5", "2", "0"]
    assert output.transform({"city": ["a", "b"]}, ["rate"])["rate"].tolist() == [0.5, 1]

    output.export(small_model(output), tmp_path / "export")
    assert len(output.verify(tmp_path / "export")) == 7
    request = {"fare": [1], "miles": [1], "city": ["a"], "tags": [["x", ""]], "tip": ["1"]}
    assert serve(tmp_path / "export", **request)["predictions"].shape == (1, 1)
    assert "helpers" not in sys.modules


def test_a_plain_function_gets_flat_columns_and_bad_rows_are_rejected(run):
    import tensorflow_transform as tft

    def function(inputs):
        pair = tf.stack([inputs["a"], inputs["a"] * 2], axis=1)
        return {
            "turned": tf.matmul(pair, tft.covariance(pair, tf.float32)) + tf.zeros([2]),
            "log": tf.math.log(tf.strings.to_number(inputs["s"])),
            "pca": tf.matmul(pair, tft.pca(pair, 1, tf.float32)),
        }

    data = {"a": [1, 3, 1, 3], "s": ["1", "1", "x", "-1"]}
    output = run(
        data,
        {"a": "float", "s": "string"},
        None,
        preprocessing_fn=function,
        source={"max_rejects": 1},
    )
    assert stored(output)["turned"] == [[5, 10], [15, 30]]
    assert [reject["line"] for reject in rejects(output)] == [3, 4]
    assert output.manifest.rejects == {"preprocessing failed": 1, "not finite": 1}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(inputs):\n    return {'y': inputs['nope']}", "m.py:2: KeyError: 'nope'. A column"),
        ("def f(:", "m.py:1: SyntaxError"),
        ("def ff(inputs): pass", 'has no function f. Did you mean "ff"'),
        ("def f(inputs): return []", "must return a dict"),
    ],
)
def test_a_mistake_in_the_module_gives_its_line(run, tmp_path, source, words):
    (tmp_path / "m.py").write_text(source)
    with pytest.raises(skewless.JobError, match=words):
        run({"x": [1]}, {"x": "int"}, None, preprocessing_fn=f"{tmp_path}/m.py:f")


def test_a_run_leaves_the_callers_keras_alone(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n3\n")
    (tmp_path / "m.py").write_text(
        "import tensorflow_transform as tft\npreprocessing_fn = lambda i: {'x': "
        "tft.scale_to_0_1(i['x'])}"
    )
    write_job(
        tmp_path,
        {
            "source": {"path": "a.csv"},
            "schema": {"x": "float"},
            "preprocessing_fn": "m.py",
            "output": {"path": "out"},
        },
    )
    script = (
        "import os, sys, skewless; os.environ.pop('TF_USE_LEGACY_KERAS', None)\n"
        "assert 'tensorflow_transform' not in sys.modules\n"
        "skewless.run('job.yaml')\n"
        "import tensorflow as tf, keras\n"
        "assert tf.keras.Model is keras.Model and 'TF_USE_LEGACY_KERAS' not in os.environ"
    )
    done = forked_script(script, tmp_path)
    assert done.returncode == 0, done.stderr
    assert scalars(tmp_path / "out", "x") == [0, 1]


def test_new_data_may_lack_a_label_that_the_function_derives(run, tmp_path):
    import tensorflow_transform as tft

    def function(inputs):
        fare, tip = inputs["fare"], inputs["tip"]
        return {
            "fare_z": tft.scale_to_z_score(fare),
            "city_id": tft.compute_and_apply_vocabulary(inputs["city"]),
            "big_tip": tf.cast(tf.strings.to_number(tip) > 0.2 * fare, tf.int64),
        }

    data = {"fare": [10, 30], "tip": ["5", "1"], "city": ["a", "a"]}
    schema = {"fare": "float", "tip": "string", "city": "string"}
    output = run(data, schema, None, preprocessing_fn=function, label="big_tip")
    assert scalars(output, "big_tip") == [1, 0]
    new = {"fare": [20, 40, 0], "city": ["a", "b", "a"]}
    expected = {"fare_z": [[0], [2], [-2]], "city_id": [[0], [-1], [0]]}
    applied = output.apply(new, tmp_path / "applied")
    assert stored(applied) == expected
    assert applied.verify()
    output.export(None, tmp_path / "export")
    for answer in (output.transform(new), skewless.load_export(tmp_path / "export").predict(new)):
        assert {name: values.tolist() for name, values in answer.items()} == expected
    assert output.drift(new).drifted == []


def test_a_failure_that_quotes_bytes_costs_only_its_row(run):
    def function(inputs):
        return {"n": tf.strings.to_number(inputs["x"])}

    data, source = {"x": [b"1", b"\xff", b"3"]}, {"max_rejects": 0.5}
    output = run(data, {"x": "bytes"}, None, preprocessing_fn=function, source=source)
    assert scalars(output, "n") == [1, 3]
    assert rejects(output)[0]["reason"].endswith("\\xff")
