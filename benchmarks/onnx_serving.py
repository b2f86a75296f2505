"""The ONNX export against the SavedModel: `export.predict`, the server, and the small install.

As a script, it is the probe: onnx_serving.py OUTPUT SOURCE FOLDER
"""

import json
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from clients import started
from measure import measure
from runs import HERE, Row

KINDS = ("onnx", "savedmodel")
_CALLS = {1: 2000, 256: 100}


def rows(folder: Path, cases: dict[str, Any]) -> Iterator[Row]:
    """`cases` is what the probe printed."""
    for count in _CALLS:
        ours, other = (cases["milliseconds"][f"{kind} {count}"] for kind in KINDS)
        shown = (f"{wall:.2f} ms, {cpu:.2f} CPU ms" for wall, cpu in (ours, other))
        result = f"{other[0] / ours[0]:.1f} times as fast, {other[1] / ours[1]:.1f} in CPU time"
        yield f"ONNX: `export.predict`, batch of {count}", *shown, result
    venv = _small_install(folder)
    size = int(measure("du", "-sB1", venv).printed.split()[0]) / 1e6
    full = int(measure("du", "-sB1", sys.prefix).printed.split()[0]) / 1e6
    yield "The small install", f"{size:.0f} MB", f"this one: {full:.0f} MB", _bound(size, 500, "MB")
    baseline = _served(sys.prefix, folder / "savedmodel", cases)
    for title, prefix in [("the small install", venv), ("this install", sys.prefix)]:
        seconds, peak, text = _served(prefix, folder / "onnx", cases)
        result = f"{_bound(seconds, 2, 's')}, {_bound(peak, 250, 'MB')}"
        yield f"ONNX: `serve` in {title}", text, baseline[-1], result


def _bound(value: float, most: float, unit: str) -> str:
    return f"{'under' if value < most else 'OVER'} {most} {unit}"


def _small_install(folder: Path) -> Path:
    measure(sys.executable, "-m", "venv", "--clear", venv := folder / "small")
    shutil.rmtree(source := folder / "source", ignore_errors=True)  # pip builds in it
    shutil.copytree(HERE.parent, source, ignore=shutil.ignore_patterns(".*", "build", "out"))
    measure(
        venv / "bin/pip", "install", "--no-deps", "-r", source / "serve-requirements.txt", source
    )
    return venv


def _served(prefix: object, export: Path, cases: dict[str, Any]) -> tuple[float, float, str]:
    """The median of three times to a first answer, and the peak memory under three loads."""
    starts = []
    for is_last in (False, False, True):
        start = time.perf_counter()
        with started(f"{prefix}/bin/skewless", "serve", export, "--port=0") as server:
            server.answer(cases["rows"][:1])
            starts.append(time.perf_counter() - start)
            if is_last:
                loads = [server.load(cases, *load, 6) for load in [(1, 1), (8, 1), (1, 256)]]
                peak = server.peak_megabytes()
    if failures := sum(load.failures for load in loads):
        raise SystemExit(f"{export} gave {failures} wrong answers.")
    seconds = statistics.median(starts)
    text = (
        f"starts in {seconds:.2f} s, peak {peak:.0f} MB, 1 row {loads[0].median:.1f} ms, "
        f"256 rows {loads[2].median:.1f} ms"
    )
    return seconds, peak, text


def probe(path: str, source: str, folder: str) -> dict[str, Any]:
    """Exports one model both ways, and times them in turns, each call on other rows."""
    from probes import clicks_cases, clicks_model

    import skewless

    model, exports = clicks_model(output := skewless.load(path)), {}
    for kind in KINDS:
        output.export(model, f"{folder}/{kind}", format=kind, overwrite=True)
        exports[kind] = skewless.load_export(f"{folder}/{kind}")
    cases = clicks_cases(output, source, model)
    times: dict[str, list[tuple[float, float]]] = {}
    for count, calls in _CALLS.items():
        starts = np.arange(calls) * count % len(cases["rows"])
        for turn in np.split(starts, 10):
            for kind, export in exports.items():
                for own in (slice(start, start + count) for start in turn):
                    wall, cpu = time.perf_counter(), time.process_time()
                    found = export.predict(cases["rows"][own])["predictions"]
                    took = time.perf_counter() - wall, time.process_time() - cpu
                    times.setdefault(f"{kind} {count}", []).append(took)
                    np.testing.assert_allclose(found, cases["predictions"][own], 1e-4, 1e-5)
    medians = {key: (1000 * np.median(own, 0)).tolist() for key, own in times.items()}
    return cases | {"milliseconds": medians}


if __name__ == "__main__":
    print(json.dumps(probe(*sys.argv[1:])))
