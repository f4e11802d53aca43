"""The default tolerance of channels whose values are small beside the tensor's peak.

A detector's scores lie beside boxes a thousand times as large, so a share of the peak would let
them be lost. But a layer's rounding noise does not shrink with a channel's values, so a near-dead
channel has to be allowed it.
"""

from typing import NamedTuple

import numpy as np

from dlatool.checks.limits import SHARE_OF_PEAK
from dlatool.tensors.placement import Array

_SHARE_OF_CHANNEL = 0.1
_LEAST_SHARE_OF_PEAK = 2**-12  # half a unit in fp16's last place
# The noise is read from the large channels, where their values are this share of the peak or less.
_SMALL_VALUES = 0.04
_NOISE_MARGIN = 4
# Fewer, as in one sample's class scores, say nothing of how large a channel's values are.
_FEWEST_VALUES = 16
_BLOCK_ELEMENTS = 1 << 20
_MOST_NAMED = 3


class Channels(NamedTuple):
    atols: Array
    by_element: Array  # the same, for each element of a sample
    hints: list[str]  # on those that only their own tolerance fails


def channel_tolerances(
    output: Array, reference: Array, atol: float, step: float
) -> Channels | None:
    """`atol` is the whole tensor's. None if every channel is held to just that."""
    # A tensor of one channel often has its attributes last, as (1, 1, boxes, 85) does.
    axes = [
        axis for axis in (1, output.ndim - 1) if 0 < axis < output.ndim and output.shape[axis] > 1
    ]
    if not axes or output.size < _FEWEST_VALUES * output.shape[axes[0]]:
        return None
    peak = atol / SHARE_OF_PEAK
    peaks, errors, noises, highs, lows = _extremes(output, reference, axes[0], _SMALL_VALUES * peak)
    own = _SHARE_OF_CHANNEL * peaks
    noise = _NOISE_MARGIN * noises.max(initial=0, where=own >= atol)
    # Noise makes nothing constant.
    floors = np.maximum(np.where(highs == -lows, 0, noise), max(step, _LEAST_SHARE_OF_PEAK * peak))
    atols = np.minimum(atol, np.maximum(own, floors))
    if (atols >= atol).all():
        return None
    hints = [
        f"channel {at} is off by {errors[at]:.3g}, and its values reach only {peaks[at]:.3g}"
        + (f"; its output is constant ({highs[at]:g})" if highs[at] == -lows[at] else "")
        for at in np.flatnonzero((errors > atols) & (errors <= atol))[:_MOST_NAMED]
    ]
    along = [-1 if axis == axes[0] else 1 for axis in range(1, output.ndim)]
    return Channels(atols, np.broadcast_to(atols.reshape(along), output.shape[1:]).ravel(), hints)


def _extremes(output: Array, reference: Array, axis: int, small: float) -> Array:
    """Each channel's largest reference, error, error among small values, output and -output."""
    others = tuple(each for each in range(output.ndim) if each != axis)
    found = np.full((5, output.shape[axis]), -np.inf)
    step = max(1, _BLOCK_ELEMENTS // output[0].size)
    with np.errstate(all="ignore"):
        for first in range(0, len(output), step):
            ours, theirs = (
                each[first : first + step].astype(np.float64) for each in (output, reference)
            )
            error, size = np.abs(ours - theirs), np.abs(theirs)
            error[~np.isfinite(error)] = size[~np.isfinite(size)] = 0
            for row, values in zip(
                found, (size, error, error * (size <= small), ours, -ours), strict=True
            ):
                np.fmax(row, values.max(axis=others), out=row)
    return found
