"""Writing the DLA's part for a strongly typed TensorRT, as JetPack 7 has.

It takes each layer's precision from the model. So every float becomes fp16, and each int8 layer
has a Q/DQ pair on its inputs and weights.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dlatool.errors import LinkError
from dlatool.networks.building.parser_forms import convert_opset
from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.names import MARK, users_name
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.quantisation.int8_plan import Int8Plan
from dlatool.networks.quantisation.simulation import (
    Simulation,
    fake_quantise,
    weight_axis,
    weight_scales,
)
from dlatool.networks.rewrites.arithmetic import without_statistics
from dlatool.tensors.placement import Array

_FIRST_OPSET_WITH_SCALES_BY_CHANNEL = 13
_FIRST_OPSET_WITH_FP16_SCALES = 19
_SMALLEST_FP16 = 2.0**-24
# Rounding to fp16 changes a scale of this size by at most 1%.
_MIN_EXACT_SCALE = 50 * _SMALLEST_FP16
# Their further inputs are geometry, which ONNX wants as float32.
_RESIZES = ("Resize", "Upsample")


def typed_model(graph: Graph, original: Graph, plan: Int8Plan | None) -> onnx.ModelProto:
    """Write the DLA's part with the types of the plan, or of its own Q/DQ nodes if it has any."""
    if graph.is_quantised:
        return _with_existing_quantisers(graph, original)
    return with_planned_types(graph, plan)


def with_planned_types(graph: Graph, plan: Int8Plan | None) -> onnx.ModelProto:
    """Write a graph that has no Q/DQ nodes with the types of the plan, or else all in fp16."""
    if plan:
        return _with_new_quantisers(graph, plan)
    return _convert_to_fp16(graph.model_of(graph.nodes, graph.inputs, graph.outputs))


def _with_new_quantisers(graph: Graph, plan: Int8Plan) -> onnx.ModelProto:
    simulation = Simulation(graph, plan.scales, plan.precisions.pinned)
    int8_nodes = {node.output: node for node in graph.working_nodes if simulation.is_int8(node)}
    model = graph.model_of(graph.working_nodes, graph.inputs, graph.outputs)
    model = _allow_fp16_scales(graph, model)
    dequantised: dict[str, str] = {}

    def add_pairs_before(proto: onnx.NodeProto, node: Node) -> None:
        for index, name in enumerate(proto.input):
            if name in simulation.scales and name not in dequantised:
                scale = np.array(simulation.scales[name], np.float32)
                dequantised[name] = _add_pair(model.graph, name, scale)
            elif index == 1 and proto.op_type in WEIGHTED and name not in dequantised:
                scales = weight_scales(node, graph.constants[name])
                dequantised[name] = _add_weight_pair(model.graph, graph, node, scales)
            proto.input[index] = dequantised.get(name, name)

    for proto in _take_nodes(model):
        if proto.output[0] in int8_nodes:
            add_pairs_before(proto, int8_nodes[proto.output[0]])
        model.graph.node.append(proto)
    return _convert_to_fp16(model)


def _with_existing_quantisers(graph: Graph, original: Graph) -> onnx.ModelProto:
    """Rewritten weights get back the Q/DQ pair without which they would not be int8."""
    # The scale of an int32 bias is too small for fp16, so the bias is stored as floats.
    nodes = [node for node in graph.nodes if not _dequantises_a_bias(graph, node)]
    model = graph.model_of(nodes, graph.inputs, graph.outputs)
    for node, proto in zip(nodes, _take_nodes(model), strict=True):
        if node.op in QUANTISERS:
            _check_scale_fits(graph, node)
        if _has_lost_weight_pair(graph, node):
            scales = _lossless_weight_scales(graph, node, original)
            if scales is not None:
                proto.input[1] = _add_weight_pair(model.graph, graph, node, scales)
        model.graph.node.append(proto)
    return _convert_to_fp16(_allow_fp16_scales(graph, model))


