from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from skewless.cli.main import main
from support import Read, scalars, write_csv, write_job

SECONDS = [int(datetime(year, 6, 1, tzinfo=UTC).timestamp()) for year in (1985, 1971, 1968, 2001)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("unit", "ticks"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_times_near_1970_have_their_columns_unit(tmp_path, suffix, unit, ticks):
    columns = {"t": [seconds * ticks + ticks - 1 for seconds in SECONDS]}
    write_csv(tmp_path / "t.csv", columns)
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    read = Read(tmp_path / f"t.{suffix}", {"t": "timestamp"})
    assert (read.columns["t"], read.detected["epoch_units"]) == (SECONDS, {"t": unit})


def test_the_unit_is_that_of_all_rows_in_all_files(tmp_path):
    write_csv(tmp_path / "a.csv", {"t": [86_400_000] * 2500 + [1_738_333_800_000] * 100})
    write_csv(tmp_path / "b.csv", {"t": [172_800_000]})
    assert set(Read(tmp_path, {"t": "timestamp"}).columns["t"]) == {86_400, 172_800, 1_738_333_800}


def test_the_job_sets_it_for_one_column_or_for_all(tmp_path):
    path = write_csv(tmp_path / "t.csv", {"a": [86_400_000, 20_250_131], "b": [5_000_000] * 2})
    schema = {"a": "timestamp", "b": "timestamp"}
    assert Read(path, schema, epoch_unit="ms").columns == {"a": [86_400, 20_250], "b": [5000] * 2}
    assert Read(path, schema, epoch_unit={"a": "ms"}).columns["b"] == [5_000_000] * 2
    for wrong, message in (("days", "epoch_unit.*ms"), ({"c": "ms"}, 'epoch_unit.*"c"')):
        with pytest.raises(skewless.JobError, match=message):
            Read(path, schema, epoch_unit=wrong)


def test_it_is_printed_and_kept_for_new_data(tmp_path, capsys):
    write_csv(tmp_path / "t.csv", {"t": [1_738_333_800_000] * 3})
    job = {"source": {"path": "t.csv"}, "schema": {"t": "timestamp"}, "features": {"t": []}}
    assert main(["run", str(write_job(tmp_path, job | {"output": {"path": "out"}}))]) == 0
    printed = "".join(capsys.readouterr())
    assert '"t" in epoch milliseconds' in printed
    applied = skewless.load(tmp_path / "out").apply({"t": [86_400_000]}, tmp_path / "applied")
    assert scalars(applied, "t") == [86_400]
