"""`skewless serve`, as a real process on loopback."""

import base64
import http.client
import io
import json
import math
import os
import pickle
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import keras
import numpy as np
import pytest
from PIL import Image

import skewless
from forks import forked
from skewless.cli.main import main
from support import example

PREDICT = "/v1/models/model:predict"
VERSION = {"model_version": "7"}


def png(level, size=(3, 2)):
    Image.new("RGB", size, (level,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


ROW = {"price (usd)": 1.5, "start": "2025-01-31T14:30:00Z", "photo": b64(png(7))}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Its model gives each feature back, so the right answers are arithmetic."""
    folder = tmp_path_factory.mktemp("server")
    columns = {
        "city": ("optional string", ["Seoul", "Seoul", "Busan"], ["vocabulary"]),
        "price (usd)": ("float", [1, 2, 3], []),
        "id": ("optional int", [1, 2, 3], [{"fill_missing": -1}]),
        "start": ("timestamp", [1738333800000] * 3, [{"date_part": "hour"}]),
        "stops": ("list of int", [[1], [], [2, 3]], [{"pad": 3}]),
        "photo": ("image", [png(0)] * 3, [{"resize": [1, 1]}]),
    }
    schema, data, features = ({n: c[part] for n, c in columns.items()} for part in range(3))
    output = skewless.run(
        {"schema": schema, "features": features}, data=data, output=folder / "out"
    )
    inputs = output.keras_inputs()
    outputs = {name: keras.layers.Identity()(tensor) for name, tensor in inputs.items()}
    output.export(keras.Model(inputs, outputs), folder / "7")
    (folder / "out").rename(folder / "gone")
    return folder / "7"


@pytest.fixture(scope="module")
def address(export):
    limits = ["--max-bytes", 100_000, "--max-rows", 50]
    with forked("serve", export, *limits, "--port", 0, cwd=export.parent) as process:
        while not (ready := process.printed()[0]).endswith("\n"):
            assert process.is_alive(), process.printed()
            time.sleep(0.05)
        yield urlsplit(ready.split()[-1]).netloc
        os.kill(process.pid, signal.SIGINT)
        process.join(30)
        assert (process.exitcode, process.printed()[1]) == (0, "")


def ask(address, body=None, path=PREDICT):
    connection = http.client.HTTPConnection(address)
    data = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, data)
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_it_takes_json_as_a_backend_has_it(address):
    rows = [
        ROW | {"city": "Busan", "id": 2**53 + 1, "stops": [4, 5], "extra": {"a": [1]}},
        {
            "city": None,
            "price_usd": "2.25",
            "start": 1738333800000 + 3_600_000,
            "photo": {"b64": b64(png(200, (5, 5)))},
        },
        ROW | {"start": "31 Jan 2025 4:00 PM", "photo": f"data:image/png;base64,{ROW['photo']}"},
    ]
    expected = {
        "city": [1, 2, 2],
        "price_usd": [1.5, 2.25, 1.5],
        "id": [2**53 + 1, -1, -1],
        "start": [14, 15, 16],
        "stops": [[4, 5, 0], [0, 0, 0], [0, 0, 0]],
        "photo": [[[[level] * 3]] for level in (7, 200, 7)],
    }
    by_row = [{key: values[row] for key, values in expected.items()} for row in range(3)]
    assert ask(address, {"instances": rows}) == (200, {"predictions": by_row} | VERSION)
    columns = {
        key: [row.get(key) for row in rows] for key in ("city", "id", "start", "stops", "photo")
    }
    columns["price (usd)"] = expected["price_usd"]
    assert ask(address, {"inputs": columns}) == (200, {"outputs": expected} | VERSION)


@pytest.mark.parametrize(
    ("signature", "padding"), [("serving_default", math.nan), ("serve_text", "")]
)
def test_it_takes_a_request_that_was_padded_for_tf_serving(address, signature, padding):
    rows = [ROW | {"stops": [4, 5]}, ROW | {"stops": [6, padding]}]
    _, answer = ask(address, {"signature_name": signature, "instances": rows})
    assert [row["stops"] for row in answer["predictions"]] == [[4, 5, 0], [6, 0, 0]]


def test_it_takes_tf_examples(address):
    record = example(**{"price (usd)": [2.5]}, start=[7200], photo=[png(1)])
    request = {"signature_name": "serve_examples", "instances": [{"b64": b64(record)}]}
    (row,) = ask(address, request)[1]["predictions"]
    assert (row["price_usd"], row["start"]) == (2.5, 2)
    request = {"signature_name": "serve_examples", "inputs": {"examples": [{"b64": b64(record)}]}}
    assert ask(address, request)[1]["outputs"]["price_usd"] == [2.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price (usd)": "cheap"}, 'column "price (usd)": "cheap" is not a float'),
        ({"price (usd)": None}, 'column "price (usd)" is not optional, and has no value'),
        (
            {"price (usd)": None, "price (eur)": 1},
            'column "price (usd)" is not optional, and has no value. Is "price (eur)" a miss',
        ),
        ({"city": ["Seoul"]}, 'column "city": '),
        ({"id": 1.5}, 'column "id": "1.5" is not an int'),
        ({"start": "2025-02-30"}, 'column "start": "2025-02-30" is not a timestamp'),
        ({"start": "03/04/2025"}, 'column "start": "03/04/2025" is not a timestamp. Give times in'),
        ({"stops": [1, None, 2]}, 'column "stops": '),
        ({"stops": 3}, 'column "stops": '),
        ({"photo": "a photo.png"}, 'column "photo": "a photo.png" is not base64'),
        ({"photo": b64(b"no image")}, 'column "photo": '),
        ({"photo": b64(png(7, (64, 64))[:60])}, 'column "photo": '),
    ],
)
def test_a_bad_row_gets_a_400_with_its_number_and_column(address, change, message):
    status, answer = ask(address, {"instances": [ROW, ROW, ROW | change, ROW]})
    assert (status, answer["error"][: 7 + len(message)]) == (400, f"Row 2: {message}")


def test_text_in_an_answer_is_readable_utf_8(address):
    body = json.dumps({"instances": [ROW | {"price (usd)": "만 원"}]})
    url = f"http://{address}/v1/models/model:predict"
    assert "만 원".encode() in subprocess.check_output(["curl", "-s", url, "-d", body])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not JSON"),
        (b'{"instances": [\xff]}', "not JSON in UTF-8"),
        (b"[" * 50_000, "nested too deeply"),
        (b"[]", "needs one of `instances` and `inputs`"),
        ({"instances": []}, "no list of rows"),
        ({"instances": [ROW, 3]}, "Row 1: it is not an object"),
        ({"inputs": {"start": [1, 2], "price_usd": [1]}}, "length"),
        ({"inputs": {"start": [1, 2], "price_usd": 1}}, "price_usd"),
        ({"instances": [ROW], "signature_name": "serve_txt"}, "serve_text"),
        ({"instances": [{"b64": "/w=="}], "signature_name": "serve_examples"}, "tf.Examples"),
        ({"inputs": {"example": [{"b64": ""}]}, "signature_name": "serve_examples"}, '"examples"'),
        (
            {"inputs": {"examples": 3, "other": [1]}, "signature_name": "serve_examples"},
            '"examples"',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_a_400(address, body, message):
    status, answer = ask(address, body)
    assert status == 400 and message in answer["error"], answer


def test_a_get_is_told_to_post(address):
    status, answer = ask(address)
    assert status == 405 and "POST" in answer["error"]


def test_a_request_past_a_limit_gets_a_413(address):
    for body, limit in [
        (b" " * 100_001, "100,000 bytes"),
        (iter([b" " * 50_001] * 2), "100,000 bytes"),
        ({"instances": [{}] * 51}, "the limit is 50"),
    ]:
        status, answer = ask(address, body)
        assert status == 413 and limit in answer["error"]


def test_status_and_metadata(address, export):
    _, status = ask(address, path="/v1/models/model")
    assert [(s["version"], s["state"]) for s in status["model_version_status"]] == [
        ("7", "AVAILABLE")
    ]
    _, metadata = ask(address, path="/v1/models/model/versions/7/metadata")
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    assert signatures["serving_default"]["inputs"]["price_usd"]["dtype"] == "DT_FLOAT"
    assert signatures["serve_text"]["inputs"]["price_usd"]["dtype"] == "DT_STRING"
    fit_id = json.loads((export / "assets.extra/skewless.json").read_text())["fit_id"]
    assert (metadata["metadata"]["fit_id"], metadata["metadata"]["classes"]) == (fit_id, None)
    for path in ("/v1/models/other", "/v1/models/model/versions/1", "/"):
        status, answer = ask(address, path=path)
        assert (status, list(answer)) == (404, ["error"])


def test_a_saved_model_can_be_pickled(export):
    loaded = skewless.load_export(export)
    copy = pickle.loads(pickle.dumps(loaded))
    np.testing.assert_equal(copy.predict([ROW]), loaded.predict([ROW]))


def test_each_of_many_clients_gets_its_own_answer(address):
    def echo(n):
        return ask(address, {"instances": [ROW | {"id": n}]})[1]["predictions"][0]["id"]

    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(echo, range(100))) == list(range(100))


def test_it_listens_on_loopback_and_names_a_port_that_is_taken(address, export, capsys):
    assert address.startswith("127.0.0.1:")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(export), "--port", str(taken.getsockname()[1])]) == 2
    assert "Address already in use. Change --host or --port" in capsys.readouterr().err
    assert main(["serve", str(export.parent / "gone")]) == 2
    assert "not an export of skewless" in capsys.readouterr().err
