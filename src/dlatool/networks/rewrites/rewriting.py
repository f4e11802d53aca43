"""Placing each node of a graph on the DLA: as it is, rewritten, or not at all."""

from collections.abc import Collection

from dlatool.networks.graph import Graph, Node
from dlatool.networks.rewrites.arithmetic import ARITHMETIC_PATTERNS, as_first_used
from dlatool.networks.rewrites.convolutions import CONVOLUTIONS
from dlatool.networks.rewrites.heads import HEADS
from dlatool.networks.rewrites.movement import MOVEMENT
from dlatool.networks.rewrites.pools import POOLS
from dlatool.networks.rewrites.quantisers import QUANTISER_PATTERNS
from dlatool.networks.rewrites.site import Pattern, Site, fresh_name
from dlatool.networks.rules.general import LONGEST_AXIS
from dlatool.networks.rules.judging import judge
from dlatool.networks.rules.rule import REFUSED
from dlatool.networks.target import DlaTarget

# The first that applies is taken. What it writes may be rewritten in turn.
PATTERNS = (*QUANTISER_PATTERNS, *MOVEMENT, *HEADS, *CONVOLUTIONS, *POOLS, *ARITHMETIC_PATTERNS)
_MOST_REWRITES_IN_A_ROW = 4


class Rewriting:
    """It goes on past a node that is stuck, as if that were an input, to find every such node."""

    def __init__(self, graph: Graph, target: DlaTarget, cut: Collection[str] = ()) -> None:
        """No node that reads a tensor in `cut` is placed."""
        self._graph, self._target = graph, target
        self.nodes: list[Node] = []  # the DLA's, with some that nothing turns out to need
        self.carriers: dict[str, str] = {}
        self.kept: dict[Node, Node] = {}  # each that is as it was, and its twin in `nodes`
        self.patterns: dict[Node, Pattern] = {}
        self.stuck: set[Node] = set()
        self._beyond_reach: set[str] = set()  # the carriers that depend on a stuck node
        for name in graph.inputs:
            self._admit(name)
        for node in graph.working_nodes:
            if any(name in cut for name in node.reads) or not self._place(node, 0):
                self.stuck.add(node)
                self._beyond_reach.update(filter(None, map(self._admit, node.writes)))

    def is_within_reach(self, name: str) -> bool:
        return name in self.carriers and self.carriers[name] not in self._beyond_reach

    def obstacles(self) -> list[Node]:
        """The stuck nodes that no later rewrite has made needless."""
        graph, placed = self._graph, {name: node for node in self.nodes for name in node.writes}
        stuck = {self.carriers.get(name, name): node for node in self.stuck for name in node.writes}
        found, seen, waiting = set(), set(), list(graph.outputs)
        while waiting:
            name = waiting.pop()
            if (name := self.carriers.get(name, name)) not in seen:
                seen.add(name)
                found |= {stuck[name]} if name in stuck else set()
                if node := stuck.get(name) or placed.get(name):
                    waiting += node.reads
        return sorted(found, key=graph.positions.__getitem__)

    def _admit(self, name: str) -> str | None:
        """A tensor from outside. Rows of features are taken as channels."""
        graph, shape = self._graph, self._graph.shape(name)
        self.carriers.pop(name, None)
        taken = as_first_used(graph, name)
        if shape is None or len(shape) not in (2, 4) or not graph.is_float(taken):
            return None
        is_same = len(shape) == 4 and graph.dtype(taken) == graph.dtype(name)
        carrier = name if is_same else fresh_name(graph, name)
        graph.set_shape(carrier, graph.dtype(taken), (*shape, 1, 1)[:4])
        self.carriers |= {name: carrier, carrier: carrier}
        return carrier

    def _place(self, node: Node, depth: int) -> bool:
        graph = self._graph
        computed = graph.computed(node.reads)
        if any(
            graph.shape(name) is None or not graph.elements(name)
            for name in (*computed, node.output)
        ):
            return False
        site, finding = (
            Site(graph, node, self._target, self.carriers),
            judge(graph, node, self._target),
        )
        can_stay = all(map(site.direct, computed)) and graph.dtype(node.output) != "bool"
        can_stay = can_stay and not (finding and finding.verdict == REFUSED)
        # No rewrite makes a map smaller, and one might well fill the memory in trying.
        is_too_large = len(site.made) == 4 and max(site.made) > LONGEST_AXIS
        for pattern in () if is_too_large or depth >= _MOST_REWRITES_IN_A_ROW else PATTERNS:
            is_wanted = pattern.merges or finding or not can_stay
            if node.op in pattern.ops and is_wanted and self._rewrite(node, pattern, depth):
                self.patterns[node] = pattern
                return True
        if can_stay:
            self._keep(node)
        return can_stay

    def _rewrite(self, node: Node, pattern: Pattern, depth: int) -> bool:
        site = Site(self._graph, node, self._target, self.carriers)
        result = pattern.apply(site)
        if result is None or not all(self._place(each, depth + 1) for each in site.emitted):
            return False
        carrier, made = self.carriers[result], site.made
        if len(made) == 4 and site.shape(carrier) != made:
            return False
        self.carriers[node.output] = carrier
        return True

    def _keep(self, node: Node) -> None:
        inputs = [self.carriers.get(name, name) for name in node.inputs]
        is_same = inputs == list(node.inputs)
        self.kept[node] = node if is_same else node.with_names(node.name, inputs, node.outputs)
        self.nodes.append(self.kept[node])
        self.carriers |= {name: name for name in node.writes}
        if not self._beyond_reach.isdisjoint(inputs):
            self._beyond_reach.update(node.writes)
