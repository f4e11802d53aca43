"""Applying a calibration cache to a model, and checking that the two belong together."""

import math
from collections.abc import Collection

from dlatool import messages
from dlatool.errors import FileError, UsageError
from dlatool.networks.graph import Graph, Node
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.quantisation.precision import last_layers, share_of_work, work_by_node
from dlatool.networks.quantisation.simulation import (
    Simulation,
    always_in_fp16,
    stored_activations,
    stored_name,
)
from dlatool.networks.reading import Network
from dlatool.tensors.scales import read_cache, scales_among
from dlatool.units import format_share

# A cache that leaves more of the work than this without scales is not for the model.
_MAX_UNSCALED_SHARE = 0.25
_CALIBRATE_AGAIN = "Make a new cache with `dlatool calibrate`."


def simulation_from(network: Network, calib: str, fp16_nodes: Collection[str] = ()) -> Simulation:
    """Simulate a float model in int8, with the scales in the cache at `calib`."""
    graph = network.graph
    if graph.is_quantised:
        raise UsageError(f"{network.path} has Q/DQ nodes, and so its own scales", "Remove --calib.")
    cache = read_cache(calib)
    # A tensor that was all zeros, or overflowed, has no range to take a scale from.
    usable = {name: scale for name, scale in cache.items() if scale not in (0, math.inf)}
    NodeExecutor(network.path, graph).learn_types()
    pinned = _nodes_named(network, fp16_nodes)
    scales = scales_among(calib, usable, stored_activations(graph), _CALIBRATE_AGAIN)
    for node in always_in_fp16(graph):
        pinned.add(node)
        # With no int8 layer after it, such a node's result is not rounded to the cache's range.
        if node.output not in graph.consumers:
            scales.pop(node.output, None)

    simulation = Simulation(graph, scales, pinned)
    check_cache_coverage(simulation, graph.outputs, calib, network.path, _CALIBRATE_AGAIN)
    unscaled = simulation.unscaled
    if unscaled:
        count = len(unscaled) + len(simulation.scales)
        messages.warn(
            f"{calib} has no scale for {len(unscaled):,} of {count:,} tensors, so their layers "
            f"are in fp16: {messages.quoted(unscaled, 6)}"
        )
    return simulation


def check_cache_coverage(
    simulation: Simulation, outputs: Collection[str], calib: str, model: str, hint: str
) -> None:
    """Refuse a cache that would leave much of the model in fp16, though int8 was asked for."""
    graph = simulation.graph
    missing = set(simulation.unscaled) - _tensors_that_may_lack_scales(simulation, outputs)
    affected = [node for node in graph.working_nodes if _touches(graph, node, missing)]
    share = share_of_work(graph, affected)
    if share <= _MAX_UNSCALED_SHARE and len(missing) <= len(simulation.scales):
        return
    examples = [name for name in simulation.unscaled if name in missing][:3]
    count = len(simulation.unscaled) + len(simulation.scales)
    raise FileError(
        f"{calib} has no scale for {len(missing):,} of the {count:,} tensors of {model}, "
        f"such as {messages.quoted(examples)}, so "
        f"{format_share(share or len(missing) / count)} of the model would not be in int8",
        f"The cache is for another model or export, or is cut short. {hint}",
    )


def _tensors_that_may_lack_scales(simulation: Simulation, outputs: Collection[str]) -> set[str]:
    """A build's own cache leaves the last layers in fp16, provided that some other work is int8."""
    graph = simulation.graph
    names: set[str] = set()
    if any(work and simulation.is_int8(node) for node, work in work_by_node(graph).items()):
        for output in outputs:
            for node in last_layers(graph, output):
                names.update(node.writes)
    return names


def _touches(graph: Graph, node: Node, tensors: Collection[str]) -> bool:
    return any(stored_name(graph, name) in tensors for name in (*node.reads, *node.writes))


def _nodes_named(network: Network, names: Collection[str]) -> set[Node]:
    nodes = {node for node in network.graph.nodes if node.name in names}
    unknown = set(names) - {node.name for node in nodes}
    if unknown:
        raise UsageError(f"{network.path} has no node '{min(unknown)}'", "Correct `fp16-nodes:`.")
    return nodes
