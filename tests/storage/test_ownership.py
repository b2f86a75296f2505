"""A write replaces only what skewless wrote, and never what it is made from."""

import os
import shutil
from pathlib import Path

import keras
import pytest

import skewless
from forks import forked_command
from skewless.cli.main import main
from support import ROOT, numbers_job, snapshot, trips, write_csv, write_job

pytestmark = pytest.mark.without_beam
EXPORT = ROOT / "tests/release/format1/keyed/export"


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {name: text.encode() for name, text in files.items()}


def test_overwriting_keeps_the_jobs_own_files_and_all_else_of_the_users(copy, tmp_path):
    own = put(
        copy,
        {
            "raw/words.csv": "word\nb\na\n",
            "words.txt": "a\nb\n",
            "serving/notes.txt": "mine",
            "serving/1/assets/cit": "mine",
            "serving/1/variables/variables.index.bak": "mine",
            "backup/manifest.json": "{}",
            "backup/1/assets.extra/skewless.json": "{}",
            "train/.DS_Store": "",
        },
    )
    shutil.copytree(EXPORT, copy / "serving/1", dirs_exist_ok=True)
    shutil.copytree(EXPORT, copy / "serving/2")
    shutil.copy(ROOT / "examples/own_ops.py", copy)
    (copy / "empty").mkdir()
    (copy / "raw").chmod(0o700)
    (copy / "link").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "data").symlink_to(copy / "raw")
    job = {
        "source": {"path": "../data/words.csv"},
        "schema": {"word": "string"},
        "features": {"word": [{"vocabulary": {"file": "words.txt"}}]},
        "plugins": ["own_ops.py"],
        "output": {"path": "."},
    }
    output = skewless.run(write_job(copy, job), overwrite=True)
    assert output.to_pandas()["word"].tolist() == [1, 0]
    after = snapshot(copy)
    assert {name: after[name] for name in own} == own
    others = {name for name in after if "__pycache__" not in name} - {*output.manifest.paths}
    assert others == {*own, "manifest.json", "job.yaml", "own_ops.py"}
    assert not (copy / "eval").exists() and not (copy / "serving/2").exists()
    assert (copy / "empty").is_dir() and (copy / "link").is_symlink()
    assert (copy / "raw").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("what", ["source", "lookup", "vocabulary", "schema"])
def test_an_output_is_not_replaced_by_one_that_reads_it(copy, tmp_path, what):
    (tmp_path / "link").symlink_to(copy)
    job, sample = numbers_job(tmp_path, 5), str(tmp_path / "link/sample.parquet")
    tokens = str(next((tmp_path / "link/transform_fn/assets").iterdir()))
    if what == "schema":
        job |= {"source": {"path": write_csv(tmp_path / "t.csv", trips(5))}, "features": {"id": []}}
    job |= {
        "source": {"source": {"path": sample}},
        "lookup": {
            "lookups": {
                "t": {"path": sample, "key": "id", "from": "n", "schema": {"fare": "float"}}
            },
            "features": {"n": {"from": "t.fare", "ops": ["z_score"]}},
        },
        "vocabulary": {"features": {"n": [{"vocabulary": {"file": tokens}}]}},
        "schema": {"schema": str(tmp_path / "link/metadata/schema.pbtxt")},
    }[what]
    before = snapshot(copy)
    with pytest.raises(skewless.JobError, match=r"would replace .*link/.*which it is made from"):
        skewless.run(job, output=copy, overwrite=True)
    assert snapshot(copy) == before


@pytest.mark.parametrize("name", ["thesis.txt", "report.html"])
def test_a_copy_of_a_manifest_makes_no_output_of_a_folder(trips_output, tmp_path, name):
    put(tmp_path / "out", {name: "mine"})
    shutil.copy(Path(trips_output.path, "manifest.json"), tmp_path / "out")
    with pytest.raises(skewless.OutputError, match="not a skewless output, so it is left alone"):
        skewless.run(numbers_job(tmp_path, 5), overwrite=True)
    assert sorted(os.listdir(tmp_path / "out")) == sorted(["manifest.json", name])


