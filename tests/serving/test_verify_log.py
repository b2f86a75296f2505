"""`verify --log` and `drift` on a server's log."""

import base64
import gzip
import json
import os
import signal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import skewless
from forks import served
from skewless.cli.main import main
from support import post

DAY, START, COUNT = 86_400, 1_735_689_600, 1000
NAME = "requests-20250101T000000000000Z-0123abcd.jsonl"
TRIPS = {
    "schema": {
        "trip": "int",
        "city": "optional string",
        "card": "string",
        "miles": "float",
        "fare": "optional float",
        "stops": "list of string",
        "tipped": "bool",
    },
    "keys": ["trip"],
    "splits": {"fractions": {"train": 0.7, "eval": 0.3}},
    "checks": [{"expr": "miles >= 0", "action": "reject"}, {"expr": "fare < 500"}],
    "features": {
        "city": ["vocabulary"],
        "city_rate": {"from": "city", "ops": ["target_encode"]},
        "card": [{"hash": 1000}],
        "miles": ["log1p", "z_score"],
        "fare": [{"fill_missing": 0}],
        "stops": ["vocabulary"],
        "tipped": [],
    },
    "label": "tipped",
}


def trips(seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "trip": n,
            "city": ["Seoul", "Busan", None][rng.integers(3)],
            "card": f"secret-{rng.integers(50)}",
            "miles": round(rng.uniform(1, 20), 2),
            "fare": round(rng.uniform(5, 50), 2),
            "stops": ["a", "b", "c"][: rng.integers(4)],
            "tipped": bool(rng.integers(2)),
        }
        for n in range(COUNT)
    ]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    output = skewless.run(TRIPS, data=trips(), output=folder / "out")
    output.export(None, folder / "1", format="onnx")
    return SimpleNamespace(output=output, export=folder / "1")


def sent_to_a_server(export, rows, log):
    with served(export, "--log", log) as server:
        for start in range(0, len(rows), 250):
            assert post(server.url, {"instances": rows[start : start + 250]})[0] == 200
        os.kill(server.pid, signal.SIGTERM)
        server.join()
    return log


def written(folder, rows):
    lines = (json.dumps(row | {"model_version": "1"}) + "\n" for row in rows)
    (folder / NAME).write_text("".join(lines))
    return folder


def failure(output, log):
    with pytest.raises(skewless.VerificationError) as raised:
        output.verify(log=log)
    return str(raised.value), raised.value.details["log"]


def test_kilometres_for_miles_in_a_tenth_of_the_requests(made, tmp_path, capsys):
    rows = trips()
    for row in rows[3::10]:
        row["miles"] *= 1.609344
    rows += [row | {"trip": COUNT + n} for n, row in enumerate(trips()[:25])]
    log = sent_to_a_server(made.export, rows, tmp_path)

    assert main(["verify", made.output.path, "--log", str(log), "--json"]) == 1
    error = json.loads(capsys.readouterr().out)["error"]
    assert error["kind"] == "verification"
    assert 'Feature "miles" differs in 100 of 1,000 requests (10' in error["message"]
    assert "about 1.609 times the record's value" in error["message"]
    assert "1,000 compared with their records, 25 found no record" in error["message"]
    assert list(error["log"]["features"]) == ["miles"]
    found, off = error["log"]["features"]["miles"], [r["miles"] * 0.609344 for r in trips()[3::10]]
    assert found["share"] == 0.1
    assert (found["median"], found["largest"]) == pytest.approx((np.median(off), max(off)), 1e-4)
    assert int(found["example"].split("trip is ")[1].split(",")[0]) % 10 == 3


def test_the_same_values_pass_packed_or_not(made, tmp_path):
    passed = made.output.verify(log=written(tmp_path, trips()))
    assert "1,000 compared with their records, 0 found no record" in passed[-1]
    assert passed[-1].endswith("no difference in 6 features")
    (tmp_path / f"{NAME}.gz").write_bytes(gzip.compress((tmp_path / NAME).read_bytes()))
    (tmp_path / NAME).unlink()
    assert made.output.verify(log=tmp_path) == passed


