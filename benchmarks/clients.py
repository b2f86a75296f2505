"""Clients that keep a server busy, and check each of its answers."""

import contextlib
import http.client
import itertools
import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
from measure import resident_bytes


@dataclass(frozen=True)
class Load:
    milliseconds: np.ndarray
    failures: int
    seconds: float
    megabytes: list[float]
    """The server's memory at the end of each sixth of the time."""

    @property
    def median(self) -> float:
        return float(np.median(self.milliseconds))

    def __str__(self) -> str:
        count, p99 = len(self.milliseconds), np.percentile(self.milliseconds, 99)
        return (
            f"{self.median:.1f} ms, p99 {p99:.1f} ms, {count / self.seconds:.0f} requests/s, "
            f"{self.failures} of {count:,} failed, MB {np.round(self.megabytes).tolist()}"
        )


@dataclass(frozen=True)
class Server:
    pid: int
    url: str

    def answer(self, rows: list[Any]) -> Any:
        with urlopen(self.url, json.dumps({"instances": rows}).encode()) as response:
            return json.load(response)

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def load(self, cases: dict[str, list[Any]], clients: int, rows: int, seconds: float) -> Load:
        """`cases` has `rows`, and the model's own `predictions` for them."""
        requests = [
            (
                json.dumps({"instances": cases["rows"][n : n + rows]}),
                cases["predictions"][n : n + rows],
            )
            for n in range(0, len(cases["rows"]) - rows + 1, rows)
        ]
        self._client(requests, time.perf_counter() + 2)  # warms it up
        megabytes, end = [], time.perf_counter() + seconds
        with ThreadPoolExecutor(clients) as threads:
            runs = [
                threads.submit(self._client, requests[n:] + requests[:n], end)
                for n in range(clients)
            ]
            for _ in range(6):
                time.sleep(seconds / 6)
                megabytes.append(resident_bytes(self.pid) / 1e6)
        times, are_right = np.array([call for run in runs for call in run.result()]).T
        return Load(1000 * times, int((are_right == 0).sum()), seconds, megabytes)

    def _client(self, requests: list[tuple[str, Any]], end: float) -> list[tuple[float, bool]]:
        url, calls = urlsplit(self.url), []
        with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
            for body, expected in itertools.cycle(requests):
                if (start := time.perf_counter()) > end:
                    break
                connection.request("POST", url.path, body.encode())
                answer = connection.getresponse().read()
                took, got = time.perf_counter() - start, json.loads(answer).get("predictions")
                calls.append((took, bool(got) and np.allclose(got, expected, 1e-4, 1e-5)))
        return calls


@contextlib.contextmanager
def started(*command: object) -> Iterator[Server]:
    """The command prints its URL when it is ready."""
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes) as process:
        try:
            assert process.stdout
            yield Server(process.pid, process.stdout.readline().split()[-1])
        finally:
            process.kill()
