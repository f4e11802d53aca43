"""Finding the values of a tensor that the activation after it can tell apart.

A Relu gives 0 for every negative value, so its input needs no range for them. The same holds
wherever an activation is flat, as HardSwish is below -3.
"""

from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.quantisation import pointwise
from dlatool.networks.quantisation.simulation import activations_of
from dlatool.tensors.placement import Array

# Beyond these inputs, each function is within an eighth of an int8 step of its limit.
_FLAT_BEYOND = {"Sigmoid": 7.0, "Tanh": 3.8}


class Interval(NamedTuple):
    """The least and the greatest value that matter: one for each channel, or one for them all."""

    low: Array
    high: Array

    def clamp(self, values: Array) -> Array:
        """Clamp a tensor, whose channels are its second axis."""
        shape = (-1,) + (1,) * (values.ndim - 2)
        return np.clip(values, self.low.reshape(shape), self.high.reshape(shape))


def distinct_intervals(graph: Graph) -> dict[str, Interval]:
    """Find the interval of each tensor that only an activation with a flat end reads."""
    longest: dict[str, pointwise.Activation] = {}
    for name in activations_of(graph):
        for activation in pointwise.activations_ending_in(graph, name):
            if all(_has_constants_by_channel(graph, node) for node in activation.nodes):
                longest.setdefault(activation.source, activation)
    intervals = {}
    for source, activation in longest.items():
        interval = _interval_of(graph, activation)
        if np.isfinite(interval).any():
            intervals[source] = interval
    return intervals


def _has_constants_by_channel(graph: Graph, node: Node) -> bool:
    if node.op == "BatchNormalization":
        return True
    has_four_axes = len(graph.shape(node.output) or ()) == 4
    for name in node.inputs:
        if name in graph.constants and graph.elements(name) > 1:
            shape = graph.known_shape(name)
            if not has_four_axes or shape[-3:] != (graph.elements(name), 1, 1):
                return False
    return True


def _interval_of(graph: Graph, activation: pointwise.Activation) -> Interval:
    magnitudes = pointwise.MAGNITUDES
    high = _start_of_plateau(_evaluate(graph, activation, magnitudes))
    low = -_start_of_plateau(_evaluate(graph, activation, -magnitudes))
    return Interval(low.astype(np.float32), high.astype(np.float32))


def _evaluate(graph: Graph, activation: pointwise.Activation, inputs: Array) -> Array:
    tensors = {activation.source: inputs[np.newaxis]}
    for node in activation.nodes:
        if node.op in _FLAT_BEYOND:
            values = tensors[node.inputs[0]]
            saturated = np.where(np.abs(values) > _FLAT_BEYOND[node.op], 1e6 * values, values)
            tensors[node.output] = pointwise.evaluate(graph, node, {node.inputs[0]: saturated})
        else:
            tensors[node.output] = pointwise.evaluate(graph, node, tensors)
    return tensors[activation.nodes[-1].output]


def _start_of_plateau(results: Array) -> Array:
    """For each channel, find the magnitude from which its result stays the same, or infinity."""
    differs = results != results[:, -1:]
    count = differs.shape[1]
    starts = np.where(differs.any(axis=1), count - differs[:, ::-1].argmax(axis=1), 0)
    magnitudes = np.concatenate([[0], pointwise.MAGNITUDES[1:-1], [np.inf]])
    plateaus: Array = magnitudes[starts]
    return plateaus
