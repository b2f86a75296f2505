import functools
import subprocess
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

from skewless import JobError
from skewless.pipelines.jobs import json_schema, load_job
from skewless.schemas.names import safe_names
from support import ROOT

HEAD = """\
source:
  path: a.csv
schema:
  fare: optional float
  city: string
features:
"""


def error_of(tmp_path, text):
    (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(JobError) as caught:
        load_job(tmp_path / "job.yaml")
    return str(caught.value).removeprefix(f"{tmp_path}/")


@pytest.mark.parametrize(
    ("tail", "line", "words"),
    [
        ("  fare: [zscore]", 7, 'unknown op "zscore". Did you mean "z_score"?'),
        (
            "  city: [z_score]",
            7,
            'z_score needs a number, but column "city" is a string. Declare it as float in schema.',
        ),
        ("  fare:\n    - log1p\n    - lower", 9, "lower needs a string, but log1p gives a float"),
        ("  fare: [log1p]", 7, "can end on a missing value. Add fill_missing: 0"),
        ("  city: []\n  city: [lower]", 8, 'duplicate key "city", first given at'),
        ("  city: []\nlabels: city", 8, 'unknown key "labels". Did you mean "label"?'),
        ("  city: []\noutput:\n  shard: 2", 9, 'Did you mean "shards"?'),
        ("  city: []\noutput:\n  shards: two", 9, "must be a whole number"),
        ("  city: []\noutput:\n  shards: 0", 9, "must be at least 1"),
        ("  city: []\noutput: {compression: zip}", 8, 'Did you mean "gzip"?'),
        ("  city: []\noutput: {format: parqet}", 8, 'Did you mean "parquet"?'),
        ("  city: []\noutput:\n  shards: 2\n  compression: zstd", 10, "or add format: parquet"),
        (
            "  city: []\noutput:\n  format: parquet\n  record: sequence_example",
            10,
            "record: sequence_example is for TFRecords",
        ),
        ("  city: [vocabulary: {topk: 5}]", 7, 'Did you mean "top_k"?'),
        ("  city: [one_hot]", 7, "Put vocabulary, hash or bucketize before it."),
        ("  city: [vocabulary, one_hot, z_score]", 7, "can't follow one_hot"),
        ("  city: [replace: {pattern: '('}]", 7, "is not valid RE2"),
        ("  town: []", 7, 'column "town" is not in schema'),
        ("  x: {from: [city, fare], ops: [hash: 5]}", 7, "Put bucketize before it"),
        ("  x: {from: city, ops: [cross: 5]}", 7, "needs two or more columns"),
        ("  x: {each: [city], ops: []}", 7, 'with "{}" in the name'),
        ("  fare: [fill_missing: none]", 7, "can't fill a float"),
        ("  city: []\nlabel: fare", 8, "Add it to features"),
        ("  city: [vocabulary: {oov_buckets: 2}]\nlabel: city", 7, "has no OOV bucket"),
        ("  city: []\nsplits:\n  fractions: {train: 0.5, eval: 0.2}", 9, "add up to 0.7"),
        ("  city: []\nsplits:\n  fractions: {train: 0.5, ../x: 0.5}", 9, "names a folder"),
        (
            "  city: []\nsplits:\n  time: {column: city, from: {eval: 2020-01-01}}",
            9,
            "needs a timestamp",
        ),
        ("  city: [vocabulary: true]", 7, "vocabulary.top_k must be a whole number, but is true"),
        ("  city: [hash:10]", 7, "Put a space after the colon"),
        ("  city: {vocabulary: 3}", 7, "ops go in a list, as in [vocabulary: ...]"),
        ("  town: {form: city}", 7, 'Did you mean "from"?'),
        ("  city: [hash]", 7, 'hash needs the key "buckets"'),
        ("  city: [hash: 99999999999999999999]", 7, "at most 9,223,372,036,854,775,807"),
        ("  city: [tokenize, ngrams: [1,\n    0]]", 8, "lengths must be at least 1, but is 0"),
        ("  fare: [bucketize: {boundaries: [1, x]}]", 7, 'must be a number, but is "x"'),
        ("  fare: [fill_missing: [1]]", 7, "but is a list"),
        ("  city: []\noutput: [a]", 8, "output must be a mapping"),
        ("  city: []\nsplits:\n  time:\n    colum: a", 9, 'splits.time needs the key "column"'),
        ("  city: [lower\nlabel: city", 7, "not valid YAML"),
        ("  city: !!python/object/apply:os.getcwd x", 7, "has no meaning here"),
    ],
)
def test_a_mistake_gives_the_line_and_the_fix(tmp_path, tail, line, words):
    message = error_of(tmp_path, HEAD + tail + "\n")
    assert message.startswith(f"job.yaml:{line}: ")
    assert words in message


def test_all_mistakes_come_at_once_in_the_order_of_their_lines(tmp_path):
    text = """\
output: {shards: two, compresion: gzip}
schema:
  fare: flaot
  city: string
  city: int
features:
  fare: [z_score]
  city: [lowr, vocabulary: {top_k: 0}]
  town: []
  code: {from: city, ops: [log1p]}
label: town
splits: {fractions: {train: 1}, by: rider}
source: {path: a.csv, where: [city ~ 1, fare > 0]}
limit: {}
"""
    expected = [
        (1, 'output has no key "compresion"'),
        (1, "output.shards must be a whole number"),
        (3, 'Did you mean "float"?'),
        (5, 'duplicate key "city"'),
        (8, 'unknown op "lowr"'),
        (8, "top_k must be at least 1"),
        (9, 'column "town" is not in schema'),
        (10, "log1p needs a number"),
        (12, 'column "rider" is not in schema'),
        (13, "is not a comparison"),
        (14, 'unknown key "limit"'),
    ]
    lines = error_of(tmp_path, text).splitlines()
    assert [int(line.split(":")[1]) for line in lines] == [number for number, _ in expected]
    for number, words in expected:
        assert any(f"job.yaml:{number}: " in line and words in line for line in lines), words


def test_a_missing_plugin_or_a_wrong_key_hides_no_unknown_column(tmp_path):
    text = """\
plugins: [none.py]
schema: {fare: float}
features: {fare: [from_the_plugin]}
source: {encodng: utf-8, where: fair > 0}
splits: {fractions: {train: 0.5}, by: rider}
"""
    lines = error_of(tmp_path, text).splitlines()
    expected = ["no Python file", '"encodng"', '"fair"', "add up to 0.5", '"rider"']
    assert [words in line for words, line in zip(expected, lines, strict=True)] == [True] * 5


def test_a_job_from_python_names_the_key_of_each_mistake():
    with pytest.raises(JobError) as caught:
        load_job({"schema": {"x": "float"}, "features": {"x": ["zscore"]}, "output": {"shards": 0}})
    places = [line.partition(": ")[0] for line in str(caught.value).splitlines()]
    assert places == ["job.output.shards", "job.features.x[0]"]
    with pytest.raises(JobError, match=r"job\.label: a set has no place in a job"):
        load_job({"label": {"x"}})


@pytest.mark.parametrize(
    "where", ["fare > x", "fare ~ 3", "town == a", "fare > 1 Or fare < 0", "__import__('os')"]
)
def test_a_bad_condition_is_refused(tmp_path, where):
    assert "job.yaml:3: source.where: " in error_of(
        tmp_path, HEAD.replace("a.csv", f'a.csv\n  where: "{where}"') + "  city: []"
    )


def test_scalars_are_read_as_yaml_1_2_and_names_as_typed(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "source: {path: a.csv, max_rejects: 1e-3, missing_values: [NO, 010, 1.50]}\n"
        "schema: {NO: optional string, 007: int}\nfeatures: {NO: [fill_missing: NO], x: {from: "
        "007}}\n"
    )
    job = load_job(tmp_path / "job.yaml")
    source = job.rows.reading.source
    assert (source.max_rejects, source.missing_values) == (0.001, ("NO", "010", "1.50"))
    assert job.features["NO"].op.value == "NO"
    assert load_job(job.document).rows.reading.source == source


def test_runaway_job_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SKEWLESS_MAX_JOB_BYTES", "10000")
    bomb = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25)
    )
    assert "SKEWLESS_MAX_JOB_BYTES" in error_of(tmp_path, bomb)
    assert "SKEWLESS_MAX_JOB_BYTES" in error_of(tmp_path, "# " + "x" * 10_000)
    assert "nested too deeply" in error_of(tmp_path, "a: &a [*a]")
    assert "nested too deeply" in error_of(tmp_path, "a: " + "[" * 600)
    assert "UTF-8" in error_of(tmp_path, b"a: \xff\x00")


