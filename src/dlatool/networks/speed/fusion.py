"""Finds which nodes of the DLA's part share one pass over the data, and which need none."""

from collections import Counter
from enum import IntEnum

from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import RESHAPES, WEIGHTED, does_nothing, slices_of

_SCALES = ("Add", "Sub", "Mul", "Div")
_RESIDUALS = ("Add", "Sum")
_RECTIFIERS = ("Relu", "Clip", "LeakyRelu", "PRelu")
_LOOKUPS = ("Sigmoid", "Tanh")
# The layers beside these read or write a part of the same memory.
_VIEWS = (*RESHAPES, "Concat", "Split", "Cast")


class _Step(IntEnum):
    """The steps that one pass can take, in the order of the DLA's pipeline."""

    WEIGHTS = 0
    SCALE = 1
    RESIDUAL = 2
    ACTIVATION = 3
    OTHER = 4


class Fusion:
    """The nodes that the DLA runs, and the node whose pass each can join.

    Q/DQ nodes are left out, since they only state a precision. A node's `sources` look past them.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self.sources: dict[Node, list[str]] = {}
        self._unrounded: dict[str, str] = {}
        for node in graph.working_nodes:
            if _only_rounds(graph, node):
                self._unrounded[node.output] = self.source_of(node.inputs[0])
            else:
                self.nodes.append(node)
                self.sources[node] = list(map(self.source_of, graph.computed(node.inputs)))

        self._uses = Counter(map(self.source_of, graph.outputs))
        for sources in self.sources.values():
            self._uses.update(sources)
        # Two nodes share a pass only if they also have the same precision.
        self.parents: dict[Node, Node] = {}
        for node in self.nodes:
            self._find_parent(node)

    def source_of(self, tensor: str) -> str:
        """Name the tensor that this one is a rounded copy of, or else itself."""
        return self._unrounded.get(tensor, tensor)

    def is_view(self, node: Node) -> bool:
        """Whether the node moves no data, and so takes no time."""
        if node.op == "Slice":
            return all(kept.step == 1 for kept in slices_of(self.graph, node).values())
        return node.op in _VIEWS

    def unquantised_nodes(self) -> list[Node]:
        """List the nodes that a strongly typed model leaves in fp16."""
        in_int8: set[Node] = set()
        for node in self.nodes:
            if self._reads_int8(node, in_int8):
                in_int8.add(node)
        return [node for node in self.nodes if node not in in_int8]

    def _reads_int8(self, node: Node, in_int8: set[Node]) -> bool:
        """Whether each input comes through a Q/DQ pair, or from an int8 pass that the node ends."""
        for name in self.graph.computed(node.inputs):
            producer = self.graph.producers.get(name)
            if producer is None:
                return False
            is_same_pass = producer is self.parents.get(node) or self.is_view(node)
            if producer.op != "DequantizeLinear" and not (is_same_pass and producer in in_int8):
                return False
        return True

    def _find_parent(self, node: Node) -> None:
        graph = self.graph
        for name in self.sources[node]:
            producer = graph.producers.get(name)
            if producer is None or self._uses[name] > 1:
                continue
            if graph.shape(name) == graph.shape(node.output) and self._can_follow(producer, node):
                self.parents[node] = producer
                return

    def _can_follow(self, first: Node, second: Node) -> bool:
        if first.op in _LOOKUPS:
            # The Sigmoid and the Mul of a SiLU.
            return second.op == "Mul" and first not in self.parents
        step = self._step_of(second)
        if step == _Step.OTHER:
            return False
        if step == _Step.RESIDUAL or second.op in _LOOKUPS:
            return self._step_of(first) < step and self._head_of(first).op in WEIGHTED
        return self._step_of(first) < step or self._step_of(first) == step == _Step.SCALE

    def _head_of(self, node: Node) -> Node:
        while node in self.parents:
            node = self.parents[node]
        return node

    def _step_of(self, node: Node) -> _Step:
        operands = len(self.sources[node])
        if node.op in WEIGHTED:
            return _Step.WEIGHTS
        if node.op == "BatchNormalization" or (node.op in _SCALES and operands == 1):
            return _Step.SCALE
        if node.op in _RESIDUALS and operands == 2:
            return _Step.RESIDUAL
        if node.op in (*_RECTIFIERS, *_LOOKUPS):
            return _Step.ACTIVATION
        return _Step.OTHER


def _only_rounds(graph: Graph, node: Node) -> bool:
    """Whether the node is part of a Q/DQ pair, inside which PyTorch may put a Cast or a Clip."""
    clips_integers = node.op == "Clip" and not graph.is_float(node.output)
    return node.op in QUANTISERS or clips_integers or does_nothing(graph, node)
