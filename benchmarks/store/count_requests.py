"""Counts the requests and bytes of a shuffled job on S3, for docs/performance.md.

Usage: make bench-store. That runs it in a network namespace with no route out.

The store is in this process's memory. The job makes about 80,000 requests, one after another, and
a real server behind a counting proxy takes longer over each than the client does.

Tasks run one at a time, so each request belongs to the task that is running. The others are the
launcher's. Listings count in the totals only.
"""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from memory_store import MemoryStore

import skewless
from skewless.pipelines.runners.chain import Worker
from skewless.storage.locate import locate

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


def count_request(is_listing: bool, size: int) -> None:
    counts.requests[counts.running[0]] += 1
    counts.bytes += size
    counts.by_task[counts.running] += not is_listing


def start_store() -> None:
    store = MemoryStore(count_request)
    threading.Thread(target=store.serve_forever, daemon=True).start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{store.server_port}",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )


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
    start_store()
    print_rows(*map(measured, SIZES))


if __name__ == "__main__":
    main()
