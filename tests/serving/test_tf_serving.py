"""What TF Serving lacks is rewritten or refused. No such server runs here: see docs/limits.md."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import skewless
from support import serve

X = [0.5, -1.25, 3.0]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    job = {"schema": {"x": "float"}, "features": {"x": []}}
    return skewless.run(job, data={"x": X}, output=tmp_path_factory.mktemp("x") / "out")


class Step(keras.layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


class Calling(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function, self.built = function, True

    def call(self, features):
        return self.function(features["x"])


def test_what_keras_compiles_with_xla_gives_the_same_in_plain_ops(output, tmp_path):
    x, layers = output.keras_inputs()["x"], keras.layers
    wide = layers.Dense(4 * 125)(x[:, None])
    plane, cube = layers.Reshape((25, 5, 4))(wide), layers.Reshape((5, 5, 5, 4))(wide)
    first = {"data_format": "channels_first", "padding": "same"}
    # The sum of these overflows a float16, which is how the plain kernel would take their mean.
    many = Step(lambda x: tf.tile(30 + x[:, None, None], [1, 5000, 1]))(x)
    outputs = {
        "grouped": layers.Conv2D(6, 2, groups=2)(plane),
        "first": layers.Conv2D(10, (2, 3), strides=(2, 1), groups=5, **first)(plane),
        "grouped_3d": layers.Conv3D(6, 2, groups=2, dilation_rate=2)(cube),
        "first_3d": layers.Conv3D(5, 2, strides=(1, 2, 3), groups=5, **first)(cube),
        "mean": layers.GlobalAveragePooling1D(dtype="mixed_float16")(many),
        "own": Step(tf.function(lambda x: x * 2, jit_compile=True))(x),
    }
    model = keras.Model({"x": x}, outputs)
    output.export(model, export := tmp_path / "export")
    saved = (export / "saved_model.pb").read_bytes()
    assert b"_XlaMustCompile" not in saved
    functions = SavedModel.FromString(saved).meta_graphs[0].graph_def.library.function
    convolutions = [n for each in functions for n in each.node_def if n.op.startswith("Conv")]
    # oneDNN, which runs here, takes more than the kernels that every CPU has.
    assert not any(node.attr["data_format"].s.startswith(b"NC") for node in convolutions)
    assert sum(node.op == "Conv3D" for node in convolutions) == 2 + 5
    served, expected = serve(export, x=X), model({"x": np.array(X, "float32")})
    for name in outputs:
        np.testing.assert_allclose(served[name], expected[name], 1e-5, 1e-6, err_msg=name)
    assert served["mean"].ravel().tolist() == [30 + x for x in X]
    assert "features and predictions match" in output.verify(export)[-1]


def test_outputs_are_plain_tensors_of_types_that_json_takes(output, tmp_path):
    def outputs(x):
        with tf.device("GPU:0"):
            kinds = {kind: tf.cast(abs(x) * 4, kind) for kind in ("float16", "bfloat16", "uint16")}
        return kinds | {"list": tf.ragged.range(tf.cast(abs(x), tf.int64))}

    output.export(Calling(outputs), tmp_path / "export")
    served = serve(tmp_path / "export", x=X)
    assert {name: (x.dtype.name, x.tolist()) for name, x in served.items()} == {
        "float16": ("float32", [2, 5, 12]),
        "bfloat16": ("float32", [2, 5, 12]),
        "uint16": ("int32", [2, 5, 12]),
        "list": ("int64", [[0, 0, 0], [0, 0, 0], [0, 1, 2]]),
        "list_lengths": ("int64", [0, 1, 3]),
    }


def cube_of(x):
    return x[:, None, None, None, None] * tf.ones([5, 5, 5, 1])


@tf.function(jit_compile=True)
def only_with_xla(x):
    """The plain kernel takes no window over channels and rows at once."""
    return tf.nn.max_pool2d(x[:, None, None, None] * tf.ones([2, 2, 2]), [1, 2, 2, 2], 1, "VALID")


def custom_op(x):
    """TensorFlow registers this op for its own tests, so it stands in for a library's."""
    from tensorflow.python.framework import test_ops

    return x + test_ops.sleep_identity_op(0, x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.complex(x, x), '"predictions" is complex64, which TF Serving can'),
        (lambda x: {"total": tf.reduce_sum(x)}, '"total" is not a tensor with a row per row'),
        (lambda x: {"pair": [x, x]}, '"pair" is not a tensor with a row per row'),
        (lambda x: xla.sort(x), "op XlaSort, which needs XLA"),
        (custom_op, "op SleepIdentityOp, which is from a library of custom ops"),
        (lambda x: tf.io.decode_webp(tf.as_string(x)[0]), "op DecodeWebP, which is newer"),
        (
            lambda x: tf.nn.avg_pool3d(cube_of(x), 1, 1, "SAME", "NCDHW"),
            "op AvgPool3D, which a CPU runs only with channels_last",
        ),
        (only_with_xla, "runs only with jit_compile, which TF Serving turns off: MaxPooling"),
    ],
)
def test_what_it_could_not_run_or_write_is_refused_by_name(output, tmp_path, function, message):
    with pytest.raises(skewless.JobError, match=message):
        output.export(Calling(function), tmp_path / "export")
    assert list(tmp_path.iterdir()) == []
