"""Counts the requests and bytes of a shuffled job on S3, and prints the rows of docs/runners.md.

Usage: make bench-store. That runs it in a network namespace with no route out, beside SeaweedFS.

Tasks run one at a time, so each request belongs to the task that is running. The others are the
launcher's. Listings count in the totals only.
"""

import contextlib
import http.client
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import boto3
import numpy as np
from botocore.exceptions import BotoCoreError, ClientError

import skewless
from skewless.pipelines.runners.chain import Worker
from skewless.storage.locate import locate

WEED = Path(__file__).parent.parent / ".tools/conda/bin/weed"
STORE = "127.0.0.1:8333"
SIZES = (200, 2000)
ROWS_PER_RANGE, RANGES_PER_SHARD = 100, 8
"""As for ranges of 16 MB whose records are as large, and shards of 128 MB."""
ROW = "{:07},w{:06},{:09.3f}\n"
RANGE_BYTES = ROWS_PER_RANGE * len(ROW.format(0, 0, 0))
LAUNCHER = ("launcher", 0)


@dataclass
class Counts:
    requests: Counter[str] = field(default_factory=Counter)
    """By stage."""
    bytes: int = 0
    by_task: Counter[tuple[str, int]] = field(default_factory=Counter)
    running: tuple[str, int] = LAUNCHER
    calls: int = 0
    scanned: int = 0

    def most(self, of_launcher: bool) -> tuple[str, int]:
        own = [item for item in self.by_task.items() if (item[0] == LAUNCHER) == of_launcher]
        (stage, _), requests = max(own, key=lambda item: item[1])
        return stage, requests


counts = Counts()


class CountingProxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self) -> None:
        super().setup()
        self._store = http.client.HTTPConnection(STORE)

    def relay(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        del self.headers["Expect"]
        self._store.request(self.command, self.path, sent, dict(self.headers))
        answer = self._store.getresponse()
        received = answer.read()
        counts.requests[counts.running[0]] += 1
        counts.bytes += len(sent) + len(received)
        counts.by_task[counts.running] += "list-type=" not in self.path
        self.send_response_only(answer.status)
        if self.command != "HEAD":
            del answer.headers["Transfer-Encoding"], answer.headers["Content-Length"]
            answer.headers["Content-Length"] = str(len(received))
        for header in answer.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(received)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@contextlib.contextmanager
def counting_store() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-ip=127.0.0.1", f"-dir={folder}", "-s3", "-volume.max=200"]
        flags.append("-master.volumeSizeLimitMB=64")
        proxy = ThreadingHTTPServer(("127.0.0.1", 0), CountingProxy)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{proxy.server_port}",
            AWS_ACCESS_KEY_ID="dummy",
            AWS_SECRET_ACCESS_KEY="dummy",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        store = subprocess.Popen([WEED, "server", *flags], cwd=folder, stderr=subprocess.DEVNULL)
        try:
            wait_for_bucket()
            yield
        finally:
            store.kill()
            store.wait()


def wait_for_bucket() -> None:
    client = boto3.client("s3", endpoint_url=f"http://{STORE}")
    for _ in range(100):
        with contextlib.suppress(BotoCoreError, ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="bench")
            client.put_object(Bucket="bench", Key="ready", Body=b"ready")
            return
        time.sleep(1)
    raise SystemExit("SeaweedFS did not start.")


def as_a_task(method: Callable[..., Any]) -> Callable[..., Any]:
    def counted(worker: Worker, *arguments: Any) -> Any:
        stage = type(worker._stage).__name__
        counts.calls += 1
        counts.scanned += (stage, method.__name__) == ("Scan", "run_task")
        counts.running = (stage, counts.calls)
        try:
            return method(worker, *arguments)
        finally:
            counts.running = LAUNCHER

    return counted


def measured(ranges: int) -> Counts:
    global counts
    rows, rng = ranges * ROWS_PER_RANGE, np.random.default_rng(0)
    lines = list(map(ROW.format, range(rows), rng.zipf(1.2, rows) % 10**6, rng.random(rows) * 100))
    lines[::500] = [line.replace(".", "x") for line in lines[::500]]  # rejects
    home = f"s3://bench/{ranges}"
    locate(f"{home}/in/rows.csv").write(("n,word,x\n" + "".join(lines)).encode())
    job = {
        "source": {"path": f"{home}/in", "range_bytes": RANGE_BYTES + 10},
        "schema": {"n": "int", "word": "string", "x": "float"},
        "features": {"n": [], "word": ["vocabulary"], "x": ["z_score"]},
        "output": {"path": f"{home}/out", "shuffle": True, "shards": ranges // RANGES_PER_SHARD},
    }
    result = counts = Counts()
    print(f"Running {home}", file=sys.stderr)
    output = skewless.run(job, ["--direct_num_workers=1"])
    counts = Counts()
    batches = output.dataset("train", batch_size=10_000, shuffle=False)
    written = np.concatenate([batch["n"] for batch in batches])
    if (
        sorted(written) != [n for n in range(rows) if n % 500]
        or (np.diff(written) > 0).mean() > 0.6
    ):
        raise SystemExit(f"{home}/out doesn't have each good row once, in random order.")
    if abs(result.scanned - ranges) > ranges / 20:
        raise SystemExit(f"{home}/in was read in {result.scanned} ranges.")
    return result


def print_rows(few: Counts, many: Counts) -> None:
    print(f"| | {SIZES[0]:,} ranges | {SIZES[1]:,} ranges | Growth |")
    busiest = " and ".join(each.most(False)[0] for each in (few, many))
    figures: dict[str, Callable[[Counts], int]] = {
        "Requests": lambda each: each.requests.total(),
        "Bytes": lambda each: each.bytes,
        "Requests by the launcher": lambda each: each.most(True)[1],
        f"Most by one task, in {busiest}": lambda each: each.most(False)[1],
    }
    figures |= {f"In {name}": lambda each, name=name: each.requests[name] for name in many.requests}
    for name, of in figures.items():
        growth = of(many) / max(of(few), 1)
        print(f"| {name} | {of(few):,} | {of(many):,} | {growth:.1f} |", flush=True)


def main() -> None:
    for name in ("list_tasks", "run_task", "finish"):
        setattr(Worker, name, as_a_task(getattr(Worker, name)))
    with counting_store():
        print_rows(*map(measured, SIZES))


if __name__ == "__main__":
    main()
