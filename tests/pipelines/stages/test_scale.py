"""Much data, with the limits made small: merging in a tree, and shuffling in rounds."""

import gzip
import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import skewless
from skewless.pipelines.runners.chain import Worker
from skewless.pipelines.sinks import tfrecord
from skewless.pipelines.stages import merge
from skewless.pipelines.stages import shards as sharding
from skewless.pipelines.stages.stage import Chain, ParallelStage
from skewless.storage.disk import LocalPath
from skewless.storage.workspace import Workspace
from support import numbers_job, scalars, snapshot, write_csv

pytestmark = pytest.mark.without_beam

FUNCTION = """
import tensorflow_transform as tft


def preprocessing_fn(inputs):
    ids = tft.compute_and_apply_vocabulary(inputs["word"], top_k=40, vocab_filename="own")
    return {"own": ids, "centred": inputs["x"] - tft.mean(inputs["x"])}
"""


@pytest.fixture
def reads(monkeypatch):
    """By kind of stage, for each of its tasks, the files of other tasks that it read.

    It needs the tasks to run in turn, as they do without Beam.
    """
    by_stage, opened = {}, []
    run_task, open_file = Worker.run_task, LocalPath.open

    def recorded(self, *task):
        opened.clear()
        result = run_task(self, *task)
        own = {path for path in opened if "-files" in path and not path.endswith(".index")}
        by_stage.setdefault(type(self._stage).__name__, []).append(own)
        return result

    monkeypatch.setattr(Worker, "run_task", recorded)
    monkeypatch.setattr(LocalPath, "open", lambda file: opened.append(file.path) or open_file(file))
    return by_stage


def test_a_tree_of_merges_and_vocabularies_split_by_hash_fit_exactly(tmp_path, monkeypatch, reads):
    monkeypatch.setattr(merge, "FAN_IN", 8)
    monkeypatch.setattr(merge, "SHARE_BYTES", 10_000)
    rng = np.random.default_rng(0)
    words, codes = [f"w{n % 900}" for n in rng.zipf(1.1, 3000)], rng.zipf(1.1, 3000) % 700
    xs = rng.integers(0, 1000, 3000)
    path = write_csv(tmp_path / "a.csv", {"word": words, "code": codes, "x": xs})
    (tmp_path / "own.py").write_text(FUNCTION)
    job = {
        "source": {"path": path, "range_bytes": 1000},
        "schema": {"word": "string", "code": "int", "x": "float"},
        "features": {
            "word": [{"vocabulary": {"min_count": 2}}],
            "code": [{"vocabulary": 50}],
            "seen": {"from": "word", "ops": ["count"]},
            "x": ["z_score"],
        },
        "preprocessing_fn": str(tmp_path / "own.py"),
    }
    output = skewless.run(job, output=tmp_path / "out")

    def ids(values, top_k=None, least=1):
        counts = sorted(
            ((n, token) for token, n in Counter(map(str, values)).items()), reverse=True
        )
        tokens = [token for n, token in counts if n >= least][:top_k]
        return [tokens.index(v) if v in tokens else len(tokens) for v in map(str, values)]

    assert scalars(output, "word") == ids(words, least=2)
    assert scalars(output, "code") == ids(codes, 50)
    assert scalars(output, "own") == [n if n < 40 else -1 for n in ids(words, 40)]
    assert scalars(output, "seen") == [words.count(word) for word in words]
    assert scalars(output, "x") == pytest.approx((xs - xs.mean()) / xs.std(), abs=1e-6)
    assert scalars(output, "centred") == pytest.approx(xs - xs.mean(), abs=1e-3)
    fitted = output.manifest.features["code"].ops[-1].fitted
    assert (fitted["distinct"], fitted["ints"]) == (len(set(codes)), True)

    ranges = len(reads["Scan"])
    assert 25 < ranges <= 49
    assert len(reads["CountShares"]) >= 3 * 2
    assert max(map(len, reads["MergeNeighbours"] + reads["CountShares"])) <= 7
    assert max(map(len, reads["Merge"])) < ranges / 2


