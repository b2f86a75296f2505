"""A run's window values, against brute force. tests/runners has them on three Dask workers."""

import gc
import itertools
import json
import math
import warnings
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import skewless
from history_cases import (
    DAY,
    EVAL_FROM,
    FEATURES,
    START,
    Case,
    assert_records,
    records_by_id,
    window,
)
from skewless import DataError, JobError, SkewlessWarning
from skewless.cli.main import main
from skewless.pipelines.jobs import load_job
from skewless.pipelines.stages.history import handing, windows
from skewless.pipelines.stages.history.handing import Handed
from skewless.pipelines.stages.sorting import regroup
from skewless.pipelines.stages.sorting.runs import Runs
from skewless.pipelines.stages.stage import Chain
from skewless.runtime.history import grouped
from skewless.schemas.manifest import RowCounts
from skewless.storage.disk import LocalPath
from skewless.storage.workspace import Workspace
from skewless.transforms.evaluation import Evaluation
from skewless.transforms.fitted import FittedSteps
from support import scalars, stored, write_csv

SCHEMA = {"user": "string", "t": "timestamp", "x": "float"}
OWN = {"past": {"key": "user", "time": "t"}}


def feature(column, *ops):
    return {"from": f"past.{column}", "ops": list(ops)}


COUNT = {"n": feature("x", {"within": "1d"}, {"reduce": "count"})}


def some(*names):
    return {name: FEATURES[name] for name in names}


def test_the_records_agree_with_brute_force(history):
    case, output = history
    assert_records(output, case)
    events = output.manifest.events
    void = sum(event["state"] == "void" for event in case.disputes)
    keyless = sum(row["customer"] is None for row in case.payments)
    assert events["disputes"].rows == RowCounts(100, 100 - void, 0, void)
    assert events["bought"].rows == RowCounts(400, 400 - keyless, 0, keyless)


@pytest.mark.without_beam
def test_small_partitions_and_files_in_another_order_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(grouped, "CALL_ROWS", 16)
    monkeypatch.setattr(grouped, "CALL_ITEMS", 300)
    monkeypatch.setattr(windows, "RUN_BYTES", 2000)
    monkeypatch.setattr(handing, "BATCH_BYTES", 20_000)
    monkeypatch.setattr(regroup, "FAN_IN", 4)
    case = Case.seeded(1)
    backwards = Case(case.payments[::-1], case.disputes[::-1])
    hot, of = [], grouped.Grouped.of.__func__

    def noting(cls, table, rows, events, columns):
        if table.name == "bought" and "hot" in rows.keys[0].to_pylist():
            hot.append(events.keys[0].to_pylist().count("hot"))
        return of(cls, table, rows, events, columns)

    monkeypatch.setattr(grouped.Grouped, "of", classmethod(noting))
    assert_records(skewless.run(backwards.job(tmp_path, files=8)), case)
    assert len(hot) > 1
    assert max(hot) < sum(row["customer"] == "hot" for row in case.payments)


@pytest.mark.without_beam
def test_ops_in_a_window_are_fitted_on_what_the_rows_of_train_see(tmp_path):
    case = Case.seeded(2, 200)
    shared, week = {"vocabulary": {"shared": "shops"}}, {"within": "7d"}
    features = {
        "shop": [shared],
        "last_shop": {
            "from": "bought.shop",
            "ops": [week, shared, {"reduce": "last"}, {"fill_missing": 99}],
        },
        "z": {"from": "bought.items", "ops": [week, "z_score", {"reduce": "sum"}, "min_max"]},
        "age": {"from": "bought.seconds_ago", "ops": [week, "z_score", {"pad": 1}]},
    }
    output = skewless.run(case.job(tmp_path, features))

    def seen(row):
        return window(
            case.events_of(row)["bought"], "paid_at", row["paid_at"], 7 * DAY, ("items", "shop")
        )

    train = [row for row in case.rows if row["paid_at"] < EVAL_FROM]
    shops = Counter(e["shop"] for row in train for e in (row, *seen(row)) if e["shop"])
    vocabulary = sorted(shops, key=lambda shop: (shops[shop], shop.encode()), reverse=True)
    assert output.vocabulary("shop") == vocabulary
    items = [e["items"] for row in train for e in seen(row) if e["items"] is not None]
    ages = [row["paid_at"] - e["paid_at"] for row in train for e in seen(row)]

    def z_sum(row):
        own = [e["items"] for e in seen(row) if e["items"] is not None]
        return sum((n - np.mean(items)) / np.std(items) for n in own)

    sums, records = list(map(z_sum, train)), records_by_id(output)
    for row in case.rows:
        record, events = records[row["id"]], seen(row)
        assert record["z"] == pytest.approx((z_sum(row) - min(sums)) / np.ptp(sums), abs=1e-6)
        ids = [[*vocabulary, None].index(e["shop"] if e["shop"] in shops else None) for e in events]
        assert record["last_shop"] == [99, *ids][-1]
        oldest = [(row["paid_at"] - e["paid_at"] - np.mean(ages)) / np.std(ages) for e in events]
        assert record["age"] == pytest.approx([*oldest, 0][:1], abs=1e-6)


