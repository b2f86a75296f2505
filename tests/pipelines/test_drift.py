"""A week of daily partitions, and what `drift` says of the next day."""

import json

import numpy as np
import pandas as pd
import pytest
from without_beam import stages_in_this_thread

import skewless
from skewless.cli.main import main
from support import write_job

ROWS, ZONES = 1200, [f"Z{n}" for n in range(300)]
FIRST = pd.Timestamp("2026-03-02")


def day(number, rows=ROWS):
    rng = np.random.default_rng(number)
    start = FIRST + pd.to_timedelta(number * 86_400 + rng.integers(0, 86_400, rows), "s")
    miles = rng.lognormal(1, 0.7, rows).round(2)
    return pd.DataFrame(
        {
            "trip_id": number * 100_000 + np.arange(rows),
            "start": start,
            "zone": rng.choice(ZONES, rows),
            "driver": [f"D{n}" for n in rng.integers(0, 3000, rows)],
            "miles": miles,
            "minutes": (miles * rng.uniform(2, 4, rows)).round(2),
            "paid": (paid := rng.normal(20, 5, rows).round(2)),
            "refund": (paid * rng.uniform(0.8, 0.99, rows)).round(2),
            "tipped": rng.random(rows) < 0.3,
        }
    )


def written(folder, number, frame):
    (partition := folder / f"day={(FIRST + pd.Timedelta(days=number)).date()}" / "land=KR").mkdir(
        parents=True
    )
    frame.to_csv(partition / "trips.csv", index=False)
    return partition.parent


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    for number in range(7):
        written(folder / "trips", number, day(number))
    pd.DataFrame({"zone": ZONES, "rent": np.arange(300.0)}).to_csv(
        folder / "zones.csv", index=False
    )
    job = {
        "source": {
            "path": "trips",
            "where": "day >= 2026-03-02 and day <= 2026-03-08 and land == KR",
        },
        "schema": {"trip_id": "int", "start": "timestamp", "tipped": "bool"}
        | dict.fromkeys(["day", "land", "zone", "driver"], "string")
        | dict.fromkeys(["miles", "minutes", "paid", "refund"], "float"),
        "splits": {"time": {"column": "start", "from": {"eval": "2026-03-08"}}},
        "lookups": {"zones": {"path": "zones.csv", "key": "zone", "schema": {"rent": "float"}}},
        "checks": [{"rows": {"min": 600, "max": 1800, "per": "day"}}, {"unique": "trip_id"}],
        "features": {
            "miles": ["log1p", "z_score"],
            "speed": {"expr": "miles / minutes", "ops": ["z_score"]},
            "kept": {"expr": "log(paid - refund)", "ops": [{"fill_missing": 0}]},
            "rent": {"from": "zones.rent", "ops": [{"impute": "median"}]},
            "driver": ["target_encode"],
            "weekday": {"from": "start", "ops": [{"date_part": "weekday"}, "one_hot"]},
            "day": ["vocabulary"],
            "tipped": [],
        },
        "label": "tipped",
        "output": {"path": "out"},
    }
    with stages_in_this_thread():
        return skewless.run(write_job(folder, job))


def test_a_week_and_its_next_day(week, tmp_path, capsys):
    def drift(name, frame):
        status = main(["drift", week.path, str(written(tmp_path / name, 7, frame)), "--json"])
        return status, json.loads(capsys.readouterr().out)

    clean = day(7)
    status, doubled = drift("doubled", pd.concat([clean, clean]))  # this one through Beam
    assert (status, doubled["error"]["kind"]) == (1, "check")
    assert "has 2,400 rows" in doubled["error"]["message"]
    assert '"unique trip_id": 1,200 of 2,400 rows repeat' in doubled["error"]["message"]

    with stages_in_this_thread():
        status, found = drift("clean", clean)
        assert (status, found["drifted"], found["rows"], found["warnings"]) == (0, [], ROWS, [])
        assert [check["outcome"] for check in found["checks"]] == ["passed"] * 2

        status, short = drift("short", clean[:60])
        assert status == 1 and 'has 60 rows: day is "2026-03-09"' in short["error"]["message"]

        status, found = drift("units", clean.assign(miles=clean.miles * 1.609))
        assert (status, found["drifted"]) == (1, ["miles", "speed"])
        assert found["causes"][0].startswith('Column "miles" has drifted: Jensen-Shannon')

        status, found = drift("keys", clean.assign(zone=clean.zone.str.lower()))
        assert status == 1
        assert 'Lookup "zones" has drifted: 100.0% of the keys are unknown.' in found["causes"]


