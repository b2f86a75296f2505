"""The private parts of other libraries that skewless uses. It imports none of them.

tf.Transform's are in transforms/analyzers/tft_internals.py.
"""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from .lazy import LazyModule

ARCHIVE_ATTRIBUTE = "skewless"
OPTIONAL_IMPORTS = {
    "tensorflow": ("keras.src.optimizers", "jax"),
    "apache_beam": (
        *("apache_beam.io.aws.s3filesystem", "apache_beam.io.azure.blobstoragefilesystem"),
        *("apache_beam.io.gcp.bigquery", "apache_beam.io.gcp.gcsfilesystem"),
        *("apache_beam.io.gcp.pubsub", "apitools", "bson", "google.cloud.dataflow"),
    ),
}
"""Each library imports these in a `try`, and they take half its time. Those of TensorFlow bring
Keras and SciPy. Those of Beam are for clouds.
"""
_PATCHING_BEAM = threading.RLock()


@contextlib.contextmanager
def without_interactive_beam() -> Iterator[None]:
    """In IPython, Beam labels steps by their cell, and its import for that fails with pandas 3."""
    from unittest import mock

    with _PATCHING_BEAM, mock.patch("apache_beam.pipeline.alter_label_if_ipython"):
        yield


class ClosedWhenIdle:
    """For Uvicorn's protocol, which waits for ever for headers, and for an answer to be read."""

    patience: float
    _idle: Any = None

    def connection_made(self: Any, transport: Any) -> None:
        super().connection_made(transport)  # type: ignore[misc]
        self._wait()

    def on_response_complete(self: Any) -> None:
        self._wait()
        super().on_response_complete()  # type: ignore[misc]

    def pause_writing(self: Any) -> None:
        self._wait()
        super().pause_writing()  # type: ignore[misc]

    def connection_lost(self: Any, exc: Exception | None) -> None:
        self._idle.cancel()
        super().connection_lost(exc)  # type: ignore[misc]

    def _wait(self: Any) -> None:
        if self._idle:
            self._idle.cancel()
        self._idle = self.loop.call_later(self.patience, self._abort_unless_busy)

    def _abort_unless_busy(self: Any) -> None:
        is_answering = self.cycle and not self.cycle.response_complete
        if is_answering and not (self.flow.write_paused or self.transport.is_closing()):
            self._wait()
        else:
            self.transport.abort()


def attach_to_archive(archive: Any, attributes: Mapping[str, Any]) -> None:
    """Saves them with Keras's ExportArchive.

    The public way would make a module a signature, and would trace each endpoint twice more.
    """
    for name, value in attributes.items():
        setattr(archive._tf_trackable, name, value)


def all_layers(model: Any) -> list[Any]:
    """A Keras model, and every layer in it. `layers` doesn't look inside a custom layer."""
    return list(model._flatten_layers())


def histogram_trees(model: Any) -> tuple[list[list[tuple[Any, Any]]], list[float], list[Any]]:
    """Of scikit-learn's histogram boosting: its trees, its base scores, and its categories.

    Each iteration has a tree for each target, as its nodes and their sets of categories.
    """
    trees = [[(t.nodes, t.raw_left_cat_bitsets) for t in each] for each in model._predictors]
    encoder = model._preprocessor and model._preprocessor.named_transformers_["encoder"]
    return (
        trees,
        model._baseline_prediction.ravel().tolist(),
        encoder.categories_ if encoder else [],
    )


class ExactNames:
    """For an fsspec file system, whose `rm` would take `run[1]` as a glob and remove `run1`."""

    async def _expand_path(self, path: list[str], **_: Any) -> list[str]:
        return path


def graph_of_function(definition: Any, shapes: list[Any]) -> Any:
    """The ops of a FunctionDef that a graph calls, with the shapes that these arguments give."""
    module = LazyModule("tensorflow.python.framework.function_def_to_graph")
    return module.function_def_to_graph(definition, input_shapes=shapes)
