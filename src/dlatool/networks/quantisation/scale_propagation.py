"""Filling in the scales that a cache or Q/DQ nodes leave out, for the DLA's part.

A tensor gets a scale only where its range follows from a known range, or was measured.
The other tensors stay in fp16.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from dlatool.networks.graph import Graph, Node, needed_for
from dlatool.networks.names import MARK
from dlatool.networks.operators import POOLS, WEIGHTED
from dlatool.networks.quantisation import pointwise
from dlatool.networks.quantisation.scale_groups import share_within_groups
from dlatool.networks.quantisation.simulation import (
    FUSED,
    Scales,
    activations_of,
    can_fuse,
    fused_tensors,
    stored_activations,
    stored_name,
)

# Their results are within the range of their inputs, and reach about as far.
_KEEP_THEIR_RANGE = (
    *POOLS,
    *("Relu", "Reshape", "Transpose", "Split", "Resize", "Upsample", "Concat"),
)
# Clipping their inputs to a range gives the same as clipping their results to it.
_COMMUTE_WITH_CLIPPING = ("MaxPool", "Relu", "Clip", "Reshape", "Transpose", "Split", "Concat")


def propagate_scales(
    scales: Scales,
    graph: Graph,
    may_fuse: bool,
    calibrate: Callable[[], Scales] = dict,
) -> dict[str, float]:
    """Add to `scales` all the scales that follow from them.

    `calibrate` measures every tensor's scale. It is called only if one is missing or a mere bound.
    """
    known = dict(scales)
    _carry_equal_scales(graph, known)
    if may_fuse:
        _ask_for_fusing(graph, known)

    bounds = _derive_bounds(graph, known)
    missing = [name for name in _tensors_worth_a_scale(graph, known) if name not in known]
    measured = calibrate() if missing else {}
    for name in missing:
        if name in bounds or name in measured:
            known[name] = min(bounds.get(name, math.inf), measured.get(name, math.inf))

    # Sharing also offers scales to a pool's or a Concat's inputs, which they may exceed.
    shared = share_within_groups(graph, known)
    result = {}
    for name in activations_of(graph):
        if name in known:
            result[name] = shared[name]
        elif stored_name(graph, name) in known:
            result[name] = shared[stored_name(graph, name)]
    return result


def _tensors_worth_a_scale(graph: Graph, known: Scales) -> list[str]:
    """Leave out any head after the last weights and scales, where fp16 is cheap and int8 is lossy.

    A model that is all head keeps every tensor, since nothing else could be in int8.
    """
    layer_inputs = [node.inputs[0] for node in graph.working_nodes if node.op in WEIGHTED]
    body = needed_for([*layer_inputs, *known], graph.working_nodes)
    if not any(node.op in WEIGHTED for node in body):
        return stored_activations(graph)
    in_body: set[str] = set()
    for node in body:
        in_body.update(node.reads, node.writes)
    return [name for name in stored_activations(graph) if name in in_body]


def _carry_equal_scales(graph: Graph, known: dict[str, float]) -> None:
    """Give a scale to each tensor that has the same range as a known one."""
    nodes = graph.working_nodes
    for node in nodes:
        inputs = graph.computed(node.inputs)
        if node.op in _KEEP_THEIR_RANGE and all(name in known for name in inputs):
            _offer(known, node.writes, max(known[name] for name in inputs))
    for node in reversed(nodes):
        _carry_backward(graph, node, known)


def _offer(known: dict[str, float], names: list[str], scale: float) -> None:
    """Give the scale to those of the tensors that have none."""
    for name in names:
        known.setdefault(name, scale)


def _carry_backward(graph: Graph, node: Node, known: dict[str, float]) -> None:
    used = [name for name in node.writes if name in graph.consumers or name in graph.outputs]
    if not used or not all(name in known for name in used):
        return
    scale = max(known[name] for name in used)
    # A Split that only crops has pieces that nothing reads.
    _offer(known, node.writes, scale)
    if node.op in _COMMUTE_WITH_CLIPPING or _is_one_hot(graph, node):
        inputs = graph.computed(node.inputs)
        _offer(known, [name for name in inputs if _has_one_use(graph, name)], scale)


def _has_one_use(graph: Graph, name: str) -> bool:
    return len(graph.consumers[name]) == 1 and name not in graph.outputs


def _is_rewritten_without_bias(node: Node) -> bool:
    return MARK in node.name and not node.input(2)


def _is_one_hot(graph: Graph, node: Node) -> bool:
    """Say whether a node is a Conv that rewriting wrote only to move elements."""
    if node.op != "Conv" or not _is_rewritten_without_bias(node):
        return False
    weights = graph.constants[node.inputs[1]]
    return bool(np.isin(weights, (0, 1)).all() and weights.sum(axis=(1, 2, 3)).max() == 1)


def _ask_for_fusing(graph: Graph, known: dict[str, float]) -> None:
    for node in graph.working_nodes:
        unscaled = [name for name in graph.computed(node.inputs) if name not in known]
        if node.op == "Add" and len(unscaled) == 1 and can_fuse(graph, unscaled[0]):
            known[unscaled[0]] = FUSED


def _derive_bounds(graph: Graph, scales: Scales) -> dict[str, float]:
    """Derive scales that clip nothing that matters, though a tensor may not fill its range."""
    known = dict(scales)
    for name in fused_tensors(graph, scales):
        del known[name]
    _bound_backward(graph, known)
    for node in graph.working_nodes:
        scale = _bound_after(graph, node, known)
        if scale is not None:
            _offer(known, node.writes, scale)
    _bound_backward(graph, known)
    return known


def _bound_backward(graph: Graph, known: dict[str, float]) -> None:
    for node in reversed(graph.working_nodes):
        _carry_backward(graph, node, known)
        if node.output in known:
            _bound_activation(graph, node.output, known)
            _bound_addend(graph, node, known)


def _bound_activation(graph: Graph, result: str, known: dict[str, float]) -> None:
    """Use the longest run of pointwise nodes that has a bound: a part of SiLU alone has none."""
    activations = pointwise.activations_ending_in(graph, result)
    unscaled = itertools.takewhile(lambda activation: activation.source not in known, activations)
    for activation in reversed(list(unscaled)):
        scales = pointwise.scales_before(graph, activation, known[result])
        if scales:
            for name, scale in scales.items():
                known.setdefault(name, scale)
            return


def _bound_addend(graph: Graph, node: Node, known: dict[str, float]) -> None:
    """Beyond the other two ranges together, an operand saturates the sum, clipped or not."""
    inputs = graph.computed(node.inputs)
    unscaled = [name for name in inputs if name not in known]
    if node.op not in ("Add", "Sub") or len(inputs) != 2 or len(unscaled) != 1:
        return
    scale = known[node.output] + sum(known.get(name, 0) for name in inputs)
    if _has_one_use(graph, unscaled[0]) and scale <= pointwise.MAX_COARSENING * known[node.output]:
        known[unscaled[0]] = scale


def _bound_after(graph: Graph, node: Node, known: Scales) -> float | None:
    """Bound a node's results by the ranges of its inputs."""
    scale = pointwise.scale_after(graph, node, known)
    if scale is not None:
        return scale
    inputs = graph.computed(node.inputs)
    if not all(name in known for name in inputs):
        return None
    scales = [known[name] for name in inputs]
    if node.op in _KEEP_THEIR_RANGE or (node.op in ("Max", "Min") and len(inputs) == 2):
        return max(scales)
    if node.op in ("Add", "Sub") and len(inputs) == 2:
        return sum(scales)
    # A product of two wide ranges is far wider than its values. One with a gate is not.
    if node.op == "Mul" and len(inputs) == 2 and min(scales) <= 1 / 127:
        return 127 * math.prod(scales)
    gain = _gain_of_rewritten_conv(graph, node)
    return scales[0] * gain if gain else None


def _gain_of_rewritten_conv(graph: Graph, node: Node) -> float | None:
    """Bound the gain of a Conv that rewriting wrote to average or to move values."""
    if node.op not in ("Conv", "ConvTranspose") or not _is_rewritten_without_bias(node):
        return None
    weights = graph.constants[node.inputs[1]]
    # Trained weights have both signs, and their sums lie far within any bound.
    if weights.min() < 0:
        return None
    if node.op == "Conv":
        return float(weights.sum(axis=(1, 2, 3)).max())
    # Each output element gets every tap that is a whole stride apart, from its group's channels.
    taps = weights.reshape(node.attributes.get("group", 1), -1, *weights.shape[1:]).sum(axis=1)
    down, across = node.attributes.get("strides", (1, 1))
    if max(node.attributes.get("dilations", (1, 1))) > 1:
        down = across = 1
    phases = itertools.product(range(down), range(across))
    return max(
        float(taps[..., row::down, column::across].sum(axis=(2, 3)).max()) for row, column in phases
    )
