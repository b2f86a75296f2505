"""A whole run: its pipeline, its shards, and its retries."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import skewless
from forks import forked, forked_command
from skewless.pipelines.runners.chain import Worker
from skewless.pipelines.runners.runner import Runner
from skewless.pipelines.sinks import base
from skewless.pipelines.stages import merge, write
from skewless.pipelines.stages import shards as sharding
from support import (
    numbers_job,
    rejects,
    scalars,
    shard_records,
    snapshot,
    trips,
    trips_job,
    write_csv,
    write_job,
)


@pytest.mark.without_beam
def test_a_rerun_with_fewer_shards_leaves_each_row_once_and_in_order(tmp_path):
    skewless.run(numbers_job(tmp_path, 1000, shards=3))
    job = numbers_job(tmp_path, 1000, shards=2, compression="gzip")
    with pytest.raises(skewless.OutputError, match="Pass overwrite=True"):
        skewless.run(job)
    output = skewless.run(job, overwrite=True)
    assert sorted(os.listdir(tmp_path / "out/train")) == [
        "part-00000-of-00002.tfrecord.gz",
        "part-00001-of-00002.tfrecord.gz",
    ]
    assert scalars(output, "n") == list(range(1000))
    assert [shard.rows for shard in output.manifest.splits["train"].shards] == [500, 500]
    assert output.verify()


@pytest.mark.without_beam
def test_there_are_exactly_as_many_shards_as_asked_even_with_fewer_rows(tmp_path):
    output = skewless.run(numbers_job(tmp_path, 2, shards=4, compression="gzip"))
    assert sorted(len(shard_records(path)) for path in (tmp_path / "out/train").iterdir()) == [
        0,
        0,
        1,
        1,
    ]
    assert output.verify()


@pytest.mark.parametrize("settings", [{}, {"shuffle": True}, {"shuffle": True, "shards": 2}])
@pytest.mark.without_beam
def test_data_of_many_shards_size(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(sharding, "SHARD_BYTES", 8000)
    output = skewless.run(numbers_job(tmp_path, 4000, **settings))
    numbers = scalars(output, "n")
    assert sorted(numbers) == list(range(4000))
    assert len(output.manifest.splits["train"].shards) == settings.get(
        "shards", pytest.approx(14, abs=6)
    )
    assert "rows through the saved graph" in output.verify()[-1]
    if settings:
        assert all(
            0.3 < np.mean(chunk < 2000) < 0.7 for chunk in np.array_split(np.array(numbers), 20)
        )
    else:
        assert numbers == list(range(4000))


def test_a_write_that_fails_midway_and_runs_again_gives_every_row_once(tmp_path, monkeypatch):
    """The local runner has no retries, so this adds a cluster's, and repeats each bundle."""
    add, run_task, failed = base.PieceWriter.add, Worker.run_task, set()

    def failing_add(self, records, sampled):
        add(self, records, sampled)
        if self._data not in failed:
            failed.add(self._data)
            self._writer._put(b"torn")
            raise ConnectionError

    def retried(self, index, task):
        try:
            run_task(self, index, task)
        except RuntimeError:
            run_task(self, index, task)
        self._stage.result_file(index).remove()  # as if its twin had not finished yet
        return run_task(self, index, task)

    monkeypatch.setattr(base.PieceWriter, "add", failing_add)
    monkeypatch.setattr(Worker, "run_task", retried)
    output = skewless.run(
        numbers_job(tmp_path, 1000, shards=3), ["--direct_runner_bundle_repeat=1"]
    )
    assert len(failed) > 2
    assert scalars(output, "n") == list(range(1000))
    assert dataclasses.astuple(output.manifest.rows) == (1000, 1000, 0, 0)
    assert output.verify()


@pytest.mark.without_beam
def test_rejects_take_no_part_in_fitting_and_too_many_publish_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("x,n\n1,1\n1000,oops\n3,2\n")
    job = {
        "source": {"path": "a.csv"},
        "schema": {"x": "float", "n": "int"},
        "features": {"x": ["z_score"]},
        "output": {"path": "out"},
    }
    done = forked_command("run", write_job(tmp_path, job).name, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert 'a.csv:3: column "n": "oops" is not an int.' in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "job.yaml"]
    job["source"]["max_rejects"] = 0.5
    output = skewless.run(write_job(tmp_path, job))
    assert scalars(output, "x") == [-1, 1]
    assert rejects(output) == [
        {
            "file": str(tmp_path / "a.csv"),
            "line": 3,
            "column": "n",
            "reason": '"oops" is not an int',
            "raw": '{"x": "1000", "n": "oops"}',
        }
    ]


