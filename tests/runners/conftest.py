"""Real servers, and Google's and Amazon's clients. Run these with `make test-runners`."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import skewless
from support import ROOT, stored, trips, trips_job, write_csv, write_job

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

    def start(self, port, *command, **options):
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        self.callback(process.wait)
        self.callback(os.killpg, process.pid, signal.SIGKILL)
        for _ in range(1200):
            assert process.poll() is None, f"{command} ended"
            with contextlib.suppress(OSError), socket.create_connection(("localhost", port), 1):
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

    def worker_pool(self, *wrapper):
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
            cwd="/",
        )
        return [f"--environment_config=localhost:{port}"]


@pytest.fixture(scope="module")
def servers():
    with Servers() as started:
        yield started


@pytest.fixture
def job_with_function(tmp_path):
    (tmp_path / "module.py").write_text(MODULE)
    (tmp_path / "naming.py").write_text("PREFIX = 'own_'")
    source = {"path": write_csv(tmp_path / "trips.csv", trips()), "range_bytes": 8000}
    return write_job(
        tmp_path,
        trips_job("", "remote", source=source, preprocessing_fn="module.py:preprocessing_fn"),
    )


@pytest.fixture
def assert_same_as_local(job_with_function, tmp_path):
    """Everything is equal, but for what tf.Transform's analyzers sum: that agrees to 1e-5."""

    def check():
        remote, local = (
            skewless.load(tmp_path / "remote"),
            skewless.run(job_with_function, output=tmp_path / "local"),
        )
        assert (remote.splits, remote.manifest.features) == (local.splits, local.manifest.features)
        for split in local.splits:
            got, expected = stored(remote, split), stored(local, split)
            np.testing.assert_allclose(got.pop("own_z"), expected.pop("own_z"), atol=1e-5)
            assert got == expected
        for name in ("own", "city"):
            assert (
                len(
                    {
                        (tmp_path / side / "transform_fn/assets" / name).read_bytes()
                        for side in ("remote", "local")
                    }
                )
                == 1
            )
        assert "match the records" in remote.verify()[-1]

    return check