@pytest.mark.without_beam
class TestSmallJobs:
    def test_the_edges_of_a_window(self, run):
        times = [START + seconds for seconds in (0, 1, 2, 10, 11, 12, 12, 13)]
        data = {"user": ["a"] * 8, "t": times, "x": [1, 2, 4, 8, 16, 32, 64, 128]}
        events = OWN | {"late": {"key": "user", "time": "t", "delay": "2s"}}
        features = {
            "now": feature("x", {"within": 10}, {"reduce": "sum"}),
            "late": {"from": "late.x", "ops": [{"within": "10s"}, {"reduce": "sum"}]},
            "two": feature("x", {"within": {"duration": "1m", "last": 2}}, {"reduce": "sum"}),
        }
        output = run(data, SCHEMA, features, events=events)
        assert scalars(output, "now") == [0, 1, 3, 7, 14, 28, 28, 120]
        assert scalars(output, "late") == [0, 0, 0, 7, 7, 7, 7, 14]
        assert scalars(output, "two") == [0, 1, 3, 6, 12, 24, 24, 96]

    def test_a_huge_amount_rounds_no_window_that_it_is_not_in(self, run):
        amounts = np.random.default_rng(0).lognormal(3, 1, 200).round(2)
        data = {"user": ["a"] * 200, "t": START + 60 * np.arange(200)}
        features = {
            how: feature("x", {"within": "30m"}, {"reduce": how}, {"fill_missing": 0})
            for how in ("sum", "mean", "std")
        }
        schema = SCHEMA | {"x": "float64"}
        plain = stored(run(data | {"x": amounts}, schema, features, events=OWN))
        huge = run(data | {"x": [1e300, *amounts[1:]]}, schema, features, name="huge", events=OWN)
        assert all(stored(huge)[how][31:] == plain[how][31:] for how in features)
        wanted = [math.fsum(amounts[row - 30 : row]) for row in range(31, 200)]
        assert scalars(huge, "sum")[31:] == np.float32(wanted).tolist()

    def test_a_sum_of_ints_is_exact_or_stops_the_run(self, run):
        data, schema = (
            {"user": ["a"] * 3, "t": [START, START + 1, START + 2]},
            SCHEMA | {"x": "int"},
        )
        total = {"sum": feature("x", {"within": "1d"}, {"reduce": "sum"})}
        output = run(data | {"x": [2**62 + 1, -3, 0]}, schema, total, events=OWN)
        assert scalars(output, "sum") == [0, 2**62 + 1, 2**62 - 2]
        with pytest.raises(
            DataError, match=r'Events "past".*64 bits; declare the column as float64'
        ):
            run(data | {"x": [2**62] * 3}, schema, total, name="over", events=OWN)

    def test_the_forms_of_a_key_are_one_key(self, run):
        data = {
            "user": ["Zürich", "Zu\u0308rich", "zürich"],
            "t": START + np.arange(3),
            "x": [1] * 3,
        }
        assert scalars(run(data, SCHEMA, COUNT, events=OWN), "n") == [0, 1, 0]

    def test_a_row_with_no_time_has_no_past_and_is_in_none(self, run):
        data = {"user": ["a"] * 3, "t": [START, None, START + 5], "x": [1] * 3}
        output = run(data, SCHEMA | {"t": "optional timestamp"}, COUNT, events=OWN)
        assert scalars(output, "n") == [0, 0, 1]

    def test_an_op_that_loses_an_event_of_train_stops_the_run(self, run):
        data = {"user": ["a"] * 3, "t": START + np.arange(3), "x": [1, -5, 1]}
        features = {"logs": feature("x", {"within": "1d"}, "log1p", {"reduce": "sum"})}
        with pytest.raises(DataError, match=r'<data>:3: .*"logs" has no value for an event.*clip'):
            run(data, SCHEMA, features, events=OWN)

    def test_a_row_that_would_see_its_own_label_stops_the_run(self, run):
        data = {"user": ["a"] * 3, "t": START + np.arange(3), "x": [0, 1, 0]}
        data["known"] = data["t"] + 1
        schema = SCHEMA | {"known": "timestamp"}
        job = {"schema": schema, "features": COUNT | {"x": []}, "label": "x"}
        table = {"key": "user", "time": "known", "at": "t", "delay": 0}
        assert scalars(run(data, **job, events={"past": table}), "n") == [0, 0, 1]
        with pytest.raises(DataError, match=r'<data>:1: .*own window.*label "x"'):
            run(data, **job, name="leak", events={"past": table | {"time": "t", "at": "known"}})

    @pytest.mark.parametrize("path", ["data", "data/*.csv", "data/../data/rows.csv"])
    def test_the_sources_files_need_a_delay_by_any_path(self, tmp_path, path):
        (tmp_path / "data").mkdir()
        write_csv(tmp_path / "data/rows.csv", {"user": ["a"], "t": [START], "x": [1]})
        table = OWN["past"] | {"path": str(tmp_path / path), "schema": {"x": "float"}}
        job = {"schema": SCHEMA, "events": {"past": table}, "features": COUNT | {"x": []}}
        job |= {"splits": {"files": {"train": str(tmp_path / "data")}}, "label": "x"}
        with pytest.raises(JobError, match='label "x" is made from its column "x"'):
            skewless.run(job, output=tmp_path / "out")

    def test_text_that_where_orders_or_an_op_empties(self, run, tmp_path):
        data = {"user": ["a"] * 5, "t": START + np.arange(5), "x": ["b", "a", "é", "bx", "z"]}
        emptied = {"replace": {"pattern": "bx"}}
        features = COUNT | {
            "last": feature(
                "x", {"within": "1d"}, emptied, {"reduce": "last"}, {"fill_missing": "-"}
            )
        }
        output = run(
            data,
            SCHEMA | {"x": "string"},
            features,
            events={"past": OWN["past"] | {"where": "x >= b"}},
        )
        assert scalars(output, "n") == [0, 1, 1, 2, 3]
        assert [text.decode() for text in scalars(output, "last")] == ["-", "b", "b", "é", "é"]
        output.export(None, tmp_path / "onnx", format="onnx")
        row = {"t": START + 4, "past": pa.table(data).to_pylist()}
        assert skewless.load_export(tmp_path / "onnx").predict([row])["n"] == [3]

    def test_seconds_in_a_column_of_milliseconds_are_no_empty_history(self, run):
        data = {"user": ["a"] * 2, "t": [1000 * START, 1000 * START + 5000], "x": [1, 2]}
        output, now = run(data, SCHEMA, COUNT, events=OWN), 1000 * START + 5000
        assert output.transform([{"t": now, "past": [{"t": 1000 * START, "x": 1}]}])["n"] == [1]
        for row in ({"t": now, "past": [{"t": START, "x": 1}]}, {"t": START + 5, "past": []}):
            with pytest.raises(DataError, match="early 1970, as the column is in epoch milli"):
                output.transform([row])

    def test_a_named_table_without_the_column_of_where_gets_a_warning(self, run, tmp_path):
        data = {"user": ["a"] * 2, "t": [START, START + 1], "x": [1, 2]}
        events = {"past": OWN["past"] | {"where": "kind == sale"}}
        output = run(
            data | {"kind": ["sale"] * 2}, SCHEMA | {"kind": "string"}, COUNT, events=events
        )
        with pytest.warns(SkewlessWarning, match='the table has no column "kind"'):
            assert output.transform(data, events={"past": data})["n"].tolist() == [0, 1]
        with pytest.warns(SkewlessWarning, match='the table has no column "kind"'):
            output.apply(data, tmp_path / "new", events={"past": data})

    def test_a_table_that_rarely_changes_is_not_stale_the_day_after(self, run, tmp_path):
        prices = write_csv(
            tmp_path / "p.csv", {"user": ["a"] * 2, "t": [START, START + DAY], "x": [1, 2]}
        )
        table = {"past": OWN["past"] | {"path": str(prices), "schema": {"x": "float"}}}
        price = {
            "price": feature("x", {"within": "3650d"}, {"reduce": "last"}, {"fill_missing": 0})
        }
        output = run(
            {"user": ["a"], "t": [START + 90 * DAY], "x": [0]}, SCHEMA, price, events=table
        )
        assert output.manifest.warnings == ()
        later = [{"user": "a", "t": START + 120 * DAY}]
        assert output.transform(later, events={"past": prices})["price"] == [2]

    def test_rows_in_files_that_where_skips_are_events(self, tmp_path):
        for day in (1, 2):
            rows = {"user": ["a"], "t": [f"2025-03-0{day} 12:00"], "x": [day]}
            (tmp_path / f"data/day={day}").mkdir(parents=True)
            write_csv(tmp_path / f"data/day={day}/rows.csv", rows)
        job = {
            "source": {"path": str(tmp_path / "data"), "where": "day == 2"},
            "schema": SCHEMA | {"day": "int"},
            "events": OWN,
            "features": COUNT,
        }
        output = skewless.run(job, output=tmp_path / "out")
        assert (scalars(output, "n"), output.manifest.skipped_files) == ([1], 1)

    def test_an_event_that_can_not_be_read_is_a_counted_reject(self, run, tmp_path):
        events = {"user": ["a"] * 200, "t": list(range(START, START + 200)), "x": ["1"] * 200}
        events["x"][7] = "lots"
        table = OWN["past"] | {
            "path": str(write_csv(tmp_path / "e.csv", events)),
            "schema": {"x": "float"},
        }
        rows = {"user": ["a"], "t": [START + 100]}, {"user": "string", "t": "timestamp"}, COUNT
        with pytest.warns(SkewlessWarning, match=r'"past": 1 of 200 were rejected.*e\.csv:9'):
            output = run(*rows, events={"past": table})
        assert scalars(output, "n") == [99]
        assert output.manifest.events["past"].rows == RowCounts(200, 199, 1, 0)
        [file] = Path(output.path, "rejects").iterdir()
        assert json.loads(file.read_text())["reason"] == '"lots" is not a float'
        assert output.verify()
        with pytest.raises(
            DataError, match=r'(?s)events "past": 1 of 200 .*events\.past\.max_rejects'
        ):
            run(*rows, name="strict", events={"past": table | {"max_rejects": 0}})
        with pytest.raises(DataError, match=r'"past": there are none: 200 rows read, 199 filtered'):
            run(*rows, name="none", events={"past": table | {"where": "x > 5"}})

    def test_a_table_that_ends_long_before_the_rows_gets_a_warning(self, run, tmp_path):
        events = write_csv(
            tmp_path / "e.csv", {"user": ["a"] * 2, "t": [START, START + 1], "x": [1, 2]}
        )
        table = {"past": OWN["past"] | {"path": str(events), "schema": {"x": "float"}}}
        data = {"user": ["a"] * 2, "t": [START + 5, START + 9 * DAY], "x": [0, 1]}
        with pytest.warns(
            SkewlessWarning, match=r'"past" end at 2025-01-01T00:00:01Z.*out of date'
        ):
            run(data, SCHEMA, COUNT, events=table)


