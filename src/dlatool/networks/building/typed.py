"""For JetPack 7, whose TensorRT takes each layer's precision from the model itself."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from onnx import helper, numpy_helper

from dlatool.errors import LinkError
from dlatool.networks.building.io_formats import Int8Plan
from dlatool.networks.building.precision import Scales
from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.rewrites.site import MARK
from dlatool.networks.simulation import Simulation, weight_axis, weight_scales
from dlatool.tensors.placement import Array

_FIRST_OPSET_WITH_FP16_SCALES = 19
_SMALLEST_FP16 = 2.0**-24
# Their further inputs are geometry, which ONNX wants as float32.
_RESIZES = ("Resize", "Upsample")


def for_tensorrt_11(graph: Graph, plan: Int8Plan | None) -> onnx.ModelProto:
    """A model that has Q/DQ nodes of its own goes in as it is."""
    if plan:
        return _with_quantisers(graph, plan.scales, plan.pinned)
    model = graph.model_of(graph.nodes, graph.inputs, graph.outputs)
    return model if graph.is_quantised else _narrowed(model)


def _with_quantisers(graph: Graph, scales: Scales, pinned: Collection[Node]) -> onnx.ModelProto:
    """In fp16, with a Q/DQ pair on each input and weight of every layer that is to be int8."""
    simulation = Simulation(graph, scales, pinned)
    narrow = {node.output for node in graph.working_nodes if simulation.is_int8(node)}
    model = graph.model_of(graph.working_nodes, graph.inputs, graph.outputs)
    if graph.opset < _FIRST_OPSET_WITH_FP16_SCALES:
        model = onnx.version_converter.convert_version(model, _FIRST_OPSET_WITH_FP16_SCALES)
    opset = next(each for each in model.opset_import if not each.domain)
    opset.version = max(opset.version, _FIRST_OPSET_WITH_FP16_SCALES)
    model.ir_version = max(model.ir_version, 9)
    nodes = list(model.graph.node)
    paired: dict[str, str] = {}
    del model.graph.node[:]
    for node in nodes:
        for at, name in enumerate(node.input if node.output[0] in narrow else ()):
            if name in simulation.scales and name not in paired:
                paired[name] = _add_pair(model.graph, name, np.array(scales[name]), {})
            elif at == 1 and node.op_type in WEIGHTED and name not in paired:
                weights, reader = graph.constants[name], graph.producers[node.output[0]]
                axis = {"axis": weight_axis(reader, weights)}
                paired[name] = _add_pair(
                    model.graph, name, weight_scales(reader, weights).ravel(), axis
                )
            node.input[at] = paired.get(name, name)
        model.graph.node.append(node)
    return _narrowed(model)


def _add_pair(graph: onnx.GraphProto, name: str, scale: Array, axis: dict[str, Any]) -> str:
    step, zero, steps, result = (f"{name}{MARK}_{part}" for part in ("scale", "zero", "q", "dq"))
    graph.initializer.append(
        numpy_helper.from_array(np.asarray(np.maximum(scale, _SMALLEST_FP16), np.float32), step)
    )
    graph.initializer.append(numpy_helper.from_array(np.zeros(scale.shape, np.int8), zero))
    for op, given, made in (("QuantizeLinear", name, steps), ("DequantizeLinear", steps, result)):
        graph.node.append(helper.make_node(op, [given, step, zero], [made], made, **axis))
    return result


def _without_statistics(graph: onnx.GraphProto) -> None:
    """A BatchNormalization's variance can be far beyond fp16, though what it does is not."""
    stored = {each.name: each for each in graph.initializer}
    for node in (each for each in graph.node if each.op_type == "BatchNormalization"):
        gain, bias, mean, variance = (numpy_helper.to_array(stored[it]) for it in node.input[1:])
        epsilon = Node.of(node).attributes.get("epsilon", 1e-5)
        factor = gain / np.sqrt(variance.astype(np.float64) + epsilon)
        plain = (factor * np.sqrt(1 + epsilon), bias - mean * factor, 0 * factor, 0 * factor + 1)
        for at, values in enumerate(plain, 1):
            node.input[at] = f"{node.output[0]}{MARK}_{at}"
            graph.initializer.append(numpy_helper.from_array(values.astype("f4"), node.input[at]))
    read = {name for node in graph.node for name in node.input}
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in read:
            del graph.initializer[at]


def _narrowed(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    _without_statistics(graph)
    geometry = {name for node in graph.node if node.op_type in _RESIZES for name in node.input[1:]}
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    made = [
        (node.output[0], node.attribute[0].t) for node in graph.node if node.op_type == "Constant"
    ]
    for name, tensor in (*((each.name, each) for each in graph.initializer), *made):
        if tensor.data_type == onnx.TensorProto.FLOAT and name not in geometry:
            wide = numpy_helper.to_array(tensor)
            with np.errstate(over="ignore"):
                narrow = wide.astype(np.float16)
            if (np.isinf(narrow) & np.isfinite(wide)).any():
                raise LinkError(
                    f"'{name}' reaches {np.abs(wide).max():g}, which fp16 cannot hold",
                    "A DLA has no float32. Rescale that layer, or --cut before it.",
                )
            tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))
    return model
