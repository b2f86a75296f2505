"""Train is shuffled if its label's mix changes by more than the loader's buffer can mend."""

import numpy as np
import pytest

from skewless.columns.tfrecord import Field
from skewless.pipelines.stages import shards
from skewless.pipelines.stages.write.order import is_uneven, label_mix, label_numbers
from skewless.schemas import manifest
from support import write_csv

RNG = np.random.default_rng(0)
ROWS, BUFFER = 30_000, 5000
CLASSES = RNG.integers(0, 3, ROWS)
BY_STORE = (RNG.random(ROWS) < np.repeat([0.1, 0.7, 0.7], ROWS // 3)) * 1
LABELS = {
    "sorted": (np.sort(CLASSES), True),
    "by a column that goes with it": (BY_STORE, True),
    "one mean throughout": (np.where(np.arange(ROWS) < ROWS / 2, 1, CLASSES % 2 * 2), True),
    "vectors": (np.eye(3)[np.sort(CLASSES)], True),
    "tags": (np.repeat([[1, 0, 0, 1], [0, 1, 1, 0]], ROWS // 2, 0), True),
    "sorted, with an outlier": (np.append(np.sort(RNG.lognormal(size=ROWS)), 1e5), True),
    "rare, at the end": (np.sort(RNG.random(ROWS) < 0.005) * 1, True),
    "a trend": (RNG.normal(size=ROWS) + np.linspace(0, 1, ROWS), True),
    "within the buffer": (np.sort(CLASSES[:BUFFER]), False),
    "sorted in short runs": (np.sort(CLASSES.reshape(-1, 200)).ravel(), False),
    "random": (CLASSES, False),
    "rare": ((RNG.random(ROWS) < 0.001) * 1, False),
    "heavy tails": (RNG.lognormal(0, 3, ROWS), False),
    "constant": (np.full(ROWS, 0.1), False),
}


@pytest.mark.parametrize("name", LABELS)
def test_which_labels_are_uneven(name):
    label, expected = LABELS[name]
    batches = (label_numbers(Field(own.ravel()), len(own)) for own in np.array_split(label, 40))
    assert is_uneven(list(map(label_mix, batches)), BUFFER) == expected


def test_a_label_of_lists_is_uneven_too():
    lists = (Field(np.tile(ids, BUFFER), np.arange(BUFFER + 1) * 2) for ids in ([0, 3], [1, 2]))
    assert is_uneven([label_mix(label_numbers(own, BUFFER)) for own in lists], BUFFER)


@pytest.fixture
def run_by_store(tmp_path, monkeypatch, run):
    monkeypatch.setattr(manifest, "_SHUFFLE_ROWS", BUFFER)
    monkeypatch.setattr(shards, "SHARD_BYTES", 200_000)
    path = write_csv(tmp_path / "a.csv", {"n": range(ROWS), "y": BY_STORE})
    source = {"path": path, "range_bytes": 40_000}
    return lambda output, splits: run(
        *(None, {"n": "int", "y": "bool"}, {"n": [], "y": []}, output),
        **{"label": "y", "source": source, "splits": splits},
    )


@pytest.mark.parametrize("output", [{}, {"format": "parquet", "shards": 3}])
def test_train_is_shuffled_and_the_other_splits_keep_their_order(run_by_store, output):
    made = run_by_store(output, {"fractions": {"train": 0.9, "eval": 0.1}})
    train, others = (made.to_arrow(split)["n"].to_numpy() for split in ("train", "eval"))
    assert [split.shuffled for split in made.manifest.splits.values()] == [True, False]
    assert sorted([*train, *others]) == list(range(ROWS))
    assert (np.diff(others) > 0).all()
    for stretch in np.array_split(train, 20):
        assert BY_STORE[stretch].mean() == pytest.approx(0.5, abs=0.05)
        assert len(np.unique(stretch // 300)) > 95
    assert made.verify()


@pytest.mark.without_beam
@pytest.mark.parametrize(
    ("output", "splits"),
    [({"shuffle": False}, None), ({}, {"time": {"column": "n", "from": {"eval": "29000"}}})],
)
def test_the_job_may_keep_the_order(run_by_store, output, splits):
    made = run_by_store(output, splits)
    assert made.to_arrow()["n"].to_pylist() == list(range(made.splits["train"]))
