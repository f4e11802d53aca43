"""Finds the samples that have lost their signal in one group of channels."""

import numpy as np

from dlatool.checks.signal.profile import ChannelGroup
from dlatool.checks.signal.sums import SampleSums
from dlatool.checks.signal.thresholds import (
    FLAT,
    MAX_LOSS_OF_ONE,
    MIN_SPREAD,
    MIN_VALUES,
    ROUNDING_OF_VALUES,
    STANDS_OUT,
    SURE_SCORE,
    shares,
    usual_error,
)
from dlatool.tensors.placement import Array

_MAX_LOSS_OF_FINDINGS = 0.85
_SURE_SHARE_OF_SWING = 0.75
# Noise can swamp a sample that is nearly empty, but not this share of all the samples.
_MAX_SWAMPED_SHARE = 0.25
# The scores of an image with nothing in it have a long tail: their mean size is far below their
# peak. Small values that only look like scores do not, less so if a Relu has zeroed many.
_DENSE_SHARE_OF_PEAK = 0.25
_DENSE_AFTER_A_RELU = 0.08
_ZEROS_AFTER_A_RELU = 0.1


def sample_losses(group: ChannelGroup, sums: SampleSums) -> Array:
    """Returns each sample's loss, or 0 where the error is only noise on a nearly empty sample."""
    if group.has_scores:
        return (_is_emptied(group, sums) & _has_content(group, sums)).astype(float)
    value_losses = shares(sums.error, np.maximum(sums.energy, sums.output_energy))
    variation_losses = shares(sums.varying_error, np.maximum(sums.variation, sums.output_variation))
    losses = np.maximum(value_losses, variation_losses)
    is_emptied = _is_emptied(group, sums)
    is_lost = is_emptied | (losses > MAX_LOSS_OF_ONE)
    noise = usual_error(sums.error[~is_lost])
    few_are_lost = is_lost.mean() <= _MAX_SWAMPED_SHARE
    min_spread = MIN_SPREAD if group.count >= MIN_VALUES else 1.01
    is_sparse = sums.energy <= min_spread * sums.peak**2
    # A few values can all be near zero, and so can a Relu's.
    could_be_swamped = is_sparse | ((group.count < MIN_VALUES) & ~is_emptied)
    is_swamped = could_be_swamped & few_are_lost & (sums.error <= STANDS_OUT**2 * noise)
    # A blank image has little variation to keep.
    is_blank = ~is_emptied & (value_losses <= FLAT) & (sums.error <= 2 * noise)
    losses = np.where(sums.error <= sums.rounding(group), 0, losses)
    losses = np.maximum(losses, is_emptied)
    return np.where(is_lost & (is_swamped | is_blank), 0, losses)


def have_lost_findings(group: ChannelGroup, sums: SampleSums, unit: float) -> Array:
    """Marks the samples whose confident values are gone, in the whole group or in one channel."""
    sure = SURE_SCORE * unit if group.has_scores else _SURE_SHARE_OF_SWING * group.swing
    are_wrong = sums.confident_error > _MAX_LOSS_OF_FINDINGS * sums.confident_energy
    has_lost: Array = ((sums.swing >= sure) & are_wrong) | (sums.is_wiped_out > 0)
    return has_lost


def _is_emptied(group: ChannelGroup, sums: SampleSums) -> Array:
    """Marks the samples where the output is flat or zero, and the reference is not."""
    varies = sums.variation > ROUNDING_OF_VALUES**2 * sums.energy
    is_flat = varies & (sums.output_variation < FLAT * sums.variation)
    is_zero = (sums.output_energy < FLAT**2 * sums.energy) & (group.count > 1)
    is_emptied: Array = (is_flat | is_zero) & sums.is_significant(group)
    return is_emptied


def _has_content(group: ChannelGroup, sums: SampleSums) -> Array:
    """Marks the samples whose scores matter. Where nothing is found, they may round to zero."""
    is_after_a_relu = sums.zeros >= _ZEROS_AFTER_A_RELU * group.count
    min_size = np.where(is_after_a_relu, _DENSE_AFTER_A_RELU, _DENSE_SHARE_OF_PEAK) * sums.peak
    is_dense = (sums.energy >= group.count * min_size**2) & (
        sums.energy > MIN_SPREAD * sums.peak**2
    )
    has_content: Array = (is_dense & (group.count >= MIN_VALUES)) | (sums.confident_energy > 0)
    return has_content
