from collections import Counter

import numpy as np
import pyarrow as pa

from skewless.summaries import tokens


def test_counts_that_are_too_many_for_one_table_add_up_all_the_same(monkeypatch):
    monkeypatch.setattr(tokens, "_MOST_IN_A_TABLE", 100)
    rng, parts, expected = np.random.default_rng(0), [], Counter()
    for _ in range(3):
        texts = [b"a long token %d" % n for n in rng.permutation(500)[:300]]
        counts = rng.integers(1, 9, len(texts))
        parts.append(tokens.Counts(pa.array(texts, pa.large_binary()), counts))
        expected.update(dict(zip(texts, counts.tolist(), strict=True)))
    merged = tokens.Counts.merged(parts)
    pairs = zip(merged.tokens.to_pylist(), merged.counts.tolist(), strict=True)
    assert sorted(pairs) == sorted(expected.items())
