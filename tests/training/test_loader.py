import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import skewless
from forks import forked_script
from support import ROOT, scalars, shard_records, write_csv


def ids(dataset):
    return np.concatenate([features["id"] for features, _ in dataset]).tolist()


def test_only_train_is_shuffled_and_a_seed_repeats_it(trips_output):
    train = scalars(trips_output, "id")
    assert ids(trips_output.dataset("eval", 64)) == scalars(trips_output, "id", "eval")
    assert ids(trips_output.dataset("train", shuffle=False)) == train
    seeded = trips_output.dataset("train", 100, seed=1, cache=True)
    first, second = ids(seeded), ids(seeded)
    assert sorted(first) == sorted(second) == train
    assert train != first != second
    assert ids(trips_output.dataset("train", 100, seed=1, cache=True)) == first


def test_the_length_is_known(trips_output):
    rows = trips_output.splits["train"]
    assert len(trips_output.dataset("train", 100)) == -(-rows // 100)
    twice = trips_output.dataset("train", 100, repeat=2, drop_remainder=True)
    assert len(twice) == len(list(twice)) == 2 * (rows // 100)
    assert trips_output.dataset(repeat=True).cardinality() == tf.data.INFINITE_CARDINALITY


@pytest.mark.parametrize("workers", [2, 3])
def test_workers_share_the_rows_between_them(trips_output, workers):
    shares = [
        ids(trips_output.dataset("train", worker=(index, workers))) for index in range(workers)
    ]
    assert sorted(n for share in shares for n in share) == scalars(trips_output, "id")
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def days(run, output=None, ids=range(100), **more):
    data = {"id": ids, "at": [86_400 * n for n in range(100)], "part": ["train", "eval"] * 50}
    schema = {"id": "int", "at": "timestamp", "part": "string"}
    return run(data, schema, {"id": [], "at": []}, output, label="at", **more)


def test_windows_slide_over_rows_in_input_order_across_shards(run):
    splits = {"time": {"column": "at", "from": {"eval": "1970-03-22"}}}  # day 80
    output = days(run, {"shards": 3}, splits=splits)
    with warnings.catch_warnings(action="error", category=skewless.SkewlessWarning):
        dataset = output.dataset("train", 5, window=4, window_shift=3, shuffle=False)
    assert ids(dataset) == [list(range(start, start + 4)) for start in range(0, 77, 3)]
    shapes = dataset.element_spec[0]["id"].shape, output.keras_inputs(window=4)["id"].shape
    assert shapes == ((None, 4), (None, 4))


def test_windows_over_rows_that_are_not_consecutive_are_refused(trips_output, run):
    for split in ("train", "eval"):
        with pytest.raises(skewless.JobError, match=r"splits\.time, or use splits\.files"):
            trips_output.dataset(split, window=4)
    assert len(trips_output.dataset("eval", 1, window=1)) == trips_output.splits["eval"]
    with pytest.raises(skewless.JobError, match=r"output\.shuffle: false"):
        days(run, {"shuffle": True}, splits={"fractions": {"train": 1}}).dataset(window=4)


@pytest.mark.parametrize(
    ("more", "cause", "first"),
    [
        ({"splits": {"column": "part"}}, "rows of other splits", [0, 2]),
        ({"ids": [0, "?", *range(2, 100)]}, "rejected 1 row", [0, 2]),
    ],
)
def test_windows_skip_rows_only_if_that_is_asked_for(run, more, cause, first):
    output = days(run, **more)
    with pytest.raises(skewless.JobError, match=f"{cause}.*allow_gaps=True"):
        output.dataset(window=2)
    assert ids(output.dataset(window=2, shuffle=False, allow_gaps=True))[0] == first


@pytest.mark.parametrize("range_bytes", [1, 10_000])
@pytest.mark.parametrize("times", [range(9, -1, -1), [0, 1, 3, 2, *range(4, 10)]])
def test_windows_never_run_back_in_time(run, tmp_path, times, range_bytes):
    source = {"path": write_csv(tmp_path / "a.csv", {"at": times}), "range_bytes": range_bytes}
    splits = {"time": {"column": "at", "from": {"eval": "7"}}}
    output = run(None, {"at": "int"}, {"at": []}, source=source, splits=splits)
    with pytest.raises(skewless.JobError, match="its times go back"):
        output.dataset(window=2)
    assert output.manifest.splits["eval"].interleaved == (times[0] == 9)


def test_windows_take_a_column_of_splits_that_follow_each_other(run, tmp_path):
    path = write_csv(tmp_path / "a.csv", {"id": range(100), "part": ["train"] * 80 + ["eval"] * 20})
    source = {"path": path, "range_bytes": 100}
    output = run(None, {"id": "int"}, {"id": []}, source=source, splits={"column": "part"})
    [windows] = output.dataset("eval", window=19)
    assert windows["id"].numpy().tolist() == [list(range(80, 99)), list(range(81, 100))]


def test_mistakes_name_the_fix(trips_output):
    for call, words in [
        (lambda: trips_output.dataset("evl"), 'Did you mean "eval"'),
        (lambda: trips_output.dataset("train", 0), "batch_size is 0"),
        (lambda: trips_output.cardinality("fare"), "holds no ids"),
        (lambda: trips_output.transform({"id": [1]}), 'there is no column "city"'),
        (
            lambda: trips_output.transform({"id": [1], "city": ["a"], "fare": ["x"], "stops": [1]}),
            '"x" is not a float',
        ),
        (lambda: skewless.load("nowhere"), "not a skewless output, as it doesn't exist"),
        (
            lambda: skewless.load(ROOT / "tests/release/format1/text/output").dataset("eval"),
            "add `splits` to the job",
        ),
    ]:
        with pytest.raises(skewless.SkewlessError, match=words):
            call()


LISTS = {
    "words": [["a", "b", "a"], [], ["b", "a", "c", "d"]],
    "steps": [[[1.0, 2.0], [], [3.0]], [], [[4.0]]],
    "y": [0, 1, 0],
}
LIST_SCHEMA = {"words": "list of string", "steps": "list of list of float", "y": "int"}
RECORDS = ("example", "sequence_example")


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    """One fit, in each kind of record."""
    features = {
        "ragged": {"from": "words", "ops": ["vocabulary"]},
        "masked": {"from": "words", "ops": ["vocabulary", "pad"]},
        "fixed": {"from": "words", "ops": ["vocabulary", {"pad": 3}]},
        "steps": [],
        "y": [],
    }
    job = {"schema": LIST_SCHEMA, "features": features, "label": "y"}
    folder = tmp_path_factory.mktemp("lists")
    return {
        name: skewless.run(job | {"output": {"record": name}}, data=LISTS, output=folder / name)
        for name in RECORDS
    }


@pytest.mark.parametrize("record", RECORDS)
def test_lists_come_ragged_or_padded(lists, record):
    output = lists[record]
    batch, _ = next(iter(output.dataset(shuffle=False)))
    assert batch["ragged"].to_list() == [[0, 1, 0], [], [1, 0, 3, 2]]
    assert batch["masked"].numpy().tolist() == [[1, 2, 1, 0], [0, 0, 0, 0], [2, 1, 4, 3]]
    assert batch["fixed"].numpy().tolist() == [[1, 2, 1], [0, 0, 0], [2, 1, 4]]
    assert batch["steps"].to_list() == LISTS["steps"]
    assert output.decode("masked", batch["masked"])[0].tolist() == ["a", "b", "a", None]
    padded, _ = next(iter(output.dataset(shuffle=False, features=["steps"], lists="padded")))
    assert padded["steps"][2].numpy().tolist() == [[4, 0], [0, 0], [0, 0]]
    with pytest.raises(skewless.JobError, match="End its ops with `pad`"):
        output.dataset(lists="padded")


def test_a_model_of_masked_lists_serves_what_either_record_holds(lists, tmp_path):
    output = lists["sequence_example"]
    inputs = output.keras_inputs()
    embedded = keras.layers.Embedding(output.cardinality("masked"), 4, mask_zero=True)(
        inputs["masked"]
    )
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.LSTM(3)(embedded)))
    model.compile("adam", "mse")
    for each in lists.values():
        model.fit(each.dataset(), verbose=0)
        batch, _ = next(iter(each.dataset(shuffle=False)))
        alone, _ = next(iter(each.dataset(batch_size=1, shuffle=False)))
        np.testing.assert_allclose(model(alone)[0], model(batch)[0], atol=1e-6)
    output.export(model, tmp_path / "export")
    assert [len(each.verify(tmp_path / "export")) for each in lists.values()] == [6, 6]


