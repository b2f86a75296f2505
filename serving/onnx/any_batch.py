"""Wraps a model's graph, so that it takes features as they are, in a batch of any size.

onnxruntime aborts the process if a GRU gets no rows, and fails in many a Reshape. So the model is
one branch of an If, and the other answers an empty batch.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..models.converted import IR_VERSION, OPSET
from .joining import at_opset, opsets_of, rename

_INNER = "$network/"


@dataclass(frozen=True)
class Port:
    """An input or an output of the wrapped graph."""

    name: str
    dtype: np.dtype
    shape: Sequence[int | None]
    """Of a row."""
    note: str = ""

    def described(self) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, ["rows", *self.shape], self.note)


class _Nodes(list[onnx.NodeProto]):
    def __init__(self, names: Any) -> None:
        self._names = names

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(np.array(x, np.int64)) for x in inputs]
        self.append(helper.make_node(op, names, [output := next(self._names)], **attributes))
        return output

    def constant(self, value: np.ndarray) -> str:
        return self.add("Constant", value=numpy_helper.from_array(value))

    def graph(self, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.GraphProto:
        """A branch or a body, whose types follow from the graph around it."""
        ends = [self.add("Identity", name) for name in outputs]
        taken, given = ([onnx.ValueInfoProto(name=name) for name in own] for own in (inputs, ends))
        return helper.make_graph(self, "inner", taken, given)


def wrapped(
    model: onnx.ModelProto,
    inputs: Mapping[str, Port],
    outputs: Mapping[str, Port],
    fixed_rows: int | None,
) -> onnx.ModelProto:
    """The keys are the model's own names. `fixed_rows` is the one batch size that it takes."""
    # onnxruntime forgives a shape that is stated wrongly, and onnx's converter doesn't.
    model.graph.ClearField("value_info")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    model = at_opset(model, max(OPSET, opsets_of(model).get("", 0)))
    names = (f"{_INNER}{number}" for number in itertools.count())
    inner = defaultdict(names.__next__, {"": ""})
    own_inputs = {value.name: value.type.tensor_type for value in model.graph.input}
    rename(model.graph, inner)

    nodes, row_names = _Nodes(names), [next(names) for _ in inputs]
    for (own, port), row in zip(inputs.items(), row_names, strict=True):
        value, rank = port.name, 1 + len(port.shape)
        if fixed_rows:
            value = nodes.add("Unsqueeze", row, [0])
            value = nodes.add("Concat", *[value] * fixed_rows, axis=0)
        if (own_rank := len(own_inputs[own].shape.dim) or rank) != rank:
            value = nodes.add("Unsqueeze" if own_rank > rank else "Squeeze", value, [-1])
        nodes.add("Cast", value, to=own_inputs[own].elem_type)
        nodes[-1].output[0] = inner[own]
    nodes += model.graph.node
    results = [_as_port(nodes, inner[own], port) for own, port in outputs.items()]
    ports = [port.name for port in inputs.values()]
    if fixed_rows:
        body = nodes.graph(row_names, [nodes.add("Gather", result, 0) for result in results])
        nodes, results = _Nodes(names), [next(names) for _ in outputs]
        nodes.append(
            helper.make_node("Scan", ports, results, body=body, num_scan_inputs=len(ports))
        )

    no_rows, outer = _Nodes(names), _Nodes(names)
    empty = [no_rows.constant(empty_batch(port)) for port in outputs.values()]
    has_rows = outer.add("Cast", outer.add("Shape", ports[0], end=1), to=onnx.TensorProto.BOOL)
    branches = {"then_branch": nodes.graph([], results), "else_branch": no_rows.graph([], empty)}
    outer.append(helper.make_node("If", [has_rows], [x.name for x in outputs.values()], **branches))
    taken, given = ([port.described() for port in own.values()] for own in (inputs, outputs))
    graph = helper.make_graph(outer, "model", taken, given, model.graph.initializer)
    graph.sparse_initializer.extend(model.graph.sparse_initializer)
    opsets = [helper.make_opsetid(*each) for each in ({"": OPSET} | opsets_of(model)).items()]
    ir_version = max(model.ir_version, IR_VERSION)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def empty_batch(port: Port) -> np.ndarray:
    return np.zeros([0, *(size or 1 for size in port.shape)], port.dtype)


def _as_port(nodes: _Nodes, value: str, port: Port) -> str:
    """A bare `squeeze()` takes away the rows' axis if there is one row."""
    if None not in port.shape:
        value = nodes.add("Reshape", value, [-1, *port.shape])
    return nodes.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(port.dtype))
