"""A model that takes the matrix: which columns it gets, and the graph that it is written into.

onnx is imported on use, as a booster's own file is saved without it.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ...runtime.description import MATRIX
from ...schemas.errors import JobError, OutputError, counted, first_line_of, quoted, suggestion
from ...schemas.settings import TRAIN
from ...storage.outputs import OutputFiles
from ...training.matrix import Column, column_dtype, column_names, features_of, matrix_columns
from ...training.shards import ShardReader
from .converted import IR_VERSION, OPSET, PREDICTIONS, Arrays, ConvertedModel

ML = "ai.onnx.ml"
_TRAIN_IT = "Train it on the DataFrame of output.to_matrix, or on some of its columns."


class Graph:
    """A graph from MATRIX to the predictions, in which a tensor is its name."""

    def __init__(self, dtypes: Sequence[np.dtype]) -> None:
        self.dtypes = dtypes
        """Of the columns of the DataFrame that the next step would get."""
        self.opsets = {"": OPSET}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node. An input that is no name is a constant."""
        from onnx import helper

        names = [x if isinstance(x, str) else self("Constant", value=tensor(x)) for x in inputs]
        output = f"model/{op}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def cast(self, x: str, dtype: Any = np.float64) -> str:
        from onnx import helper

        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def rounded(self, x: str) -> str:
        """To float32's precision."""
        return self.cast(self.cast(x, np.float32))

    def sigmoid(self, x: str) -> str:
        return self("Reciprocal", self("Add", self("Exp", self("Neg", x)), 1.0))

    def softmax(self, x: str) -> str:
        return self("Softmax", x, axis=1)

    def exp(self, x: str) -> str:
        return self("Exp", x)

    def unchanged(self, x: str) -> str:
        return x

    def call(self, model: Any, x: str) -> list[str]:
        """Adds another model of one input, and gives its outputs."""
        from onnx import compose, helper, inliner

        rows = self("Shape", x, end=1)
        # Several of onnxruntime's kernels fail on an empty batch, so that gets a row meanwhile.
        lacking = self("Mul", self.cast(self("Equal", rows, 0), np.int64), [0, 0, 1, 0])
        x = self("Pad", x, lacking)
        inner = inliner.inline_local_functions(model).graph
        graph = compose.add_prefix_graph(inner, f"model/{len(self._nodes)}/")
        self._nodes += [helper.make_node("Identity", [x], [graph.input[0].name]), *graph.node]
        self._constants += graph.initializer
        for opset in model.opset_import:
            self.opsets[opset.domain] = max(opset.version, self.opsets.get(opset.domain, 0))
        return [self("Slice", output.name, [0], rows, [0]) for output in graph.output]

    def model(self, values: str, width: int, shape: Sequence[int]) -> Any:
        from onnx import TensorProto, helper

        last = self("Reshape", values, [-1, *shape])
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [last], [PREDICTIONS])],
            "model",
            [helper.make_tensor_value_info(MATRIX, TensorProto.DOUBLE, ["rows", width])],
            [helper.make_tensor_value_info(PREDICTIONS, TensorProto.DOUBLE, ["rows", *shape])],
            self._constants,
        )
        opsets = [helper.make_opsetid(*pair) for pair in self.opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


Step = Callable[[Graph, str], str]
"""From one float64 tensor to another."""


def tensor(values: Any, dtype: Any = None) -> Any:
    from onnx import numpy_helper

    return numpy_helper.from_array(np.array(values, dtype))


@dataclass(frozen=True)
class TableModel:
    """What a library's module reads from its model."""

    names: Sequence[str] | None
    width: int
    step: Step
    shape: tuple[int, ...]
    """Of a row's prediction."""
    given: Callable[[Any], Any]
    """From a DataFrame of the matrix to what a user would pass to the model."""
    classes: Sequence[Any] | None = None
    """A range, if it only numbers them."""
    by_booster: Callable[[Any], np.ndarray] | None = None
    """A bare Booster has no predict_proba, so this stands for it."""
    own_rule: str | None = None
    marks_missing: bool = False

    def converted(self, model: Any, files: OutputFiles) -> ConvertedModel:
        """`model` is the user's very object. A part of it may answer otherwise."""
        columns = matched_columns(files, self.names, self.width)
        dtypes = [column_dtype(files.manifest.features[column.feature]) for column in columns]
        graph = Graph(dtypes)
        proto = graph.model(self.step(graph, MATRIX), self.width, self.shape)

        def data(inputs: Arrays) -> Any:
            frame = pd.DataFrame(dict(enumerate(map(_narrowed, inputs[MATRIX].T, dtypes))))
            return self.given(frame.set_axis(self.names or frame.columns, axis=1))

        def native(inputs: Arrays) -> Arrays:
            if not (rows := len(inputs[MATRIX])):  # which the libraries refuse
                return {PREDICTIONS: np.zeros((0, *self.shape))}
            try:
                values = (self.by_booster or partial(own_predictions, model))(data(inputs))
            except ValueError as error:
                raise JobError(
                    f"The model's own predict fails on values that a request may have: "
                    f"{first_line_of(error)}. Train one that takes them, or keep them out in the "
                    "job."
                ) from None
            return {PREDICTIONS: np.asarray(values, np.float64).reshape(rows, *self.shape)}

        def takes_likeliest(inputs: Arrays) -> np.ndarray:
            scores = native(inputs)[PREDICTIONS]
            likeliest = np.asarray(model.classes_)[scores.argmax(1)]
            return (np.ravel(model.predict(data(inputs))) == likeliest) | np.isnan(scores).any(1)

        classes = self.classes
        if isinstance(classes, range):
            classes = _label_values(files, len(classes))
        check = takes_likeliest if self.classes and not self.by_booster else None
        return ConvertedModel(
            graph=proto,
            features=features_of(columns),
            native=native,
            columns=columns,
            class_values=classes,
            takes_likeliest=check,
            own_rule=self.own_rule,
            marks_missing=self.marks_missing,
        )


def own_predictions(model: Any, data: Any) -> np.ndarray:
    """Of an estimator. A classifier with no probabilities gives 1 to its class."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(data)
    values = model.predict(data)
    return values[:, None] == model.classes_ if hasattr(model, "classes_") else values


def as_fitted(names: Sequence[str] | None) -> Callable[[Any], Any]:
    """A model that knows no names was fitted on an array."""
    return lambda frame: frame if names else frame.to_numpy()


def _narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As `to_matrix` has the column, on which it depends whether a library computes in float32."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(dtype)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def _label_values(files: OutputFiles, count: int) -> list[Any] | None:
    """A booster's file numbers its classes in the order of their values, such as 1 to 5 stars.

    If train has more values or fewer, this can't tell. `decode` then needs a column for each id.
    """
    manifest, values = files.manifest, set()
    if len(manifest.label) != 1 or not manifest.is_training(TRAIN):
        return None
    spec = manifest.features[name := manifest.label[0]]
    if spec.shape:
        return None
    with contextlib.suppress(OutputError):  # an export needs no records
        for batch in ShardReader(files, {name: spec}).batches(TRAIN):
            values.update(pc.unique(batch[name]).tolist())
            if len(values) >= count:
                break
    return sorted(values) if len(values) == count else None


def as_missing(graph: Graph, mask: str, x: str) -> str:
    return graph("Where", mask, math.nan, x)


def matched_columns(files: OutputFiles, names: Sequence[str] | None, width: int) -> list[Column]:
    """By name. A model that knows no names must take them all."""
    numbers = list(map(str, range(width)))  # what a DataFrame of an array has for names
    if names is None or (list(names) == numbers and "0" not in files.manifest.features):
        columns = matrix_columns(files.manifest)
        if width != len(columns):
            raise JobError(
                f"The model takes {counted(width, 'column')} and doesn't know their names, but the "
                f"matrix of {files.folder} has {len(columns):,}. {_TRAIN_IT}"
            )
        return columns
    known = {name: column for column, name in column_names(files).items()}
    # As in `to_pandas`, a number may go by its feature's name.
    plain = {c.feature: c for c in known.values() if not files.manifest.features[c.feature].shape}
    known = plain | known
    for name in names:
        if name in files.manifest.training_only:
            raise JobError(
                f"The model takes the column {quoted(name)}, which is a label or the weight, and "
                f"which no request has. {_TRAIN_IT}"
            )
        if name not in known:
            raise JobError(
                f"The model takes the column {quoted(name)}, which the matrix of {files.folder} "
                f"doesn't have. {suggestion(name, known, 'Make it a feature of the job.')} "
                f"{_TRAIN_IT}"
            )
    return [known[name] for name in names]
