"""Rewrites Q/DQ nodes as scales for a cache, or as symmetric int8 for a strongly typed target."""

import math

import numpy as np

from dlatool.networks.graph import QUANTISERS, Graph, Node, needed_for
from dlatool.networks.operators import fold_statistics
from dlatool.networks.pairs import (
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
    """Find the Q/DQ nodes that nothing on the DLA can stand for, with the reason for each."""
    reasons = {}
    for node in graph.nodes:
        if node.op not in QUANTISERS:
            continue
        is_of_weights = graph.is_folded(node)
        reason = None
        if target.is_strongly_typed and is_of_weights:
            reason = _why_not_as_weights(graph, node)
        elif not target.is_strongly_typed and not is_of_weights:
            reason = _why_not_as_a_scale(graph, node)
        if reason:
            reasons[node] = reason
    return reasons


def _why_not_as_weights(graph: Graph, node: Node) -> str | None:
    stored = stored_type(graph, node)
    if stored == "int32" or (stored == "int8" and not zero_point(graph, node)):
        return None
    return (
        f"The weights are {stored} with a zero point of {zero_point(graph, node)}; JetPack 7 "
        "takes weights only as symmetric int8"
    )


def _why_not_as_a_scale(graph: Graph, node: Node) -> str | None:
    reason = why_no_grid(graph, node)
    if reason:
        return reason
    if node.op == "DequantizeLinear":
        if pair_ending_in(graph, node) or dequantises_an_input(graph, node):
            return None
        return "The integers come from no QuantizeLinear of the same scale and zero point"
    if pairs_through(graph, node) or _is_never_dequantised(graph, node):
        return None
    return "The integers are used as they are, not only dequantised"


def _is_never_dequantised(graph: Graph, quantiser: Node) -> bool:
    """Whether its integers stay integers as far as the outputs, so that the tail can make them."""
    dequantised = [node.inputs[0] for node in graph.working_nodes if node.op == "DequantizeLinear"]
    return quantiser not in needed_for(dequantised, graph.nodes)


def _can_stay(context: RewriteContext, quantiser: Node) -> bool:
    """Whether the target takes all the pairs that start at this QuantizeLinear as they are."""
    if not context.target.is_strongly_typed or stored_type(context.graph, quantiser) != "int8":
        return False
    pairs = pairs_through(context.graph, quantiser)
    return all(len(pair.nodes) == 2 and pair.grid.is_symmetric for pair in pairs)


def _start_of_a_pair(context: RewriteContext) -> str | None:
    """Hand the floats on. The DequantizeLinear emits whatever stands for the pair."""
    pairs = pairs_through(context.graph, context.node)
    if not pairs or _can_stay(context, pairs[0].nodes[0]):
        return None
    return context.nchw_values.get(context.node.inputs[0])


def _end_of_a_pair(context: RewriteContext) -> str | None:
    pair = whole_pair(context.graph, context.node)
    if pair is None or _can_stay(context, pair.nodes[0]):
        return None
    values = context.nchw_values.get(context.node.inputs[0])
    if values is None:
        return None
    clamp = clamp_of(context.graph, pair)
    if clamp == math.inf:
        values = context.emit("Relu", values)
    elif clamp is not None:
        values = context.clip(values, 0, clamp)
    return _give_scale(context, values, pair.grid.int8_scale)


def _give_scale(context: RewriteContext, values: str, scale: float) -> str:
    """Emit a symmetric pair, unless the target takes its scales from a cache."""
    if not context.target.is_strongly_typed:
        return values
    step = context.constant(scale, context.graph.dtype(values))
    zero = context.constant(0, "int8")
    integers = context.emit("QuantizeLinear", values, step, zero)
    return context.emit("DequantizeLinear", integers, step, zero)


def _dequantised_input(context: RewriteContext) -> str | None:
    graph = context.graph
    node = context.node
    if not dequantises_an_input(graph, node) or node.inputs[0] not in context.nchw_values:
        return None
    grid = grid_of(graph, node)
    shift = -zero_point(graph, node) * grid.step
    values = context.scale(context.nchw_values[node.inputs[0]], grid.step, shift)
    return _give_scale(context, values, grid.int8_scale)


def _conv_of_an_int8_input(context: RewriteContext) -> str | None:
    """Move the input's scale into the weights, so that the DLA reads the integers directly."""
    graph = context.graph
    dequantiser = graph.producers.get(context.node.inputs[0])
    if context.target.is_strongly_typed or dequantiser is None:
        return None
    if not dequantises_an_input(graph, dequantiser) or zero_point(graph, dequantiser):
        return None
    integers = context.direct(dequantiser.inputs[0])
    if not integers or not context.has_constant_parameters:
        return None
    weights = context.constant(context.weights * grid_of(graph, dequantiser).step)
    return context.emit_again([integers, weights, *context.node.inputs[2:]])


def _normalisation_after_training(context: RewriteContext) -> str | None:
    """Merge the Div, the Add of the bias and the BatchNormalization that PyTorch trains with.

    After their Conv they are then one layer, with no tensor inside that would need a scale.
    """
    graph = context.graph
    node = context.node
    if not context.has_constant_parameters:
        return None
    quotient, addend = _per_channel_operands(graph, node.inputs[0], "Add") or (node.inputs[0], 0.0)
    division = _per_channel_operands(graph, quotient, "Div")
    if division is None:
        return None
    dividend, divisor = division
    source = context.direct(dividend)
    if not source or not divisor.all():
        return None
    gain, bias, mean, variance = (graph.constants[name].astype(float) for name in node.inputs[1:])
    terms = (gain, bias, mean - addend, variance)
    factor, shift = fold_statistics(terms, context.attribute("epsilon", 1e-5))
    return context.scale(source, factor / divisor, shift)


def _per_channel_operands(graph: Graph, name: str, op: str) -> tuple[str, Array] | None:
    """Find the operands of the `op` that makes a tensor, if the second is a value per channel."""
    node = graph.producers.get(name)
    if node is None or node.op != op or node.inputs[1] not in graph.constants:
        return None
    values = graph.constants[node.inputs[1]]
    shape = graph.known_shape(name)
    if len(shape) != 4 or values.shape != (1, shape[1], 1, 1) or len(graph.consumers[name]) > 1:
        return None
    if graph.shape(node.inputs[0]) != shape:
        return None
    return node.inputs[0], values.ravel().astype(np.float64)


def _normalisation_of_mixed_types(context: RewriteContext) -> str | None:
    """Give the constants the data's type. Otherwise the parser would make six layers."""
    graph = context.graph
    terms = context.node.inputs[1:]
    is_mixed = any(graph.dtype(name) != graph.dtype(context.node.output) for name in terms)
    if not is_mixed or not context.source or not context.has_constant_parameters:
        return None
    constants = [context.constant(graph.constants[name]) for name in terms]
    epsilon = context.attribute("epsilon", 1e-5)
    return context.emit("BatchNormalization", context.source, *constants, epsilon=epsilon)


_AS_A_SCALE = "a symmetric int8 scale"
_IN_A_PAIR = (
    "It is part of a Q/DQ pair on an activation. JetPack 7 keeps a pair that is plain symmetric "
    "int8 already."
)
QUANTISER_PATTERNS = (
    Pattern(
        ops=("QuantizeLinear", "Clip", "Cast"),
        name=_AS_A_SCALE,
        when=_IN_A_PAIR,
        apply=_start_of_a_pair,
        merges=True,
    ),
    Pattern(
        ops=("DequantizeLinear",),
        name=_AS_A_SCALE,
        when=_IN_A_PAIR,
        apply=_end_of_a_pair,
        merges=True,
    ),
    Pattern(
        ops=("DequantizeLinear",),
        name="the input's scale",
        when="It dequantises an integer input of the model.",
        apply=_dequantised_input,
        merges=True,
    ),
    Pattern(
        ops=("Conv",),
        name="a Conv with the input's scale in its weights",
        when="Before JetPack 7, it reads a quantised input whose zero point is 0.",
        apply=_conv_of_an_int8_input,
        merges=True,
    ),
    Pattern(
        ops=("BatchNormalization",),
        name="one BatchNormalization that includes the Div",
        when="A Div by a value for each channel comes before it, as in PyTorch's "
        "quantisation-aware training.",
        apply=_normalisation_after_training,
        merges=True,
    ),
    Pattern(
        ops=("BatchNormalization",),
        name="a BatchNormalization all in one type",
        when="Its constants and its data differ in type, as in ModelOpt's fp16 export.",
        apply=_normalisation_of_mixed_types,
        merges=True,
    ),
)
