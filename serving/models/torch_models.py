"""A torch.nn.Module that takes a batch of `Output.batches`, or the matrix."""

import contextlib
import copy
import io
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...runtime.description import MATRIX
from ...schemas.errors import JobError, first_line_of, quoted
from ...schemas.manifest import Manifest
from ...schemas.names import safe_names
from ...training.matrix import matrix_columns
from ..onnx.network import Network, made_up, prune, quietly
from .converted import OPSET, PREDICTIONS, Arrays, ConvertedModel

_ROWS, _LENGTH = 3, 11
"""Of the batch that is traced. torch.export would take a size of 1 for a fixed one."""
_FIX = "Write that step in other ops, with no Python that depends on values or sizes."


class _Call(torch.nn.Module):
    """From a tensor for each source, to a dict of outputs."""

    def __init__(self, model: torch.nn.Module, examples: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.model, self.examples = model, examples

    def forward(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        features = dict(zip(self.examples, tensors, strict=True))
        outputs = self.model(features.get(MATRIX, features))
        if isinstance(outputs, tuple | list):
            names = getattr(outputs, "_fields", [f"output_{n}" for n in range(len(outputs))])
            outputs = dict(zip(names if len(names) > 1 else [PREDICTIONS], outputs, strict=True))
        return dict(outputs) if isinstance(outputs, Mapping) else {PREDICTIONS: outputs}

    def tensors(self, inputs: Arrays) -> list[torch.Tensor]:
        """A feature that the model doesn't read may be absent."""
        rows = len(next(iter(inputs.values())))
        return [
            torch.from_numpy(np.array(inputs[n] if n in inputs else x[[0] * rows], x.dtype))
            for n, x in self.examples.items()
        ]

    def on_arrays(self, inputs: Arrays) -> dict[str, Any]:
        with _without_triton(), _plain_inference():
            return self(self.tensors(inputs))


def to_onnx(model: torch.nn.Module, manifest: Manifest) -> ConvertedModel:
    call, results = _accepted_call(_copy_for_inference(model), manifest)
    for name in (name for name, value in results.items() if not torch.is_tensor(value)):
        raise JobError(
            f"The model's output {quoted(name)} is not a tensor. Make it give a tensor with a row "
            "per row, or a flat dict or tuple of them."
        )
    keys = safe_names(results)
    sources = {f"$feature_{number}": name for number, name in enumerate(call.examples)}
    outputs = {f"$output_{number}": key for number, key in enumerate(keys.values())}
    shapes = (manifest.features[n].shape if n != MATRIX else () for n in call.examples)
    free_axes = [[0, *(1 + n for n, size in enumerate(own) if size is None)] for own in shapes]
    try:
        with quietly(), _without_triton(), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                call,
                (call.tensors(call.examples),),
                input_names=list(sources),
                output_names=list(outputs),
                dynamic_shapes=([dict.fromkeys(x, torch.export.Dim.DYNAMIC) for x in free_axes],),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise JobError(f"PyTorch can't export the model: {_cause_of(error)}. {_FIX}") from None
    prune(graph := program.model_proto)

    def native(inputs: Arrays) -> Arrays:
        return {keys[name]: value.numpy() for name, value in call.on_arrays(inputs).items()}

    return Network(graph, manifest, sources, outputs, "The model", _FIX).converted(native)


def _copy_for_inference(model: torch.nn.Module) -> torch.nn.Module:
    """The caller's model keeps its mode and its device."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        model = model.module
    # A module may keep a result of its last call, which deepcopy refuses.
    kept = (x for module in model.modules() for x in vars(module).values() if torch.is_tensor(x))
    detached = {id(x): x.detach() for x in kept if not x.is_leaf}
    try:
        return copy.deepcopy(model, detached).cpu().eval()
    except Exception as error:  # it calls the user's code
        raise JobError(
            f"The model can't be copied: {first_line_of(error)[:200]}. Load its state_dict into a "
            "new one, and export that."
        ) from None


def _accepted_call(model: torch.nn.Module, manifest: Manifest) -> tuple[_Call, dict[str, Any]]:
    """A module doesn't declare its inputs, so this tries each kind."""
    specs = {name: spec for name, spec in manifest.inputs.items() if spec.dtype != "string"}
    is_double = any(weight.dtype == torch.float64 for weight in model.parameters())
    matrix = np.ones((_ROWS, len(matrix_columns(manifest))), "float64" if is_double else "float32")
    causes = []
    for examples in ({n: made_up(s, _ROWS, _LENGTH) for n, s in specs.items()}, {MATRIX: matrix}):
        try:
            return (call := _Call(model, examples)), call.on_arrays(examples)
        except Exception as error:  # the user's `forward` may raise anything
            causes.append(f"{type(error).__name__}: {first_line_of(error)[:200]}")
    raise JobError(
        f"The model fails on a dict of the features ({causes[0]}), and on the matrix of "
        f"{matrix.shape[1]:,} columns ({causes[1]}). Make its `forward` take the features of "
        'output.batches(lists="padded") that are numbers, or all the columns of output.to_matrix.'
    )


@contextlib.contextmanager
def _plain_inference() -> Iterator[None]:
    """For a list that is all padding, attention's fast path gives NaN, and training doesn't."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


@contextlib.contextmanager
def _without_triton() -> Iterator[None]:
    """The exporter imports it if it can, and that aborts a process that has loaded TensorFlow."""
    is_hidden = "tensorflow" in sys.modules and "triton" not in sys.modules
    if is_hidden:
        sys.modules["triton"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules["triton"]


def _cause_of(error: BaseException) -> str:
    """With the layer, if one raised it. The exporter's own message is the same for every fault."""
    while error.__cause__:
        error = error.__cause__
    if "inferred ranges from model tracing" in str(error):
        return "it takes only one number of rows, or one length of a list, as a Python loop does"
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    layers = [type(x).__name__ for x in owners if isinstance(x, torch.nn.Module)]
    return "".join(f"in {name}, " for name in layers[-1:]) + first_line_of(error)[:300]
