"""Real servers, and Google's and Amazon's clients. Run these with `make test-runners`."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import boto3
import botocore
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import skewless
from skewless.storage.locate import locate
from support import ROOT, serving, stored, trips, trips_job, write_csv, write_job

MODULE = """
import tensorflow as tf
import tensorflow_transform as tft
from naming import PREFIX


def preprocessing_fn(inputs):
    number = tf.cast(inputs["id"], tf.float32)
    return {
        PREFIX + "z": tft.scale_to_z_score(number),
        PREFIX + "id": tft.compute_and_apply_vocabulary(inputs["id"] % 7, vocab_filename="own"),
    }
"""


@pytest.fixture(autouse=True, scope="session")
def no_route_out():
    with open("/proc/net/route") as routes:
        if len(routes.readlines()) > 1:
            pytest.exit(
                "These tests need a network namespace with no route out. Run `make test-runners`.",
                1,
            )


@pytest.fixture(scope="session")
def tools():
    return ROOT / ".tools"


class Servers(contextlib.ExitStack):
    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    @staticmethod
    def answers(port):
        with contextlib.suppress(OSError), socket.create_connection(("localhost", port), 1):
            return True
        return False

    def start(self, port, *command, **options):
        for _ in range(100):  # an earlier server may take a moment to die
            if not self.answers(port):
                break
            time.sleep(0.1)
        assert not self.answers(port), f"port {port} is taken"
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        self.callback(process.wait)
        self.callback(os.killpg, process.pid, signal.SIGKILL)
        for _ in range(1200):
            assert process.poll() is None, f"{command} ended"
            if self.answers(port):
                return
            time.sleep(0.1)
        raise TimeoutError(command)

    def job_service(self):
        port = self.free_port()
        self.start(
            port,
            sys.executable,
            "-m",
            "apache_beam.runners.portability.local_job_service_main",
            "--port",
            port,
            cwd="/",
        )
        return [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--environment_type=EXTERNAL",
        ]

    def prism(self):
        """Gives its job endpoint."""
        port = self.free_port()
        self.start(port, ROOT / ".tools/beam/prism", f"--job_port={port}", "--serve_http=false")
        return f"localhost:{port}"

    def worker_pool(self, *wrapper, boot=None):
        """Its workers are processes of their own, in another folder than the user's module."""
        port = self.free_port()
        self.start(
            port,
            *wrapper,
            sys.executable,
            "-m",
            "apache_beam.runners.worker.worker_pool_main",
            "--service_port",
            port,
            "--use_process",
            *([f"--container_executable={boot}"] if boot else []),
            cwd="/",
        )
        return [f"--environment_config=localhost:{port}"]


@pytest.fixture
def own_servers():
    with Servers() as started:
        yield started


@pytest.fixture(scope="module")
def servers():
    with Servers() as started:
        yield started


@pytest.fixture(scope="session")
def lasting_servers():
    with Servers() as started:
        yield started


@pytest.fixture(scope="session")
def s3(lasting_servers, tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    settings = [
        "-ip=127.0.0.1",
        f"-dir={folder}",
        "-s3",
        f"-s3.config={folder}/s3.json",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=200",
    ]
    with open(folder / "log", "w") as log:
        lasting_servers.start(
            8333, tools / "conda/bin/weed", "server", *settings, stderr=log, cwd=folder
        )
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ENDPOINT_URL": "http://127.0.0.1:8333",
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        client = boto3.client("s3")
        for _ in range(60):
            try:
                client.create_bucket(Bucket="tests")
                break
            except botocore.exceptions.ClientError:
                time.sleep(1)
        yield client


class Tokens(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "dummy", "expires_in": 3600}')


@pytest.fixture(scope="session")
def gcs(lasting_servers, tmp_path_factory):
    """An emulator with the bucket `tests`, and a dummy account that signs in on loopback."""
    folder, port = tmp_path_factory.mktemp("gcs"), Servers.free_port()
    # Not localhost, which aiohttp can't resolve while a Dask host's IPv6-only link lingers.
    settings = ["--host=127.0.0.1", f"--port={port}", "--in-memory", "--default-bucket=tests", "-q"]
    emulator = [sys.executable, "-m", "gcp_storage_emulator", "start", *settings]
    lasting_servers.start(port, *emulator, cwd=folder)
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with serving(Tokens) as tokens, pytest.MonkeyPatch.context() as patch:
        account = {
            "type": "service_account",
            "project_id": "tests",
            "client_email": "dummy@example.com",
            "private_key": key.decode(),
            "token_uri": f"{tokens.url}/token",
        }
        (folder / "key.json").write_text(json.dumps(account))
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", os.fspath(folder / "key.json"))
        patch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{tokens.server_port}")
        yield


def write_job_with_function(folder):
    """Built-in ops, a lookup and a preprocessing_fn, on more than 32 ranges."""
    (folder / "module.py").write_text(MODULE)
    (folder / "naming.py").write_text("PREFIX = 'own_'")
    source = {"path": write_csv(folder / "trips.csv", trips()), "range_bytes": 1400}
    job = trips_job("", "remote", source=source, preprocessing_fn="module.py:preprocessing_fn")
    cities = write_csv(folder / "cities.csv", {"city": ["Seoul", "Lagos"], "people": [9, 16]})
    job["lookups"] = {"cities": {"path": cities, "key": "city", "schema": {"people": "int"}}}
    job["features"] |= {
        "crowd": {"expr": "id / cities.people", "ops": [{"z_score": {"per": "stops"}}]},
        "rate": {"from": "own_id", "ops": ["target_encode"]},
    }
    return write_job(folder, job | {"weight": "balanced"})


@pytest.fixture
def job_with_function(tmp_path):
    return write_job_with_function(tmp_path)


@pytest.fixture
def job_on_s3(s3, job_with_function, tmp_path):
    """The same job, with its data and its output below `home`. Its module stays local."""
    home, job = f"s3://tests/{uuid.uuid4().hex}", json.loads(job_with_function.read_text())
    for table, name in [(job["source"], "trips.csv"), (job["lookups"]["cities"], "cities.csv")]:
        table["path"] = f"{home}/{name}"
        locate(tmp_path / name).copy_to(locate(table["path"]))
    job["output"]["path"] = f"{home}/out"
    return SimpleNamespace(file=write_job(tmp_path, job), home=home, output=f"{home}/out")


@pytest.fixture(scope="session")
def local_output(tmp_path_factory):
    """Of that job, from a run with no flags."""
    return skewless.run(write_job_with_function(tmp_path_factory.mktemp("local")))


@pytest.fixture
def assert_same_as_local(local_output, tmp_path):
    def check(path=tmp_path / "remote"):
        locate(path).copy_tree_to(locate(tmp_path / "fetched"))
        remote, local = skewless.load(tmp_path / "fetched"), local_output
        assert (remote.splits, remote.manifest.features) == (local.splits, local.manifest.features)
        assert sum(remote.splits.values()) == 2000
        for split in local.splits:
            assert stored(remote, split) == stored(local, split)
        for name in ("own", "city"):
            files = [Path(side.path, "transform_fn/assets", name) for side in (remote, local)]
            assert files[0].read_bytes() == files[1].read_bytes()
        assert "match the records" in remote.verify()[-2]

    return check
