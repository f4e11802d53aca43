"""Merging the linear layers that rewriting has made into the convolutions beside them."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from onnx import helper

from dlatool.networks.graph import Graph, Node, needed_for
from dlatool.networks.names import MARK
from dlatool.networks.operators import Window, multiply_adds, window_of
from dlatool.networks.rewrites.context import SCALE_EPSILON, fresh_name
from dlatool.networks.rewrites.fp16 import fits_fp16, keeps_its_digits
from dlatool.networks.rules.support import judge
from dlatool.networks.target import DlaTarget
from dlatool.tensors.placement import Array


def merge_layers(
    graph: Graph, nodes: Sequence[Node], outputs: Collection[str], target: DlaTarget
) -> list[Node]:
    """The nodes that compute `outputs`, merged wherever that is exact and adds no work."""
    if graph.is_quantised:
        # Its scales are for the tensors and the weights as they are.
        return list(nodes)
    uses = Counter([*outputs, *(name for node in nodes for name in node.reads)])
    makers: dict[str, Node] = {}
    merged = []
    for node in nodes:
        while before := makers.get(node.inputs[0]):
            is_only_reader = uses[before.output] == 1
            joined = _merge(graph, before, node, is_only_reader)
            if joined is None or judge(graph, joined, target):
                break
            uses[before.output] -= 1
            if not is_only_reader:
                uses[before.inputs[0]] += 1
            node = joined
        merged.append(node)
        makers[node.output] = node
    return needed_for(outputs, merged)


def _merge(graph: Graph, first: Node, second: Node, is_only_reader: bool) -> Node | None:
    if _is_our_scale(second) and is_only_reader:
        if first.op == "Conv":
            return _scaled_conv(graph, first, second)
        if _is_our_scale(first):
            return _scaled_scale(graph, first, second)
    if second.op == "Conv" and _is_our_block_conv(graph, first):
        spared = multiply_adds(graph, first) if is_only_reader else 0
        return _chained_convs(graph, first, second, spared or 0)
    return None


def _is_our_scale(node: Node) -> bool:
    is_ours = node.op == "BatchNormalization" and MARK in node.name
    return is_ours and node.attributes.get("epsilon") == SCALE_EPSILON


def _is_our_block_conv(graph: Graph, node: Node) -> bool:
    """Whether rewriting made it, and its windows tile its input, as a 1x1 Conv's do."""
    if node.op != "Conv" or MARK not in node.name or node.attributes.get("group", 1) != 1:
        return False
    window = window_of(graph, node)
    sides = graph.known_shape(node.inputs[0])[2:]
    is_plain = not any(window.pads) and max(window.dilations) == 1
    return is_plain and window.kernel == window.strides and not np.mod(sides, window.kernel).any()


def _weights_and_bias(graph: Graph, conv: Node) -> tuple[Array, Array]:
    weights = graph.constants[conv.inputs[1]].astype(np.float64)
    bias = graph.constants.get(conv.input(2), np.zeros(len(weights)))
    return weights, bias.astype(np.float64)


def _factors_and_shifts(graph: Graph, scale: Node) -> tuple[Array, Array]:
    gain, bias, mean, variance = (graph.constants[name] for name in scale.inputs[1:])
    factors = gain / np.sqrt(variance.astype(np.float64) + SCALE_EPSILON)
    return factors, bias - mean * factors


def _scaled_conv(graph: Graph, conv: Node, scale: Node) -> Node | None:
    weights, bias = _weights_and_bias(graph, conv)
    factors, shifts = _factors_and_shifts(graph, scale)
    scaled = weights * factors.reshape(-1, 1, 1, 1)
    if not keeps_its_digits(weights, scaled):
        return None
    inputs = [conv.inputs[0], *_constants(graph, conv, scaled, bias * factors + shifts)]
    return conv.with_names(conv.name, inputs, scale.outputs)


def _scaled_scale(graph: Graph, first: Node, second: Node) -> Node | None:
    factors, shifts = _factors_and_shifts(graph, first)
    later_factors, later_shifts = _factors_and_shifts(graph, second)
    if not fits_fp16(factors * later_factors).all():
        return None
    zeros = np.zeros_like(factors)
    terms = factors * later_factors, shifts * later_factors + later_shifts
    constants = _constants(graph, second, *terms, zeros, zeros + 1 - SCALE_EPSILON)
    return second.with_names(second.name, [first.inputs[0], *constants], second.outputs)


def _chained_convs(graph: Graph, block: Node, conv: Node, spared_work: int) -> Node | None:
    """One Conv, each of whose taps reads a whole window of the first."""
    window, size = window_of(graph, conv), window_of(graph, block).kernel
    block_weights, block_bias = _weights_and_bias(graph, block)
    # Padding would not get the first one's bias.
    if conv.attributes.get("group", 1) != 1 or (block_bias.any() and any(window.pads)):
        return None
    if max(size) > 1 and max(window.dilations) > 1:
        return None
    work = multiply_adds(graph, conv) or 0
    if work * block_weights[0].size > (work + spared_work) * len(block_weights):
        return None
    weights, bias = _weights_and_bias(graph, conv)
    chained = np.einsum("omyx,mcij->ocyixj", weights, block_weights, optimize=True)
    kernel, strides = (np.multiply(pair, size).tolist() for pair in window[:2])
    chained = chained.reshape(*chained.shape[:2], *kernel)
    if not keeps_its_digits(weights, chained):
        return None
    pads = np.multiply(window.pads, size * 2).tolist()
    attributes = Window(kernel, strides, window.dilations, pads).as_attributes()
    constants = _constants(graph, conv, chained, bias + weights.sum(axis=(2, 3)) @ block_bias)
    inputs = [block.inputs[0], *constants]
    return Node.of(helper.make_node("Conv", inputs, conv.outputs, conv.name, **attributes))


def _constants(graph: Graph, node: Node, *values: Array) -> list[str]:
    names = []
    for value in values:
        names.append(fresh_name(graph, node.name))
        with np.errstate(over="ignore"):
            graph.set_constant(names[-1], value.astype(graph.dtype(node.output)))
    return names
