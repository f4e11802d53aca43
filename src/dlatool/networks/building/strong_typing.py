"""For JetPack 7, whose TensorRT takes each layer's precision from the model itself."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dlatool.errors import LinkError
from dlatool.networks.building.parser_forms import in_opset
from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.names import MARK, users_name
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.quantisation.int8_plan import Int8Plan
from dlatool.networks.quantisation.precision import Scales
from dlatool.networks.quantisation.simulation import (
    Simulation,
    fake_quantise,
    weight_axis,
    weight_scales,
)
from dlatool.networks.rewrites.arithmetic import without_statistics
from dlatool.tensors.placement import Array

_FIRST_OPSET_WITH_SCALES_BY_CHANNEL, _FIRST_OPSET_WITH_FP16_SCALES = 13, 19
_SMALLEST_FP16 = 2.0**-24
# Rounding to fp16 changes a scale of this size by at most 1%.
_MIN_EXACT_SCALE = 50 * _SMALLEST_FP16
# Their further inputs are geometry, which ONNX wants as float32.
_RESIZES = ("Resize", "Upsample")


def typed_model(graph: Graph, original: Graph, plan: Int8Plan | None) -> onnx.ModelProto:
    """The DLA's part, with the types of the plan, or with its own if it has Q/DQ nodes."""
    if graph.is_quantised:
        return _with_its_own_quantisers(graph, original)
    return for_tensorrt_11(graph, plan)


def for_tensorrt_11(graph: Graph, plan: Int8Plan | None) -> onnx.ModelProto:
    if plan:
        return _with_quantisers(graph, plan.scales, plan.pinned)
    return _narrowed(graph.model_of(graph.nodes, graph.inputs, graph.outputs))


def _with_its_own_quantisers(graph: Graph, original: Graph) -> onnx.ModelProto:
    """In fp16. Rewritten weights get back the pair without which they are not int8."""
    # The scale of an int32 bias is too small for fp16, so the bias is stored as floats.
    kept = [node for node in graph.nodes if not _dequantises_a_bias(graph, node)]
    model = graph.model_of(kept, graph.inputs, graph.outputs)
    nodes = list(model.graph.node)
    del model.graph.node[:]
    for node, proto in zip(kept, nodes, strict=True):
        if node.op in QUANTISERS:
            _check_scale_fits(graph, node)
        if _lacks_a_pair(graph, node) and (scales := _grid_of(graph, node, original)) is not None:
            proto.input[1] = _paired_weights(model.graph, graph, node, scales)
        model.graph.node.append(proto)
    return _narrowed(_with_fp16_scales_allowed(graph, model))


def _dequantises_a_bias(graph: Graph, node: Node) -> bool:
    return node.op in QUANTISERS and graph.is_folded(node) and graph.dtype(node.input(0)) == "int32"


def _check_scale_fits(graph: Graph, node: Node) -> None:
    largest = float(np.abs(graph.constants[node.inputs[1]]).max())
    if largest < _MIN_EXACT_SCALE:
        raise LinkError(
            f"node '{users_name(node)}' has a scale of {largest:g}, which fp16 holds only roughly",
            "A DLA has no float32. Rescale that layer, or build the float model with --int8.",
        )


def _with_fp16_scales_allowed(graph: Graph, model: onnx.ModelProto) -> onnx.ModelProto:
    if graph.opset < _FIRST_OPSET_WITH_FP16_SCALES:
        model = in_opset(graph, model, _FIRST_OPSET_WITH_FP16_SCALES)
    opset = next(each for each in model.opset_import if not each.domain)
    opset.version = max(opset.version, _FIRST_OPSET_WITH_FP16_SCALES)
    model.ir_version = max(model.ir_version, 9)
    return model


def _lacks_a_pair(graph: Graph, node: Node) -> bool:
    if node.op not in WEIGHTED or MARK not in node.inputs[1] or node.inputs[1] in graph.producers:
        return False
    before = graph.producers.get(node.inputs[0])
    return before is not None and before.op == "DequantizeLinear"


