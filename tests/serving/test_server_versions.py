"""A real server on a folder of versions, in which version n multiplies by n."""

import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import onnx
import pytest

from forks import eventually, served
from skewless.cli.main import main
from skewless.cli.platforms import Platform
from skewless.runtime.description import Description
from skewless.schemas.manifest import FORMAT_VERSION, ColumnSpec
from support import metrics_of, post

OFTEN = "from skewless.cli import following; following._SECONDS_ON_DISK = 0.02\n"
FAILING = (
    "index = Cast<to = 7>(x) table = Constant<value = float[1] {0}>() y = Gather(table, index)"
)
NAN = "zero = Sub(x, x) y = Div(zero, zero)"


def write(folder, version, body="y = Mul(x, factor)"):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        main (float[N] x) => (float[N] y, bool[N] valid) <float factor = {{{version}}}>
        {{ {body} valid = Equal(x, x) }}""")
    file = model.SerializeToString()
    about = Description(
        inputs={"x": "x"},
        types={"x": "float"},
        features=["x"],
        columns={"x": ColumnSpec("float", "x")},
        format_version=FORMAT_VERSION,
        format="onnx",
        outputs={"predictions": "y"},
        proof={"sha256": hashlib.sha256(file).hexdigest()},
    )
    (draft := folder / "draft").mkdir()
    (draft / "skewless.json").write_bytes(about.to_json())
    (draft / "model.onnx").write_bytes(file)
    return draft


def publish(folder, version, *body):
    write(folder, version, *body).rename(folder / str(version))


def states(server):
    status = json.load(urlopen(server.url.removesuffix(":predict")))["model_version_status"]
    return {own["version"]: own["status"]["error_message"] or own["state"] for own in status}


def ask(server, version=None):
    url = server.url.replace(":predict", f"/versions/{version}:predict") if version else server.url
    status, answer = post(url, {"instances": [1]})
    return answer["predictions"][0] if status == 200 else status


def test_under_8_clients_no_request_fails_and_each_answer_is_its_versions_own(tmp_path):
    publish(tmp_path, 9)
    done, seen = threading.Event(), [[] for _ in range(8)]

    def client(number):
        while not done.is_set():
            x = 1000 * number + len(seen[number]) % 1000
            with urlopen(server.url, json.dumps({"instances": [x, -x]}).encode()) as response:
                answer, version = json.load(response), response.headers["Model-Version"]
            product = int(version) * x
            assert answer == {"predictions": [product, -product], "model_version": version}
            seen[number].append(int(version))

    def all_get(version):
        counts = list(map(len, seen))
        eventually(
            lambda: (
                any(own.done() for own in running)
                or all(version in own[count:] for own, count in zip(seen, counts, strict=True))
            )
        )

    with served(tmp_path, "--name=fares", before=OFTEN) as server, ThreadPoolExecutor(8) as pool:
        running = [pool.submit(client, number) for number in range(8)]
        try:
            all_get(9)
            publish(tmp_path, 10)
            all_get(10)
            publish(tmp_path, 11, NAN)
            eventually(lambda: "11" in states(server))
            all_get(10)
        finally:
            done.set()
        for own in running:
            own.result()
        assert all(own == sorted(own) and set(own) == {9, 10} for own in seen)
        assert [ask(server, version) for version in (9, 10, 11, "made-up")] == [9, 10, 404, 404]
        assert "NaN" in states(server)["11"] and server.printed()[1].count("passed over") == 1
        assert post(server.url.replace("fares", "model"), {"instances": [1]})[0] == 404
        found, answered = metrics_of(server.url), sum(map(len, seen))
    assert (found["model_version"], found["failed_loads_total"]) == (10, 1)
    assert (found["rows_total"], found["errors_total", "404"]) == (2 * answered + 2, 3)
    assert found["requests_total"] == found["request_seconds_count"] == answered + 5
    assert "made-up" not in str(found)


def test_it_starts_below_a_broken_version_waits_for_a_copy_and_rolls_back(tmp_path):
    (folder := tmp_path / "serving").mkdir()
    publish(folder, 1)
    publish(folder, 2, FAILING)
    with served(folder, before=OFTEN) as server:
        assert ask(server) == 1 and "fails on a made-up row" in states(server)["2"]
        file = (draft := write(folder, 3)) / "model.onnx"
        whole = file.read_bytes()
        file.write_bytes(whole.replace(b"\0\0\x40\x40", bytes(4)))  # it loads, with a factor of 0
        file = draft.rename(folder / "3") / "model.onnx"
        eventually(lambda: "is not the file that `export` wrote" in states(server).get("3", ""))
        assert ask(server) == 1
        file.write_bytes(whole)
        eventually(lambda: ask(server) == 3)
        publish(folder, 4)
        eventually(lambda: ask(server) == 4)
        assert [ask(server, version) for version in (1, 3)] == [404, 3]

        folder.rename(tmp_path / "away")
        eventually(lambda: "Version 4 stays in service" in server.printed()[1])
        assert ask(server) == 4
        (tmp_path / "away").rename(folder)
        for version, then in (("4", 3), ("3", 1)):
            shutil.rmtree(folder / version)
            eventually(lambda then=then: ask(server) == then)
            assert ask(server, version) == 404


def test_the_previous_version_answers_only_for_a_while(tmp_path):
    publish(tmp_path, 1)
    with served(tmp_path, before=OFTEN + "following._SECONDS_FOR_THE_PREVIOUS = 0") as server:
        publish(tmp_path, 2)
        eventually(lambda: states(server) == {"2": "AVAILABLE"})


def test_a_folder_with_no_good_version_stops_the_start(tmp_path, capsys):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/model.onnx").write_text("half")
    assert main(["serve", str(tmp_path)]) == 1
    passed_over, stopped = capsys.readouterr().err.splitlines()
    assert "not an export" in passed_over and "no version that can be served" in stopped


VERTEX = {"AIP_HTTP_PORT": "7080", "AIP_HEALTH_ROUTE": "/v1/endpoints/1/deployedModels/2"}
VERTEX["AIP_PREDICT_ROUTE"] = VERTEX["AIP_HEALTH_ROUTE"] + ":predict"


def test_it_answers_each_platforms_routes_and_stays_on_loopback(tmp_path):
    publish(tmp_path, 5)
    with served(tmp_path, before=f"import os; os.environ |= {VERTEX}") as server:
        assert (root := server.url.partition("/v1")[0]).startswith("http://127.0.0.1:")
        for path in (VERTEX["AIP_PREDICT_ROUTE"], "/invocations"):
            assert post(root + path, {"instances": [2], "parameters": {}})[1]["predictions"] == [10]
        for path in (VERTEX["AIP_HEALTH_ROUTE"], "/ping"):
            assert urlopen(root + path).status == 200
        assert json.load(urlopen(f"{root}/v1/models")) == {"models": ["model"]}
        ready = {"name": "model", "ready": True}
        assert ready.items() < json.load(urlopen(f"{root}/v1/models/model")).items()


@pytest.mark.parametrize(
    ("variables", "export", "expected"),
    [
        (VERTEX | {"AIP_STORAGE_URI": "gs://a/b"}, None, ("gs://a/b", "127.0.0.1", 7080)),
        (VERTEX | {"SKEWLESS_IMAGE": "1"}, "mine", ("mine", "0.0.0.0", 7080)),
        ({"SKEWLESS_IMAGE": "1", "PORT": "80"}, "mine", ("mine", "127.0.0.1", 8501)),
    ],
)
def test_only_the_image_on_a_platform_listens_to_others(monkeypatch, variables, export, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = Platform.find(export)
    assert (found.export, found.host, found.port) == expected
