"""Tightens the default tolerance for channels whose values are small beside the tensor's peak.

A detector's scores lie beside boxes a thousand times as large, so a share of the peak would let
them be lost. But a layer's rounding noise does not shrink with a channel's values, so a near-dead
channel has to be allowed that noise. Detectors put their attributes on any axis, so each is tried.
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
# Fewer values, as in one sample's class scores, say nothing of how large a channel's values are.
_MIN_VALUES = 8
_BLOCK_ELEMENTS = 1 << 15
_MAX_NAMED = 3


class ChannelTolerances(NamedTuple):
    """Holds the default tolerance, as tightened for small channels."""

    by_element: Array  # for each element of a sample
    hints: list[str]  # on the channels that fail only their tighter tolerance


class _Totals(NamedTuple):
    """Holds figures for each element of a sample or for each channel, in shares of the peak."""

    peak: Array
    worst_error: Array
    worst_noise: Array
    output_peak: Array
    energy: Array
    error_energy: Array
    noise_energy: Array
    noise_count: Array
    nonzero_count: Array

    def by_channel(self, axis: int) -> "_Totals":
        others = _other_axes(axis, self.peak.ndim)
        pairs = zip(_REDUCERS, self, strict=True)
        return _Totals(*(reducer.reduce(totals, others) for reducer, totals in pairs))


# How each field of `_Totals` is combined: four maxima, then five sums.
_REDUCERS = [np.fmax] * 4 + [np.add] * 5


class ChannelTracker:
    """Keeps figures over all the samples so far, which set the tolerances for the latest."""

    def __init__(self, sample_shape: tuple[int, ...], atol: float, step: float) -> None:
        """`atol` is the default for the whole tensor, and `step` an integer output's scale."""
        self._shape = sample_shape
        self._atol = atol
        self._peak = atol / SHARE_OF_PEAK
        self._step = step
        self._size = 0
        self._totals = _Totals(*np.zeros((len(_REDUCERS), *sample_shape), np.float32))

    def update(self, output: Array, reference: Array) -> ChannelTolerances | None:
        """Takes the next samples. Returns None if every channel has just the tensor's tolerance."""
        if output.ndim < 2 or not self._atol:
            return None
        self._size += output.size
        step = max(1, _BLOCK_ELEMENTS // output[0].size)
        with np.errstate(all="ignore"):
            for start in range(0, len(output), step):
                self._add_block(output[start : start + step], reference[start : start + step])
        return self._tolerances()

    def _add_block(self, output: Array, reference: Array) -> None:
        # In shares of the peak, so that no square overflows.
        actual = output.astype(np.float64) / self._peak
        expected = reference.astype(np.float64) / self._peak
        error = np.abs(actual - expected)
        error[~np.isfinite(error)] = 0
        size = np.abs(expected)
        size[~np.isfinite(size)] = 0
        noise = error * (size <= _SMALL_VALUES)
        block = _Totals(
            peak=size,
            worst_error=error,
            worst_noise=noise,
            output_peak=np.abs(actual),
            energy=size**2,
            error_energy=error**2,
            noise_energy=noise**2,
            noise_count=noise > 0,
            nonzero_count=size > 0,
        )
        for reducer, totals, values in zip(_REDUCERS, self._totals, block, strict=True):
            reducer(totals, reducer.reduce(values, axis=0), out=totals)

    def _tolerances(self) -> ChannelTolerances | None:
        floor = max(self._step / self._peak, _MIN_SHARE_OF_PEAK)
        shares = np.full(self._shape, SHARE_OF_PEAK)
        hints = []
        for axis, length in enumerate(self._shape):
            if not 1 < length <= self._size / _MIN_VALUES:
                continue
            channels = self._totals.by_channel(axis)
            allowed = _allowed_errors(channels, self._size // length, floor)
            np.minimum(shares, np.expand_dims(allowed, _other_axes(axis, shares.ndim)), out=shares)
            fails_only_here = (channels.worst_error > allowed) & (
                channels.worst_error <= SHARE_OF_PEAK
            )
            for channel in np.flatnonzero(fails_only_here)[:_MAX_NAMED]:
                hints.append(self._describe(channels, channel, axis))
        if (shares == SHARE_OF_PEAK).all():
            return None
        by_element = np.where(shares < SHARE_OF_PEAK, shares * self._peak, self._atol)
        return ChannelTolerances(by_element.ravel(), hints)

    def _describe(self, channels: _Totals, channel: int, axis: int) -> str:
        name = f"channel {channel}"
        if axis:
            name += f" of axis {axis + 1}"
        hint = (
            f"{name} is off by {channels.worst_error[channel] * self._peak:.3g}, "
            f"and its values reach only {channels.peak[channel] * self._peak:.3g}"
        )
        if not channels.output_peak[channel]:
            hint += "; the output there is all zeros"
        return hint


def _other_axes(axis: int, ndim: int) -> tuple[int, ...]:
    return (*range(axis), *range(axis + 1, ndim))


def _allowed_errors(channels: _Totals, values_per_channel: int, floor: float) -> Array:
    """Returns each channel's tolerance: a share of its own peak, or else the layer's noise."""
    share_of_channel = _SHARE_OF_CHANNEL * channels.peak
    # The samples so far may all be small beside the peak.
    is_large = share_of_channel >= SHARE_OF_PEAK * min(1, channels.peak.max())
    worst_noise = channels.worst_noise[is_large].max()
    noise_count = max(1, channels.noise_count[is_large].sum())
    usual_noise = channels.noise_energy[is_large].sum() / noise_count
    # Noise can hide what little gets through a ReLU. It cannot empty a channel that is full of
    # values, nor be much worse there than elsewhere.
    is_full = (channels.nonzero_count >= values_per_channel / 2) & (channels.peak > floor)
    is_lost = channels.output_peak <= share_of_channel
    is_wrong = channels.error_energy > np.maximum(
        _SHARE_OF_CHANNEL**2 * channels.energy,
        _MARGIN_ON_USUAL_NOISE**2 * usual_noise * values_per_channel,
    )
    noise = np.where(is_full & (is_lost | is_wrong), 0, _MARGIN_ON_WORST_NOISE * worst_noise)
    allowed: Array = np.maximum(np.maximum(share_of_channel, floor), noise)
    return allowed
