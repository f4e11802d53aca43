"""Carrying the scales of a cache or of Q/DQ nodes over to the DLA's part.

A scale is only ever given where the range follows from a known one. The rest stays in fp16.
"""

from collections.abc import Mapping

import numpy as np

from dlatool.networks.calibration import evened_out
from dlatool.networks.graph import Graph, Node
from dlatool.networks.names import MARK
from dlatool.networks.operators import POOLS, clip_bounds
from dlatool.networks.simulation import FUSED, activations_of, after_normalising, can_fuse

# Their results are within the range of their input.
_WITHIN = (*POOLS, "Relu", "Reshape", "Transpose", "Split", "Resize", "Upsample")
# What the scale after them clips, the same scale before them clips too, and nothing more.
_COMMUTING = ("MaxPool", "Relu", "Reshape", "Transpose", "Split", "Concat")
_UNIT_RANGE = 1 / 127


def carried_over(
    scales: Mapping[str, float], twins: Mapping[str, str], graph: Graph, may_fuse: bool
) -> dict[str, float]:
    known: dict[str, float] = {}
    for name in scales.keys() & twins.keys():
        known[twins[name]] = max(known.get(twins[name], 0), scales[name])
    nodes = graph.working_nodes
    for node in nodes:
        if (scale := _forward(graph, node, known)) is not None:
            known |= {name: scale for name in node.writes if name not in known}
    for node in reversed(nodes):
        _backward(graph, node, known)
    for node in nodes if may_fuse else ():
        unscaled = [name for name in graph.computed(node.inputs) if name not in known]
        if node.op == "Add" and len(unscaled) == 1 and can_fuse(graph, unscaled[0]):
            known[unscaled[0]] = FUSED
    evened = evened_out(graph, known)
    inside = {name: after_normalising(graph, name) for name in activations_of(graph)}
    return {
        name: evened.get(name) or evened[after]
        for name, after in inside.items()
        if {name, after} & evened.keys()
    }


def _forward(graph: Graph, node: Node, known: Mapping[str, float]) -> float | None:
    given = [known.get(name) for name in graph.computed(node.inputs)]
    scales = [each for each in given if each is not None]
    if node.op in ("Sigmoid", "Tanh"):
        return _UNIT_RANGE
    if node.op == "Clip" and (bound := max(map(abs, clip_bounds(graph, node)))) <= 127:
        return min(bound / 127, *scales, np.inf)
    if len(scales) < len(given):
        return None
    if node.op in (*_WITHIN, "Concat"):
        return max(scales)
    return _of_rewritten(graph, node, scales[0]) if MARK in node.name and len(scales) == 1 else None


def _of_rewritten(graph: Graph, node: Node, scale: float) -> float | None:
    """For the scales, shifts, means and moves that rewriting writes."""
    constant = graph.constants.get(node.input(1))
    if constant is None or not constant.any():
        return None
    largest = float(np.abs(constant).max())
    if node.op in ("Mul", "Add"):
        return scale * largest if node.op == "Mul" else scale + largest / 127
    # Trained weights have both signs, and their sums lie far within any bound.
    if node.op in ("Conv", "ConvTranspose") and constant.min() >= 0 and not node.input(2):
        others = (1, 2, 3) if node.op == "Conv" else (0,)
        return scale * float(constant.sum(axis=others).max())
    return None


def _backward(graph: Graph, node: Node, known: dict[str, float]) -> None:
    used = [name for name in node.writes if name in graph.consumers or name in graph.outputs]
    if len(used) != 1 or (scale := known.get(used[0])) is None:
        return
    # A Split that only crops has pieces that nothing reads.
    known |= {name: scale for name in node.writes if name not in known}
    inputs = graph.computed(node.inputs)
    gates = [graph.producers[name] for name in inputs if name in graph.producers]
    is_swish = node.op == "Mul" and any(
        each.op == "Sigmoid" and each.inputs[0] in inputs for each in gates
    )
    for name in inputs:
        is_its_own = len(graph.consumers[name]) == (2 if is_swish else 1)
        if (node.op in _COMMUTING or is_swish or _is_one_hot(graph, node)) and is_its_own:
            known.setdefault(name, scale)


def _is_one_hot(graph: Graph, node: Node) -> bool:
    """Whether it is a Conv that rewriting wrote only to move elements."""
    if node.op != "Conv" or MARK not in node.name or node.input(2):
        return False
    weights = graph.constants[node.inputs[1]]
    return bool(np.isin(weights, (0, 1)).all() and weights.sum(axis=(1, 2, 3)).max() == 1)
