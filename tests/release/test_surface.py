"""What the docs of f166aa1 show, and so a program may use. A later release may only add to it.

The docs are README.md and docs/, with the reference that docs/python.md makes from docstrings.
What `--help` and the job file's JSON Schema show counts too.
"""

import functools
import inspect
import json
import shutil

import jsonschema
import keras
import numpy as np
import pytest
import tensorflow as tf
from release.outputs import folder_of, opened
from tensorflow.core.protobuf import saved_model_pb2

import skewless
from skewless.cli.main import build_parser, main
from skewless.pipelines.jobs import json_schema, load_job

CALLS = {
    "preview": "job, data=None, *, rows=None",
    "run": "job, beam_args=None, *, output=None, overwrite=False, data=None, extend=None, "
    "verbose=False, progress=None, resume=False",
    "load": "path, *, plugins=()",
    "load_export": "path",
    "Augment": "pad_to=None, flip=True",
    "Progress": "",
    "Progress.update": "self, phase, done, total",
    "Progress.note": "self, text",
    "Output.dataset": "self, split='train', batch_size=256, *, shuffle=None, shuffle_buffer=None, "
    "seed=None, repeat=False, cache=False, drop_remainder=False, features=None, lists=None, "
    "augment=None, window=None, window_shift=1, worker=None",
    "Output.batches": "self, split='train', batch_size=256, *, shuffle=None, shuffle_buffer=None, "
    "seed=None, repeat=False, drop_remainder=False, features=None, lists=None, worker=None",
    "Output.to_arrow": "self, split='train', features=None",
    "Output.to_pandas": "self, split='train', features=None",
    "Output.keras_inputs": "self, *, lists=None, window=None",
    "Output.cardinality": "self, feature",
    "Output.transform": "self, data, features=None",
    "Output.fitted": "self, feature",
    "Output.vocabulary": "self, feature",
    "Output.decode": "self, feature, values, *, keys=None",
    "Output.save_model": "self, model, path",
    "Output.export": "self, model, path, *, overwrite=False, allow_other_fit=False, verbose=False",
    "Output.verify": "self, export=None",
    "Output.apply": "self, data, output, beam_args=None, *, source=None, overwrite=False, "
    "verbose=False, progress=None",
    "Output.drift": "self, data, beam_args=None, *, source=None, thresholds=None, report=None, "
    "verbose=False, progress=None",
    "Drift.to_json": "self",
    "Export.predict": "self, data",
    "Export.predict_files": "self, data, output, beam_args=None, *, keep=(), source=None, "
    "overwrite=False, verbose=False, progress=None",
    "beam.Apply": "output",
    "beam.Run": "job, *, output=None, overwrite=False, extend=None",
    "Op.result": "self, given",
    "Op.joined_result": "self, results",
    "Op.apply": "self, x, fitted",
    "Op.summary": "self",
    "Op.fit": "self, summary",
    "Op.known_values": "self, earlier, locate",
    "Op.fit_with": "self, summary, known",
    "Op.invert": "self, values, fitted",
    "Op.describe": "self, fitted",
    "WrongInput": "needs, fix",
    "Summary.observe": "self, observed",
    "Summary.merge": "self, other",
    "Asset": "data, suffix=''",
    "Fitted.asset": "self, key",
    "Fitted.array": "self, key",
    "Fitted.table": "self, name, initializer, default=-1",
    "Fitted.variable": "self, name, value",
    "ValueType": "base",
    "ValueType.with_base": "self, base, *, optional=False, ids=False",
    "Values": "flat",
    "Values.with_flat": "self, flat, **changes",
    "Values.floats": "self",
    "Values.tokens": "self",
    "Values.ragged": "self, flat=None",
    "Values.keeping": "self, mask",
    "Values.finished": "self",
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_takes_the_same_arguments(name):
    now = inspect.signature(functools.reduce(getattr, name.split("."), skewless)).parameters
    released = inspect.signature(eval(f"lambda {CALLS[name]}: None")).parameters
    for position, (key, old) in enumerate(released.items()):
        assert (now[key].kind, now[key].default) == (old.kind, old.default), key
        assert old.kind is old.KEYWORD_ONLY or list(now)[position] == key
    assert all(now[key].default is not inspect.Parameter.empty for key in now.keys() - released)


def test_the_names_and_errors_stay():
    errors = {"JobError", "DataError", "OutputError", "VerificationError"}
    others = {"Batches", "ColumnDrift", "Observed", "SkewlessError", "SkewlessWarning"}
    called = {name.split(".")[0] for name in CALLS} - {"beam"}
    assert errors | others | called | {"__version__"} <= set(skewless.__all__)
    assert all(issubclass(getattr(skewless, name), skewless.SkewlessError) for name in errors)
    assert issubclass(skewless.SkewlessWarning, Warning)


def assert_has(*results):
    for result, names in results:
        assert [name for name in names.split() if not hasattr(result, name)] == []


def test_results_keep_their_attributes():
    output = opened("visits")
    manifest, drift = output.manifest, opened("numbers").drift({"size": ["5"]})
    feature, split = manifest.features["item"], manifest.splits["train"]
    assert (manifest.feature("item"), manifest.split("train")) == (feature, split)
    assert_has(
        (output, "path manifest splits features fit_id"),
        (output.batches(), "__iter__ __len__"),
        (skewless.Export, "fit_id columns"),
        (manifest, "format_version libraries job columns features label format record compression"),
        (manifest, "weight keys fit_id fitted_at rows rejects skipped_files splits files"),
        (manifest, "file_groups detected warnings extended earlier_fits applied root"),
        (manifest.columns["item"], "type serving_name spelling not_served"),
        (manifest.rows, "read written rejected filtered"),
        (manifest.file_groups[0], "count names"),
        (feature, "dtype shape layout cardinality columns ops is_utf8"),
        (feature.ops[0], "fitted plugin is_aside"),
        (split, "rows rejected filtered shards"),
        (split.shards[0], "path rows bytes crc32c"),
        (drift, "rows columns rejected drifted"),
        (drift.columns["size"], "metric distance missing_change oov_rate out_of_range alarms"),
    )


def test_a_plugin_is_given_the_same_things():
    """Through a preview, as what a plug-in gets has no public constructor."""
    given = {}

    class Seen(skewless.Summary):
        def observe(self, observed):
            given["observed"] = observed

        def merge(self, other):
            pass

    class Probe(skewless.Op):
        name = "probe"

        def result(self, kind):
            given["kind"] = kind
            return skewless.ValueType("float", vector=True)

        def summary(self):
            return Seen()

        def fit(self, summary):
            return {"times": np.array([2, 3]), "file": skewless.Asset(b"text", ".txt")}

        def apply(self, x, fitted):
            asset = fitted.asset("file")
            given.update(x=x, fitted=fitted, asset=asset, read=asset.read())
            ids = x.with_flat(x.flat, missing=x.missing, cardinality=2)
            return skewless.Values(x.unless_missing(ids.floats(), 0)[:, None] * fitted["times"])

    features = {"f": {"from": "n", "ops": ["probe"]}}
    job = {"plugins": [Probe], "schema": {"n": "int"}, "features": features}
    assert list(skewless.preview(job, {"n": [5]})["f"][0]) == [10, 15]
    assert (given["read"], given["fitted"]["times"]) == (b"text", [2, 3])
    assert_has(
        (skewless.Op, "shorthand joins_columns takes_vectors replaces_values"),
        (skewless.Op, "observes_missing makes_ids"),
        (given["kind"], "base optional depth ids vector final size is_number is_integer is_text"),
        (given["x"], "flat missing splits other_inputs first_id"),
        (given["observed"], "values weights other_inputs rows lists classes"),
        (given["fitted"], "resources"),
        (given["asset"], "path"),
    )


@pytest.mark.parametrize(
    "line",
    [
        "demo-data",
        "demo-data folder",
        "init data --label y -o j.yaml --source a=1 --source b=2 --overwrite",
        "init data -o -",
        "init data",
        "run j.yaml --output o --overwrite --extend old --resume",
        "run j.yaml",
        "inspect o --rows 5 --split eval --json",
        "inspect o",
        "export o --model m.keras --to s --overwrite --allow-other-fit",
        "export o --to s",
        "verify o --export s",
        "verify o",
        "serve s --host 127.0.0.1 --port 0 --max-bytes 1 --max-rows 1",
        "serve s",
        "predict s a b --output p --keep c --keep d --source a=1 --overwrite",
        "predict s a --output p",
        "apply o a b --output p --source a=1 --overwrite",
        "apply o a --output p",
        "drift o a b --source a=1 --json --report r.html --job j.yaml",
        "drift o a",
        "schema --plugin p.py",
        "schema",
    ],
)
def test_a_command_line_still_parses(line):
    for flags in ([], ["-v"], ["--verbose"]):
        build_parser().parse_args([*line.split(), *flags])


def test_the_command_tells_its_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"skewless {skewless.__version__}\n"


@pytest.mark.parametrize(
    "line", ["run j.yaml", "apply o a --output p", "drift o a", "predict s a --output p"]
)
def test_a_command_takes_beams_flags(line, tmp_path, monkeypatch):
    """It gets as far as the file that is missing."""
    monkeypatch.chdir(tmp_path)
    assert main([*line.split(), "--direct_running_mode=multi_processing"]) != 0


def test_the_exit_codes_stay(tmp_path):
    (tmp_path / "job.yaml").write_text("no_such_key: 1")
    assert main(["run", str(tmp_path / "job.yaml")]) == 2
    damaged = shutil.copytree(folder_of("numbers") / "output", tmp_path / "damaged")
    (damaged / "report.html").write_text("")
    assert main(["verify", str(damaged)]) == 1


SCHEMA = {"s": "string", "t": "timestamp", "x": "float", "n": "int", "i": "image"}
TYPES = ["string", "bytes", "int", "float", "bool", "timestamp"]
FORMATS = ["csv", "jsonl", "parquet", "orc", "avro", "arrow", "delta", "tfrecord"]
LOOKUP = {"key": "id", "from": "s", "schema": {"a": "optional float"}}
SECTIONS = [
    {"source": {"path": ["a", "b"], "delimiter": ";", "quote": "", "encoding": "cp949"}},
    {"source": {"path": "a", "header": False, "column_names": list(SCHEMA), "skip_rows": 1}},
    {"source": {"trim": False, "missing_values": [-1, "n/a"], "decimal": ",", "day_first": True}},
    {"source": {"max_rejects": 1, "where": "x > 0 and s in [a, b]", "range_bytes": 1000}},
    {"source": {"image_shape": [2, 2, 3], "where": ["s is missing", "t >= 2025-01-01"]}},
    {"source": {"where": 'NOT (s == a OR x < 1) and s not in ["b c"] or n is not missing'}},
    {"source": {"escape": "\\", "latest_year": 2026, "epoch_unit": {"t": "ms"}}},
    *({"source": {"epoch_unit": unit}} for unit in ("s", "ms", "us", "ns")),
    {"source": {"format": "tfds", "name": "mnist:3.0.1"}},
    {"source": {"format": "bigquery", "table": "my-project.d.t", "billing_project": "my-project"}},
    {"source": {"query": "SELECT 1", "temp_dataset": "my-project.d"}},
    *({"source": {"format": name}} for name in FORMATS),
    *(
        {"source": {"format": name}, "schema": None, "features": {c: [] for c in columns}}
        for name, columns in [
            ("text", ["line"]),
            ("images", ["image", "label", "path"]),
            ("cifar10", ["image", "label"]),
        ]
    ),
    *(
        {"schema": SCHEMA | {f"c{n}": start + base for n, base in enumerate(TYPES)}}
        for start in ("", "optional ", "list of ", "list of list of ")
    ),
    {"schema": str(folder_of("numbers") / "output/metadata"), "features": {"size": []}},
    {"splits": {"fractions": {"train": 0.9, "eval": 0.1}, "by": ["s"], "seed": 3}},
    {"splits": {"files": {"train": "a", "eval": "b"}}},
    {"splits": {"column": "part"}},
    {"splits": {"time": {"column": "t", "from": {"eval": "2025-03-01"}}}},
    {"output": {"path": "o", "shards": 2, "compression": "gzip", "shuffle": True}},
    {"output": {"record": "sequence_example", "sample_rows": 0, "compression": "none"}},
    {"output": {"format": "tfrecord", "record": "example"}},
    *({"output": {"format": "parquet", "compression": c}} for c in ("snappy", "zstd", "gzip")),
    {"limits": {"row_bytes": 1, "columns": 1, "json_depth": 1, "image_pixels": 1}},
    {"limits": {"lookup_bytes": 1, "record_width": 500_000_000}},
    {"drift": {"jensen_shannon": 1, "l_infinity": 1, "missing": 1, "oov": 1, "out_of_range": 1}},
    {"drift": {"ignore": ["t"]}},
    {"preprocessing_fn": "m.py:f", "custom_config": {"a": [1]}, "label": ["s", "y"]},
    *({"preprocessing_fn": "m.py", "analyzers": way} for way in ("auto", "beam")),
    {
        "preprocessing_fn": "m.py",
        "input_tensors": {"s": "dense", "t": "flat", "x": "sparse", "n": "ragged"},
    },
    {"label": "s", "features": {"s": ["vocabulary"], "{}_z": {"each": ["x"], "ops": ["z_score"]}}},
    {"label": "s", "features": {"s": ["vocabulary"]}, "weight": "balanced", "keys": ["n"]},
    {"label": "s", "features": {"s": ["vocabulary"], "x": []}, "weight": "x"},
    {"label": "n", "features": {"n": [], "s": ["target_encode"], "f": {"from": "s"}}},
    {"features": {"x": ["log1p"], "f": {"expr": 'feature("x")'}, "g": {"from": "f"}}},
    *(
        {"lookups": {"z": LOOKUP | table}, "features": {"f": {"from": "z.a", "ops": ["z_score"]}}}
        for table in (
            {"path": "z.csv", "delimiter": ";", "where": "a > 0", "max_rejects": 0.1},
            {"table": "my-project.d.t", "billing_project": "my-project"},
            {"query": "SELECT 1", "temp_dataset": "my-project.d"},
        )
    ),
    {"plugins": [str(folder_of("own_code") / "plugin.py")]},
    # One value in place of a list, and null in place of a section.
    {"source": {"missing_values": "?", "delimiter": "tab", "quote": "'", "range_bytes": 1e6}},
    {"splits": {"fractions": {"train": 1, "eval": 0}, "by": "s"}},
    {"splits": {"files": {"train": "a", "eval": ["b"]}}},
    {"splits": {"time": {"column": "t", "from": {"eval": "2025-03-01", "test": 1790000000}}}},
    {"drift": {"ignore": "t"}, "limits": None},
    {"features": {"s": "vocabulary", "n": None, "{}_z": {"each": "x", "ops": "z_score"}}},
]
CHAINS = [
    ("x", [{"fill_missing": 0}, "log1p", {"impute": "mean"}]),
    ("x", [{"impute": "median"}, {"impute": "most_frequent"}]),
    ("x", [{"clip": {"min": 0, "max": 1}}, {"z_score": {"per": "s"}}, {"min_max": {"per": "n"}}]),
    ("x", [{"clip": {"quantiles": [0.01, 0.99]}}, "z_score", "min_max"]),
    ("x", ["robust_scale", "quantile_scale", {"cyclic": 24}]),
    ("x", [{"bucketize": 2}, {"bucketize": {"buckets": 2, "per": "s"}}, "one_hot"]),
    ("x", [{"bucketize": {"boundaries": [0, 1.5]}}, {"hash": 2}]),
    ("s", ["lower", "strip", {"replace": {"pattern": "(a)", "with": r"\1"}}, "count"]),
    ("s", [{"vocabulary": {"top_k": 5, "min_count": 2, "oov_buckets": 2, "shared": "words"}}]),
    ("s", [{"target_encode": {"target": "x", "smooth": 20, "folds": 5}}]),
    ("s", [{"split": "|"}, {"ngrams": [1, 2]}, {"vocabulary": {"file": "v"}}, "multi_hot"]),
    ("s", ["tokenize", "vocabulary", "tfidf"]),
    ("s", ["tokenize", "pad"]),
    ("s", ["tokenize", {"pad": 3}]),
    ("s", ["tokenize", {"pad": {"length": 2, "keep": "last"}}]),
    (["s", "n"], ["vocabulary", {"cross": 9}]),
    (["x", "n"], ["z_score", "concat"]),
    *(("t", [{"date_part": part}]) for part in ("hour", "weekday", "day", "month", "year")),
    ("t", [{"date_part": {"part": "hour", "timezone": "America/Chicago"}}]),
    ("i", [{"resize": [2, 2]}, "normalize"]),
    *(("i", [{"resize": {"size": [2, 2], "mode": m}}]) for m in ("stretch", "pad", "crop")),
    # The names of the options that the docs give only in shorthand.
    ("x", [{"fill_missing": {"value": 1.5}}]),
    ("n", [{"hash": {"buckets": 2}}]),
    ("x", [{"impute": {"strategy": "most_frequent"}}, {"cyclic": {"period": 24}}]),
    ("s", [{"split": {"separator": 0}}, {"ngrams": {"lengths": 2}}, {"pad": {"length": 2}}]),
    ("s", [{"replace": {"pattern": "a", "with": 1}}, {"vocabulary": 5}]),
    ("s", ["tokenize", {"vocabulary": None}, {"pad": {"length": 2, "keep": "first"}}]),
    (["s", "n"], [{"cross": {"buckets": 9}}]),
    ("t", [{"fill_missing": "2025-01-01"}, {"date_part": {"part": "year"}}]),
]
EXPRESSIONS = [
    "(x + 2 - 0.5) * n / 2 // 1 % 3 ** 2",
    "x == 1 or x != 2 and not (x < 3 or x <= 4 or x > 5 or x >= 6)",
    'True if s + "a" in ["Seoul"] and n not in [1] else False',
    "abs(x) + min(x, 1) + max(x, 1) + sqrt(x) + exp(x) + log(x) + sin(x) + cos(x)",
    "round(x) + round(x, 2) + floor(x) + ceil(x) + length(s)",
    'is_missing(x) + coalesce(x, 0) + haversine_km(x, x, 0, 0) + col("x")',
    't + 3600 >= "2025-01-01" and t - t == 0',
]
FEATURES = [{"from": c, "ops": ops} for c, ops in CHAINS] + [{"expr": e} for e in EXPRESSIONS]


@pytest.fixture(scope="module")
def editor():
    return jsonschema.Draft202012Validator(json_schema())


def without_folders(keys):
    return json.dumps(keys).replace(str(folder_of("numbers").parent), "")


@pytest.mark.parametrize(
    "keys", SECTIONS + [{"features": {"f": feature}} for feature in FEATURES], ids=without_folders
)
def test_a_job_file_key_is_still_taken(keys, editor):
    editor.validate(keys)
    assert keys.keys() <= load_job({"schema": SCHEMA, "features": {"s": []}} | keys).document.keys()


def signatures(export):
    saved = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    return {
        (name, side, key): (tf.as_dtype(info.dtype).name, [d.size for d in info.tensor_shape.dim])
        for name in ("serving_default", "serve_text", "serve_examples")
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
        "raw": ("bytes", b"x", "raw", "string", 1),
        "maybe": ("optional bool", True, "maybe", "float64", 1),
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
    expected = {
        (name, "outputs", "predictions"): ("float32", [-1, 1])
        for name in ("serving_default", "serve_text", "serve_examples")
    }
    expected["serve_examples", "inputs", "examples"] = ("string", [-1])
    for _, _, key, dtype, rank in columns.values():
        expected["serving_default", "inputs", key] = (dtype, [-1] * rank)
        expected["serve_text", "inputs", key] = ("string", [-1] * rank)
    assert signatures(tmp_path / "export") == expected


def test_an_export_with_no_model_has_the_same_outputs(tmp_path):
    opened("visits").export(None, tmp_path / "export")
    found = signatures(tmp_path / "export")
    assert {key[2]: found[key] for key in found if key[:2] == ("serving_default", "outputs")} == {
        "item": ("int64", [-1]),
        "earlier": ("int64", [-1, -1]),
        "earlier_lengths": ("int64", [-1]),
        "price": ("float32", [-1]),
    }
