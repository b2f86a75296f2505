"""--resume. tests/storage has it after kill -9, and tests/runners in a store."""

import contextlib
import os

import pytest

import skewless
from forks import forked_command
from history_cases import FEATURES, Case, assert_records
from skewless.pipelines.runners import installation
from skewless.pipelines.stages.history.deal import Deal
from skewless.pipelines.stages.history.windows import ComputeWindows
from skewless.pipelines.stages.scan import Scan
from skewless.pipelines.stages.write import Write
from support import ROOT, numbers_job, scalars, write_csv, write_job

ONE_WORKER = ["--direct_num_workers=1"]
FUNCTION = 'def preprocessing_fn(inputs):\n    return {"more": inputs["n"] + 1}\n'
PLUGIN = """
import skewless


class Same(skewless.Op):
    name = "same"

    def result(self, given):
        return given

    def apply(self, x, fitted):
        return x
"""


@contextlib.contextmanager
def recorded(stage, fails_after=None):
    """The tasks of this stage that were done. The one after so many fails."""
    done, run = [], stage.run

    def recording(self, index, task):
        if len(done) == fails_after:
            raise ConnectionError("the disk fell off")
        done.append(index)
        return run(self, index, task)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "run", recording)
        yield done


def fail(job, stage=Scan, after=1, resume=True, **options):
    with recorded(stage, after) as done, pytest.raises(skewless.SkewlessError, match="fell off"):
        skewless.run(job, ONE_WORKER, resume=resume, **options)
    return done


def workspaces(folder):
    return [name for name in os.listdir(folder) if name.startswith(".out")]


def test_only_unfinished_tasks_are_done_and_the_output_is_that_of_one_try(tmp_path):
    job = numbers_job(tmp_path, 2000, shuffle=True, shards=2) | {"features": {"n": ["z_score"]}}
    with recorded(Write) as all_tasks:
        whole = skewless.run(job, output=tmp_path / "whole")
    scanned = fail(job, Scan, 2)
    with recorded(Scan) as scanned_later:
        written = fail(job, Write, 3)
    with recorded(Scan) as scanned_last, recorded(Write) as written_later:
        output = skewless.run(job, resume=True)
    assert sorted(scanned + scanned_later) == sorted(written + written_later) == sorted(all_tasks)
    assert (len(scanned), len(written), scanned_last) == (2, 3, [])
    assert output.manifest.splits == whole.manifest.splits
    assert output.manifest.rows == whole.manifest.rows
    assert output.verify()
    assert workspaces(tmp_path) == []


def test_a_run_without_resume_keeps_nothing_and_takes_nothing(tmp_path):
    job = numbers_job(tmp_path, 1000)
    fail(job)
    assert len(workspaces(tmp_path)) == 1
    assert len(fail(job, after=3, resume=False)) == 3  # of four
    assert workspaces(tmp_path) == []


def test_other_work_is_refused_and_kept(tmp_path, monkeypatch):
    files = {"own.py": FUNCTION, "ops.py": PLUGIN, "tokens.txt": "1\n", "side.csv": "n,v\n1,2\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "in").mkdir()
    write_csv(tmp_path / "in/a.csv", {"n": range(500)})
    job = numbers_job(tmp_path, 0) | {
        "source": {"path": "in", "range_bytes": 1000},
        "preprocessing_fn": "own.py",
        "plugins": ["ops.py"],
        "lookups": {"side": {"path": "side.csv", "key": "n", "schema": {"v": "int"}}},
        "features": {
            "n": ["same"],
            "id": {"from": "n", "ops": [{"vocabulary": {"file": "tokens.txt"}}]},
            "v": {"from": "side.v", "ops": [{"fill_missing": 0}]},
        },
    }
    path = write_job(tmp_path, job)
    fail(path)

    def check_refused(cause):
        with pytest.raises(skewless.JobError, match=f"{cause}.*Run without resume=True"):
            skewless.run(path, resume=True)

    for name, old, new, cause in [
        ("job.yaml", "1000", "1001", "another job"),
        ("own.py", "+ 1", "+ 2", "another job"),
        ("ops.py", "return x", "return  x", "another job"),
        ("tokens.txt", "1", "2", "another job"),
        ("in/a.csv", "499", "498", "other data: .*a.csv has changed"),
        ("side.csv", "1,2", "1,3", "other data: .*side.csv has changed"),
    ]:
        file = tmp_path / name
        text, status = file.read_bytes(), file.stat()
        file.write_bytes(text.replace(old.encode(), new.encode()))
        check_refused(cause)
        file.write_bytes(text)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    write_csv(tmp_path / "in/b.csv", {"n": [1]})
    check_refused("b.csv is new")
    (tmp_path / "in/b.csv").unlink()
    with monkeypatch.context() as patch:
        newer = installation.describe() | {"skewless": "99.0"}
        patch.setattr(installation, "describe", lambda: newer)
        check_refused("another version of skewless")

    done = forked_command("run", path, "--resume", cwd=ROOT)
    assert (done.returncode, "Resuming" in done.stderr) == (0, True), done.stderr
    assert scalars(skewless.load(tmp_path / "out"), "more") == list(range(1, 501))


def test_what_is_given_from_python_is_refused(tmp_path):
    job = numbers_job(tmp_path, 5)
    for changes, data in [({}, {"n": [1]}), ({"preprocessing_fn": lambda inputs: inputs}, None)]:
        with pytest.raises(skewless.JobError, match="Put it in a file"):
            skewless.run(job | changes, data=data, resume=True)


def test_a_resumed_run_does_only_the_unfinished_partitions(tmp_path):
    case = Case.seeded(3, 120)
    features = {name: FEATURES[name] for name in ("bought_amount_sum", "risk")}
    job = case.job(tmp_path, features)
    dealt = fail(job, Deal, 2)
    with recorded(Deal) as dealt_later:
        computed = fail(job, ComputeWindows, 2)
    with recorded(Deal) as dealt_last, recorded(ComputeWindows) as computed_later:
        output = skewless.run(job, resume=True)
    assert (sorted(dealt + dealt_later), dealt_last) == (list(range(2 + len(dealt_later))), [])
    assert sorted(computed + computed_later) == list(range(2 + len(computed_later)))
    assert_records(output, case, features)

    fail(job, Deal, 2, overwrite=True)
    Case(case.payments, case.disputes[1:]).job(tmp_path / "other")
    (tmp_path / "other/disputes/0.parquet").replace(tmp_path / "disputes/0.parquet")
    with pytest.raises(skewless.JobError, match=r"disputes/0\.parquet has changed"):
        skewless.run(job, resume=True, overwrite=True)
