"""Ordinary requests to `serve`, beside heavy ones, under a cap on its memory.

Usage: overload.py FOLDER, which writes the exports there.
"""

import base64
import contextlib
import http.client
import io
import json
import os
import re
import signal
import socket
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
from clients import Server, started
from measure import resident_bytes
from PIL import Image

from skewless.columns.tfrecord import Field, serialized_examples

CAP_BYTES, MOST_SECONDS, GRACE_SECONDS = 2e9, 2, 10
_LOAD_SECONDS = 10

Client = Callable[[Server], object]
"""Sends one heavy request, and gives what became of it."""


def write_exports(folder: Path) -> None:
    """Of each column, the features alone and a model on them."""
    import keras

    import skewless

    for name, kind, cells, ops in [
        ("wide", "int", [1, 2], [{"hash": 20_000}, "one_hot"]),
        ("list", "list of string", [["a"], ["a", "b"]], ["vocabulary", "pad"]),
        ("photo", "image", [_file(Image.new("RGB", (8, 8)), "PNG")], [{"resize": [224, 224]}]),
    ]:
        job = {"schema": {"x": kind}, "features": {"x": ops}}
        output = skewless.run(job, data={"x": cells}, output=folder / name, overwrite=True)
        x = (inputs := output.keras_inputs())["x"]
        if name == "list":
            x = keras.ops.mean(keras.layers.Embedding(output.cardinality("x"), 16)(x), 1)
        elif name == "photo":
            x = keras.ops.mean(keras.layers.Conv2D(16, 3, 2)(x), (1, 2))
        model = keras.Model(inputs, keras.layers.Dense(1)(x))
        output.export(model, folder / f"{name}-model", overwrite=True)
        output.export(None, folder / f"{name}-features", overwrite=True)


def rows(folder: Path) -> Iterator[tuple[str, object, object, str]]:
    """A fresh server takes each load."""
    noise = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
    photo = _body([_b64(_file(Image.fromarray(noise).resize((4000, 3000)), "JPEG"))])
    blank = _b64(_file(Image.new("1", (8000, 8000)), "PNG"))
    number, words = _body([1]), _body([["a", "b"]])
    wide = partial(_post, _body([n % 100 for n in range(10_000)]))
    widest = partial(_post, _body([1] * 1000))
    unread, stalled = partial(_stall, _body([1] * 1000), 0), partial(_stall, bytes(30_000_000), 1)
    long = partial(_post, _body([["a"] * 50_000] + [["a"]] * 9999))
    examples = partial(_post, _body([_example(50_000)] + [_example(1)] * 9999, "serve_examples"))
    tiny, most = (partial(_post, _body([[1] * n] * 1000)) for n in (16_000, 1990))
    many_blank, most_blank = (partial(_hang_up, _body([blank] * n)) for n in (200, 15))
    for title, export, ordinary, client, clients in [
        ("10,000 rows of a 20,000-wide `one_hot`, to a model", "wide-model", number, wide, 2),
        ("The same, with no model", "wide-features", number, wide, 2),
        ("1,000 such rows, with no model", "wide-features", number, widest, 2),
        ("The same, from 20 clients that never read", "wide-features", number, unread, 20),
        ("A list of 50,000 among 10,000 rows, to a model", "list-model", words, long, 2),
        ("The same, with no model", "list-features", words, long, 2),
        ("The same, as tf.Examples", "list-features", words, examples, 2),
        ("16M numbers in 32 MB", "list-model", words, tiny, 2),
        ("2M numbers in 4 MB", "list-model", words, most, 2),
        ("200 blank images of 8000 × 8000", "photo-model", photo, many_blank, 2),
        ("15 such images", "photo-model", photo, most_blank, 2),
        ("40 stalled uploads of 30 MB", "photo-model", photo, stalled, 40),
    ]:
        command = sys.executable, "-m", "skewless", "serve", folder / export, "--port=0"
        with started(*command) as server:
            yield title, *_beside(server, ordinary, client, clients)


def _beside(server: Server, ordinary: bytes, client: Client, clients: int) -> tuple[str, str, str]:
    def seconds() -> float:
        time.sleep(0.1)
        start = time.perf_counter()
        return time.perf_counter() - start if _post(ordinary, server) == 200 else np.inf

    def heavy() -> None:
        while time.perf_counter() < end:
            outcomes.append(client(server))

    threading.Thread(target=_kill_at_cap, args=(server.pid,), daemon=True).start()
    idle, outcomes, beside = statistics.median(seconds() for _ in range(11)), [], []
    end = time.perf_counter() + _LOAD_SECONDS
    with ThreadPoolExecutor(clients) as threads:
        for _ in range(clients):
            threads.submit(heavy)
        while time.perf_counter() < end:
            beside.append(seconds())
        if (peak := _peak_bytes(server.pid)) is None or peak > CAP_BYTES:
            return "over the cap", f"idle: {1000 * idle:.0f} ms", "FAILED"
        stopping = _seconds_to_stop(server.pid)
    median, slowest = statistics.median(beside), max(beside)
    return (
        f"{1000 * median:.0f} ms, at most {1000 * slowest:.0f} ms, {peak / 1e9:.2f} GB",
        f"idle: {1000 * idle:.0f} ms",
        f"{median / idle:.1f} times as long; heavy ones got {dict(Counter(outcomes))}; "
        f"stopped in {stopping:.1f} s"
        + ("; FAILED" if slowest > MOST_SECONDS or stopping > GRACE_SECONDS else ""),
    )


def _kill_at_cap(pid: int) -> None:
    while 0 < (resident := resident_bytes(pid)) <= CAP_BYTES:
        time.sleep(0.01)
    if resident:
        os.kill(pid, signal.SIGKILL)


def _peak_bytes(pid: int) -> int | None:
    """The kernel's own record, which misses no spike. None once the process has ended."""
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else None


def _seconds_to_stop(pid: int) -> float:
    start = time.perf_counter()
    os.kill(pid, signal.SIGTERM)
    while resident_bytes(pid) and time.perf_counter() - start < 2 * GRACE_SECONDS:
        time.sleep(0.05)
    return time.perf_counter() - start


def _post(body: bytes, server: Server, patience: float = 30) -> object:
    url = urlsplit(server.url)
    with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=patience)) as connection:
        try:
            connection.request("POST", url.path, body)
            response = connection.getresponse()
            while response.read(1 << 20):
                pass
        except (OSError, http.client.HTTPException):
            return "no answer"
        return response.status


def _hang_up(body: bytes, server: Server) -> object:
    return _post(body, server, patience=1)


def _stall(body: bytes, unsent: int, server: Server) -> object:
    url, size = urlsplit(server.url), len(body) + unsent
    head = f"POST {url.path} HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n"
    with socket.create_connection((url.hostname, url.port), 30) as connection:
        connection.sendall(head.encode())
        connection.sendall(body)
        time.sleep(_LOAD_SECONDS + GRACE_SECONDS)
        return int(connection.recv(12)[9:] or 0)


def _body(cells: list[Any], signature: str = "") -> bytes:
    body = {"instances": cells, "signature_name": signature}
    return json.dumps(body, separators=(",", ":")).encode()


def _example(length: int) -> dict[str, str]:
    words = Field(pa.array([b"a"] * length, pa.large_binary()), np.array([0, length]))
    return {"b64": _b64(serialized_examples({"x": words}, 1)[0])}


def _b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _file(image: Image.Image, kind: str) -> bytes:
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


if __name__ == "__main__":
    write_exports(Path(sys.argv[1]))
