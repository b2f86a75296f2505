"""Starts a real Flink cluster on this machine, runs a job on it with parallelism 2, and stops it.

Usage: flink.py fetch
       flink.py run JOB [flags for `skewless run`]

Needs Java 17 and Maven. Set FLINK_JOB_SERVER_JAR to use a job server that you have already.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

FLINK_VERSION = "2.2.1"
SLOTS = 2
TOOLS = Path(__file__).resolve().parent.parent / ".tools"
HOME = TOOLS / "flink/pyflink"
JOB_SERVER = f"beam-runners-flink-{FLINK_VERSION.rpartition('.')[0]}-job-server"
BEAM_VERSION = metadata.version("apache-beam")


def job_server_jar() -> Path:
    return Path(os.environ.get("FLINK_JOB_SERVER_JAR", TOOLS / f"{JOB_SERVER}-{BEAM_VERSION}.jar"))


def fetch() -> None:
    if not HOME.exists():
        packages = [f"apache-flink=={FLINK_VERSION}", f"apache-flink-libraries=={FLINK_VERSION}"]
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps"]
        subprocess.run([*pip, f"--target={HOME.parent}", *packages], check=True)
    artifact = f"org.apache.beam:{JOB_SERVER}:{BEAM_VERSION}"
    if not job_server_jar().exists():
        settings = [f"-Dartifact={artifact}", f"-DoutputDirectory={TOOLS}"]
        command = ["mvn", "-B", "-q", "dependency:copy", *settings]
        if subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode:
            raise SystemExit(
                f"Maven could not resolve {artifact}. Set FLINK_JOB_SERVER_JAR to a copy of it."
            )


def overview(address: str) -> dict[str, object]:
    with (
        contextlib.suppress(OSError),
        urllib.request.urlopen(f"http://{address}/overview", timeout=5) as response,
    ):
        return json.load(response)
    return {}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def cluster() -> Iterator[str]:
    """A job manager and a task manager on loopback. Gives the REST address."""
    rest_port = _free_port()
    settings = {
        **dict.fromkeys(
            ["jobmanager.rpc.address", "jobmanager.bind-host", "rest.address", "rest.bind-address"],
            "localhost",
        ),
        **dict.fromkeys(["taskmanager.host", "taskmanager.bind-host"], "localhost"),
        "rest.port": rest_port,
        "jobmanager.rpc.port": _free_port(),
        "jobmanager.memory.process.size": "1g",
        "taskmanager.memory.process.size": "2g",
        "taskmanager.numberOfTaskSlots": SLOTS,
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "config.yaml").write_text(
            _java_options() + "".join(f"{k}: {v}\n" for k, v in settings.items())
        )
        log = stack.enter_context(open(f"{folder}/log", "w+"))
        environment = os.environ | dict.fromkeys(
            ["FLINK_CONF_DIR", "FLINK_LOG_DIR", "FLINK_PID_DIR"], folder
        )
        processes = []
        for script in ("jobmanager.sh", "taskmanager.sh"):
            command = ["bash", HOME / "bin" / script, "start-foreground"]
            processes.append(
                subprocess.Popen(
                    command, env=environment, stdout=log, stderr=log, start_new_session=True
                )
            )
            stack.callback(_stop, processes[-1])
        address, deadline = f"localhost:{rest_port}", time.monotonic() + 180
        while overview(address).get("slots-total") != SLOTS:
            if time.monotonic() > deadline or any(p.poll() is not None for p in processes):
                raise SystemExit(f"Flink did not start:\n{Path(log.name).read_text()[-3000:]}")
            time.sleep(0.5)
        yield address


def _java_options() -> str:
    """The modules that Flink's own configuration opens on Java 17."""
    lines = (HOME / "conf/config.yaml").read_text().splitlines()
    return "".join(
        f"env.java.opts.{line.strip()}\n" for line in lines if line.strip().startswith("all: --add")
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(arguments: list[str]) -> int:
    fetch()
    with cluster() as address:
        flags = [
            "--runner=FlinkRunner",
            f"--flink_master={address}",
            f"--flink_job_server_jar={job_server_jar()}",
            f"--parallelism={SLOTS}",
            "--environment_type=LOOPBACK",
        ]
        return subprocess.run(
            [sys.executable, "-m", "skewless", "run", *arguments, *flags]
        ).returncode


if __name__ == "__main__":
    if sys.argv[1:] == ["fetch"]:
        fetch()
    else:
        sys.exit(run(sys.argv[2:]) if sys.argv[1:2] == ["run"] else __doc__)