def test_sequence_examples_are_what_tensorflow_and_tf_transform_expect(run):
    import tensorflow_transform as tft

    output = run(LISTS, LIST_SCHEMA, {name: [] for name in LISTS}, {"record": "sequence_example"})
    records = shard_records(f"{output.path}/train/part-00000-of-00001.tfrecord")
    specs = {
        "words": tf.io.FixedLenSequenceFeature([], tf.string),
        "steps": tf.io.RaggedFeature(tf.float32),
    }
    context, lists, lengths = tf.io.parse_sequence_example(
        records, {"y": tf.io.FixedLenFeature([], tf.int64)}, specs
    )
    assert (context["y"].numpy().tolist(), lists["steps"].to_list()) == (LISTS["y"], LISTS["steps"])
    assert lengths["words"].numpy().tolist() == [3, 0, 4]
    with pytest.raises(ValueError, match="TensorRepresentations"):  # a spec finds lists empty
        tft.TFTransformOutput(output.path).transformed_feature_spec()

    plain = run(LISTS, LIST_SCHEMA, {name: [] for name in LISTS}, name="plain")
    spec = tft.TFTransformOutput(plain.path).transformed_feature_spec()
    parsed = tf.io.parse_example(
        shard_records(f"{plain.path}/train/part-00000-of-00001.tfrecord"), spec
    )
    assert parsed["steps"].to_list() == LISTS["steps"]


