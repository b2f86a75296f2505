"""Runs TensorFlow code both as it is and converted to ONNX, and makes awkward text."""

import numpy as np
import onnx
import tensorflow as tf

from skewless.transforms.onnx.convert import convert
from skewless.transforms.onnx.session import open_session, run_session

LETTERS = [
    *"aabbcxyzABZ0012 \t\n.,|-_'\\$",
    *"\x00\u00a0\u202f\ufeff\u3000éÉİßΣΣσ\u0301한\u1112\u1161글😀𐐀",
]


def texts(count, seed=0, longest=12, letters=LETTERS):
    rng = np.random.default_rng(seed)
    picks = (rng.integers(len(letters), size=rng.integers(longest + 1)) for _ in range(count))
    return encoded("".join(letters[n] for n in own) for own in picks)


def encoded(cells):
    return np.array([cell.encode() for cell in cells], object)


def tensor_of(array):
    return tf.constant(array, tf.string if array.dtype == object else None)


class Both:
    """`function` takes these arrays by name. It gives a tensor, or any structure of them."""

    def __init__(self, function, **arrays):
        def flat(inputs):
            results = tf.nest.flatten(function(**inputs), expand_composites=True)
            rows = tf.shape(next(iter(inputs.values())))[:1]
            return {f"out{n}": x for n, x in enumerate(results)} | {"valid": tf.ones(rows, bool)}

        specs = {
            name: tf.TensorSpec([None, *x.shape[1:]], tensor_of(x).dtype)
            for name, x in arrays.items()
        }
        self.arrays = arrays
        self.in_tensorflow = tf.function(flat, autograph=False).get_concrete_function(specs)
        self.converted = convert(self.in_tensorflow)
        self._session = open_session(self.converted.model.SerializeToString())

    def in_onnx(self, arrays):
        return run_session(self._session, arrays)

    def assert_same(self, rows=slice(None)):
        arrays = {name: x[rows] for name, x in self.arrays.items()}
        got = self.in_onnx(arrays)
        for name, wanted in self.in_tensorflow(tf.nest.map_structure(tensor_of, arrays)).items():
            assert_equal(got[name], np.asarray(wanted.numpy(), got[name].dtype), name)
            assert got[name].dtype == wanted.dtype.as_numpy_dtype

    def assert_same_in_any_batch(self):
        for rows in (slice(None), slice(1), slice(0)):
            self.assert_same(rows)


def assert_equal(got, wanted, name=""):
    """Floats to a few of their last bits."""
    assert got.shape == wanted.shape, name
    if got.dtype.kind != "f":
        assert got.tolist() == wanted.tolist(), name
        return
    close = 8 * np.finfo(got.dtype).eps
    np.testing.assert_allclose(got, wanted, close, close, err_msg=name)


def count_nodes(graph: onnx.GraphProto):
    return sum(1 + sum(count_nodes(each.g) for each in node.attribute) for node in graph.node)
