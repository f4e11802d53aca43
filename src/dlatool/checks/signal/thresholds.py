"""What the checks of groups, samples and channels share in judging a lost signal.

A part's loss is the energy of its error over that of what varies in it: 0 if it is right, and 1 if
it is no better than a constant.
"""

import numpy as np

from dlatool.tensors.placement import Array

# Of one sample or one channel. Fewer values stray further by chance than a group does.
MAX_LOSS_OF_ONE = 0.8
# A part is flat if it has less than this share of its reference's variation.
FLAT = 0.01
# A part is more than a few blips if its signal is worth this many of its largest value.
MIN_SPREAD = 3
# An error is not the usual noise if it has this many times the usual energy.
STANDS_OUT = 10
SURE_SCORE = 0.5


def usual(errors: Array) -> float:
    return float(np.median(errors)) if len(errors) else 0.0


def shares(parts: Array, wholes: Array) -> Array:
    """A share of nothing is 0, and one that has overflowed is infinite."""
    quotients = np.where(wholes > 0, parts / wholes, 0)
    finite_or_not: Array = np.nan_to_num(quotients, nan=np.inf, posinf=np.inf)
    return finite_or_not


def share(part: float, whole: float) -> float:
    return float(shares(np.asarray(part), np.asarray(whole)))
