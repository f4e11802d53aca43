"""Measuring the range that each channel needs, on these samples and on others like them."""

import math
from collections.abc import Iterable

import numpy as np

from dlatool.networks.names import quote_tensor
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.quantisation.observing import (
    InferenceInputs,
    check_finite,
    is_deep,
    summarise_activations,
)
from dlatool.networks.quantisation.saturation import Interval, distinct_intervals
from dlatool.tensors.placement import Array

_EVERYTHING = Interval(np.array([-np.inf]), np.array([np.inf]))
# Both count deviations of a channel's extremes from sample to sample.
_DEVIATIONS_COVERED = 2.5
_DEVIATIONS_IF_SILENT = 4
# The values that an activation ignores must not grow so much that fp16 could not hold them.
_MIN_SHARE_OF_WHOLE = 1 / 64
_MAX_AMPLIFIED_VALUE = 16_384
# With this many samples or fewer, a narrow channel gets all the room that it may need.
_TOO_FEW_SAMPLES = 5
_MAX_WIDENING = 4
_PLACES_OF_A_SMALL_MAP = 400
# Among different photos, a channel's peak varies by at least this share of itself.
_USUAL_VARIATION = 0.2


def measure_channel_ranges(
    executor: NodeExecutor, inferences: Iterable[InferenceInputs], ignores_flat_ends: bool
) -> dict[str, Array]:
    """Find the magnitude that each channel of each 4-D activation seldom exceeds.

    With `ignores_flat_ends`, values that the next activation cannot tell apart do not count.
    The method that then chooses the scales must ignore them too.
    """
    extremes: dict[str, _Extremes] = {}
    for name, sample_extremes in summarise_activations(executor, inferences, _extremes_of):
        extremes.setdefault(name, _Extremes()).add(sample_extremes)
    intervals = distinct_intervals(executor.graph) if ignores_flat_ends else {}
    ranges = {}
    for name, seen in extremes.items():
        evidence = seen.distinct_samples
        # Each sample has many edges and colours, but only a few objects.
        if not is_deep(executor.graph, name):
            places = math.prod(executor.graph.known_shape(name)[2:])
            evidence *= math.sqrt(max(1, places / _PLACES_OF_A_SMALL_MAP))
        doubt = min(1, _TOO_FEW_SAMPLES / evidence) ** 1.5
        measured = seen.ranges(intervals.get(name, _EVERYTHING))
        ranges[name] = _widen_narrow_channels(measured, seen.ranges(_EVERYTHING), doubt)
    return ranges


def _extremes_of(name: str, values: Array) -> Array | None:
    """Give the least and the greatest value, for each sample and each channel."""
    if values.ndim != 4:
        return None
    maps = values.reshape(*values.shape[:2], -1)
    extremes = np.stack([maps.min(axis=2), maps.max(axis=2)], axis=1)
    check_finite(quote_tensor(name), extremes)
    return extremes.astype(np.float64)


class _Extremes:
    """How each channel's least and greatest values vary from sample to sample."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: Array = np.zeros(())
        self._squares: Array = np.zeros(())

    def add(self, extremes: Array) -> None:
        self._count += len(extremes)
        self._sums = self._sums + extremes.sum(axis=0)
        self._squares = self._squares + np.square(extremes).sum(axis=0)

    @property
    def distinct_samples(self) -> float:
        """Count the samples, less so if they are as alike as the frames of one video."""
        means, deviations = self._statistics()
        sizes = np.abs(means).sum(axis=0)
        is_alive = sizes > 0
        if not is_alive.any():
            return 1
        variation = float(np.median(deviations.sum(axis=0)[is_alive] / sizes[is_alive]))
        return 1 + (self._count - 1) * min(1.0, variation / _USUAL_VARIATION) ** 2

    def _statistics(self) -> tuple[Array, Array]:
        means = self._sums / self._count
        return means, np.sqrt(np.maximum(self._squares / self._count - means**2, 0))

    def ranges(self, interval: Interval) -> Array:
        """The largest value seen would be a poor guide, since it rests on one sample."""
        means, deviations = self._statistics()
        low = means[0] - _DEVIATIONS_COVERED * deviations[0]
        high = means[1] + _DEVIATIONS_COVERED * deviations[1]
        useful = np.abs(np.clip([low, high], interval.low, interval.high)).max(axis=0)
        # A channel that an activation has all but silenced may wake on other samples.
        waking = np.minimum(_DEVIATIONS_IF_SILENT * deviations[1], interval.high - interval.low)
        whole = np.maximum(-low, high)
        widest = max(useful.max(), waking.max())
        share_of_whole = max(_MIN_SHARE_OF_WHOLE, widest / _MAX_AMPLIFIED_VALUE)
        ranges: Array = np.max([useful, waking, min(1, share_of_whole) * whole], axis=0)
        return ranges


def _widen_narrow_channels(ranges: Array, whole_ranges: Array, doubt: float) -> Array:
    """Allow for a channel that is narrow only because these samples lack what it looks for.

    It may reach as far on the side that an activation keeps as on the other, and further.
    """
    furthest = _MAX_WIDENING * np.maximum(ranges, whole_ranges)
    widened = ranges ** (1 - doubt) * furthest**doubt
    limited: Array = np.minimum(widened, ranges.max())
    return limited
