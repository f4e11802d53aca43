"""Holding a calibration cache to the model that it is given for."""

import math
from collections.abc import Collection

from dlatool import messages
from dlatool.errors import FileError, UsageError
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.operators import multiply_adds
from dlatool.networks.quantisation.precision import last_layers
from dlatool.networks.quantisation.simulation import Simulation, stored_activations, stored_name
from dlatool.networks.reading import Network
from dlatool.tensors.scales import read_cache, scales_among
from dlatool.units import format_share

# A cache that leaves more of the work than this without scales is not for the model.
_MAX_UNSCALED_SHARE = 0.25
_CALIBRATE_AGAIN = "`dlatool calibrate` makes a new one."


def check_covers(
    simulation: Simulation, outputs: Collection[str], calib: str, model: str, hint: str
) -> None:
    """Refuse a cache that would leave much of the model in fp16, though int8 was asked for.

    The last layers before `outputs` may lack scales, as in a build's own cache, if others are int8.
    """
    graph = simulation.graph
    missed = set(simulation.unscaled)
    work = {node: multiply_adds(graph, node) or 0 for node in graph.working_nodes}
    if any(work[node] and simulation.is_int8(node) for node in work):
        last = (node for output in outputs for node in last_layers(graph, output))
        missed -= {name for node in last for name in node.writes}
    beside_missed = [
        node
        for node in work
        if any(stored_name(graph, name) in missed for name in (*node.reads, *node.writes))
    ]
    share = sum(work[node] for node in beside_missed) / max(1, sum(work.values()))
    if share > _MAX_UNSCALED_SHARE or len(missed) > len(simulation.scales):
        names = [name for name in simulation.unscaled if name in missed]
        count = len(simulation.unscaled) + len(simulation.scales)
        raise FileError(
            f"{calib} has no scale for {len(missed):,} of the {count:,} tensors of {model}, "
            f"such as {messages.quoted(names[:3])}, so "
            f"{format_share(share or len(missed) / count)} of it would not be in int8",
            f"The cache is for another model or export, or is cut short. {hint}",
        )


def simulation_from(network: Network, calib: str, fp16_nodes: Collection[str] = ()) -> Simulation:
    graph = network.graph
    if graph.is_quantised:
        raise UsageError(f"{network.path} has Q/DQ nodes, and so its own scales", "Remove --calib.")
    # A tensor that was all zeros, or overflowed, has no range to take a scale from.
    entries = {name: each for name, each in read_cache(calib).items() if each not in (0, math.inf)}
    NodeExecutor(network.path, graph).learn_types()
    pinned = {node for node in graph.nodes if node.name in fp16_nodes}
    if unknown := sorted(set(fp16_nodes) - {node.name for node in pinned}):
        raise UsageError(f"{network.path} has no node '{unknown[0]}'", "Correct `fp16-nodes:`.")
    # The DLA has Softmax only in fp16, so its probabilities are not rounded to the cache's range.
    softmaxes = {node for node in graph.working_nodes if node.op == "Softmax"}
    scales = scales_among(calib, entries, stored_activations(graph), _CALIBRATE_AGAIN)
    idle = {node.output for node in softmaxes if node.output not in graph.consumers}
    scales = {name: scale for name, scale in scales.items() if name not in idle}
    simulation = Simulation(graph, scales, pinned | softmaxes)
    check_covers(simulation, graph.outputs, calib, network.path, _CALIBRATE_AGAIN)
    if unscaled := simulation.unscaled:
        count = len(unscaled) + len(simulation.scales)
        messages.warn(
            f"{calib} has no scale for {len(unscaled):,} of {count:,} tensors, so their layers "
            f"are in fp16: {messages.quoted(unscaled, 6)}"
        )
    return simulation