def new_day(**changes):
    return day(7).assign(**{"day": "2026-03-09", "land": "KR"} | changes)


def at_share(column, share, value):
    return lambda rows: rows[column].mask(rows.index < share * len(rows), value)


@pytest.mark.without_beam
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"start": pd.Timestamp(0)},
            'Column "start" has drifted: 100.0% of its times are implausible',
        ),
        (
            {"start": pd.Timestamp("2026-03-05 10:11:12")},
            "a spike of 100.0% at 2026-03-05T10:11:12Z",
        ),
        (
            {"start": at_share("start", 0.04, pd.Timestamp(0))},
            "spike of 4.0% at 1970-01-01T00:00:00Z",
        ),
        (
            {"paid": at_share("paid", 0.04, -999)},
            'Column "paid" has drifted: a spike of 4.0% at -999.',
        ),
        ({"miles": at_share("miles", 0.04, 3)}, 'Column "miles" has drifted: a spike of 4.'),
        (
            {"driver": at_share("driver", 0.04, "?")},
            'Column "driver" has drifted: a spike of 4.0% at "?"',
        ),
        ({"driver": lambda rows: rows.driver.str.lower()}, '"driver" has drifted: OOV rate 100.0%'),
        (
            {"minutes": lambda rows: rows.minutes.values[::-1]},
            'Feature "speed" has drifted: Jensen',
        ),
    ],
)
def test_what_each_fault_is_called(week, changes, cause):
    assert cause in " ".join(week.drift(new_day(**changes)).causes)


@pytest.mark.without_beam
def test_results_that_go_missing_are_counted_though_they_are_filled_in(week):
    rows = new_day(refund=lambda rows: rows.refund.values[::-1])
    drift = week.drift(rows)
    assert drift.drifted == ["kept"]
    assert drift.columns["kept"].missing_change == (rows.paid <= rows.refund).mean()
    assert week.drift(rows, thresholds={"ignore": "kept"}).drifted == []


@pytest.mark.without_beam
def test_only_the_window_of_days_leaves_where(week, tmp_path):
    folder = written(tmp_path, 400, day(400))
    (folder / "land=US").mkdir()
    day(401, 700).to_csv(folder / "land=US" / "trips.csv", index=False)
    drift = week.drift(folder)
    assert (drift.rows, drift.drifted) == (ROWS, [])
    assert week.drift(folder / "land=US").rows == 700
    with pytest.raises(skewless.DataError, match="no rows to use"):
        week.drift(folder, source={"where": "day < 2026-04-01"})
    with pytest.raises(
        skewless.DataError, match=r'^\S+ and others: there are no rows.*"where": None'
    ):
        week.apply(folder, tmp_path / "applied")


@pytest.mark.without_beam
@pytest.mark.parametrize(("unit", "stuck"), [("15min", True), ("D", False)])
def test_a_rounded_time_can_be_stuck_but_a_date_cannot(tmp_path, unit, stuck):
    def rounded(*numbers):
        return pd.concat(day(n) for n in numbers).assign(start=lambda x: x.start.dt.floor(unit))

    job = {"schema": {"start": "timestamp"}, "features": {"start": [{"date_part": "hour"}]}}
    output = skewless.run(job, data=rounded(*range(7))[::10], output=tmp_path / "out")
    assert output.drift(new := rounded(7)).drifted == []
    assert output.drift(new[new.start == new.start.min()]).drifted == []
    assert output.drift(new.assign(start=new.start.min())).drifted == ["start"] * stuck
