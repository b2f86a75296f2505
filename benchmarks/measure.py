"""Runs a command, and measures its wall time, CPU time and peak memory, on Linux."""

import contextlib
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    printed: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.0f} CPU s, {self.gigabytes:.2f} GB"


def resident_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = [
            int(c)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for c in (task / "children").read_text().split()
        ]
        return own + sum(map(resident_bytes, children))
    return 0


def _children_cpu_seconds() -> float:
    """Of the processes that have ended, with those that they waited for."""
    times = os.times()
    return times.children_user + times.children_system


def measure(*command: object) -> Measured:
    os.sync()  # so that no run pays for the writes of the one before
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as log:
        start, cpu_before, peak = time.perf_counter(), _children_cpu_seconds(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=printed, stderr=log)
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        printed.seek(0)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{process.args} failed:\n{log.read()[-3000:]}")
        return Measured(seconds, _children_cpu_seconds() - cpu_before, peak / 1e9, printed.read())
