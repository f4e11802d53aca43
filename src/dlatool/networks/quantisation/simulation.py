"""Which tensors and layers of a graph are in int8, and which in fp16."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import WEIGHTED
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Rounding

# From JetPack 6, exactly this scale on a Conv's output asks that the Add after it be fused in int8.
FUSED = 1.0


def activations_of(graph: Graph) -> list[str]:
    """Every float tensor that is given or computed."""
    written = (name for node in graph.working_nodes for name in node.writes)
    return [name for name in (*graph.inputs, *written) if graph.is_float(name)]


def stored_activations(graph: Graph) -> list[str]:
    """Less those inside a layer: TensorRT folds a BatchNormalization into the weights before it."""
    return [name for name in activations_of(graph) if stored_name(graph, name) == name]


def stored_name(graph: Graph, name: str) -> str:
    producer, readers = graph.producers.get(name), graph.consumers.get(name, [])
    is_folded = producer and producer.op in WEIGHTED and name not in graph.outputs
    if is_folded and [each.op for each in readers] == ["BatchNormalization"]:
        return readers[0].output
    return name


def can_fuse(graph: Graph, name: str) -> bool:
    producer = graph.producers.get(name)
    if producer and producer.op == "BatchNormalization":
        producer = graph.producers.get(producer.inputs[0])
    readers = [each.op for each in graph.consumers.get(name, ())]
    return (
        producer is not None
        and producer.op == "Conv"
        and readers == ["Add"]
        and name not in graph.outputs
    )


def fake_quantise(values: Array, scale: float | Array) -> Array:
    steps = np.clip(np.rint(values / np.asarray(scale, np.float32)), -128, 127)
    return np.asarray(steps * np.asarray(scale, np.float32), values.dtype)


def weight_axis(node: Node, weights: Array) -> int:
    """That of its output channels."""
    if node.op == "Conv" or (node.op == "Gemm" and node.attributes.get("transB")):
        return 0
    return 1 if node.op == "ConvTranspose" else weights.ndim - 1


def weight_scales(node: Node, weights: Array) -> Array:
    """As TensorRT chooses them, in a shape that broadcasts."""
    others = tuple(axis for axis in range(weights.ndim) if axis != weight_axis(node, weights))
    largest = np.abs(weights).max(axis=others, keepdims=True).astype(np.float32)
    return np.where(largest > 1e-30, largest / 127, np.float32(1))


class Simulation:
    """A node is in int8, with its weights rounded, if all that it reads and writes has a scale.

    Any other is in fp16.
    """

    def __init__(
        self, graph: Graph, scales: Mapping[str, float], pinned: Collection[Node] = ()
    ) -> None:
        self._fused = {name for name in scales if scales[name] == FUSED and can_fuse(graph, name)}
        stored = [name for name in stored_activations(graph) if name not in self._fused]
        self.graph, self._pinned = graph, pinned
        self.scales = {name: scales[name] for name in stored if name in scales}
        self.unscaled = [name for name in stored if name not in scales and self._is_missed(name)]

    def _is_missed(self, name: str) -> bool:
        """A tensor between layers that are meant for fp16 needs no scale."""
        beside = (self.graph.producers.get(name), *self.graph.consumers.get(name, ()))
        return any(node and node not in self._pinned for node in beside)

    def is_int8(self, node: Node) -> bool:
        graph = self.graph
        names = [
            name for name in (*graph.computed(node.reads), *node.writes) if graph.is_float(name)
        ]
        return node not in self._pinned and all(
            name in self.scales or name in self._fused
            for name in map(partial(stored_name, graph), names)
        )

    @property
    def precision(self) -> str:
        return "int8" if self.scales or self.graph.is_quantised else "fp16"

    def rounding_of(self, name: str) -> Rounding | None:
        """How the DLA would store one of the graph's inputs."""
        if not self.graph.is_float(name):
            return None
        scale = self.scales.get(name) or _scale_of_own_quantiser(self.graph, name)
        return Rounding("int8", scale) if scale else Rounding("float16")


def _scale_of_own_quantiser(graph: Graph, name: str) -> float | None:
    readers = graph.consumers.get(name, [])
    if len(readers) != 1 or readers[0].op not in QUANTISERS:
        return None
    scale, zero = (graph.constants.get(readers[0].input(at)) for at in (1, 2))
    is_symmetric = graph.dtype(readers[0].output) == "int8" and not np.any(zero)
    return float(scale.item()) if is_symmetric and scale is not None and scale.size == 1 else None
