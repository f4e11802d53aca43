"""Turning Q/DQ nodes into scales for a cache, or for JetPack 7 into symmetric int8 ones."""

import math

import numpy as np

from dlatool.networks.graph import QUANTISERS, Graph, Node, needed_for
from dlatool.networks.pairs import (
    Pair,
    clamp_of,
    dequantises_an_input,
    grid_of,
    pair_ending_in,
    pairs_through,
    stored_type,
    whole_pair,
    why_no_grid,
    zero_point,
)
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.target import DlaTarget
from dlatool.tensors.placement import Array


def untranslatable(graph: Graph, target: DlaTarget) -> dict[Node, str]:
    """The Q/DQ nodes that nothing on the DLA can stand for, with the reason."""
    reasons = {}
    for node in graph.nodes:
        if node.op not in QUANTISERS:
            continue
        if target.is_strongly_typed:
            reason = _why_not_as_weights(graph, node) if graph.is_folded(node) else None
        else:
            reason = None if graph.is_folded(node) else _why_not_as_a_scale(graph, node)
        if reason:
            reasons[node] = reason
    return reasons


def _why_not_as_weights(graph: Graph, node: Node) -> str | None:
    stored = stored_type(graph, node)
    if stored == "int32" or (stored == "int8" and not zero_point(graph, node)):
        return None
    return (
        f"its weights are {stored} with a zero point of {zero_point(graph, node)}, and JetPack 7 "
        "takes them only as symmetric int8"
    )


def _why_not_as_a_scale(graph: Graph, node: Node) -> str | None:
    if reason := why_no_grid(graph, node):
        return reason
    if node.op == "DequantizeLinear":
        if pair_ending_in(graph, node) or dequantises_an_input(graph, node):
            return None
        return "no QuantizeLinear of the same scale and zero point makes its integers"
    if pairs_through(graph, node) or _is_last(graph, node):
        return None
    return "its integers are used as they are"


def _is_last(graph: Graph, quantiser: Node) -> bool:
    """Whether its integers stay integers as far as the outputs, which the tail can make."""
    dequantised = [node.inputs[0] for node in graph.working_nodes if node.op == "DequantizeLinear"]
    return quantiser not in needed_for(dequantised, graph.nodes)


def _stays(context: RewriteContext, pairs: list[Pair]) -> bool:
    """JetPack 7 takes a plain pair of symmetric int8 as it is."""
    return context.target.is_strongly_typed and all(
        len(pair.nodes) == 2
        and pair.grid.is_symmetric
        and stored_type(context.graph, pair.nodes[0]) == "int8"
        for pair in pairs
    )


def _start_of_a_pair(context: RewriteContext) -> str | None:
    """Its floats are handed on. The DequantizeLinear writes whatever stands for the pair."""
    pairs = pairs_through(context.graph, context.node)
    if not pairs or _stays(context, pairs_through(context.graph, pairs[0].nodes[0])):
        return None
    return context.nchw_values.get(context.node.inputs[0])


def _end_of_a_pair(context: RewriteContext) -> str | None:
    pair = whole_pair(context.graph, context.node)
    if pair is None or _stays(context, pairs_through(context.graph, pair.nodes[0])):
        return None
    if (values := context.nchw_values.get(context.node.inputs[0])) is None:
        return None
    clamp = clamp_of(context.graph, pair)
    if clamp == math.inf:
        values = context.emit("Relu", values)
    elif clamp is not None:
        values = context.clip(values, 0, clamp)
    return _with_scale(context, values, pair.grid.int8_scale)


def _with_scale(context: RewriteContext, values: str, scale: float) -> str:
    """Before JetPack 7 the scale goes into the cache, and needs no node."""
    if not context.target.is_strongly_typed:
        return values
    dtype = context.graph.dtype(values)
    terms = context.constant(scale, dtype), context.constant(0, "int8")
    return context.emit("DequantizeLinear", context.emit("QuantizeLinear", values, *terms), *terms)