@pytest.mark.without_beam
class TestNewData:
    @pytest.fixture(scope="class")
    def output(self, tmp_path_factory):
        data = {"user": ["a"] * 96, "t": START + 3600 * np.arange(96), "x": [1] * 96}
        job = {"schema": SCHEMA, "events": OWN, "features": COUNT}
        return skewless.run(job, data=data, output=tmp_path_factory.mktemp("new") / "out")

    @staticmethod
    def hours(*spans):
        hours = list(itertools.chain(*spans))
        return {
            "user": ["a"] * len(hours),
            "t": [START + 3600 * n for n in hours],
            "x": [1] * len(hours),
        }

    def test_apply_agrees_with_brute_force(self, history, tmp_path):
        fitted, case = history[1], Case.seeded(4)
        job = case.job(tmp_path)
        payments, disputes = job["source"]["path"], job["events"]["disputes"]["path"]
        events = {
            "bought": payments,
            "seen": pa.Table.from_pylist(case.payments),
            "disputes": [disputes],
        }
        assert_records(fitted.apply(payments, tmp_path / "new", events=events), case)

    def test_no_table_is_no_cold_start(self, output, tmp_path):
        new, words = self.hours([96, 97]), r'events=\{"past": PATH\}.*events=\{"past": \[\]\}'
        with pytest.raises(JobError, match=words):
            output.apply(new, tmp_path / "new")
        with pytest.raises(JobError, match=words):
            output.drift(new)
        with pytest.raises(JobError, match=r'no events "pats". Did you mean "past"'):
            output.drift(new, events={"pats": new})
        assert scalars(output.apply(new, tmp_path / "new", events={"past": []}), "n") == [0, 0]
        (tmp_path / "empty.csv").write_text("user,t,x\n")
        with pytest.raises(DataError, match="there are none"):
            output.drift(new, events={"past": tmp_path / "empty.csv"})

    def test_a_table_that_starts_with_the_rows_gets_a_warning(self, output, tmp_path):
        new = self.hours(range(200, 203))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            whole = output.apply(new, tmp_path / "a", events={"past": self.hours(range(170, 203))})
        assert scalars(whole, "n") == [24] * 3
        assert not [each for each in caught if "cut short" in str(each.message)]
        with pytest.warns(SkewlessWarning, match="starts at 2025-01-09T08:00:00Z.*cut short"):
            assert scalars(output.apply(new, tmp_path / "b", events={"past": new}), "n") == [
                0,
                1,
                2,
            ]

    def test_rows_that_all_lack_an_optional_key_are_no_cold_start(self, run, tmp_path):
        data = self.hours(range(3))
        output = run(data, SCHEMA | {"user": "optional string"}, COUNT, events=OWN)
        (tmp_path / "new.jsonl").write_text(json.dumps({"t": START + 7200, "x": 1}))
        with pytest.raises(DataError, match='"user" has no value in any row'):
            output.apply(tmp_path / "new.jsonl", tmp_path / "new", events={"past": data})

    def test_an_event_of_2099_hides_no_stale_table(self, output, tmp_path):
        events, late = {"past": self.hours(range(96), [75 * 365 * 24])}, self.hours([500])
        with pytest.raises(DataError, match=r"the last event .* is at 2025-01-04T23"):
            output.transform(late, events=events)
        with pytest.raises(DataError, match=r"the last event .* is at 2025-01-05T00"):
            output.apply(late, tmp_path / "new", events=events)

    def test_an_empty_frame_says_nothing(self, output):
        with pytest.raises(DataError, match=r"there are none.*events=\{\"past\": \[\]\}"):
            output.transform(self.hours([5]), events={"past": pa.table(self.hours([1]))[:0]})

    def test_predict_stops_at_a_table_of_other_keys(self, output, tmp_path):
        output.export(None, tmp_path / "export", format="onnx")
        rows = self.hours(range(200))
        with pytest.raises(DataError, match="none of the 200 rows found any of its 200 events"):
            skewless.load_export(tmp_path / "export").predict_files(
                rows, tmp_path / "new", events={"past": rows | {"user": ["A"] * 200}}
            )

    def test_a_second_path_after_the_flag_is_refused(self, output, capsys):
        assert main(["drift", output.path, "new.csv", "--events", "past=a.csv", "b.csv"]) == 2
        assert "unrecognized argument: b.csv" in capsys.readouterr().err

    def test_a_row_far_past_the_table_is_an_error(self, output, tmp_path):
        events = {"past": self.hours(range(96))}
        assert output.manifest.events["past"].tolerance == DAY
        assert scalars(output.apply(self.hours([119]), tmp_path / "a", events=events), "n") == [1]
        with pytest.raises(DataError, match=r"<data>:2: its window ends at 2025-01-06T00:00:00Z"):
            output.apply(self.hours([119, 120]), tmp_path / "b", events=events)
        late = output.apply(
            self.hours([120]), tmp_path / "c", events=events, tolerance={"past": "2d"}
        )
        assert (scalars(late, "n"), late.manifest.events["past"].tolerance) == ([0], DAY)


