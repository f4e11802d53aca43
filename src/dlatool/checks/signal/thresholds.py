"""Holds the thresholds and ratios that the checks of groups, samples and channels share."""

import numpy as np

from dlatool.tensors.placement import Array

# Fewer values say nothing of how a channel varies.
MIN_VALUES = 8
# A score has to move this far from its usual value to stand for a finding.
MIN_CONFIDENT_SCORE = 0.25
SURE_SCORE = 0.5
# Less variation than this is rounding: as a share of the values' size, and of the output's peak.
ROUNDING_OF_VALUES = 2**-8
ROUNDING_OF_PEAK = 2**-16
# For one sample or one channel, whose few values stray further by chance than a group's do.
MAX_LOSS_OF_ONE = 0.8
# A part is flat if it has less than this share of its reference's variation.
FLAT = 0.01
# A part is more than a few blips if its signal is worth this many of its largest value.
MIN_SPREAD = 3
# An error is not the usual noise if it has this many times the usual energy.
STANDS_OUT = 10


def usual_error(errors: Array) -> float:
    """Returns the median, or 0 if there are no errors."""
    if not len(errors):
        return 0.0
    return float(np.median(errors))


def shares(parts: Array, wholes: Array) -> Array:
    """Divides. A share of nothing is 0, and a share that has overflowed is infinite."""
    quotients = np.where(wholes > 0, parts / wholes, 0)
    without_nan: Array = np.nan_to_num(quotients, nan=np.inf, posinf=np.inf)
    return without_nan


def share(part: float, whole: float) -> float:
    """Divides two numbers as `shares` does."""
    return float(shares(np.asarray(part), np.asarray(whole)))
