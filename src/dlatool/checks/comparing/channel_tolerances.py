"""The default tolerance of channels whose values are small beside the tensor's peak.

A detector's scores lie beside boxes a thousand times as large, so a share of the peak would let
them be lost. But a layer's rounding noise does not shrink with a channel's values, so a near-dead
channel has to be allowed it. Detectors put their attributes on any axis, so each is tried.
"""

from typing import NamedTuple

import numpy as np

from dlatool.checks.comparing.limits import SHARE_OF_PEAK
from dlatool.tensors.placement import Array

_SHARE_OF_CHANNEL = 0.1
_MIN_SHARE_OF_PEAK = 2**-12  # half a unit in fp16's last place
# The noise is read from the large channels, where their values are this share of the peak or less.
_SMALL_VALUES = 0.04
_MARGIN_ON_WORST_NOISE = 4
_MARGIN_ON_USUAL_NOISE = 2
# Fewer, as in one sample's class scores, say nothing of how large a channel's values are.
_MIN_VALUES = 8
_BLOCK_ELEMENTS = 1 << 15
_MAX_NAMED = 3


class ChannelTolerances(NamedTuple):
    by_element: Array  # the tolerance of each element of a sample
    hints: list[str]  # on the channels that only their own tolerance fails


class _Figures(NamedTuple):
    """Each has a value for every element of a sample, or once gathered for every channel."""

    peak: Array
    worst_error: Array
    worst_noise: Array
    output_peak: Array
    energy: Array
    error_energy: Array
    noise_energy: Array
    noise_count: Array
    nonzero_count: Array

    def along(self, axis: int) -> "_Figures":
        others = tuple(each for each in range(self.peak.ndim) if each != axis)
        return _Figures(
            *(join.reduce(each, others) for join, each in zip(_JOINS, self, strict=True))
        )


_JOINS = [np.fmax] * 4 + [np.add] * 5


class ChannelWatch:
    """Figures over all the samples so far, by which the latest are judged."""

    def __init__(self, shape: tuple[int, ...], atol: float, step: float) -> None:
        """`shape` is a sample's, and `atol` the whole tensor's."""
        self._atol, self._step, self._size = atol, step, 0
        self._figures = _Figures(*np.zeros((len(_JOINS), *shape), np.float32))

    def tolerances_with(self, output: Array, reference: Array) -> ChannelTolerances | None:
        """None if every channel is held to just the tensor's."""
        if output.ndim < 2 or not self._atol:
            return None
        self._size += output.size
        # In shares of the peak, so that no square overflows.
        _add_figures(self._figures, output, reference, self._atol / SHARE_OF_PEAK)
        return _tolerances(self._figures, self._size, self._atol, self._step)


def _tolerances(figures: _Figures, size: int, atol: float, step: float) -> ChannelTolerances | None:
    shape, peak = figures.peak.shape, atol / SHARE_OF_PEAK
    axes = [axis for axis, length in enumerate(shape) if 1 < length <= size / _MIN_VALUES]
    floor = max(step / peak, _MIN_SHARE_OF_PEAK)
    shares, hints = np.full(shape, SHARE_OF_PEAK), []
    for axis in axes:
        channels = figures.along(axis)
        allowed = _allowed(channels, size // shape[axis], floor)
        np.minimum(
            shares,
            np.expand_dims(allowed, [at for at in range(len(shape)) if at != axis]),
            out=shares,
        )
        errors, place = channels.worst_error, f" of axis {axis + 1}" if axis else ""
        hints += [
            f"channel {at}{place} is off by {errors[at] * peak:.3g}, and its values reach only "
            f"{channels.peak[at] * peak:.3g}"
            + ("" if channels.output_peak[at] else "; it is all zeros")
            for at in np.flatnonzero((errors > allowed) & (errors <= SHARE_OF_PEAK))[:_MAX_NAMED]
        ]
    if (shares == SHARE_OF_PEAK).all():
        return None
    return ChannelTolerances(np.where(shares < SHARE_OF_PEAK, shares * peak, atol).ravel(), hints)


def _allowed(channels: _Figures, count: int, floor: float) -> Array:
    own = _SHARE_OF_CHANNEL * channels.peak
    # The samples so far may all be small beside the peak.
    is_large = own >= SHARE_OF_PEAK * min(1, channels.peak.max())
    worst_noise = channels.worst_noise[is_large].max()
    usual_noise = channels.noise_energy[is_large].sum() / max(
        1, channels.noise_count[is_large].sum()
    )
    # Noise can hide what little gets through a ReLU. It cannot empty a channel that is full of
    # values, nor be much worse there than elsewhere.
    is_full = (channels.nonzero_count >= count / 2) & (channels.peak > floor)
    is_lost = channels.output_peak <= own
    is_wrong = channels.error_energy > np.maximum(
        _SHARE_OF_CHANNEL**2 * channels.energy, _MARGIN_ON_USUAL_NOISE**2 * usual_noise * count
    )
    noise = np.where(is_full & (is_lost | is_wrong), 0, _MARGIN_ON_WORST_NOISE * worst_noise)
    allowed: Array = np.maximum(np.maximum(own, floor), noise)
    return allowed


def _add_figures(found: _Figures, output: Array, reference: Array, peak: float) -> None:
    step = max(1, _BLOCK_ELEMENTS // output[0].size)
    with np.errstate(all="ignore"):
        for first in range(0, len(output), step):
            ours, theirs = (
                each[first : first + step].astype(np.float64) / peak for each in (output, reference)
            )
            error, size = np.abs(ours - theirs), np.abs(theirs)
            error[~np.isfinite(error)] = size[~np.isfinite(size)] = 0
            noise = error * (size <= _SMALL_VALUES)
            values = (
                size,
                error,
                noise,
                np.abs(ours),
                size**2,
                error**2,
                noise**2,
                noise > 0,
                size > 0,
            )
            for join, total, each in zip(_JOINS, found, values, strict=True):
                join(total, join.reduce(each, axis=0), out=total)