@pytest.mark.parametrize(
    ("shard_bytes", "settings"),
    [(1 << 20, {}), (1 << 20, {"shards": 40, "compression": "gzip"}), (4000, {"shards": 3})],
)
def test_a_shuffle_in_rounds_mixes_every_row_once_with_few_reads_by_each_task(
    tmp_path, monkeypatch, reads, shard_bytes, settings
):
    monkeypatch.setattr("skewless.pipelines.stages.shards.FAN_IN", 4)
    monkeypatch.setattr(sharding, "SHARD_BYTES", shard_bytes)
    monkeypatch.setattr(tfrecord, "_FRAME_BYTES", 500)
    job = numbers_job(tmp_path, 6000, shuffle=True, **settings)
    job["source"]["range_bytes"] = 600
    output = skewless.run(job)
    numbers = np.array(scalars(output, "n"))
    assert sorted(numbers) == list(range(6000))
    rows = [shard.rows for shard in output.manifest.splits["train"].shards]
    assert rows == [6000 // settings.get("shards", 1)] * settings.get("shards", 1)
    for tenth in np.array_split(numbers, 10):  # 60 from each tenth of the input, give or take 7
        assert np.abs(np.bincount(tenth // 600) - 60).max() < 30
    assert abs(np.corrcoef(numbers[:-1], numbers[1:])[0, 1]) < 0.05
    assert "rows through the saved graph" in output.verify()[-1]

    assert max(map(len, reads["Mix"])) <= 4 < len(reads["Write"]) / 4
    readers = Counter(itertools.chain(*reads["Mix"], *reads["Assemble"]))
    assert max(readers.values()) <= 2 * 4  # more than 4 only for rows to fit in memory


def test_rounds_give_the_same_shards_for_any_number_of_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("skewless.pipelines.stages.shards.FAN_IN", 3)
    monkeypatch.setattr(merge, "FAN_IN", 3)
    job = numbers_job(tmp_path, 3000, shuffle=True, shards=2) | {"features": {"n": ["z_score"]}}
    job["splits"] = {"fractions": {"train": 0.999, "eval": 0.001, "test": 0}}
    one = skewless.run(job, output=tmp_path / "1")
    three = skewless.run(job, ["--direct_num_workers=3"], output=tmp_path / "3")
    assert one.manifest.splits == three.manifest.splits
    assert sum(one.splits.values()) == 3000


def test_few_rows_from_many_ranges_take_few_reads(tmp_path, reads):
    job = numbers_job(tmp_path, 1080)
    job["source"]["range_bytes"] = 16
    assert scalars(skewless.run(job), "n") == list(range(1080))
    assert len(reads["Scan"]) > 256
    assert max(map(len, reads["Assemble"])) ** 2 <= len(reads["Scan"])


@pytest.mark.parametrize(("tasks", "done", "shown"), [(9, 4, 4), (900, 451, 460), (900, 900, 899)])
def test_the_progress_of_many_tasks_is_told_from_a_sample(tmp_path, tasks, done, shown):
    Chain(Workspace(LocalPath(str(tmp_path)))).add(stage := ParallelStage())
    assert stage.progress() == (0, None)
    stage.note_count(tasks)
    for index in range(done):
        stage.result_file(index).write(b"")
    assert stage.progress() == (shown, tasks)
    stage.output.save(None)
    assert stage.progress() == (tasks, tasks)


@pytest.mark.parametrize("settings", [{}, {"shards": 3}, {"shuffle": True}])
def test_a_gzipped_output_needs_about_twice_its_size(tmp_path, monkeypatch, settings):
    sizes, finish = [], Worker.finish

    def measured(self, *results):
        sizes.append(sum(self._work.root.files().values()))
        finish(self, *results)

    monkeypatch.setattr(Worker, "finish", measured)
    monkeypatch.setattr("skewless.pipelines.stages.shards.FAN_IN", 2)
    job = numbers_job(tmp_path, 20_000, compression="gzip", sample_rows=0, **settings)
    job["source"]["range_bytes"] = 20_000
    job["features"] = {"n": [], "wide": {"from": "n", "ops": [{"hash": 500}, "one_hot"]}}
    output = skewless.run(job)
    stored = sum(map(len, snapshot(output.path).values()))
    shards = Path(output.path, "train").iterdir()
    assert sum(len(gzip.decompress(shard.read_bytes())) for shard in shards) > 20 * stored
    assert max(sizes) < 2.2 * stored
    assert output.verify()