def _dequantised_input(context: RewriteContext) -> str | None:
    graph, node = context.graph, context.node
    if not dequantises_an_input(graph, node) or node.inputs[0] not in context.nchw_values:
        return None
    grid = grid_of(graph, node)
    shift = -zero_point(graph, node) * grid.step
    values = context.scale(context.nchw_values[node.inputs[0]], grid.step, shift)
    return _with_scale(context, values, grid.int8_scale)


def _conv_of_an_int8_input(context: RewriteContext) -> str | None:
    """The input's scale goes into the weights, so that the DLA reads the integers directly."""
    graph, node = context.graph, context.node
    before = graph.producers.get(node.inputs[0])
    if (
        context.target.is_strongly_typed
        or before is None
        or not dequantises_an_input(graph, before)
    ):
        return None
    integers = context.direct(before.inputs[0])
    if not integers or zero_point(graph, before) or graph.computed(node.inputs[1:]):
        return None
    weights = context.constant(graph.constants[node.inputs[1]] * grid_of(graph, before).step)
    return context.emit("Conv", integers, weights, *node.inputs[2:], **node.attributes)


def _normalisation_after_training(context: RewriteContext) -> str | None:
    """PyTorch trains a fused layer as Conv, Div, Add of the bias, and BatchNormalization.

    As a Conv and one BatchNormalization it is one layer, with no tensor inside to need a scale.
    """
    graph, node = context.graph, context.node
    if graph.computed(node.inputs[1:]):
        return None
    source, added = _before_constant(graph, node.inputs[0], "Add") or (node.inputs[0], 0.0)
    division = _before_constant(graph, source, "Div")
    if division is None or not context.direct(division[0]) or not division[1].all():
        return None
    source, divisor = division
    gain, bias, mean, variance = (graph.constants[name].astype(float) for name in node.inputs[1:])
    factor = gain / np.sqrt(variance + context.attribute("epsilon", 1e-5))
    return context.scale(
        context.nchw_values[source], factor / divisor, bias + (added - mean) * factor
    )


def _normalisation_of_mixed_types(context: RewriteContext) -> str | None:
    """ModelOpt's fp16 export has float32 data. The parser would make six layers and constants."""
    graph, terms = context.graph, context.node.inputs[1:]
    is_mixed = any(graph.dtype(name) != graph.dtype(context.node.output) for name in terms)
    if not is_mixed or not context.source or graph.computed(terms):
        return None
    constants = [context.constant(graph.constants[name]) for name in terms]
    epsilon = context.attribute("epsilon", 1e-5)
    return context.emit("BatchNormalization", context.source, *constants, epsilon=epsilon)


def _before_constant(graph: Graph, name: str, op: str) -> tuple[str, Array] | None:
    """The operands of the node that makes it, if the second has a value for each channel."""
    node = graph.producers.get(name)
    if node is None or node.op != op or node.inputs[1] not in graph.constants:
        return None
    values, shape = graph.constants[node.inputs[1]], graph.known_shape(name)
    if len(shape) != 4 or values.shape != (1, shape[1], 1, 1) or len(graph.consumers[name]) > 1:
        return None
    if graph.shape(node.inputs[0]) != shape:
        return None
    return node.inputs[0], values.ravel().astype(np.float64)


_AS_A_SCALE = "a symmetric int8 scale"
QUANTISER_PATTERNS = (
    Pattern(_AS_A_SCALE, ("QuantizeLinear", "Clip", "Cast"), _start_of_a_pair, merges=True),
    Pattern(_AS_A_SCALE, ("DequantizeLinear",), _end_of_a_pair, merges=True),
    Pattern("the input's scale", ("DequantizeLinear",), _dequantised_input, merges=True),
    Pattern("the same, with the input's scale", ("Conv",), _conv_of_an_int8_input, merges=True),
    Pattern(
        "merged with the Div before it",
        ("BatchNormalization",),
        _normalisation_after_training,
        merges=True,
    ),
    Pattern(
        "the same, in one type", ("BatchNormalization",), _normalisation_of_mixed_types, merges=True
    ),
)
