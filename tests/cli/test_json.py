"""With --json, standard output is one JSON document, whatever happens."""

import json

import pytest

import skewless
from forks import forked_command
from skewless.cli.main import main
from skewless.cli.results import as_json
from skewless.pipelines.runners.chain import arrived_error, errors_in_transit
from skewless.pipelines.stages.plan import Plan
from support import write_csv, write_job

pytestmark = pytest.mark.without_beam

LOUD_PLUGIN = """
import atexit, os, subprocess
import skewless

print("imported")
os.write(1, b"as a C library would")
subprocess.run(["echo", "a child"])
atexit.register(print, "leaving")

class Same(skewless.Op):
    name = "same"

    def result(self, given):
        return given

    def apply(self, x, fitted):
        print("traced")
        return x
"""


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("a.csv", {"x": [*range(100), "far"], "c": [5] * 101})
    schema, features = {"x": "float", "c": "int"}, {"x": [], "c": []}
    job = {"source": {"path": "a.csv"}, "schema": schema, "features": features}
    return write_job(tmp_path, job | {"output": {"path": "out"}})


@pytest.fixture
def answer(capsys):
    def run(line):
        status = main([*line.split(), "--json"])
        document = strictly(capsys.readouterr().out)
        assert (document["ok"], document.get("error", {}).get("exit_status", 0)) == (
            status == 0,
            status,
        )
        return document

    return run


def kind(document):
    return document["error"]["kind"], document["error"]["exit_status"]


def test_each_command_gives_its_figures_or_its_kind_of_error(job, tmp_path, answer):
    assert answer("init a.csv -o -")["text"].count("a.csv") >= 1
    assert answer("init a.csv -o new.yaml")["job"] == str(tmp_path / "new.yaml")
    assert answer("demo-data demo")["files"][0] == str(tmp_path / "demo/trips.csv")

    ran, output = answer("run job.yaml"), skewless.load("out")
    assert (ran["output"], ran["fit_id"]) == (str(tmp_path / "out"), output.fit_id)
    assert (ran["splits"], ran["rows"]["rejected"]) == ({"train": 100}, 1)
    assert ran["warnings"] == list(output.manifest.warnings) != []
    assert kind(answer("run job.yaml")) == ("output", 1)
    assert kind(answer("run job.yaml --overwrite --set source.max_rejects=0")) == ("data", 1)
    assert answer("apply out a.csv --output applied")["splits"] == {"train": 100}

    write_csv("far.csv", {"x": [*range(1000, 1099), "inf"], "c": [5] * 100})
    assert answer("drift out a.csv")["drifted"] == []
    drifted = answer("drift out far.csv")
    assert (kind(drifted), drifted["drifted"]) == (("drift", 1), ["x"])

    assert answer("export out --to 1")["inputs"] == {"x": "float", "c": "int"}
    predicted = answer("predict 1 a.csv --output scores")
    assert (predicted["rows"], predicted["errors"]) == (101, 1)
    write_csv("bad.csv", {"x": ["far", "near"], "c": [5, 5]})
    assert kind(answer("predict 1 bad.csv --output scores --overwrite")) == ("data", 1)
    assert json.loads(next((tmp_path / "scores").glob("*.json")).read_text())["rows"] == 101

    assert answer("inspect out")["splits"]["train"]["rows"] == 100
    assert answer("verify out")["passed"]
    (tmp_path / "out/report.html").write_text("")
    assert kind(answer("verify out")) == ("verification", 1)


@pytest.mark.parametrize(
    "line", ["", "rn job.yaml", "run", "run job.yaml --overwrit", "inspect out --rows x"]
)
def test_a_bad_command_line_is_a_document(answer, line):
    assert kind(answer(line)) == ("job", 2)


@pytest.mark.parametrize(
    ("method", "error", "expected"),
    [
        ("__init__", KeyError("k"), ("crash", 70)),
        ("tasks", KeyError("k"), ("crash", 70)),
        ("__init__", KeyboardInterrupt(), ("interrupted", 130)),
        ("__init__", SystemExit(0), ("job", 2)),
    ],
)
def test_so_is_an_abrupt_end(job, answer, monkeypatch, method, error, expected):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(Plan, method, fail)
    document = answer("run job.yaml --direct_num_workers=1")
    assert kind(document) == expected
    assert ("in fail" in document["error"].get("traceback", "")) == (expected[0] == "crash")


def test_an_errors_details_survive_as_the_text_of_a_workers_error():
    with pytest.raises(RuntimeError) as raised, errors_in_transit():
        raise skewless.DataError("bad", places=["a.csv:1"])
    error = arrived_error(f"Job failed: {raised.value} [while running 'Scan']")
    assert (error.kind, str(error), error.details) == ("data", "bad", {"places": ["a.csv:1"]})


def test_what_a_plugin_prints_goes_to_standard_error(job, tmp_path):
    (tmp_path / "loud.py").write_text(LOUD_PLUGIN)
    values = ["--set", "plugins=loud.py", "--set", "features.x=same"]
    done = forked_command("run", job, "--json", *values, cwd=tmp_path)
    assert strictly(done.stdout)["splits"] == {"train": 100}
    assert all(text in done.stderr for text in ("imported", "C library", "child", "traced"))


def test_a_number_that_json_lacks_is_null():
    assert strictly(as_json({"NaN": [float("nan"), -float("inf"), "NaN"]})) == {
        "NaN": [None, None, "NaN"]
    }
