"""Summaries by key against NumPy on each key's own values, however the rows are batched."""

import numpy as np
import pyarrow as pa
import pytest

from skewless.summaries import by_key
from skewless.summaries.quantiles import bucket_starts
from skewless.summaries.summary import Observed

RNG = np.random.default_rng(0)
KEYS, VALUES = RNG.zipf(1.3, 20_000) % 300, 1e9 + RNG.normal(0, 1, 20_000)


@pytest.fixture(autouse=True)
def combining_often(monkeypatch):
    monkeypatch.setattr(by_key, "_LEAST_TO_COMBINE", 100)


def summarized(make, batches):
    total = make()
    for rows in np.array_split(np.arange(len(KEYS)), batches):
        keys = pa.array(KEYS[rows], mask=KEYS[rows] == 7)
        part = make()
        part.observe(Observed(pa.array(VALUES[rows]), np.full(len(rows), 2), 0, None, (keys,)))
        total.merge(part)
    keys, entries = total.result()
    assert keys.tolist() == sorted(str(key).encode() for key in set(KEYS) - {7})
    return [VALUES[int(key) == KEYS] for key in keys.tolist()], entries


@pytest.mark.parametrize("batches", [1, 37])
def test_moments(batches):
    groups, entries = summarized(by_key.MomentsByKey, batches)
    assert entries["count"].tolist() == [2 * len(group) for group in groups]
    assert entries["max"].tolist() == list(map(max, groups))
    np.testing.assert_allclose(
        entries["min"] + entries["above_min"], list(map(np.mean, groups)), 1e-15
    )
    variances = [np.var(group - 1e9) for group in groups]
    np.testing.assert_allclose(entries["squares"] / entries["count"], variances, 1e-9, 1e-15)


def test_a_distribution_is_exact_within_its_budget():
    groups, entries = summarized(by_key.DistributionByKey, 37)
    assert entries["value"].tolist() == np.concatenate(list(map(np.unique, groups))).tolist()


def test_past_its_budget_only_large_keys_are_pooled_and_their_ranks_stay_close():
    groups, entries = summarized(lambda: by_key.DistributionByKey(exact=10_000), 37)
    assert len(entries["key"]) < 0.7 * sum(map(len, groups))
    for key, group in enumerate(groups):
        values, counts = (entries[name][entries["key"] == key] for name in ("value", "count"))
        assert counts.sum() == 2 * len(group)
        assert len(group) > 256 or len(values) == len(set(group))
        ranks = (np.cumsum(counts) - counts) / 2
        assert np.abs(ranks - np.searchsorted(np.sort(group), values)).max() <= 0.01 * len(group)


def test_each_keys_buckets_are_those_that_it_would_get_alone():
    stretches = [RNG.zipf(1.8, size) for size in RNG.integers(0, 30, 200)]
    offsets = np.cumsum([0, *map(len, stretches)])
    alone = [start + bucket_starts(own, 6) for start, own in zip(offsets, stretches, strict=False)]
    together = bucket_starts(np.concatenate(stretches), 6, offsets)
    assert together.tolist() == np.concatenate(alone).tolist()


def test_buckets_are_even_and_a_frequent_value_has_its_own():
    weights = np.array([1] * 8 + [1, 1, 90, 1, 1, 1, 1] + [5, 5])
    starts = bucket_starts(weights, 4, np.array([0, 8, 15, 17]))
    assert starts.tolist() == [2, 4, 6, 10, 11, 13, 16]
