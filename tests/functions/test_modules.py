"""Modules as TFX's users have them: with a trainer in the same file, and a schema.pbtxt."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from skewless.pipelines.jobs import load_job
from skewless.pipelines.progress import Progress
from support import example, rejects, scalars, stored, write_csv, write_job

WITH_TRAINER = """
import tensorflow_transform as tft
from tfx import v1 as tfx
from tfx.components.trainer.fn_args_utils import FnArgs
import keras_tuner

try:
    import tensorflow_cloud
except ImportError:
    tensorflow_cloud = None
assert tensorflow_cloud is None

Result = tfx.components.TunerFnResult


class Tuner(keras_tuner.RandomSearch):
    pass


@tfx.dsl.components.component
def run_fn(args: FnArgs | None) -> Result:
    pass


def preprocessing_fn(inputs):
    return {"x": tft.scale_to_0_1(inputs["x"])}
"""


def test_imports_for_the_trainer_dont_stop_the_function(run, tmp_path):
    (tmp_path / "m.py").write_text(WITH_TRAINER)
    output = run({"x": [2, 4, 6]}, {"x": "float"}, None, preprocessing_fn=f"{tmp_path}/m.py")
    assert scalars(output, "x") == [0, 0.5, 1]
    assert not [name for name in sys.modules if name.partition(".")[0] in ("tfx", "keras_tuner")]


@pytest.mark.parametrize(
    ("top", "result", "words"),
    [
        ("from tfx import v1", "{v1.name('x'): x}", r"m.py:3: the function needs tfx.v1.name, but"),
        ("from tfx.names import KEY", "{KEY: x}", r"m.py:3: the function needs tfx.names.KEY"),
        ("from tfx import SCALE", "{'x': x * SCALE}", r"m.py:3: the function needs tfx.SCALE"),
        ("import tfx; N = tfx.size()", "{'x': x[:N]}", r"m.py:3: the function needs tfx.size"),
        ("", "__import__('tfx.utils')", r"m.py:3: ModuleNotFoundError: .*'tfx'. Install it"),
        ("import my_features", "{'x': x}", r"m.py:1: ModuleNotFoundError: .*'my_features'"),
    ],
)
def test_the_function_cant_use_what_is_not_installed(run, tmp_path, top, result, words):
    source = f"{top}\ndef preprocessing_fn(inputs):\n    x = inputs['x']; return {result}"
    (tmp_path / "m.py").write_text(source)
    with pytest.raises(skewless.JobError, match=words):
        run({"x": [1]}, {"x": "float"}, None, preprocessing_fn=f"{tmp_path}/m.py")


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda x, config: x["fair"], "'fair'. Did you mean \"fare\""),
        (lambda x, config: config["buckets"], "'buckets'. Did you mean \"bucket\""),
        (lambda x, config: config["size"], "and a setting in custom_config"),
        (lambda x, config: x["fare"].numpy(), "'SymbolicTensor' object has no attribute 'numpy'"),
    ],
)
def test_a_mistake_in_the_function_is_named(run, result, words):
    job = {"custom_config": {"bucket": 4}}
    job["preprocessing_fn"] = lambda inputs, custom_config: {"y": result(inputs, custom_config)}
    with pytest.raises(skewless.JobError, match=words):
        run({"fare": [1]}, {"fare": "float"}, None, **job)


def test_a_width_from_an_analyzer_and_tensors_of_each_kind(tmp_path):
    import tensorflow_transform as tft

    def function(inputs):
        ids = tft.compute_and_apply_vocabulary(inputs["c"], num_oov_buckets=1, vocab_filename="c")
        width = tft.experimental.get_vocabulary_size_by_name("c") + 1
        return {
            "hot": tf.reshape(tf.one_hot(ids, tf.cast(width, tf.int32)), [-1, width]),
            "ragged": tft.scale_to_0_1(inputs["n"]).to_tensor(0.0, shape=[None, 1]),
            "sparse": tf.ensure_shape(tf.sparse.reduce_sum(inputs["tags"], 1), [None]),
            "split": tf.strings.bytes_split(inputs["c"] + "!"),
            "flat": tf.ensure_shape(inputs["x"], [None]),
        }

    data = {"c": list("rgbr"), "n": [None, 2, 4, 6], "tags": [[1, 2], [], [3], []], "x": [1] * 4}
    schema = {"c": "string", "n": "optional float", "tags": "list of int", "x": "float"}
    job = {"schema": schema, "preprocessing_fn": function, "input_tensors": {"x": "flat"}}
    notes, progress = [], Progress()
    progress.note = notes.append
    output = skewless.run(job, data=data, output=tmp_path / "out", progress=progress)
    assert len(notes) == 1 and 'so it gets "n" ragged. To choose' in notes[0]
    assert stored(output) == {
        "split$ragged_values": [[letter.encode(), b"!"] for letter in "rgbr"],
        "split$row_lengths_1": [[2]] * 4,
        "hot": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0]],
        "ragged": [[0], [0], [0.5], [1]],
        "sparse": [[3], [0], [3], [0]],
        "flat": [[1]] * 4,
    }
    assert output.keras_inputs()["hot"].shape == (None, 4)
    output.export(None, tmp_path / "export")
    assert output.verify(tmp_path / "export")


@pytest.mark.parametrize(
    ("forms", "words"),
    [
        ({"nn": "ragged"}, 'column "nn" is not in schema. Did you mean "n"'),
        ({"n": "dense"}, "declared as optional int, so it can't be dense. Give ragged or sparse"),
    ],
)
def test_input_tensors_that_cant_be(forms, words):
    job = {"schema": {"n": "optional int"}, "preprocessing_fn": "m.py", "input_tensors": forms}
    with pytest.raises(skewless.JobError, match=words):
        load_job(job)


PBTXT = """
feature { name: "age" type: INT presence { min_fraction: 1 } shape { dim { size: 1 } } }
feature { name: "flat" type: FLOAT presence { min_fraction: 1 } shape {} }
feature { name: "pair" type: FLOAT presence { min_fraction: 1 } shape { dim { size: 2 } } }
feature { name: "city" type: BYTES domain: "city" value_count { min: 1 max: 1 } }
feature { name: "tags" type: BYTES }
feature { name: "old" type: INT lifecycle_stage: DEPRECATED }
string_domain { name: "city" value: "a" value: "b" }
"""
REPRESENTED = """
feature { name: "values" type: INT }
feature { name: "lengths" type: INT }
feature { name: "places" type: INT }
feature { name: "sizes" type: INT }
feature { name: "n" type: FLOAT }
tensor_representation_group { key: "" value {
  tensor_representation { key: "lists" value { ragged_tensor {
    feature_path { step: "values" } partition { row_length: "lengths" } } } }
  tensor_representation { key: "spread" value { sparse_tensor {
    dense_shape { dim { size: 5 } } index_column_names: "places" value_column_name: "sizes" } } }
  tensor_representation { key: "n" value { dense_tensor {
    column_name: "n" shape { dim { size: 1 } } default_value { float_value: -1 } } } }
} }
"""


def job_on(tmp_path, schema, records, function, **source):
    (tmp_path / "schema.pbtxt").write_text(schema)
    with tf.io.TFRecordWriter(str(tmp_path / "rows.tfrecord")) as writer:
        for record in records:
            writer.write(record)
    return {
        "source": {"path": str(tmp_path / "rows.tfrecord"), **source},
        "schema": str(tmp_path / "schema.pbtxt"),
        "preprocessing_fn": function,
        "output": {"path": str(tmp_path / "out")},
    }


def test_a_tfx_schema_gives_the_columns_and_their_tensors(tmp_path):
    def function(inputs):
        found = {name: (type(x).__name__, x.shape[1:]) for name, x in inputs.items()}
        assert found == {
            "age": ("SymbolicTensor", [1]),
            "flat": ("SymbolicTensor", []),
            "pair": ("SymbolicTensor", [2]),
            "city": ("SparseTensor", found["city"][1]),
            "tags": ("SparseTensor", found["tags"][1]),
        }
        return inputs

    records = [
        example(age=[30], flat=[0.5], pair=[1.0, 2.0], city=[b"a"], tags=[b"x", b"\xff"]),
        example(age=[31], flat=[1.5], pair=[1.0]),
        example(age=[32], flat=[2.5], pair=[3.0, 4.0]),
    ]
    output = skewless.run(job_on(tmp_path, PBTXT, records, function, max_rejects=0.5))
    assert stored(output) == {
        "age": [[30], [32]],
        "flat": [[0.5], [2.5]],
        "pair": [[1, 2], [3, 4]],
        "city": [[b"a"], []],
        "tags": [[b"x", b"\xff"], []],
    }
    assert "the schema wants 2 values in column pair" in rejects(output)[0]["reason"]

    (tmp_path / "schema.pbtxt").unlink()  # an output stands alone
    applied = skewless.load(output.path).apply(tmp_path / "rows.tfrecord", tmp_path / "applied")
    assert stored(applied) == stored(output)


def test_its_tensor_representations_give_what_tf_io_parses(tmp_path):
    def function(inputs):
        spread = tf.ensure_shape(tf.sparse.to_dense(inputs["spread"]), [None, 5])
        return {"sums": tf.reduce_sum(inputs["lists"], 2), "spread": spread, "n": inputs["n"]}

    records = [
        example(values=[1, 2, 4], lengths=[2, 1], places=[4, 0, 2], sizes=[3, 5, 7], n=[7.0]),
        example(values=[8], lengths=[0, 1], places=[1], sizes=[9]),
    ]
    lengths = tf.io.RaggedFeature.RowLengths("lengths")
    specs = {
        "lists": tf.io.RaggedFeature(tf.int64, "values", [lengths]),
        "spread": tf.io.SparseFeature("places", "sizes", tf.int64, 5),
        "n": tf.io.FixedLenFeature([1], tf.float32, [-1]),
    }
    expected = function(tf.io.parse_example(records, specs))
    output = skewless.run(job_on(tmp_path, REPRESENTED, records, function))
    assert stored(output) == {
        "sums$ragged_values": expected["sums"].to_list(),
        "spread": expected["spread"].numpy().tolist(),
        "n": expected["n"].numpy().tolist(),
    }


UNSHAPED = 'feature { name: "x" type: FLOAT } feature { name: "w" type: BYTES }'


def test_a_tfx_schema_reads_single_values_from_each_kind_of_table(tmp_path):
    columns = {"x": [1.0, None, 3.0], "w": ["a", "b", None]}
    write_csv(tmp_path / "a.csv", columns)
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text('{"x": 1, "w": "a"}\n{"w": "b"}\n{"x": 3}\n')
    (tmp_path / "schema_gen").mkdir()
    (tmp_path / "schema_gen/schema.pbtxt").write_text(UNSHAPED)
    (tmp_path / "m.py").write_text("def preprocessing_fn(inputs):\n    return inputs")
    names = ["a.csv", "a.parquet", "a.jsonl"]
    job = {"source": {"path": names}, "schema": "schema_gen", "preprocessing_fn": "m.py"}
    output = skewless.run(write_job(tmp_path, job), output=tmp_path / "out")
    assert stored(output) == {"x": [[1], [], [3]] * 3, "w": [[b"a"], [b"b"], []] * 3}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, r"there is no schema file .*schema.pbtxt"),
        ("feature { nme: 'x' }", r"schema.pbtxt: 1:11 : .*nme.*text format"),
        ("", "it has no features"),
        ("feature { name: 's' type: STRUCT }", '"s" is a STRUCT'),
        ("feature { name: 'x' }", "tf.Transform can't use it"),
    ],
)
def test_a_tfx_schema_that_cant_be_used(tmp_path, text, words):
    if text is not None:
        (tmp_path / "schema.pbtxt").write_text(text)
    with pytest.raises(skewless.JobError, match=words):
        load_job(write_job(tmp_path, {"schema": "schema.pbtxt", "preprocessing_fn": "m.py"}))
