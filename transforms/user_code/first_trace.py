"""Traces a preprocessing_fn before any data is read: to check it, and to learn what it does."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ...schemas.errors import JobError, quoted, suggestion
from ...schemas.job import FunctionOutput, Job
from ...schemas.lazy import tf
from ...schemas.value_type import ValueType
from ...storage.disk import Scratch
from ..analyzers import tft_internals
from ..analyzers.survey import Dependencies, Survey, survey
from ..raw import narrowed, raw_signature
from .function import UserFunction, spec_of

_SHOWN = 5


@dataclass(frozen=True)
class _Trace:
    graph: Any
    raw: Mapping[str, Any]
    outputs: Mapping[str, Any]


def first_trace(function: UserFunction, job: Job) -> tuple[dict[str, FunctionOutput], Survey]:
    """It also settles which tensors the function gets."""
    with Scratch() as scratch:
        with function.errors_explained():
            trace = _with_fitting_inputs(function, job, scratch)
        dependencies = Dependencies(trace.graph, trace.raw)
        found = survey(trace.graph, dependencies, trace.outputs, job.analyzers == "beam")
    outputs = {
        name: FunctionOutput(_type_of(tensor), dependencies.columns(tensor), _least_width(tensor))
        for name, tensor in trace.outputs.items()
    }
    return outputs, found


def _with_fitting_inputs(function: UserFunction, job: Job, scratch: str) -> _Trace:
    """Unless the job says, it tries TFX's usual tensors first. An error is the first try's."""
    if job.input_specs is not None:
        function.inputs = job.input_specs | _specs(job, {})
        return _traced(function, narrowed(job.schema), scratch, {})
    errors: list[Exception] = []
    tried = []
    for varying, single in ((v, s) for v in ("sparse", "ragged") for s in ("dense", "flat")):
        forms = _forms(job, varying, single)
        while (specs := _specs(job, forms)) not in tried:
            tried.append(specs)
            function.inputs, raw = specs, dict[str, Any]()
            try:
                return _traced(function, narrowed(job.schema), scratch, raw)
            except Exception as error:
                if asked := _forms_asked_for(error, raw):
                    forms |= asked
                    if _specs(job, forms) not in tried:
                        continue
                errors.append(error)
    raise errors[0]


def _forms(job: Job, varying: str, single: str) -> dict[str, str]:
    return {name: single if kind.is_required else varying for name, kind in job.schema.items()}


def _specs(job: Job, forms: Mapping[str, str]) -> dict[str, Any]:
    forms = {**forms, **job.input_tensors}
    schema = narrowed(job.schema)
    return {name: spec_of(schema[name], form) for name, form in forms.items()}


def _traced(
    function: UserFunction, schema: Mapping[str, ValueType], scratch: str, raw: dict[str, Any]
) -> _Trace:
    """`raw` gets the graph's inputs, even if the function fails."""
    outputs: dict[str, Any] = {}

    def recording(inputs: Mapping[str, Any]) -> dict[str, Any]:
        raw.update(inputs)
        outputs.update(function(inputs, schema))
        return outputs

    return _Trace(tft_internals.trace(recording, raw_signature(schema), scratch), raw, outputs)


def _forms_asked_for(error: Exception, raw: Mapping[str, Any]) -> dict[str, str]:
    """A function that asks a tensor for `to_tensor` or `indices` tells what it was written for."""
    if not (isinstance(error, AttributeError) and error.name and tf.is_tensor(error.obj)):
        return {}
    if error.name == "numpy":  # a RaggedTensor has it, but it fails in any graph
        return {}
    kinds = {"sparse": tf.SparseTensor, "ragged": tf.RaggedTensor}
    form = next((form for form, cls in kinds.items() if hasattr(cls, error.name)), None)
    graph = tf.nest.flatten(error.obj, expand_composites=True)[0].graph
    columns = Dependencies(graph, raw).columns(error.obj)
    return {columns[0]: form} if form and len(columns) == 1 else {}


def unusual_inputs(function: UserFunction, job: Job) -> str | None:
    """A note on the columns whose kind of tensor the trace had to find."""
    usual = _specs(job, _forms(job, "sparse", "dense"))
    if job.input_specs is not None or function.inputs == usual:
        return None
    forms = {tf.io.RaggedFeature: "ragged", tf.io.VarLenFeature: "sparse"}
    changed = [
        f"{quoted(name)} {forms.get(type(spec), 'flat')}"
        for name, spec in function.inputs.items()
        if spec != usual[name]
    ]
    return (
        f"{function} doesn't trace on the usual tensors, so it gets {', '.join(changed[:_SHOWN])}"
        f"{' and others' * (len(changed) > _SHOWN)}. To choose yourself, set input_tensors."
    )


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


def _least_width(tensor: Any) -> int:
    is_dense = isinstance(tensor, tf.Tensor) and tensor.shape.rank
    return math.prod(1 if size is None else size for size in tensor.shape[1:]) if is_dense else 0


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
