"""An output on a disk is whole or absent. tests/runners has the same for stores."""

import contextlib
import multiprocessing
import os
import re
import resource
import signal
import time

import pytest

import skewless
from skewless.pipelines.stages.scan import Scan
from skewless.storage.disk import LocalPath
from skewless.storage.publishing import publishing
from support import (
    command,
    numbers_job,
    snapshot,
    trips,
    trips_job,
    write_csv,
    write_job,
)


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
PAUSED = """
import atexit, os, pathlib, signal, sys, tempfile, time
from skewless.cli.main import console
from skewless.pipelines.sinks import base
from skewless.pipelines.stages import merge, plan, save_graph, scan
from skewless.pipelines.stages.describe import Describe
from skewless.storage import publishing
os.chdir(folder)
os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
signal.signal(signal.SIGINT, signal.default_int_handler)
tempfile.tempdir, sys.argv[1:] = os.path.abspath("tmp"), ["run", "job.yaml", "--overwrite"]
owner, name = {
    "plan": (plan.Plan, "run"), "scan": (scan.Scan, "run"), "fit": (merge.Merge, "run"),
    "graph": (save_graph.SaveGraph, "make"), "write": (base.PieceWriter, "add"),
    "shards": (base.Writer, "add"), "report": (Describe, "make"),
    "publish": (publishing, "exchange"),
}[phase]
original = getattr(owner, name)
def paused(*arguments):
    result = None if phase == "publish" else original(*arguments)
    pathlib.Path("paused").touch()
    time.sleep(300)
setattr(owner, name, paused)
try:
    console()
finally:
    atexit._run_exitfuncs()  # which multiprocessing would skip
"""


@pytest.fixture
def earlier(tmp_path):
    """An output, and a job that would replace it."""
    job = trips_job(write_csv(tmp_path / "trips.csv", trips(300)), tmp_path / "outputs/out")
    job["output"]["shards"] = 2
    skewless.run(job)
    write_job(tmp_path, job)
    (tmp_path / "tmp").mkdir()
    return snapshot(tmp_path / "outputs/out")


@contextlib.contextmanager
def paused_run(folder, phase):
    """Kills the run at the end. It is forked, as the imports take longer than the job."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow", "apache_beam"])
    process = context.Process(target=exec, args=(PAUSED, {"folder": folder, "phase": phase}))
    process.start()
    try:
        while not (folder / "paused").exists():
            assert process.is_alive(), (folder / "stderr").read_text()
            time.sleep(0.05)
        yield process
    finally:
        process.kill()
        process.join()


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
    assert process.exitcode == 130
    assert (tmp_path / "stderr").read_text().endswith("Interrupted.\n")
    assert os.listdir(tmp_path / "tmp") == []
    assert snapshot(tmp_path / "outputs") == {f"out/{name}": data for name, data in earlier.items()}


def test_a_write_that_runs_out_of_room_leaves_the_earlier_output(tmp_path, earlier):
    """A cap on file size fails writes as a full disk does, and needs no mount."""
    write_csv(tmp_path / "trips.csv", trips(20_000))
    done = command(
        "run",
        "job.yaml",
        "--overwrite",
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert re.search(r"outputs/.+: File too large. Free some room", done.stderr)
    assert snapshot(tmp_path / "outputs") == {f"out/{name}": data for name, data in earlier.items()}
