"""Against a real SeaweedFS."""

import itertools
import json
import os
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from skewless.storage.locate import locate
from skewless.storage.object_store import ObjectPath
from support import command, small_model, trips, trips_job, write_csv, write_job


@pytest.fixture
def home(s3, tmp_path):
    """A prefix with trips in it, as two CSV files and as Parquet."""
    prefix, columns = uuid.uuid4().hex, trips(600)
    for half in (0, 1):
        write_csv(
            tmp_path / "half.csv",
            {name: values[half * 300 : half * 300 + 300] for name, values in columns.items()},
        )
        s3.upload_file(str(tmp_path / "half.csv"), "tests", f"{prefix}/in/part-{half}.csv")
    pq.write_table(pa.table(columns), tmp_path / "all.parquet")
    s3.upload_file(str(tmp_path / "all.parquet"), "tests", f"{prefix}/all.parquet")
    return f"s3://tests/{prefix}"


def keys(s3, url):
    prefix = url.removeprefix("s3://tests/") + "/"
    return {
        item["Key"].removeprefix(prefix)
        for item in s3.list_objects_v2(Bucket="tests", Prefix=prefix).get("Contents", [])
    }


def ids(output):
    return sorted(
        int(n) for split in output.splits for x, _ in output.dataset(split) for n in x["id"]
    )


def test_no_output_goes_into_another_and_an_overwrite_keeps_other_files(s3, home, trips_output):
    for folder in ("out", "out/earlier"):
        locate(trips_output.path).copy_tree_to(locate(f"{home}/{folder}"))
    before, job = keys(s3, home), trips_job(f"{home}/in/*.csv", f"{home}/out")
    with pytest.raises(skewless.OutputError, match=f"inside the skewless output {home}/out\\."):
        skewless.run(job, output=f"{home}/out/a/b")
    assert keys(s3, home) == before
    manifest = skewless.run(job, overwrite=True).manifest
    kept = {f"earlier/{name}" for name in ("manifest.json", *trips_output.manifest.paths)}
    assert keys(s3, f"{home}/out") == {"manifest.json", *manifest.paths, *kept}


@pytest.mark.parametrize("source", ["in/*.csv", "all.parquet"])
def test_from_s3_to_s3_and_on_to_serving(s3, home, tmp_path, source):
    job = trips_job(f"{home}/{source}", f"{home}/out")
    job["output"] |= {"shuffle": True, "shards": 2, "compression": "gzip"}
    skewless.run(job)
    output = skewless.load(f"{home}/out")
    assert ids(output) == list(range(600))
    assert not any(key.startswith(".") for key in keys(s3, output.path))
    output.export(small_model(output), f"{home}/serving/1")
    assert len(output.verify(f"{home}/serving/1")) == 6
    with pytest.raises(skewless.OutputError, match="not a skewless output"):
        skewless.run(job, output=f"{home}/serving", overwrite=True)
    with pytest.raises(skewless.JobError, match="which it is made from"):
        skewless.run(job | {"source": {"path": f"{home}/out/sample.parquet"}}, overwrite=True)
    locate(f"{home}/serving/1/notes.txt").write(b"mine")
    output.export(None, f"{home}/serving/1", overwrite=True)
    assert locate(f"{home}/serving/1/notes.txt").read() == b"mine"


def test_each_kind_of_export_replaces_the_other_and_one_that_was_killed(
    s3, home, trips_output, monkeypatch
):
    folder, write = f"{home}/serving/1", ObjectPath.create
    trips_output.export(None, folder)
    locate(f"{folder}/notes.txt").write(b"mine")

    def killed(file):
        if file.name == "model.onnx":
            raise KeyboardInterrupt
        return write(file)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ObjectPath, "create", killed)
        trips_output.export(None, folder, format="onnx", overwrite=True)
    assert keys(s3, folder) == {"notes.txt", "skewless.json"}
    with pytest.raises(skewless.OutputError):
        skewless.load_export(folder)
    trips_output.export(None, folder, format="onnx")
    assert keys(s3, folder) == {"notes.txt", "skewless.json", "model.onnx"}
    assert any("model.onnx: features match" in line for line in trips_output.verify(folder))
    trips_output.export(None, folder, overwrite=True)
    assert keys(s3, folder) & {"notes.txt", "skewless.json", "model.onnx"} == {"notes.txt"}


def test_predictions_from_s3_to_s3(s3, home, tmp_path):
    output = skewless.run(trips_job(f"{home}/in", tmp_path / "out"))
    output.export(None, f"{home}/serving/1")
    export = skewless.load_export(f"{home}/serving/1")
    for source in ("all.parquet", "in"):
        export.predict_files(f"{home}/{source}", f"{home}/scores", overwrite=True)
        parts = sorted(key for key in keys(s3, f"{home}/scores") if key != "_skewless.json")
        assert all(part.endswith(".parquet") for part in parts)
        files = [locate(f"{home}/scores/{part}").read() for part in parts]
        tables = [pq.read_table(pa.BufferReader(file)) for file in files]
        assert pa.concat_tables(tables)["id"].to_pylist() == list(range(600))