@pytest.mark.parametrize("arguments", [["run", "job.yaml"], ["--help"], ["run", "--help"]])
def test_help_and_job_errors_come_before_any_heavy_import(tmp_path, arguments):
    (tmp_path / "job.yaml").write_text(HEAD + "  city: [z_score]\n")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "skewless", *arguments, "-v"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {
        "tensorflow",
        "apache_beam",
        *(["pyarrow", "numpy"] if "--help" in arguments else []),
    }
    assert done.returncode == (0 if "--help" in arguments else 2)


@functools.cache
def validator(*plugins):
    """Checking the schema itself takes far longer than checking a job."""
    schema = json_schema(plugins)
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("examples/*.yaml"), *ROOT.glob("benchmarks/*.yaml")]),
    ids=lambda p: p.name,
)
def test_job_files_load_and_fit_the_json_schema(path):
    job = load_job(path).document
    plugins = [path.parent / name for name in job.get("plugins", [])]
    validator(*plugins).validate(job)


@pytest.mark.parametrize(
    "text",
    [
        "features: {a: [zscore]}",
        "output: {shards: 0}",
        "schema: {a: floats}",
        "sauce: {}",
        "features: {a: [hash]}",
    ],
)
def test_the_json_schema_refuses_mistakes(text):
    with pytest.raises(jsonschema.ValidationError):
        validator().validate(YAML(typ="safe").load(text))


def test_safe_names_are_distinct_identifiers():
    names = safe_names(
        ["a b", "a-b", "a_b", "도시", "나라", "_x", "Age", "age", "price (usd)", "1st", "fare"]
    )
    assert len({name.lower() for name in names.values()}) == 11
    assert all(name.isascii() and name.isidentifier() and name[0] != "_" for name in names.values())
    assert [names[n] for n in ("fare", "age", "a_b", "price (usd)")] == [
        "fare",
        "age",
        "a_b",
        "price_usd",
    ]
