"""Searching for the tensors to leave in fp16, when a model that is all int8 loses too much."""

import bisect
from collections.abc import Callable, Collection, Mapping, Sequence

from dlatool.networks.graph import Graph
from dlatool.networks.quantisation.precision import work_by_node
from dlatool.networks.quantisation.simulation import nodes_beside

# Says whether the model is accurate enough with these tensors in fp16.
IsEnough = Callable[[Collection[str]], bool]

_MAX_TRIED_AGAIN = 24


def rank_by_gain_for_cost(graph: Graph, sensitivities: Mapping[str, float]) -> list[str]:
    """List the tensors, starting with the one whose fp16 buys the most accuracy for its cost.

    The cost is the work of the layers beside the tensor, and that of one average layer more.
    """
    work = work_by_node(graph)
    average_work = max(1, sum(work.values()) / len(work))

    def gain_for_cost(name: str) -> float:
        cost = average_work + sum(work[node] for node in nodes_beside(graph, name))
        return sensitivities[name] / cost

    return sorted(sensitivities, key=gain_for_cost, reverse=True)


def fewest_in_fp16(ranked: Sequence[str], is_enough: IsEnough) -> list[str]:
    """Take as many of the ranked tensors as are needed, less any that the others make needless."""
    chosen = extend_until_enough([], ranked, is_enough)
    # Without the last one, the others are known not to be enough.
    candidates = list(reversed(chosen[:-1]))
    for candidate in candidates[:_MAX_TRIED_AGAIN]:
        others = [name for name in chosen if name != candidate]
        if is_enough(others):
            chosen = others
    return chosen


def extend_until_enough(chosen: list[str], ranked: Sequence[str], is_enough: IsEnough) -> list[str]:
    """Add the fewest of the ranked tensors, from the top, that are enough; or else all of them."""
    more = [name for name in ranked if name not in chosen]
    counts = range(len(more))
    needed = bisect.bisect_left(counts, True, key=lambda count: is_enough(chosen + more[:count]))
    return chosen + more[:needed]
