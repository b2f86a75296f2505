"""Builds and runs our image with buildah. The compose files are checked, and not run."""

import json
import os
import subprocess

import pytest

import skewless
from support import ROOT, command, scalars, trips, trips_job, write_csv, write_job


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout.strip()


@pytest.fixture(scope="module")
def in_image(tools, tmp_path_factory):
    """Gives the command that runs the image's entrypoint, with a folder mounted at its own path."""
    store = tmp_path_factory.mktemp("images")
    buildah = ["buildah", "--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]
    base = call(*buildah, "from", "scratch")
    call(*buildah, "add", base, tools / "base", "/")
    call(*buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", base)
    call(*buildah, "commit", "--rm", base, "base")
    arguments = [
        "--build-arg=BASE=localhost/base",
        "--build-arg=PIP_ARGS=--no-index --find-links /wheels",
        f"--volume={tools}/wheels:/wheels:ro",
    ]
    call(
        *buildah,
        "bud",
        "--isolation=chroot",
        "--pull-never",
        *arguments,
        "-f",
        "docker/Dockerfile",
        "-t",
        "skewless",
        ".",
        cwd=ROOT,
    )
    container = call(*buildah, "from", "--pull-never", "skewless")
    config = json.loads(call(*buildah, "inspect", "--type=image", "skewless"))["OCIv1"]["config"]
    yield lambda folder: [
        *buildah,
        "run",
        "--isolation=chroot",
        f"--volume={folder}:{folder}",
        container,
        "--",
        *config["Entrypoint"],
    ]
    call(*buildah, "rm", "--all")
    call(*buildah, "rmi", "--all")


@pytest.fixture
def job(tmp_path):
    tmp_path.chmod(0o777)
    return write_job(
        tmp_path, trips_job(write_csv(tmp_path / "trips.csv", trips(100)), "out", splits=None)
    )


def test_the_image_launches_a_job_and_not_as_root(in_image, job, tmp_path):
    assert "100 written" in call(*in_image(tmp_path), "run", job)
    assert (tmp_path / "out/manifest.json").stat().st_uid == 1000
    assert skewless.load(tmp_path / "out").verify()


def test_the_image_works_as_a_beam_worker(in_image, servers, job, tmp_path):
    servers.start(50000, *in_image(tmp_path), "--worker_pool")
    done = command(
        "run", job, *servers.job_service(), "--environment_config=localhost:50000", umask=0
    )
    assert done.returncode == 0, done.stderr
    assert scalars(tmp_path / "out", "id") == list(range(100))
    assert next((tmp_path / "out/train").iterdir()).stat().st_uid == 1000


def compose(tools, name):
    environment = os.environ | {"DATA": "/srv/data", "MODELS": "/srv/models"}
    arguments = ["-f", ROOT / "docker" / name, "--profile=run", "config", "--format=json"]
    return json.loads(call(tools / "conda/bin/docker-compose", *arguments, env=environment))[
        "services"
    ]


def test_the_compose_files_are_valid(tools):
    flink = compose(tools, "compose.flink.yaml")
    assert flink["launcher"]["volumes"] == flink["workers"]["volumes"]
    assert flink["workers"]["volumes"][0]["source"] == "/srv/data"
    assert flink["workers"]["network_mode"] == "service:taskmanager"
    assert (
        compose(tools, "compose.serving.yaml")["serving"]["volumes"][0]["target"] == "/models/model"
    )
