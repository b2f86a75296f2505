"""Runs raw rows through the saved graph, through an ONNX file, and through its features alone."""

from collections.abc import Iterable

import numpy as np
import onnx
import tensorflow as tf

from ....runtime.description import TYPED, Description
from ....runtime.requests import Request, as_request, as_tensors
from ....transforms.onnx.session import open_session, run_session
from ....transforms.saved import readable_failures
from ...export.event_inputs import from_request
from ...export.inputs import input_specs
from ...export.pruning import ServedFeatures
from ...models.converted import Arrays
from ...onnx.joining import part_of
from ...onnx.seams import Seams
from .rows import Rows


class Runs:
    def __init__(
        self, file: bytes, about: Description, seams: Seams, served: ServedFeatures
    ) -> None:
        self.about, self.seams, columns = about, seams, about.input_columns
        self._whole = self._front = open_session(file)
        self._parsed = onnx.load_from_string(file)
        if about.has_model:
            ends = [*seams.names.values(), about.valid_output]
            front = part_of(self._parsed, list(about.inputs.values()), ends)
            self._front = open_session(front.SerializeToString())
        self._served = served  # which owns the graph's tables
        self._graph = tf.function(
            lambda inputs: seams.tensors(self._served.finite(from_request(TYPED, inputs, about))),
            autograph=False,
        ).get_concrete_function(input_specs(columns))

    def model_part(self, outputs: Iterable[str]) -> onnx.ModelProto:
        return part_of(self._parsed, list(self.seams.names.values()), list(outputs))

    def request(self, rows: Rows) -> Request:
        return as_request(TYPED, rows.columns, self.about.input_columns)

    def by_graph(self, rows: Rows) -> Arrays:
        with readable_failures():
            tensors = self._graph(as_tensors(self.request(rows)))
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def by_front(self, rows: Rows) -> tuple[Arrays, np.ndarray]:
        """The file's features under the names of `Seams.tensors`, and `valid`."""
        arrays = run_session(self._front, self.request(rows))
        valid = arrays.pop(self.about.valid_output)
        if not self.about.has_model:
            arrays = {f"${key}": arrays[name] for key, name in self.about.outputs.items()}
        return arrays, valid

    def by_file(self, rows: Rows) -> Arrays:
        arrays = run_session(self._whole, self.request(rows))
        return {key: arrays[name] for key, name in self.about.outputs.items()}
