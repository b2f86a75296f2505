"""The same rows in few and in many files, and the planning of one large file.

Usage, for a probe that prints one line of JSON: source_files.py NAME [ARGUMENT...]
"""

import hashlib
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from data import Job, draft_of

TRIPS = 200_000


def _write(table: pa.Table, path: Path) -> None:
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        pyarrow.csv.write_csv(table, path)


def trips(folder: Path, extension: str, files: int) -> Job:
    """A light job, so that what a file costs is a large share of the run."""
    path, rng = folder / f"trips-{extension}-{files}", np.random.default_rng(0)
    if not path.exists():
        table = pa.table(
            {
                "id": np.arange(TRIPS),
                "start": rng.integers(1.6e9, 1.7e9, TRIPS).astype("datetime64[s]").astype(str),
                "company": np.char.add("Cab ", rng.zipf(1.5, TRIPS).clip(max=500).astype(str)),
                "miles": rng.lognormal(1, 1, TRIPS).round(2),
                "fare": pa.array(rng.lognormal(2, 1, TRIPS).round(2), mask=rng.random(TRIPS) < 0.1),
                "tipped": rng.integers(0, 2, TRIPS),
            }
        )
        (draft := draft_of(path)).mkdir(exist_ok=True)
        for number in range(files):
            own = table.slice(number * TRIPS // files, TRIPS // files)
            _write(own, draft / f"{number:05}.{extension}")
        draft.rename(path)
    return {
        "source": {"path": str(path)},
        "schema": {"id": "int", "start": "timestamp", "company": "string", "miles": "float"}
        | {"fare": "optional float", "tipped": "bool"},
        "splits": {"fractions": {"train": 0.8, "eval": 0.2}},
        "features": {
            "id": [],
            "hour": {"from": "start", "ops": [{"date_part": "hour"}]},
            "company": ["vocabulary"],
            "miles": ["z_score"],
            "fare": [{"impute": "mean"}],
            "tipped": [],
        },
        "label": "tipped",
    }


def notes(folder: Path) -> Job:
    """About 1 GB, in which every row has a quoted cell, and most have line breaks in it."""
    path, rng = folder / "notes.csv", np.random.default_rng(0)
    if not path.exists():
        words = np.array(["plain ", "words, ", 'a 5" nail ', "and more\n", "on and on and on "])
        texts = pa.array(["".join(rng.choice(words, rng.integers(5, 40))) for _ in range(10_000)])
        draft = draft_of(path)
        with pyarrow.csv.CSVWriter(draft, pa.schema({"n": "int64", "note": "string"})) as writer:
            for _ in range(50):
                picked = rng.integers(0, len(texts), 100_000)
                writer.write(pa.table({"n": picked, "note": texts.take(picked)}))
        draft.rename(path)
    return {
        "source": {"path": str(path)},
        "schema": {"n": "int", "note": "string"},
        "features": {"n": []},
    }


def differing(first: str, second: str) -> dict[str, int]:
    """How many values two outputs don't share, in order. Sums in another order round otherwise."""
    import skewless

    outputs, count, rows = [skewless.load(path) for path in (first, second)], 0, 0
    for split in outputs[0].manifest.splits:
        a, b = (output.dataset(split, TRIPS, shuffle=False) for output in outputs)
        for (own, label), (other, other_label) in zip(a, b, strict=True):
            pairs = [(label, other_label), *((own[name], other[name]) for name in own)]
            count += sum(int((~np.isclose(x, y, 0, 1e-5)).sum()) for x, y in pairs)
            rows += len(label)
    return {"values": count, "rows": rows}


def plan(job: str, way: str) -> dict[str, Any]:
    """Planning alone, without Beam, on a thread per core: `in-parallel` or `in-one-pass`."""
    from skewless.cli.process import tune_memory

    tune_memory()
    from skewless.pipelines.jobs import load_job
    from skewless.pipelines.stages.plan import Plan
    from skewless.pipelines.stages.stage import Chain
    from skewless.sources.file_search import find_files
    from skewless.sources.planning import files as planning
    from skewless.storage.disk import LocalPath
    from skewless.storage.workspace import Workspace

    if way == "in-one-pass":
        planning.LEAST_BLOCK_BYTES = sys.maxsize

    def timed(work: Any, *arguments: Any) -> tuple[Any, float]:
        start = time.thread_time()
        return work(*arguments), time.thread_time() - start

    rows, longest_path = load_job(job).rows, 0.0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as threads:
        chain = Chain(Workspace(LocalPath(folder)))
        files = chain.given("files", find_files(rows.reading, rows.splits))
        ranges = chain.add(Plan(files, rows.reading))
        start, cpu_start = time.perf_counter(), time.process_time()
        for stage in chain.stages:
            tasks, listing = timed(stage.tasks)
            stage.prepare(folder)
            done = [threads.submit(timed, stage.run, *task) for task in enumerate(tasks)]
            results = [future.result() for future in done]
            output, gathering = timed(stage.gather, (result for result, _ in results))
            stage.output.save(output)
            longest_path += listing + max((s for _, s in results), default=0) + gathering
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        cuts = [(p.end, p.first_line) for task in ranges.load().parts.load() for p in task]
    return {
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "longest_path": longest_path,
        "cuts": hashlib.sha256(repr(cuts).encode()).hexdigest(),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
