"""Events in a request or in a named table, against brute force, in `transform`."""

import csv
import os
import random

import pandas as pd
import pyarrow as pa
import pytest

from history_cases import DAY, START, assert_features
from skewless import DataError, JobError, SkewlessWarning
from skewless.runtime.export import open_export
from skewless.runtime.history import held
from skewless.storage.locate import locate
from support import post, served_here

pytestmark = pytest.mark.without_beam
NOW = START + 9 * DAY
SUM, RISK = ["bought_amount_sum"], ["risk"]
FORMS = {
    "dicts": list,
    "lists": lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
    "frame": pd.DataFrame,
    "arrow": pa.Table.from_pylist,
    "frame of arrays": lambda rows: pa.Table.from_pylist(rows).to_pandas(),
}


def assert_rows(found, case, rows):
    for number, row in enumerate(rows):
        assert_features({n: own[number] for n, own in found.items()}, case.expected(row), row["id"])


def write_events(path, events):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, ["customer", "paid_at", "amount", "items", "shop"])
        writer.writeheader()
        writer.writerows(events)
    return path


def bought(amount, ago=60, **more):
    return {"paid_at": NOW - ago, "amount": amount, "items": None, "shop": None} | more


def sums(output, rows, **arguments):
    return output.transform(rows, SUM, **arguments)[SUM[0]].tolist()


@pytest.mark.parametrize("form", FORMS)
def test_rows_may_carry_every_event_of_every_key_in_any_order(history, form):
    case, output = history
    rows, shuffled = case.rows[:40], random.Random(0).sample(case.payments, len(case.payments))
    events = {"bought": shuffled, "seen": shuffled, "disputes": case.disputes}
    assert_rows(output.transform(FORMS[form]([row | events for row in rows])), case, rows)


def test_named_tables_give_the_same_however_the_rows_are_cut(history, monkeypatch):
    case, output = history
    folder = os.path.dirname(output.path)
    events = {
        "bought": pd.DataFrame(case.payments),
        "seen": f"{folder}/payments",
        "disputes": [f"{folder}/disputes/{number}.parquet" for number in range(3)],
    }
    monkeypatch.setattr(held, "JOINED_ITEMS", 2000)
    assert_rows(output.transform(case.rows, events=events), case, case.rows)
    assert len(output.transform([], events=events)["risk"]) == 0


def test_a_row_that_carries_its_events_needs_no_key_and_no_other_table(history):
    rows = [
        {"paid_at": NOW, "bought": [bought(1), bought(2, customer="a"), bought(4, customer=None)]},
        {"paid_at": NOW, "customer": None, "bought": [bought(1)]},
        {
            "paid_at": NOW,
            "customer": "é",
            "Bought": [bought(1, customer="e\u0301"), {" AMOUNT": "2", "paid_at": "2025-01-09"}],
        },
        {"paid_at": NOW, "customer": "a", "bought": []},
    ]
    assert sums(history[1], rows) == [3, 0, 3, 0]


@pytest.mark.parametrize(
    "row, message",
    [
        ({}, r'events "bought": they are not given; .*\[\] if it has no history, .*events=\{'),
        ({"bought": None}, 'events "bought": they are not given'),
        ({"bought": bought(1)}, 'events "bought": they are not a list'),
        ({"bought": [bought(1), 7]}, 'events "bought", event 1: it is not an object'),
        (
            {"bought": [bought(1), bought("x")]},
            'events "bought", event 1: column "amount": "x" is not a float',
        ),
        (
            {"bought": [{"amount": 1}]},
            'events "bought", event 0: column "paid_at": it is not optional',
        ),
        (
            {"bought": [{"paid_at": NOW, "amuont": 1}]},
            '.*event 0: column "amount": .*"amuont" is nearly',
        ),
    ],
)
def test_bad_events_name_their_place(history, row, message):
    with pytest.raises(DataError, match=f"^Row 1: {message}"):
        sums(history[1], [{"paid_at": NOW, "bought": [bought(1)]}, {"paid_at": NOW} | row])


def test_where_and_missing_times_are_as_in_a_run(run):
    times = [START + n * 60 for n in range(20)]
    output = run(
        {"k": [1] * 20, "at": times, "x": [1] * 20, "state": ["ok"] * 20, "n": [1] * 20},
        {
            "k": "int",
            "at": "optional timestamp",
            "x": "float",
            "state": "optional string",
            "n": "int",
        },
        {"sum": {"from": "past.x", "ops": [{"within": "1d"}, {"reduce": "sum"}]}},
        events={"past": {"key": "k", "time": "at", "where": ["state == ok", "n > 0"]}},
        limits={"events_bytes": 2000},
    )
    good = {"k": 1, "at": START, "x": 1, "state": "ok", "n": 1}
    others = [
        {"x": 2, "at": None},
        {"x": 4, "state": None},
        {"x": "?", "n": 0},
        {"x": 8, "n": None},
    ]
    events, row = [good, *(good | own for own in others)], {"k": 1, "at": START + 1}
    filtered = {"k": 1, "at": START, "x": 16, "state": "ok"}
    assert output.transform([row | {"past": [*events, filtered]}])["sum"].tolist() == [17]
    assert output.transform([row], events={"past": events})["sum"].tolist() == [1]
    assert output.transform([row], events={"past": pd.DataFrame([filtered])})["sum"].tolist() == [
        16
    ]
    with pytest.raises(DataError, match='event 0: column "state": the table\'s where reads it'):
        output.transform([row | {"past": [{"at": START, "x": 1}]}])
    with pytest.raises(DataError, match=r"over 2,000 bytes in memory.*limits.events_bytes"):
        output.transform([row], events={"past": [good] * 100})


