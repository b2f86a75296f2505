"""What every kind of model becomes, before it is joined to the features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...training.matrix import Column

Arrays = Mapping[str, np.ndarray]
PREDICTIONS = "predictions"
"""The name of a model's only output."""
OPSET, IR_VERSION = 21, 10
LOGIT = "logit"
PASS_VALUES_ON = {
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ExpandDims"),
    *("EnsureShape", "Gather", "GatherV2", "Slice", "StridedSlice"),
}
"""Ops of TensorFlow and of ONNX whose values are all from their first input."""


@dataclass(frozen=True)
class ConvertedModel:
    graph: Any
    """An onnx.ModelProto. Its outputs have the names that the export gives them.

    With `columns`, its one input is MATRIX, a float64 [rows, columns]. Otherwise it has an input
    for each of `features`, of that name and dtype, with lists padded. A network's output has,
    as its doc_string, the op that made its values, or LOGIT if the model's loss says so.
    """
    features: Sequence[str]
    """Those that it reads."""
    native: Callable[[Arrays], Arrays]
    """From the same inputs to the same outputs, by the model's own library."""
    columns: Sequence[Column] | None = None
    """Of `to_matrix`, in the order in which the model takes them."""
    class_values: Sequence[int | float] | None = None
    """For a classifier that knows them, the label's value for each column of its predictions."""
    takes_likeliest: Callable[[Arrays], np.ndarray] | None = None
    """For each row, whether a classifier's own predict gives its likeliest class."""
    own_rule: str | None = None
    """The name of an estimator whose predict is known to choose a class in another way."""
    marks_missing: bool = False
    """Whether some number stands for a missing value, as with XGBoost's `missing`."""
