"""Taking out Q/DQ pairs, for a TensorRT that wants its scales in a cache."""

import numpy as np

from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.rewrites.site import Pattern, Site
from dlatool.networks.simulation import fake_quantised, weight_scales
from dlatool.networks.target import DlaTarget

_SAME_SCALE = 0.001


def why_untranslatable(graph: Graph, node: Node) -> str | None:
    """For a Q or DQ node. Anything but a symmetric int8 pair would change what the model does."""
    scale, zero = (graph.constants.get(node.input(at)) for at in (1, 2))
    if scale is None or graph.computed(node.inputs[1:]):
        return "its scale is computed at run time"
    is_quantiser = node.op == "QuantizeLinear"
    stored = graph.dtype(node.output if is_quantiser else node.inputs[0])
    if graph.is_folded(node):
        return None if is_quantiser or stored == "int32" else _why_not_weights(graph, node, stored)
    if zero is not None and zero.any():
        return f"its zero point is {zero.flat[np.flatnonzero(zero)[0]]}, and the DLA's is 0"
    if stored != "int8":
        return f"it is {stored}, and the DLA's activations are int8"
    if scale.size > 1 or not 0 < scale.item() < np.inf:
        return "an activation needs one positive scale"
    if is_quantiser:
        readers = {each.op for each in graph.consumers.get(node.output, ())}
        is_paired = readers == {"DequantizeLinear"} and node.output not in graph.outputs
        return None if is_paired else "its integers are used as they are"
    partner = graph.producers.get(node.inputs[0])
    if partner is None or partner.op != "QuantizeLinear":
        return "no QuantizeLinear makes its integers"
    theirs = graph.constants.get(partner.inputs[1])
    if theirs is None or not np.allclose(theirs, scale, _SAME_SCALE, 0):
        return "its scale is not its QuantizeLinear's"
    return None


def _why_not_weights(graph: Graph, node: Node, stored: str | None) -> str | None:
    zero, weights = graph.constants.get(node.input(2)), graph.constants[node.output]
    if stored != "int8" or (zero is not None and zero.any()):
        return f"its weights are {stored} with a zero point, and the DLA's are symmetric int8"
    for reader in (each for each in graph.consumers.get(node.output, ()) if each.op in WEIGHTED):
        again = fake_quantised(weights, weight_scales(reader, weights))
        if not np.allclose(again, weights, _SAME_SCALE, 0):
            return (
                "its scales are not each output channel's largest weight over 127, which "
                "TensorRT would use instead"
            )
    return None


def untranslatable(graph: Graph, target: DlaTarget) -> dict[Node, str]:
    nodes = (node for node in graph.nodes if node.op in QUANTISERS and target.jetpack < 7)
    return {node: reason for node in nodes if (reason := why_untranslatable(graph, node))}


def scales_of_pairs(graph: Graph) -> dict[str, float]:
    """By the tensor that enters each Q. Of two, the larger clips neither."""
    scales: dict[str, float] = {}
    for node in (each for each in graph.working_nodes if each.op == "QuantizeLinear"):
        name = node.inputs[0]
        scales[name] = max(scales.get(name, 0), float(graph.constants[node.inputs[1]].item()))
    return scales


def _stripped(site: Site) -> str | None:
    if site.target.jetpack == 7 or why_untranslatable(site.graph, site.node):
        return None
    return site.carriers.get(site.node.inputs[0])


QUANTISER_PATTERNS = (Pattern("a scale in the cache", QUANTISERS, _stripped),)
