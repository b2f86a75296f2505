"""The cases in which tf.Transform is silently wrong, and fitting's own guarantees."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import skewless
from skewless.summaries.moments import Moments
from skewless.summaries.quantiles import Distribution
from skewless.summaries.summary import Observed
from skewless.summaries.tokens import TokenCounts
from support import rejects, scalars, snapshot, stored, trips, trips_job, write_csv

pytestmark = pytest.mark.without_beam


def test_reported_cases_of_missing_values(tmp_path):
    (tmp_path / "a.csv").write_text("id,a,b\n5,2,10\n7,,\n8,4,30\n")
    (tmp_path / "b.csv").write_text("id,a,b\n5,2,10\n7,NaN,\n8,4,30\n")
    for name in "ab":
        job = {
            "source": {"path": str(tmp_path / f"{name}.csv")},
            "schema": {"id": "int", "a": "optional float", "b": "optional float"},
            "features": {"a": ["z_score"], "b": [{"impute": "mean"}]},
        }
        output = skewless.run(job, output=tmp_path / name)
        assert stored(output) == {"a": [[-1], [0], [1]], "b": [[10], [20], [30]]}
        assert Path(output.path, "statistics.json").read_text().count('"missing": 1') == 2


def test_numbers_that_defeat_float32_or_a_plain_formula(run):
    steps = np.arange(100)
    data = {
        "gaps": [math.nan, math.inf, *range(98)],
        "tenth": [0.1] * 100,
        "epoch": 1_700_000_000 + steps,
        "huge": 2**62 + steps,
        "rare": [0] * 95 + [1] * 5,
        "edge": [0.7] * 100,
    }
    schema = {
        "gaps": "optional float",
        "tenth": "float",
        "epoch": "int",
        "huge": "int",
        "rare": "optional float",
        "edge": "float",
    }
    features = {
        "gaps": ["min_max"],
        "{}_z": {"each": ["tenth", "epoch", "huge"], "ops": ["z_score"]},
        "{}_bucket": {"each": ["epoch", "huge", "rare"], "ops": [{"bucketize": 10}]},
        "tenth_range": {"from": "tenth", "ops": ["min_max"]},
        "edge": [{"bucketize": {"boundaries": [0.7]}}],
    }
    output = run(data, schema, features)
    got = {name: np.ravel(values) for name, values in stored(output).items()}
    np.testing.assert_allclose(got["gaps"], [0.5, 0.5, *np.arange(98) / 97], atol=1e-6)
    for name in ("epoch", "huge"):
        np.testing.assert_allclose(got[f"{name}_z"], (steps - 49.5) / math.sqrt(833.25), atol=1e-6)
        assert got[f"{name}_bucket"].tolist() == (steps // 10).tolist()
    assert got["rare_bucket"].tolist() == [0] * 95 + [1] * 5
    assert set(got["edge"]) == {1}
    served = output.transform(
        {name: [values[-1]] for name, values in data.items()} | {"tenth": [0.2], "rare": [math.nan]}
    )
    assert (served["tenth_z"], served["tenth_range"], served["rare_bucket"]) == (0, 0, 10)
    assert output.cardinality("rare_bucket") == 11
    assert 'Column "tenth" is constant in train.' in output.manifest.warnings


def test_odd_names_and_tokens_keep_their_own_vocabularies(run):
    import tensorflow_transform as tft

    data = {
        "a b": ["x", "x", "y"],
        "a-b": ["p", "q", "q"],
        "도시": ["서울", "a\nb", "a\nb"],
        "gap": [None, None, "z"],
        "none": [None] * 3,
    }
    features = {name: ["vocabulary"] for name in data} | {
        "gap": [{"fill_missing": ""}, "vocabulary"]
    }
    output = run(data, dict.fromkeys(data, "optional string"), features)
    expected = {
        "a b": [0, 0, 1],
        "a-b": [1, 0, 0],
        "도시": [1, 0, 0],
        "gap": [0, 0, 1],
        "none": [0, 0, 0],
    }
    assert {name: scalars(output, name) for name in data} == expected
    assert output.cardinality("none") == 1
    assert any('"none" has no value at all' in warning for warning in output.manifest.warnings)
    opened = tft.TFTransformOutput(output.path)
    tokens = {name: [token.decode() for token in opened.vocabulary_by_name(name)] for name in data}
    assert tokens == {
        "a b": ["x", "y"],
        "a-b": ["q", "p"],
        "도시": ["a\nb", "서울"],
        "gap": ["", "z"],
        "none": [],
    }


def test_only_train_is_fitted_and_an_unseen_label_is_rejected(run):
    data = {
        "x": [1, 3, 1000, 5],
        "y": ["a", "b", "a", "new"],
        "part": ["train", "train", "eval", "eval"],
    }
    features = {"x": ["z_score"], "y": ["vocabulary", "one_hot"]}
    output = run(
        data,
        {"x": "float", "y": "string"},
        features,
        splits={"column": "part"},
        label="y",
        source={"max_rejects": 0.5},
    )
    assert stored(output, "eval") == {"x": [[998]], "y": [[0, 1]]}
    assert [(r["line"], r["column"], r["reason"]) for r in rejects(output)] == [
        (4, "y", 'the label "new" is not in train\'s vocabulary')
    ]
    assert output.manifest.splits["eval"].rejected == 1


def test_per_key_statistics_fall_back_to_the_overall_ones(run):
    data = {"city": ["New York"] * 4 + ["Seoul"] * 4 + [None], "x": [1, 2, 3, 4, 10, 20, 30, 40, 7]}
    ops = {
        "z": {"z_score": {"per": "city"}},
        "m": {"min_max": {"per": "city"}},
        "b": {"bucketize": {"buckets": 2, "per": "city"}},
    }
    output = run(
        data,
        {"city": "optional string", "x": "float"},
        {n: {"from": "x", "ops": [op]} for n, op in ops.items()},
    )
    x = np.array(data["x"], float)
    keys = ["New York", "Seoul", "Atlantis", None]
    got = output.transform({"city": keys, "x": [4, 20, 20, 3]})
    groups = [x[:4], x[4:8], x, x]
    np.testing.assert_allclose(
        got["z"],
        [(v - g.mean()) / g.std() for v, g in zip([4, 20, 20, 3], groups, strict=True)],
        rtol=1e-6,
    )
    np.testing.assert_allclose(got["m"], [1, 1 / 3, 19 / 39, 2 / 39], rtol=1e-6)
    assert got["b"].tolist() == [1, 0, 1, 0]
    np.testing.assert_allclose(
        output.decode("z", got["z"][:, None], keys=keys).ravel(), [4, 20, 20, 3], rtol=1e-6
    )
    assert output.fitted("m")["min_max"]["per"]["Seoul"] == {
        "mean": 25,
        "std": np.std(x[4:8]),
        "min": 10,
        "max": 40,
    }
    assert output.fitted("b")["bucketize"]["per"] == {
        "New York": {"boundaries": [3]},
        "Seoul": {"boundaries": [30]},
    }
    assert "Seoul" not in Path(output.path, "manifest.json").read_text()


def test_a_key_may_be_a_feature_and_its_ints_may_be_huge(run):
    data = {"k": ["A", "a", "b", "b", "c"], "n": [2**62, 2**62 + 2, -5, 5, None]}
    features = {
        "key": {"from": "k", "ops": ["lower"]},
        "z": {"from": "n", "ops": [{"z_score": {"per": "key"}}]},
        "b": {"from": "n", "ops": [{"bucketize": {"buckets": 2, "per": "key"}}]},
    }
    output = run(data, {"k": "string", "n": "optional int"}, features)
    assert (scalars(output, "z"), scalars(output, "b")) == ([-1, 1, -1, 1, 0], [0, 1, 0, 1, 2])
    assert output.decode("z", [1.0], keys=["b"]).tolist() == [5]


def test_lists_are_decoded_with_the_key_of_their_row(run):
    data = {"k": ["a", "b"], "flat": [[1, 3], [10, 30]], "deep": [[[1], [3]], [[10, 30]]]}
    schema = {"k": "string", "flat": "list of float", "deep": "list of list of float"}
    output = run(data, schema, {name: [{"z_score": {"per": "k"}}] for name in ("flat", "deep")})
    # Key a has the mean 2 and the deviation 1, and key b has 20 and 10.
    keys, flat = ["b", "b", "a"], tf.ragged.constant([[1.0, -1.0], [], [2.0]])
    assert output.decode("flat", flat, keys=keys) == [[30, 10], [], [4]]
    deep = tf.ragged.constant([[[1.0], [], [0.0, 2.0]], [], [[-1.0]]])
    assert output.decode("deep", deep, keys=keys) == [[[30], [], [20, 40]], [], [[1]]]
    with pytest.raises(skewless.JobError, match="4 keys for 3 rows"):
        output.decode("deep", deep, keys=[*keys, "a"])


def test_a_given_vocabulary_file_sets_the_ids(run, tmp_path):
    (tmp_path / "words.txt").write_bytes(b"z\r\nb\r\n")
    output = run(
        {"w": ["b", "b", "c", "z"]},
        {"w": "string"},
        {"w": [{"vocabulary": {"file": str(tmp_path / "words.txt")}}]},
    )
    assert scalars(output, "w") == [1, 1, 2, 0]


def test_results_do_not_depend_on_the_number_of_workers(tmp_path):
    path, results = write_csv(tmp_path / "trips.csv", trips()), []
    for name, flags in {"in turn": [], "three": ["--direct_num_workers=3"]}.items():
        job = trips_job(path, tmp_path / name, source={"path": path, "range_bytes": 5000})
        job["output"] |= {"shuffle": True, "shards": 2}
        output = skewless.run(job, flags)
        results.append(
            (
                output.manifest.features,
                snapshot(Path(output.path, "train")),
                snapshot(Path(output.path, "eval")),
            )
        )
    assert results[0] == results[1]


def merged(make, batches):
    total = make()
    for batch in batches:
        part = make()
        part.observe(Observed(pa.array(batch), np.ones(len(batch), np.int64)))
        total.merge(part)
    return total


def test_token_counts_stay_exact_when_they_spill():
    tokens = [b"t%d" % n for n in np.random.default_rng(1).zipf(1.2, 60_000) % 20_000]
    counts = merged(
        lambda: TokenCounts(3000, memory_bytes=20_000), np.array_split(np.array(tokens, object), 30)
    )
    assert counts._spill is not None
    top, distinct = counts.most_frequent()
    expected = sorted(Counter(tokens).items(), key=lambda item: (item[1], item[0]), reverse=True)
    assert list(zip(top.tokens.tolist(), top.counts.tolist(), strict=True)) == expected[:3000]
    assert distinct == len(expected)


def test_merged_moments_and_pooled_quantiles_agree_with_numpy():
    values = np.sort(np.random.default_rng(2).lognormal(size=200_000)) + 1e9
    moments = merged(Moments, np.array_split(values, 7))
    assert (moments.mean, moments.std) == pytest.approx((values.mean(), values.std()), rel=1e-9)
    edges = merged(
        lambda: Distribution(exact=2048, points=1024), np.array_split(values, 40)
    ).boundaries(10)
    np.testing.assert_allclose(
        np.searchsorted(values, edges) / len(values), np.arange(1, 10) / 10, atol=1e-3
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_value_that_fills_a_quantile_has_a_bucket_to_itself(seed):
    rng = np.random.default_rng(seed)
    frequent = rng.normal(size=2)
    values = np.concatenate([rng.normal(size=500), np.repeat(frequent, 250)])
    edges = merged(Distribution, [values]).boundaries(10)
    ids = np.searchsorted(edges, values, "right")
    assert set(ids) == set(range(10))
    for value in frequent:
        assert set(values[ids == np.searchsorted(edges, value, "right")]) == {value}


def test_documents_too_large_for_one_call_of_the_graph_are_counted_alike(run):
    rng = np.random.default_rng(0)
    words = [rng.choice(list("abcd"), rng.integers(1, 4)).tolist() for _ in range(400)]
    texts = [" ".join(document) + " " * (8000 + row) for row, document in enumerate(words)]
    output = run({"t": texts}, {"t": "string"}, {"t": ["tokenize", "vocabulary", "tfidf"]})
    for position, token in enumerate(output.vocabulary("t")):
        holding = sum(token in document for document in words)
        got = output.transform({"t": [token]})["t"][0, position]
        assert got == pytest.approx(np.log(401 / (1 + holding)) + 1)
