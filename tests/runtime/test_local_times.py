"""source.timezone, and the times that a run refuses to guess at."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from support import Read, pinned_zone, scalars, serve, write_csv

CHICAGO = "America/Chicago"
# Winter, summer, an hour that the clocks skip, one that they repeat, and a year past the table.
LOCAL = ["2025-01-06 08:30", "2025-07-07 01:15", "2025-03-09 02:30", "2025-11-02 01:30"]
LOCAL += ["2777-07-01 12:00"]
TIMES = list(map(datetime.fromisoformat, LOCAL))
SECONDS = [int(time.replace(tzinfo=pinned_zone(CHICAGO)).timestamp()) for time in TIMES]
ZONED = ["2025-01-06T14:30:00Z", "2025-01-06 23:30+09:00", "2025-01-06 14:30 UTC", "1736173800"]
SCHEMA = {"t": "timestamp"}


def read(tmp_path, cells, suffix="csv", **source):
    path = tmp_path / f"t.{suffix}"
    write_csv(path, {"t": cells}) if suffix == "csv" else pq.write_table(
        pa.table({"t": cells}), path
    )
    return Read(path, SCHEMA, **source)


def years(result):
    return [datetime.fromtimestamp(seconds, UTC).year for seconds in result.columns["t"]]


def test_the_zone_is_that_of_times_that_carry_none(tmp_path):
    def seconds(cells, suffix="csv", **source):
        return read(tmp_path, cells, suffix, timezone=CHICAGO, **source).columns["t"]

    assert seconds(LOCAL) == seconds(TIMES, "parquet") == SECONDS
    assert seconds([*LOCAL, *ZONED, "6 Jan 2025 8:30 am"]) == SECONDS + SECONDS[:1] * 5
    assert seconds(pa.array(SECONDS, pa.timestamp("s", "Asia/Seoul")), "parquet") == SECONDS
    assert seconds([date(2025, 1, 6)], "parquet") == [SECONDS[0] - 8.5 * 3600]
    assert seconds(LOCAL, where="t <= 2025-01-06T08:30") == SECONDS[:1]
    splits = {"time": {"column": "t", "from": {"eval": "2025-01-06T08:31"}}}
    assert read(tmp_path, LOCAL[:2], timezone=CHICAGO, splits=splits).splits == ["train", "eval"]
    with pytest.raises(skewless.JobError, match=f'unknown timezone.*"{CHICAGO}"'):
        read(tmp_path, LOCAL, timezone="America/Chicgo")


def test_a_partition_is_moved_once(tmp_path):
    for name in ("t=2025-01-06 08%3A30", "t=1736173800"):
        (tmp_path / name).mkdir()
        write_csv(tmp_path / name / "a.csv", {"n": [1]})
    assert Read(tmp_path, SCHEMA | {"n": "int"}, timezone=CHICAGO).columns["t"] == SECONDS[:1] * 2


def test_local_hours_in_the_records_and_in_serving(run, tmp_path):
    features = {
        "t": [],
        "hour": {"from": "t", "ops": [{"date_part": "hour"}]},
        "utc": {"from": "t", "ops": [{"date_part": {"part": "hour", "timezone": "UTC"}}]},
        "is_first": {"expr": 't == "2025-01-06T08:30"'},
    }
    output = run({"t": TIMES}, SCHEMA, features, source={"timezone": CHICAGO})
    assert scalars(output, "hour") == [8, 1, 3, 1, 12]
    assert scalars(output, "utc") == [14, 6, 8, 6, 17]
    assert scalars(output, "is_first") == [1, 0, 0, 0, 0]
    output.export(None, tmp_path / "export")
    expected = SECONDS + SECONDS[:1] * 4
    assert serve(tmp_path / "export", "serve_text", t=LOCAL + ZONED)["t"].tolist() == expected
    assert output.transform({"t": LOCAL + ZONED})["t"].tolist() == expected
    assert output.verify(tmp_path / "export")


@pytest.mark.parametrize("cells", [LOCAL, pa.array(TIMES), [*ZONED * 99, LOCAL[0]], [20250106]])
def test_date_part_moves_no_time_whose_zone_is_unknown(run, cells):
    features = {"t": [{"date_part": {"part": "hour", "timezone": CHICAGO}}]}
    with pytest.raises(skewless.DataError, match=f"has no time zone.*source.timezone: {CHICAGO}"):
        run({"t": cells}, SCHEMA, features)


def test_a_lookups_times_are_in_the_sources_zone(run, tmp_path):
    table = write_csv(tmp_path / "l.csv", {"k": [1], "t": LOCAL[:1]})
    ops = [{"date_part": {"part": "hour", "timezone": CHICAGO}}, {"fill_missing": 0}]
    job = {"k": [1]}, {"k": "int"}, {"hour": {"from": "l.t", "ops": ops}}
    lookups = {"l": {"path": table, "key": "k", "schema": SCHEMA}}
    with pytest.raises(skewless.DataError, match=r"l.csv:2: .* has no time zone"):
        run(*job, lookups=lookups)
    assert scalars(run(*job, lookups=lookups, source={"timezone": CHICAGO}), "hour") == [8]


@pytest.mark.parametrize("kind", ["int32", "int64", "float64"])
def test_typed_numbers_are_dates_as_in_a_csv(tmp_path, kind):
    cells = pa.array([20250131, 20240229, 19991231], kind)
    assert years(read(tmp_path, cells, "parquet")) == [2025, 2024, 1999]
    assert years(read(tmp_path, cells, "parquet", epoch_unit="s")) == [1970] * 3
    since_start = pa.array(range(0, 30_000_000, 100_000), kind)
    assert read(tmp_path, since_start, "parquet").columns["t"] == since_start.tolist()


TODAY = 1_738_281_600
DAYS = [date(2024, 6, 1) + timedelta(n) for n in range(200)]
DIGIT_FORMS = ["%y%m%d07", "%y%m%d1230", "%m%d%y", "%G%V", "1%y%m%d", "%Y%m%d123000123"]
YEAR_FIRST_FORMS = ["%y-%m-%d", "%y/%m/%d 08:30", "%y.%m.%d"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("cells", "row", "setting"),
    [
        ([TODAY * 1000] * 3000 + [TODAY], 3001, "epoch_unit"),
        ([TODAY, TODAY, TODAY * 1000], 1, "epoch_unit"),
        ([TODAY * 10**9] * 9 + [TODAY * 1000], 10, "epoch_unit"),
        ([202501311230, 202412010000], 1, "epoch_unit"),
        ([20250131123059], 1, "epoch_unit"),
        ([202501, 202412], 1, "epoch_unit"),
        ([31012025, 1022025, 20122024], 1, "epoch_unit"),
        ([250131, 991231], 1, "epoch_unit"),
        ([20250131, 20250201, 99991231], 3, "missing_values"),
        ([20250131, 0, 20250201], 2, "missing_values"),
        (["4/23/85", "7/16/68", "30 Nov 67"], 2, "latest_year"),
        *[([int(f"{day:{form}}") for day in DAYS], 1, "epoch_unit") for form in DIGIT_FORMS],
        *[([f"{day:{form}}" for day in DAYS], 1, "day_first") for form in YEAR_FIRST_FORMS],
    ],
)
def test_times_that_their_column_shows_to_be_misread(tmp_path, suffix, cells, row, setting):
    line = row + (suffix == "csv")
    with pytest.raises(skewless.DataError, match=rf't.{suffix}:{line}: .*"t".*source.{setting}'):
        read(tmp_path, cells, suffix)


def test_clean_dates_with_two_digit_years_pass(tmp_path):
    assert years(read(tmp_path, [f"{day:%d/%m/%y}" for day in DAYS])) == [2024] * len(DAYS)
    for day, source in [("01", {}), ("31", {}), ("15", {"day_first": True})]:
        cells = [f"{day}.12.{year:02}" for year in range(1, 25)]
        assert years(read(tmp_path, cells, **source)) == list(range(2001, 2025))


def test_an_abbreviation_is_not_taken_for_a_misspelt_zone(tmp_path):
    with pytest.raises(skewless.JobError, match="Give an IANA name"):
        read(tmp_path, LOCAL, timezone="KST")


def test_clean_times_near_those_pass(tmp_path):
    one_minute = list(range(1_701_011_200, 1_701_011_260))  # or 2017-01-01 12:00 to 12:59
    assert read(tmp_path, one_minute).columns["t"] == one_minute
    births = np.random.default_rng(0).integers(-(10**9), 10**9, 5000)
    assert read(tmp_path, births * 1000).columns["t"] == births.tolist()
    assert years(read(tmp_path, ["4/23/85", "7/16/68"], latest_year=2026)) == [1985, 1968]
    listed = read(tmp_path, [20250131, 20250201, 0], missing_values="0")
    assert (years(listed), len(listed.rejects)) == ([2025, 2025], 1)
    assert read(tmp_path, ["4/23/85", "7/16/2168", "9999-12-31"]).warnings == []
    due = date.today() + timedelta(800)
    result = read(tmp_path, ["4/23/20", f"{due:%m/%d/%y}"])
    assert years(result) == [2020, due.year]
    assert "a date in the future" in result.warnings[0]
