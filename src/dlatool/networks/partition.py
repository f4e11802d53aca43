"""How a model divides between the DLA and a tail on the host. Inspecting and building share it."""

from collections.abc import Collection
from dataclasses import dataclass

from dlatool.networks.graph import QUANTISERS, Graph, Node, needed_for
from dlatool.networks.operators import RESHAPES, does_nothing, multiply_adds, total_multiply_adds
from dlatool.networks.rewrites.context import Pattern
from dlatool.networks.rewrites.merging import merge_layers
from dlatool.networks.rewrites.quantisers import untranslatable
from dlatool.networks.rewrites.rewriting import Rewriting
from dlatool.networks.rules.memory import Shortage, shortages
from dlatool.networks.rules.rule import REFUSED
from dlatool.networks.target import DlaTarget
from dlatool.tensors.input_formats import InputFormat
from dlatool.tensors.ports import without_unit_axes

_MIN_SHARE = 0.5
# Before a tail, these would only cost the DLA time and leave its outputs mostly padding.
_BETTER_IN_THE_TAIL = (*RESHAPES, "Transpose", "Slice", "Split", "Identity")


@dataclass(frozen=True, slots=True)
class Partition:
    graph: Graph
    target: DlaTarget
    rewriting: Rewriting
    exports: list[str]  # what the DLA gives, by the original's names
    placed: list[Node]  # rewritten
    on_dla: list[Node]  # and then merged
    tail: list[Node]  # of the original
    multiply_adds: int | None
    dla_share: float | None
    shortages: list[Shortage]
    untranslatable: dict[Node, str]  # Q/DQ nodes, with the reason

    @property
    def cut(self) -> list[str]:
        read = {name for node in self.tail for name in node.reads}
        return [name for name in self.exports if name in read]

    @property
    def input_formats(self) -> dict[str, InputFormat]:
        """For those inputs that the DLA's part reads, and not as they are."""
        read = {name for node in self.on_dla for name in node.reads}
        formats = {}
        for name, given in self.rewriting.inputs.items():
            front = self.rewriting.fronts.get(given)
            if given in read and front and front.format:
                formats[name] = front.format
        return formats

    @property
    def built_multiply_adds(self) -> int | None:
        """Of the rewritten model, with its tail."""
        if self.multiply_adds is None:
            return None
        return total_multiply_adds(self.graph, [*self.on_dla, *self.tail])

    @property
    def is_hopeless(self) -> bool:
        is_too_large = any(each.verdict == REFUSED for each in self.shortages)
        share = self._share_of_layers() if self.dla_share is None else self.dla_share
        is_useless = not self.on_dla or share < _MIN_SHARE
        return is_too_large or is_useless or bool(self.untranslatable)

    @property
    def fits(self) -> str:
        if self.is_hopeless or self.tail:
            return "no" if self.is_hopeless else "cut"
        return "rewritten" if any(self.remedies().values()) else "as_is"

    def _share_of_layers(self) -> float:
        """Of those that multiply. It stands in where their work cannot be counted."""
        graph, tail = self.graph, set(self.tail)
        needed = needed_for(graph.outputs, graph.working_nodes)
        layers = [node for node in needed if multiply_adds(graph, node) != 0]
        return sum(node not in tail for node in layers) / len(layers)

    def patterns(self) -> dict[Node, Pattern]:
        """What each rewritten node became. One that a later rewrite passes by is part of that."""
        graph, rewriting = self.graph, self.rewriting
        made = {name for node in self.placed for name in node.writes}
        patterns: dict[Node, Pattern] = {}
        for node in reversed(graph.working_nodes):
            readers = [reader for name in node.writes for reader in graph.consumers.get(name, ())]
            merging = [patterns[it] for it in readers if it in patterns and patterns[it].merges]
            if merging and made.isdisjoint(map(rewriting.nchw_values.get, node.writes)):
                patterns[node] = merging[0]
            elif node in rewriting.patterns:
                patterns[node] = rewriting.patterns[node]
        return patterns

    def remedies(self) -> dict[Node, str | None]:
        graph, rewriting = self.graph, self.rewriting
        is_hopeless = self.is_hopeless
        left = set(rewriting.obstacles() if is_hopeless else self.tail)
        used = set(rewriting.nodes if is_hopeless else self.placed)
        needed = set(needed_for(graph.outputs, graph.working_nodes))

        def remedy(node: Node) -> str | None:
            if node in self.untranslatable:
                return None
            if node.op in QUANTISERS and graph.is_folded(node):
                return None if self.target.is_strongly_typed else "rewrite"
            if node not in needed or does_nothing(graph, node):
                return "fold"
            if node in left:
                return None if is_hopeless else "cut"
            return None if rewriting.kept.get(node) in used else "rewrite"

        return {node: remedy(node) for node in graph.nodes}


def partition(graph: Graph, target: DlaTarget, cut: Collection[str] = ()) -> Partition:
    """The DLA takes all that it can, but nothing after the tensors in `cut`."""
    rewriting = Rewriting(graph, target, cut)
    exports, tail = _walk_back(graph, rewriting, cut)
    results = [rewriting.nchw_values[name] for name in exports]
    placed = needed_for(results, rewriting.nodes)
    on_dla = merge_layers(graph, placed, results, target)
    work = {
        node: multiply_adds(graph, node) for node in needed_for(graph.outputs, graph.working_nodes)
    }
    total = share = None
    if None not in work.values():
        total, in_tail = sum(filter(None, work.values())), sum(work[node] or 0 for node in tail)
        share = 1 - in_tail / total if total else float(bool(on_dla))
    return Partition(
        graph,
        target,
        rewriting,
        exports,
        placed,
        on_dla,
        tail,
        total,
        share,
        shortages(graph, on_dla),
        untranslatable(graph, target),
    )


def _walk_back(
    graph: Graph, rewriting: Rewriting, cut: Collection[str]
) -> tuple[list[str], list[Node]]:
    """From the outputs, as far as tensors that the DLA can give. What is passed is the tail."""
    given = set(rewriting.inputs.values())

    def can_export(name: str) -> bool:
        if (
            not rewriting.is_within_reach(name)
            or (nchw_value := rewriting.nchw_values[name]) in given
        ):
            return False
        shapes = {without_unit_axes(graph.known_shape(each)) for each in (name, nchw_value)}
        return len(shapes) == 1 and graph.is_float(name)

    wanted, tail = set(graph.outputs), []
    exports: list[str] = []
    for node in reversed(graph.working_nodes):
        names = [name for name in node.writes if name in wanted]
        is_asked_for = all(name in graph.outputs or name in cut for name in names)
        if all(map(can_export, names)) and (is_asked_for or node.op not in _BETTER_IN_THE_TAIL):
            exports += reversed(names)
        else:
            tail += [node] if names else []
            wanted.update(node.reads if names else ())
    return exports[::-1], tail[::-1]
