"""`batches`, `to_arrow` and `dataset` on twin outputs. Expected values follow from the rows."""

import io
import itertools
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

import skewless
from skewless.pipelines.sinks import parquet
from skewless.training import epochs
from support import ROOT, stored

ROWS, MANY = 23, 3_000
FORMATS = ("tfrecord", "parquet")
NUMBERS = range(ROWS)
WORDS = [["a", "a", "b"][: n % 4] for n in NUMBERS]
STEPS = [[[n, 1.5], [], [2]][: (0, 1, 3)[n % 3]] for n in NUMBERS]
PIXELS = [np.full((3, 3, 3), 10 * n, np.uint8) for n in NUMBERS]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def function(inputs):
    n, rows = inputs["n"], tf.shape(inputs["n"], tf.int64)[0]
    places = tf.stack([tf.range(rows), n % 2, n % 3], 1)
    pairs = tf.reshape(tf.repeat(n, 2 * (n % 3)), [-1, 2])
    return {
        "grid": tf.SparseTensor(places, n + 1, [rows, 2, 3]),
        "pairs": tf.RaggedTensor.from_row_lengths(pairs, n % 3),
        "square": tf.tile(n[:, None, None], [1, 2, 2]),
    }


def run_twins(folder, job, data, group_rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "GROUP_ROWS", group_rows)
        return {
            name: skewless.run(
                job | {"output": {"shards": 3, "format": name}}, data=data, output=folder / name
            )
            for name in FORMATS
        }


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """A feature of every layout."""
    data = {"n": NUMBERS, "name": [f"é{n}" for n in NUMBERS], "words": WORDS, "steps": STEPS}
    schema = {"n": "int", "name": "string", "photo": "image"}
    job = {
        "schema": schema | {"words": "list of string", "steps": "list of list of float"},
        "keys": ["name"],
        "preprocessing_fn": function,
        "features": {
            "n": [],
            "ragged": {"from": "words", "ops": ["vocabulary"]},
            "masked": {"from": "words", "ops": ["vocabulary", "pad"]},
            "words": [],
            "steps": [],
            "small": {"from": "photo", "ops": [{"resize": [2, 2]}]},
            "odd": {"expr": "n % 2 == 1"},
            "w": {"expr": "n + 1"},
        },
        "label": "odd",
        "weight": "w",
    }
    return run_twins(
        tmp_path_factory.mktemp("twins"), job, data | {"photo": [*map(png, PIXELS)]}, 3
    )


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Sorted rows, in Parquet in 3 shards of 8 row groups."""
    job = {"schema": {"n": "int"}, "features": {"n": [], "id": {"from": "n", "ops": [{"hash": 9}]}}}
    return run_twins(tmp_path_factory.mktemp("counting"), job, {"n": np.arange(MANY)}, 125)


def numbers(batches):
    return [n for batch in batches for n in np.asarray(batch["n"]).tolist()]


def plain(value):
    if isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(value)
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [plain(item) for item in value]
    return value if isinstance(value, bytes) else np.asarray(value).tolist()


def contents(batches):
    return [tf.nest.map_structure(plain, batch) for batch in batches]


@pytest.mark.parametrize("name", FORMATS)
def test_a_batch_holds_the_rows_in_writable_arrays(twins, name):
    features, label, weight = next(iter(twins[name].batches(batch_size=4, shuffle=False)))
    assert {name: plain(array) for name, array in features.items()} == {
        "n": [0, 1, 2, 3],
        "ragged": [[], [0], [0, 0], [0, 0, 1]],
        "masked": [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 2]],
        "words": [[], [b"a"], [b"a", b"a"], [b"a", b"a", b"b"]],
        "steps": STEPS[:4],
        "small": [np.full((2, 2, 3), 10 * n).tolist() for n in range(4)],
        "grid": [
            ((n + 1) * np.outer(np.eye(2)[n % 2], np.eye(3)[n % 3])).tolist() for n in range(4)
        ],
        "pairs": [[[n, n]] * (n % 3) for n in range(4)],
        "square": [[[n, n], [n, n]] for n in range(4)],
    }
    assert (label.dtype, label.tolist()) == ("int64", [0, 1, 0, 1])
    assert (weight.dtype, weight.tolist()) == ("float32", [1, 2, 3, 4])
    ids = [features["masked"], features["ragged"][3]]
    assert [array.dtype for array in (*ids, features["small"])] == ["int64", "int64", "float32"]
    assert all(array.flags.writeable for array in (*features.values(), *ids, label, weight))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"features": ["name", "masked", "steps", "words", "pairs"], "lists": "padded"},
        {"features": ["masked"], "lists": "ragged", "drop_remainder": True, "worker": (1, 2)},
        {"features": ["n", "small"], "drop_remainder": True, "repeat": 2, "worker": (2, 3)},
        {"features": ["n", "ragged"], "window": 4, "window_shift": 2, "worker": (1, 2)},
        {"features": ["n", "small"], "window": 2, "window_shift": 7},
    ],
)
def test_unshuffled_every_loader_gives_what_tensorflow_reads_from_the_records(twins, options):
    records, table = (twins[name].dataset("train", 5, shuffle=False, **options) for name in FORMATS)
    expected = contents(records)
    assert contents(table) == expected != []
    assert (len(table), table.element_spec) == (len(expected), records.element_spec)
    for output in () if "window" in options else twins.values():
        batches = output.batches("train", 5, shuffle=False, **options)
        assert (len(batches), contents(batches)) == (len(expected), expected)


def test_both_formats_give_the_same_table(twins):
    records, table = (twins[name].to_arrow("train") for name in FORMATS)
    assert records.equals(table, check_metadata=True)
    assert table.column_names == list(twins["parquet"].manifest.features)
    assert table.select(["name", "steps", "odd", "w"]).to_pydict() == {
        "name": [f"é{n}" for n in NUMBERS],
        "steps": STEPS,
        "odd": [n % 2 for n in NUMBERS],
        "w": [n + 1 for n in NUMBERS],
    }
    assert table.schema.field("ragged").type == pa.list_(pa.int8())
    for output in twins.values():
        frame = output.to_pandas("train", ["masked", "n"])
        assert (list(frame), frame["n"].tolist()) == (["masked", "n"], list(NUMBERS))
        assert frame["masked"][3].tolist() == [1, 1, 2]


@pytest.mark.parametrize("fixture", ["applied", "function", "images", "keyed", "sequences", "text"])
def test_outputs_of_format_1_are_read(fixture):
    output = skewless.load(ROOT / f"tests/release/format1/{fixture}/output")
    for split in output.splits:
        table = output.to_arrow(split).flatten()
        assert len(table) == output.splits[split]
        for name, rows in stored(output, split).items():
            column = name.replace("$", ".")
            column = column if column in table.column_names else f"{name}.pixels"
            assert np.ravel(table[column].to_pylist()).tolist() == np.ravel(rows).tolist()
        expected = contents(output.dataset(split, shuffle=False))
        assert contents(output.batches(split, shuffle=False)) == expected


def test_images_in_parquet_are_augmented_as_those_in_records(twins):
    options = {"shuffle": False, "features": ["small"], "augment": skewless.Augment(4), "seed": 1}
    records, table = (contents(twins[name].dataset(**options)) for name in FORMATS)
    assert table == records != contents(twins["parquet"].dataset(**options | {"augment": None}))


@pytest.mark.parametrize(
    ("name", "loader"), [("tfrecord", "batches"), ("parquet", "batches"), ("parquet", "dataset")]
)
def test_each_epoch_has_every_row_in_a_new_order_that_a_seed_repeats(counting, name, loader):
    def load(**options):
        return getattr(counting[name], loader)("train", 128, shuffle_buffer=1000, **options)

    seeded = load(seed=3)
    first, second = numbers(seeded), numbers(seeded)
    assert sorted(first) == sorted(second) == list(range(MANY))
    assert second != first == numbers(load(seed=3)) != numbers(load(seed=4))
    twice = numbers(load(repeat=2))
    assert twice[:MANY] != twice[MANY:]
    assert sorted(twice[:MANY]) == sorted(twice[MANY:]) == sorted(first)
    assert np.mean(np.abs(np.diff(first)) < 10) < 0.05
    assert np.ptp(first[:128]) > MANY / 3  # more than a shard, or than the buffer
    for workers in (2, 3):
        shares = [numbers(load(worker=(index, workers))) for index in range(workers)]
        assert sorted(itertools.chain(*shares)) == sorted(first)
        assert {len(share) for share in shares} == {MANY // workers}


def test_rows_may_repeat_for_ever_unless_there_are_none(counting):
    endless = counting["parquet"].batches("train", MANY, repeat=True)
    assert len(numbers(itertools.islice(endless, 3))) == 3 * MANY
    with pytest.raises(TypeError, match="repeat for ever"):
        len(endless)
    assert not list(
        counting["parquet"].batches("train", MANY + 1, repeat=True, drop_remainder=True)
    )
    assert numbers(counting["parquet"].batches(worker=(MANY, MANY + 1), repeat=True)) == []


def test_a_shuffle_holds_fewer_rows_where_they_are_large(monkeypatch):
    monkeypatch.setattr(epochs, "_POOL_BYTES", 8 * 100)
    source = (pa.record_batch({"n": np.arange(n, n + 10)}) for n in range(0, 1000, 10))
    first = next(epochs.shuffled(source, np.random.default_rng(0), 100_000, 1, True))
    assert max(first["n"].to_pylist()) < 110 == next(source)["n"][0].as_py()


def test_shuffled_windows_stay_whole_and_a_context_divides_the_batch(counting):
    context = tf.distribute.InputContext(2, 1, 2)
    dataset = counting["parquet"].dataset(
        "train", 100, window=3, window_shift=5, worker=context, shuffle_buffer=200
    )
    windows, expected = numbers(dataset), [[n, n + 1, n + 2] for n in range(5, MANY - 2, 10)]
    assert windows != sorted(windows) == expected
    assert len(dataset) == len(expected) / 50


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_cache_spares_later_epochs_the_shards(counting, tmp_path, in_memory):
    output = skewless.load(shutil.copytree(counting["parquet"].path, tmp_path / "copy"))
    cache = in_memory or tmp_path / "cache/new"
    halves = [output.dataset(cache=cache, worker=(n, 2), seed=0) for n in (0, 1)]
    first = [numbers(half) for half in halves]
    shutil.rmtree(output.path)
    second = [numbers(half) for half in halves]
    assert first != second
    for epoch in (first, second):
        assert [*map(sorted, epoch)] == [list(range(n, MANY, 2)) for n in (0, 1)]


@pytest.mark.parametrize("name", FORMATS)
def test_a_shard_that_is_damaged_or_missing_is_named(counting, tmp_path, name):
    output = skewless.load(shutil.copytree(counting[name].path, tmp_path / "copy"))
    shard = sorted(Path(output.path, "train").iterdir())[1]
    data, batches = bytearray(shard.read_bytes()), output.batches()
    is_table = name == "parquet"  # whose checksums cover the pages: here, the first column's last
    place = pq.read_metadata(shard).row_group(0).column(0).total_compressed_size if is_table else 99
    data[place] ^= 1
    shard.write_bytes(data)
    for read in (output.to_arrow, lambda: list(batches)):
        with pytest.raises(skewless.OutputError, match=f"{shard.name}: damaged .* Run the job"):
            read()
    shard.unlink()
    for read in (output.to_arrow, output.batches, output.dataset, lambda: list(batches)):
        with pytest.raises(skewless.OutputError, match=f"{shard.name}: missing"):
            read()


@pytest.mark.parametrize("name", FORMATS)
def test_an_overwrite_ends_the_epoch_even_in_a_pickled_copy(counting, tmp_path, name):
    output = skewless.load(shutil.copytree(counting[name].path, tmp_path / "copy"))
    dataset, copy = output.dataset(), pickle.loads(pickle.dumps(output))
    epoch = iter(copy.batches(shuffle=False))
    assert next(epoch)["n"][0] == 0
    with open(f"{output.path}/manifest.json", "a") as file:
        file.write("\n")
    for read in (copy.to_arrow, copy.batches, lambda: list(epoch)):
        with pytest.raises(skewless.OutputError, match="changed after it was opened"):
            read()
    with pytest.raises(tf.errors.OpError, match="changed after it was opened"):
        list(dataset)


def test_mistakes_name_the_fix(twins):
    output = twins["parquet"]
    for call, words in [
        (lambda: output.batches("trian"), 'Did you mean "train"'),
        (lambda: output.batches(batch_size=None), "batch_size is None"),
        (lambda: output.batches(worker=(2, 2)), "index from 0 to count - 1"),
        (lambda: output.batches(worker=1), "Give \\(index, count\\)"),
        (lambda: output.batches(seed="a"), "seed is 'a'"),
        (lambda: output.batches(repeat=1.5), "repeat is 1.5"),
        (lambda: output.batches(lists="padded"), "End its ops with `pad`"),
        (lambda: output.to_arrow(features=["mask"]), 'Did you mean "masked"'),
        (lambda: output.to_pandas(features=[]), "features is empty"),
    ]:
        with pytest.raises(skewless.JobError, match=words):
            call()


WITHOUT_TENSORFLOW = """
import sys, skewless
for path in sys.argv[1:]:
    output = skewless.load(path)
    assert output.cardinality("masked") == 4
    assert len(output.to_arrow("train")) == len(output.to_pandas("train")) == 23
    assert len(output.to_matrix("train", features=["n"])[0]) == 23
    tabular = [name for name in output.features if name != "small"]
    assert len(list(output.batches("train", 5, features=tabular))) == 5
    assert len(list(output.batches("train", 5, features=["masked"], lists="padded"))) == 5
assert not {"tensorflow", "keras", "torch", "apache_beam"} & set(sys.modules)
"""


def test_tables_are_read_without_tensorflow(twins):
    line = [sys.executable, "-c", WITHOUT_TENSORFLOW, *(output.path for output in twins.values())]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
