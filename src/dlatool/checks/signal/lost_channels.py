"""Finds single channels that have lost their signal, though their group as a whole has not."""

import numpy as np

from dlatool.checks.signal.sums import SignalSums
from dlatool.checks.signal.thresholds import (
    FLAT,
    MAX_LOSS_OF_ONE,
    MIN_SPREAD,
    ROUNDING_OF_PEAK,
    ROUNDING_OF_VALUES,
    STANDS_OUT,
    SURE_SCORE,
    usual_error,
)
from dlatool.tensors.placement import Array

# Among thousands of channels with fewer values, some are wrong by chance. None is flat by chance.
_MIN_VALUES_TO_BE_WRONG = 128
# One object is found at about this many places, so a class with fewer may lose them all by chance.
_MIN_FINDINGS = 16
_MAX_FADED_SHARE = 0.7
# Less may fade if no value is still confident, as when a scale has clipped them all.
_MAX_FADED_SHARE_IF_CLIPPED = 0.25


def describe_lost_channels(sums: SignalSums) -> list[str]:
    """Returns a sentence for faded findings, and one for each axis that has lost channels."""
    profile = sums.profile
    problems = []
    max_faded = np.where(sums.still_confident > 0, _MAX_FADED_SHARE, _MAX_FADED_SHARE_IF_CLIPPED)
    has_faded = (sums.findings >= _MIN_FINDINGS) & (sums.faded > max_faded * sums.findings)
    if has_faded.any():
        name = profile.name_group(np.flatnonzero(has_faded))
        problems.append(f"the confident values of {name} are lost")
    for axis, channels in enumerate(profile.axes):
        if not channels.are_usable:
            continue
        lost = np.flatnonzero(_are_lost(sums, axis))
        if lost.size:
            problems.append(f"the signal of {profile.name_channels(lost, axis)} is lost")
    return problems


def _are_lost(sums: SignalSums, axis: int) -> Array:
    """Marks the channels that are wrong, and by far more than the noise of their peers."""
    profile = sums.profile
    channels = profile.axes[axis]
    mean, mean_square, mean_error, mean_square_error = sums.by_axis[axis] / channels.count
    error = mean_square_error - mean_error**2
    output_variance = mean_square - mean**2
    variance = channels.deviation**2

    rounding = np.maximum(ROUNDING_OF_VALUES * channels.magnitude, ROUNDING_OF_PEAK)
    is_quiet = channels.are_scores(profile.unit) & (channels.swing < SURE_SCORE * profile.unit)
    has_signal = (channels.deviation > rounding) & ~is_quiet
    is_wrong = error > MAX_LOSS_OF_ONE * np.maximum(variance, output_variance)
    if channels.count < _MIN_VALUES_TO_BE_WRONG:
        is_wrong &= output_variance < FLAT * variance
    is_spread = channels.count * variance >= MIN_SPREAD * channels.swing**2
    is_lost: Array = is_wrong & has_signal & is_spread

    groups = [np.arange(len(variance))]
    if axis == profile.channel_axis:
        groups = [group.members for group in profile.groups]
    for members in groups:
        peers = members[(has_signal & ~is_wrong)[members]]
        is_lost[members] &= error[members] > STANDS_OUT * usual_error(error[peers])
    return is_lost
