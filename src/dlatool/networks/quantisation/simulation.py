"""Which tensors and layers of a graph are in int8, and which in fp16."""

from collections.abc import Collection, Mapping

import numpy as np

from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import WEIGHTED
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Rounding

# The real value of one int8 step, by the tensor's name.
Scales = Mapping[str, float]

# From JetPack 6, exactly this scale on a Conv's output asks that the Add after it be fused in int8.
FUSED = 1.0


class Simulation:
    """The precision in which the DLA would run each node of a graph, given some scales.

    A node is in int8, with its weights rounded, if all that it reads and writes has a scale.
    Any other node is in fp16, as are the `pinned` nodes. A `RoundingSession` runs a simulation.
    """

    def __init__(self, graph: Graph, scales: Scales, pinned: Collection[Node] = ()) -> None:
        self.graph = graph
        self._pinned = pinned
        self._fused = fused_tensors(graph, scales)
        self.scales: dict[str, float] = {}
        self.unscaled: list[str] = []  # tensors that need a scale, and have none
        for name in stored_activations(graph):
            if name in self._fused:
                continue
            if name in scales:
                self.scales[name] = scales[name]
            elif self._needs_scale(name):
                self.unscaled.append(name)

    @property
    def precision(self) -> str:
        return "int8" if self.scales or self.graph.is_quantised else "fp16"

    def is_int8(self, node: Node) -> bool:
        if node in self._pinned:
            return False
        graph = self.graph
        tensors = (*graph.computed(node.reads), *node.writes)
        stored = {stored_name(graph, name) for name in tensors if graph.is_float(name)}
        return all(name in self.scales or name in self._fused for name in stored)

    def rounding_of(self, name: str) -> Rounding | None:
        """Say how the DLA would store one of the graph's inputs. None if it is not a float."""
        if not self.graph.is_float(name):
            return None
        scale = self.scales.get(name) or _scale_of_quantiser_after(self.graph, name)
        return Rounding("int8", scale) if scale else Rounding("float16")

    def _needs_scale(self, name: str) -> bool:
        """A tensor between layers that are meant for fp16 needs no scale."""
        return any(node not in self._pinned for node in nodes_beside(self.graph, name))


def always_in_fp16(graph: Graph) -> list[Node]:
    """List the nodes that no DLA can run in int8."""
    return [node for node in graph.working_nodes if node.op == "Softmax"]


def nodes_beside(graph: Graph, name: str) -> list[Node]:
    """List the node that writes a tensor, and the nodes that read it."""
    readers = graph.consumers.get(name, [])
    if name in graph.producers:
        return [graph.producers[name], *readers]
    return list(readers)


def activations_of(graph: Graph) -> list[str]:
    """List every float tensor that is an input or is computed."""
    names = list(graph.inputs)
    for node in graph.working_nodes:
        names += node.writes
    return [name for name in names if graph.is_float(name)]


def stored_activations(graph: Graph) -> list[str]:
    """List the activations that the DLA writes to memory, and so rounds."""
    return [name for name in activations_of(graph) if stored_name(graph, name) == name]


def stored_name(graph: Graph, name: str) -> str:
    """Name the tensor that the DLA stores for this one, which is usually the same.

    TensorRT folds a BatchNormalization into the weights before it, and stores only its output.
    """
    producer = graph.producers.get(name)
    if producer is None or producer.op not in WEIGHTED or name in graph.outputs:
        return name
    readers = graph.consumers.get(name, [])
    if len(readers) == 1 and readers[0].op == "BatchNormalization":
        return readers[0].output
    return name


def can_fuse(graph: Graph, name: str) -> bool:
    """Say whether a tensor runs from a Conv to an Add alone, so that the two can be one layer."""
    producer = graph.producers.get(name)
    if producer and producer.op == "BatchNormalization":
        producer = graph.producers.get(producer.inputs[0])
    if producer is None or producer.op != "Conv" or name in graph.outputs:
        return False
    readers = graph.consumers.get(name, [])
    return len(readers) == 1 and readers[0].op == "Add"


def fused_tensors(graph: Graph, scales: Scales) -> set[str]:
    """Find the tensors whose scale is a request to fuse, and no real scale."""
    return {name for name, scale in scales.items() if scale == FUSED and can_fuse(graph, name)}


def fake_quantise(values: Array, scale: float | Array) -> Array:
    """Round to int8 steps of `scale`, and return the real values that those steps stand for."""
    step = np.asarray(scale, np.float32)
    steps = np.clip(np.rint(values / step), -128, 127)
    return np.asarray(steps * step, values.dtype)


def weight_axis(node: Node, weights: Array) -> int:
    """Find the axis of a layer's weights that runs over its output channels."""
    if node.op == "Conv" or (node.op == "Gemm" and node.attributes.get("transB")):
        return 0
    if node.op == "ConvTranspose":
        return 1
    return weights.ndim - 1


def weight_scales(node: Node, weights: Array) -> Array:
    """Choose a scale for each output channel as TensorRT does, in a shape that broadcasts."""
    channel_axis = weight_axis(node, weights)
    other_axes = tuple(axis for axis in range(weights.ndim) if axis != channel_axis)
    largest = np.abs(weights).max(axis=other_axes, keepdims=True).astype(np.float32)
    return np.where(largest > 1e-30, largest / 127, np.float32(1))


def _scale_of_quantiser_after(graph: Graph, name: str) -> float | None:
    """Find the scale of a tensor's only reader, if that is a symmetric Q node with one scale."""
    readers = graph.consumers.get(name, [])
    if len(readers) != 1 or readers[0].op not in QUANTISERS:
        return None
    quantiser = readers[0]
    scale = graph.constants.get(quantiser.input(1))
    zero_point = graph.constants.get(quantiser.input(2))
    is_symmetric = graph.dtype(quantiser.output) == "int8" and not np.any(zero_point)
    if not is_symmetric or scale is None or scale.size != 1:
        return None
    return float(scale.item())
