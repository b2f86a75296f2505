"""`reduce` on stretches that overlap, and on ordinary lists, against Python."""

import numpy as np
import pytest
import tensorflow as tf

from history_cases import NUMBERS, reduced
from skewless.transforms.ops.history import Reduce
from skewless.transforms.values import Values, Windows
from support import scalars, stored


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [float, int])
def test_windows_in_any_order(seed, kind):
    rng = np.random.default_rng(seed)
    size = [0, 1, 7, 64, 300, 300][seed]
    flat = rng.choice(rng.normal(1e9 * (seed == 5), 10, 9), size).astype(kind)
    missing = rng.random(size) < 0.2
    bounds = np.sort(np.sort(rng.integers(0, size + 1, (2, 50)), 0), 1)
    starts, ends = rng.permutation(bounds, 1)
    items = [None if gap else item for item, gap in zip(flat.tolist(), missing, strict=True)]
    x = Values(
        tf.constant(flat),
        tf.constant(missing),
        windows=Windows(tf.constant(starts), tf.constant(ends), None),
    )
    for how in NUMBERS:
        result = Reduce(how).apply(x, None)
        found = np.where(False if result.missing is None else result.missing, None, result.flat)
        wanted = [reduced(items[start:end], how) for start, end in zip(starts, ends, strict=True)]
        tolerance = 1e-7 if how == "std" else 1e-13
        np.testing.assert_allclose(*np.array([found, wanted], float), tolerance, err_msg=how)


def test_ordinary_lists(run):
    data = {
        "xs": [[3, 1, 3], [], [-2]],
        "text": ["b a b", None, "c"],
        "deep": [[[1, 2], [5]], [], [[7]]],
    }
    schema = {"xs": "list of int", "text": "optional string", "deep": "list of list of float"}
    features = {
        how: {"from": "xs", "ops": [{"reduce": how}, {"fill_missing": 99}]} for how in NUMBERS
    }
    features["words"] = {"from": "text", "ops": ["tokenize", {"reduce": "distinct"}]}
    features["word"] = {
        "from": "text",
        "ops": ["tokenize", {"reduce": "last"}, {"fill_missing": "-"}],
    }
    features["sums"] = {"from": "deep", "ops": [{"reduce": "sum"}]}
    output = run(data, schema, features)
    for how in NUMBERS:
        assert scalars(output, how) == pytest.approx([reduced(xs, how, 99) for xs in data["xs"]])
    assert (scalars(output, "words"), scalars(output, "word")) == ([2, 0, 1], [b"b", b"-", b"c"])
    assert stored(output)["sums"] == [[3, 5], [], [7]]
