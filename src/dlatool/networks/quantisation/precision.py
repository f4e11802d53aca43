"""Which of the DLA's layers stay in fp16 in an int8 build, and what share of the work they do."""

from collections.abc import Collection

from dlatool.native.board.releases import Release
from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import multiply_adds
from dlatool.networks.quantisation.simulation import (
    Scales,
    Simulation,
    always_in_fp16,
    nodes_beside,
    stored_name,
)

_FUSED_WITH_A_CONV = (
    "Concat",
    "Split",
    "Sigmoid",
    "Relu",
    "Softmax",
    "BatchNormalization",
    "Reshape",
    "Transpose",
)
# The DLA computes these in fp16 in any case, so the Conv before them can stay in int8.
_COMPUTED_IN_FP16 = ("Sigmoid", "Softmax")


def fp16_nodes(graph: Graph, scales: Scales, pinned: Collection[Node]) -> list[Node]:
    """List the nodes that are pinned to fp16, or are beside a tensor with no scale."""
    simulation = Simulation(graph, scales, pinned)
    return [node for node in graph.working_nodes if not simulation.is_int8(node)]


def only_in_fp16(graph: Graph, release: Release) -> list[Node]:
    """List the nodes that this release cannot run in int8."""
    nodes = always_in_fp16(graph)
    if not release.slices_in_int8:
        nodes += [node for node in graph.working_nodes if node.op in ("Slice", "Split")]
    return nodes


def last_layers(graph: Graph, output: str, stops_at_activations: bool = False) -> list[Node]:
    """List the nodes that are in fp16 for an output to be, back to the convolutions."""
    layers: list[Node] = []
    to_visit = [output]
    while to_visit:
        node = graph.producers.get(to_visit.pop())
        if node is None or node in layers:
            continue
        layers.append(node)
        is_stop = stops_at_activations and node.op in _COMPUTED_IN_FP16
        if node.op in _FUSED_WITH_A_CONV and not is_stop:
            inputs = graph.computed(node.inputs)
            to_visit += [name for name in inputs if len(graph.consumers[name]) == 1]
    return layers


def drop_unused_scales(graph: Graph, scales: Scales, pinned: Collection[Node]) -> dict[str, float]:
    """Drop the scale of each tensor that only fp16 layers touch, since it is never quantised."""
    in_fp16 = set(fp16_nodes(graph, scales, pinned))
    used = {}
    for name, scale in scales.items():
        if not in_fp16.issuperset(nodes_beside(graph, stored_name(graph, name))):
            used[name] = scale
    return used


def work_by_node(graph: Graph) -> dict[Node, int]:
    """Count each node's multiply-adds, taking 0 where they cannot be counted."""
    return {node: multiply_adds(graph, node) or 0 for node in graph.working_nodes}


def share_of_work(graph: Graph, nodes: Collection[Node]) -> float:
    """Find the share of a graph's multiply-adds that these nodes do."""
    work = work_by_node(graph)
    return sum(work[node] for node in nodes) / max(1, sum(work.values()))
