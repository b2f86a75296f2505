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


@dataclass(frozen=True)
class Load:
    milliseconds: np.ndarray
    seconds: float

    @property
    def rate(self) -> float:
        return len(self.milliseconds) / self.seconds

    def __str__(self) -> str:
        median, p99 = np.percentile(self.milliseconds, [50, 99])
        return f"{self.rate:.0f} requests/s, median {median:.1f} ms, p99 {p99:.1f} ms"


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
        end = time.perf_counter() + seconds
        with ThreadPoolExecutor(clients) as threads:
            turns = (requests[n:] + requests[:n] for n in range(clients))
            runs = list(threads.map(self._client, turns, itertools.repeat(end)))
        times, answers, expected = zip(*itertools.chain(*runs), strict=True)
        got = [json.loads(answer).get("predictions") for answer in answers]
        if None in got or not np.allclose(got, expected, 1e-4, 1e-5):
            raise SystemExit(f"{self.url} gave an answer that is not the model's own.")
        return Load(1000 * np.array(times), seconds)

    def _client(
        self, requests: list[tuple[str, Any]], end: float
    ) -> list[tuple[float, bytes, Any]]:
        """The answers are checked afterwards, as the clients share their cores with the server."""
        url, calls = urlsplit(self.url), []
        with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
            for body, expected in itertools.cycle(requests):
                if (start := time.perf_counter()) > end:
                    break
                connection.request("POST", url.path, body.encode())
                answer = connection.getresponse().read()
                calls.append((time.perf_counter() - start, answer, expected))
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
