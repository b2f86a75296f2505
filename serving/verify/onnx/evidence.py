"""What skewless.json keeps for `verify`, which has no native model at hand."""

import base64
import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from onnx import numpy_helper

from ....training.matrix import Column
from ...models.converted import Arrays

_MOST_ROWS, _MOST_VALUES = 256, 1 << 14


@dataclass(frozen=True)
class Evidence:
    sha256: str
    """Of the file."""
    columns: Sequence[Column] | None
    """Of the matrix, if the model takes one."""
    predictions: Sequence[str]
    """The keys of the model's own outputs."""
    inputs: Arrays
    """Made up. They are kept and not made again, since they follow from the file's own splits."""
    answers: Arrays
    """The native model's."""

    def to_json(self) -> dict[str, Any]:
        arrays = {"inputs": self.inputs, "answers": self.answers}
        width = sum(x[:1].size for own in arrays.values() for x in own.values())
        rows = min(max(_MOST_VALUES // max(width, 1), 2), _MOST_ROWS)
        return {"sha256": self.sha256, "columns": self.columns, "predictions": self.predictions} | {
            key: {name: _packed(x[:rows]) for name, x in own.items()} for key, own in arrays.items()
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            sha256=data["sha256"],
            columns=data["columns"] and [Column(*column) for column in data["columns"]],
            predictions=data["predictions"],
            inputs={name: _unpacked(text) for name, text in data["inputs"].items()},
            answers={name: _unpacked(text) for name, text in data["answers"].items()},
        )


def sha256_of(file: bytes) -> str:
    return hashlib.sha256(file).hexdigest()


def _packed(array: np.ndarray) -> str:
    """A TensorProto, as JSON has no NaN, and would take a line for each number."""
    tensor = numpy_helper.from_array(array).SerializeToString()
    return base64.b64encode(zlib.compress(tensor)).decode()


def _unpacked(text: str) -> np.ndarray:
    tensor = onnx.TensorProto.FromString(zlib.decompress(base64.b64decode(text)))
    if tensor.data_type == onnx.TensorProto.STRING:
        return np.array(list(tensor.string_data), object).reshape(tensor.dims)
    return np.frombuffer(
        tensor.raw_data, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    ).reshape(tensor.dims)
