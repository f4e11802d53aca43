"""Searching for the tensors to leave in fp16, when a model that is all int8 loses too much."""

import bisect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from dlatool.networks.graph import Graph, Node
from dlatool.networks.quantisation.scale_groups import COPYING
from dlatool.networks.quantisation.simulation import nodes_beside
from dlatool.networks.speed.latency import LatencyModel

# Says whether the model is accurate enough with these tensors, and their copies, in fp16.
IsEnough = Callable[[Collection[str]], bool]

_FIRST_COUNT = 4
_MAX_TRIED_AGAIN = 12
# Any change counts as costing this share of the time, since the estimate is no finer.
_MIN_COST_SHARE = 0.005


def first_roundings(graph: Graph, scales: Collection[str]) -> list[str]:
    """Pick the tensors whose values are rounded for the first time."""
    names = []
    for name in scales:
        node = graph.producers.get(name)
        if node is not None and node.op in COPYING:
            sources = graph.computed(node.inputs)
            if all(source in scales for source in sources):
                continue
        names.append(name)
    return names


def with_copies(graph: Graph, names: Iterable[str]) -> set[str]:
    """Add the tensors that hold the same values, which would round them in their place."""
    found = set(names)
    to_visit = list(found)
    while to_visit:
        for node in graph.consumers.get(to_visit.pop(), ()):
            if node.op in COPYING:
                to_visit += [name for name in node.writes if name not in found]
                found.update(node.writes)
    return found


class Fp16Search:
    """Finds the tensors whose fp16 gives enough accuracy for the least estimated time."""

    def __init__(
        self, graph: Graph, sensitivities: Mapping[str, float], in_fp16: Collection[Node]
    ) -> None:
        """The nodes of `in_fp16` are so already."""
        self._latency = LatencyModel(graph)
        self._graph = graph
        self._sensitivities = sensitivities
        self._always = frozenset(in_fp16)
        self._min_cost = _MIN_COST_SHARE * self._latency.milliseconds(in_fp16)
        self._nodes: dict[str, set[Node]] = {}
        for name in sensitivities:
            self._nodes[name] = set()
            for copy in with_copies(graph, [name]):
                self._nodes[name].update(nodes_beside(graph, copy))
        self._ranked = self._rank()

    def extend_until_enough(
        self, chosen: Sequence[str], is_enough: IsEnough, most: int | None = None
    ) -> list[str]:
        """Add the fewest tensors, from the best, that are enough; or else `most`, or all.

        A few are usually enough, so the count starts small, and doubles before it is bisected.
        """
        more = [name for name in self._ranked if name not in chosen][:most]

        def is_enough_with(count: int) -> bool:
            return is_enough([*chosen, *more[:count]])

        least = 0
        count = 0
        while count < len(more) and not is_enough_with(count):
            least = count + 1
            count = min(len(more), max(_FIRST_COUNT, 2 * count))
        count = bisect.bisect_left(range(count), True, lo=least, key=is_enough_with)
        return [*chosen, *more[:count]]

    def drop_needless(self, chosen: list[str], is_enough: IsEnough) -> list[str]:
        """Take out tensors that the others make needless, trying the worst value first."""
        total = self._milliseconds(chosen)
        savings = {}
        for name in chosen[:-1]:
            saved = total - self._milliseconds(set(chosen) - {name})
            if saved > 0:
                savings[name] = saved
        candidates = sorted(savings, key=lambda name: self._sensitivities[name] / savings[name])
        for candidate in candidates[:_MAX_TRIED_AGAIN]:
            others = [name for name in chosen if name != candidate]
            if is_enough(others):
                chosen = others
        return chosen

    def _rank(self) -> list[str]:
        """List the tensors so that each gains the most for the time that it adds to those before.

        A tensor next to an fp16 layer is cheap, since it adds no change of precision.
        """
        in_fp16 = set(self._always)
        worth = self._worth_of(self._nodes, in_fp16)
        ranked = []
        while worth:
            best = max(worth, key=worth.__getitem__)
            ranked.append(best)
            del worth[best]
            in_fp16 |= self._nodes[best]
            touched = self._neighbours(self._nodes[best])
            near = [name for name in worth if not touched.isdisjoint(self._nodes[name])]
            worth |= self._worth_of(near, in_fp16)
        return ranked

    def _worth_of(self, names: Iterable[str], in_fp16: set[Node]) -> dict[str, float]:
        before = self._latency.milliseconds(in_fp16)
        worth = {}
        for name in names:
            cost = self._latency.milliseconds(in_fp16 | self._nodes[name]) - before
            worth[name] = self._sensitivities[name] / max(cost, self._min_cost)
        return worth

    def _neighbours(self, nodes: set[Node]) -> set[Node]:
        neighbours = set(nodes)
        for node in nodes:
            for name in (*self._graph.computed(node.reads), *node.writes):
                neighbours.update(nodes_beside(self._graph, name))
        return neighbours

    def _milliseconds(self, names: Iterable[str]) -> float:
        return self._latency.milliseconds(self._always.union(*(self._nodes[n] for n in names)))
