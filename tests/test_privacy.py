"""Searches the bytes of outputs, reports and exports for what the manual says they lack."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from skewless.storage.locate import locate
from support import rejects, snapshot, write_csv

pytestmark = pytest.mark.without_beam
ROWS = 600
REPORTS = ("report.html", "statistics.json")


def holders(folder, text):
    """The files that have this text, Parquet's compressed pages included."""
    files = snapshot(folder)
    for name in (name for name in files if name.endswith(".parquet")):
        files[name] += str(pq.read_table(Path(folder, name)).to_pylist()).encode()
    return {name for name, data in files.items() if text.encode().lower() in data.lower()}


def staff():
    """Each column's values can be told from any other bytes."""
    n = np.arange(ROWS)
    return {
        "email": [f"MAIL{i % 20}@example" for i in n],
        "phone": (77_700_000_000 + n % 20).tolist(),
        "note": [f"NOTED{i % 20} often" for i in n],
        "ssn": [f"SSN-{i}" for i in n],
        "case": [f"CASE-{i % 50}" for i in n],
        "number": (55_500_000_000 + n).tolist(),
        "family": [f"FAMILY-{i % 60}" for i in n],
        "emp": [f"EMP-{i % 40}" for i in n],
        "town": [f"HAMLET-{i // 4}" if i < 40 else "CAPITAL" for i in n],
        "tags": ['["ECHO", "ECHO", "ECHO", "ECHO", "ECHO"]' if i < 4 else '["USUAL"]' for i in n],
        "name": [f"NAME-{i}" for i in n],
        "age": (20 + n % 40).tolist(),
        "salary": (50_000 + 13 * n).tolist(),
        "illness": ["RAREPOX" if i < 3 else "COLD" for i in n],
    }


