"""Choosing each channel's factor, and the scale layers that are worth their time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.quantisation.equalising.ties import (
    FIXED,
    ScaleLayer,
    number_factors,
    possible_scale_layers,
)
from dlatool.tensors.placement import Array

# The noise that a scale layer must save. One before a gate is a pass over the whole map, and rounds
# the gate's input once more. One after a squeeze-and-excite's gate has one value for each channel.
_PRICE_BEFORE_A_GATE = 12
_PRICE_AFTER_A_GATE = 2
# A channel that was all but dead on the samples is amplified no more than this.
_MAX_GAIN = 256

# A value for each channel, by the tensor's name.
ByChannel = Mapping[str, Array]


class Equalisation(NamedTuple):
    """How to change a graph so that its channels have equal ranges."""

    factors: dict[str, Array]  # that divide each channel, for the tensors that change
    scale_layers: list[ScaleLayer]


def choose_equalisation(graph: Graph, ranges: ByChannel) -> Equalisation:
    """Choose the factors from the range that each channel needs."""
    possible = possible_scale_layers(graph)
    ideal = _FactorTable(graph, possible, ranges)
    scale_layers = [layer for layer in possible if ideal.noise_saved_by(layer) > _price_of(layer)]
    table = _FactorTable(graph, scale_layers, ranges)
    factors = {}
    for name, numbers in table.numbers.items():
        if (table.factors[numbers] != 1).any():
            factors[name] = table.factors[numbers]
    return Equalisation(factors, scale_layers)


def _price_of(layer: ScaleLayer) -> float:
    return _PRICE_BEFORE_A_GATE if layer.tied_to is None else _PRICE_AFTER_A_GATE


class _FactorTable:
    """The factors that one set of ties allows. Each array has an entry for each factor's number."""

    def __init__(self, graph: Graph, scale_layers: list[ScaleLayer], ranges: ByChannel) -> None:
        numbers = number_factors(graph, scale_layers)
        self._graph = graph
        self.numbers = {name: numbers[name] for name in ranges}
        self._channel_ranges = ranges
        count = 1 + max((int(numbers.max()) for numbers in self.numbers.values()), default=FIXED)
        self._ranges = np.zeros(count)
        for name, channel_numbers in self.numbers.items():
            np.maximum.at(self._ranges, channel_numbers, ranges[name])
        for layer in scale_layers:
            self._make_room_for_gate(layer)
        self._levels = self._find_levels()
        self.factors = np.ones(count)
        np.divide(self._ranges, self._levels, out=self.factors, where=self._levels > 0)
        self.factors = np.clip(self.factors, 1 / _MAX_GAIN, _MAX_GAIN)
        self.factors[FIXED] = 1
        self._importance = self._find_importance()

    def noise_saved_by(self, layer: ScaleLayer) -> float:
        """Estimate how much noise a scale layer keeps out of the next convolutions.

        The unit is the noise that rounding those convolutions' own outputs makes.
        """
        numbers = self.numbers[layer.freed]
        with_layer = self._levels[numbers] * self.factors[numbers]
        if layer.tied_to is None:
            without_layer = self._levels[numbers]
        else:
            factors = self.factors[self.numbers[layer.tied_to]]
            without_layer = factors * (with_layer / factors).max()
        saved = self._importance[numbers] * (without_layer**2 - with_layer**2)
        return float(saved[numbers != FIXED].sum())

    def _make_room_for_gate(self, layer: ScaleLayer) -> None:
        """A product with a narrower range than its operands' would leave the gate's uneven."""
        if layer.tied_to:
            gate = self._channel_ranges[layer.reader.inputs[layer.position]]
            product = self._ranges[self.numbers[layer.tied_to]] * gate
            np.maximum.at(self._ranges, self.numbers[layer.freed], product)

    def _find_levels(self) -> Array:
        """Find the range that each channel is brought to, which tensors that meet must agree on.

        It is the range of any channels that cannot change, or else the largest.
        """
        families = np.arange(len(self._ranges))
        for numbers in self.numbers.values():
            met = np.unique(families[numbers[numbers != FIXED]])
            if len(met) > 1:
                families[np.isin(families, met)] = met[0]
        largest = np.zeros(len(families))
        np.maximum.at(largest, families, self._ranges)
        largest_fixed = np.zeros(len(families))
        for name, numbers in self.numbers.items():
            is_fixed = numbers == FIXED
            if is_fixed.any():
                fixed_range = self._channel_ranges[name][is_fixed].max()
                np.maximum.at(largest_fixed, families[numbers[~is_fixed]], fixed_range)
        levels: Array = np.where(largest_fixed > 0, largest_fixed, largest)[families]
        return levels

    def _find_importance(self) -> Array:
        """Find how much an error in a channel moves the convolutions that read it, squared."""
        importance = np.zeros(len(self._ranges))
        for node in self._graph.working_nodes:
            if node.op == "Conv" and node.inputs[0] in self.numbers:
                np.add.at(importance, self.numbers[node.inputs[0]], self._gains_of(node))
        return importance

    def _gains_of(self, conv: Node) -> Array:
        """For each input channel, average its squared weights over the outputs' squared ranges."""
        weights = self._graph.constants[conv.inputs[1]].astype(np.float32, copy=False)
        output_ranges = self._channel_ranges[conv.output]
        output_ranges = np.maximum(output_ranges, output_ranges.max() / _MAX_GAIN + 1e-30)
        gains = np.einsum("ocyx,ocyx->oc", weights, weights) / output_ranges[:, np.newaxis] ** 2
        by_group = gains.reshape(conv.attributes.get("group", 1), -1, gains.shape[1])
        means: Array = by_group.sum(axis=1).ravel() / len(weights)
        return means
