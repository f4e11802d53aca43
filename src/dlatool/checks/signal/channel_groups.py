"""Sorts a reference's channels into groups that hold the same kind of value.

A detector's scores lie beside boxes a thousand times as large, and on any axis. Each group is
checked by itself, so that the boxes cannot hide what happens to the scores.

A `unit` is what the value 1 has become, in shares of the peak.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dlatool.checks.signal.blocks import block_indices, channels_in_block, in_shares
from dlatool.checks.signal.thresholds import MIN_CONFIDENT_SCORE, MIN_VALUES
from dlatool.tensors.placement import Array

MAX_CHANNELS = 1 << 20

# Channels are of different kinds if their deviations differ by this factor, with none between.
_GAP = 4
_MAX_GROUPS = 16
# Among this many channels, a few small ones are a feature map's idle channels, and not a group.
_MANY_CHANNELS = 32
_FEW_SHARE = 0.1
# Scores rest near 0 or 1: their mean is at most this share of their swing away.
_RESTING_SHARE = 0.25
_MAX_SCORE = 1.001


@dataclass(frozen=True, slots=True)
class ChannelStatistics:
    """Holds a reference's figures for each index of one axis, over all the samples."""

    count: int  # of the values in each channel
    mean: Array
    deviation: Array
    minimum: Array
    maximum: Array

    @property
    def swing(self) -> Array:
        """How far each channel's values get from its mean."""
        swing: Array = np.maximum(self.maximum - self.mean, self.mean - self.minimum)
        return swing

    @property
    def magnitude(self) -> Array:
        magnitude: Array = np.hypot(self.mean, self.deviation)
        return magnitude

    @property
    def are_usable(self) -> bool:
        """Whether there are several channels, with enough values to describe each."""
        return len(self.mean) > 1 and self.count >= MIN_VALUES

    def merge(self, members: Array) -> "ChannelStatistics":
        """Returns the figures of some channels, taken as one."""
        means = self.mean[members]
        variance = np.mean(self.deviation[members] ** 2) + means.var()
        return ChannelStatistics(
            count=self.count * len(members),
            mean=np.array([means.mean()]),
            deviation=np.array([math.sqrt(variance)]),
            minimum=np.array([self.minimum[members].min()]),
            maximum=np.array([self.maximum[members].max()]),
        )

    def are_scores(self, unit: float) -> Array:
        """Marks the channels that hold probabilities, mostly near 0 or 1."""
        is_bounded = (self.minimum >= 0) & (self.maximum <= unit * _MAX_SCORE)
        from_an_end = np.minimum(self.mean, unit - self.mean)
        is_resting = from_an_end <= _RESTING_SHARE * np.maximum(self.swing, 0.1 * unit)
        are_scores: Array = is_bounded & is_resting
        return are_scores


def survey_axes(
    parts: Iterable[Array], shape: tuple[int, ...], peak: float
) -> list[ChannelStatistics]:
    """Describes the channels along each axis after the first, in shares of the peak."""
    # An axis too long to keep figures for has too few values in each channel anyway.
    lengths = [length if length <= MAX_CHANNELS else 1 for length in shape[1:]]
    sums = [np.zeros((2, length)) for length in lengths]
    minima = [np.full(length, np.inf) for length in lengths]
    maxima = [np.full(length, -np.inf) for length in lengths]
    for part in parts:
        for index in block_indices(part.shape):
            values = in_shares(part[index], peak)
            squares = values * values
            for axis, length in enumerate(lengths):
                channels, others = channels_in_block(index, axis, length)
                sums[axis][0, channels] += values.sum(others)
                sums[axis][1, channels] += squares.sum(others)
                minima[axis][channels] = np.minimum(minima[axis][channels], values.min(others))
                maxima[axis][channels] = np.maximum(maxima[axis][channels], values.max(others))
    statistics = []
    for axis, length in enumerate(lengths):
        count = math.prod(shape) // length
        mean, mean_square = sums[axis] / count
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        statistics.append(ChannelStatistics(count, mean, deviation, minima[axis], maxima[axis]))
    return statistics


def most_varied_axis(axes: list[ChannelStatistics]) -> int | None:
    """Finds the axis whose channels differ most in size, where a detector has its attributes."""
    spreads = {}
    for axis, channels in enumerate(axes):
        magnitude = channels.magnitude
        if channels.are_usable and magnitude.any():
            spreads[axis] = float(np.log(np.maximum(magnitude, 1e-4 * magnitude.max())).var())
    return max(spreads, key=spreads.__getitem__, default=None)


def group_channels(channels: ChannelStatistics, unit: float) -> list[Array]:
    """Lists each group's channels. Scores are apart from the rest, and gaps in size divide both."""
    are_scores = channels.are_scores(unit)
    are_quiet = are_scores & (channels.swing < MIN_CONFIDENT_SCORE * unit)
    value_groups = _split_at_gaps(np.flatnonzero(~are_scores), channels.deviation)
    score_groups = _split_at_gaps(np.flatnonzero(are_scores & ~are_quiet), channels.deviation)
    # A class that no sample shows belongs with the rarest classes that some do.
    rarest = np.flatnonzero(are_quiet)
    if score_groups:
        rarest = np.union1d(score_groups.pop(0), rarest)
    return [group for group in (*value_groups, *score_groups, rarest) if len(group)]


def find_scores_by_size(elements: ChannelStatistics, unit: float) -> Array | None:
    """Marks the elements of a few samples that are scores, if those lie apart from large values."""
    sizes = np.maximum(np.abs(elements.minimum), np.abs(elements.maximum)) / unit
    are_scores: Array = (elements.minimum >= 0) & (sizes <= _MAX_SCORE)
    are_large = sizes > _GAP
    between = np.count_nonzero(~are_scores & ~are_large)
    is_apart = between <= _FEW_SHARE * np.count_nonzero(are_scores & (sizes > 0))
    if is_apart and are_large.any() and (sizes[are_scores] >= MIN_CONFIDENT_SCORE).any():
        return are_scores
    return None


def _split_at_gaps(members: Array, sizes: Array) -> list[Array]:
    """Returns groups of similar size, from the smallest to the largest."""
    if not len(members):
        return []
    ordered = members[np.argsort(sizes[members], kind="stable")]
    gaps = np.flatnonzero(sizes[ordered[1:]] > _GAP * sizes[ordered[:-1]]) + 1
    if len(members) > _MANY_CHANNELS:
        idle = np.count_nonzero(sizes[members] == 0)
        gaps = gaps[gaps - idle >= _FEW_SHARE * len(members)]
    return list(map(np.sort, np.split(ordered, gaps[-_MAX_GROUPS:])))