DISTRIBUTED = """
import sys, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, skewless
output = skewless.load("copy")
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
batches = strategy.distribute_datasets_from_function(lambda c: output.dataset("eval", 64, worker=c))
parts = [part for x, _ in batches for part in strategy.experimental_local_results(x["id"])]
seen = [int(n) for part in parts for n in part]
assert len(seen) == len(set(seen)) == output.splits["eval"]
with strategy.scope():
    inputs = output.keras_inputs()
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["fare"][:, None]))
    model.compile("adam", "mse")
model.fit(output.dataset("train"), verbose=0)
output.export(model, "export")
assert not {"tensorflow_transform", "apache_beam", "tf_keras"} & set(sys.modules)
"""


def test_training_under_tf_distribute_and_exporting_import_no_tf_transform(copy, tmp_path):
    done = forked_script(DISTRIBUTED, tmp_path, forget=["skewless", "apache_beam"])
    assert done.returncode == 0, done.stderr


def test_one_cache_folder_keeps_outputs_splits_and_workers_apart(run, tmp_path):
    def cached(output, split, **options):
        batches = output.dataset(split, shuffle=False, cache=tmp_path / "cache", **options)
        return [n for batch in batches for n in batch["n"].numpy().tolist()]

    for first in (0, 10):
        data = {"n": np.arange(4) + first, "part": ["train", "train", "eval", "eval"]}
        output = run(data, {"n": "int"}, {"n": []}, name=str(first), splits={"column": "part"})
        assert cached(output, "train") == cached(output, "train") == [first, first + 1]
        assert cached(output, "eval") == [first + 2, first + 3]
        assert [cached(output, "train", worker=(n, 2)) for n in (0, 1)] == [[first], [first + 1]]
    assert len(list((tmp_path / "cache").glob("*.index"))) == 8
    with pytest.raises(skewless.JobError, match=r"Give skewless\.Augment"):
        output.dataset(augment=True)
