"""From a graph of Keras, of PyTorch or of a file, to a ConvertedModel that has been tried."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ...runtime.description import MATRIX
from ...schemas.errors import JobError, counted, quoted
from ...schemas.manifest import FeatureSpec, Manifest
from ...training.matrix import Column, features_of, matrix_columns
from ...transforms.onnx.session import SessionFailure, open_session, run_session
from ..models.converted import LOGIT, PASS_VALUES_ON, Arrays, ConvertedModel
from .any_batch import Port, empty_batch, wrapped
from .joining import check_size, graphs_in, opsets_of, sizes_of

NAME_THEM = "Name each input as its feature, or take all the columns of output.to_matrix as one."


@dataclass
class Network:
    """A pruned graph, on its way to a ConvertedModel."""

    graph: onnx.ModelProto
    manifest: Manifest
    sources: Mapping[str, str]
    """For each of its inputs, a feature or MATRIX."""
    outputs: Mapping[str, str]
    """For each of its outputs, the name in the export."""
    shown: str
    fix: str
    """For an op that onnxruntime lacks."""

    def converted(
        self, native: Callable[[Arrays], Arrays] | None = None, gives_logits: bool = False
    ) -> ConvertedModel:
        """Without `native`, the graph as it came is the model to compare with."""
        if native:
            _fail_below_0(self.graph)
        values = self.graph.graph.input
        if not values:
            raise JobError(
                f"{self.shown}'s outputs depend on no feature. Make it give a row per row."
            )
        sources = [self.sources[value.name] for value in values]
        columns = matrix_columns(self.manifest) if sources == [MATRIX] else None
        self._inputs = {value.name: self._input(value, columns) for value in values}
        self._fixed_rows = next(filter(None, (sizes_of(x)[0] for x in values if sizes_of(x))), None)
        self._session = opened(self.graph, self.shown, self.fix)
        ports = self._output_ports(gives_logits)
        self._check_ids_fit()
        graph = wrapped(self.graph, self._inputs, ports, self._fixed_rows)
        opened(graph, self.shown, self.fix)

        def answers(inputs: Arrays) -> Arrays:
            if not (rows := len(next(iter(inputs.values())))):
                return {port.name: empty_batch(port) for port in ports.values()}
            arrays = (native or self._run)(inputs)
            return {port.name: _shaped(arrays[port.name], port, rows) for port in ports.values()}

        return ConvertedModel(graph, features_of(columns) if columns else sources, answers, columns)

    def _input(self, value: onnx.ValueInfoProto, columns: Sequence[Column] | None) -> Port:
        source, taken = self.sources[value.name], sizes_of(value)
        if columns is None:
            spec = self.manifest.features[source]
            port = Port(
                source, np.dtype(object if spec.dtype == "string" else spec.dtype), spec.shape
            )
        else:
            port = Port(MATRIX, np.dtype(np.float64), [len(columns)])
        what = "the matrix" if columns is not None else f"feature {quoted(source)}"
        lead = f"{self.shown}'s input {quoted(value.name)}"
        if not (kind := value.type.tensor_type.elem_type):
            raise JobError(f"{lead} is not a tensor. Save the model with tensors for inputs.")
        dtype = helper.tensor_dtype_to_np_dtype(kind)
        if dtype.kind not in {"O": "O", "f": "f", "i": "iufb"}[port.dtype.kind]:
            names = ["text" if own.kind == "O" else own.name for own in (dtype, port.dtype)]
            raise JobError(
                f"{lead} takes {names[0]}, and {what} is {names[1]}. Save the model with the "
                f"features' types. {NAME_THEM}"
            )
        given = [None, *port.shape]
        fitting = (given, [*given, 1], *([given[:-1]] if given[1:][-1:] == [1] else []))
        if taken and not any(_takes(taken, shape) for shape in fitting):
            fix = "Save the model with that shape, and a dynamic axis for each None."
            raise JobError(
                f"{lead} has the shape {taken}, and {what} {given}. {NAME_THEM if columns else fix}"
            )
        return port

    def _run(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """The graph as it came."""
        feeds = {}
        for value in self.graph.graph.input:
            array = inputs[self._inputs[value.name].name]
            if (extra := (len(sizes_of(value)) or array.ndim) - array.ndim) != 0:
                array = array[..., None] if extra > 0 else array[..., 0]
            kind = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            feeds[value.name] = array.astype(kind, copy=False)
        if not self._fixed_rows:
            return {self.outputs[own]: x for own, x in run_session(self._session, feeds).items()}
        answers = [
            run_session(self._session, {k: x[[row] * self._fixed_rows] for k, x in feeds.items()})
            for row in range(len(array))
        ]
        return {
            name: np.stack([np.atleast_1d(answer[own])[0] for answer in answers])
            for own, name in self.outputs.items()
        }

    def _made_up(self, rows: int, length: int) -> dict[str, np.ndarray]:
        specs = self.manifest.features
        ports = self._inputs.values()
        return {x.name: made_up(specs.get(x.name, x), rows, length) for x in ports}

    def _output_ports(self, gives_logits: bool) -> dict[str, Port]:
        """Few files state their shapes truly, so two batches show which sizes are fixed."""
        for output in self.graph.graph.output:
            lead = f"{self.shown}'s output {quoted(self.outputs[output.name])}"
            if not output.type.HasField("tensor_type"):
                raise JobError(f"{lead} is not a tensor. Make it give a tensor with a row per row.")
            if self.outputs[output.name] in (port.name for port in self._inputs.values()):
                raise JobError(f"{lead} has the name of a feature that it reads. Rename one.")
        try:
            few, more = (self._run(self._made_up(*sizes)) for sizes in ((3, 11), (5, 16)))
        except SessionFailure as error:
            raise JobError(
                f"{self.shown} fails in onnxruntime on made-up rows: {str(error)[:400]}. Make it "
                "take any number of rows, and lists of any length."
            ) from None
        makers, ports = {name: x for x in self.graph.graph.node for name in x.output}, {}
        for own, name in self.outputs.items():
            if (few[name].shape[:1], more[name].shape[:1]) != ((3,), (5,)):
                raise JobError(
                    f"{self.shown}'s output {quoted(name)} has the shape {list(few[name].shape)} "
                    f"for {counted(3, 'row')}. Make it give a row per row."
                )
            sizes = zip(few[name].shape[1:], more[name].shape[1:], strict=True)
            shape = [size if size == other else None for size, other in sizes]
            dtype = np.dtype(np.float32) if few[name].dtype == np.float16 else few[name].dtype
            last_op = getattr(origin(own, makers, PASS_VALUES_ON), "op_type", "")
            is_logit = gives_logits and last_op != "Sigmoid"
            ports[own] = Port(name, dtype, shape, LOGIT if is_logit else last_op)
        return ports

    def _check_ids_fit(self) -> None:
        batch = self._made_up(2, 11)
        for name in sorted(batch.keys() - {MATRIX}):
            spec = self.manifest.features[name]
            if not (spec.cardinality and spec.dtype == "int64"):
                continue
            try:
                self._run(batch | {name: np.full_like(batch[name], spec.cardinality - 1)})
            except SessionFailure:
                raise JobError(
                    f"{self.shown} has no embedding for id {spec.cardinality - 1} of feature "
                    f"{quoted(name)}. Build it with this output's cardinality, or export it with "
                    "the output that it was trained on."
                ) from None


def _fail_below_0(model: onnx.ModelProto) -> None:
    """Gather counts an embedding's negative id from the end, where the libraries fail."""
    graphs = graphs_in(model.graph)
    constants = {x.name: x.dims for graph in graphs for x in graph.initializer}
    makers = {name: node for graph in graphs for node in graph.node for name in node.output}
    for graph in graphs:
        for at, node in reversed(list(enumerate(graph.node))):
            if node.op_type != "Gather" or len(constants.get(node.input[0], ())) < 2:
                continue
            ids, new = node.input[1], f"{node.output[0]}$"
            if ids in constants or getattr(makers.get(ids), "op_type", "") == "Constant":
                continue
            node.input[1] = f"{new}ids"
            guard = [
                helper.make_node("Cast", [ids], [f"{new}wide"], to=onnx.TensorProto.INT64),
                helper.make_node("Constant", [], [f"{new}zero"], value_int=0),
                helper.make_node("Constant", [], [f"{new}beyond"], value_int=2**31 - 1),
                helper.make_node("Less", [f"{new}wide", f"{new}zero"], [f"{new}is"]),
                helper.make_node(
                    "Where", [new + x for x in ("is", "beyond", "wide")], [f"{new}ids"]
                ),
            ]
            for each in reversed(guard):
                graph.node.insert(at, each)


