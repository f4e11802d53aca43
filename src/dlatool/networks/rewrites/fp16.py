"""Checks whether fp16 can hold the constants that a rewrite makes."""

import numpy as np
from numpy.typing import ArrayLike

from dlatool.networks.rules.general import FP16_MAX, FP16_SMALLEST_NORMAL
from dlatool.tensors.placement import Array

# fp16 rounds a filter whose largest weight is below this to nothing, as it is.
_SMALLEST_SUBNORMAL = 2.0**-24


def fits_fp16(values: ArrayLike) -> Array:
    """Whether fp16 holds each value with all its digits."""
    magnitudes = np.abs(np.asarray(values, np.float64))
    is_normal = (magnitudes >= FP16_SMALLEST_NORMAL) & (magnitudes <= FP16_MAX)
    return np.asarray(is_normal | (magnitudes == 0) | np.isinf(magnitudes))


def keeps_its_digits(weights: Array, changed: Array) -> bool:
    """Whether each filter of a Conv is as exact in fp16 after a change as it was before."""
    before = np.abs(weights).max(axis=(1, 2, 3))
    after = np.abs(changed).max(axis=(1, 2, 3))
    is_sound = (after >= np.minimum(before, FP16_SMALLEST_NORMAL)) | (before < _SMALLEST_SUBNORMAL)
    return bool(is_sound.all() and after.max() <= FP16_MAX)
