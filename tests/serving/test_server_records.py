"""What a real server records of its requests: the log and the metrics."""

import base64
import json
import os
import resource
import shutil
import signal
import threading
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest

import skewless
from forks import eventually, served
from skewless.cli.main import main
from skewless.serving import request_log
from skewless.serving.metrics import Metrics
from skewless.storage.locate import locate
from support import example, metrics_of, post

DAY, START = 86_400, 1_735_689_600
SCHEMA = {
    "id": "int",
    "ref": "optional string",
    "customer": "string",
    "at": "timestamp",
    "city": "optional string",
    "fare": "optional float",
    "exact": "float64",
    "paid": "optional bool",
    "blob": "optional bytes",
    "tags": "list of string",
    "prediction": "int",
}
FEATURES = {
    "city": ["vocabulary", "one_hot"],
    "fare": [{"fill_missing": -1}],
    "exact": [],
    "paid": [{"fill_missing": 2}],
    "blob": [{"hash": 1000}],
    "tags": ["vocabulary"],
    "spent": {"from": "bought.fare", "ops": [{"within": "7d"}, {"reduce": "sum"}]},
    "settled": {"from": "bought.paid", "ops": [{"within": "7d"}, {"reduce": "count"}]},
    "cities": {"from": "bought.city", "ops": [{"within": "7d"}, "vocabulary", {"pad": 1}]},
    "prediction": [],
}
ROW = {"at": START + DAY, "exact": 1, "bought": []}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    rows = [
        {"id": n, "ref": "r", "customer": "a", "at": START + n, "city": city, "fare": 1.5}
        | {"exact": n, "paid": True, "blob": b"x", "tags": ["red", "new"], "prediction": n % 2}
        for n, city in enumerate(["Seoul", "Seoul", "Busan"])
    ]
    job = {"schema": SCHEMA, "features": FEATURES, "keys": ["id", "ref"], "label": "prediction"}
    job["events"] = {"bought": {"key": "customer", "time": "at", "tolerance": "9d"}}
    output = skewless.run(job, data=rows, output=folder / "out")
    for kind in ("savedmodel", "onnx"):
        output.export(None, folder / kind, format=kind)
    return SimpleNamespace(folder=folder, output=output, onnx=folder / "onnx")


def logged(folder, count=0):
    def lines():
        found = [x for f in sorted(folder.glob("*.jsonl")) for x in f.read_text().splitlines()]
        return len(found) >= count and [list(map(json.loads, found))]

    return eventually(lines)[0]


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


def test_a_line_has_the_typed_row_and_replays_to_the_same_answer(made, tmp_path):
    event = {"at": START, "fare": "0.1", "paid": None, "card": "4111"}
    messy = {"ID": "7", "ref": "a\n\u2028", "at": "2 Jan 2025 09:00 +09:00", "city": "서울"}
    messy |= {"fare": "16777216.5", "exact": 0.1 + 0.2, "paid": "yes", "blob": b64(b"ab")}
    messy |= {"tags": ["red", 5], "bought": [event], "customer": "a", "password": "secret"}
    rows = [messy, ROW | {"id": "seven", "ref": {"b64": "?"}, "fare": "NA", "prediction": 1}]
    with served(made.onnx, "--log", log := tmp_path / "log") as server:
        assert post(server.url, {"instances": [ROW | {"exact": "x"}]})[0] == 400
        answers = post(server.url, {"instances": rows})[1]["predictions"]
        lines = logged(log, 2)
        assert post(server.url, {"instances": lines})[1]["predictions"] == answers
        assert len(pd.read_json(next(log.iterdir()), lines=True)) >= 2
        os.kill(server.pid, signal.SIGTERM)
        server.join()
    assert len(logged(log)) == 4
    assert [oct(path.stat().st_mode)[-1] for path in (log, *log.iterdir())] == ["0", "0"]
    assert [line.pop("prediction_") for line in lines] == answers
    for line in lines:
        assert abs(pd.Timestamp.now("UTC") - pd.Timestamp(line.pop("request_time"))).seconds < 600
    shared = {"at": "2025-01-02T00:00:00Z", "model_version": "1"}
    assert lines == [
        shared
        | {"id": 7, "ref": "a\n\u2028", "city": "서울", "fare": 16777216, "exact": 0.1 + 0.2}
        | {"paid": True, "blob": b64(b"ab"), "tags": ["red", "5"]}
        | {
            "bought": [
                {"at": "2025-01-01T00:00:00Z", "fare": 0.1} | dict.fromkeys(["paid", "city"])
            ]
        },
        shared
        | dict.fromkeys(["id", "ref", "city", "fare", "paid", "blob"])
        | {"exact": 1, "tags": [], "bought": []},
    ]


