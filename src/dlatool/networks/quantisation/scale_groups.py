"""Groups of tensors that must share one int8 scale."""

from collections.abc import Mapping

from dlatool.networks.graph import Graph
from dlatool.networks.operators import GLOBAL_POOLS, POOLS, RESHAPES, does_nothing, moved_inputs
from dlatool.networks.quantisation.simulation import Scales, activations_of, nodes_beside

_KEEP_THEIR_SCALE = (*POOLS, *GLOBAL_POOLS, *RESHAPES, "Transpose")
# Their results are values of their inputs, so rounding them again loses nothing new.
COPYING = (
    *RESHAPES,
    *("Relu", "Clip", "MaxPool", "GlobalMaxPool", "Concat", "Split", "Slice", "Transpose"),
)


def tensors_on_one_grid(graph: Graph, scales: Scales, name: str) -> list[str]:
    """List a tensor, and the others that it hands its scale to or takes it from."""
    group = [name]
    for member in group:
        for node in nodes_beside(graph, member):
            if node.op not in (*COPYING, *_KEEP_THEIR_SCALE):
                continue
            for other in (*moved_inputs(node), *node.writes):
                if other not in group and scales.get(other) == scales[name]:
                    group.append(other)
    return group


def share_within_groups(graph: Graph, values: Mapping[str, float]) -> dict[str, float]:
    """Give the tensors of each group the same value, which is a range or a scale.

    A pool or a reshape keeps its input's value, and the tensors of a Concat share the largest.
    """
    groups = {name: [name] for name in activations_of(graph)}
    inheriting = set()  # tensors whose own value does not count
    for node in graph.working_nodes:
        keeps_scale = node.op in _KEEP_THEIR_SCALE or does_nothing(graph, node)
        if node.output not in groups or not (keeps_scale or node.op == "Concat"):
            continue
        for source in moved_inputs(node):
            if source not in groups:
                continue
            _merge(groups, source, node.output)
            if keeps_scale and source in values:
                inheriting.add(node.output)

    shared = dict(values)
    distinct_groups = {id(group): group for group in groups.values()}
    for group in distinct_groups.values():
        candidates = [values[name] for name in group if name in values and name not in inheriting]
        if candidates:
            shared |= dict.fromkeys(group, max(candidates))
    return shared


def _merge(groups: dict[str, list[str]], first: str, second: str) -> None:
    """Join the groups of two tensors. The members of a group all map to the same list."""
    larger, smaller = sorted((groups[first], groups[second]), key=len, reverse=True)
    if larger is not smaller:
        larger.extend(smaller)
        groups.update(dict.fromkeys(smaller, larger))
