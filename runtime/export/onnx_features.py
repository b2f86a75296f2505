"""Makes outputs of the tensors inside an export's file, without the onnx package."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

# The few fields of onnx.proto that this needs. Protobuf carries the others along unread.
_FIELDS = """
name: "seams.proto"
message_type {
  name: "Model"
  field { name: "graph" number: 7 type_name: ".Graph" }
}
message_type {
  name: "Graph"
  field { name: "node" number: 1 label: LABEL_REPEATED type_name: ".Node" }
  field { name: "initializer" number: 5 label: LABEL_REPEATED type_name: ".Tensor" }
  field { name: "output" number: 12 label: LABEL_REPEATED type_name: ".Value" }
  field { name: "value_info" number: 13 label: LABEL_REPEATED type_name: ".Value" }
}
message_type {
  name: "Node"
  field { name: "input" number: 1 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "output" number: 2 label: LABEL_REPEATED type: TYPE_STRING }
}
message_type {
  name: "Tensor"
  field { name: "name" number: 8 type: TYPE_STRING }
}
message_type {
  name: "Value"
  field { name: "name" number: 1 type: TYPE_STRING }
}
"""


def _model_class() -> Any:
    fields = text_format.Parse(_FIELDS, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([fields])["Model"]


def one_more_output(name: str) -> bytes:
    """To go at the end of a file: protobuf merges messages that follow one another."""
    return _model_class()(graph={"output": [{"name": name}]}).SerializeToString()


def up_to_the_model(file: bytes) -> bytes:
    """Its outputs are the inner tensors that such a file describes: model inputs and tallies."""
    model = _model_class().FromString(file)
    graph = model.graph
    seams = {seam.name for seam in graph.value_info}
    last = max(n for n, node in enumerate(graph.node) if not seams.isdisjoint(node.output))
    weights = {name for node in graph.node[last + 1 :] for name in node.input}
    for number in reversed(range(len(graph.initializer))):
        if graph.initializer[number].name in weights:
            del graph.initializer[number]
    del graph.node[last + 1 :], graph.output[:]
    graph.output.extend(graph.value_info)
    del graph.value_info[:]
    return model.SerializeToString()
