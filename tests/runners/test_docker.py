"""Builds and runs our images with buildah, on Debian with Beam's real boot program.

The compose files are checked, and not run.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from urllib.request import urlopen

import apache_beam
import pytest

import skewless
from skewless.pipelines.runners import installation
from skewless.storage.locate import locate
from support import ROOT, command, post, scalars, trips, trips_job, write_csv, write_job


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout.strip()


@pytest.fixture(scope="module")
def buildah(tools, tmp_path_factory):
    """Its command, for a store that has a base image."""
    store = tmp_path_factory.mktemp("images")
    buildah = ["buildah", f"--root={store}/root", f"--runroot={store}/run"]
    base = call(*buildah, "from", "scratch")
    call(*buildah, "add", base, tools / "base", "/")
    call(*buildah, "add", base, tools / "beam/container", "/opt/apache/beam/boot")
    call(*buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", base)
    call(*buildah, "commit", "--rm", base, "base")
    yield buildah
    call(*buildah, "rm", "--all")
    call(*buildah, "rmi", "--all")


def built(buildah, tools, file, name):
    """Gives a container of the image, and the image's settings."""
    arguments = [
        "--isolation=chroot",
        "--pull-never",
        "--build-arg=BASE=localhost/base",
        "--build-arg=PIP_ARGS=--no-compile --no-index --find-links /wheels",
        f"--volume={tools}/wheels:/wheels:ro",
    ]
    call(*buildah, "bud", *arguments, "-f", file, "-t", name, ".", cwd=ROOT)
    config = json.loads(call(*buildah, "inspect", "--type=image", name))["OCIv1"]["config"]
    return call(*buildah, "from", "--pull-never", name), config


@pytest.fixture(scope="module")
def full_image(buildah, tools):
    return built(buildah, tools, "docker/Dockerfile", "skewless")


@pytest.fixture(scope="module")
def in_image(buildah, full_image):
    """Gives the command that runs the image's entrypoint, with a folder mounted at its own path."""
    container, config = full_image
    return lambda folder, *options: [
        *buildah,
        "run",
        "--isolation=chroot",
        f"--volume={folder}:{folder}",
        *options,
        container,
        "--",
        *config["Entrypoint"],
    ]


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


@pytest.fixture(scope="module")
def small_image(buildah, tools):
    return built(buildah, tools, "docker/Dockerfile.serve", "skewless-serve")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    job = {"schema": {"id": "int"}, "features": {"id": []}}
    output = skewless.run(job, data={"id": [1]}, output=folder / "out")
    output.export(None, folder / "1", format="onnx")
    return folder / "1"


def test_the_small_image_has_no_tensorflow_and_no_root(buildah, small_image):
    inside = [*buildah, "run", "--isolation=chroot", small_image[0], "--"]
    assert call(*inside, "id", "-u") == "1000"
    assert "tensorflow" not in call(*inside, "pip", "freeze")


VERTEX = "/v1/endpoints/1/deployedModels/2"
PLATFORMS = {
    "docker": ("/model", 8501, "/v1/models/model", "/v1/models/model:predict"),
    "vertex": (None, 7080, VERTEX, f"{VERTEX}:predict"),
    "sagemaker": ("/opt/ml/model", 8080, "/ping", "/invocations"),
    "kserve": ("/mnt/models", 8080, "/v1/models/fares", "/v1/models/fares:predict"),
}


