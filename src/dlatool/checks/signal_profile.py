"""What an output must keep of its reference: which parts vary, and which values stand out."""

import math
from dataclasses import dataclass

import numpy as np

from dlatool.checks.channel_groups import (
    MIN_CONFIDENT_SCORE,
    Channels,
    group_channels,
    most_varied,
    survey,
)
from dlatool.checks.references import Reference
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import without_unit_axes

# Less variation than this is rounding: as a share of the values' size, and of the output's peak.
ROUNDING_OF_VALUES = 2**-8
ROUNDING_OF_PEAK = 2**-16
# Among values that are not scores, a confident one is at least this many deviations out.
_CONFIDENT_DEVIATIONS = 5
_MAX_RANGES_NAMED = 3


@dataclass(frozen=True, slots=True)
class ChannelGroup:
    """Channels of one kind. Figures are in shares of the output's peak."""

    members: Array
    holds_scores: bool
    swing: float  # the furthest that a value gets from its baseline
    confident: float  # how far from its baseline a confident value is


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
        starts = range(0, reference.shape[0], step := rows_in_a_part(reference, samples))
        parts = (reference.read(start, min(start + step, starts.stop)) for start in starts)
        self.axes = survey(map(self.as_samples, parts), self.shape, self.peak)
        # The place among `axes` of the one that has the channels, if any has enough values.
        self.channel_axis = most_varied(self.axes)
        self.is_vector = len(self.shape) == 2
        if self.channel_axis is None:
            channels = self.axes[0].merged(np.arange(self.shape[1]))
        else:
            channels = self.axes[self.channel_axis]
        # What a constant output would give in each channel.
        self.baseline = channels.mean.copy()
        self.confident = np.empty_like(self.baseline)
        self.groups = [
            self._add_group(channels, members) for members in group_channels(channels, self.unit)
        ]

    def as_samples(self, rows: Array) -> Array:
        return rows.reshape(-1, *self.shape[1:])

    def is_blinded_by(self, atol: float, only_scores: bool = False) -> bool:
        """Whether a constant would meet that tolerance in some group of channels that varies."""
        least = MIN_CONFIDENT_SCORE * self.unit if only_scores else ROUNDING_OF_PEAK
        groups = [group for group in self.groups if group.holds_scores or not only_scores]
        return any(least <= group.swing <= 2 * atol / self.peak for group in groups)

    def name_group(self, members: Array) -> str:
        if self.channel_axis is None or len(members) == len(self.baseline):
            return "this output"
        return self.name_channels(members, self.channel_axis)

    def name_channels(self, members: Array, at: int) -> str:
        """Such as "channels 0-3 and 7 of axis 2", for channels along one of `axes`."""
        runs = np.split(members, np.flatnonzero(np.diff(members) > 1) + 1)
        ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        listed = ", ".join(ranges[:_MAX_RANGES_NAMED])
        if len(ranges) > _MAX_RANGES_NAMED:
            listed += f" and {sum(map(len, runs[_MAX_RANGES_NAMED:]))} more"
        noun = "channel" if len(members) == 1 else "channels"
        axis = self._users_axes[at]
        return f"{noun} {listed}" if axis == 1 else f"{noun} {listed} of axis {axis}"

    def _add_group(self, channels: Channels, members: Array) -> ChannelGroup:
        if self.is_vector:
            # Class scores vary from class to class, even if all the samples are alike.
            own = channels.merged(members)
            self.baseline[members] = own.mean
            swing, deviation = own.swing[0], own.deviation[0]
        else:
            swing = channels.swing[members].max()
            deviation = math.sqrt(np.mean(channels.deviation[members] ** 2))
        holds_scores = bool(channels.are_scores(self.unit)[members].all())
        if holds_scores:
            confident = max(swing / 2, MIN_CONFIDENT_SCORE * self.unit)
        else:
            size = float(channels.magnitude[members].max())
            rounding = max(ROUNDING_OF_VALUES * size, ROUNDING_OF_PEAK)
            confident = max(swing / 2, _CONFIDENT_DEVIATIONS * max(deviation, rounding))
            confident = confident if confident <= swing else math.inf
        self.confident[members] = confident
        return ChannelGroup(members, holds_scores, float(swing), float(confident))
