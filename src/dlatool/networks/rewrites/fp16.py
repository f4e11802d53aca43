"""Whether fp16 can hold the constants that a rewrite makes."""

import numpy as np
from numpy.typing import ArrayLike

from dlatool.networks.rules.general import FP16_MAX, FP16_SMALLEST_NORMAL
from dlatool.tensors.placement import Array

# fp16 rounds a filter whose largest weight is below this to nothing, as it is.
_SMALLEST_SUBNORMAL = 2.0**-24


def fits_fp16(values: ArrayLike) -> Array:
    """Whether fp16 holds each value with all its digits."""
    sizes = np.abs(np.asarray(values, np.float64))
    is_normal = (sizes >= FP16_SMALLEST_NORMAL) & (sizes <= FP16_MAX)
    return np.asarray(is_normal | (sizes == 0) | np.isinf(sizes))


def keeps_its_digits(weights: Array, changed: Array) -> bool:
    """Whether each filter of a Conv is as exact in fp16 after a change as it was before."""
    before, after = (np.abs(values).max(axis=(1, 2, 3)) for values in (weights, changed))
    is_sound = (after >= np.minimum(before, FP16_SMALLEST_NORMAL)) | (before < _SMALLEST_SUBNORMAL)
    return bool(is_sound.all() and after.max() <= FP16_MAX)
