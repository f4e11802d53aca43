"""Writing the DLA's part so that TensorRT's parser adds no layer to it, and refuses no node."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx.version_converter
from onnx import helper, numpy_helper

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import softmax_axes, spans_several_axes
from dlatool.networks.rewrites.context import fresh_name
from dlatool.networks.rules.general import ARITHMETIC, COMPARISONS
from dlatool.tensors.placement import Array

# Before it, the parser flattens a Softmax's input to rank 2.
FIRST_OPSET_WITH_PLAIN_SOFTMAX = 13


def in_parser_form(graph: Graph, node: Node) -> Node:
    """Write a node in the form that every release of the parser takes as one layer."""
    inputs = list(node.inputs)
    dropped = set()
    if node.op in (*ARITHMETIC, *COMPARISONS, "PRelu"):
        inputs = [_with_rank_4(graph, node, name) for name in inputs]
    elif node.op == "Split" and "num_outputs" in node.attributes:
        # TensorRT 8.5 would round the sizes down.
        axis = node.attributes.get("axis", 0)
        sizes = [graph.known_shape(name)[axis] for name in node.outputs]
        inputs = [inputs[0], _add_constant(graph, node, np.array(sizes, np.int64))]
        dropped = {"num_outputs"}
    elif node.op == "Resize":
        # The DLA only enlarges, and then antialiasing does nothing.
        dropped = {"antialias", "axes"} & node.attributes.keys()
        if "axes" in dropped:
            factors = np.divide(graph.known_shape(node.output), graph.known_shape(inputs[0]))
            inputs = [inputs[0], "", _add_constant(graph, node, factors.astype(np.float32))]
    if inputs == list(node.inputs) and not dropped:
        return node
    proto = helper.make_node(node.op, inputs, node.outputs, node.proto.name)
    for attribute in node.proto.attribute:
        if attribute.name not in dropped:
            proto.attribute.append(attribute)
    return Node.of(proto)


def _with_rank_4(graph: Graph, node: Node, name: str) -> str:
    """The parser would broadcast a constant of fewer axes with a Shuffle."""
    value = graph.constants.get(name)
    if value is None or value.ndim == 4:
        return name
    # A DequantizeLinear must stay before the layer that it makes int8.
    producer = graph.producers.get(name)
    if producer and producer.op == "DequantizeLinear":
        return name
    return _add_constant(graph, node, value.reshape((1,) * (4 - value.ndim) + value.shape))


def _add_constant(graph: Graph, node: Node, value: Array) -> str:
    name = fresh_name(graph, node.name)
    graph.set_constant(name, value)
    return name


def convert_opset(graph: Graph, model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Convert a model of the graph's nodes to a later opset, with no node added."""
    softmaxes = {}
    for node in graph.nodes:
        if node.op == "Softmax" and not spans_several_axes(graph, node):
            softmaxes[node.output] = node
    # ONNX's converter would flatten around each Softmax, so they are hidden from it.
    for proto in model.graph.node:
        if proto.output[0] in softmaxes:
            proto.op_type = "Identity"
            del proto.attribute[:]
    model = onnx.version_converter.convert_version(model, opset)
    for proto in list(model.graph.node):
        if proto.output[0] in softmaxes:
            node = softmaxes[proto.output[0]]
            axis = max(softmax_axes(graph, node), key=graph.known_shape(node.output).__getitem__)
            proto.op_type = "Softmax"
            proto.attribute.append(helper.make_attribute("axis", axis))
        elif proto.op_type == "Constant":
            value = numpy_helper.to_array(proto.attribute[0].t)
            model.graph.initializer.append(numpy_helper.from_array(value, proto.output[0]))
            model.graph.node.remove(proto)
    _restore_names_of_resizes(graph, model.graph)
    return model


def _restore_names_of_resizes(graph: Graph, converted: onnx.GraphProto) -> None:
    """The converter loses an Upsample's names, by which its scale and its pin are found."""
    before = [node for node in graph.nodes if node.op in ("Resize", "Upsample")]
    after = [proto for proto in converted.node if proto.op_type == "Resize"]
    renames = {}
    for node, proto in zip(before, after, strict=True):
        proto.name = node.proto.name
        proto.doc_string = node.proto.doc_string
        renames[proto.output[0]] = node.output
    del converted.value_info[:]
    rename_tensors(converted, renames)


def rename_tensors(graph: onnx.GraphProto, renames: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output):
        value.name = renames.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [renames.get(name, name) for name in node.input]
        node.output[:] = [renames.get(name, name) for name in node.output]
