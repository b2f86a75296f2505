"""From a model's predictions to its classes and the output `label`, for either format."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ...runtime.description import VALID, Description
from ...runtime.requests import typed_dtype
from ...schemas.errors import JobError, argument, counted, listed, quoted
from ...schemas.manifest import ColumnSpec
from ...schemas.names import safe_names
from ...transforms.ops.positions import is_one_hot
from ...transforms.ops.registry import first_token_id
from ..models.converted import LOGIT, PASS_VALUES_ON, PREDICTIONS, ConvertedModel
from .inputs import from_typed
from .labels import Label, Labels

LABEL = "label"
_THRESHOLDS = {"Sigmoid": 0.5, LOGIT: 0.0}
"""Of one number for two classes, by its `last_op`."""


@dataclass(frozen=True)
class Prediction:
    """What is known of one output of a model."""

    spec: tf.TensorSpec
    last_op: str
    """The op that made its values, or LOGIT if the model's loss says so."""
    class_values: Sequence[Any] | None = None

    @classmethod
    def of_tensor(cls, tensor: tf.Tensor, is_logit: bool) -> "Prediction":
        op = tensor.op
        while op.type in PASS_VALUES_ON:
            op = op.inputs[0].op
        is_logit = is_logit and op.type != "Sigmoid"
        return cls(tf.TensorSpec(tensor.shape, tensor.dtype), LOGIT if is_logit else op.type)

    @classmethod
    def of_onnx(cls, model: ConvertedModel, output: Any) -> "Prediction":
        from onnx.helper import tensor_dtype_to_np_dtype

        kind = output.type.tensor_type
        shape = [None, *(size.dim_value or None for size in kind.shape.dim[1:])]
        spec = tf.TensorSpec(shape, tensor_dtype_to_np_dtype(kind.elem_type))
        return cls(spec, output.doc_string, model.class_values)

    @property
    def width(self) -> int | None:
        """Of a row, if that is one number or a vector of a fixed length."""
        shape = self.spec.shape
        return {1: 1, 2: shape[-1]}.get(shape.rank) if shape.rank else None