def _take_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Empty a model of its nodes, so that they can be put back with others between them."""
    nodes = list(model.graph.node)
    del model.graph.node[:]
    return nodes


def _dequantises_a_bias(graph: Graph, node: Node) -> bool:
    return node.op in QUANTISERS and graph.is_folded(node) and graph.dtype(node.input(0)) == "int32"


def _check_scale_fits(graph: Graph, node: Node) -> None:
    largest = float(np.abs(graph.constants[node.inputs[1]]).max())
    if largest < _MIN_EXACT_SCALE:
        raise LinkError(
            f"node '{users_name(node)}' has a scale of {largest:g}, which fp16 holds only roughly",
            "A DLA has no float32. Rescale that layer, or build the float model with --int8.",
        )


def _allow_fp16_scales(graph: Graph, model: onnx.ModelProto) -> onnx.ModelProto:
    if graph.opset < _FIRST_OPSET_WITH_FP16_SCALES:
        model = convert_opset(graph, model, _FIRST_OPSET_WITH_FP16_SCALES)
    opset = next(entry for entry in model.opset_import if not entry.domain)
    opset.version = max(opset.version, _FIRST_OPSET_WITH_FP16_SCALES)
    model.ir_version = max(model.ir_version, 9)
    return model


def _has_lost_weight_pair(graph: Graph, node: Node) -> bool:
    """Say whether a layer reads int8, and has weights that a rewrite made with no Q/DQ pair."""
    if node.op not in WEIGHTED or MARK not in node.inputs[1] or node.inputs[1] in graph.producers:
        return False
    producer = graph.producers.get(node.inputs[0])
    return producer is not None and producer.op == "DequantizeLinear"


def _lossless_weight_scales(graph: Graph, node: Node, original: Graph) -> Array | None:
    """Find scales that leave a layer's weights as they are: the original layer's, or new ones."""
    weights = graph.constants[node.inputs[1]]
    new_scales = weight_scales(node, weights)
    allows_channels = graph.opset >= _FIRST_OPSET_WITH_SCALES_BY_CHANNEL
    for scales in (*_weight_scales_in(original, users_name(node)), new_scales):
        if scales.size == new_scales.size:
            scales = scales.reshape(new_scales.shape)
        is_allowed = scales.size == 1 or (allows_channels and scales.shape == new_scales.shape)
        if is_allowed and np.allclose(fake_quantise(weights, scales), weights, 1e-5, 0):
            return scales
    return None


def _weight_scales_in(graph: Graph, node_name: str) -> Iterator[Array]:
    """Yield the scales of the DequantizeLinear before the weights of each node of that name."""
    for node in graph.nodes:
        producer = graph.producers.get(node.input(1))
        if node.name == node_name and producer and producer.op in QUANTISERS:
            yield graph.constants[producer.inputs[1]]


def _add_weight_pair(into: onnx.GraphProto, graph: Graph, node: Node, scales: Array) -> str:
    name = node.inputs[1]
    weights = graph.constants[name]
    scales = scales.astype(weights.dtype)
    if scales.size == 1:
        return _add_pair(into, name, scales.reshape(()))
    return _add_pair(into, name, scales.ravel(), axis=weight_axis(node, weights))


def _add_pair(graph: onnx.GraphProto, name: str, scale: Array, **attributes: Any) -> str:
    """Append a Q/DQ pair that reads a tensor, and return the name of its result."""
    scale_name = f"{name}{MARK}_scale"
    zero_name = f"{name}{MARK}_zero"
    scale = np.asarray(np.maximum(scale, _SMALLEST_FP16), scale.dtype)
    graph.initializer.append(numpy_helper.from_array(scale, scale_name))
    graph.initializer.append(numpy_helper.from_array(np.zeros(scale.shape, np.int8), zero_name))

    def add_node(op: str, source: str, result: str) -> str:
        inputs = [source, scale_name, zero_name]
        graph.node.append(helper.make_node(op, inputs, [result], result, **attributes))
        return result

    quantised = add_node("QuantizeLinear", name, f"{name}{MARK}_q")
    return add_node("DequantizeLinear", quantised, f"{name}{MARK}_dq")


def _convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    _fold_statistics(graph)
    _drop_unused_constants(graph)
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    geometry = set()
    scales = set()
    for node in graph.node:
        if node.op_type in _RESIZES:
            geometry.update(node.input[1:])
        elif node.op_type in QUANTISERS:
            scales.add(node.input[1])
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.name not in geometry:
            _convert_constant_to_fp16(tensor, is_scale=tensor.name in scales)
    return model


def _convert_constant_to_fp16(tensor: onnx.TensorProto, is_scale: bool) -> None:
    values = numpy_helper.to_array(tensor)
    # A dead channel's scale must not become zero.
    if is_scale:
        values = np.where(np.abs(values) < _SMALLEST_FP16, _SMALLEST_FP16, values)
    with np.errstate(over="ignore"):
        in_fp16 = np.asarray(values, np.float16)
    if (np.isinf(in_fp16) & np.isfinite(values)).any():
        raise LinkError(
            f"'{tensor.name}' reaches {np.abs(values).max():g}, which fp16 cannot hold",
            "A DLA has no float32. Rescale that layer, or --cut before it.",
        )
    tensor.CopyFrom(numpy_helper.from_array(in_fp16, tensor.name))


def _fold_statistics(graph: onnx.GraphProto) -> None:
    """A BatchNormalization's variance can be far beyond fp16, though its gain and bias are not."""
    constants = {constant.name: constant for constant in graph.initializer}
    for node in graph.node:
        if node.op_type != "BatchNormalization":
            continue
        terms = [numpy_helper.to_array(constants[name]) for name in node.input[1:]]
        epsilon = Node.of(node).attributes.get("epsilon", 1e-5)
        for index, values in enumerate(without_statistics(terms, epsilon), 1):
            name = f"{node.output[0]}{MARK}_{index}"
            node.input[index] = name
            graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))


def _drop_unused_constants(graph: onnx.GraphProto) -> None:
    read = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]