def test_each_feature_that_differs_is_named_but_no_hashed_value(made, tmp_path):
    rows = trips()
    for row in rows[:40]:
        row |= {"fare": None, "card": row["card"] + "x", "stops": [*row["stops"], "a"]}
    for row in (lowered := [row for row in rows if row["city"] == "Seoul"]):
        row["city"] = "seoul"
    message, found = failure(made.output, written(tmp_path, rows))
    features = found["features"]
    counts = {"city": len(lowered), "fare": 40, "card": 40, "stops": 40}
    assert {name: features[name]["differing"] for name in counts} == counts
    assert features["fare"]["missing"] == 40
    assert features["city_rate"]["compared"] == made.output.splits["eval"]
    assert "an unknown token" in features["city"]["example"]
    assert "miles" not in features and "secret" not in message


def test_lines_of_an_export_with_fewer_columns_compare_what_they_have(made, tmp_path):
    rows = [{"trip": row["trip"], "miles": row["miles"]} for row in trips()]
    rows[0] = {"trip": COUNT, "miles": -1}  # as the source's row, which has no record
    with pytest.warns(skewless.SkewlessWarning) as caught:
        passed = made.output.verify(log=written(tmp_path, rows))
    assert "999 compared" in passed[-1] and "1 feature" in passed[-1]
    warnings = " ".join(str(warning.message) for warning in caught)
    assert "miles >= 0" in warnings and "The log lacks columns" in warnings


def test_a_request_that_is_refused_differs_from_its_record(made, tmp_path):
    rows = [row | {"miles": -1} if row["trip"] < 7 else row for row in trips()]
    rows[0]["trip"] = COUNT
    message, found = failure(made.output, written(tmp_path, rows))
    assert "refuses 7 logged requests, but has a record for 6" in message
    assert (found["requests"]["compared"], found["features"]) == (COUNT - 7, {})


def test_an_outlier_in_the_records_hides_no_difference(tmp_path):
    job = {"schema": {"id": "int", "x": "float"}, "keys": ["id"]}
    job["features"] = {"x": ["min_max"], "band": {"from": "x", "ops": [{"bucketize": 4}]}}
    rows = [{"id": n, "x": n if n < 100 else 1e9} for n in range(101)]
    output = skewless.run(job, data=rows, output=tmp_path / "out")
    sent = [row | {"x": row["x"] * 2} if row["id"] < 100 else row for row in rows]
    features = failure(output, written(tmp_path, sent) / NAME)[1]["features"]
    assert (features["x"]["differing"], features["x"]["ratio"]) == (99, pytest.approx(2, 1e-4))
    assert [features[name]["in_feature_units"] for name in ("x", "band")] == [False, True]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"trip": None}, "Have callers send the keys"), ({"trip": -1}, "rows of the log's days")],
)
def test_a_log_that_proves_nothing_fails(made, tmp_path, change, cause):
    assert cause in failure(made.output, written(tmp_path, [r | change for r in trips()[:9]]))[0]


def test_a_damaged_line_is_named(made, tmp_path):
    path = written(tmp_path, trips()[:3]) / NAME
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(skewless.DataError, match=f"{NAME}:3: this is not a whole line"):
        made.output.verify(log=tmp_path)


def test_keys_must_identify_a_record(tmp_path):
    job = {"schema": {"who": "string", "x": "float"}, "features": {"x": []}}
    rows = [{"who": f"{n // 2}", "x": n} for n in range(20)]
    log = written(tmp_path, rows)
    with pytest.raises(skewless.JobError, match="this job has none"):
        skewless.run(job, data=rows, output=tmp_path / "a").verify(log=log / NAME)
    output = skewless.run(job | {"keys": ["who"]}, data=rows, output=tmp_path / "b")
    message, found = failure(output, log / NAME)
    assert found["requests"]["ambiguous"] == 20 and "Many records share their keys" in message


