"""The private parts of other libraries that skewless uses. It imports none of them.

tf.Transform's are in transforms/analyzers/tft_internals.py.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

ARCHIVE_ATTRIBUTE = "skewless"
TENSORFLOWS_EXTRAS = ("keras.src.optimizers", "jax")
"""TensorFlow imports these, and with them Keras and SciPy, in a `try`. They take half its time."""
_PATCHING_BEAM = threading.RLock()


@contextlib.contextmanager
def without_interactive_beam() -> Iterator[None]:
    """In IPython, Beam labels steps by their cell, and its import for that fails with pandas 3."""
    from unittest import mock

    with _PATCHING_BEAM, mock.patch("apache_beam.pipeline.alter_label_if_ipython"):
        yield


def attach_to_archive(archive: Any, module: Any) -> None:
    """Saves a tf.Module with Keras's ExportArchive. The public way would add a signature."""
    setattr(archive._tf_trackable, ARCHIVE_ATTRIBUTE, module)


def all_layers(model: Any) -> list[Any]:
    """A Keras model, and every layer in it. `layers` doesn't look inside a custom layer."""
    return list(model._flatten_layers())


class ExactNames:
    """For an fsspec file system, whose `rm` would take `run[1]` as a glob and remove `run1`."""

    async def _expand_path(self, path: list[str], **_: Any) -> list[str]:
        return path
