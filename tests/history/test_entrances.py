"""Events through both kinds of export, the commands, a server and Beam, against brute force."""

import contextlib
import json
import os
import shutil
import time
import urllib.request
from types import SimpleNamespace

import apache_beam as beam
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

import skewless
from forks import forked
from history_cases import DAY, FEATURES, START, Case, assert_features, records_by_id
from skewless.cli.main import main
from skewless.runtime.export import open_export
from skewless.runtime.history import held
from skewless.storage.locate import locate
from support import post, served_here

NAMES = ["bought_amount_sum", "bought_items_last", "shops", "frauds", "risk"]
KINDS = ["savedmodel", "onnx"]
pytestmark = pytest.mark.without_beam


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    case, folder = Case.seeded(1, 200), tmp_path_factory.mktemp("entrances")
    job = case.job(folder, {name: FEATURES[name] for name in NAMES})
    for table in job["events"].values():
        table["tolerance"] = "3d"
    output = skewless.run(job)
    for kind in KINDS:
        output.export(None, folder / kind, format=kind)
    paths = dict.fromkeys(["bought", "seen"], folder / "payments") | {
        "disputes": folder / "disputes"
    }
    exports = {kind: skewless.load_export(folder / kind) for kind in KINDS}
    return SimpleNamespace(case=case, folder=folder, output=output, paths=paths, exports=exports)


def flags(paths):
    return [f"--events={name}={path}" for name, path in paths.items()]


