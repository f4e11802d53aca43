"""Choosing each tensor's range so that rounding and clipping make the least squared error."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph
from dlatool.networks.names import quote_tensor
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.operators import clip_bounds
from dlatool.networks.quantisation.observing import (
    InferenceInputs,
    check_finite,
    is_deep,
    summarise_activations,
)
from dlatool.networks.quantisation.saturation import Interval, distinct_intervals
from dlatool.networks.quantisation.simulation import activations_of
from dlatool.tensors.placement import Array

# A bin is a float32's exponent and first five binary digits, so no pass has to find the peak first.
_DROPPED_BITS = 18
_BINS = 1 << (31 - _DROPPED_BITS)
_MAX_VALUES_COUNTED = 20_000
# The ranges that are tried, as shares of the largest value counted.
_SHARES = 2.0 ** np.arange(-3, 2.01, 1 / 16)
# Clipping a deep tensor weakens just what a detector has found, and rounding spreads its error
# over the background. So the first counts for more.
_WEIGHT_OF_FINDINGS = 10
_MIN_COUNT_AT_A_BOUND = 16
# An output's largest values are the ones that matter, and other samples may have larger.
_ROOM_FOR_OUTPUTS = 1.25


class _Counts(NamedTuple):
    """What one inference adds to a tensor's histogram."""

    bins: Array
    counts: Array
    counted_peak: float
    peak: float


class _Histogram:
    """The magnitudes of a tensor's values, as far as its readers can tell them apart."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._counted_peak = 0.0
        self.peak = 0.0  # of the values as they are

    def add(self, counts: _Counts) -> None:
        self._counts[counts.bins] += counts.counts
        self._counted_peak = max(self._counted_peak, counts.counted_peak)
        self.peak = max(self.peak, counts.peak)

    def best_range(self, expects_larger: bool, clipping_weight: float) -> float:
        """With `expects_larger`, the error includes that of values beyond any that was seen."""
        if not self._counted_peak:
            return self.peak
        bins = np.flatnonzero(self._counts)
        middles = (bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).astype(np.int32)
        values = np.minimum(middles.view(np.float32).astype(np.float64) / self._counted_peak, 1)
        # These round to zero whatever the range.
        matters = values > _SHARES[0] / 127 / 4
        values = values[matters]
        ranges = _SHARES[:, np.newaxis]
        rounding = np.minimum(values**2, (ranges / 127) ** 2 / 12)
        clipping = clipping_weight * np.maximum(values - ranges, 0) ** 2
        errors = np.where(values > ranges, clipping, rounding) @ self._counts[bins[matters]]
        # Many values at the peak show a bound, as that of pixels.
        if expects_larger and self._counts[bins[-1]] < _MIN_COUNT_AT_A_BOUND:
            errors += _error_of_unseen_value(_SHARES)
        return float(_SHARES[errors.argmin()]) * self._counted_peak


def least_squares_ranges(
    executor: NodeExecutor, inferences: Iterable[InferenceInputs], leaves_room: bool
) -> tuple[dict[str, float], dict[str, float]]:
    """Choose each activation's range, and return those with the largest magnitudes seen.

    With `leaves_room`, the ranges allow for other samples, and clip no input or output.
    """
    graph = executor.graph
    intervals = distinct_intervals(graph)
    ports = {*graph.inputs, *graph.outputs}

    def count(name: str, values: Array) -> _Counts:
        if name not in ports:
            values = _sample(values)
        return _count_magnitudes(name, values, intervals.get(name))

    histograms = {name: _Histogram() for name in activations_of(graph)}
    for name, counts in summarise_activations(executor, inferences, count):
        histograms[name].add(counts)
    peaks = {name: histogram.peak for name, histogram in histograms.items()}
    ranges = {}
    for name, histogram in histograms.items():
        clipping_weight = _WEIGHT_OF_FINDINGS if leaves_room and is_deep(graph, name) else 1
        ranges[name] = histogram.best_range(leaves_room, clipping_weight)
    if leaves_room:
        for name in ranges.keys() & graph.inputs:
            ranges[name] = max(ranges[name], peaks[name])
        for name in ranges.keys() & graph.outputs:
            ranges[name] = max(ranges[name], peaks[name] * _ROOM_FOR_OUTPUTS)
    return _fit_to_activations(graph, ranges, intervals), peaks


def _sample(values: Array) -> Array:
    """Take some places of a large map, with all its channels."""
    if values.ndim < 3 or values.size <= _MAX_VALUES_COUNTED:
        return values
    # An even stride would often pick the same columns of every row.
    stride = (values.size // _MAX_VALUES_COUNTED) | 1
    return values.reshape(*values.shape[:2], -1)[:, :, ::stride].copy()


def _count_magnitudes(name: str, values: Array, interval: Interval | None) -> _Counts:
    extremes = np.array([values.min(initial=0), values.max(initial=0)], np.float64)
    check_finite(quote_tensor(name), extremes)
    if interval:
        values = interval.clamp(values)
    magnitudes = np.abs(values, dtype=np.float32).ravel()
    counts = np.bincount(magnitudes.view(np.int32) >> _DROPPED_BITS)
    bins = np.flatnonzero(counts)
    return _Counts(bins, counts[bins], float(magnitudes.max(initial=0)), np.abs(extremes).max())


def _error_of_unseen_value(ranges: Array) -> Array:
    """Give the expected squared error of clipping one value that exceeds the peak of 1.

    As many samples again would have about one such. Its chance of exceeding x is taken as x^-4.
    """
    shortfall = np.maximum(1 - ranges, 0)
    errors: Array = np.maximum(ranges, 1) ** -2 / 3 + 2 * shortfall / 3 + shortfall**2
    return errors


def _fit_to_activations(
    graph: Graph, ranges: Mapping[str, float], intervals: Mapping[str, Interval]
) -> dict[str, float]:
    """Give no tensor a range that it cannot fill, or that the activation after it cannot use."""
    fitted = dict(ranges)
    for name, interval in intervals.items():
        fitted[name] = min(fitted[name], float(np.abs(interval).max()) or math.inf)
    for node in graph.working_nodes:
        if node.op in ("Sigmoid", "Tanh") and node.output in fitted:
            fitted[node.output] = _within_bound(fitted[node.output], 1)
        elif node.op == "Clip" and node.output in fitted and node.inputs[0] in intervals:
            bound = max(map(abs, clip_bounds(graph, node)))
            fitted[node.output] = _within_bound(fitted[node.output], bound)
    # On two different grids, the same values would be rounded twice.
    for node in reversed(graph.working_nodes):
        source = node.input(0)
        is_clamped = node.op in ("Relu", "Clip") and source in intervals
        if is_clamped and graph.consumers[source] == [node] and source not in graph.inputs:
            fitted[source] = fitted[node.output]
    return fitted


def _within_bound(chosen: float, bound: float) -> float:
    """A range near the bound becomes the bound, which many values then equal exactly."""
    return bound if chosen > 0.8 * bound else chosen
