"""Placing each node of a graph on the DLA: as it is, rewritten, or not at all."""

from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from onnx import helper

from dlatool.networks.graph import Graph, Node, needed_for
from dlatool.networks.operators import multiply_adds, total_multiply_adds
from dlatool.networks.rewrites.arithmetic import ARITHMETIC_PATTERNS, as_first_used
from dlatool.networks.rewrites.context import Pattern, RewriteContext, as_nchw, fresh_name
from dlatool.networks.rewrites.convolutions import CONVOLUTIONS
from dlatool.networks.rewrites.fronts import Front, find_front, front_of_quantised
from dlatool.networks.rewrites.heads import HEADS
from dlatool.networks.rewrites.inputs import INPUT_PATTERNS, in_original_form
from dlatool.networks.rewrites.movement import MOVEMENT
from dlatool.networks.rewrites.pools import POOLS
from dlatool.networks.rewrites.quantisers import QUANTISER_PATTERNS
from dlatool.networks.rewrites.resampling import RESAMPLING
from dlatool.networks.rules.arithmetic import CONSTANT_OPERAND
from dlatool.networks.rules.general import LONGEST_AXIS
from dlatool.networks.rules.movement import CUTS_AND_JOINS
from dlatool.networks.rules.rule import REFUSED, Finding
from dlatool.networks.rules.support import judge
from dlatool.networks.target import DlaTarget

# The simplest come first. What one writes may be rewritten in turn.
PATTERNS = (
    *INPUT_PATTERNS,
    *QUANTISER_PATTERNS,
    *MOVEMENT,
    *HEADS,
    *CONVOLUTIONS,
    *POOLS,
    *RESAMPLING,
    *ARITHMETIC_PATTERNS,
)
_MAX_REWRITES_IN_A_ROW = 5
_SLIGHT_SHARE = 0.01
# Of a node's own multiply-adds. Up to this, fewer layers save more time than less work would.
_WORK_WORTH_SIMPLICITY = 1.2


class _Rewrite(NamedTuple):
    """One way to place a node."""

    pattern: Pattern
    nchw_value: str
    work: int  # in multiply-adds