def assert_rows(found, case, rows):
    if isinstance(found, dict):
        found = [{name: found[name][n] for name in NAMES} for n in range(len(found["risk"]))]
    for own, row in zip(found, rows, strict=True):
        expected = case.expected(row)
        assert_features(own, {name: expected[name] for name in NAMES}, row["id"])


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_takes_events_in_rows_or_in_tables(made, kind, monkeypatch):
    case, export, rows = made.case, made.exports[kind], made.case.rows
    requests = list(map(case.request, rows))
    monkeypatch.setattr(held, "JOINED_ITEMS", 3000)
    assert_rows(export.predict(requests), case, rows)
    assert_rows(export.predict(pa.Table.from_pylist(requests)), case, rows)
    assert_rows(export.predict(pd.DataFrame(rows), events=made.paths), case, rows)
    mixed = [row | {"seen": case.payments} for row in rows[:9]]
    named = {"bought": pa.Table.from_pylist(case.payments), "disputes": case.disputes}
    assert_rows(export.predict(mixed, events=named), case, rows[:9])
    assert export.columns["seen"] == "list of {paid_at: timestamp, fraud: bool}"
    assert list(export.columns) == ["paid_at", "bought", "seen", "disputes"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_takes_events_as_objects_or_as_padded_lists(made, kind):
    case, rows = made.case, made.case.rows[:12]
    requests, padded = list(map(case.request, rows)), [{"paid_at": r["paid_at"]} for r in rows]
    for name, spec in made.output.manifest.events.items():
        for column, own in spec.inputs.items():
            blank = "" if own.is_text else float("nan")
            for row, request in zip(padded, requests, strict=True):
                cells = [event[column] for event in request[name]]
                cells += [None] * (100 - len(cells))
                row[f"{name}_{column}"] = [
                    blank if cell is None else cell if own.is_text else float(cell)
                    for cell in cells
                ]

    def answer(body):
        status, found = post(url, body)
        assert status == 200, found
        return found["predictions" if "instances" in body else "outputs"]

    with served_here(open_export(locate(made.folder / kind))) as url:
        for given, signature in ((requests, ""), (padded, ""), (padded, "serving_default")):
            columns = {name: [row[name] for row in given] for name in given[0]}
            for body in ({"instances": given}, {"inputs": columns}):
                assert_rows(answer(body | {"signature_name": signature}), case, rows)
        for row, message in [
            (rows[0], "or name a table with"),
            (padded[0] | {"bought_amount": [1]}, '"bought_amount" needs a list as long as'),
            (
                requests[0] | {"seen": [{"paid_at": 1e99}]},
                'events "seen", event 0: column "paid_at"',
            ),
        ]:
            status, refusal = post(url, {"instances": [requests[0], row]})
            assert status == 400 and refusal["error"].startswith("Row 1: ")
            assert message in refusal["error"]


@pytest.mark.parametrize("kind", KINDS)
def test_predict_marks_the_rows_that_a_table_is_too_old_for(made, kind, tmp_path):
    case, export = made.case, made.exports[kind]
    rows = [*case.rows, case.rows[1] | {"customer": "hot", "paid_at": START + 37 * DAY}]
    pd.DataFrame(rows).to_csv(file := tmp_path / "rows.csv", index=False)
    with pytest.warns(skewless.SkewlessWarning, match="1 row got no prediction"):
        export.predict_files(file, tmp_path / "a", events=made.paths)
    *found, last = pq.read_table(tmp_path / "a").to_pylist()
    assert_rows(found, case, rows[:-1])
    assert last["risk"] is None and f"rows.csv:{len(rows) + 1}: its window ends" in last["error"]
    longer = [f"--tolerance={name}=9d" for name in made.paths]
    command = ["predict", export.path, str(file), f"--output={tmp_path}/b", *flags(made.paths)]
    assert main([*command, *longer]) == 0
    assert_rows(pq.read_table(tmp_path / "b").to_pylist(), case, rows)


def test_predict_never_takes_a_cold_start_for_an_empty_history(made, tmp_path, capsys):
    (rows := pd.DataFrame(made.case.rows)).to_csv(tmp_path / "rows.csv", index=False)
    rows.drop(columns="customer").to_csv(tmp_path / "keyless.csv", index=False)
    rows.drop(columns="customer").to_json(tmp_path / "keyless.jsonl", orient="records", lines=True)
    rows[rows.paid_at > START + 20 * DAY].to_csv(tmp_path / "late.csv", index=False)

    def predict(file, *more, **paths):
        start = ["predict", f"{made.folder}/onnx", f"{tmp_path}/{file}", f"--output={tmp_path}/p"]
        status = main([*start, "--overwrite", *flags(paths), *more])
        return status, "".join(capsys.readouterr())

    none = dict.fromkeys(made.paths, "none")
    for (status, printed), wanted, message in [
        (predict("rows.csv"), 2, "--events bought=PATH"),
        (predict("rows.csv", "--events=bought"), 2, "write NAME=PATH"),
        (predict("rows.csv", "--events=seen=a.csv", **none), 2, 'a path for "seen", and none'),
        (predict("keyless.csv", **made.paths), 1, 'there is no column "customer"'),
        (predict("keyless.jsonl", **made.paths), 1, '"customer" has no value in any row'),
        (predict("rows.csv", **none | {"bought": tmp_path / "late.csv"}), 0, "is cut short"),
        (predict("keyless.csv", **none), 0, ""),
    ]:
        assert status == wanted and message in printed, printed
    assert set(pq.read_table(tmp_path / "p")["bought_amount_sum"].to_pylist()) == {0}


def test_apply_and_drift_take_tables_and_a_tolerance(made, tmp_path, capsys):
    rows = [*made.case.rows, made.case.rows[1] | {"id": -1, "paid_at": START + 37 * DAY}]
    pd.DataFrame(rows).to_csv(file := tmp_path / "rows.csv", index=False)
    parts = [f"--events=disputes={made.paths['disputes']}/{n}.parquet" for n in range(3)]
    given = [made.output.path, str(file), *flags(made.paths)[:2], *parts]
    assert main(["drift", *given]) == 1
    assert "allow that with --tolerance " in capsys.readouterr().err
    longer = [f"--tolerance={name}=9d" for name in made.paths]
    assert main(["apply", *given, *longer, f"--output={tmp_path}/new"]) == 0
    records = records_by_id(skewless.load(tmp_path / "new"))
    assert_rows([records[row["id"]] for row in rows], made.case, rows)


@pytest.mark.parametrize("room", [0, 4 << 20])
def test_beams_apply_takes_both_forms_and_rejects_a_row_with_a_bad_event(made, room, monkeypatch):
    monkeypatch.setattr("skewless.pipelines.embedded.apply.MOST_CARRIED_BYTES", room)
    case, rows = made.case, made.case.rows[:30]
    given = [row | {"disputes": case.events_of(row)["disputes"]} for row in rows]
    bad = given[0] | {"disputes": [{"filed_at": START, "upheld": "perhaps"}]}
    reason = 'events "disputes", event 0: column "upheld": "perhaps" is not a bool; give a bool'
    step = skewless.beam.Apply(made.output, events={n: made.paths[n] for n in ("bought", "seen")})
    with beam.Pipeline("FnApiRunner") as pipeline:
        found = pipeline | beam.Create([bad, *given]) | step
        assert_that(found, lambda all: assert_rows(sorted(all, key=lambda r: r["id"]), case, rows))
        rejects = equal_to([{"row": bad, "column": "disputes", "reason": reason}])
        assert_that(found.rejects, rejects, "rejects")


@contextlib.contextmanager
def server(export, *arguments):
    often = "from skewless.cli import following; following._SECONDS_ON_DISK = 0.05"
    with forked("serve", export, *arguments, "--port=0", cwd=export, before=often) as process:
        while not (ready := process.printed()[0]).endswith("\n"):
            assert process.is_alive(), process.printed()
            time.sleep(0.05)
        yield process, ready.split()[-1]


def test_a_server_follows_its_table_and_keeps_the_last_good_one(made, tmp_path):
    (folder := tmp_path / "bought").mkdir()
    row, header = {"customer": "a", "paid_at": START + DAY}, "customer,paid_at,amount,items,shop\n"
    first = header + f"a,{START},1,1,x\na,{START + 60},2,1,x\n"
    (file := folder / "1.csv").write_text(first)
    paths = {"bought": folder, "seen": "none", "disputes": "none"}

    def total(*rows):
        status, answer = post(url, {"instances": list(rows or [row])})
        return (
            answer["predictions"][0]["bought_amount_sum"]
            if status == 200
            else (status, answer["error"])
        )

    def status(until=lambda _: True):
        for _ in range(1200):
            with urllib.request.urlopen(url.removesuffix(":predict")) as answer:
                if until(table := json.load(answer)["events"]["bought"]):
                    return table
            time.sleep(0.05)
        raise AssertionError(table)

    limits = ["--tolerance=bought=2d", "--max-values=100000"]
    with server(made.folder / "onnx", *flags(paths), *limits) as (process, url):
        about = {
            "last_event": "2025-01-01T00:01:00Z",
            "events": 2,
            "tolerance": "2d",
            "error": None,
        }
        assert about.items() < status().items() and total() == 3
        assert "--tolerance bought=6d" in total(row | {"paid_at": START + 3 * DAY})[1]
        for text, problem in [
            (first + f"a,{START + 90},4,1,", "it ends within a line"),
            (header, "there are none"),
            (header + f"a,{START},1,1,x\n", "fewer events, and ends earlier"),
            ("customer,paid\n1,2\n", "there is no column"),
        ]:
            file.write_text(text)
            status(lambda table, problem=problem: problem in (table["error"] or ""))
            assert total() == 3
        shutil.rmtree(folder)
        status(lambda table: "no such file" in table["error"])
        folder.mkdir()
        file.write_text(first.replace(",2,", ",8,"))
        status(lambda table: not table["error"])
        assert total() == 9
        (tmp_path / "2.csv").write_text(header + f"b,{START},1,1,x\n" * 3000)
        os.rename(tmp_path / "2.csv", folder / "2.csv")
        status(lambda table: table["events"] == 3002)
        hot = row | {"customer": "b"}
        assert total(hot)[0] == total(*[hot] * 7)[0] == 413
        assert "Row 0: its events" in total(hot)[1] and "rows' windows" in total(*[hot] * 7)[1]
        assert "stays in service" in process.printed()[1]