def test_a_preview_has_the_windows_and_says_what_it_saw(tmp_path):
    case, features = Case.seeded(5, 60), some("bought_amount_sum", "risk", "shops")
    with pytest.warns(
        SkewlessWarning, match=r'only the first rows .*: 60 of "bought", 15 of "disputes"'
    ):
        frame = skewless.preview(case.job(tmp_path, features), rows=20)
    assert len(frame) == 20
    for (_, found), row in zip(frame.iterrows(), case.rows, strict=False):
        case.assert_row(found, row, features)


def test_a_preview_tells_of_rejected_events_and_of_none(tmp_path):
    events = write_csv(tmp_path / "e.csv", {"user": ["a"], "t": [START], "x": ["lots"]})
    table = OWN["past"] | {"path": str(events), "schema": {"x": "float"}}
    job = {"schema": SCHEMA, "events": {"past": table}, "features": COUNT}
    with pytest.warns(SkewlessWarning, match='"past": 1 of 1 were rejected'):
        skewless.preview(job, data=(rows := {"user": ["a"], "t": [START + 1], "x": [1]}))
    Path(events).write_text("user,t,x\n")
    with pytest.raises(DataError, match="there are none: 0 rows read"):
        skewless.preview(job, data=rows)


def test_no_task_reads_from_every_run(tmp_path, monkeypatch):
    monkeypatch.setattr(regroup, "FAN_IN", 8)
    rng, chain = np.random.default_rng(0), Chain(Workspace(LocalPath(str(tmp_path / "work"))))
    chain.work.open()
    places = rng.integers(0, 10**6, (49, 200))
    written = Runs.joined(
        Runs.written(chain.work.root / f"run-{n}", own, np.argsort(own), {"x": pa.array(own * 3)})
        for n, own in enumerate(places)
    )
    given = Handed(chain.given("runs", {"past": written}), chain.work.root / "none", *[None] * 4)
    result = chain.add(regroup.Regroup(chain.given("handed", given)))
    chain.run_in_this_thread(str(tmp_path))
    runs = result.load().runs.load()["past"]
    for low in range(0, 10**6, 10**5):
        high = low + 10**6 // 49
        wanted = np.sort(places[(places >= low) & (places < high)]) * 3
        assert sorted(runs.read(low, high)["x"].to_pylist()) == wanted.tolist()
        assert len(set(runs.blocks_in(low, high)["run"])) <= 14


def test_a_call_frees_its_tensors_without_the_collector():
    """The command collects rarely, so a cycle would make memory grow with the rows."""
    job = load_job({"schema": SCHEMA, "events": OWN, "features": COUNT})
    table, rows = job.events["past"].spec, grouped.Keyed([pa.array(["a"])], np.array([START]))
    [(_, raw)] = grouped.Grouped.of(table, rows, rows, {"x": pa.array([1.0])}).calls()
    gc.disable()
    try:
        evaluation = Evaluation(raw, FittedSteps.empty())
        evaluation.values(job.features["n"])
        timeline = weakref.ref(evaluation.timeline(table))
        del evaluation
        assert timeline() is None
    finally:
        gc.enable()
