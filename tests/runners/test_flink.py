import runpy
import subprocess
import sys

import pytest

from support import ROOT

SCRIPT = ROOT / "scripts/flink.py"
flink = runpy.run_path(str(SCRIPT))


def test_the_script_starts_a_real_cluster_with_two_slots_and_stops_it():
    with flink["cluster"]() as address:
        found = flink["overview"](address)
    assert (found["flink-version"], found["slots-available"]) == ("2.2.1", 2)
    assert flink["overview"](address) == {}


@pytest.mark.skipif(
    not flink["job_server_jar"]().exists(),
    reason="Beam's Flink job server did not resolve, so no job ran on Flink",
)
def test_flink_gives_what_a_local_run_does(job_with_function, assert_same_as_local):
    done = subprocess.run(
        [sys.executable, SCRIPT, "run", job_with_function], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert_same_as_local()
