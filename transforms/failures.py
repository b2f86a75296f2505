"""Makes a graph fail on a bad row, and reads TensorFlow's long error messages."""

import contextlib
from collections.abc import Iterator

from ..columns.arrays import as_text
from ..schemas.lazy import Tensor, tf


def cause_of(error: Exception) -> str:
    """The line of a TensorFlow error that says what went wrong."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    noise = ("Graph execution", "Detected at", "File ", "[[", "<stack", "0 ", "2 root")
    causes = [line for line in lines if line and not line.startswith(noise)]
    return (causes[-1] if causes else "no reason given").rpartition("}} ")[2].rstrip(".")


@contextlib.contextmanager
def readable_failures() -> Iterator[None]:
    """An op's error may quote its input. If that is not UTF-8, TensorFlow fails to raise it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise tf.errors.InvalidArgumentError(None, None, as_text(error.object)) from None


def require(holds: Tensor, problem: str, tensor: Tensor) -> Tensor:
    """`tensor`, if all of `holds` is true. Otherwise the graph fails, and the row is rejected."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[problem])
    with tf.control_dependencies([check]):
        return tf.identity(tensor)
