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


def respelled(graph: Graph, node: Node) -> Node:
    """The same node, in the form that every release of the parser takes as one layer."""
    inputs, dropped = list(node.inputs), set()
    if node.op in (*ARITHMETIC, *COMPARISONS, "PRelu"):
        inputs = [_of_rank_4(graph, node, name) for name in inputs]
    elif node.op == "Split" and "num_outputs" in node.attributes:
        # TensorRT 8.5 would round the sizes down.
        axis = node.attributes.get("axis", 0)
        sizes = [graph.known_shape(name)[axis] for name in node.outputs]
        inputs = [inputs[0], _constant(graph, node, np.array(sizes, np.int64))]
        dropped = {"num_outputs"}
    elif node.op == "Resize":
        # The DLA only enlarges, and then antialiasing does nothing.
        dropped = {"antialias", "axes"} & node.attributes.keys()
        if "axes" in dropped:
            made, given = graph.known_shape(node.output), graph.known_shape(inputs[0])
            scales = np.divide(made, given).astype(np.float32)
            inputs = [inputs[0], "", _constant(graph, node, scales)]
    if inputs == list(node.inputs) and not dropped:
        return node
    proto = helper.make_node(node.op, inputs, node.outputs, node.proto.name)
    proto.attribute.extend(each for each in node.proto.attribute if each.name not in dropped)
    return Node.of(proto)


def _of_rank_4(graph: Graph, node: Node, name: str) -> str:
    """The parser would broadcast a constant of fewer axes with a Shuffle."""
    value = graph.constants.get(name)
    # A DequantizeLinear must stay before the layer that it makes int8.
    maker = graph.producers.get(name)
    if value is None or value.ndim == 4 or (maker and maker.op == "DequantizeLinear"):
        return name
    return _constant(graph, node, value.reshape((1,) * (4 - value.ndim) + value.shape))


def _constant(graph: Graph, node: Node, value: Array) -> str:
    name = fresh_name(graph, node.name)
    graph.set_constant(name, value)
    return name


def in_opset(graph: Graph, model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A model of the graph's nodes, in a later opset, with no node added."""
    every = (node for node in graph.nodes if node.op == "Softmax")
    softmaxes = {node.output: node for node in every if not spans_several_axes(graph, node)}
    # ONNX's converter would flatten around each.
    for proto in (each for each in model.graph.node if each.output[0] in softmaxes):
        proto.op_type = "Identity"
        del proto.attribute[:]
    model = onnx.version_converter.convert_version(model, opset)
    for proto in list(model.graph.node):
        if node := softmaxes.get(proto.output[0]):
            axis = max(softmax_axes(graph, node), key=graph.known_shape(node.output).__getitem__)
            proto.op_type = "Softmax"
            proto.attribute.append(helper.make_attribute("axis", axis))
        elif proto.op_type == "Constant":
            value = numpy_helper.to_array(proto.attribute[0].t)
            model.graph.initializer.append(numpy_helper.from_array(value, proto.output[0]))
            model.graph.node.remove(proto)
    _name_resizes_again(graph, model.graph)
    return model


def _name_resizes_again(graph: Graph, converted: onnx.GraphProto) -> None:
    """The converter loses an Upsample's names, by which its scale and its pin are found."""
    before = (node for node in graph.nodes if node.op in ("Resize", "Upsample"))
    after = (proto for proto in converted.node if proto.op_type == "Resize")
    names = {}
    for node, proto in zip(before, after, strict=True):
        proto.name, proto.doc_string = node.proto.name, node.proto.doc_string
        names[proto.output[0]] = node.output
    del converted.value_info[:]
    rename_tensors(converted, names)


def rename_tensors(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(each, each) for each in side]
