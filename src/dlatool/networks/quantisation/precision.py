"""Which of the DLA's layers stay in fp16 in an int8 build."""

import bisect
from collections.abc import Callable, Collection, Mapping, Sequence

from dlatool.native.board.releases import Release
from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import multiply_adds
from dlatool.networks.quantisation.simulation import FUSED, Simulation, can_fuse, stored_name

Scales = Mapping[str, float]

_MAX_TRIED_AGAIN = 24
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


def fp16_nodes(graph: Graph, scales: Scales, pinned: Collection[Node]) -> list[Node]:
    simulation = Simulation(graph, scales, pinned)
    return [node for node in graph.working_nodes if not simulation.is_int8(node)]


def only_in_fp16(graph: Graph, release: Release) -> list[Node]:
    ops = ("Softmax",) if release.slices_in_int8 else ("Softmax", "Slice", "Split")
    return [node for node in graph.working_nodes if node.op in ops]


def as_read_by(release: Release, graph: Graph, scales: Scales) -> Scales:
    """Only JetPack 6 reads a scale of one as a request to fuse. Others would round to integers."""
    fused = {name for name in scales if scales[name] == FUSED and can_fuse(graph, name)}
    return {
        name: scales[name] for name in scales if release.fuses_at_unit_scale or name not in fused
    }


def share_of_work(graph: Graph, nodes: Collection[Node]) -> float:
    work = {node: multiply_adds(graph, node) or 0 for node in graph.working_nodes}
    return sum(work[node] for node in nodes) / (sum(work.values()) or 1)


def without_idle_scales(graph: Graph, scales: Scales, pinned: Collection[Node]) -> dict[str, float]:
    """A tensor that only fp16 layers touch is never quantised."""
    wide = set(fp16_nodes(graph, scales, pinned))

    def is_used(name: str) -> bool:
        name = stored_name(graph, name)
        touching = (graph.producers.get(name), *graph.consumers.get(name, ()))
        return any(node and node not in wide for node in touching)

    return {name: scale for name, scale in scales.items() if is_used(name)}


def rank_by_sensitivity_for_cost(graph: Graph, sensitivities: Mapping[str, float]) -> list[str]:
    """Leaving a tensor in fp16 costs the work of the layers beside it, and one more such layer."""
    work = {node: multiply_adds(graph, node) or 0 for node in graph.working_nodes}
    of_a_layer = max(1, sum(work.values()) / len(work))

    def worth(name: str) -> float:
        beside = (graph.producers.get(name), *graph.consumers.get(name, ()))
        return sensitivities[name] / (of_a_layer + sum(work[node] for node in beside if node))

    return sorted(sensitivities, key=worth, reverse=True)


def fewest_in_fp16(
    ranked: Sequence[str], is_enough: Callable[[Collection[str]], bool]
) -> list[str]:
    """The most harmful tensors, as many as it takes, less any that the others make needless."""
    count = bisect.bisect_left(range(len(ranked)), True, key=lambda at: is_enough(ranked[:at]))
    chosen = list(ranked[:count])
    for name in chosen[:-1][::-1][:_MAX_TRIED_AGAIN]:
        if is_enough(others := [each for each in chosen if each != name]):
            chosen = others
    return chosen


def last_layers(graph: Graph, output: str) -> list[Node]:
    """Those that must be in fp16 for this output to be: back to the convolutions that feed it."""
    found: list[Node] = []
    waiting = [output]
    while waiting:
        node = graph.producers.get(waiting.pop())
        if node and node not in found:
            found.append(node)
            inputs = graph.computed(node.inputs) if node.op in _FUSED_WITH_A_CONV else ()
            waiting += [name for name in inputs if len(graph.consumers[name]) == 1]
    return found