def prune(model: onnx.ModelProto) -> None:
    """Drops the nodes, weights, inputs and domains that no output needs."""
    graph = model.graph
    makers = {name: n for n, node in enumerate(graph.node) for name in node.output if name}
    needed, kept, pending = set[str](), set[int](), [output.name for output in graph.output]
    while pending:
        needed.add(name := pending.pop())
        if name in makers and makers[name] not in kept:
            kept.add(makers[name])
            alone = onnx.GraphProto(node=[graph.node[makers[name]]])
            pending += [x for inner in graphs_in(alone) for node in inner.node for x in node.input]
    for number in sorted(set(range(len(graph.node))) - kept, reverse=True):
        del graph.node[number]
    weights = {weight.name for weight in graph.initializer}  # an old file lists them as inputs too
    model.ir_version = max(model.ir_version, onnx.IR_VERSION_2019_1_22)
    for values, names in ((graph.initializer, needed), (graph.input, needed - weights)):
        for number in reversed([n for n, value in enumerate(values) if value.name not in names]):
            del values[number]
    nodes = [node for inner in graphs_in(graph) for node in inner.node]
    nodes += [node for function in model.functions for node in function.node]
    domains = {"", "ai.onnx", *(node.domain for node in nodes)}
    opsets = [opset for opset in model.opset_import if opset.domain in domains]
    model.ClearField("opset_import")
    model.opset_import.extend(opsets)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The converters log what we raise, and warn of their own insides."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def made_up(spec: FeatureSpec | Port, rows: int, length: int) -> np.ndarray:
    """A batch, in which every list has this length. Id 0 might be masked."""
    shape = [rows, *(size or length for size in spec.shape)]
    if np.dtype(object) == spec.dtype or spec.dtype == "string":
        return np.full(shape, b"a", object)
    return np.full(shape, min(1, (getattr(spec, "cardinality", None) or np.inf) - 1), spec.dtype)