def test_a_named_table_is_never_a_quiet_zero(history):
    output, table = history[1], {"bought": [bought(5, customer="a")]}
    row, tolerance = {"customer": "a", "paid_at": NOW}, output.manifest.events["bought"].tolerance
    assert sums(output, [row, row | {"customer": "b"}, row | {"customer": None}], events=table) == [
        5,
        0,
        0,
    ]
    assert sums(output, [{"paid_at": NOW}], events={"bought": []}) == [0]
    assert sums(output, [row | {"paid_at": NOW - 60 + tolerance}], events=table) == [0]
    late = row | {"paid_at": NOW - 59 + tolerance}
    assert sums(output, [late], events=table, tolerance={"bought": tolerance + 1}) == [0]
    for bad, message in [
        (late, r'its window ends at .* tolerance=\{"bought": "\d+[hd]"\}'),
        ({"paid_at": NOW}, 'column "customer": it picks the row\'s events .* as null'),
        (row | {"bought": []}, 'events "bought": the row carries them, and `events` names'),
    ]:
        with pytest.raises(DataError, match=f"^Row 1: {message}"):
            sums(output, [row, bad], events=table)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"events": "a.csv"}, "`events` is of type str"),
        ({"events": {"bougth": []}}, 'Did you mean "bought"'),
        ({"events": {"bought": None}}, '`events` has "None" for "bought"'),
        ({"events": {"bought": ""}}, '`events` has "" for "bought"'),
        ({"tolerance": "3d"}, "`tolerance` is of type str"),
        ({"tolerance": {"bought": "3w"}}, '`tolerance` for "bought": "3w" has the unknown unit'),
    ],
)
def test_bad_arguments(history, arguments, message):
    with pytest.raises(JobError, match=message):
        sums(history[1], [{"paid_at": NOW, "bought": []}], **arguments)


def test_a_file_is_read_again_once_it_changes_and_its_bad_events_count(history, tmp_path):
    output, rows, path = history[1], [{"customer": "a", "paid_at": NOW}], tmp_path / "events.csv"

    def total(*amounts):
        write_events(path, [bought(amount, customer="a") for amount in amounts])
        os.utime(path, (START, START))  # as `cp -p` may leave it
        return sums(output, rows, events={"bought": path})

    assert [total(1), total(2)] == [[1], [2]]
    first, second = (output._named.tables({"bought": path}).by_name["bought"] for _ in range(2))
    assert first.moments is second.moments
    with pytest.warns(
        SkewlessWarning, match=r'1 of 2,001 were rejected.*events.csv:2: column "amount"'
    ):
        assert total("x", *[1] * 2000) == [2000]
    with pytest.raises(DataError, match='Events "bought": 1 of 2 rows were rejected'):
        total("x", 1)
    with pytest.raises(DataError, match='Events "bought": there are none'):
        total()


def test_events_are_spelled_as_their_own_table_was(run, tmp_path):
    (path := tmp_path / "past.csv").write_text(f"k;at;x\n1;{START}000;1,5\n1;{NOW}000;2,25\n")
    output = run(
        {"k": [1, 1], "at": [START, NOW]},
        {"k": "int", "at": "timestamp"},
        {"sum": {"from": "past.x", "ops": [{"within": "1d"}, {"reduce": "sum"}]}},
        events={"past": {"path": str(path), "schema": {"x": "float"}, "key": "k", "time": "at"}},
    )
    row, event = {"k": 1, "at": NOW + 1}, {"k": 1, "at": NOW * 1000, "x": "2,25"}
    assert output.transform([row | {"past": [event]}])["sum"].tolist() == [2.25]
    for table in (path, [event]):
        assert output.transform([row], events={"past": table})["sum"].tolist() == [2.25]
    output.export(None, tmp_path / "export")
    typed = {"at": [NOW + 1], "past_at": [[NOW]], "past_x": [[2.25]]}
    with served_here(open_export(locate(tmp_path / "export"))) as url:
        answer = post(url, {"signature_name": "serving_default", "inputs": typed})
    assert answer == (200, {"outputs": [2.25], "model_version": "1"})
