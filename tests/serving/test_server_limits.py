"""No request takes the server down or holds others up. Real servers on loopback, small limits."""

import base64
import contextlib
import http.client
import io
import json
import os
import re
import select
import signal
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import skewless
from forks import forked
from skewless.runtime.export import sizes
from support import example, served_here

WIDTH, STEP_WIDTH = 1000, 50
MOST_VALUES, MOST_PIXELS, MOST_BYTES = 100_000, 100_000_000, 1_000_000
ROOM = 4 * MOST_BYTES + 8 * MOST_VALUES
ENDLESS = 10**12
PATIENCE = 60
"""Of a test's client, so that a fault fails the test and does not hang it."""


def image(side, kind="PNG"):
    Image.new("1", (side, side)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def animation(side, frames):
    still = image(side, "GIF")
    start = still.index(b",\0\0\0\0")
    return still[:start] + still[start:-1] * frames + b";"


HEAVY = b64(image(3000))
"""Enough pixels to make a request heavy, and to fill a third of a call."""
ROW = {"turns": 1, "text": "a", "list": [1], "photo": b64(image(1))}


class Loop(keras.layers.Layer):
    """A model that takes as long as a request says."""

    def call(self, turns):
        most = tf.cast(tf.reduce_max(turns), tf.int64)
        (done,) = tf.while_loop(lambda n: n < most, lambda n: [n + 1], [tf.constant(0, tf.int64)])
        return turns + 0 * tf.cast(done, turns.dtype)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """`model` has an output for each step of `list`. `features` has no model."""
    folder = tmp_path_factory.mktemp("limits")
    schema = {"turns": "int", "text": "string", "list": "list of float", "photo": "image"}
    features = {
        "turns": [],
        "text": ["tokenize", {"ngrams": [1, 2]}, {"hash": WIDTH}, "multi_hot"],
        "list": ["pad"],
        "photo": [{"resize": [1, 1]}],
    }
    rows = [ROW | {"photo": image(1)}]
    output = skewless.run({"schema": schema, "features": features}, data=rows, output=folder / "a")
    inputs = output.keras_inputs()
    outputs = {
        "turns": Loop()(inputs["turns"]),
        "steps": inputs["list"][:, :, None] * np.ones(STEP_WIDTH, np.float32),
        "grams": keras.ops.sum(inputs["text"], 1),
    }
    job = {
        "schema": {"id": "int", "deep": "list of list of int"},
        "features": {
            "id": [{"bucketize": {"boundaries": list(range(1, WIDTH))}}, "one_hot"],
            "deep": [],
        },
    }
    other = skewless.run(job, data=[{"id": 1, "deep": [[1]]}], output=folder / "b")
    with pytest.warns(skewless.SkewlessWarning, match="list"):
        output.export(keras.Model(inputs, outputs), folder / "model")
        other.export(None, folder / "features")
    return folder


@contextlib.contextmanager
def serving(export, before=""):
    limits = ["--max-values", MOST_VALUES, "--max-pixels", MOST_PIXELS, "--max-bytes", MOST_BYTES]
    with forked("serve", export, *limits, "--port", 0, cwd=export, before=before) as process:
        while not (ready := process.printed()[0]).endswith("\n"):
            assert process.is_alive(), process.printed()
            time.sleep(0.05)
        process.url = ready.split()[-1]
        yield process


@pytest.fixture(scope="module")
def server(exports):
    shorter_grace = "from skewless.serving import server; server._SECONDS_TO_FINISH = 0.2"
    with serving(exports / "model", shorter_grace) as process:
        yield process


@pytest.fixture(scope="module")
def features(exports):
    return skewless.load_export(exports / "features")


@pytest.fixture(scope="module")
def features_url(features):
    with served_here(features._loaded, max_values=MOST_VALUES) as url:
        yield url


@pytest.fixture(scope="module")
def impatient_url(features):
    with served_here(features._loaded, client_timeout=0.5) as url:
        yield url


def connected(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), PATIENCE)


