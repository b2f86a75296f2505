"""What an output with events tells its user, and what it keeps to itself."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from history_cases import DAY, START, window
from skewless.cli.printing import print_counts
from skewless.reports.history import history_warnings
from support import write_csv

SCHEMA = {"at": "timestamp", "customer": "string", "amount": "float", "shop": "string"}
OWN = {"key": "customer", "time": "at"}


def within(column, span, *ops):
    return {"from": column, "ops": [{"within": span}, *ops]}


COUNT = {"n": within("bought.amount", "7d", {"reduce": "count"})}


def payments(first_day, last_day):
    """Some days of one steady stream."""
    rng, rows = np.random.default_rng(0), 12_000
    columns = {
        "at": np.sort(START + rng.integers(0, 40 * DAY, rows)),
        "customer": np.char.add("c", rng.integers(0, 400, rows).astype(str)),
        "amount": rng.lognormal(3, 1, rows),
        "shop": np.char.add("s", rng.integers(0, 9, rows).astype(str)),
    }
    days = (columns["at"] - START) // DAY
    return pa.table(columns).filter((days >= first_day) & (days < last_day))


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    features = COUNT | {
        "amount": within("bought.amount", "7d", {"reduce": "sum"}, "log1p"),
        "shop": within("bought.shop", "1d", {"reduce": "last"}, "vocabulary"),
    }
    job = {"schema": SCHEMA, "events": {"bought": OWN}, "features": features}
    job["splits"] = {"time": {"column": "at", "from": {"eval": START + 20 * DAY}}}
    return skewless.run(job, output=tmp_path_factory.mktemp("steady") / "out", data=payments(0, 30))


def test_clean_history_raises_no_alarm_though_train_starts_with_none(steady):
    assert steady.manifest.warnings == ()
    drift = steady.drift(data=payments(30, 40), events={"bought": payments(0, 40)})
    assert {"bought", "n", "amount (feature)", "shop (feature)"} <= drift.columns.keys()
    assert drift.drifted == []


def test_drift_sees_a_table_that_lacks_keys_or_has_other_values(steady):
    events, rows = payments(0, 40).to_pandas(), payments(30, 40)
    partial = events[events["customer"].str.len() == 4]
    drift = steady.drift(data=rows, events={"bought": partial})
    assert "bought" in drift.drifted
    assert drift.subjects["bought"].title == 'The history from "bought"'
    in_cents = {"bought": events.assign(amount=events["amount"] * 100)}
    assert steady.drift(data=rows, events=in_cents).drifted == ["amount (feature)"]
    ignored = {"ignore": ["bought", "n", "amount", "shop"]}
    assert not steady.drift(data=rows, events={"bought": partial}, thresholds=ignored).drifted


def test_each_view_has_the_share_of_rows_with_no_history(history, capsys):
    case, output = history
    rows = [row for row in case.rows if row["paid_at"] < START + 24 * DAY]
    events = ((case.events_of(row)["bought"], row["paid_at"]) for row in rows)
    without = sum(not window(own, "paid_at", now, 7 * DAY, ()) for own, now in events)
    print_counts(output.manifest)
    printed, report = capsys.readouterr().out, Path(output.path, "report.html").read_text()
    for view in (printed, report, output._repr_html_()):
        assert f"{without / len(rows):.1%}" in view
    void = sum(event["state"] == "void" for event in case.disputes)
    assert f'"disputes", 100 read: {100 - void} used, 0 rejected, {void} filtered out' in printed
    assert "No feature is made from" not in report
    assert output.manifest.features["risk"].value_columns == ("disputes.upheld",)


@pytest.mark.parametrize(
    ("by", "tables", "is_warned"),
    [
        (None, ["bought"], True),
        ("customer", ["bought", "seen"], False),
        (["customer", "terminal"], ["seen"], False),
        (["customer", "terminal"], ["bought"], True),
        ("terminal", ["disputes"], True),
    ],
)
def test_a_random_split_is_warned_of_unless_it_keeps_keys_together(history, by, tables, is_warned):
    manifest = history[1].manifest
    assert not list(history_warnings(manifest))
    splits = {"fractions": {"train": 0.8, "eval": 0.2}, "by": by}
    events = {name: manifest.events[name] for name in tables}
    changed = replace(manifest, job={"splits": splits}, events=events)
    assert ["splits.time" in text for text in history_warnings(changed)] == [True] * is_warned


@pytest.mark.parametrize("matching", [0, 1])
def test_a_table_that_matches_no_row_stops_and_nearly_none_warns(run, tmp_path, matching):
    rows = payments(0, 2).to_pydict()
    keys = [*rows["customer"][-1:] * matching, *(name.upper() for name in rows["customer"])]
    path = write_csv(tmp_path / "e.csv", {"customer": keys, "at": [START] * len(keys)})
    features = {"n": within("bought.seconds_ago", "7d", {"reduce": "count"})}
    events, causes = {"bought": OWN | {"path": path}}, "keys .* times .* delay"
    if matching:
        warnings = run(rows, SCHEMA, features, events=events).manifest.warnings
        assert any(re.search(f"only . of the .*{causes}", text) for text in warnings)
    else:
        with pytest.raises(skewless.DataError, match=f"none of the .*{causes}"):
            run(rows, SCHEMA, features, events=events)


def test_apply_stops_at_a_table_of_other_keys(steady, tmp_path):
    events = payments(0, 40).to_pandas()
    events["customer"] = events["customer"].str.upper()
    with pytest.raises(skewless.DataError, match=r"none of the .*events=\{\"bought\": \[\]\}"):
        steady.apply(data=payments(30, 40), output=tmp_path / "out", events={"bought": events})


def test_the_time_of_a_row_is_no_leak_and_may_be_constant(run, tmp_path):
    pq.write_table(payments(0, 9), tmp_path / "events.parquet")
    rows = {"customer": [f"c{n}" for n in range(200)], "at": [START + 9 * DAY] * 200}
    rows["left_at"] = [START + n * DAY for n in range(200)]
    schema = {"customer": "string", "at": "timestamp", "left_at": "timestamp"}
    table = OWN | {"path": str(tmp_path / "events.parquet"), "schema": {"amount": "float"}}
    output = run(rows, schema, COUNT | {"left_at": []}, events={"bought": table}, label="left_at")
    assert output.manifest.warnings == ()