def test_a_share_of_rows_is_logged_with_the_events_of_a_table(made, tmp_path):
    (table := tmp_path / "a.csv").write_text(
        f"customer,at,fare,paid,city\na,{START},2,1,\nb,{START},3,0,\n"
    )
    flags = "--log", tmp_path / "log", "--log-share=0.25", f"--events=bought={table}"
    columns = {"id": list(range(4000)), "customer": ["a", "b"] * 2000, "at": [START + 9] * 4000}
    with served(made.onnx, *flags) as server:
        assert post(server.url, {"inputs": columns | {"exact": columns["id"]}})[0] == 200
        lines = logged(tmp_path / "log", 800)
    assert len(lines) < 1200
    for line in lines:
        assert line["id"] == line["exact"] == line["prediction_"]["exact"]
        assert line["bought"][0]["fare"] == line["prediction_"]["spent"] == 2 + line["id"] % 2


def test_tf_examples_are_logged_as_rows(made, tmp_path):
    least = {"at": [START + DAY], "exact": [0.3], "bought$count": [0]}
    events = {"bought$count": [2], "bought.at": [START] * 2, "bought.fare": [np.nan, 0.5]}
    events["bought.city"] = [b"", b"Oslo"]
    events |= {"bought.paid": [1, 0], "bought.paid$missing": [1], "exact$text": [b"0.30000001"]}
    records = [example(**least), example(**least | events, id=[3], tags=[b"a"], blob=[b"\xff"])]
    request = {"signature_name": "serve_examples", "instances": list(map(b64, records))}
    with served(made.folder / "savedmodel", "--log", tmp_path) as server:
        answers = post(server.url, request)[1]["predictions"]
        lines = logged(tmp_path, 2)
        assert post(server.url, {"instances": lines})[1]["predictions"] == answers
    assert [(line["id"], line["exact"], line["blob"]) for line in lines] == [
        (None, 0.3, None),
        (3, 0.30000001, b64(b"\xff")),
    ]
    assert [(x["fare"], x["paid"]) for x in lines[1]["bought"]] == [(None, True), (0.5, None)]


def test_a_full_disk_fails_no_request_and_the_log_resumes(made, tmp_path):
    with served(made.onnx, "--log", tmp_path) as server:
        limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1000, limits[1]))
        assert post(server.url, {"instances": [ROW] * 20})[0] == 200
        eventually(lambda: "The log drops rows" in server.printed()[1])
        assert list(tmp_path.iterdir()) == []
        assert metrics_of(server.url)["log_rows_dropped_total", "write_failed"] == 20
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
        assert post(server.url, {"instances": [ROW] * 30})[0] == 200
        assert len(logged(tmp_path, 30)) == 30
        eventually(lambda: metrics_of(server.url)["log_rows_written_total"] == 30)


def entry(numbers, nbytes=0, wait=lambda: None):
    def lines():
        wait()
        return (b'{"n": %9d}\n' % n for n in numbers)

    return request_log.Entry(lines, len(numbers), nbytes)


def test_logs_that_share_a_folder_keep_its_newest_lines_and_other_files(tmp_path):
    (tmp_path / "requests-mine.txt").write_text("x" * 9000)
    for start in (0, 1000):
        log = request_log.RequestLog(locate(tmp_path), 1, 8000, Metrics())
        with log.running():
            log.add(entry(range(start, start + 1000)))
    assert 6000 < sum(file.stat().st_size for file in tmp_path.glob("*.jsonl")) <= 8000
    numbers = [line["n"] for line in logged(tmp_path)]
    assert numbers == list(range(2000 - len(numbers), 2000))
    assert (tmp_path / "requests-mine.txt").exists()


