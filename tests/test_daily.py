"""The manual's daily job, as written: from an event log to a server, and through the next days."""

import json
import shlex
import shutil
import subprocess

import numpy as np

import skewless
from forks import eventually
from manual import blocks
from skewless.cli.demo_data import demo_files
from support import SKEWLESS, post

A_DAY = 200


def made_up_days():
    """From 2026-11-29 to 12-31, which is cut short."""
    trips = demo_files(33 * A_DAY)["trips.csv"].drop(columns="fare")[: 10 - A_DAY]
    trips["trip_id"] = np.arange(len(trips))
    trips["rider"] = np.random.default_rng(0).integers(0, 100, len(trips))
    trips["start"] = np.datetime64("2026-11-29") + trips.index.values * np.timedelta64(432, "s")
    return {str(day): rows for day, rows in trips.groupby(trips.start.dt.date)}


def test_a_second_day_rolls_out_and_its_traffic_verifies_and_a_short_day_stops(tmp_path):
    def arrives(day):
        (folder := tmp_path / f"trips/day={day}").mkdir(parents=True)
        days[day].to_csv(folder / "part-0.csv", index=False)

    def ran(*command):
        return subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)

    def version_that_answers(rows):
        sent = rows.drop(columns="tipped").to_json(orient="records", date_format="iso")
        status, answer = post(url, {"instances": json.loads(sent)})
        assert status == 200, answer
        return answer["model_version"]

    def logged():
        return sum(file.read_text().count("\n") for file in tmp_path.glob("requests/*.jsonl"))

    for name, language in (("job.yaml", "yaml"), ("daily.sh", "bash"), ("train.py", "python3")):
        (tmp_path / name).write_text(blocks(language, "daily.md")[0][1])
    lines = blocks("sh", "daily.md")[0][1].replace(" &", " --port=0").splitlines()
    serve, verify = ([*SKEWLESS, *shlex.split(line, comments=True)[1:]] for line in lines)
    days = made_up_days()
    for day in list(days)[:-2]:
        arrives(day)
    assert (first := ran("bash", "daily.sh", "2026-12-29")).returncode == 0, first.stderr
    assert 'With --events past=PATH, a row needs "rider"' in first.stderr

    with subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert version_that_answers(days["2026-12-30"]) == "20261229"
            arrives("2026-12-30")
            assert (second := ran("bash", "daily.sh", "2026-12-30")).returncode == 0, second.stderr
            eventually(lambda: version_that_answers(days["2026-12-31"]) == "20261230")
            checked = ran(*verify, "--json")
            assert checked.returncode == 0, checked.stderr
            assert json.loads(checked.stdout)["log"]["requests"]["compared"] == A_DAY

            before = logged()
            version_that_answers(days["2026-12-30"].eval("miles = miles * 1.609").assign(rider=-1))
            eventually(lambda: logged() >= before + A_DAY)
            assert (in_km := ran(*verify)).returncode == 1
            assert f'Feature "miles" differs in {A_DAY} of {2 * A_DAY}' in in_km.stderr
            assert "a wrong key or time in a request picks other events" in in_km.stderr
        finally:
            server.terminate()

    assert skewless.load(tmp_path / "latest").splits == {"train": 25 * A_DAY, "eval": 3 * A_DAY}
    shutil.rmtree(tmp_path / "serving/20261230")  # a retry must not undo this rollback
    assert (again := ran("bash", "daily.sh", "2026-12-30")).returncode == 0 and not again.stdout
    arrives("2026-12-31")
    shutil.copytree(tmp_path / "trips/day=2026-12-30", tmp_path / "trips/day=2027-01-01")
    short = ran("bash", "daily.sh", "2027-01-01")
    assert (short.returncode, json.loads(short.stdout)["error"]["kind"]) == (1, "check")
    assert 'has 10 rows: day is "2026-12-31"' in short.stderr
    assert sorted(path.name for path in tmp_path.glob("serving/*")) == ["20261229"]
    assert max(path.name for path in tmp_path.glob("passed/*")) == "day=2026-12-30"
