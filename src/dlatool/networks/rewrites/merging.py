"""Merges the linear layers that rewriting has made into the convolutions beside them."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from onnx import helper

from dlatool.networks.graph import Graph, Node, needed_for, tensors_read
from dlatool.networks.names import MARK
from dlatool.networks.operators import Window, fold_statistics, total_multiply_adds, window_of
from dlatool.networks.rewrites.context import SCALE_EPSILON, fresh_name
from dlatool.networks.rewrites.fp16 import fits_fp16, keeps_its_digits
from dlatool.networks.rules.support import check_support
from dlatool.networks.target import DlaTarget
from dlatool.tensors.placement import Array


def merge_layers(
    graph: Graph, nodes: Sequence[Node], outputs: Collection[str], target: DlaTarget
) -> list[Node]:
    """Merge the nodes that compute `outputs`, wherever that is exact and adds no work."""
    if graph.is_quantised:
        # Its scales are for the tensors and the weights as they are.
        return list(nodes)
    uses = Counter([*outputs, *tensors_read(nodes)])
    producers: dict[str, Node] = {}
    merged = []
    for node in nodes:
        while node.inputs[0] in producers:
            before = producers[node.inputs[0]]
            is_only_reader = uses[before.output] == 1
            joined = _merge(graph, before, node, is_only_reader)
            if joined is None or check_support(graph, joined, target):
                break
            uses[before.output] -= 1
            if not is_only_reader:
                uses[before.inputs[0]] += 1
            node = joined
        merged.append(node)
        producers[node.output] = node
    return needed_for(outputs, merged)


def _merge(graph: Graph, first: Node, second: Node, is_only_reader: bool) -> Node | None:
    if _is_emitted_scale(second) and is_only_reader:
        if first.op == "Conv":
            return _merge_scale_into_conv(graph, first, second)
        if _is_emitted_scale(first):
            return _merge_scales(graph, first, second)
    if second.op == "Conv" and _is_emitted_block_conv(graph, first):
        spared_work = total_multiply_adds(graph, [first]) if is_only_reader else 0
        return _merge_convs(graph, first, second, spared_work)
    return None


def _is_emitted_scale(node: Node) -> bool:
    """Whether `RewriteContext.scale` made the node."""
    is_emitted = node.op == "BatchNormalization" and MARK in node.name
    return is_emitted and node.attributes.get("epsilon") == SCALE_EPSILON


def _is_emitted_block_conv(graph: Graph, node: Node) -> bool:
    """Whether rewriting made this Conv, and its windows tile its input, as a 1x1 Conv's do."""
    if node.op != "Conv" or MARK not in node.name or node.attributes.get("group", 1) != 1:
        return False
    window = window_of(graph, node)
    sides = graph.known_shape(node.inputs[0])[2:]
    is_plain = not any(window.pads) and not window.is_dilated
    return is_plain and window.kernel == window.strides and not np.mod(sides, window.kernel).any()


def _weights_and_bias(graph: Graph, conv: Node) -> tuple[Array, Array]:
    weights = graph.constants[conv.inputs[1]].astype(np.float64)
    bias = graph.constants.get(conv.input(2), np.zeros(len(weights)))
    return weights, bias.astype(np.float64)


def _factors_and_shifts(graph: Graph, scale: Node) -> tuple[Array, Array]:
    terms = [graph.constants[name] for name in scale.inputs[1:]]
    return fold_statistics(terms, SCALE_EPSILON)


def _merge_scale_into_conv(graph: Graph, conv: Node, scale: Node) -> Node | None:
    weights, bias = _weights_and_bias(graph, conv)
    factors, shifts = _factors_and_shifts(graph, scale)
    scaled = weights * factors.reshape(-1, 1, 1, 1)
    if not keeps_its_digits(weights, scaled):
        return None
    inputs = [conv.inputs[0], *_add_constants(graph, conv, scaled, bias * factors + shifts)]
    return conv.with_names(conv.name, inputs, scale.outputs)


def _merge_scales(graph: Graph, first: Node, second: Node) -> Node | None:
    factors, shifts = _factors_and_shifts(graph, first)
    later_factors, later_shifts = _factors_and_shifts(graph, second)
    if not fits_fp16(factors * later_factors).all():
        return None
    gain = factors * later_factors
    bias = shifts * later_factors + later_shifts
    mean = np.zeros_like(factors)
    variance = np.full_like(factors, 1 - SCALE_EPSILON)
    constants = _add_constants(graph, second, gain, bias, mean, variance)
    return second.with_names(second.name, [first.inputs[0], *constants], second.outputs)


def _merge_convs(graph: Graph, block: Node, conv: Node, spared_work: int) -> Node | None:
    """Make one Conv of two. Each tap of the second reads a whole window of the first."""
    window = window_of(graph, conv)
    block_size = window_of(graph, block).kernel
    block_weights, block_bias = _weights_and_bias(graph, block)
    # Padding would not get the first Conv's bias.
    if conv.attributes.get("group", 1) != 1 or (block_bias.any() and any(window.pads)):
        return None
    if max(block_size) > 1 and window.is_dilated:
        return None
    work = total_multiply_adds(graph, [conv])
    # The merged Conv must do no more work than it saves.
    if work * block_weights[0].size > (work + spared_work) * len(block_weights):
        return None
    weights, bias = _weights_and_bias(graph, conv)
    chained = np.einsum("omyx,mcij->ocyixj", weights, block_weights, optimize=True)
    kernel = np.multiply(window.kernel, block_size).tolist()
    strides = np.multiply(window.strides, block_size).tolist()
    chained = chained.reshape(*chained.shape[:2], *kernel)
    if not keeps_its_digits(weights, chained):
        return None
    pads = np.multiply(window.pads, block_size * 2).tolist()
    attributes = Window(kernel, strides, window.dilations, pads).as_attributes()
    constants = _add_constants(graph, conv, chained, bias + weights.sum(axis=(2, 3)) @ block_bias)
    inputs = [block.inputs[0], *constants]
    return Node.of(helper.make_node("Conv", inputs, conv.outputs, conv.name, **attributes))


def _add_constants(graph: Graph, node: Node, *values: Array) -> list[str]:
    names = []
    for value in values:
        name = fresh_name(graph, node.name)
        with np.errstate(over="ignore"):
            graph.set_constant(name, value.astype(graph.dtype(node.output)))
        names.append(name)
    return names