@pytest.mark.parametrize("image", ["small_image", "full_image"])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_an_image_serves_as_each_platform_starts_it(
    request, buildah, own_servers, export, tmp_path, image, platform
):
    (container, config), (mount, port, health, predict) = (
        request.getfixturevalue(image),
        PLATFORMS[platform],
    )
    options = [f"--volume={export}:{mount}:ro"]
    if platform == "vertex":
        request.getfixturevalue("gcs")
        locate(export).copy_tree_to(locate(uri := f"gs://tests/{image}"))
        key = shutil.copy(os.environ["GOOGLE_APPLICATION_CREDENTIALS"], tmp_path)
        variables = {
            name: os.environ[name] for name in ("STORAGE_EMULATOR_HOST", "GCE_METADATA_HOST")
        }
        variables |= {"GOOGLE_APPLICATION_CREDENTIALS": "/key.json", "AIP_STORAGE_URI": uri}
        variables |= {
            "AIP_HTTP_PORT": port,
            "AIP_HEALTH_ROUTE": health,
            "AIP_PREDICT_ROUTE": predict,
        }
        options = [
            f"--volume={key}:/key.json:ro",
            *(f"--env={k}={v}" for k, v in variables.items()),
        ]
    command = *config["Entrypoint"], *(["serve"] if platform == "sagemaker" else config["Cmd"])
    own_servers.start(
        port, *buildah, "run", "--isolation=chroot", *options, container, "--", *command
    )
    root = f"http://127.0.0.2:{port}"  # which a server on 127.0.0.1 alone would refuse
    assert urlopen(root + health).status == 200
    answer = {"predictions": [7], "model_version": "1"}
    assert post(root + predict, {"instances": [{"id": 7}]}) == (200, answer)


def test_the_image_can_be_a_dask_worker_for_this_checkout(in_image, tmp_path):
    *container, entrypoint = in_image(tmp_path, "--user=1234")
    assert call(*container, entrypoint, "dask", "--version").startswith("dask, version")
    script = f"import json, {installation.__name__} as here; print(json.dumps(here.describe()))"
    assert installation.difference(json.loads(call(*container, "python", "-c", script))) is None


@pytest.fixture(scope="module")
def job_service(servers):
    return servers.job_service()


def test_the_worker_pool_installs_our_wheel_and_not_as_root(
    in_image, job_service, own_servers, job, tmp_path
):
    *container, entrypoint = in_image(tmp_path)
    own_servers.start(50000, *container, entrypoint, "--worker_pool")
    flags = [*job_service, "--environment_config=localhost:50000"]
    done = command("run", job, *flags, umask=0, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "/staged/skewless-" in call(*container, "pip", "freeze")
    assert scalars(tmp_path / "out", "id") == list(range(100))
    assert next((tmp_path / "out/train").iterdir()).stat().st_uid == 1000


def test_a_base_without_the_boot_program_has_a_worker_pool(in_image, own_servers, tmp_path):
    """`start` fails if the command ends before it listens."""
    hidden = f"--volume={tmp_path}:/opt/apache/beam"
    own_servers.start(50000, *in_image(tmp_path, hidden), "--worker_pool")


def test_the_boot_program_can_write_to_the_folder_that_dataflow_gives_it(
    in_image, job_service, own_servers, job, tmp_path
):
    """A pool starts the image as Dataflow does: with Beam's boot flags, and a folder of root's."""
    (tmp_path / "google").mkdir(0o755)
    image = shlex.join(in_image(tmp_path, f"--volume={tmp_path}/google:/var/opt/google"))
    worker = tmp_path / "worker.sh"
    worker.write_text(f'#!/bin/sh\nexec {image} "$@" --semi_persist_dir=/var/opt/google')
    worker.chmod(0o755)
    pool = own_servers.worker_pool(boot=worker)
    done = command("run", job, *job_service, *pool, "--sdk_container_image=skewless", timeout=600)
    assert done.returncode == 0, done.stderr
    assert scalars(tmp_path / "out", "id") == list(range(100))
    assert list((tmp_path / "google/staged").iterdir())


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
    flink_version = re.fullmatch(r".*/flink:([\d.]+)-java17", flink["jobmanager"]["image"])[1]
    assert flink["jobserver"]["image"].endswith(f":{apache_beam.__version__}-flink{flink_version}")
    assert flink["workers"]["network_mode"] == "service:taskmanager"
    assert (
        compose(tools, "compose.serving.yaml")["serving"]["volumes"][0]["target"] == "/models/model"
    )
