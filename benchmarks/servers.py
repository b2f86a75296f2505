"""Both kinds of export, in Python and in `serve`, against a hand-written server.

As a script, it is the probe: servers.py OUTPUT SOURCE FOLDER
"""

import contextlib
import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from clients import started
from measure import measure
from runs import HERE, SKEWLESS, Row

KINDS = ("onnx", "savedmodel")
_CALLS = {1: 2000, 256: 100}
_LOADS = [(1, 1, 6), (8, 1, 20), (1, 256, 6)]
"""Clients, rows in a request, and seconds."""


def rows(folder: Path, cases: dict[str, Any]) -> Iterator[Row]:
    """`cases` is what the probe printed."""
    for count in _CALLS:
        ours, other = (cases["milliseconds"][f"{kind} {count}"] for kind in KINDS)
        title, result = f"`export.predict`, {count} rows", f"{other / ours:.1f} times as fast"
        yield title, f"ONNX: {ours:.2f} ms", f"SavedModel: {other:.2f} ms", result
    commands = {kind: (*SKEWLESS, "serve", folder / kind, "--port=0") for kind in KINDS}
    commands["plain"] = (sys.executable, HERE / "plain_server.py", folder / "savedmodel")
    with contextlib.ExitStack() as stack:
        servers, starts = {}, {}
        for name, command in commands.items():
            start = time.perf_counter()
            servers[name] = stack.enter_context(started(*command))
            servers[name].answer(cases["rows"][:1])
            starts[name] = time.perf_counter() - start
        for load in _LOADS:
            found = {name: server.load(cases, *load) for name, server in servers.items()}
            for kind in KINDS:
                result = f"{found[kind].rate / found['plain'].rate:.1f} times the requests"
                title = f"`serve`, {kind}: clients {load[0]}, rows {load[1]}"
                yield title, found[kind], found["plain"], result
        shown = {
            n: f"{starts[n]:.1f} s, {own.peak_megabytes():.0f} MB" for n, own in servers.items()
        }
        for kind in KINDS:
            yield f"`serve`, {kind}: start and peak memory", shown[kind], shown["plain"], ""


def small_install(folder: Path) -> Iterator[Row]:
    measure(sys.executable, "-m", "venv", "--clear", venv := folder / "small-install")
    shutil.rmtree(source := folder / "source", ignore_errors=True)  # pip builds in it
    shutil.copytree(HERE.parent, source, ignore=shutil.ignore_patterns(".*", "build", "out"))
    measure(
        venv / "bin/pip", "install", "--no-deps", "-r", source / "serve-requirements.txt", source
    )
    own, full = (int(measure("du", "-sB1", x).printed.split()[0]) / 1e6 for x in (venv, sys.prefix))
    yield (
        "The small install",
        f"{own:.0f} MB",
        f"this one: {full:.0f} MB",
        f"{own / full:.0%} of it",
    )


def probe(path: str, source: str, folder: str) -> dict[str, Any]:
    """Exports one model both ways, and times them in turns, each call on other rows."""
    from probes import clicks_cases, clicks_model

    import skewless

    model, exports = clicks_model(output := skewless.load(path)), {}
    for kind in KINDS:
        output.export(model, f"{folder}/{kind}", format=kind, overwrite=True)
        exports[kind] = skewless.load_export(f"{folder}/{kind}")
    cases = clicks_cases(output, source, model)
    times: dict[str, list[float]] = {}
    for count, calls in _CALLS.items():
        starts = np.arange(calls) * count % len(cases["rows"])
        for turn in np.split(starts, 10):
            for kind, export in exports.items():
                for own in (slice(first, first + count) for first in turn):
                    start = time.perf_counter()
                    found = export.predict(cases["rows"][own])["predictions"]
                    took = time.perf_counter() - start
                    times.setdefault(f"{kind} {count}", []).append(took)
                    np.testing.assert_allclose(found, cases["predictions"][own], 1e-4, 1e-5)
    medians = {key: 1000 * float(np.median(own)) for key, own in times.items()}
    return cases | {"milliseconds": medians}


if __name__ == "__main__":
    print(json.dumps(probe(*sys.argv[1:])))
