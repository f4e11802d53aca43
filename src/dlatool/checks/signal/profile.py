"""What an output must keep of its reference: which parts vary, and which values stand out."""

import math
from dataclasses import dataclass

import numpy as np

from dlatool.checks.references.reference import Reference
from dlatool.checks.signal.channel_groups import (
    MAX_CHANNELS,
    MIN_CONFIDENT_SCORE,
    MIN_VALUES,
    ChannelStatistics,
    group_channels,
    most_varied,
    scores_among_few,
    survey,
)
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import without_unit_axes

# Less variation than this is rounding: as a share of the values' size, and of the output's peak.
ROUNDING_OF_VALUES = 2**-8
ROUNDING_OF_PEAK = 2**-16
# Among values that are not scores, a confident one is at least this many deviations out.
_CONFIDENT_DEVIATIONS = 5
_BACKGROUND_LOGIT = -2
_MAX_RANGES_NAMED = 3


@dataclass(frozen=True, slots=True)
class ChannelGroup:
    """Channels of one kind. Figures are in shares of the output's peak."""

    members: Array
    count: int  # of its values in one sample
    holds_scores: bool
    swing: float  # the furthest that a value gets from its baseline


def rows_in_a_part(reference: Reference, samples: int) -> int:
    """How many rows to read at once, so that no sample is divided."""
    rows = reference.shape[0] // samples
    return rows * max(1, reference.rows_in_a_part // rows)


class SignalProfile:
    """A reference as the signal check sees it. One profile serves any number of outputs.

    Arrays are seen as `shape`: a row for each sample, and no other axis of length one.
    """

    def __init__(self, reference: Reference, samples: int, peak: float) -> None:
        """The reference's first axis has the same number of rows for each of the samples."""
        rows = reference.shape[0] // samples
        lengths = (rows, *reference.shape[1:])
        self.shape = (samples, *(without_unit_axes(lengths) or (1,)))
        self._users_axes = [axis for axis, length in enumerate(lengths) if length > 1]
        self.peak = peak or 1.0
        self.unit = 1 / self.peak
        self._reference, self._samples = reference, samples
        self.axes = self._survey(self.shape)
        # The place among `axes` of the one that has the channels, if any has enough values.
        self.channel_axis = most_varied(self.axes)
        are_scores = self._flatten_if_mixed() if self.channel_axis is None else None
        self.is_vector = len(self.shape) == 2
        if self.channel_axis is None:
            channels = self.axes[0].merged(np.arange(len(self.axes[0].mean)))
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
        self.groups = [
            self._add_group(channels, members, bool(are_scores[members].all()))
            for members in groups
        ]

    def _survey(self, shape: tuple[int, ...]) -> list[ChannelStatistics]:
        reference, rows = self._reference, self._reference.shape[0]
        step = rows_in_a_part(reference, self._samples)
        parts = (reference.read(start, min(start + step, rows)) for start in range(0, rows, step))
        return survey((part.reshape(-1, *shape[1:]) for part in parts), shape, self.peak)

    def _flatten_if_mixed(self) -> Array | None:
        """With too few values for channels, scores are known by their size. It gives those."""
        flat = (self._samples, math.prod(self.shape[1:]))
        if flat[1] > MAX_CHANNELS:
            return None
        axes = self.axes if flat == self.shape else self._survey(flat)
        are_scores = scores_among_few(axes[0], self.unit)
        if are_scores is not None:
            self._users_axes = self._users_axes if flat == self.shape else []
            self.shape, self.axes, self.channel_axis = flat, axes, 0
        return are_scores

    def as_samples(self, rows: Array) -> Array:
        return rows.reshape(-1, *self.shape[1:])

    def is_hidden_by(self, atol: float, only_scores: bool = False) -> bool:
        """Whether a constant would meet that tolerance in some group of channels that varies."""
        least = MIN_CONFIDENT_SCORE * self.unit if only_scores else ROUNDING_OF_PEAK
        groups = self.groups
        if only_scores:
            # A few small values are only guessed to be scores, and the user knows better.
            enough = MIN_VALUES / self._samples
            groups = [group for group in groups if group.holds_scores and group.count >= enough]
        return any(least <= group.swing <= 2 * atol / self.peak for group in groups)

    def name_group(self, members: Array) -> str:
        if self.channel_axis is None or len(members) == len(self.baseline):
            return "this output"
        return self.name_channels(members, self.channel_axis)

    def name_channels(self, members: Array, at: int) -> str:
        """Such as "channels 0-3 and 7 of axis 2", for channels along one of `axes`."""
        inferences = np.split(members, np.flatnonzero(np.diff(members) > 1) + 1)
        ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in inferences]
        listed = ", ".join(ranges[:_MAX_RANGES_NAMED])
        if len(ranges) > _MAX_RANGES_NAMED:
            listed += f" and {sum(map(len, inferences[_MAX_RANGES_NAMED:]))} more"
        plural = "" if len(members) == 1 else "s"
        if not self._users_axes:
            return f"element{plural} {listed}"
        noun, axis = f"channel{plural}", self._users_axes[at]
        return f"{noun} {listed}" if axis == 1 else f"{noun} {listed} of axis {axis}"

    def _add_group(
        self, channels: ChannelStatistics, members: Array, holds_scores: bool
    ) -> ChannelGroup:
        if holds_scores and channels.count < MIN_VALUES:
            # Too few to have a usual value, so all that is above 0 is signal.
            self.baseline[members] = 0
            swing, deviation = channels.most[members].max(), 0.0
        elif self.is_vector:
            # Class scores vary from class to class, even if all the samples are alike.
            own = channels.merged(members)
            self.baseline[members] = own.mean
            swing, deviation = own.swing[0], own.deviation[0]
        else:
            swing = channels.swing[members].max()
            deviation = math.sqrt(np.mean(channels.deviation[members] ** 2))
        if holds_scores:
            confident = max(swing / 2, MIN_CONFIDENT_SCORE * self.unit)
        else:
            size = float(channels.magnitude[members].max())
            rounding = max(ROUNDING_OF_VALUES * size, ROUNDING_OF_PEAK)
            confident = max(swing / 2, _CONFIDENT_DEVIATIONS * max(deviation, rounding))
            confident = confident if confident <= swing else math.inf
        self.confident[members] = confident
        count = math.prod(self.shape[1:]) * len(members) // len(self.baseline)
        return ChannelGroup(members, count, holds_scores, float(swing))