def begun(url, body, size=None):
    """A connection that has sent this much of a body."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {urlsplit(url).path} HTTP/1.1\r\nHost: a\r\nContent-Length: {size or len(data)}"
    (connection := connected(url)).sendall(f"{head}\r\n\r\n".encode() + data)
    return connection


def answer_of(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


def ask(url, rows, form="instances"):
    if form == "instances":
        return answer_of(begun(url, {"instances": rows}))
    if form == "inputs":
        return answer_of(
            begun(url, {"inputs": {key: [row[key] for row in rows] for key in rows[0]}})
        )
    records = [{"b64": b64(example(**as_features(row)))} for row in rows]
    return answer_of(begun(url, {"signature_name": "serve_examples", "instances": records}))


def as_features(row):
    if "deep" in row:
        values = [item for items in row["deep"] for item in items]
        lengths = list(map(len, row["deep"]))
        return {"id": [row["id"]], "deep$ragged_values": values, "deep$row_lengths_1": lengths}
    return {
        "turns": [row["turns"]],
        "text": [row["text"].encode()],
        "list": list(map(float, row["list"])),
        "photo": [base64.b64decode(row["photo"])],
    }


@pytest.mark.parametrize("pad", [{"pad": 512}, "pad"])
def test_a_call_is_bounded_by_the_widest_tensor_inside_the_model(run, tmp_path, monkeypatch, pad):
    output = run({"x": [[1.0]]}, {"x": "list of float"}, {"x": [pad]})
    inputs = output.keras_inputs()
    pairs = keras.ops.einsum("bi,bj->bij", inputs["x"], inputs["x"])
    with pytest.warns(skewless.SkewlessWarning, match="list"):
        output.export(keras.Model(inputs, keras.ops.sum(pairs, [1, 2])), tmp_path / "export")
    calls = skewless.load_export(tmp_path / "export")._loaded.predict({"x": [[1.0] * 512] * 100})
    assert 8 < max(len(rows) for rows, _ in calls) <= sizes.CALL_VALUES // 512**2
    assert {value for _, own in calls for value in own["predictions"]} == {512**2}


def test_the_limits_hold_for_an_onnx_export(run, tmp_path):
    """The model multiplies each word's id with every other's, and sums that."""
    output = run({"x": ["a b a"]}, {"x": "string"}, {"x": ["tokenize", {"hash": 1}, "pad"]})
    ids = keras.ops.cast((inputs := output.keras_inputs())["x"], "float32")
    pairs = keras.ops.sum(keras.ops.exp(ids[:, :, None] * ids[:, None, :] - 1), [1, 2])
    output.export(keras.Model(inputs, pairs), tmp_path / "export", format="onnx")
    with served_here(skewless.load_export(tmp_path / "export")._loaded, MOST_VALUES) as url:
        rows = [{"x": "a b"}, {"x": "a " * 300}, {"x": "a" * 5000}]
        assert ask(url, rows)[1]["predictions"] == [2**2, 300**2, 1]
        too_many = ask(url, [rows[0], {"x": "a " * 400}])
        too_long = ask(url, [{"x": "a" * 10_000}])
    cause = f"Row 1: its lists, text or images would make {400**2 + 400:,} values"
    assert_too_large(too_many, cause, "--max-values")
    assert_too_large(too_long, "Row 0: its lists, text", "--max-values")


FORMS = pytest.mark.parametrize("form", ["instances", "inputs", "serve_examples"])


def assert_too_large(answer, cause, flag):
    status, body = answer
    assert status == 413, answer
    assert cause in body["error"] and f"raise {flag}" in body["error"]


@FORMS
def test_a_small_request_for_a_huge_answer_gets_a_413(features_url, form):
    wide = [{"id": 1, "deep": [[1]]}] * 101
    limit = f"and the limit is {MOST_VALUES:,}"
    assert_too_large(ask(features_url, wide, form), f"101,000 values, {limit}", "--max-values")
    padded = [{"id": 1, "deep": [[1]] * 30}, {"id": 1, "deep": [[1] * 60]}] * 25
    assert_too_large(ask(features_url, padded, form), limit, "--max-values")
    square = [wide[0], {"id": 1, "deep": [[1] * 400] + [[1]] * 399}]
    assert_too_large(ask(features_url, square, form), "Row 1: its lists", "--max-values")
    assert ask(features_url, [{"id": 1, "deep": [[1] * 800]}], form)[0] == 200


@FORMS
@pytest.mark.parametrize(
    ("rows", "cause", "flag"),
    [
        ([ROW, ROW | {"list": [1] * 2001}], "Row 1: its lists", "--max-values"),
        ([ROW | {"list": [1] * 700}] * 3, "The answer would have at least", "--max-values"),
        ([ROW, ROW | {"text": "a " * 4000}], "Row 1: its lists, text", "--max-values"),
        # The graph would never finish the first row, so it was refused from the headers.
        ([ROW | {"turns": ENDLESS, "photo": HEAVY}] * 12, "108,000,000 pixels", "--max-pixels"),
        ([ROW | {"photo": b64(animation(1000, 101))}], "101,000,000 pixels", "--max-pixels"),
    ],
    ids=["long list", "output for each step", "long text", "images", "frames"],
)
def test_a_request_for_too_much_work_gets_a_413(server, form, rows, cause, flag):
    assert_too_large(ask(server.url, rows, form), cause, flag)


@FORMS
@pytest.mark.parametrize(
    ("photo", "cause"),
    [(image(8001), "over limits.image_pixels"), (animation(2000, 49), "in its frames")],
    ids=["still", "animation"],
)
def test_an_image_that_is_too_large_alone_gets_a_400(server, form, photo, cause):
    status, answer = ask(server.url, [ROW, ROW | {"photo": b64(photo)}], form)
    assert status == 400 and re.match(f'Row 1: column "photo": .*{cause}', answer["error"])


@pytest.mark.parametrize(
    "row", [{"other": [0] * 10_001}, {"other": [[{}]] * 4000}, {"list": f"[{'1 ' * 10_001}]"}]
)
def test_a_body_of_many_tiny_values_gets_a_413(server, row):
    assert_too_large(ask(server.url, [ROW | row]), "the limit is 10,000", "--max-values")


@FORMS
def test_an_answer_in_many_chunks_has_each_row_in_its_place(server, form):
    lists = [[n] * (1 + n % 3 * 30) for n in range(40)]
    rows = [ROW | {"turns": n, "list": own} for n, own in enumerate(lists)]
    steps = [[[item] * STEP_WIDTH for item in own] for own in lists]
    expected = {"grams": [1] * 40, "steps": steps, "turns": list(range(40))}
    by_row = [{key: values[n] for key, values in expected.items()} for n in range(40)]
    answer = {"outputs": expected} if form == "inputs" else {"predictions": by_row}
    assert ask(server.url, rows, form) == (200, answer | {"model_version": "1"})


def test_calls_of_the_graph_are_bounded_where_nothing_is_refused(features, monkeypatch, tmp_path):
    monkeypatch.setattr(sizes, "CALL_VALUES", 10 * WIDTH)
    rows = [{"id": n, "deep": [[n]]} for n in range(32)]
    rows[5]["deep"] = [[5] * 200] + [[5]] * 199
    calls = features._loaded.predict(rows)
    values = [(len(own), sum(x.size for x in outputs.values())) for own, outputs in calls]
    assert max(count for rows, count in values if rows > 1) <= 10 * WIDTH
    assert (1, WIDTH + 200 * 200 + 200) in values
    assert features.predict(rows)["id"].argmax(1).tolist() == list(range(32))


def test_rows_of_one_length_share_only_as_much_of_a_call_as_fits(exports, monkeypatch):
    monkeypatch.setattr(sizes, "CALL_VALUES", 50_000)
    rows = [ROW | {"list": [n] * 200} for n in range(10)]
    calls = skewless.load_export(exports / "model")._loaded.predict(rows)
    assert 200 * STEP_WIDTH < max(outputs["steps"].size for _, outputs in calls) <= 50_000
    assert [x for _, outputs in calls for x in outputs["steps"][:, 0, 0]] == list(range(10))


def test_stalled_uploads_make_room_for_other_requests(server):
    stalled = [begun(server.url, b" " * (MOST_BYTES - 1), MOST_BYTES) for _ in range(8)]
    for _ in range(8 - ROOM // MOST_BYTES):
        (ended, *_), _, _ = select.select(stalled, [], [], PATIENCE)
        stalled.remove(ended)
        status, answer = answer_of(ended)
        assert status == 503 and f"{ROOM:,} bytes" in answer["error"]
    assert ask(server.url, [ROW | {"other": " " * 900_000}])[0] == 200
    for connection in stalled:
        connection.close()


def test_a_client_that_stalls_is_cut_off_and_a_slow_one_is_not(impatient_url):
    stalled, trickling = (begun(impatient_url, b"{", 10_000) for _ in range(2))
    silent, in_headers, in_next_headers = (connected(impatient_url) for _ in range(3))
    in_headers.sendall(b"POST / HTTP/1.1\r\nHost")
    in_next_headers.sendall(b"GET /v1/models/model HTTP/1.1\r\nHost: a\r\n\r\nGET")
    body = json.dumps({"instances": [{"id": 1, "deep": []}]}).encode()
    slow = begun(impatient_url, body, len(body) + 20_000)
    for _ in range(20):
        time.sleep(0.05)
        slow.sendall(b" " * 1000)
        with contextlib.suppress(OSError):
            trickling.sendall(b" ")
    assert answer_of(slow)[0] == 200
    for status, answer in map(answer_of, (stalled, trickling)):
        assert status == 408 and "--client-timeout" in answer["error"]
    for connection in (silent, in_headers, in_next_headers):
        with connection, contextlib.suppress(ConnectionResetError):
            while connection.recv(1000):
                pass


def test_a_client_that_does_not_read_its_answer_is_cut_off(impatient_url):
    with begun(impatient_url, {"instances": [{"id": 1, "deep": []}] * 10_000}) as connection:
        deadline = time.monotonic() + PATIENCE
        with pytest.raises(ConnectionError):
            while time.monotonic() < deadline:
                time.sleep(0.1)
                connection.sendall(b" ")


def cpu_ticks(process):
    return int(Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11])


def until_it_works(process):
    start = cpu_ticks(process)
    while cpu_ticks(process) < start + 10:
        time.sleep(0.01)


def test_work_is_dropped_when_its_client_hangs_up(server):
    """If an endless row ran, the last request, which has the most work, would get no turn."""
    slow, endless = (ROW | {"photo": HEAVY, "turns": turns} for turns in (200_000, ENDLESS))
    with begun(server.url, {"instances": [slow] * 8 + [endless]}):
        until_it_works(server)
        begun(server.url, {"instances": [endless] * 10}).close()
    assert ask(server.url, [ROW | {"photo": HEAVY}] * 11)[0] == 200


def test_heavy_requests_hold_up_neither_a_light_one_nor_sigterm(server):
    """The last test, as it ends the server."""
    endless = {"instances": [ROW | {"photo": HEAVY, "turns": ENDLESS}]}
    with contextlib.ExitStack() as connections:
        for _ in range(8):
            connections.enter_context(begun(server.url, endless))
        until_it_works(server)
        assert ask(server.url, [ROW])[0] == 200
        os.kill(server.pid, signal.SIGTERM)
        server.join(PATIENCE)
    assert (server.exitcode, server.printed()[1]) == (0, "")
