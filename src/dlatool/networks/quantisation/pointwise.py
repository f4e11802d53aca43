"""How much of its input's range an activation function needs.

An activation may be several nodes, as SiLU is. It is evaluated numerically, so its form is free.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import clip_bounds
from dlatool.networks.quantisation.simulation import stored_name
from dlatool.tensors.placement import Array

_OPERATORS: dict[str, Callable[..., Array]] = {
    "Relu": lambda values: np.maximum(values, 0),
    "Sigmoid": lambda values: (1 + np.tanh(values / 2)) / 2,
    "Tanh": np.tanh,
    "HardSwish": lambda values: values * np.clip(values / 6 + 0.5, 0, 1),
    "Abs": np.abs,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "PRelu": lambda values, slope: np.where(values < 0, values * slope, values),
}
_POINTWISE = (*_OPERATORS, "LeakyRelu", "Clip", "BatchNormalization")
_MAX_NODES = 12
# The magnitudes of input that are tried, each about 2% beyond the last, and as far as fp16 reaches.
MAGNITUDES = np.geomspace(1e-4, 65504, 1024)
# One step of the input may move the result by this many of its own: a loss of two bits.
MAX_COARSENING = 4


class Activation(NamedTuple):
    """Nodes that compute each element of one tensor from the same element of the `source`."""

    source: str
    nodes: list[Node]


def activations_ending_in(graph: Graph, name: str) -> list[Activation]:
    """List the activations whose result is this tensor, from the shortest to the longest.

    No other node reads an activation's source, or a tensor inside it.
    """
    activations = []
    nodes: list[Node] = []
    sources = {name}
    while len(nodes) < _MAX_NODES and sources <= graph.producers.keys():
        writers = [graph.producers[source] for source in sources]
        node = max(writers, key=graph.positions.__getitem__)
        if not _is_pointwise(graph, node):
            break
        if nodes and not _is_read_only_by(graph, node.output, nodes):
            break
        nodes.insert(0, node)
        sources.discard(node.output)
        sources.update(graph.computed(node.inputs))
        source, *others = sources
        if not others and _is_read_only_by(graph, source, nodes):
            activations.append(Activation(source, list(nodes)))
    return activations


def _is_read_only_by(graph: Graph, name: str, nodes: list[Node]) -> bool:
    return name not in graph.outputs and set(graph.consumers[name]) <= set(nodes)


def _is_pointwise(graph: Graph, node: Node) -> bool:
    if node.op not in _POINTWISE:
        return False
    # TensorRT folds a BatchNormalization into the Conv before it, and never stores its input.
    if stored_name(graph, node.inputs[0]) != node.inputs[0]:
        return False
    # A constant may differ between channels, but not across the map.
    shapes = [graph.known_shape(name) for name in node.inputs if name in graph.constants]
    return all(len(shape) < 2 or shape[-2:] == (1, 1) for shape in shapes)


def scales_before(graph: Graph, activation: Activation, scale: float) -> dict[str, float] | None:
    """Derive scales for an activation's source and inner tensors from the `scale` of its result.

    The source's range is the least whose clipping changes the result by under half a step.
    None if a range so wide would leave the result too few levels, as for a LeakyRelu.
    """
    inputs = np.concatenate([-MAGNITUDES[::-1], MAGNITUDES])
    tensors = {activation.source: inputs[np.newaxis]}
    for node in activation.nodes:
        tensors[node.output] = evaluate(graph, node, tensors)
    result = np.clip(tensors.pop(activation.nodes[-1].output), -127 * scale, 127 * scale)

    middle = len(MAGNITUDES)
    positive_reach = _start_of_plateau(result[:, middle:], scale / 2)
    negative_reach = _start_of_plateau(result[:, middle - 1 :: -1], scale / 2)
    reach = max(positive_reach, negative_reach)
    if reach == len(MAGNITUDES) - 1:
        return None
    slope = (np.abs(np.diff(result)) / np.diff(inputs)).max()
    if not 0 < slope * MAGNITUDES[reach] / 127 <= MAX_COARSENING * scale:
        return None

    in_range = slice(middle - 1 - reach, middle + reach + 1)
    scales = {}
    for name, values in tensors.items():
        peak = float(np.abs(values[:, in_range]).max())
        if not peak:
            return None
        scales[name] = peak / 127
    return scales


def _start_of_plateau(results: Array, tolerance: float) -> int:
    """Find the first index from which every channel stays within `tolerance` of its last value."""
    is_flat = (np.abs(results - results[:, -1:]) <= tolerance).all(axis=0)
    return int(np.flatnonzero(~is_flat).max(initial=-1)) + 1


def scale_after(graph: Graph, node: Node, scales: Mapping[str, float]) -> float | None:
    """Find the scale that clips none of the results of a pointwise node of one computed tensor."""
    sources = set(graph.computed(node.inputs))
    if len(sources) != 1 or not _is_pointwise(graph, node):
        return None
    (source,) = sources
    reach = 127 * scales[source] if source in scales else MAGNITUDES[-1]
    results = evaluate(graph, node, {source: np.array([[-reach, 0, reach]])})
    peak = float(np.abs(results).max())
    saturates = node.op in ("Sigmoid", "Tanh", "Clip") and peak <= 127
    if (source in scales or saturates) and 0 < peak < np.inf:
        return peak / 127
    return None


def evaluate(graph: Graph, node: Node, tensors: Mapping[str, Array]) -> Array:
    """Compute a pointwise node. Each tensor has a row for each channel, or one for them all."""
    if node.op == "Clip":
        return np.clip(tensors[node.inputs[0]], *clip_bounds(graph, node))
    operands = []
    for name in node.inputs:
        if name in tensors:
            operands.append(tensors[name])
        else:
            operands.append(_as_column(graph.constants[name]))
    if node.op == "LeakyRelu":
        return _OPERATORS["PRelu"](operands[0], node.attributes.get("alpha", 0.01))
    if node.op == "BatchNormalization":
        values, gain, bias, mean, variance = operands
        deviation = np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return np.asarray((values - mean) / deviation * gain + bias)
    return _OPERATORS[node.op](*operands)


def _as_column(constant: Array) -> Array:
    column = constant.astype(np.float64).reshape(-1, 1)
    return column[:1] if (column == column[0]).all() else column