class Decoding:
    """Without `decode` it refuses nothing, adds nothing, and only finds the classes."""

    def __init__(self, labels: Labels, predictions: Mapping[str, Prediction]) -> None:
        """`predictions` has each output of the model, and is empty if there is no model."""
        self._predictions, self._decoded = predictions, dict[str, tuple[Label, str]]()
        names, self.classes = labels.manifest.label, None
        matches = {name: _output_for(name, names, predictions) for name in names}
        matched = {Label(labels, name): output for name, output in matches.items() if output}
        if len(names) == 1:
            for label, output in matched.items():
                self.classes = _classes(label, predictions[output])
        self.columns: dict[str, ColumnSpec] = {}
        """The keys that labels are scaled by, which a request must give."""
        if not labels.are_decoded:
            return
        if not matched:
            raise JobError(_why_unmatched(names, predictions))
        for label, output in matched.items():
            key = LABEL if len(names) == 1 else f"{output}_{LABEL}"
            self._decoded[key] = label, output
            with _blaming(label):
                self.columns |= label.key_columns
                if key in predictions:
                    raise JobError(f"the model has an output {quoted(key)} already. Rename that.")

    @classmethod
    def of_onnx(cls, labels: Labels, model: ConvertedModel | None) -> "Decoding":
        if labels.are_decoded and model and model.own_rule:
            raise JobError(
                f"The model's {model.own_rule} has its own rule for choosing a class, and the "
                f"output {quoted(LABEL)} is the likeliest one. {choose_it_yourself()}"
            )
        outputs = model.graph.graph.output if model else ()
        return cls(labels, {x.name: Prediction.of_onnx(model, x) for x in outputs if model})

    def described(self, description: Description) -> Description:
        """With the classes, and with the keys among the inputs."""
        needed = {*description.inputs, *self.columns}
        inputs = {name: column for name, column in description.columns.items() if name in needed}
        return replace(
            description,
            inputs={name: column.serving_name for name, column in inputs.items()},
            types={name: column.type for name, column in inputs.items()},
            label_columns=[name for name in description.label_columns if name not in needed],
            classes=self.classes,
            decoded=self.outputs,
        )

    @property
    def outputs(self) -> list[str]:
        """The names of those that `decode` adds."""
        return list(self._decoded)

    @property
    def key_count(self) -> int:
        """How many tensors `key_rows` gives."""
        return sum(len(label.keyed) for label, _ in self._decoded.values())

    @property
    def resources(self) -> list[Any]:
        """The tables and variables that tracing `key_rows` made."""
        return [made for label, _ in self._decoded.values() for made in label.resources]

    def key_rows(self, raw: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        """What `labels` needs of the raw `columns`: some int64 [rows]."""
        return [rows for label, _ in self._decoded.values() for rows in label.key_rows(raw)]

    def labels(
        self, outputs: Mapping[str, tf.Tensor], key_rows: Sequence[tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """The outputs that `decode` adds to the model's."""
        results, rows = {}, list(key_rows)
        for key, (label, output) in self._decoded.items():
            with _blaming(label):
                results[key] = _decoded(label, self._predictions[output], outputs[output], rows)
        return results

    def check_units(self, outputs: Mapping[str, np.ndarray]) -> None:
        """Of an estimator's outputs for real rows. A network may be exported untrained."""
        for label, output in self._decoded.values():
            prediction = self._predictions[output]
            with _blaming(label):
                if not prediction.last_op and _class_values(label, prediction) is None:
                    label.check_units(outputs[output])

    def to_onnx(self) -> Any:
        """An onnx.ModelProto of `labels`, or None without `decode`.

        Its inputs are outputs of the model, and serving_default's inputs for `columns`. Of its
        outputs, only `outputs` count.
        """
        if not self._decoded:
            return None
        from ...transforms.onnx.convert import Unconvertible, convert

        specs = {output: self._predictions[output].spec for _, output in self._decoded.values()}
        for column in self.columns.values():
            specs[column.serving_name] = tf.TensorSpec([None], typed_dtype(column.kind))

        def labels(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            labels = self.labels(inputs, self.key_rows(from_typed(inputs, self.columns)))
            # The checks of the keys need this output. The features' graph makes the same checks.
            rows = tf.shape(next(iter(inputs.values())))[:1]
            return labels | ({VALID: tf.ones(rows, tf.bool)} if self.columns else {})

        function = tf.function(labels, autograph=False).get_concrete_function(specs)
        try:
            return convert(function).model
        except Unconvertible as error:
            keys = [key for key in error.outputs if key in self._decoded] or list(self._decoded)
            with _blaming(self._decoded[keys[0]][0]):
                fix = "Use output.decode on the predictions."
                raise JobError(f"ONNX lacks {error.reason}. {fix}") from None


def choose_it_yourself() -> str:
    decode = argument("--decode", "decode=True")
    return f"Export without {decode}, and choose the class from the predictions."


def _output_for(label: str, labels: Sequence[str], outputs: Mapping[str, Any]) -> str | None:
    names = [label, safe_names([label])[label]]
    if len(labels) == 1:
        names += list(outputs) if len(outputs) == 1 else [PREDICTIONS]
    return next((name for name in names if name in outputs), None)


def _why_unmatched(labels: Sequence[str], outputs: Mapping[str, Any]) -> str:
    decode = argument("--decode", "decode=True")
    if not outputs:
        return f"{decode} needs a model, whose predictions it decodes. Give one, or leave it out."
    if not labels:
        return f"{decode} needs a label, and the job has none. Name one under `label`."
    return (
        f"{decode} can't tell which label the model predicts. Its outputs are "
        f"{listed(list(outputs))}, and the job's labels are {listed(labels)}. Give each output "
        "its label's name."
    )


@contextlib.contextmanager
def _blaming(label: Label) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        decode = argument("--decode", "decode=True")
        raise JobError(
            f"Label {quoted(label.name)} can't be decoded: {error} Or export without {decode}."
        ) from None


def _classes(label: Label, prediction: Prediction) -> list[Any] | None:
    """Buckets and hashes have no names, so they go by their ids."""
    values = None
    with contextlib.suppress(JobError):
        values = _class_values(label, prediction)
        return None if values is None else label.names(values)
    return None if values is None or label.spec.has_plugin else list(values)


def _class_values(label: Label, prediction: Prediction) -> Sequence[Any] | None:
    """The label's value for each column, or its two values for one column. None for amounts."""
    spec, width, count = label.spec, prediction.width, label.class_count
    if None in spec.shape or (spec.padded and spec.cardinality):
        raise JobError("it is a list. Use output.decode on the predictions.")
    if not prediction.spec.dtype.is_floating and (spec.cardinality or prediction.class_values):
        raise JobError(
            f"the model gives {prediction.spec.dtype.name} values. Make it give a probability or "
            "a logit for each class."
        )
    if prediction.class_values is not None:
        label.check_has(prediction.class_values)
        return prediction.class_values
    if spec.dtype == "string":
        raise JobError("it is text, and the model doesn't know its classes. Give it a vocabulary.")
    if width == 1 and count == 2 and not first_token_id(spec):
        if prediction.last_op not in _THRESHOLDS:
            raise JobError(
                "it has two classes, and the model gives one number that is not from a sigmoid, "
                "so nothing tells where the second class begins. End a network with a sigmoid, "
                "and for trees, train a classifier."
            )
        return range(2)
    if width == 1 and prediction.last_op in _THRESHOLDS and spec.cardinality is None:
        return label.values_for_sigmoid()
    if width and width > 1 and count:
        is_wider = prediction.last_op == "Softmax" and spec.cardinality is None and width > count
        if width in (count, spec.cardinality) or is_wider:
            return range(width)
    if spec.cardinality is None:
        return None
    raise JobError(
        f"it has {count:,} classes, and the model's output has the shape "
        f"{prediction.spec.shape}. Train a classifier, with a column for each class."
    )


def _decoded(
    label: Label, prediction: Prediction, values: tf.Tensor, key_rows: list[tf.Tensor]
) -> tf.Tensor:
    if (class_values := _class_values(label, prediction)) is None:
        return label.amounts(_shaped_as(label, prediction, values), key_rows)
    if label.spec.shape and not is_one_hot(label.spec):
        raise JobError(
            "a row may have several of its classes. Compare each prediction with a threshold; the "
            "export's metadata has the classes."
        )
    names = label.names(class_values)
    columns = [column for column, name in enumerate(names) if name is not None]
    if prediction.width == 1 and len(names) == 2:
        ids = tf.cast(tf.reshape(values, [-1]) > _THRESHOLDS.get(prediction.last_op, 0.5), tf.int64)
    else:  # an id of padding, or for unknown tokens, is no class
        scores = values if len(columns) == len(names) else tf.gather(values, columns, axis=1)
        ids = tf.argmax(scores, 1)
    known = [names[column] for column in columns]
    are_numbers = all(isinstance(name, int | float) for name in known)
    return tf.gather(np.array(known) if are_numbers else list(map(str, known)), ids)


def _shaped_as(label: Label, prediction: Prediction, values: tf.Tensor) -> tf.Tensor:
    shape, wanted = prediction.spec.shape, label.spec.shape
    is_number = prediction.spec.dtype.is_floating or prediction.spec.dtype.is_integer
    if not (is_number and shape[1:] in (wanted, (*wanted, 1))):
        raise JobError(
            f"a row has {counted(label.spec.width, 'value')} of it, and the model gives "
            f"{prediction.spec.dtype.name} values of the shape {shape}. Make the model give "
            "numbers in the label's shape, or if those are classes, give the label a vocabulary."
        )
    values = values if shape[1:] == wanted else tf.squeeze(values, -1)
    return tf.sigmoid(values) if prediction.last_op == LOGIT else values