@pytest.mark.parametrize("name", ["train/mine.tfrecord", "test", "test/rows.csv"])
def test_a_users_file_in_the_place_of_a_split_stops_the_overwrite(copy, tmp_path, name):
    put(copy, {name: "mine"})
    job = numbers_job(tmp_path, 5) | {"splits": {"fractions": {"train": 0.5, "test": 0.5}}}
    before = snapshot(copy)
    with pytest.raises(skewless.OutputError, match=f"{name}: skewless didn't write this"):
        skewless.run(job, output=copy, overwrite=True)
    assert snapshot(copy) == before


def test_an_export_and_predictions_keep_the_users_files_too(trips_output, tmp_path):
    export = shutil.copytree(EXPORT, tmp_path / "export")
    own = put(export, {"model.keras": "mine", "assets.extra/card.md": "mine"})
    trips_output.export(None, export, overwrite=True)
    assert snapshot(export).items() >= own.items() and not (export / "assets/city_again").exists()

    loaded, scores = skewless.load_export(export), tmp_path / "scores"
    loaded.predict_files(write_csv(tmp_path / "new.csv", trips(5)), scores)
    (tmp_path / "new.csv").rename(scores / "_new.csv")
    assert loaded.predict_files(scores / "_new.csv", scores, overwrite=True).rows == 5
    assert (scores / "_new.csv").exists()
    with pytest.raises(skewless.JobError, match="which it is made from"):
        loaded.predict_files(scores / "part-00000.parquet", scores, overwrite=True)


def test_a_saved_model_that_is_not_ours_is_left_alone(trips_output, tmp_path):
    theirs = shutil.copytree(EXPORT, tmp_path / "theirs")
    shutil.rmtree(theirs / "assets.extra")
    with pytest.raises(skewless.OutputError, match="not a skewless export"):
        trips_output.export(None, theirs, overwrite=True)


def test_a_file_replaces_only_one_of_its_kind(trips_output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_csv("week.csv", trips(50))
    put(tmp_path, {"index.html": "<!doctype html>", "compose.yaml": "services: {}", "m.keras": "x"})
    put(tmp_path, {"map.json": '{"type": "FeatureCollection", "features": []}'})
    put(tmp_path, {"rows.json": '{"source": "web", "label": 1}'})
    Path("link.html").symlink_to("week.csv")
    os.mkfifo("pipe")
    before = snapshot(tmp_path)
    for name in ("week.csv", "link.html", "index.html", "pipe", "."):
        assert main(["drift", trips_output.path, "week.csv", "--report", name]) == 1
        assert "is not a drift report, so it is left alone" in capsys.readouterr().err
    assert main(["init", "rows.json", "-o", "rows.json", "--overwrite"]) == 1
    assert "that is the data itself" in capsys.readouterr().err
    for name in ("index.html", "compose.yaml", "map.json"):
        assert main(["init", "week.csv", "-o", name, "--overwrite"]) == 1
        assert "is not a job file, so it is left alone" in capsys.readouterr().err
    with pytest.raises(skewless.OutputError, match="is not a Keras model"):
        trips_output.save_model(keras.Sequential(), "m.keras")
    assert snapshot(tmp_path) == before

    put(tmp_path, {"drift.html": "", "job.yaml": "source: [unclosed"})
    for _ in range(2):
        trips_output.drift("week.csv", report="drift.html")
        assert main(["init", "week.csv", "--overwrite"]) == 0
    assert "50 new rows" in Path("drift.html").read_text()


def test_an_export_that_runs_out_of_room_says_so_and_leaves_the_earlier_one(trips_output, tmp_path):
    """A cap on file size fails writes as a full disk does, and needs no mount."""
    before = snapshot(shutil.copytree(EXPORT, tmp_path / "1").parent)
    cap = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 13, 1 << 13))"
    arguments = ["export", trips_output.path, "--to", "1", "--overwrite"]
    done = forked_command(*arguments, cwd=tmp_path, before=cap)
    assert (done.returncode, done.stderr) == (
        1,
        "1: File too large. Free some room, or choose another output.\n",
    )
    assert snapshot(tmp_path) == before
