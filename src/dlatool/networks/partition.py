"""Divides a model between the DLA and a tail on the host, for inspecting and for building."""

from collections.abc import Collection
from dataclasses import dataclass

from dlatool.networks.graph import (
    QUANTISERS,
    Graph,
    Node,
    needed_for,
    tensors_read,
    tensors_written,
)
from dlatool.networks.operators import RESHAPES, does_nothing, multiply_adds, total_multiply_adds
from dlatool.networks.rewrites.context import Pattern
from dlatool.networks.rewrites.merging import merge_layers
from dlatool.networks.rewrites.quantisers import untranslatable
from dlatool.networks.rewrites.rewriting import SLIGHT_SHARE, Rewriting
from dlatool.networks.rules.memory import Shortage, shortages
from dlatool.networks.rules.rule import REFUSED
from dlatool.networks.target import DlaTarget
from dlatool.tensors.input_formats import InputFormat
from dlatool.tensors.ports import without_unit_axes

_MIN_DLA_SHARE = 0.5
# Before a tail, these would only cost the DLA time and leave its outputs mostly padding.
_BETTER_IN_THE_TAIL = (*RESHAPES, "Transpose", "Slice", "Split", "Identity")


@dataclass(frozen=True, slots=True)
class Partition:
    """A model's nodes, divided into the DLA's rewritten part and the tail."""

    graph: Graph
    target: DlaTarget
    rewriting: Rewriting
    exports: list[str]  # the DLA's outputs, by the original's names
    placed: list[Node]  # the DLA's nodes, rewritten
    on_dla: list[Node]  # the same, after merging
    tail: list[Node]  # nodes of the original
    multiply_adds: int | None  # of the original; None if they cannot be counted
    dla_share: float | None  # of those multiply-adds
    shortages: list[Shortage]
    untranslatable: dict[Node, str]  # Q/DQ nodes, with the reason

    @property
    def cut(self) -> list[str]:
        """The DLA's outputs that the tail reads."""
        read = set(tensors_read(self.tail))
        return [name for name in self.exports if name in read]

    @property
    def input_formats(self) -> dict[str, InputFormat]:
        """The format of each input that the DLA's part reads in another form than the model."""
        read = set(tensors_read(self.on_dla))
        formats = {}
        for name, dla_input in self.rewriting.inputs.items():
            front = self.rewriting.fronts.get(dla_input)
            if dla_input in read and front and front.format:
                formats[name] = front.format
        return formats

    @property
    def built_multiply_adds(self) -> int | None:
        """The multiply-adds of the rewritten model, with its tail."""
        if self.multiply_adds is None:
            return None
        return total_multiply_adds(self.graph, [*self.on_dla, *self.tail])

    @property
    def is_hopeless(self) -> bool:
        """Whether no loadable can be built, or none that would do enough of the work."""
        is_too_large = any(shortage.verdict == REFUSED for shortage in self.shortages)
        if is_too_large or self.untranslatable or not self.on_dla:
            return True
        if self.dla_share is None:
            return self._share_of_layers() < _MIN_DLA_SHARE
        return self.dla_share < _MIN_DLA_SHARE

    @property
    def fits(self) -> str:
        """The verdict on the whole model: "as_is", "rewritten", "cut" or "no"."""
        if self.is_hopeless:
            return "no"
        if self.tail:
            return "cut"
        if any(self.remedies().values()):
            return "rewritten"
        return "as_is"

    def rules_out_the_dla(self, obstacles: Collection[Node]) -> bool:
        """Whether these nodes would leave the DLA too little work even if all others were fixed."""
        if not self.multiply_adds:
            return False
        tail = []
        written: set[str] = set()
        for node in needed_for(self.graph.outputs, self.graph.working_nodes):
            if node in obstacles or not written.isdisjoint(node.reads):
                tail.append(node)
                written.update(node.writes)
        return 1 - total_multiply_adds(self.graph, tail) / self.multiply_adds < _MIN_DLA_SHARE

    def _share_of_layers(self) -> float:
        """Find the DLA's share of the layers that multiply, for when work cannot be counted."""
        graph = self.graph
        tail = set(self.tail)
        needed = needed_for(graph.outputs, graph.working_nodes)
        layers = [node for node in needed if multiply_adds(graph, node) != 0]
        return sum(node not in tail for node in layers) / len(layers)

    def patterns(self) -> dict[Node, Pattern]:
        """Map each rewritten node to its pattern.

        A node that a later node's rewrite has absorbed gets the pattern of that rewrite.
        """
        rewriting = self.rewriting
        written = tensors_written(self.placed)
        patterns: dict[Node, Pattern] = {}
        for node in reversed(self.graph.working_nodes):
            later = map(patterns.get, self.graph.readers_of(node))
            merging = [pattern for pattern in later if pattern and pattern.merges]
            if merging and written.isdisjoint(map(rewriting.nchw_values.get, node.writes)):
                patterns[node] = merging[0]
            elif node in rewriting.patterns:
                patterns[node] = rewriting.patterns[node]
        return patterns

    def remedies(self) -> dict[Node, str | None]:
        """Say what `build` does with each node: "fold", "rewrite", "cut" or nothing."""
        graph = self.graph
        if self.is_hopeless:
            # No tail will be made, so show every obstacle and not only the first.
            off_the_dla = dict.fromkeys(self.rewriting.obstacles())
            dla_nodes = set(self.rewriting.nodes)
        else:
            off_the_dla = dict.fromkeys(self.tail, "cut")
            dla_nodes = set(self.placed)
        needed = set(needed_for(graph.outputs, graph.working_nodes))

        def remedy(node: Node) -> str | None:
            if node in self.untranslatable:
                return None
            if node.op in QUANTISERS and graph.is_folded(node):
                return None if self.target.is_strongly_typed else "rewrite"
            if node not in needed or does_nothing(graph, node):
                return "fold"
            if node in off_the_dla:
                return off_the_dla[node]
            if self.rewriting.kept.get(node) in dla_nodes:
                return None
            return "rewrite"

        return {node: remedy(node) for node in graph.nodes}

    def harmless_obstacles(self) -> set[Node]:
        """Find the obstacles that could stay in a tail once the others are out of the way.

        They have hardly any work in them or after them, so changing them would not help.
        """
        if not self.multiply_adds:
            return set()
        slight_work = SLIGHT_SHARE * self.multiply_adds
        obstacles = self.rewriting.obstacles()
        harmless = set()
        for node in obstacles:
            is_slight = total_multiply_adds(self.graph, [node]) <= slight_work
            if is_slight and node not in self.rewriting.before_work:
                harmless.add(node)
        # If none stands out, then it is all of them together that keep the model off the DLA.
        if len(harmless) == len(obstacles):
            return set()
        return harmless


