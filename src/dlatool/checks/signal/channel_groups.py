"""Sorting a reference's channels into groups that hold the same kind of value.

A detector's scores lie beside boxes a thousand times as large, and on any axis. Each group is
judged by itself, so that the boxes cannot hide what happens to the scores.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dlatool.tensors.placement import Array

# Fewer say nothing of how a channel's values vary.
MIN_VALUES = 8
# A score has to move this far from its usual value to stand for a finding.
MIN_CONFIDENT_SCORE = 0.25
# Channels are of different kinds if none lies between their deviations by this factor.
_GAP = 4
_MAX_GROUPS = 16
MAX_CHANNELS = 1 << 20
# Among this many channels, a few small ones are a feature map's idle channels, and no kind.
_MANY_CHANNELS = 32
_FEW_SHARE = 0.1
# Scores rest near 0 or 1: their mean is at most this share of their swing away from it.
_RESTING_SHARE = 0.25
_BLOCK_ELEMENTS = 1 << 16

Index = tuple[slice, ...]


def block_indices(shape: tuple[int, ...]) -> Iterator[Index]:
    """Slices of an array of samples, small enough to stay in the processor's cache."""
    longest = 1 + int(np.argmax(shape[1:]))
    step = max(1, _BLOCK_ELEMENTS * shape[longest] // math.prod(shape))
    for start in range(0, shape[longest], step):
        index = [slice(None)] * len(shape)
        index[longest] = slice(start, start + step)
        yield tuple(index)


def in_shares(values: Array, peak: float) -> Array:
    """Values as shares of the peak, so that no square overflows. What is not finite is zero."""
    with np.errstate(all="ignore"):
        shares: Array = np.divide(values, peak, dtype=np.float64)
    shares[~np.isfinite(shares)] = 0
    return shares


def along(index: Index, at: int, channels: int) -> tuple[slice, tuple[int, ...]]:
    """For a block: its place among an axis' channels, and the axes to sum over to get them."""
    if channels == 1:
        return slice(None), tuple(range(len(index)))
    return index[at + 1], tuple(axis for axis in range(len(index)) if axis != at + 1)


@dataclass(frozen=True, slots=True)
class ChannelStatistics:
    """A reference's figures for each index of one axis, over all its samples."""

    count: int  # of the values in each channel
    mean: Array
    deviation: Array
    least: Array
    most: Array

    @property
    def swing(self) -> Array:
        """How far each channel's values get from its mean."""
        swing: Array = np.maximum(self.most - self.mean, self.mean - self.least)
        return swing

    @property
    def magnitude(self) -> Array:
        magnitude: Array = np.hypot(self.mean, self.deviation)
        return magnitude

    def merged(self, members: Array) -> "ChannelStatistics":
        """Those channels as one."""
        means = self.mean[members]
        variance = np.mean(self.deviation[members] ** 2) + means.var()
        figures = (
            means.mean(),
            math.sqrt(variance),
            self.least[members].min(),
            self.most[members].max(),
        )
        return ChannelStatistics(
            self.count * len(members), *(np.array([value]) for value in figures)
        )

    def are_scores(self, unit: float) -> Array:
        """Which hold probabilities that are mostly near 0 or 1. `unit` is what 1 has become."""
        is_bounded = (self.least >= 0) & (self.most <= unit * 1.001)
        from_an_end = np.minimum(self.mean, unit - self.mean)
        is_resting = from_an_end <= _RESTING_SHARE * np.maximum(self.swing, 0.1 * unit)
        are_scores: Array = is_bounded & is_resting
        return are_scores


def survey(parts: Iterable[Array], shape: tuple[int, ...], peak: float) -> list[ChannelStatistics]:
    """The channels along each axis after the first, in shares of the peak."""
    # An axis too long to keep figures for has too few values in each place anyway.
    lengths = [length if length <= MAX_CHANNELS else 1 for length in shape[1:]]
    sums = [np.zeros((2, length)) for length in lengths]
    least = [np.full(length, np.inf) for length in lengths]
    most = [np.full(length, -np.inf) for length in lengths]
    for part in parts:
        for index in block_indices(part.shape):
            values = in_shares(part[index], peak)
            squares = values * values
            for at, length in enumerate(lengths):
                place, others = along(index, at, length)
                sums[at][0, place] += values.sum(others)
                sums[at][1, place] += squares.sum(others)
                least[at][place] = np.minimum(least[at][place], values.min(others))
                most[at][place] = np.maximum(most[at][place], values.max(others))
    surveyed = []
    for at, length in enumerate(lengths):
        count = math.prod(shape) // length
        mean, mean_square = sums[at] / count
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        surveyed.append(ChannelStatistics(count, mean, deviation, least[at], most[at]))
    return surveyed


def has_channels(channels: ChannelStatistics) -> bool:
    return len(channels.mean) > 1 and channels.count >= MIN_VALUES


def most_varied(axes: list[ChannelStatistics]) -> int | None:
    """The axis whose channels differ most in size, which is where a detector has its attributes."""
    spreads = {
        at: float(np.log(np.maximum(channels.magnitude, 1e-4 * channels.magnitude.max())).var())
        for at, channels in enumerate(axes)
        if has_channels(channels) and channels.magnitude.any()
    }
    return max(spreads, key=spreads.__getitem__, default=None)


def group_channels(channels: ChannelStatistics, unit: float) -> list[Array]:
    """The channels of each group. Scores are apart from the rest, and gaps in size divide both."""
    are_scores = channels.are_scores(unit)
    are_quiet = are_scores & (channels.swing < MIN_CONFIDENT_SCORE * unit)
    values = _split_at_gaps(np.flatnonzero(~are_scores), channels.deviation)
    scores = _split_at_gaps(np.flatnonzero(are_scores & ~are_quiet), channels.deviation)
    # A class that no sample shows belongs with those that some do.
    rarest = scores.pop(0) if scores else np.empty(0, np.intp)
    scores.append(np.union1d(rarest, np.flatnonzero(are_quiet)))
    return [group for group in (*values, *scores) if len(group)]


def scores_among_few(elements: ChannelStatistics, unit: float) -> Array | None:
    """Which elements of a few samples are scores, if those lie apart from far larger values."""
    sizes = np.maximum(np.abs(elements.least), np.abs(elements.most)) / unit
    are_scores: Array = (elements.least >= 0) & (sizes <= 1.001)
    are_large = sizes > _GAP
    between = np.count_nonzero(~are_scores & ~are_large)
    is_apart = between <= _FEW_SHARE * np.count_nonzero(are_scores & (sizes > 0))
    if is_apart and are_large.any() and (sizes[are_scores] >= MIN_CONFIDENT_SCORE).any():
        return are_scores
    return None


def _split_at_gaps(members: Array, sizes: Array) -> list[Array]:
    """From the smallest to the largest."""
    if not len(members):
        return []
    ordered = members[np.argsort(sizes[members], kind="stable")]
    gaps = np.flatnonzero(sizes[ordered[1:]] > _GAP * sizes[ordered[:-1]]) + 1
    if len(members) > _MANY_CHANNELS:
        idle = np.count_nonzero(sizes[members] == 0)
        gaps = gaps[gaps - idle >= _FEW_SHARE * len(members)]
    return [np.sort(group) for group in np.split(ordered, gaps[-_MAX_GROUPS:])]
