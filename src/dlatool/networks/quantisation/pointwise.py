"""How much of its input's range an activation needs, in whichever nodes it is spelt."""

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
# The sizes of input that are tried, each about 2% beyond the last, and as far as fp16 reaches.
_SIZES = np.geomspace(1e-4, 65504, 1024)
# One step of the input may move the result by this many of its own: a loss of two bits.
MAX_COARSENING = 4


class Activation(NamedTuple):
    """Nodes that make each element of one tensor from the same element of another."""

    source: str
    nodes: list[Node]


def activations_ending_in(graph: Graph, name: str) -> list[Activation]:
    """From the shortest to the longest. No other node reads a source, or a tensor inside."""
    found = []
    nodes: list[Node] = []
    waiting = {name}
    while len(nodes) < _MAX_NODES and waiting <= graph.producers.keys():
        node = max((graph.producers[read] for read in waiting), key=graph.positions.__getitem__)
        if not _is_pointwise(graph, node) or (nodes and not _is_private(graph, node.output, nodes)):
            break
        nodes.insert(0, node)
        waiting = waiting - {node.output} | set(graph.computed(node.inputs))
        source, *others = waiting
        if not others and _is_private(graph, source, nodes):
            found.append(Activation(source, list(nodes)))
    return found


def _is_private(graph: Graph, name: str, nodes: list[Node]) -> bool:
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
    """For the source and each tensor inside, given the scale of the result.

    The source's range is the least whose clipping changes the result by under half a step.
    None if a range so wide would leave the result too few levels, as for a LeakyRelu.
    """
    inputs = np.concatenate([-_SIZES[::-1], _SIZES])
    tensors = {activation.source: inputs[np.newaxis]}
    for node in activation.nodes:
        tensors[node.output] = evaluate(graph, node, tensors)
    result = np.clip(tensors.pop(activation.nodes[-1].output), -127 * scale, 127 * scale)
    count = len(_SIZES)
    sides = result[:, count:], result[:, count - 1 :: -1]
    reach = max(_first_settled(side, scale / 2) for side in sides)
    if reach == count - 1:
        return None
    slope = (np.abs(np.diff(result)) / np.diff(inputs)).max()
    if not 0 < slope * _SIZES[reach] / 127 <= MAX_COARSENING * scale:
        return None
    within = slice(count - 1 - reach, count + reach + 1)
    peaks = {name: float(np.abs(values[:, within]).max()) for name, values in tensors.items()}
    return {name: peak / 127 for name, peak in peaks.items()} if all(peaks.values()) else None


def _first_settled(results: Array, tolerance: float) -> int:
    """The first place from which every channel stays that close to its last value."""
    is_off = ~(np.abs(results - results[:, -1:]) <= tolerance).all(axis=0)
    return int(np.flatnonzero(is_off).max(initial=-1)) + 1


def scale_after(graph: Graph, node: Node, scales: Mapping[str, float]) -> float | None:
    """For a pointwise node of one computed tensor, the scale that clips none of its results."""
    sources = set(graph.computed(node.inputs))
    if len(sources) != 1 or not _is_pointwise(graph, node):
        return None
    (source,) = sources
    reach = 127 * scales[source] if source in scales else _SIZES[-1]
    results = evaluate(graph, node, {source: np.array([[-reach, 0, reach]])})
    peak = float(np.abs(results).max())
    is_bounded = source in scales or (node.op in ("Sigmoid", "Tanh", "Clip") and peak <= 127)
    return peak / 127 if is_bounded and 0 < peak < np.inf else None


def evaluate(graph: Graph, node: Node, tensors: Mapping[str, Array]) -> Array:
    """Each tensor has a row for each channel, or one for them all."""
    if node.op == "Clip":
        return np.clip(tensors[node.inputs[0]], *clip_bounds(graph, node))
    operands = [
        tensors[name] if name in tensors else _as_column(graph.constants[name])
        for name in node.inputs
    ]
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
