"""A job's `checks`. Expected counts come from pandas and arithmetic."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import skewless
from skewless.cli.main import main
from skewless.pipelines.jobs import load_job
from skewless.pipelines.stages.check_rows import groups
from skewless.pipelines.stages.sorting import regroup
from support import write_csv, write_job

pytestmark = pytest.mark.without_beam
DAY = 86_400


def job_for(tmp_path, columns, schema, checks, **more):
    path = write_csv(tmp_path / "rows.csv", columns)
    return {
        "schema": schema,
        "features": {next(iter(schema)): []},
        "checks": checks,
        "output": {"path": str(tmp_path / "out")},
        **more,
        "source": {"path": path, **more.get("source", {})},
    }


def results_of(job):
    """Of a job that fails, so that no graph is saved."""
    with pytest.raises(skewless.CheckFailed) as failure:
        skewless.run(job)
    assert not Path(job["output"]["path"]).exists()
    return str(failure.value), {r["check"]: r for r in failure.value.details["checks"]}


def test_one_error_has_every_failed_check_with_counts_and_places(tmp_path):
    ids, miles = list(range(1000)), [1.5] * 1000
    ids[700] = ids[900] = 4
    miles[10] = miles[20] = miles[30] = miles[40] = -2.5
    columns = {"id": ids, "miles": miles, "fare": [600] * 10 + [5] * 990}
    checks = [
        {"expr": "miles >= 0"},
        {"expr": "fare < 500", "allow": 0.01},
        {"expr": "fare < 400", "allow": 0.009},
        {"expr": "fare < 300", "action": "warn"},
        {"rows": {"min": 1001}},
        {"rows": {"min": 1000, "max": 1000}},
        {"unique": ["id"]},
    ]
    schema = {"id": "int", "miles": "float", "fare": "float"}
    text, results = results_of(job_for(tmp_path, columns, schema, checks))
    assert text.replace(f"{tmp_path}/", "").splitlines()[:-1] == [
        "The data fails 4 of 7 checks.",
        'Check "miles >= 0": 4 of 1,000 rows fail it.',
        *(f"  rows.csv:{line}: miles is -2.5" for line in (12, 22, 32)),
        'Check "fare < 400": 10 of 1,000 rows fail it, which is more than the 0.9% that it allows.',
        *(f"  rows.csv:{line}: fare is 600" for line in (2, 3, 4)),
        'Check "at least 1,001 rows": the data has 1,000 rows.',
        'Check "unique id": 2 of 1,000 rows repeat an earlier one.',
        "  rows.csv:6 and rows.csv:902: id is 4",
    ]
    assert (results["fare < 500"]["outcome"], results["fare < 300"]["outcome"]) == (
        "passed",
        "warned",
    )


def test_a_missing_value_passes_unless_the_rest_decides(tmp_path):
    pairs = [(a, b) for a in (-1, 0, 1, None) for b in (-1, 0, 1, None)]
    frame = pd.DataFrame(pairs, columns=["a", "b"], dtype="Int64")
    a, b = frame.a, frame.b  # whose logic has three values, as SQL's
    wanted = {
        "a > 0": a > 0,
        "a > 0 and b > 0": (a > 0) & (b > 0),
        "a > 0 or b > 0": (a > 0) | (b > 0),
        "not (a > 0 or b > 0)": ~((a > 0) | (b > 0)),
        "a > b and a > 0": (a > b) & (a > 0),
        "0 <= a <= b": (a >= 0) & (a <= b),
        "not is_missing(a)": a.notna(),
        "a / b < 5": (b != 0).where(a.notna()),
        "b == 0 or a / b < 5": a == a,
    }
    columns = {"n": range(16), "a": [a for a, _ in pairs], "b": [b for _, b in pairs]}
    schema = {"n": "int", "a": "optional int", "b": "optional int"}
    _, results = results_of(job_for(tmp_path, columns, schema, [{"expr": e} for e in wanted]))
    assert {text: result["failed"] for text, result in results.items()} == {
        text: int(holds.astype("boolean").eq(False).sum()) for text, holds in wanted.items()
    }


def test_a_float_is_checked_as_it_is_written(tmp_path):
    columns = {"x": [0.1, 0.3], "big": [16777217, 16777216], "other": [16777216.5, 16777215.5]}
    checks = [{"expr": "0.1 <= x <= 0.3"}, {"expr": "big - other == 0.5"}, {"unique": "big"}]
    columns |= {"price": [999_999.99, 1], "zero": ["0.0", "-0.0"]}
    checks += [{"expr": "price < 1000000"}, {"unique": "zero"}]
    job = job_for(tmp_path, columns, dict.fromkeys(columns, "float"), checks)
    assert results_of(job)[0].startswith('The data fails 1 of 5 checks.\nCheck "unique zero"')
    assert str(load_job(job).schema["x"]) == "float"  # so its input in an export stays as it is


def test_unique_and_groups_are_exact_however_the_work_is_divided(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "TASK_BYTES", 5000)
    monkeypatch.setattr(regroup, "FAN_IN", 4)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"n": rng.integers(0, 900, 3000), "shop": rng.choice([*"abcd", None], 3000)}
    )
    checks = [
        {"unique": ["n", "shop"]},
        {"unique": "shop"},
        {"rows": {"min": 2, "max": 5, "per": "n"}},
    ]
    columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
    schema, source = {"n": "int", "shop": "optional string"}, {"range_bytes": 1500}
    _, results = results_of(job_for(tmp_path, columns, schema, checks, source=source))
    both, shop, sizes = results.values()
    assert (both["failed"], both["total"]) == (frame.duplicated().sum(), 3000)
    assert (shop["failed"], shop["total"]) == (frame.shop.count() - 4, frame.shop.count())
    counts = frame.n.value_counts()
    assert (sizes["failed"], sizes["total"]) == ((~counts.between(2, 5)).sum(), len(counts))
    first = frame[frame.duplicated(keep=False)].iloc[0]
    lines = frame.index[(frame.n == first.n) & (frame.shop.fillna("") == first.fillna("").shop)] + 2
    assert (
        both["places"][0] == f"{tmp_path}/rows.csv:{lines[0]} and {tmp_path}/rows.csv:{lines[-1]}"
    )


def test_rows_per_timestamp_counts_each_local_day_even_an_empty_one(tmp_path):
    times = ["2026-03-01 00:30", "2026-03-01 23:30", "2026-03-03 08:00", *["2026-03-04 01:00"] * 2]
    checks = [{"rows": {"min": 2, "per": "at"}}, {"rows": {"min": 2, "per": "at"}, "allow": 0.5}]
    job = job_for(
        tmp_path, {"at": times}, {"at": "timestamp"}, checks, source={"timezone": "Asia/Seoul"}
    )
    assert results_of(job)[0].splitlines()[:-1] == [
        "The data fails 1 of 2 checks.",
        'Check "at least 2 rows per at": 2 of 4 days fail it.',
        "  2026-03-02 has 0 rows",
        "  2026-03-03 has 1 row",
    ]


def test_rejects_of_a_check_count_as_any_others_unless_it_allows_more(tmp_path):
    columns, schema = {"age": [10] * 30 + [30] * 70}, {"age": "int"}
    adult = {"expr": "age >= 18", "action": "reject"}
    text, _ = results_of(job_for(tmp_path, columns, schema, [adult]))
    assert "30 of 100 rows fail it, which is more than the 1% that source.max_rejects" in text

    checks = [adult | {"allow": 0.3}, {"expr": "age > 20"}, {"expr": "age < 25", "action": "warn"}]
    with pytest.warns(skewless.SkewlessWarning, match='"age < 25": 70 of 70 rows fail it'):
        job = job_for(tmp_path, columns, schema, checks, features={"age": ["min_max"]})
        output = skewless.run(job)
    assert (output.manifest.rows.written, output.manifest.rejects) == (70, {"failed check": 30})
    assert output.manifest.features["age"].ops[0].fitted["min"] == 30
    [file] = Path(output.path, "rejects").iterdir()
    reject = json.loads(file.read_text().splitlines()[0])
    assert (reject["line"], reject["reason"]) == (2, 'it fails the check "age >= 18"')
    report = Path(output.path, "report.html").read_text()
    assert "age &gt;= 18" in report and "30 of 100 rows fail it, and are rejected" in report

    with pytest.raises(skewless.CheckFailed, match='"age > 20": 1 of 9 rows fails it'):
        output.apply({"age": [19, *[40] * 8, 3]}, tmp_path / "applied")
    assert not (tmp_path / "applied").exists()
    with pytest.raises(skewless.CheckFailed, match='"age >= 18": 4 of 10 rows fail it'):
        output.drift({"age": [3] * 4 + [30] * 6}, report=tmp_path / "drift.html")
    assert "4 of 10 rows fail it" in (tmp_path / "drift.html").read_text()


def test_no_file_of_the_output_has_a_failing_value_and_no_error_a_hashed_one(tmp_path):
    columns = {"mail": ["secret@a", "b", "secret@a"], "name": ["Zoltan", "b", "Zoltan"]}
    checks = [{"unique": ["mail", "name"]}, {"expr": "length(mail) + length(name) < 5"}]
    more = {"features": {"mail": [{"hash": 8}]}, "keys": "name"}
    job = job_for(tmp_path, columns, dict.fromkeys(columns, "string"), checks, **more)
    text, results = results_of(job)
    assert "Zoltan" in text and "secret" not in text
    assert "Zoltan" not in json.dumps(results)


def test_new_data_skips_a_check_whose_column_it_lacks(tmp_path):
    columns = {"x": [1, 2], "y": [1, 2], "id": [1, 2]}
    checks = [{"expr": "y >= x", "action": "reject"}, {"unique": "id"}]
    more = {"features": {"x": [], "y": []}, "label": "y"}
    output = skewless.run(job_for(tmp_path, columns, dict.fromkeys(columns, "int"), checks, **more))
    assert output.transform({"x": [5]})["x"].tolist() == [5]
    with pytest.raises(skewless.DataError, match='Row 0: it fails the check "y >= x"'):
        output.transform({"x": [5], "y": [1]})
    with pytest.warns(skewless.SkewlessWarning) as warned:
        drift = output.drift({"x": [1, 2]})
    assert [check.outcome for check in drift.checks] == ["skipped"] * 2
    assert [str(each.message) for each in warned] == [
        'Check "unique id": it is skipped, as the data lacks "id".'
    ]
    with pytest.raises(skewless.CheckFailed, match="at least 3 rows"):
        output.drift({"x": [1, 2]}, checks=[{"rows": {"min": 3}}])


def test_a_preview_leaves_out_rejects_and_only_warns(tmp_path):
    checks = [{"expr": "n > 1", "action": "reject"}, {"expr": "n < 3"}, {"rows": {"min": 99}}]
    with pytest.warns(skewless.SkewlessWarning) as warned:
        frame = skewless.preview(job_for(tmp_path, {"n": [1, 2, 3]}, {"n": "int"}, checks))
    assert frame.n.tolist() == [2, 3]
    assert 'Check "n < 3": 1 of 2 rows fails it.' in (
        text := " ".join(str(w.message) for w in warned)
    )
    assert "99" not in text.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({}, "a check has one of expr, rows and unique. Add one"),
        ({"expr": "n > 0", "unique": "n"}, "Give each its own list item"),
        ({"expr": "n + 1"}, "expr gives an int, and no bool"),
        ({"expr": "twice > 0"}, "A check reads only a row's own columns"),
        ({"unique": "n", "action": "reject"}, "unique can't reject"),
        ({"unique": "tags"}, "Name a column of single values"),
        ({"rows": {"per": "n"}}, "it sets no bound"),
        ({"rows": {"min": 1, "per": "day"}}, 'column "day" is not in schema'),
        ({"rows": {"min": 1}, "allow": 0.1}, "allow is a share of the groups"),
        ({"expr": "n > 0", "alow": 0.1}, 'Did you mean "allow"'),
        ({"expr": "n > 0", "action": "drop"}, "Choose from: stop, reject, warn"),
    ],
)
def test_a_mistake_in_a_check_names_its_line(tmp_path, check, message):
    (path := tmp_path / "job.yaml").write_text(
        "schema: {n: int, tags: list of int}\nfeatures: {twice: {expr: n * 2}}\n"
        f"checks:\n  - {{expr: n > 0}}\n  - {json.dumps(check)}\n"
    )
    with pytest.raises(skewless.JobError, match=rf"job.yaml:5: .*{message}"):
        load_job(path)


def test_a_split_by_time_or_by_files_needs_rows(tmp_path, capsys):
    columns, schema = {"n": [1, 2], "at": [DAY, 2 * DAY]}, {"n": "int", "at": "timestamp"}
    late = {"time": {"column": "at", "from": {"eval": "2026-01-01"}}}
    job = job_for(tmp_path, columns, schema, [], splits=late, source={"epoch_unit": "s"})
    assert main(["run", str(write_job(tmp_path, job))]) == 1
    assert (
        'split "eval" has no rows: no "at" falls in its time, from 2026-01-01 on'
        in capsys.readouterr().err
    )

    files = {
        "train": job["source"].pop("path"),
        "eval": write_csv(tmp_path / "e.csv", {"n": [9], "at": [1]}),
    }
    job |= {"splits": {"files": files}, "source": {"where": "n < 5", "epoch_unit": "s"}}
    with pytest.raises(skewless.DataError, match='"eval" has no rows: 1 filtered out'):
        skewless.run(job)
    assert not (tmp_path / "out").exists()