def opened(model: onnx.ModelProto, shown: str, fix: str) -> Any:
    check_size([model])
    opsets, own = (
        opsets_of(model),
        {(function.domain, function.name) for function in model.functions},
    )
    try:
        return open_session(model.SerializeToString())
    except SessionFailure as error:
        cause = str(error)[:400]
    for node in (node for inner in graphs_in(model.graph) for node in inner.node):
        is_known = (node.domain, node.op_type) in own or node.domain == "com.microsoft"
        domain = "" if node.domain == "ai.onnx" else node.domain
        if not (is_known or onnx.defs.has(node.op_type, opsets.get(domain, 0), domain)):
            raise JobError(
                f"{shown} needs the op {node.op_type}, in {quoted(node.name, 200)}, which "
                f"plain onnxruntime lacks. {fix}"
            )
    raise JobError(f"{shown} doesn't load in plain onnxruntime: {cause}. {fix}")


def origin(name: str, makers: Mapping[str, Any], through: set[str]) -> Any:
    """The node that made a tensor's values. A damaged graph may have a cycle."""
    node = makers.get(name)
    for _ in makers:
        if not (node and node.op_type in through and node.input):
            break
        node = makers.get(node.input[0])
    return node


def _takes(taken: Sequence[int | None], given: Sequence[int | None]) -> bool:
    sizes = zip(taken[1:], given[1:], strict=False)
    return len(taken) == len(given) and all(own in (None, size) for own, size in sizes)


def _shaped(array: np.ndarray, port: Port, rows: int) -> np.ndarray:
    array = array if None in port.shape else array.reshape(rows, *port.shape)
    return array.astype(port.dtype, copy=False)
