"""Joins ONNX graphs into one file, and cuts a part out of such a file again."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import EncodeError
from onnx import helper, version_converter

from ...schemas.errors import JobError, first_line_of
from ...storage.nesting import ONNX_PRODUCER

MOST_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_ROWS = "rows"


@dataclass(frozen=True)
class Part:
    model: onnx.ModelProto
    inputs: Mapping[str, str]
    """From its own names to those in the file, as are `outputs`."""
    outputs: Mapping[str, str]


def joined(parts: Sequence[Part], outputs: Sequence[str], metadata: Mapping[str, str]) -> bytes:
    """The first part's inputs are the file's. What a part gives and `outputs` lacks is a seam.

    Inner names are `$` and a number, which no column's is. All notes are dropped, since an
    exporter writes the paths of its source files there.
    """
    check_size([part.model for part in parts])
    opset = max(opsets_of(part.model).get("", 0) for part in parts)
    graph, opsets = onnx.GraphProto(name="skewless"), dict[str, int]()
    types: dict[str, onnx.ValueInfoProto] = {}
    inner_names = (f"${number}" for number in itertools.count())
    for part in parts:
        model = at_opset(part.model, opset)
        opsets |= {domain: max(v, opsets.get(domain, 0)) for domain, v in opsets_of(model).items()}
        for own, names in ((model.graph.input, part.inputs), (model.graph.output, part.outputs)):
            types = {names[x.name]: x for x in own if x.name in names} | types
        renamed = defaultdict(inner_names.__next__, {"": "", **part.inputs})
        rename(model.graph, renamed)
        graph.node.extend(model.graph.node)
        graph.initializer.extend(model.graph.initializer)
        graph.sparse_initializer.extend(model.graph.sparse_initializer)
        graph.node.extend(
            helper.make_node("Identity", [renamed[own]], [name])
            for own, name in part.outputs.items()
        )
    seams = [name for part in parts for name in part.outputs.values() if name not in outputs]
    graph.input.extend(_described(name, types[name]) for name in parts[0].inputs.values())
    graph.output.extend(_described(name, types[name]) for name in outputs)
    graph.value_info.extend(_described(name, types[name]) for name in seams)
    file = helper.make_model(
        graph,
        producer_name=ONNX_PRODUCER,
        ir_version=max(part.model.ir_version for part in parts),
        opset_imports=[helper.make_opsetid(*each) for each in sorted(opsets.items())],
    )
    helper.set_model_props(file, dict(metadata))
    check_size([file])
    return file.SerializeToString(deterministic=True)


def part_of(file: onnx.ModelProto, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """Each name is of an input, an output or a seam. onnx's Extractor misses what branches read."""
    whole, needed, nodes = file.graph, set(outputs), []
    for node in reversed(whole.node):
        if needed.intersection(node.output).difference(inputs, [""]):  # "" is an absent tensor
            nodes.append(node)
            inner = (graph for x in node.attribute if x.HasField("g") for graph in graphs_in(x.g))
            needed.update(node.input, *(own.input for graph in inner for own in graph.node))
    values = {x.name: x for x in (*whole.input, *whole.output, *whole.value_info)}
    graph = helper.make_graph(
        nodes[::-1],
        whole.name,
        [values[name] for name in inputs],
        [values[name] for name in outputs],
        [tensor for tensor in whole.initializer if tensor.name in needed],
        sparse_initializer=[x for x in whole.sparse_initializer if x.values.name in needed],
    )
    return helper.make_model(graph, ir_version=file.ir_version, opset_imports=file.opset_import)


def check_size(models: Sequence[onnx.ModelProto]) -> None:
    try:
        if sum(model.ByteSize() for model in models) <= MOST_BYTES:
            return
    except EncodeError:  # protobuf can't even measure it
        pass
    raise JobError(
        "The fitted values and the model take over 2 GB, which is all that an ONNX file can "
        "hold. Keep fewer tokens with top_k or hash, or make the model smaller."
    )


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {"" if x.domain == "ai.onnx" else x.domain: x.version for x in model.opset_import}


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy with no functions of its own. A file has one version of the standard ops."""
    copy = onnx.inliner.inline_local_functions(model, convert_version=True)
    if (own := opsets_of(model).get("", opset)) == opset:
        return copy
    try:
        return version_converter.convert_version(copy, opset)
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise JobError(
            f"The model and the features need one opset, and onnx can't convert {own} to "
            f"{opset}: {first_line_of(error).rpartition('failed: ')[2]}. Save it with opset 21."
        ) from None


def graphs_in(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """With the branches and loops inside it."""
    graphs = [graph]
    for outer in graphs:
        graphs += [x.g for node in outer.node for x in node.attribute if x.HasField("g")]
    return graphs


def rename(whole: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for graph in graphs_in(whole):
        graph.name = "inner"
        graph.ClearField("value_info")
        tensors = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
        for named in (*graph.input, *graph.output, *tensors):
            named.name = names[named.name]
            _clear(named, "doc_string", "metadata_props")
        for value in (*graph.input, *graph.output):
            for dimension in value.type.tensor_type.shape.dim:
                dimension.ClearField("dim_param")  # two parts may mean different sizes by one name
        for node in graph.node:
            node.input[:] = [names[name] for name in node.input]
            node.output[:] = [names[name] for name in node.output]
            node.domain = "" if node.domain == "ai.onnx" else node.domain
            _clear(node, "name", "doc_string", "metadata_props")
            for attribute in node.attribute:
                attribute.ClearField("doc_string")
                if attribute.HasField("t"):
                    _clear(attribute.t, "name", "doc_string", "metadata_props")
        _clear(graph, "doc_string", "metadata_props")


def sizes_of(value: onnx.ValueInfoProto) -> list[int | None]:
    return [
        size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim
    ]


def _clear(message: Any, *fields: str) -> None:
    for field in fields:
        message.ClearField(field)


def _described(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    tensor = value.type.tensor_type
    shape = [_ROWS, *sizes_of(value)[1:]] if tensor.HasField("shape") else None
    return helper.make_tensor_value_info(name, tensor.elem_type, shape)