def test_a_users_function_and_separate_workers(servers, home, job_with_function, tmp_path):
    job = json.loads(job_with_function.read_text()) | {
        "source": {"path": f"{home}/in"},
        "output": {"path": f"{home}/out"},
    }
    flags = [*servers.job_service(), *servers.worker_pool()]
    done = command("run", write_job(tmp_path, job), *flags)
    assert done.returncode == 0, done.stderr
    assert "match the records" in skewless.load(f"{home}/out").verify()[-2]

    through_beam = ["run", write_job(tmp_path, job | {"analyzers": "beam"}), "--overwrite", *flags]
    assert "Give --temp_location" in command(*through_beam).stderr
    done = command(*through_beam, f"--temp_location={tmp_path}/temp")
    assert done.returncode == 0, done.stderr
    assert "match the records" in skewless.load(f"{home}/out").verify()[-2]


class Died(OSError):
    pass


@pytest.mark.parametrize(
    ("method", "calls", "rows"),
    [("write", 0, 600), ("copy_to", 0, 100), ("copy_to", 6, 100), ("remove_files", 0, 100)],
)
def test_an_overwrite_that_dies_leaves_a_whole_output(s3, home, monkeypatch, method, calls, rows):
    """It dies at one point of publishing after another, with no chance to clean up."""
    from skewless.storage.publishing import StorePublisher

    job = trips_job(f"{home}/in", f"{home}/out")
    job["output"]["shards"] = 3
    skewless.run(job)
    job["source"]["where"], job["output"]["shards"] = "id < 100", 2
    begin, original, count = StorePublisher.begin, getattr(ObjectPath, method), itertools.count()

    def dying(*arguments):
        if next(count) >= calls:
            raise Died("the store died")
        return original(*arguments)

    def begin_and_die(self, manifest):
        monkeypatch.setattr(ObjectPath, "remove_files", lambda *_: None)
        monkeypatch.setattr(ObjectPath, method, dying)
        return begin(self, manifest)

    monkeypatch.setattr(StorePublisher, "begin", begin_and_die)
    with pytest.raises(skewless.SkewlessError, match="the store died"):
        skewless.run(job, overwrite=True)
    monkeypatch.undo()
    survivor = skewless.load(f"{home}/out")
    assert ids(survivor) == list(range(rows))
    assert survivor.verify()
    manifest = skewless.run(job, overwrite=True).manifest
    shards = {shard.path for split in manifest.splits.values() for shard in split.shards}
    assert keys(s3, f"{home}/out") == {"manifest.json", *manifest.files, *shards}


def test_publishing_can_be_tried_again(s3, home, monkeypatch):
    """A first run, which may overwrite nothing, has each step done twice."""
    from skewless.storage.publishing import StorePublisher

    for name in ("begin", "copy", "commit"):
        step = getattr(StorePublisher, name)
        monkeypatch.setattr(StorePublisher, name, lambda *a, step=step: [step(*a), step(*a)][1])
    output = skewless.run(trips_job(f"{home}/in", f"{home}/out"))
    assert ids(output) == list(range(600))
    assert not any(key.startswith(".") for key in keys(s3, output.path))


def test_a_run_resumes_unless_its_data_changed(s3, home, monkeypatch):
    from skewless.pipelines.stages.write import Write

    job, copy_to = trips_job(f"{home}/in", f"{home}/out"), ObjectPath.copy_to

    def dying(source, target):
        if "/out/train/" in target.path:
            raise Died("the store died")
        copy_to(source, target)

    with monkeypatch.context() as patch, pytest.raises(skewless.SkewlessError, match="store died"):
        patch.setattr(ObjectPath, "copy_to", dying)
        skewless.run(job, resume=True)
    file = locate(f"{home}/in") / min(keys(s3, f"{home}/in"))
    file.write((text := file.read()).replace(b"Seoul", b"Sejon"))
    with pytest.raises(skewless.JobError, match=f"{file.name} has changed"):
        skewless.run(job, resume=True)
    file.write(text)
    monkeypatch.setattr(Write, "run", None)
    output = skewless.run(job, resume=True)
    assert ids(output) == list(range(600))
    assert not any(key.startswith(".") for key in keys(s3, output.path))


def test_beams_flags_count_and_a_new_process_opens_the_output(home, tmp_path):
    job = write_job(tmp_path, trips_job(f"{home}/in", f"{home}/out"))
    flags = ["--s3_access_key_id=dummy", "--s3_secret_access_key=dummy"]
    done = command("run", job, *flags, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert done.returncode == 0, done.stderr
    assert "match the records" in command("verify", f"{home}/out").stdout


def test_beams_flags_reach_a_bare_worker_pool(servers, home, tmp_path, monkeypatch):
    flags = [f"--s3_endpoint_url={os.environ['AWS_ENDPOINT_URL']}", "--s3_disable_ssl"]
    flags += ["--s3_access_key_id=dummy", "--s3_secret_access_key=dummy", "--s3_region_name=a-b-1"]
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        job = write_job(tmp_path, trips_job(f"{home}/in", f"{home}/out"))
        done = command("run", job, *servers.job_service(), *servers.worker_pool(), *flags)
    assert done.returncode == 0, done.stderr
    assert ids(skewless.load(f"{home}/out")) == list(range(600))


def test_a_store_that_refuses_gives_a_clear_error(home, tmp_path):
    job = write_job(tmp_path, trips_job(f"{home}/in", "out"))
    done = command("run", job, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "your credentials" in done.stderr