def test_an_applied_output_in_parquet_has_the_records_of_later_days(tmp_path):
    job = {
        "schema": {"id": "string", "at": "timestamp", "raw": "bytes", "words": "string"},
        "keys": ["id", "at"],
        "features": {
            "hour": {"from": "at", "ops": [{"date_part": "hour"}]},
            "raw": [{"hash": 100}],
            "words": [{"split": " "}, "vocabulary", "multi_hot"],
        },
        "output": {"format": "parquet"},
    }
    rows = [{"id": "é", "at": START + n, "raw": b"\xff", "words": "a b"} for n in range(12)]
    fitted = skewless.run(job, data=rows[:2], output=tmp_path / "fit")
    later = fitted.apply(rows[2:], tmp_path / "later")
    raw = {"b64": base64.b64encode(b"\xff").decode()}
    lines = [row | {"id": "e\u0301", "raw": raw} for row in rows]
    lines[5]["words"] = "a"
    found = failure(later, written(tmp_path, lines) / NAME)[1]
    assert (found["requests"]["compared"], found["requests"]["no_record"]) == (10, 2)
    assert {name: own["differing"] for name, own in found["features"].items()} == {"words": 1}


def test_a_caller_that_sends_too_few_events(tmp_path):
    rng = np.random.default_rng(1)
    rows = [
        {"id": n, "who": f"{n % 5}", "at": START + n * DAY // 5, "paid": int(rng.integers(1, 9))}
        for n in range(200)
    ]
    week = [{"within": "7d"}]
    job = {
        "schema": {"id": "int", "who": "string", "at": "timestamp", "paid": "float"},
        "keys": ["id"],
        "events": {"bought": {"key": "who", "time": "at"}},
        "features": {
            "paid": [],
            "visits": {"from": "bought.paid", "ops": [*week, {"reduce": "count"}]},
            "spent": {"from": "bought.paid", "ops": [*week, {"reduce": "sum"}]},
        },
    }
    output = skewless.run(job, data=rows, output=tmp_path / "out")
    output.export(None, tmp_path / "1", format="onnx")

    def request(row):
        """Every fourth has only the last three events, where a week has seven."""
        earlier = rows[row["id"] % 5 : row["id"] : 5]
        return row | {"bought": earlier[-3:] if row["id"] % 4 == 0 else earlier}

    log = sent_to_a_server(tmp_path / "1", list(map(request, rows[40:])), tmp_path / "log")
    message, found = failure(output, log)
    assert 'Events "bought": 40 of 160 requests (25' in message and "sent too few" in message
    assert "at most 3 events, none older than 3d, in a window of 7d" in message
    assert {name: own["share"] for name, own in found["features"].items()} == {
        "visits": 0.25,
        "spent": 0.25,
    }
    keyless = [request(row) | {"who": None} for row in rows[41::2]]  # as the log has it
    assert "80 compared" in output.verify(log=written(tmp_path, keyless) / NAME)[-1]
    assert not output.drift(written(tmp_path, list(map(request, rows[41::2]))) / NAME).drifted
    assert (
        "visits" in output.drift(written(tmp_path, list(map(request, rows[40::4]))) / NAME).drifted
    )


def test_drift_of_a_log_is_that_of_the_same_rows_in_a_file(made, tmp_path):
    rows = trips(1)
    assert not made.output.drift(written(tmp_path, rows)).drifted
    for row in rows:
        row |= {"miles": row["miles"] * 1.6, "city": row["city"] and row["city"].lower()}
    of_log = made.output.drift(written(tmp_path, rows))
    of_rows = made.output.drift(pd.DataFrame(rows).drop(columns="tipped"))
    assert {"miles", "city"} <= set(of_log.drifted)
    assert of_log.causes == of_rows.causes


def test_drift_holds_a_log_to_the_checks(made, tmp_path):
    rows = trips(1)
    rows[6]["fare"] = 900
    with pytest.raises(skewless.CheckFailed, match=f"{NAME}:7: fare is 900"):
        made.output.drift(written(tmp_path, rows))
    with pytest.warns(skewless.SkewlessWarning, match="lack columns"):
        drift = made.output.drift(written(tmp_path, [{"miles": row["miles"]} for row in rows]))
    assert [check.outcome for check in drift.checks] == ["passed", "skipped"]
    with pytest.raises(skewless.CheckFailed, match='"trip > 2": 3 of 1,000 rows'):
        made.output.drift(written(tmp_path, rows), checks=[{"expr": "trip > 2"}])