def partition(graph: Graph, target: DlaTarget, cut: Collection[str] = ()) -> Partition:
    """Give the DLA all that it can take, but nothing after the tensors in `cut`."""
    rewriting = Rewriting(graph, target, cut)
    exports, tail = _find_tail(graph, rewriting, cut)
    results = [rewriting.nchw_values[name] for name in exports]
    placed = needed_for(results, rewriting.nodes)
    on_dla = merge_layers(graph, placed, results, target)
    work = _count_work(graph)
    if work is None:
        share = None
    elif work == 0:
        share = float(bool(on_dla))
    else:
        share = 1 - total_multiply_adds(graph, tail) / work
    return Partition(
        graph=graph,
        target=target,
        rewriting=rewriting,
        exports=exports,
        placed=placed,
        on_dla=on_dla,
        tail=tail,
        multiply_adds=work,
        dla_share=share,
        shortages=shortages(graph, on_dla),
        untranslatable=untranslatable(graph, target),
    )


def _count_work(graph: Graph) -> int | None:
    """Count the multiply-adds that the outputs need. None if any cannot be counted."""
    total = 0
    for node in needed_for(graph.outputs, graph.working_nodes):
        count = multiply_adds(graph, node)
        if count is None:
            return None
        total += count
    return total


def _find_tail(
    graph: Graph, rewriting: Rewriting, cut: Collection[str]
) -> tuple[list[str], list[Node]]:
    """Walk back from the outputs to tensors that the DLA can give.

    Returns those tensors, and the nodes that were passed on the way, which are the tail.
    """
    wanted = set(graph.outputs)
    exports: list[str] = []
    tail = []
    for node in reversed(graph.working_nodes):
        names = [name for name in node.writes if name in wanted]
        if not names:
            continue
        is_asked_for = all(name in graph.outputs or name in cut for name in names)
        suits_the_dla = is_asked_for or node.op not in _BETTER_IN_THE_TAIL
        if suits_the_dla and all(_can_export(graph, rewriting, name) for name in names):
            exports += reversed(names)
        else:
            tail.append(node)
            wanted.update(node.reads)
    return exports[::-1], tail[::-1]


def _can_export(graph: Graph, rewriting: Rewriting, name: str) -> bool:
    """Whether the DLA computes the tensor, as floats, and in its shape but for axes of 1."""
    if not rewriting.is_within_reach(name):
        return False
    nchw_value = rewriting.nchw_values[name]
    if nchw_value in rewriting.inputs.values():
        return False
    shape = without_unit_axes(graph.known_shape(name))
    return shape == without_unit_axes(graph.known_shape(nchw_value)) and graph.is_float(name)
