"""Reads TensorFlow's long error messages."""

import contextlib
from collections.abc import Iterator

from .lazy import tf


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
        message = error.object.decode(errors="backslashreplace")
        raise tf.errors.InvalidArgumentError(None, None, message) from None