class Rewriting:
    """It goes on past a node that is stuck, as if that were an input, to find every such node."""

    def __init__(self, graph: Graph, target: DlaTarget, cut: Collection[str] = ()) -> None:
        """No node that follows a tensor in `cut` is placed, unless another of them needs it."""
        self._graph, self._target = graph, target
        self.nodes: list[Node] = []  # the DLA's, with some that nothing turns out to need
        self.nchw_values: dict[str, str] = {}
        self.kept: dict[Node, Node] = {}  # each that is as it was, and its twin in `nodes`
        self.patterns: dict[Node, Pattern] = {}
        self.stuck: set[Node] = set()
        self._beyond_reach: set[str] = set()  # the NCHW values that depend on a stuck node
        # What the DLA refuses in a rewrite that was tried, which says more than the node's own.
        self.setbacks: dict[Node, Finding] = {}
        self._makers: dict[str, Node] = {}
        self.inputs: dict[str, str] = {}  # the DLA's tensor for each input of the model
        self.fronts: dict[str, Front] = {}  # by the DLA's tensor
        for name in graph.inputs:
            self._admit_input(name)
        beyond_cut, leading_to_work = _beyond(graph, cut), _leading_to_work(graph)
        for node in graph.working_nodes:
            if node in beyond_cut or not self._place(node, 0, node in leading_to_work):
                self.stuck.add(node)
                self._beyond_reach.update(filter(None, map(self._admit, node.writes)))

    def is_within_reach(self, name: str) -> bool:
        return name in self.nchw_values and self.nchw_values[name] not in self._beyond_reach

    def obstacles(self) -> list[Node]:
        """The stuck nodes that no later rewrite has made needless."""
        graph, placed = self._graph, {name: node for node in self.nodes for name in node.writes}
        stuck = {
            self.nchw_values.get(name, name): node for node in self.stuck for name in node.writes
        }
        found, seen, waiting = set(), set(), list(graph.outputs)
        while waiting:
            name = waiting.pop()
            if (name := self.nchw_values.get(name, name)) not in seen:
                seen.add(name)
                found |= {stuck[name]} if name in stuck else set()
                if node := stuck.get(name) or placed.get(name):
                    waiting += node.reads
        return sorted(found, key=graph.positions.__getitem__)

    def _admit_input(self, name: str) -> None:
        graph, front = self._graph, find_front(self._graph, name)
        if front and front.format:
            given = fresh_name(graph, name)
            graph.set_shape(given, front.dtype, front.shape)
            self.nchw_values[given] = given
            self._restore_original(name, given, front)
        elif not (given := self._admit(name) or ""):
            return
        self.inputs[name] = given
        if front := front or front_of_quantised(graph, name):
            self.fronts[given] = front

    def _restore_original(self, name: str, given: str, front: Front) -> None:
        """For any node that reads the input itself, and is no part of its front."""
        graph = self._graph
        if graph.dtype(name) != front.dtype:
            return
        context = self._context(Node.of(helper.make_node("Identity", [given], [name], name)))
        restored = in_original_form(context, given, front)
        if all(self._place(node, 1, leads_to_work=False) for node in context.emitted):
            self.nchw_values[name] = self.nchw_values[restored]

    def _context(self, node: Node) -> RewriteContext:
        return RewriteContext(self._graph, node, self._target, self.nchw_values, self.fronts)

    def _admit(self, name: str) -> str | None:
        """A tensor from outside. Rows of features are taken as channels."""
        graph, shape = self._graph, self._graph.shape(name)
        self.nchw_values.pop(name, None)
        taken = as_first_used(graph, name)
        if shape is None or len(shape) not in (2, 3, 4) or not graph.is_float(taken):
            return None
        is_same = len(shape) == 4 and graph.dtype(taken) == graph.dtype(name)
        nchw_value = name if is_same else fresh_name(graph, name)
        graph.set_shape(nchw_value, graph.dtype(taken), as_nchw(shape))
        self.nchw_values |= {name: nchw_value, nchw_value: nchw_value}
        return nchw_value

    def _place(self, node: Node, depth: int, leads_to_work: bool) -> bool:
        graph = self._graph
        computed = graph.computed(node.reads)
        if any(
            graph.shape(name) is None or not graph.elements(name)
            for name in (*computed, node.output)
        ):
            return False
        context, finding = self._context(node), judge(graph, node, self._target)
        can_stay = all(map(context.direct, computed)) and graph.dtype(node.output) != "bool"
        can_stay = can_stay and not (finding and finding.verdict == REFUSED)
        if (
            finding
            and finding.rule.cause == CONSTANT_OPERAND
            and not self._target.is_strongly_typed
        ):
            # It may well end the build, which is worth risking only for the layers after it.
            can_stay = can_stay and leads_to_work
        # No rewrite makes a map smaller, and one might well fill the memory in trying.
        is_too_large = len(context.made) == 4 and max(context.made) > LONGEST_AXIS
        if not is_too_large and depth < _MAX_REWRITES_IN_A_ROW:
            patterns = _patterns_for(node, finding, can_stay, leads_to_work)
            if best := self._cheapest_rewrite(node, patterns, depth, leads_to_work):
                self.patterns[node] = best.pattern
                self.nchw_values[node.output] = best.nchw_value
                return True
        if can_stay:
            self._keep(node)
        elif depth and finding:
            self.setbacks.setdefault(node, finding)
        return can_stay

    def _cheapest_rewrite(
        self, node: Node, patterns: list[Pattern], depth: int, leads_to_work: bool
    ) -> _Rewrite | None:
        """The first that adds little work, or else the one that adds least."""
        allowance = _WORK_WORTH_SIMPLICITY * total_multiply_adds(self._graph, [node])
        found: list[_Rewrite] = []
        for pattern in patterns:
            if found and pattern.is_last_resort:
                continue
            if rewrite := self._rewrite(node, pattern, depth, leads_to_work):
                # One that merges replaces earlier nodes too, so its work is not comparable.
                if rewrite.work <= allowance or pattern.merges:
                    return rewrite
                found.append(rewrite)
        return min(found, key=attrgetter("work"), default=None)

    def _rewrite(
        self, node: Node, pattern: Pattern, depth: int, leads_to_work: bool
    ) -> _Rewrite | None:
        context, first = self._context(node), len(self.nodes)
        if (result := pattern.apply(context)) is None:
            return None
        for emitted in context.emitted:
            if not self._place(emitted, depth + 1, leads_to_work):
                if emitted in self.setbacks:
                    self.setbacks.setdefault(node, self.setbacks[emitted])
                return None
        nchw_value, made = self.nchw_values[result], context.made
        if len(made) == 4 and context.shape(nchw_value) != made:
            return None
        work = total_multiply_adds(self._graph, needed_for([nchw_value], self.nodes[first:]))
        return _Rewrite(pattern, nchw_value, work)

    def _keep(self, node: Node) -> None:
        inputs = [self._kept_apart(self.nchw_values.get(name, name), node) for name in node.inputs]
        is_same = inputs == list(node.inputs)
        self.kept[node] = node if is_same else node.with_names(node.name, inputs, node.outputs)
        self.nodes.append(self.kept[node])
        self.nchw_values |= {name: name for name in node.writes}
        if not self._beyond_reach.isdisjoint(inputs):
            self._beyond_reach.update(node.writes)
        self._makers |= dict.fromkeys(node.writes, node)

    def _kept_apart(self, nchw_value: str, reader: Node) -> str:
        """Rewriting may bring a Reshape beside a Split or a Concat, which the DLA refuses."""
        ops = {reader.op, self._makers[nchw_value].op} if nchw_value in self._makers else set()
        if "Reshape" not in ops or ops.isdisjoint(CUTS_AND_JOINS):
            return nchw_value
        context = self._context(reader)
        copy = context.copy(nchw_value)
        self._keep(*context.emitted)
        return copy


def _patterns_for(
    node: Node, finding: Finding | None, can_stay: bool, leads_to_work: bool
) -> list[Pattern]:
    def is_wanted(pattern: Pattern) -> bool:
        if pattern.is_last_resort:
            return leads_to_work and not can_stay
        return pattern.merges or finding is not None or not can_stay

    return [pattern for pattern in PATTERNS if node.op in pattern.ops and is_wanted(pattern)]


def _beyond(graph: Graph, cut: Collection[str]) -> set[Node]:
    before, later, beyond = set(needed_for(cut, graph.working_nodes)), set(cut), set()
    for node in graph.working_nodes:
        if node not in before and not later.isdisjoint(node.reads):
            beyond.add(node)
            later.update(node.writes)
    return beyond


def _leading_to_work(graph: Graph) -> set[Node]:
    """The nodes that a layer with weights follows, but for a detector's slight decoding."""
    work = {node: multiply_adds(graph, node) or 0 for node in graph.working_nodes}
    least = _SLIGHT_SHARE * sum(work.values())
    # Counted along the heaviest path, since paths that meet again would be counted twice.
    ahead: dict[Node, int] = {}
    for node in reversed(work):
        readers = (each for name in node.writes for each in graph.consumers.get(name, ()))
        ahead[node] = max((work[each] + ahead[each] for each in readers if each in work), default=0)
    return {node for node in work if ahead[node] > least}
