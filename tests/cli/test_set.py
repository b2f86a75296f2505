"""--set and `set=`: a changed job is the job that a file with those values gives."""

import json

import pytest

import skewless
from skewless.cli.main import build_parser, main
from skewless.cli.values import job_changes
from skewless.pipelines.jobs import load_job
from skewless.pipelines.stages.write import Write
from skewless.sklearn import Features
from support import write_csv

pytestmark = pytest.mark.without_beam

JOB = """\
source:
  path: old.csv
  where: n >= 0
schema: {n: int, at: timestamp, user.name: string, "007": int}
splits:
  time: {column: at, from: {eval: 2026-01-03}}
features:
  n: [clip: {max: 5}, log1p]
  user.name: [vocabulary]
custom_config: {rate: 1}
"""


@pytest.fixture
def job(tmp_path):
    (path := tmp_path / "jobs/job.yaml").parent.mkdir()
    path.write_text(JOB)
    days = [f"2026-01-0{day}" for day in range(1, 7)]
    columns = {"n": range(6), "at": days, "user.name": ["a: #1", "b"] * 3, "007": [7] * 6}
    write_csv(path.parent / "new.csv", columns)
    return path


def changed(job, *pairs):
    arguments = build_parser().parse_args(["run", "j", *(f"--set={pair}" for pair in pairs)])
    return load_job(job, changes=job_changes(arguments)).document


@pytest.mark.parametrize(
    ("pair", "place", "value"),
    [
        ("splits.time.from.eval=2026-12-31", "splits time from", {"eval": "2026-12-31"}),
        ('source.where="user.name" == "a: #1"', "source where", '"user.name" == "a: #1"'),
        ("source.where.1=n < 9", "source where", ["n >= 0", "n < 9"]),
        ("source.where=null", "source", {"path": "old.csv"}),
        ("source.encoding=null", "source", {"path": "old.csv", "where": "n >= 0"}),
        ("source.path=s3://b/day=1/*.csv", "source path", "s3://b/day=1/*.csv"),
        ("source.path=[a.csv, 'b, c.csv']", "source path", ["a.csv", "b, c.csv"]),
        ('source.path="null"', "source path", "null"),
        ("source.max_rejects=1e-3", "source max_rejects", 0.001),
        ("output.path=2026.10", "output", {"path": "2026.10"}),
        ("keys=007", "keys", "007"),
        ("features.n.0.clip.max=9", "features n", [{"clip": {"max": 9}}, "log1p"]),
        ("features.n.0=null", "features n", ["log1p"]),
        ("features.user.name.0={hash: 4}", "features user.name", [{"hash": 4}]),
        ('features."a.b=c".from=n', "features a.b=c", {"from": "n"}),
        ('custom_config."rates"=no', "custom_config", {"rate": 1, "rates": "no"}),
        ("drift.ignore.0=n", "drift", {"ignore": ["n"]}),
    ],
)
def test_a_value_lands_at_its_path(job, pair, place, value):
    found = changed(job, pair)
    for key in place.split():
        found = found[key]
    assert found == value


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("sorce.path=a", '--set sorce.path: unknown key "sorce". Did you mean "source"?'),
        ("source.pth=a", '--set source.pth: source has no key "pth". Did you mean "path"?'),
        ("source.wher=null", '--set source.wher: source has no "wher" to remove. Did you mean "wh'),
        ("splits.time.from.evl=2026-01-02", 'has no "evl". Did you mean "eval"?'),
        ("output.shards=many", "--set output.shards: output.shards must be a whole number"),
        ("splits.time.from.eval=soon", 'with --set splits.time.from.eval: splits.time: "soon"'),
        ("source.where=m > 0", "--set source.where: "),
        ("features.n.3=log1p", 'features.n is a list of 2, and has no item "3"'),
        ("features.n.1.base=2", 'features.n.1 is "log1p", which has no key "base"'),
        ("source.path=[a,[]", "--set source.path: not valid YAML"),
        ("source.path=", "--set source.path: the value is empty"),
        ("source..path=a", "--set source..path: a key is names with a dot"),
        ("source.path", "write KEY=VALUE"),
    ],
)
def test_a_mistake_names_its_set(job, capsys, pair, message):
    assert main(["run", str(job), "--set", pair]) == 2
    assert message in capsys.readouterr().err


def test_a_run_records_its_values_and_resumes_only_with_the_same(job, monkeypatch, capsys):
    monkeypatch.chdir(job.parent.parent)  # a path starts at the job file all the same

    def run(start):
        values = ["source.path=new.csv", "output.path=out", f"splits.time.from.eval={start}"]
        return main(["run", str(job), "--resume", *(f"--set={pair}" for pair in values)])

    with monkeypatch.context() as patch:
        patch.setattr(Write, "tasks", lambda stage: open("/"))  # noqa: SIM115
        assert run("2026-01-05") == 1
    assert run("2026-01-06") == 2
    assert "a value set in it" in capsys.readouterr().err
    assert run("2026-01-05") == 0
    output = skewless.load(job.parent / "out")
    assert output.splits == {"train": 4, "eval": 2}
    assert output.manifest.job["splits"]["time"]["from"] == {"eval": "2026-01-05"}

    drift = ["drift", output.path, str(job.parent / "new.csv"), "--set=drift.oov=0.25", "--json"]
    assert main(drift) == 2
    capsys.readouterr()
    main([*drift, "--job", str(job)])
    assert json.loads(capsys.readouterr().out)["thresholds"]["oov"] == 0.25


def test_python_takes_values_as_they_are_and_leaves_the_job_alone(tmp_path):
    import pandas as pd

    job, rows = {"schema": {"n": "int"}, "features": {"n": [{"clip": {"max": 5}}]}}, {"n": [1, 9]}
    values = {"features.n.0.clip.max": 7, "output.path": tmp_path / "out", "source.where": None}
    assert skewless.run(job, data=rows, set=values).to_arrow()["n"].to_pylist() == [1, 7]
    assert list(skewless.preview(job, rows, set=values)["n"]) == [1, 7]
    assert list(Features(job, set=values).fit_transform(pd.DataFrame(rows))["n"]) == [1, 7]
    assert list(skewless.preview(job, rows)["n"]) == [1, 5]
    with pytest.raises(skewless.JobError, match=r'set\["output.shard"\]: .* mean "shards"'):
        skewless.preview(job, rows, set={"output.shard": 1})
