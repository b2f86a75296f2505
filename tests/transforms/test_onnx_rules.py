"""Each rule of the conversion to ONNX gives what TensorFlow's own op gives."""

import functools
import inspect

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from onnx_support import Both, count_nodes, encoded, texts
from skewless.transforms.onnx import rules
from skewless.transforms.onnx.convert import Unconvertible

ROWS, RNG = 200, np.random.default_rng(0)
FLOATS = [0, 1, -1, 0.5, -0.5, 1.5, 2.5, 1e-20, -1e-9, 1e30, 1e15, np.nan, np.inf, -np.inf]
INTS = [0, 1, -1, 2, -7, 2**31, -(2**31) - 1, 2**32 + 1, 2**53 + 1, 2**63 - 1, -(2**63)]


def among(special, others):
    return RNG.permutation(np.concatenate([np.tile(special, 8), others])[:ROWS])


ARRAYS = {
    "x": among(FLOATS, RNG.normal(0, 3, ROWS)),
    "y": among(FLOATS, RNG.normal(0, 3, ROWS)),
    "f": RNG.uniform(-0.9, 0.9, ROWS).astype(np.float32),
    "i": among(INTS, RNG.integers(-99, 99, ROWS)),
    "j": among(INTS, RNG.integers(-99, 99, ROWS)),
    "n": RNG.integers(0, 5, ROWS),
    "m": RNG.integers(-8, 8, (ROWS, 4)).astype(np.float32),
    "s": texts(ROWS),
    "grid": texts(ROWS * 3, 1, longest=2).reshape(ROWS, 3),
    "digits": encoded(RNG.choice(["12", "-7", " 3 ", "007", "2147483647", "-2147483648"], ROWS)),
}


def table(keys, values, default):
    with tf.init_scope():
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


TABLES = {
    "ids": table(["a", "", "한", b"\xff", "a\x00"], np.array([3, 2**40, 0, 1, 4]), -1),
    "signed": table(np.array([0, -1, 2**63 - 1]), np.array([-5, 0, 7]), 9),
    "floats": table(["a", "b"], [0.5, -1.0], 2.0),
    "names": table(np.array([1, 2]), ["one", "둘"], "?"),
}
WEIGHTS = tf.Variable(RNG.normal(size=(5, 2)))


def each(names, *arguments):
    return [getattr(tf.math, name)(*arguments) for name in names.split()]


def lists(m):
    return tf.ragged.boolean_mask(m, m > 0)


def nested(m, n):
    return tf.RaggedTensor.from_row_lengths(lists(tf.repeat(m, n, 0)), n)


def sparse(m):
    return tf.sparse.from_dense(tf.nn.relu(m))


def not_0(j):
    return tf.where(j == 0, np.int64(3), j)


def halvings(n):
    def step(left, steps):
        return left // 2, steps + tf.cast(left > 0, tf.int64)

    return tf.while_loop(lambda left, _: tf.reduce_any(left > 0), step, [n, tf.zeros_like(n)])


