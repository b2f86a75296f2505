"""An export in this process: from columns of values to its outputs."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ..schemas.errors import OutputError
from ..storage.disk import LocalPath, Scratch
from ..storage.location import Location
from ..transforms.failures import cause_of, readable_failures
from .description import EXAMPLES, SAVED_MODEL, TYPED, Description
from .requests import Request, as_request, as_tensors, batch_slices, made_up_row, rounded_rows

_BATCH_ROWS, _IMAGE_BATCH_ROWS = 1024, 32


class LoadedExport:
    def __init__(self, folder: Location) -> None:
        self.description = Description.read(folder)
        self.columns = self.description.input_columns
        with Scratch() as scratch:
            try:
                self._model = tf.saved_model.load(local := folder.on_disk(scratch))
                saved = SavedModel.FromString((LocalPath(local) / SAVED_MODEL).read())
            except (tf.errors.OpError, OSError, DecodeError, ValueError) as error:
                raise OutputError(
                    f"{folder}: TensorFlow can't load it: {cause_of(error)}. Export it again."
                ) from None
        self.signatures: Mapping[str, Any] = self._model.signatures
        definitions = saved.meta_graphs[0].signature_def
        # Copies, which don't keep the whole graph in memory.
        self.signature_definitions = {n: copy.deepcopy(definitions[n]) for n in self.signatures}
        self.image_column = next((n for n, c in self.columns.items() if c.type == "image"), None)

    @property
    def outputs(self) -> dict[str, tf.TensorSpec]:
        return dict(sorted(self.signatures[EXAMPLES].structured_outputs.items()))

    def run(self, arrays: Mapping[str, pa.Array]) -> dict[str, np.ndarray]:
        """Through serving_default, which is quickest, unless it would round an int, or pad a list
        of lists to many times its size.
        """
        is_unfit = any(
            c.kind.depth > 1 or rounded_rows(arrays[n], c.kind).any()
            for n, c in self.columns.items()
        )
        signature = EXAMPLES if is_unfit else TYPED
        batches = ({n: arrays[n][rows] for n in self.columns} for rows in self.batches(arrays))
        results = [self.call(signature, as_request(signature, b, self.columns)) for b in batches]
        return {key: _joined([result[key] for result in results]) for key in results[0]}

    def batches(self, arrays: Mapping[str, pa.Array]) -> Iterator[slice]:
        """The rows of each call. To join their outputs, `run` pads them all to the longest."""
        most_rows = _IMAGE_BATCH_ROWS if self.image_column else _BATCH_ROWS
        return batch_slices([arrays[name] for name in self.columns], most_rows)

    @readable_failures()
    def call(self, signature: str, request: Request) -> dict[str, np.ndarray]:
        outputs = self.signatures[signature](**as_tensors(request))
        return {key: tensor.numpy() for key, tensor in sorted(outputs.items())}

    def warm_up(self) -> None:
        """The first call builds the graph, which would otherwise delay the first request."""
        with contextlib.suppress(tf.errors.OpError):
            self.run(made_up_row(self.description))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """An output's width may follow its batch's longest row."""
    if len(parts) == 1:
        return parts[0]
    shape = [sum(map(len, parts)), *np.max([part.shape for part in parts], 0)[1:]]
    whole, start = np.full(shape, b"" if parts[0].dtype == object else 0, parts[0].dtype), 0
    for part in parts:
        whole[(slice(start, start + len(part)), *map(slice, part.shape[1:]))] = part
        start += len(part)
    return whole
