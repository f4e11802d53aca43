"""Finding which channels must share a factor, and which must keep their values."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import GLOBAL_POOLS, POOLS
from dlatool.networks.quantisation.simulation import stored_name
from dlatool.tensors.placement import Array

# The number of the factor that is always 1.
FIXED = 0
# Their constants take up any factors, of their input and of their output.
ABSORBING = ("Conv", "ConvTranspose", "BatchNormalization")
# Scaling a channel of their input scales the same channel of their output.
_PASSING = (
    *POOLS,
    *GLOBAL_POOLS,
    *("Relu", "LeakyRelu", "PRelu", "Abs", "Resize", "Upsample", "Identity"),
)
# They pass a factor on if all their operands have it.
_JOINING = ("Add", "Sub", "Sum", "Max", "Min")
# They need true values. A product with their result has the other operand's factors.
_GATES = ("Sigmoid", "Tanh", "Clip")


class ScaleLayer(NamedTuple):
    """A place where a new layer, with one multiplier for each channel, would free some factors."""

    reader: Node
    position: int  # of the reader's input that the layer goes before
    freed: str  # the tensor that would otherwise not have factors of its own
    tied_to: str | None  # the tensor whose factors it would otherwise have; None for all ones


def possible_scale_layers(graph: Graph) -> list[ScaleLayer]:
    """List the places before the gate of a SiLU, and after that of a squeeze-and-excite."""
    layers = []
    for node in graph.working_nodes:
        if node.op in _GATES and len(graph.consumers[node.inputs[0]]) > 1:
            layers.append(ScaleLayer(node, 0, node.inputs[0], None))
        elif node.op == "Mul" and len(graph.computed(node.inputs)) == 2:
            position = _gate_position(graph, node)
            channels = graph.known_shape(node.output)[1]
            if graph.known_shape(node.inputs[position])[1:] == (channels, 1, 1):
                layers.append(ScaleLayer(node, position, node.output, node.inputs[1 - position]))
    return layers


def number_factors(graph: Graph, scale_layers: Collection[ScaleLayer]) -> dict[str, Array]:
    """Give each channel of each activation the number of its factor. Tied channels share one."""
    return _Ties(graph, scale_layers).numbers()


def _gate_position(graph: Graph, product: Node) -> int:
    """Pick the operand of a Mul that keeps its values: the smaller, or else a gate's result."""

    def preference(position: int) -> tuple[int, bool, int]:
        name = product.inputs[position]
        is_gate = name in graph.producers and graph.producers[name].op in _GATES
        return -graph.elements(name), is_gate, position

    return max((0, 1), key=preference)


class _Ties:
    """Follows channels through a graph, and joins their factors as a union-find does."""

    def __init__(self, graph: Graph, scale_layers: Collection[ScaleLayer]) -> None:
        self._graph = graph
        self._has_scale_layer = {layer.reader for layer in scale_layers}
        self._parents = [FIXED]
        self._factors: dict[str, Array] = {}
        self._add_fixed(graph.inputs)
        for node in graph.working_nodes:
            self._follow(node)
        self._fix(graph.outputs)

    def numbers(self) -> dict[str, Array]:
        roots = np.array([self._root(number) for number in range(len(self._parents))])
        return {name: roots[numbers] for name, numbers in self._factors.items()}

    def _follow(self, node: Node) -> None:
        graph = self._graph
        sources = graph.computed(node.inputs)
        is_all_computed = len(sources) == len(node.inputs)
        reads_only_first = sources == [node.inputs[0]]
        is_on_channels = node.attributes.get("axis", 0) % 4 == 1
        if not all(map(self._is_feature_map, (*sources, *node.writes))):
            self._stop_at(node)
        elif node.op in ABSORBING and reads_only_first:
            self._follow_absorbing(node)
        elif node.op in _PASSING and reads_only_first:
            self._factors[node.output] = self._factors[sources[0]]
        elif node.op == "Split" and reads_only_first:
            self._follow_split(node, is_on_channels)
        elif node.op == "Concat" and is_all_computed and is_on_channels:
            self._factors[node.output] = np.concatenate([self._factors[name] for name in sources])
        elif node.op in _JOINING and is_all_computed:
            self._factors[node.output] = self._join(sources, self._channels(node.output))
        elif node.op == "Mul":
            self._follow_product(node, sources)
        elif node in self._has_scale_layer:
            self._add_fixed(node.writes)
        else:
            self._stop_at(node)

    def _follow_absorbing(self, node: Node) -> None:
        # A tensor between a Conv and its BatchNormalization is never rounded.
        if stored_name(self._graph, node.output) != node.output:
            self._add_fixed([node.output])
        else:
            self._add_free(node.output)

    def _follow_split(self, node: Node, is_on_channels: bool) -> None:
        numbers = self._factors[node.inputs[0]]
        start = 0
        for name in node.writes:
            self._factors[name] = numbers[start : start + self._channels(name)]
            if is_on_channels:
                start += self._channels(name)

    def _follow_product(self, node: Node, sources: list[str]) -> None:
        carrier = sources[0]
        if len(sources) == 2:
            gate = _gate_position(self._graph, node)
            carrier = sources[1 - gate]
            self._fix([sources[gate]])
        if node in self._has_scale_layer:
            self._add_free(node.output)
        else:
            self._factors[node.output] = self._join([carrier], self._channels(node.output))

    def _stop_at(self, node: Node) -> None:
        """Any other node gets the original's values, and gives them."""
        self._fix(self._graph.computed(node.reads))
        self._add_fixed(node.writes)

    def _join(self, names: Sequence[str], channels: int) -> Array:
        """Tie the same channel of several tensors. One that is broadcast ties them all."""
        first, *others = (np.broadcast_to(self._factors[name], channels) for name in names)
        for numbers in others:
            for one, other in zip(first.tolist(), numbers.tolist(), strict=True):
                self._unite(one, other)
        return first

    def _fix(self, names: Iterable[str]) -> None:
        for name in names:
            for number in self._factors[name].tolist():
                self._unite(number, FIXED)

    def _add_fixed(self, names: Iterable[str]) -> None:
        for name in names:
            self._factors[name] = np.full(self._channels(name), FIXED)

    def _add_free(self, name: str) -> None:
        numbers = range(len(self._parents), len(self._parents) + self._channels(name))
        self._parents += numbers
        self._factors[name] = np.array(numbers)

    def _unite(self, one: int, other: int) -> None:
        """The lower number stands for both, so FIXED stays itself."""
        lower, higher = sorted((self._root(one), self._root(other)))
        self._parents[higher] = lower

    def _root(self, number: int) -> int:
        parents = self._parents
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    def _is_feature_map(self, name: str) -> bool:
        return self._graph.is_float(name) and len(self._graph.shape(name) or ()) == 4

    def _channels(self, name: str) -> int:
        return self._graph.known_shape(name)[1] if self._is_feature_map(name) else 1
