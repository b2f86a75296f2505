"""An output on a disk is whole or absent. tests/runners has the same for stores."""

import contextlib
import os
import re
import shutil
import signal
import time

import pytest

import skewless
from forks import forked, forked_command
from skewless.pipelines.stages.scan import Scan
from skewless.storage.disk import LocalPath
from skewless.storage.publishing import publishing
from support import numbers_job, snapshot, trips, trips_job, write_csv, write_job

pytestmark = pytest.mark.without_beam  # but for the forked runs


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_is_not_an_output_is_never_replaced(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text('{"format_version": 1}')
    with pytest.raises(skewless.OutputError, match="not a skewless output"):
        skewless.run(numbers_job(tmp_path, 5), overwrite=True)
    assert os.listdir(tmp_path / "out") == [name]


def test_an_output_comes_back_if_a_run_died_between_two_renames(tmp_path, monkeypatch):
    monkeypatch.setattr("skewless.storage.publishing.exchange", lambda *_: False)
    skewless.run(numbers_job(tmp_path, 5))
    assert skewless.run(numbers_job(tmp_path, 6), overwrite=True).splits == {"train": 6}
    (tmp_path / ".out.skewless-0123abcd").mkdir()
    (tmp_path / "out").rename(tmp_path / ".out.skewless-0123abcd/earlier")
    with pytest.raises(skewless.OutputError, match="Pass overwrite=True"):
        skewless.run(numbers_job(tmp_path, 7))
    assert skewless.load(tmp_path / "out").splits == {"train": 6}


def test_a_worker_can_not_publish_what_the_launcher_is_removing(tmp_path, monkeypatch):
    output = skewless.run(numbers_job(tmp_path, 5))
    before, remove = snapshot(output.path), LocalPath.remove

    def remove_as_a_worker_commits(folder):
        monkeypatch.setattr(LocalPath, "remove", remove)
        with pytest.raises(FileNotFoundError):
            publisher.commit(output.manifest)
        remove(folder)

    with publishing(LocalPath(output.path), overwrite=True) as publisher:
        monkeypatch.setattr(LocalPath, "remove", remove_as_a_worker_commits)
    assert LocalPath.remove is remove
    assert snapshot(output.path) == before


# Stops the real command in the given phase, and tells the test so.
PAUSE = """
import os, pathlib, tempfile, time
from skewless.pipelines.sinks import base
from skewless.pipelines.stages import graphs, merge, plan, scan
from skewless.pipelines.stages.describe import Describe
from skewless.storage import publishing
tempfile.tempdir = os.path.abspath("tmp")
owner, name = {
    "plan": (plan.Plan, "run"), "scan": (scan.Scan, "run"), "fit": (merge.Merge, "run"),
    "graph": (graphs.SaveGraph, "make"), "write": (base.PieceWriter, "add"),
    "shards": (base.Writer, "add"), "report": (Describe, "make"),
    "publish": (publishing, "exchange"),
}[phase]
original = getattr(owner, name)
def paused(*arguments):
    result = None if phase == "publish" else original(*arguments)
    pathlib.Path("paused").touch()
    time.sleep(300)
setattr(owner, name, paused)
"""
RUN = ["run", "job.yaml", "--overwrite"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """An output, and a job that would replace it."""
    folder = tmp_path_factory.mktemp("home")
    write_csv(folder / "trips.csv", trips(300))
    job = trips_job("trips.csv", "outputs/out")
    job["features"] = {name: job["features"][name] for name in ("id", "tipped")}
    job["output"]["shards"] = 2
    skewless.run(write_job(folder, job))
    (folder / "tmp").mkdir()
    return folder


@pytest.fixture
def earlier(home, tmp_path):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    return snapshot(tmp_path / "outputs/out")


@contextlib.contextmanager
def paused_run(folder, phase):
    """Kills the run at the end."""
    with forked(*RUN, cwd=folder, before=f"phase = {phase!r}{PAUSE}") as process:
        while not (folder / "paused").exists():
            assert process.is_alive(), process.printed()
            time.sleep(0.05)
        yield process


@pytest.mark.parametrize(
    "phase", ["plan", "scan", "fit", "graph", "write", "shards", "report", "publish"]
)
def test_kill_9_leaves_the_earlier_output_and_the_next_run_cleans_up_or_resumes(
    tmp_path, earlier, phase, monkeypatch
):
    with paused_run(tmp_path, phase) as process:
        pass
    assert process.exitcode == -signal.SIGKILL
    assert snapshot(tmp_path / "outputs/out") == earlier
    assert len(os.listdir(tmp_path / "outputs")) > 1
    abandoned = set(os.listdir(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    resume = phase in ("write", "shards", "publish")
    if resume:
        monkeypatch.setattr(Scan, "run", None)  # its tasks were all done
    assert skewless.run(tmp_path / "job.yaml", overwrite=True, resume=resume).verify()
    assert os.listdir(tmp_path / "outputs") == ["out"]
    assert abandoned and abandoned.isdisjoint(os.listdir(tmp_path / "tmp"))


def test_a_second_run_is_refused_and_ctrl_c_cleans_up(tmp_path, earlier):
    with paused_run(tmp_path, "write") as process:
        with pytest.raises(skewless.OutputError, match="another run is writing"):
            skewless.run(tmp_path / "job.yaml", overwrite=True)
        os.kill(process.pid, signal.SIGINT)
        process.join(60)
        _, stderr = process.printed()
    assert process.exitcode == 130
    assert stderr.endswith("Interrupted.\n")
    assert os.listdir(tmp_path / "tmp") == []
    assert snapshot(tmp_path / "outputs") == {f"out/{name}": data for name, data in earlier.items()}


def test_a_write_that_runs_out_of_room_leaves_the_earlier_output(tmp_path, earlier):
    """A cap on file size fails writes as a full disk does, and needs no mount."""
    write_csv(tmp_path / "trips.csv", trips(20_000))
    cap = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))"
    done = forked_command(*RUN, cwd=tmp_path, before=cap)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert re.search(r"outputs/.+: File too large. Free some room", done.stderr)
    assert snapshot(tmp_path / "outputs") == {f"out/{name}": data for name, data in earlier.items()}
