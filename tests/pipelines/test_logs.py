"""The library leaves its host's logging and standard error alone."""

import os
import re
import subprocess
import sys

import pytest

from support import trips_job, write_job

# Two runs overlap, and the one that starts first ends first. The host speaks from within both.
HOST = """
import gc, logging, os, sys, threading, warnings
gc.disable()  # which speeds up the imports
from concurrent.futures import ThreadPoolExecutor
import skewless

warnings.simplefilter("ignore", skewless.SkewlessWarning)
if sys.argv[1] == "configured":
    logging.basicConfig(level=logging.INFO, format="log: %(message)s")
root, beam = logging.getLogger(), logging.getLogger("apache_beam")
def state():
    return (root.level, root.handlers[:], root.filters[:], root.manager.disable, beam.level,
            sys.stderr, os.readlink("/proc/self/fd/2"), os.environ.get("TF_CPP_MIN_LOG_LEVEL"))
before, started, ended = state(), [threading.Event(), threading.Event()], threading.Event()

def rows(number):
    started[number].set()
    assert (started[1], ended)[number].wait(200)
    logging.getLogger("host").warning(f"host {number}")
    logging.warning(f"root {number}")
    os.write(2, f"native {number}\\n".encode())
    beam.warning("beam")
    yield {"id": 1, "tipped": "no"}

with ThreadPoolExecutor(2) as pool:
    first = pool.submit(skewless.run, "job.yaml", data=rows(0), output="0")
    started[0].wait()
    second = pool.submit(skewless.run, "job.yaml", data=rows(1), output="1")
    first.result()
    ended.set()
    second.result()
assert state() == before, (state(), before)
"""


@pytest.mark.parametrize(("host", "prefix"), [("configured", "log: "), ("plain", "")])
def test_runs_in_threads_quiet_only_their_dependencies(tmp_path, host, prefix):
    write_job(tmp_path, trips_job("unused.csv", "out", splits=None))
    done = subprocess.run(
        [sys.executable, "-c", HOST, host],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={k: v for k, v in os.environ.items() if not k.startswith("TF_")},
    )
    assert done.returncode == 0, done.stderr
    # TensorFlow's C++ writes a few lines as it loads, at any log level.
    native = r"WARNING: All log messages|[IWE]0000 |To enable the following"
    assert [line for line in done.stderr.splitlines() if not re.match(native, line)] == [
        line for n in (0, 1) for line in (f"{prefix}host {n}", f"{prefix}root {n}", f"native {n}")
    ]
