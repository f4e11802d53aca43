"""Works out what an output must keep of its reference: what varies, and what stands out."""

import math
from dataclasses import dataclass

import numpy as np

from dlatool.checks.references.reference import Reference
from dlatool.checks.signal.channel_groups import (
    MAX_CHANNELS,
    ChannelStatistics,
    find_scores_by_size,
    group_channels,
    most_varied_axis,
    survey_axes,
)
from dlatool.checks.signal.thresholds import (
    MIN_CONFIDENT_SCORE,
    MIN_VALUES,
    ROUNDING_OF_PEAK,
    ROUNDING_OF_VALUES,
)
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import without_unit_axes

# Among values that are not scores, a confident one is at least this many deviations out.
_CONFIDENT_DEVIATIONS = 5
_BACKGROUND_LOGIT = -2
_MAX_RANGES_NAMED = 3


@dataclass(frozen=True, slots=True)
class ChannelGroup:
    """Lists channels that hold one kind of value. Figures are in shares of the peak."""

    members: Array
    count: int  # of the group's values in one sample
    has_scores: bool
    swing: float  # the furthest that a value gets from its baseline


class SignalProfile:
    """Describes a reference for the signal check. One profile serves any number of outputs.

    Arrays are seen as `shape`: a row for each sample, and no other axis of length one.
    """

    def __init__(self, reference: Reference, samples: int, peak: float) -> None:
        """The reference's first axis must have the same number of rows for each sample."""
        self._reference = reference
        self._samples = samples
        lengths = (reference.shape[0] // samples, *reference.shape[1:])
        self.shape = (samples, *(without_unit_axes(lengths) or (1,)))
        # The number that the user knows each of `axes` by. Empty if they have been flattened.
        self._axis_numbers = [axis for axis, length in enumerate(lengths) if length > 1]
        self.peak = peak or 1.0
        self.unit = 1 / self.peak
        self.axes = self._survey(self.shape)
        # Which of `axes` has the channels, if any has enough values.
        self.channel_axis = most_varied_axis(self.axes)
        are_scores = None
        if self.channel_axis is None:
            are_scores = self._flatten_if_mixed()
        self.is_vector = len(self.shape) == 2

        if self.channel_axis is None:
            channels = self.axes[0].merge(np.arange(len(self.axes[0].mean)))
        else:
            channels = self.axes[self.channel_axis]
        # For each channel: what a constant output would give, and how far from that is confident.
        self.baseline = channels.mean.copy()
        self.confident = np.empty_like(self.baseline)
        # Scores before their Sigmoid, where a finding is whatever is above 0.
        self.are_logits = (channels.mean < _BACKGROUND_LOGIT * self.unit) & (not self.is_vector)
        if are_scores is None:
            are_scores = channels.are_scores(self.unit)
            groups = group_channels(channels, self.unit)
        else:
            groups = [np.flatnonzero(~are_scores), np.flatnonzero(are_scores)]
        self.groups: list[ChannelGroup] = []
        for members in groups:
            self._add_group(channels, members, has_scores=bool(are_scores[members].all()))

    def as_samples(self, rows: Array) -> Array:
        return rows.reshape(-1, *self.shape[1:])

    def is_hidden_by(self, atol: float, only_scores: bool = False) -> bool:
        """Says whether a constant would meet `atol` in some group of channels that varies."""
        min_swing = ROUNDING_OF_PEAK
        groups = self.groups
        if only_scores:
            min_swing = MIN_CONFIDENT_SCORE * self.unit
            # A few small values are only guessed to be scores, and the user knows better.
            min_count = MIN_VALUES / self._samples
            groups = [group for group in groups if group.has_scores and group.count >= min_count]
        return any(min_swing <= group.swing <= 2 * atol / self.peak for group in groups)

    def name_group(self, members: Array) -> str:
        """Names some channels of the channel axis, for a message."""
        if self.channel_axis is None or len(members) == len(self.baseline):
            return "this output"
        return self.name_channels(members, self.channel_axis)

    def name_channels(self, members: Array, axis: int) -> str:
        """Names channels along one of `axes`, as in "channels 0-3, 7 of axis 2"."""
        plural = "" if len(members) == 1 else "s"
        ranges = _describe_ranges(members)
        if not self._axis_numbers:
            return f"element{plural} {ranges}"
        if self._axis_numbers[axis] == 1:
            return f"channel{plural} {ranges}"
        return f"channel{plural} {ranges} of axis {self._axis_numbers[axis]}"

    def _survey(self, shape: tuple[int, ...]) -> list[ChannelStatistics]:
        parts = self._reference.parts(self._reference.rows_for_whole_samples(self._samples))
        return survey_axes((part.reshape(-1, *shape[1:]) for part in parts), shape, self.peak)

    def _flatten_if_mixed(self) -> Array | None:
        """Treats each element as a channel, if size alone tells scores from other values.

        This is for too few values to find channels in. It returns which elements are scores.
        """
        flat = (self._samples, math.prod(self.shape[1:]))
        if flat[1] > MAX_CHANNELS:
            return None
        axes = self.axes if flat == self.shape else self._survey(flat)
        are_scores = find_scores_by_size(axes[0], self.unit)
        if are_scores is None:
            return None
        if flat != self.shape:
            self._axis_numbers = []
        self.shape = flat
        self.axes = axes
        self.channel_axis = 0
        return are_scores

    def _add_group(self, channels: ChannelStatistics, members: Array, has_scores: bool) -> None:
        if has_scores and channels.count < MIN_VALUES:
            # Too few to have a usual value, so all that is above 0 is signal.
            self.baseline[members] = 0
            swing = channels.maximum[members].max()
            deviation = 0.0
        elif self.is_vector:
            # Class scores vary from class to class, even if all the samples are alike.
            merged = channels.merge(members)
            self.baseline[members] = merged.mean
            swing = merged.swing[0]
            deviation = merged.deviation[0]
        else:
            swing = channels.swing[members].max()
            deviation = math.sqrt(np.mean(channels.deviation[members] ** 2))

        if has_scores:
            confident = max(swing / 2, MIN_CONFIDENT_SCORE * self.unit)
        else:
            size = float(channels.magnitude[members].max())
            rounding = max(ROUNDING_OF_VALUES * size, ROUNDING_OF_PEAK)
            confident = max(swing / 2, _CONFIDENT_DEVIATIONS * max(deviation, rounding))
            if not confident <= swing:
                confident = math.inf
        self.confident[members] = confident
        count = math.prod(self.shape[1:]) * len(members) // len(self.baseline)
        self.groups.append(ChannelGroup(members, count, has_scores, float(swing)))


def _describe_ranges(indices: Array) -> str:
    """Shortens sorted indices to text such as "0-3, 7, 9 and 12 more"."""
    ranges = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    named = []
    for consecutive in ranges[:_MAX_RANGES_NAMED]:
        if len(consecutive) > 1:
            named.append(f"{consecutive[0]}-{consecutive[-1]}")
        else:
            named.append(str(consecutive[0]))
    text = ", ".join(named)
    unnamed = sum(map(len, ranges[_MAX_RANGES_NAMED:]))
    if unnamed:
        text += f" and {unnamed} more"
    return text