def _grid_of(graph: Graph, node: Node, original: Graph) -> Array | None:
    """Scales that leave its weights as they are: those of the layer that it was, or new ones."""
    weights = graph.constants[node.inputs[1]]
    own = weight_scales(node, weights)
    layers = (each for each in original.nodes if each.name == users_name(node))
    makers = filter(None, (original.producers.get(each.input(1)) for each in layers))
    given = [original.constants[each.inputs[1]] for each in makers if each.op in QUANTISERS]
    given = [each.reshape(own.shape) if each.size == own.size else each for each in given]
    for scales in (*given, own):
        is_allowed = scales.size == 1 or (
            scales.shape == own.shape and graph.opset >= _FIRST_OPSET_WITH_SCALES_BY_CHANNEL
        )
        if is_allowed and np.allclose(fake_quantise(weights, scales), weights, 1e-5, 0):
            return scales
    return None


def _paired_weights(into: onnx.GraphProto, graph: Graph, node: Node, scales: Array) -> str:
    name, weights = node.inputs[1], graph.constants[node.inputs[1]]
    if scales.size == 1:
        return _add_pair(into, name, scales.reshape(()).astype(weights.dtype), {})
    axis = {"axis": weight_axis(node, weights)}
    return _add_pair(into, name, scales.ravel().astype(weights.dtype), axis)


def _with_quantisers(graph: Graph, scales: Scales, pinned: Collection[Node]) -> onnx.ModelProto:
    """In fp16, with a Q/DQ pair on each input and weight of every layer that is to be int8."""
    simulation = Simulation(graph, scales, pinned)
    narrow = {node.output for node in graph.working_nodes if simulation.is_int8(node)}
    model = graph.model_of(graph.working_nodes, graph.inputs, graph.outputs)
    model = _with_fp16_scales_allowed(graph, model)
    nodes = list(model.graph.node)
    paired: dict[str, str] = {}
    del model.graph.node[:]
    for node in nodes:
        for at, name in enumerate(node.input if node.output[0] in narrow else ()):
            if name in simulation.scales and name not in paired:
                paired[name] = _add_pair(model.graph, name, np.array(scales[name], "f4"), {})
            elif at == 1 and node.op_type in WEIGHTED and name not in paired:
                reader = graph.producers[node.output[0]]
                steps = weight_scales(reader, graph.constants[name])
                paired[name] = _paired_weights(model.graph, graph, reader, steps)
            node.input[at] = paired.get(name, name)
        model.graph.node.append(node)
    return _narrowed(model)


def _add_pair(graph: onnx.GraphProto, name: str, scale: Array, axis: dict[str, Any]) -> str:
    step, zero, steps, result = (f"{name}{MARK}_{part}" for part in ("scale", "zero", "q", "dq"))
    scale = np.asarray(np.maximum(scale, _SMALLEST_FP16), scale.dtype)
    graph.initializer.append(numpy_helper.from_array(scale, step))
    graph.initializer.append(numpy_helper.from_array(np.zeros(scale.shape, np.int8), zero))
    for op, given, made in (("QuantizeLinear", name, steps), ("DequantizeLinear", steps, result)):
        graph.node.append(helper.make_node(op, [given, step, zero], [made], made, **axis))
    return result


def _without_statistics(graph: onnx.GraphProto) -> None:
    """A BatchNormalization's variance can be far beyond fp16, though what it does is not."""
    stored = {each.name: each for each in graph.initializer}
    for node in (each for each in graph.node if each.op_type == "BatchNormalization"):
        terms = [numpy_helper.to_array(stored[name]) for name in node.input[1:]]
        plain = without_statistics(terms, Node.of(node).attributes.get("epsilon", 1e-5))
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
    scales = {node.input[1] for node in graph.node if node.op_type in QUANTISERS}
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.name not in geometry:
            wide = numpy_helper.to_array(tensor)
            # A dead channel's scale must not become zero.
            if tensor.name in scales:
                wide = np.where(np.abs(wide) < _SMALLEST_FP16, _SMALLEST_FP16, wide)
            with np.errstate(over="ignore"):
                narrow = np.asarray(wide, np.float16)
            if (np.isinf(narrow) & np.isfinite(wide)).any():
                raise LinkError(
                    f"'{tensor.name}' reaches {np.abs(wide).max():g}, which fp16 cannot hold",
                    "A DLA has no float32. Rescale that layer, or --cut before it.",
                )
            tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))
    return model
