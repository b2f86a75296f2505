"""What `predict` writes: its columns as Arrow arrays, and the file that marks its folder."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa

from ...schemas.version import VERSION

ERROR = "error"


@dataclass(frozen=True)
class Predictions:
    rows: int
    errors: int
    """How many of the rows have an error in place of a prediction."""
    first_error: str | None
    fit_id: str | None
    paths: list[str]
    warnings: list[str]
    libraries: dict[str, str] = field(default_factory=lambda: {"skewless": VERSION})
    root: str = ""

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()


def output_type(dtype: str, shape: Sequence[int | None]) -> pa.DataType:
    """`shape` is a row's. A row of one number is that number, and not a list."""
    own = {"string": pa.binary(), "bfloat16": pa.float32()}
    kind = own.get(dtype) or pa.from_numpy_dtype(np.dtype(dtype))
    for _ in () if list(shape) == [1] else shape:
        kind = pa.list_(kind)
    return kind


def output_column(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    if not pa.types.is_list(kind):
        flat = values.ravel()
        return pa.array(flat.astype(np.float32) if kind == pa.float32() else flat, kind)
    rows, width = values.shape[:2]
    items = output_column(values.reshape(rows * width, *values.shape[2:]), kind.value_type)
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, items)
