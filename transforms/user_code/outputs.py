"""Traces a preprocessing_fn before any data is read, to check it and to learn its outputs.

Call `function.import_tft` before importing this module.
"""

from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from ...schemas.errors import JobError, SkewlessError, quoted, suggestion
from ...schemas.job import FunctionOutput, Job
from ...schemas.value_type import ValueType
from ..raw import raw_spec
from .function import UserFunction


def traced_outputs(
    function: UserFunction, schema: Mapping[str, ValueType]
) -> dict[str, FunctionOutput]:
    """It also settles which shapes the function was written for."""
    outputs: dict[str, FunctionOutput] = {}

    def recording(inputs: Mapping[str, Any]) -> dict[str, Any]:
        results = function(inputs, schema)
        for name, tensor in results.items():
            outputs[name] = FunctionOutput(_type_of(tensor), _columns_of(tensor, inputs))
        return results

    errors = []
    for function.tfx_shapes in (True, False):
        try:
            tft.get_analyze_input_columns(recording, {n: raw_spec(k) for n, k in schema.items()})
            return outputs
        except Exception as error:
            errors.append(error)
    raise (errors[0] if isinstance(errors[0], SkewlessError) else function.explain(errors[0]))


def check_names(function: UserFunction, outputs: Collection[str], job: Job) -> None:
    for name in outputs:
        if "$" in name:
            raise JobError(f'{function}: output {quoted(name)} can\'t hold "$". Rename it.')
        if name in job.features:
            section = "keys" if name in job.keys.values() else "features"
            raise JobError(
                f"{job.places[section]}: {quoted(name)} is in {section}, and also an output of "
                f"{function}. Rename one; a feature can go on from the output with `from`."
            )
    for label in job.labels:
        if label not in (known := [*job.features, *outputs]):
            raise JobError(
                f"{job.places['label']}: label {quoted(label)} is not a feature. "
                f"{suggestion(label, known)}"
            )


def _type_of(tensor: Any) -> ValueType:
    """As an op gets it. One in a shape that ops don't take is final."""
    base = {tf.string: "string", tf.int64: "int"}.get(tensor.dtype, "float")
    if not isinstance(tensor, tf.Tensor):
        depth = (tensor.shape.rank or 2) - 1
        is_taken = depth == 1 or depth == 2 == getattr(tensor, "ragged_rank", 0)
        return ValueType(base, depth=max(depth, 1), final=not is_taken)
    if tensor.shape[1:].num_elements() == 1:
        return ValueType(base)
    return ValueType(base, final=True) if base == "string" else ValueType("float", vector=True)


def _columns_of(output: Any, inputs: Mapping[str, Any]) -> tuple[str, ...]:
    def ops(value: Any) -> set[tf.Operation]:
        return {tensor.op for tensor in tf.nest.flatten(value, expand_composites=True)}

    seen, pending = set(), list(ops(output))
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += [tensor.op for tensor in op.inputs]
    return tuple(name for name, raw in inputs.items() if ops(raw) & seen)