def slices(x, n):
    return [
        *(x[:, 1], x[:, -1], x[:, 1:], x[..., ::-1], x[::2, None, :-1], x[..., 0, None]),
        x[: tf.size(n) // 2],
        tf.slice(x, [0, 1], [-1, 2]),
        tf.reverse(x, [0]),
        tf.concat(tf.split(x, [1, -1], 1)[::-1], 1),
        tf.split(x, x.shape[1], 1),
        tf.stack(tf.unstack(x, axis=1)),
        tf.gather(x, tf.range(tf.size(n))[::-1]),
        tf.gather(x, n % 3, batch_dims=1),
        tf.gather_nd(x, tf.where(n > 2)),
        tf.gather_nd(x, tf.stack([tf.range(tf.size(n, tf.int64)), n % 3], 1)),
        tf.tensor_scatter_nd_update(x, tf.where(n > 2), tf.boolean_mask(x[::-1], n > 2)),
    ]


CASES = {
    "of a float": lambda x: each(
        "abs ceil floor log negative reciprocal round rint sign sqrt rsqrt square exp log1p expm1 "
        "sigmoid tanh sin cos asin acos atan is_finite is_inf is_nan",
        x,
    ),
    "of a float32": lambda f: [
        *each("tan sinh cosh asinh atanh erf softplus softsign log1p expm1 asin", f),
        tf.acosh(f + 2),
    ],
    "of two floats": lambda x, y: each(
        "add subtract multiply truediv divide_no_nan floormod floordiv pow maximum minimum less "
        "less_equal greater greater_equal equal not_equal squared_difference",
        x,
        y,
    ),
    "angles": lambda m: tf.atan2(*tf.unstack(tf.cast(m, tf.float64), axis=1)[:2]),
    "of two ints": lambda i, j: [
        *each("add subtract multiply maximum minimum less equal", i, j),
        *(getattr(tf.bitwise, f"bitwise_{name}")(i, j) for name in ("and", "or", "xor")),
        tf.raw_ops.Add(x=i, y=j),
        tf.add_n([i, j, i]),
        tf.raw_ops.ClipByValue(t=i, clip_value_min=np.int64(-3), clip_value_max=np.int64(2**40)),
    ],
    "int division": lambda i, j: [
        *each("floordiv floormod", tf.maximum(i, 1 - 2**63), not_0(j)),
        *each("floordiv floormod", i, 86_400),
    ],
    "int powers and sums": lambda i, n: [i**n, tf.reduce_sum(tf.stack([i, n, i], 1), 1)],
    "bools": lambda x, y: [(x > 0) & ~(y > 0) | (y > 1), tf.where(x > 1, y > 0, y < 0)],
    "casts": lambda f, i: [tf.cast(f * 9, tf.int32), tf.cast(i, tf.float32), tf.cast(i, tf.bool)],
    "rounding": lambda x: tf.cast(tf.cast(x, tf.float32), tf.float64),
    "reductions": lambda m: [
        *each("reduce_sum reduce_mean reduce_prod reduce_max reduce_min argmax argmin", m, 1),
        *each("reduce_sum reduce_mean reduce_max reduce_min", m),
        *each("reduce_any reduce_all", m > 0, 0),
        tf.reduce_max(tf.cast(m, tf.int64) * 2**40, 0, keepdims=True),
        tf.reduce_sum(tf.raw_ops.Reshape(tensor=m, shape=tf.shape(m)[: tf.rank(m)]), None),
    ],
    "running": lambda m: [
        function(m, 1, exclusive, reverse)
        for function in (tf.cumsum, tf.math.cumprod)
        for exclusive, reverse in ((False, False), (True, True))
    ],
    "a layer": lambda m, n: [
        tf.nn.softmax(tf.nn.bias_add(tf.matmul(m, np.eye(2, 4, dtype="f"), False, True), [1, 2])),
        tf.gather(WEIGHTS, n),
        tf.one_hot(n - 1, 3),
        *tf.math.top_k(m, 2),
    ],
    "shapes": lambda m, n: [
        tf.reshape(m, [-1, 2, 2]),
        tf.reshape(n, [-1, tf.shape(n)[0]]),
        tf.squeeze(tf.expand_dims(m, 1), 1),
        tf.transpose(m),
        tf.tile(m, [1, 2]),
        tf.broadcast_to(n[:, None], tf.broadcast_dynamic_shape(tf.shape(m), [1, 4])),
        tf.fill(tf.shape(m) + 1, tf.size(m)),
        tf.rank(tf.cond(tf.size(n) > 1, lambda: m, lambda: m[0:, 0])),
        tf.pad(m, [[0, 0], [1, 2]]),
        tf.pad(m, [[0, 0], [1, 2]], constant_values=7),
        tf.compat.v1.where(n > 2, m, -m),
    ],
    "slices of numbers": lambda m, n: slices(m, n),
    "slices of text": lambda grid, n: slices(grid, n),
    "searches": lambda x, i, m: [
        *(
            tf.searchsorted(edges, values, side)
            for side in ("left", "right")
            for edges, values in [
                (np.array([-1, 0.5, 0.5, 2.5]), x),
                (np.arange(-50, 50) / 2, x),
                (np.array([-7, 2**53 + 1, 2**63 - 1]), i),
                (tf.cumsum(tf.abs(m), 1), m),
            ]
        ),
        tf.raw_ops.Bucketize(input=m, boundaries=[-1, 0.5, 3]),
    ],
    "segments": lambda m, n: [
        tf.math.unsorted_segment_sum(m, n - 1, 5),
        tf.math.segment_sum(m, tf.cumsum(n)),
        tf.math.bincount(n, maxlength=3),
        tf.raw_ops.Bincount(arr=tf.cast(n, tf.int32), size=4, weights=tf.constant([], tf.int32)),
        tf.scatter_nd(n[:, None], m, [5, 4]),
        tf.scatter_nd(tf.stack([n, n // 2], 1), n, [5, 3]),
        tf.scatter_nd(n[:1, None], tf.strings.as_string(n[:1]), [5]),
    ],
    "distinct": lambda n, s: [*tf.unique(s), *tf.unique_with_counts(n)],
    "sorted sets": lambda i, s: [tf.sets.union(x[None, :50], x[None, 20:]) for x in (i, s)],
    "ragged": lambda m, n: [
        *(x.to_tensor(-1) for x in (lists(m), nested(m, n), lists(m)[:, -2:])),
        *(x.to_sparse() for x in (lists(m), nested(m, n))),
        lists(m).to_tensor(shape=[None, 2]),
        tf.RaggedTensor.from_value_rowids(m, tf.cumsum(n % 2)).to_tensor(),
        tf.gather(nested(m, n), tf.where(n > 1)[:, 0]),
        tf.ragged.range(n, 3),
        tf.ragged.range(5, n, -2),
    ],
    "sparse": lambda m: [
        tf.sparse.to_dense(tf.sparse.transpose(sparse(m))),
        tf.sparse.slice(sparse(m), [0, 1], [99, 2]),
        tf.sparse.reduce_sum(sparse(m), 1),
        tf.sparse.reduce_sum(sparse(m), 1, output_is_sparse=True),
    ],
    "branches and loops": lambda m, n: [
        tf.cond(tf.size(n) > 1, lambda: n * 2, lambda: n - 1),
        halvings(n),
        tf.map_fn(lambda row: row * tf.reduce_max(row), m),
    ],
    "tables": lambda s, i, grid: [
        *(own.lookup(s if own.key_dtype == tf.string else i) for own in TABLES.values()),
        TABLES["ids"].lookup(grid) + TABLES["ids"].size(),
    ],
    "text": lambda s, i, grid: [
        tf.strings.join([s, tf.strings.as_string(i), tf.strings.as_string(i > 0)], "é"),
        tf.strings.reduce_join(grid, 1, separator=", "),
        tf.strings.regex_full_match(grid, r"\pL*"),
        tf.strings.regex_replace(tf.strings.strip(s), "a+", "b"),
        *(tf.strings.length(grid, unit) for unit in ("BYTE", "UTF8_CHAR")),
        tf.strings.to_hash_bucket_fast(grid, 2**62 + 1),
    ],
    "case": lambda s: [
        f(s, e) for f in (tf.strings.lower, tf.strings.upper) for e in ("", "utf-8")
    ],
    "pieces": lambda s: [
        *(tf.strings.split(s, separator) for separator in (None, "a", "aa", "한")),
        *(tf.compat.v1.string_split(s, "a b", skips) for skips in (True, False)),
        tf.strings.ngrams(tf.strings.split(s, "a"), [1, 3], "·"),
    ],
    "substrings": lambda s, digits: [
        tf.strings.substr("x" + s, 1, 3, "UTF8_CHAR"),
        tf.strings.substr(s + "xyz", -3, 2),
        tf.strings.substr(digits, 1, -1),
    ],
    "numbers from text": lambda digits: [
        *(tf.strings.to_number(digits, dtype) for dtype in (tf.int32, tf.int64, tf.float32)),
        tf.debugging.check_numerics(tf.strings.to_number(digits, tf.float64), "none"),
    ],
}


USED = set()


@functools.cache
def converted(name):
    """It adds the rules that it takes to USED."""

    def noting(op, rule):
        return lambda *arguments: USED.add(op) or rule(*arguments)

    taken = inspect.signature(CASES[name]).parameters
    with pytest.MonkeyPatch.context() as patch:
        for op, rule in rules.RULES.items():
            patch.setitem(rules.RULES, op, noting(op, rule))
        return Both(CASES[name], **{x: ARRAYS[x] for x in taken})


@pytest.mark.parametrize("name", CASES)
def test_a_rule_gives_what_tensorflow_does(name):
    converted(name).assert_same_in_any_batch()


def test_every_rule_has_a_case():
    list(map(converted, CASES))
    assert rules.RULES.keys() - USED == {"TensorListConcatV2"}  # tests/oracle has that


def test_no_thread_loses_another_s_sums():
    ids = np.zeros(1_000_000, np.int64)
    pair = Both(lambda x: tf.math.unsorted_segment_sum(x + 1, x, 1), x=ids)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(pair.converted.model.SerializeToString(), options)
    assert {session.run(["out0"], {"x": ids})[0].item() for _ in range(8)} == {len(ids)}


def test_float32_code_has_the_last_bits_of_tensorflows_batches():
    def function(x):
        return tf.math.log1p(x), x / 3, tf.math.log(x) / tf.math.log(10.0)

    pair = Both(function, x=RNG.lognormal(2, 1, 256).astype(np.float32))
    got, wanted = (
        pair.in_onnx(pair.arrays),
        pair.in_tensorflow({"x": tf.constant(pair.arrays["x"])}),
    )
    assert all(np.mean(got[name] != wanted[name].numpy()) < 0.02 for name in wanted)


def checked(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, x * 0 + 3, message="too large")]):
        return x + 1


@pytest.mark.parametrize(
    ("function", "cells", "problem"),
    [
        (checked, np.array([1, 3, 2]), "too large"),
        (lambda x: checked(x[:, None]), np.array([1, 3, 2]), "too large"),
        (lambda x: 7**x, np.array([0, -1, 2]), "negative power"),
        (lambda x: 7 // x, np.array([-1, 0, 2]), "divided by 0"),
        (lambda x: tf.debugging.check_numerics(x, ""), np.array([1, np.inf, 2]), "infinite"),
        (lambda x: tf.strings.to_number(x), encoded(["1e3", "12abc", "-.5"]), "not a number"),
        (lambda x: tf.strings.to_number(x, tf.int32), encoded(["1", "2147483648", "2"]), "number"),
        (
            lambda x: tf.strings.to_number(x, tf.int64),
            encoded([str(-(2**63)), str(2**63), str(2**63 - 9)]),
            "number",
        ),
        (lambda x: tf.strings.substr(x, 2, 1), encoded(["abc", "a", "ab"]), "cut"),
    ],
)
def test_only_the_row_that_tensorflow_fails_on_is_not_valid(function, cells, problem):
    pair = Both(function, x=cells)
    with pytest.raises(tf.errors.InvalidArgumentError):
        pair.assert_same()
    assert pair.in_onnx({"x": cells})["valid"].tolist() == [True, False, True]
    assert [problem in check for check in pair.converted.checks] == [True]
    pair.assert_same([0, 2])


def in_a_loop(x):
    return tf.while_loop(lambda n, _: n < 2, lambda n, y: (n + 1, checked(y)), [0, x])[1]


def in_a_branch(x):
    return tf.cond(tf.size(x) > 1, lambda: checked(x), lambda: x)


@pytest.mark.parametrize("function", [lambda x: checked(x[::-1]), in_a_loop, in_a_branch])
def test_a_check_that_does_not_tell_its_row_fails_them_all(function):
    pair = Both(function, x=np.array([1, 0, 3]))
    assert not pair.in_onnx(pair.arrays)["valid"].any()
    pair.assert_same([0, 1])


@pytest.mark.parametrize(
    "function", [lambda x: tf.gather([5, 6], x), lambda x: tf.gather_nd([[5, 6], [7, 8]], x)]
)
def test_a_negative_index_fails_as_in_tensorflow(function):
    pair = Both(function, x=np.array([[1, -1]]))
    with pytest.raises(Exception, match="out of data bounds"):
        pair.in_onnx(pair.arrays)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: tf.math.lgamma(x), "the op Lgamma"),
        (lambda x: tf.math.erf(x), "Erf of float64"),
        (lambda x: tf.strings.as_string(x), "floats as text"),
        (lambda s: tf.strings.split(s, " ", maxsplit=1), "StringSplitV2 with maxsplit"),
        (lambda x: x + tf.random.uniform([], dtype=tf.float64), "the op RandomUniform"),
    ],
)
def test_what_has_no_rule_is_refused_with_the_outputs_that_need_it(function, reason):
    [name] = inspect.signature(function).parameters
    with pytest.raises(Unconvertible, match=reason) as refusal:
        Both(lambda x: [x, function(x)], x=ARRAYS[name])
    assert "out1" in refusal.value.outputs
    assert "out0" not in refusal.value.outputs


def test_columns_with_the_same_ops_share_their_nodes():
    def hashed(**columns):
        return [
            tf.strings.to_hash_bucket_fast(tf.strings.strip(x), 5 + number)
            for number, x in enumerate(columns.values())
        ]

    one, many = (Both(hashed, **{f"c{n}": texts(9, n) for n in range(k)}) for k in (1, 30))
    many.assert_same_in_any_batch()
    assert count_nodes(many.converted.model.graph) < count_nodes(one.converted.model.graph) + 150
