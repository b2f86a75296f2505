"""What a program written against e7ca093 may use. A later release may only add to it."""

import dataclasses
import inspect
from pathlib import Path

import jsonschema
import keras
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import skewless
from skewless.cli.main import build_parser
from skewless.pipelines.jobs import json_schema, load_job
from skewless.pipelines.progress import Progress

KEYED = Path(__file__).parent / "format1/keyed"
CALLS = {
    "run": "job, beam_args=None, *, output=None, overwrite=False, data=None, extend=None, "
    "verbose=False, progress=None",
    "load": "path",
    "Augment": "pad_to=None, flip=True",
    "Output": "path",
    "Output.dataset": "self, split='train', batch_size=256, *, shuffle=None, shuffle_buffer=None, "
    "seed=None, repeat=False, cache=False, drop_remainder=False, features=None, lists=None, "
    "augment=None, window=None, window_shift=1, worker=None",
    "Output.keras_inputs": "self, *, lists=None, window=None",
    "Output.cardinality": "self, feature",
    "Output.transform": "self, data",
    "Output.fitted": "self, feature",
    "Output.vocabulary": "self, feature",
    "Output.decode": "self, feature, values, *, keys=None",
    "Output.export": "self, model, path, *, overwrite=False",
    "Output.verify": "self, export=None",
    "Output.apply": "self, data, output, beam_args=None, *, source=None, overwrite=False, "
    "verbose=False, progress=None",
    "Output.drift": "self, data, beam_args=None, *, source=None, thresholds=None, report=None, "
    "verbose=False, progress=None",
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_takes_the_same_arguments(name):
    function = skewless
    for part in name.split("."):
        function = getattr(function, part)
    now = inspect.signature(function).parameters
    released = inspect.signature(eval(f"lambda {CALLS[name]}: None")).parameters
    for position, (key, old) in enumerate(released.items()):
        assert (now[key].kind, now[key].default) == (old.kind, old.default), key
        assert old.kind is old.KEYWORD_ONLY or list(now)[position] == key
    assert all(now[key].default is not inspect.Parameter.empty for key in now.keys() - released)


def test_the_names_and_errors_stay():
    errors = {"JobError": 2, "DataError": 1, "OutputError": 1, "VerificationError": 1}
    names = {"Augment", "Output", "SkewlessError", "__version__", "load", "run", *errors}
    assert names <= set(skewless.__all__)
    for name, status in errors.items():
        assert issubclass(getattr(skewless, name), skewless.SkewlessError)
        assert getattr(skewless, name).exit_status == status
    assert list(inspect.signature(Progress.update).parameters) == ["self", "phase", "done", "total"]
    assert list(inspect.signature(Progress.note).parameters) == ["self", "text"]


def test_results_keep_their_attributes():
    output = skewless.load(KEYED / "output")
    manifest, drift = output.manifest, output.drift(KEYED.parent / "applied/rows.csv")
    feature, split = manifest.feature("city"), manifest.split("train")
    for result, names in [
        (output, "path manifest splits features"),
        (manifest, "format_version libraries job columns features label record compression rows"),
        (manifest, "splits rejects detected warnings files extended applied root schema inputs"),
        (manifest.columns["city"], "type serving_name"),
        (manifest.rows, "read written rejected filtered"),
        (feature, "dtype shape layout columns cardinality padded ops"),
        (feature.last("vocabulary"), "op key options fitted"),
        (split, "rows rejected filtered shards"),
        (split.shards[0], "path rows bytes crc32c"),
        (drift, "rows columns thresholds rejected drifted to_json"),
        (drift.columns["city"], "metric distance missing_change oov_rate out_of_range alarms"),
    ]:
        assert [name for name in names.split() if not hasattr(result, name)] == []
    assert dataclasses.asdict(manifest)["rows"]["read"] == 6


@pytest.mark.parametrize(
    "line",
    [
        "init data --label y -o j.yaml --source a=1 --source b=2 --overwrite -v",
        "init data",
        "run j.yaml --output o --overwrite --extend old --verbose",
        "run j.yaml",
        "inspect o --rows 5 --split eval --json -v",
        "inspect o",
        "export o --model m.keras --to s --overwrite -v",
        "verify o --export s -v",
        "verify o",
        "apply o a b --output p --source a=1 --overwrite -v",
        "drift o a b --source a=1 --json --report r.html --job j.yaml -v",
        "drift o a",
        "schema -v",
    ],
)
def test_a_command_line_still_parses(line):
    arguments = build_parser().parse_args(line.split())
    assert arguments.takes_beam_flags == (arguments.command in ("run", "apply", "drift"))


SCHEMA = {"s": "string", "t": "timestamp", "x": "float", "n": "int", "i": "image"}
TYPES = ["string", "bytes", "int", "float", "bool", "timestamp"]
SECTIONS = [
    {"source": {"path": ["a", "b"], "delimiter": "tab", "quote": "'", "encoding": "cp949"}},
    {"source": {"path": "a", "header": False, "column_names": list(SCHEMA), "skip_rows": 1}},
    {"source": {"trim": False, "missing_values": [-1, "n/a"], "decimal": ",", "day_first": True}},
    {"source": {"max_rejects": 1, "where": "x > 0 and s in [a, b]", "range_bytes": 1e6}},
    {"source": {"image_shape": [2, 2, 3], "where": ["s is missing"], "missing_values": "?"}},
    {"source": {"format": "tfds", "name": "mnist:3.0.1"}},
    *({"source": {"format": name}} for name in ("csv", "jsonl", "parquet", "avro", "tfrecord")),
    *(
        {"source": {"format": name}, "schema": None, "features": {column: None}}
        for name, column in [("text", "line"), ("images", "path"), ("cifar10", "label")]
    ),
    *(
        {"schema": SCHEMA | {f"c{n}": start + base for n, base in enumerate(TYPES)}}
        for start in ("", "optional ", "list of ", "list of list of ")
    ),
    {"splits": {"fractions": {"train": 1, "eval": 0}, "by": "s", "seed": 3}},
    {"splits": {"files": {"train": "a", "eval": ["b"]}}},
    {"splits": {"column": "part"}},
    {"splits": {"time": {"column": "t", "from": {"eval": "2025-03-01", "test": 1790000000}}}},
    {"output": {"path": "o", "shards": 2, "compression": "gzip", "shuffle": True}},
    {"output": {"record": "sequence_example", "sample_rows": 0, "compression": "none"}},
    {"limits": {"row_bytes": 1, "columns": 1, "json_depth": 1, "image_pixels": 1}},
    {"drift": {"jensen_shannon": 1, "l_infinity": 1, "missing": 1, "oov": 1, "out_of_range": 1}},
    {"drift": {"ignore": "t"}, "limits": None},
    {"preprocessing_fn": "m.py:f", "custom_config": {"a": [1]}, "label": ["s", "y"]},
    {"label": "s", "features": {"s": "vocabulary", "{}_z": {"each": ["x"], "ops": "z_score"}}},
]
CHAINS = [
    ("x", [{"fill_missing": 0}, {"fill_missing": {"value": 1.5}}, "log1p", {"impute": "mean"}]),
    ("x", [{"impute": "median"}, {"impute": {"strategy": "most_frequent"}}]),
    ("x", [{"clip": {"min": 0, "max": 1}}, {"z_score": {"per": "s"}}, {"min_max": {"per": "n"}}]),
    ("x", [{"bucketize": 2}, {"bucketize": {"buckets": 2, "per": "s"}}, "one_hot"]),
    ("x", [{"bucketize": {"boundaries": [0, 1.5]}}, {"hash": 2}, {"hash": {"buckets": 2}}]),
    ("s", ["lower", "strip", {"replace": {"pattern": "a", "with": 1}}, {"vocabulary": 5}]),
    ("s", [{"vocabulary": {"top_k": 5, "min_count": 2, "oov_buckets": 2}}]),
    ("s", [{"split": "|"}, {"ngrams": [1, 2]}, {"vocabulary": {"file": "v"}}, "multi_hot"]),
    ("s", [{"split": {"separator": 0}}, {"ngrams": {"lengths": 2}}, {"pad": {"length": 2}}]),
    ("s", ["tokenize", {"vocabulary": None}, "tfidf"]),
    ("s", ["tokenize", "pad"]),
    ("s", ["tokenize", {"pad": 3}]),
    (["s", "n"], [{"cross": 9}]),
    (["s", "n"], ["vocabulary", {"cross": {"buckets": 9}}]),
    *(("t", [{"date_part": part}]) for part in ("hour", "weekday", "day", "month")),
    ("t", [{"fill_missing": "2025-01-01"}, {"date_part": {"part": "year"}}]),
    ("i", [{"resize": [2, 2]}, "normalize"]),
    *(("i", [{"resize": {"size": [2, 2], "mode": m}}]) for m in ("stretch", "pad", "crop")),
]


@pytest.fixture(scope="module")
def editor():
    return jsonschema.Draft202012Validator(json_schema())


@pytest.mark.parametrize(
    "keys", SECTIONS + [{"features": {"f": {"from": c, "ops": ops}}} for c, ops in CHAINS], ids=str
)
def test_a_job_file_key_is_still_taken(keys, editor):
    editor.validate(keys)
    assert keys.keys() <= load_job({"schema": SCHEMA, "features": {"s": []}} | keys).document.keys()


def signatures(export):
    saved = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    return {
        (name, side, key): (tf.as_dtype(info.dtype).name, [d.size for d in info.tensor_shape.dim])
        for name in ("serving_default", "serve_examples")
        for side in ("inputs", "outputs")
        for key, info in getattr(saved.meta_graphs[0].signature_def[name], side).items()
    }


def test_an_export_has_the_same_signatures(run, tmp_path):
    columns = {
        "a (b)": ("string", "x", "a_b", "string", 1),
        "x": ("optional float", 1.0, "x", "float32", 1),
        "n": ("int", 1, "n", "int64", 1),
        "t": ("timestamp", 1, "t", "int64", 1),
        "yes": ("bool", True, "yes", "bool", 1),
        "m": ("optional int", 1, "m", "float64", 1),
        "ids": ("list of int", [1], "ids", "float64", 2),
        "docs": ("list of list of string", [["x"]], "docs", "string", 3),
    }
    output = run(
        {name: [column[1]] for name, column in columns.items()},
        {name: column[0] for name, column in columns.items()},
        {name: ["z_score" if name == "x" else {"hash": 2}] for name in columns},
    )
    inputs = output.keras_inputs()
    output.export(keras.Model(inputs, inputs["x"][:, None] * 2), tmp_path / "export")
    released = signatures(KEYED / "export")
    expected = {k: v for k, v in released.items() if k[:2] != ("serving_default", "inputs")}
    for _, _, key, dtype, rank in columns.values():
        expected["serving_default", "inputs", key] = (dtype, [-1] * rank)
    assert signatures(tmp_path / "export") == expected