def staff_job(folder, data):
    hr = {"emp": [f"EMP-{n}" for n in range(41)], "grade": [*range(40), "GRADE-X"]}
    hr["home"] = [f"HOME-{n}" for n in range(41)]
    lookup = {"key": "emp", "schema": {"grade": "int", "home": "string"}, "max_rejects": 0.1}
    ints = dict.fromkeys(("phone", "number", "age", "salary"), "int")
    schema = {name: "string" for name in staff() if name != "ssn"} | ints
    return {
        "source": {"path": data},
        "schema": schema | {"tags": "list of string", "name": "optional string"},
        "lookups": {"hr": {"path": write_csv(folder / "hr.csv", hr), **lookup}},
        "splits": {"fractions": {"train": 0.9, "eval": 0.1}, "by": "family"},
        "keys": ["case", "number"],
        "features": {
            "email": ["lower", {"hash": 1000}],
            "phone": [{"hash": 1000}],
            "words": {"from": "note", "ops": ["tokenize", {"hash": 50}]},
            "band": {"from": "age", "ops": [{"bucketize": 3}]},
            "pair": {"from": ["email", "band"], "ops": [{"cross": 100}]},
            "mail_rate": {"from": "email", "ops": [{"hash": 999}, {"target_encode": "salary"}]},
            "age": ["z_score"],
            "next": {"expr": "number + 1"},
            "emp_rate": {"from": "emp", "ops": [{"target_encode": "salary"}]},
            "grade": {"from": "hr.grade", "ops": ["z_score"]},
            "town": ["vocabulary"],
            "tags": ["vocabulary"],
            "name": [{"impute": "most_frequent"}, "vocabulary"],
            "illness": ["vocabulary"],
        },
        "label": "illness",
        "output": {"path": str(folder / "out")},
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """With a bad row of each kind."""
    columns = staff()
    columns["age"][10], columns["phone"][200] = "n/k", "77700000000x"
    path = write_csv(tmp_path_factory.mktemp("staff") / "staff.csv", columns)
    with open(path, "a") as file:
        file.write("MAIL1@example,77700000001,SSN-cut short\n")
    return path


@pytest.fixture(scope="module")
def output(data):
    return skewless.run(staff_job(Path(data).parent, data))


HASHED = ("MAIL1", "77700000", "NOTED")
UNSHOWN = ("CASE-", "5550000", "FAMILY-", "EMP-", "HAMLET", "ECHO", "NAME-", "RAREPOX", "GRADE-X")


def test_an_output_holds_no_hashed_value_and_no_cell_outside_the_schema(output, data, tmp_path):
    applied = output.apply(data, tmp_path / "applied")
    for folder in (output.path, applied.path):
        assert {text for text in (*HASHED, "SSN-", "HOME-") if holders(folder, text)} == set()
        assert "sample.parquet" in holders(folder, "NAME-")
    assert applied.verify()


def test_a_reject_has_its_place_and_the_schemas_other_cells(output):
    age, phone, cut = rejects(output)
    cells = {name: str(own[10]) for name, own in staff().items()} | {"age": "n/k"}
    unshown = ("email", "phone", "note", "ssn")
    assert json.loads(age["raw"]) == {n: cell for n, cell in cells.items() if n not in unshown}
    assert (phone["line"], phone["reason"]) == (202, "a hashed value is not an int")
    assert (cut["line"], cut["raw"]) == (ROWS + 2, None)


def test_reports_show_no_key_and_no_rare_text(output, data, tmp_path):
    applied = output.apply(data, tmp_path / "applied")
    output.drift(data, report=tmp_path / "applied/drift.html")
    for folder, reports in ((output.path, REPORTS), (applied.path, (*REPORTS, "drift.html"))):
        for text in ("CAPITAL", "USUAL", "COLD"):
            assert holders(folder, text) >= set(reports)
        assert {text for text in UNSHOWN if holders(folder, text) & set(reports)} == set()


def test_an_export_holds_only_what_its_model_reads(output, tmp_path):
    inputs = {name: output.keras_inputs()[name] for name in ("age", "email", "town")}
    total = sum(keras.ops.cast(x, "float32") for x in inputs.values())
    output.export(keras.Model(inputs, total[:, None]), tmp_path / "export")
    assert output.verify(tmp_path / "export") and holders(tmp_path / "export", "HAMLET")
    absent = {*HASHED, *UNSHOWN, "USUAL", "COLD", "staff.csv"} - {"HAMLET"}
    assert {text for text in absent if holders(tmp_path / "export", text)} == set()


def test_drift_still_sees_a_hashed_column_change(output):
    assert output.drift(staff()).drifted == []
    assert output.drift(staff() | {"email": ["MAIL1@example"] * ROWS}).drifted == ["email", "pair"]


def test_verify_checks_hashed_features_on_made_up_values(output, tmp_path):
    assert 'made-up values in the hashed "email", "note", "phone"' in output.verify()[2]
    copy = shutil.copytree(output.path, tmp_path / "copy")
    sample = pq.read_table(copy / "sample.parquet")
    stored = [tf.train.Example.FromString(own) for own in sample["$made_up"].to_pylist()]
    ids = [own.features.feature["phone"].int64_list.value[0] for own in stored]
    expected = tf.strings.to_hash_bucket_fast(sample["phone"].to_pylist(), 1000)
    assert ids == expected.numpy().tolist() and len(set(ids)) > 100

    manifest = json.loads((copy / "manifest.json").read_text())
    position = sample.column_names.index("$value:phone")
    changed = sample.set_column(position, "$value:phone", sample["$value:number"])
    pq.write_table(changed, copy / "sample.parquet")
    manifest["files"]["sample.parquet"] = locate(copy / "sample.parquet").checksum()
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(skewless.VerificationError, match='Feature "phone": the saved graph gives'):
        skewless.load(copy).verify()


def hashing_function(inputs):
    import tensorflow_transform as tft

    words = tf.strings.split(tf.strings.lower(tf.reshape(inputs["email"], [-1])), "@")
    return {
        "words": tf.strings.to_hash_bucket_fast(words, 50).to_sparse(),
        "town": tft.hash_strings(inputs["town"], 50),
        "town_id": tft.compute_and_apply_vocabulary(inputs["town"]),
    }


def test_a_column_that_a_function_only_hashes_is_left_out_too(run):
    schema, parquet = {"email": "string", "town": "string"}, {"format": "parquet"}
    output = run(staff(), schema, None, parquet, preprocessing_fn=hashing_function)
    assert output.manifest.hashed == ("email",) and output.verify()
    assert not holders(output.path, "MAIL1") and "sample.parquet" in holders(output.path, "HAMLET")


def parsing_function(inputs):
    numbers = tf.strings.to_number(inputs["code"], tf.int64)
    return {"code": tf.strings.to_hash_bucket_fast(tf.strings.as_string(numbers), 50)}


def test_made_up_values_are_numbers_where_the_real_ones_are(run):
    data = {"code": [f"0777000{n}" for n in range(20)]}
    output = run(data, {"code": "string"}, None, preprocessing_fn=parsing_function)
    assert output.verify()[2].startswith("20 raw rows") and not holders(output.path, "777000")


def test_a_guessed_encoding_shows_no_word(tmp_path):
    (tmp_path / "a.csv").write_bytes(("n,name\n" + "1,Владимир\n" * 50).encode("cp1251"))
    job = {"source": {"path": str(tmp_path / "a.csv")}, "schema": {"n": "int"}}
    output = skewless.run(job | {"features": {"n": []}}, output=tmp_path / "out")
    assert "cp1251" in output.manifest.warnings[0] and not holders(output.path, "Влад")


@pytest.fixture(scope="module")
def with_events(tmp_path_factory):
    """Hashed columns are reached as a row's, as an event's and as a key. One event is rejected."""
    folder, n = tmp_path_factory.mktemp("events"), np.arange(200)
    rows = {
        "at": (1_700_000_000 + n // 8 * 60).tolist(),  # with ties
        "card": [f"CARD-{i % 4}" for i in n],
        "device": [f"GADGET-{i * i % 7}" for i in n],
        "phone": (77_700_000_000 + n % 3).tolist(),
        "town": [f"HAMLET-{i}" for i in n],
        "user": [f"USER-{i % 2}" for i in n],
        "account": (55_500_000_000 + n).tolist(),
        "amount": (n % 11).tolist(),
    }
    calls = {"card_id": rows["card"], "at": ["soon", *rows["at"][1:]], "line": ["TRUNK-1"] * 200}
    table = {"path": write_csv(folder / "calls.csv", calls), "schema": {"line": "string"}}
    table |= {"key": "card_id", "from": "card", "time": "at", "max_rejects": 0.1}

    def within(column, *ops):
        return {"from": column, "ops": [{"within": "5m"}, *ops]}

    ints = dict.fromkeys(("phone", "account", "amount"), "int")
    job = {
        "source": {"path": write_csv(folder / "rows.csv", rows)},
        "schema": dict.fromkeys(rows, "string") | ints | {"at": "timestamp"},
        "keys": ["account"],
        "events": {"past": {"key": "user", "time": "at", "where": "card != x"}, "calls": table},
        "features": {
            "card": [{"hash": 99}],
            "phone": [{"hash": 99}],
            "devices": within("past.device", {"hash": 99}, {"pad": 3}),
            "phones": within("past.phone", {"reduce": "distinct"}),
            "amounts": within("past.amount", {"pad": 9}),
            "town": within("past.town", {"reduce": "last"}, "vocabulary"),
            "last_account": within("past.account", {"reduce": "last"}, {"fill_missing": 0}),
            "lines": within("calls.line", {"hash": 99}),
            "calls": within("calls.card_id", {"reduce": "count"}),
        },
    }
    output = skewless.run(job, output=folder / "out")
    events = {"past": job["source"]["path"], "calls": table["path"]}
    applied = output.apply(job["source"]["path"], folder / "applied", events=events)
    output.export(None, folder / "export")
    return output, applied, folder


def test_no_file_holds_a_hashed_value_of_events(with_events):
    output, applied, folder = with_events
    assert [json.loads(reject["raw"]) for reject in rejects(output)] == [{"at": "soon"}]
    for name in ("out", "applied", "export"):
        for text in ("CARD-", "GADGET-", "7770000000", "TRUNK-"):
            assert not holders(folder / name, text), (name, text)
        for text in ("HAMLET-", "USER-", "5550000"):
            assert holders(folder / name, text).isdisjoint(REPORTS), (name, text)
    assert holders(folder / "out", "USER-") == {"sample.parquet"}
    passed = output.verify(folder / "export")
    assert "made-up values" in passed[2]
    assert sum("shuffled, and with future events" in line for line in passed) == 4
    assert "made-up values" in applied.verify()[2]


def test_made_up_events_keep_what_other_features_depend_on(with_events):
    output = with_events[0]
    sample = pq.read_table(Path(output.path, "sample.parquet")).to_pylist()
    records = output.to_arrow().to_pylist()
    for row in sample:
        assert len(set(row["$value:past.phone"])) == records[row["$record"]]["phones"]
        made_up = tf.train.Example.FromString(row["$made_up"]).features.feature
        assert set(made_up) == {"card", "phone", "devices", "phones", "lines", "calls"}
