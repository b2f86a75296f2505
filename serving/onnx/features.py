"""The first part of an ONNX file: from serving_default's inputs to the features, and `valid`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from ...runtime.description import HOLDS, TALLIES, Description
from ...runtime.featurizer import not_finite_reason
from ...schemas.errors import JobError, argument, quoted
from ...schemas.manifest import Manifest
from ...transforms.faults.checks import holds
from ...transforms.onnx.convert import Converted, Unconvertible, convert
from ...transforms.ops.common.token_tallies import row_counts
from ...transforms.raw import cleaned, flat_values
from ..export.event_inputs import with_faults
from ..export.inputs import input_specs
from ..export.pruning import ServedFeatures

IS_VALID = "?valid"
"""No column or feature has this name."""
NO_FEATURES = (IS_VALID, TALLIES, HOLDS)
OutputsOf = Callable[[Mapping[str, Any]], Mapping[str, tf.Tensor]]


def convert_features(
    manifest: Manifest, served: ServedFeatures, description: Description, outputs_of: OutputsOf
) -> Converted:
    """`outputs_of` is TensorFlow code, from the features as a model gets them to dense tensors."""
    specs, columns = manifest.features, description.input_columns
    for name in (name for name in description.features if specs[name].layout == "image"):
        raise _refusal(f"Feature {quoted(name)}", "an image, which ONNX can't decode")
    unsure = [name for name in description.features if specs[name].may_be_nan]
    plain = (specs[name] for name in description.features if specs[name].cardinality is None)
    may_be_ids = description.has_model and any(spec.dtype == "int64" for spec in plain)

    def converted(outputs_of: OutputsOf) -> Converted:
        def function(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            raw, faults = with_faults(inputs, description)
            features, inner = served.tallied(raw)
            if checks := description.checks():
                clean, schema = cleaned(raw, columns), manifest.schema
                inner[HOLDS] = tf.stack([holds(check, clean, schema) for check in checks], 1)
            faults += [_is_not_finite(features[name]) for name in unsure]
            no_fault = tf.zeros(tf.shape(next(iter(inputs.values())))[:1], tf.bool)
            has_fault = tf.reduce_any(tf.stack(faults, 1), 1) if faults else no_fault
            outputs = outputs_of(features)
            if faults and may_be_ids:
                outputs = {name: _zeroed(x, has_fault) for name, x in outputs.items()}
            return {**outputs, **inner, IS_VALID: ~has_fault}

        traced = tf.function(function, autograph=False)
        return convert(traced.get_concrete_function(input_specs(columns)), IS_VALID)

    try:
        result = converted(outputs_of)
    except Unconvertible as lacked:
        names: list[str] = []
        try:  # the outputs may join many features in one
            converted(lambda features: {f"${n}": flat_values(x) for n, x in features.items()})
        except Unconvertible as again:
            names = [name[1:] for name in again.outputs if name not in NO_FEATURES]
        subject = f"Feature {quoted(names[0])}" if names else "The graph"
        raise _refusal(subject, f"{lacked.reason}, which ONNX can't do") from None
    reasons = (f"assertion failed: [{not_finite_reason(name)}]" for name in unsure)
    return replace(result, checks=[*result.checks, *reasons])


def _refusal(subject: str, need: str) -> JobError:
    other = argument("--format savedmodel", 'format="savedmodel"')
    return JobError(
        f"{subject} needs {need}. Compute it in another way, leave it out of the model, or export "
        f"a Keras model with {other}."
    )


def _zeroed(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """A bad row's int may be beyond an embedding, which would fail the good rows too."""
    if values.dtype not in (tf.int64, tf.float64):
        return values
    rows = tf.reshape(rows, [-1] + [1] * (values.shape.rank - 1))
    return tf.where(rows, tf.zeros([], values.dtype), values)


def _is_not_finite(feature: Any) -> tf.Tensor:
    """For each row."""
    return row_counts(feature, ~tf.math.is_finite(flat_values(feature))) > 0
