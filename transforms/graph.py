"""Compiles a job's features into one preprocessing_fn."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..schemas.manifest import FeatureSpec, FittedOp
from ..schemas.op import Op, Step
from .fitted import FittedSteps
from .images import SIZE_SUFFIX, pixel_bytes
from .lazy import Tensor, tf
from .raw import raw_spec
from .values import Values, from_raw


class Evaluation:
    """Runs steps on one batch of raw tensors, eagerly or in a graph."""

    def __init__(self, raw: Mapping[str, Tensor], fitted: FittedSteps) -> None:
        self._raw = raw
        self._fitted = fitted
        self._columns: dict[str, Values] = {}

    def values(self, step: Step) -> Values:
        if step.op is not None:
            return step.op.apply(self.input_of(step), self._fitted[step.key])
        if step.key not in self._columns:
            self._columns[step.key] = from_raw(self._raw[step.key], step.type)
        return self._columns[step.key]

    def input_of(self, step: Step) -> Values:
        first, *others = map(self.values, step.inputs)
        return dataclasses.replace(first, other_inputs=tuple(others))


class Features:
    """The preprocessing_fn of the built-in ops. Calling it also fills in `specs`."""

    def __init__(self, features: Mapping[str, Step], fitted: FittedSteps) -> None:
        self._features = features
        self.fitted = fitted
        self.specs: dict[str, FeatureSpec] = {}

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        evaluation = Evaluation(inputs, self.fitted)
        outputs = {}
        for name, step in self._features.items():
            values = evaluation.values(step)
            if values.image is None:
                outputs[name] = values.finished()
            else:
                outputs[name], sizes = pixel_bytes(values.flat, values.image)
                if values.image.size is None:
                    outputs[name + SIZE_SUFFIX] = sizes
            self.specs[name] = self._spec(step, values, outputs[name].dtype.name)
        return outputs

    def trace(self, schema: Mapping[str, Any]) -> Any:
        """The concrete function from these raw columns."""

        def transform_fn(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
            return self(inputs)

        specs = {name: raw_spec(kind) for name, kind in schema.items()}
        return tf.function(transform_fn, autograph=False).get_concrete_function(specs)

    def _spec(self, last: Step, values: Values, dtype: Any) -> FeatureSpec:
        layout: Any = ("dense", "list", "ragged")[len(values.splits)]
        shape = (None,) * len(values.splits) + tuple(values.flat.shape[1:])
        if values.image is not None:
            layout, dtype, shape = "image", "float32", (*(values.image.size or (None, None)), 3)
        ops = tuple(
            FittedOp(step.op.name, step.key, options_of(step.op), dict(self.fitted[step.key]))
            for step in last.walk()
            if step.op
        )
        return FeatureSpec(
            dtype, shape, layout, last.columns, values.cardinality, values.padded, ops
        )


def options_of(op: Op) -> dict[str, Any]:
    """The options that are set, under their job-file keys."""
    options = dataclasses.asdict(op).items()
    return {key.rstrip("_"): value for key, value in options if value not in (None, ())}