def test_a_stalled_disk_fills_the_queue_only_to_its_bound(tmp_path):
    log = request_log.RequestLog(locate(tmp_path), 1, 8000, metrics := Metrics())
    disk = threading.Event()
    with log.running():
        for n in range(10):
            log.add(entry([n], 20 << 20, disk.wait))
        disk.set()
    assert [line["n"] for line in logged(tmp_path)] == [0, 1, 2]
    dropped = "skewless_log_rows_dropped_total", {"cause": "queue_full"}
    assert metrics.registry.get_sample_value(*dropped) == 7


def test_a_log_that_cannot_be_written_stops_the_start(made, capsys):
    for place, cause in [(made.onnx / "model.onnx", "is a file"), ("gs://a/b", "needs a disk")]:
        assert main(["serve", str(made.onnx), "--log", str(place)])
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_metrics_count_missing_and_unseen_values(made, kind):
    old, new = {"at": START - 30 * DAY, "city": "Oslo"}, {"at": START, "city": "Oslo"}
    rows = [
        ROW | {"city": "Seoul", "tags": ["red", "odd", "odd", "odd"], "fare": 1},
        ROW | {"city": "Oslo", "tags": ["new"], "bought": [old, new, new | {"city": "Seoul"}]},
        ROW | {"bought": [new | {"city": None}]},
    ]
    with served(made.folder / kind) as server:
        for some in (rows, rows[:1]):
            assert post(server.url, {"instances": some})[0] == 200
        assert post(server.url, {"instances": [*rows, {}]})[0] == 400
        found = metrics_of(server.url)
    assert (found["requests_total"], found["errors_total", "400"], found["rows_total"]) == (3, 1, 4)
    missing = {"city": 1, "fare": 2, "exact": 0, "tags": 1, "bought.city": 1}
    assert {name: found["missing_values_total", name] for name in missing} == missing
    for name, counts in {"city": (3, 1), "tags": (9, 6), "cities": (2, 1)}.items():
        assert (
            found["vocabulary_values_total", name],
            found["unseen_values_total", name],
        ) == counts
    assert "Oslo" not in str(found)


def test_versions_of_both_kinds_read_the_table_for_themselves(made, tmp_path):
    """The newer is a model of a list, and needs a column that the table gets only later."""
    tags = keras.Input([None], dtype="int64", name="tags")
    with pytest.warns(skewless.SkewlessWarning):
        made.output.export(keras.Model({"tags": tags}, keras.ops.sum(tags, 1)), tmp_path / "1")
    shutil.copytree(made.folder / "savedmodel", cut := tmp_path / "2")
    (file := next((cut / "assets").iterdir())).write_bytes(file.read_bytes()[:-2])
    shutil.copytree(made.onnx, tmp_path / "3")
    (table := tmp_path / "a.csv").write_text(f"customer,at\na,{START}\n")
    request = {"inputs": {"tags": [["odd"], ["red", "odd"]], "customer": ["a", "b"]}}
    request["inputs"] |= {"at": [START + 9] * 2, "exact": [1, 1]}
    often = "from skewless.cli import following; following._SECONDS_TO_RETRY = 0, 0"
    with served(tmp_path, f"--events=bought={table}", before=often) as server:
        assert post(server.url, request)[1] == {"outputs": [2, 2], "model_version": "1"}
        assert metrics_of(server.url)["unseen_values_total", "tags"] == 2
        for cause in ('no column "', "is not the file that `export` wrote", "use no events"):
            assert cause in server.printed()[1]
        table.write_text(f"customer,at,fare,paid,city\na,{START},2,1,Oslo\n")
        eventually(lambda: metrics_of(server.url)["model_version"] == 3)
        assert post(server.url, request)[1]["outputs"]["spent"] == [2, 0]