def test_tf_transform_opens_the_output_and_reproduces_the_records(trips_output):
    import tensorflow_transform as tft

    opened = tft.TFTransformOutput(trips_output.path)
    assert opened.vocabulary_by_name("city") == [b"Seoul", b"Busan", b"New York", b"Lagos"]
    assert opened.num_buckets_for_transformed_feature("city") == 5
    records = shard_records(next(Path(trips_output.path, "train").iterdir()))
    assert set(tf.io.parse_example(records, opened.transformed_feature_spec())) == {
        "id",
        "city",
        "fare",
        "stops",
        "tipped",
    }
    raw_spec = {name: spec for name, spec in opened.raw_feature_spec().items() if name != "tipped"}
    features = {"id": {"int64_list": {"value": [7]}}, "city": {"bytes_list": {"value": [b"Busan"]}}}
    raw = tf.io.parse_example(
        [tf.train.Example(features={"feature": features}).SerializeToString()], raw_spec
    )
    got = opened.transform_features_layer()(raw)
    assert {name: int(got[name][0]) for name in ("id", "city", "stops")} == {
        "id": 7,
        "city": 1,
        "stops": 3,
    }
    assert "tipped" not in got


def test_the_pipeline_of_700_columns_has_the_stages_of_one_of_10(tmp_path, monkeypatch):
    import apache_beam as beam

    sizes = []

    def count(self, transform):
        _ = (pipeline := beam.Pipeline(runner="FnApiRunner")) | transform
        sizes.append(len(pipeline.to_runner_api().components.transforms))
        raise StopIteration

    monkeypatch.setattr(Runner, "run_pipeline", count)
    for numeric, words in [(5, 5), (500, 200)]:
        ops = {f"n{i}": "z_score" for i in range(numeric)} | {
            f"w{i}": "vocabulary" for i in range(words)
        }
        job = {
            "schema": dict.fromkeys(ops, "int"),
            "features": {name: [op] for name, op in ops.items()},
        }
        with pytest.raises((StopIteration, RuntimeError)):
            skewless.run(job, data={name: [1] for name in ops}, output=tmp_path / "out")
    assert sizes[0] == sizes[1] > 10


def test_a_run_is_one_chain_that_a_plain_pipeline_takes_to_a_published_output(
    tmp_path, monkeypatch
):
    import apache_beam as beam

    shapes = []

    def in_a_plain_pipeline(self, transform):
        with beam.Pipeline(runner="FnApiRunner") as pipeline:
            _ = pipeline | transform
            shapes.append(pipeline.to_runner_api().components.transforms.values())
        assert skewless.load(tmp_path / "out").verify()

    monkeypatch.setattr(Runner, "run_pipeline", in_a_plain_pipeline)
    skewless.run(trips_job(write_csv(tmp_path / "trips.csv", trips(50)), tmp_path / "out"))
    [transforms] = shapes
    leaves = [t for t in transforms if re.search("impulse|pardo|group_by_key", t.spec.urn)]
    assert {len(leaf.outputs) for leaf in leaves} == {1}
    inputs = [name for leaf in leaves for name in leaf.inputs.values()]
    assert len(inputs) == len(set(inputs)) == len(leaves) - 1


def test_too_many_rejects_stop_a_run_before_it_fits_or_writes(tmp_path, monkeypatch):
    reached = []
    for stage in (merge.Merge, write.Write):
        monkeypatch.setattr(stage, "tasks", lambda self: reached.append(self) or [])
    job = numbers_job(tmp_path, 10)
    (tmp_path / "n.csv").write_text("n\n1\noops\n")
    with pytest.raises(skewless.DataError, match="1 of 2 rows were rejected"):
        skewless.run(job)
    assert reached == []


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.without_beam
def test_every_stage_can_be_finished_twice(tmp_path, monkeypatch, can_exchange):
    """As when a worker dies just before it commits its result. Publishing must not swap back."""
    finish = Worker.finish

    def twice(self, *results):
        finish(self, *results)
        self._stage.output.file.remove()
        finish(self, *results)

    monkeypatch.setattr(Worker, "finish", twice)
    if not can_exchange:
        monkeypatch.setattr("skewless.storage.publishing.exchange", lambda *_: False)
    skewless.run(numbers_job(tmp_path, 5))
    output = skewless.run(numbers_job(tmp_path, 6), overwrite=True)
    assert scalars(output, "n") == list(range(6))
    assert output.verify()
    expected = {"manifest.json", *output.manifest.files, *output.manifest.shard_paths}
    assert snapshot(output.path).keys() == expected


def test_an_endless_row_is_refused_under_a_cap_on_memory(tmp_path):
    import gzip

    (tmp_path / "a.csv.gz").write_bytes(
        gzip.compress(b'n\n1\n"') + gzip.compress(b"x" * 10**7) * 1000
    )
    job = {
        "source": {"path": "a.csv.gz"},
        "schema": {"n": "int"},
        "features": {"n": []},
        "output": {"path": "out"},
    }
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))"
    with forked("run", write_job(tmp_path, job), cwd=tmp_path, before=cap) as process:
        process.join(120)
        assert process.exitcode == 1
        assert "a.csv.gz:3: a row is longer than the limit" in process.printed()[1]
