"""Each built-in op that has a twin in tf.Transform gives what the twin gives."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from plain_tft import plain_tft
from tft_cases import SCHEMA, SPECS, as_instance, rows

import skewless
from support import stored

TRAIN, NEW = rows(600, seed=3), rows(60, seed=4)
TAG_IDS = {"vocabulary": {"top_k": 12, "oov_buckets": 3}}


def tag_ids(x):
    return tft.compute_and_apply_vocabulary(x["tags"], top_k=12, num_oov_buckets=3)


def filled(column, value):
    return tft.sparse_tensor_to_dense_with_shape(column, [None, 1], value)


def count(x):
    keys, counts = tft.count_per_key(x["city"])
    return tf.reduce_sum(tf.where(x["city"][:, None] == keys, counts, 0), 1)


def tfidf(x):
    ids, weights = tft.tfidf(tag_ids(x), 15)
    places = tf.stack([ids.indices[:, 0], ids.values], 1)
    vectors = tf.scatter_nd(places, weights.values, [tf.shape(x["fare"], tf.int64)[0], 15])
    return tf.reshape(vectors, [-1, 15])


def shared(x):
    file = tft.vocabulary(tf.concat([x["city"], x["tags"].values], 0))
    return tft.apply_vocabulary(x["city"], file, num_oov_buckets=1)


TWINS = {
    "z_score": ("fare", ["z_score"], lambda x: tft.scale_to_z_score(x["fare"])),
    "z_score gaps": ("tip", ["z_score"], lambda x: filled(tft.scale_to_z_score(x["tip"]), 0.0)),
    "z_score lists": ("scores", ["z_score"], lambda x: tft.scale_to_z_score(x["scores"])),
    "z_score per": (
        "fare",
        [{"z_score": {"per": "city"}}],
        lambda x: tft.scale_to_z_score_per_key(x["fare"], x["city"]),
    ),
    "min_max": ("stops", ["min_max"], lambda x: tft.scale_to_0_1(x["stops"])),
    "min_max lists": ("scores", ["min_max"], lambda x: tft.scale_to_0_1(x["scores"])),
    "min_max per": (
        "fare",
        [{"min_max": {"per": "city"}}],
        lambda x: tft.scale_to_0_1_per_key(x["fare"], x["city"]),
    ),
    "impute": ("tip", [{"impute": "mean"}], lambda x: filled(x["tip"], tft.mean(x["tip"]))),
    "bucketize": ("miles", [{"bucketize": 10}], lambda x: tft.bucketize(x["miles"], 10, 1e-4)),
    "bucketize ties": ("fare", [{"bucketize": 5}], lambda x: tft.bucketize(x["fare"], 5, 1e-4)),
    "bucketize ints": ("stops", [{"bucketize": 4}], lambda x: tft.bucketize(x["stops"], 4, 1e-4)),
    "bucketize per": (
        "miles",
        [{"bucketize": {"buckets": 5, "per": "city"}}],
        lambda x: tft.bucketize_per_key(x["miles"], x["city"], 5, 1e-4),
    ),
    "bucketize given": (
        "fare",
        [{"bucketize": {"boundaries": [5, 7.5]}}],
        lambda x: tft.apply_buckets(x["fare"], [[5.0, 7.5]]),
    ),
    "vocabulary": (
        "city",
        ["vocabulary"],
        lambda x: tft.compute_and_apply_vocabulary(x["city"], num_oov_buckets=1),
    ),
    "vocabulary lists": ("tags", [TAG_IDS], tag_ids),
    "vocabulary ints": (
        "stops",
        [{"vocabulary": {"min_count": 40, "oov_buckets": 2}}],
        lambda x: tft.compute_and_apply_vocabulary(
            x["stops"], frequency_threshold=40, num_oov_buckets=2
        ),
    ),
    "vocabulary shared": ("city", [{"vocabulary": {"shared": "all"}}], shared),
    "hash": ("tags", [{"hash": 13}], lambda x: tft.hash_strings(x["tags"], 13)),
    "count": ("city", ["count"], count),
    "ngrams": ("tags", [{"ngrams": [1, 2]}], lambda x: tft.ngrams(x["tags"], (1, 2), " ")),
    "tfidf": ("tags", [TAG_IDS, "tfidf"], tfidf),
}


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    for name, part in {"train": TRAIN, "new": NEW}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    features = {name: {"from": column, "ops": ops} for name, (column, ops, _) in TWINS.items()}
    job = {
        "source": {"range_bytes": 20_000},
        "schema": SCHEMA,
        "splits": {"files": {name: str(folder / f"{name}.jsonl") for name in ("train", "new")}},
        "features": features | {"tags": [{"vocabulary": {"shared": "all"}}]},
    }
    output = skewless.run(job, output=folder / "ours")
    train, new = stored(output), stored(output, "new")
    plain = plain_tft(
        lambda x: {name: twin(x) for name, (_, _, twin) in TWINS.items()},
        SPECS,
        list(map(as_instance, TRAIN)),
        folder / "plain",
        map(as_instance, NEW),
    )
    return {name: train[name] + new[name] for name in TWINS}, plain


@pytest.mark.parametrize("name", TWINS)
def test_an_op_gives_what_its_twin_gives(sides, name):
    ours, plain = (side[name] for side in sides)
    if name == "ngrams":  # tf.Transform orders them by their first token, and we by their length
        assert list(map(sorted, ours)) == list(map(sorted, plain))
    elif name == "bucketize per":  # tf.Transform rescales, which may round a boundary itself down
        cells = [(row["city"], bucket) for row, (bucket,) in zip(TRAIN, ours, strict=False)]
        for row in np.flatnonzero(np.ravel(ours) != np.ravel(plain)):
            bucket = [
                r["miles"] for r, cell in zip(TRAIN, cells, strict=True) if cell == cells[row]
            ]
            assert (TRAIN[row]["miles"], ours[row][0] - plain[row][0]) == (min(bucket), 1)
    else:
        assert list(map(len, ours)) == list(map(len, plain))
        np.testing.assert_allclose(np.concatenate(ours), np.concatenate(plain), atol=1e-5)
