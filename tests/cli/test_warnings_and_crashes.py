"""Python gets each warning that a command prints, and a crash has a status of its own."""

import warnings

import pytest

import skewless
from skewless.cli.main import main
from skewless.pipelines.stages.plan import Plan
from support import write_csv, write_job

pytestmark = pytest.mark.without_beam


@pytest.fixture
def job(tmp_path):
    """It has a constant column, and a row to reject."""
    return {
        "source": {"path": write_csv(tmp_path / "a.csv", {"x": [1, 2, "far"], "c": [5] * 3})}
        | {"max_rejects": 0.5},
        "schema": {"x": "float", "c": "int"},
        "features": {"x": [], "c": []},
        "output": {"path": str(tmp_path / "out")},
    }


def told(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    ours = [each for each in caught if each.category is skewless.SkewlessWarning]
    assert {each.filename for each in ours} <= {__file__}
    return result, [str(each.message) for each in ours]


def test_each_call_warns_once_at_the_users_line(job, tmp_path):
    output, (rejected, *others) = told(lambda: skewless.run(job))
    assert rejected.startswith("The run rejected 1 row of 3 (1 wrong type).")
    assert others == list(output.manifest.warnings) != []
    assert told(lambda: skewless.load(output.path))[1] == []
    data = job["source"]["path"]
    applied, texts = told(lambda: output.apply(data, tmp_path / "applied"))
    assert ("1 row of 3" in texts[0], texts[1:]) == (True, list(applied.manifest.warnings))
    (text,) = told(lambda: output.drift(data))[1]
    assert "rejected 1 row of 3" in text
    output.export(None, tmp_path / "export")
    export = skewless.load_export(tmp_path / "export")
    (text,) = told(lambda: export.predict_files(data, tmp_path / "predictions"))[1]
    assert text.startswith("1 row got no prediction")


def test_warnings_as_errors_leave_the_output_published(job):
    strictly = warnings.catch_warnings(action="error", category=skewless.SkewlessWarning)
    with strictly, pytest.raises(skewless.SkewlessWarning):
        skewless.run(job)
    assert skewless.load(job["output"]["path"]).to_arrow()["x"].to_pylist() == [1, 2]


def test_the_command_prints_each_once(job, tmp_path, capsys):
    assert main(["run", str(write_job(tmp_path, job))]) == 0
    printed = capsys.readouterr()
    lines = [line for line in printed.err.splitlines() if line.startswith("warning: ")]
    assert lines == [f"warning: {w}" for w in skewless.load(tmp_path / "out").manifest.warnings]
    assert "1 rejected" in printed.out


@pytest.mark.parametrize("name", ["__init__", "tasks"])
def test_a_crash_exits_with_70(job, tmp_path, monkeypatch, capsys, name):
    """In the launcher, and on a worker."""
    monkeypatch.setattr(Plan, name, lambda *arguments: 1 / 0)
    assert main(["run", str(write_job(tmp_path, job))]) == 70
    assert "division by zero" in capsys.readouterr().err
