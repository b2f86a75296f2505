"""Installs outside the checkout, and runs beside modules that share our folders' names."""

import os
import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from skewless.pipelines.runners.installation import build_wheel
from support import ROOT, trips, trips_job, write_csv, write_job


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own."""
    ignored = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "build", "dist", "out", "data", "tests"
    )
    copy = shutil.copytree(ROOT, tmp_path / "repository", ignore=ignored)
    call("git", "init", "-q", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-qm",
        "Copy",
        cwd=copy,
    )
    return copy


def python_files(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("skewless/")}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_skewless_runs_a_job(tmp_path, repository, way):
    pip, source = [sys.executable, "-m", "pip", "-q"], f"git+file://{repository}"
    if way == "wheel":
        call(
            *pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path / "dist", repository
        )
        source = next((tmp_path / "dist").iterdir())
        assert python_files(build_wheel(str(tmp_path))) == python_files(source)
    call(
        *pip, "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", source
    )
    shutil.rmtree(repository)
    home = tmp_path / "home"
    (home / "pipelines").mkdir(parents=True)
    for name in ("schemas.py", "pipelines/__init__.py"):
        (home / name).write_text("raise SystemExit('the wrong module')")
    write_job(home, trips_job(write_csv(home / "trips.csv", trips(50)), "out"))
    # -S keeps the editable install of the checkout out of it.
    path = os.pathsep.join([str(home), str(tmp_path / "site"), *site.getsitepackages()])
    printed = call(
        sys.executable,
        "-S",
        tmp_path / "site/bin/skewless",
        "run",
        "job.yaml",
        cwd=home,
        env=os.environ | {"PYTHONPATH": path},
    )
    assert "Read 50 rows: 50 written" in printed


def test_python_that_starts_in_a_clone_imports_the_clone():
    """There, the folder skewless/ hides an installed copy."""
    code = "import skewless.schemas.job as job; print(job.__file__)"
    path = {"PYTHONPATH": os.pathsep.join(site.getsitepackages())}
    printed = call(sys.executable, "-S", "-c", code, cwd=ROOT, env=os.environ | path)
    assert printed.strip() == str(ROOT / "schemas/job.py")


WITH_TEXT_OPS = """
import skewless

def function(inputs):
    import tensorflow_text

    return {"folded": tensorflow_text.case_fold_utf8(inputs["x"])}

job = {"schema": {"x": "string"}, "preprocessing_fn": function}
skewless.run(job, data={"x": ["Straße"]}, output="out").export(None, "export")
"""
IN_A_NEW_PROCESS = """
import skewless

print(skewless.load_export("export").predict([{"x": "MAß"}])["folded"].ravel().tolist())
"""


def test_a_graph_with_the_ops_of_tensorflow_text_loads_in_a_new_process(tmp_path):
    install = ["install", "--no-deps", "--target", tmp_path / "site", "tensorflow-text==2.21.1"]
    call(sys.executable, "-m", "pip", "-q", *install)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    call(sys.executable, "-c", WITH_TEXT_OPS, **options)
    assert call(sys.executable, "-c", IN_A_NEW_PROCESS, **options) == "[b'mass']\n"
    verified = call(
        sys.executable, "-m", "skewless", "verify", "out", "--export", "export", **options
    )
    assert "serve_examples" in verified
