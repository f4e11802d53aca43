"""Whether any part of an output has lost its signal, which a cosine over all of it would hide.

A part's loss is the energy of its error over that of what varies in it: 0 if it is right, and 1 if
it is no better than a constant.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlatool.checks.channel_groups import MIN_CONFIDENT_SCORE, MIN_VALUES, has_channels
from dlatool.checks.signal_profile import (
    ROUNDING_OF_PEAK,
    ROUNDING_OF_VALUES,
    ChannelGroup,
    SignalProfile,
)
from dlatool.checks.signal_sums import SampleSums, SignalSums
from dlatool.messages import counted
from dlatool.tensors.placement import Array

# The most that each kind of part may lose. Fewer values stray further by chance, and get more.
_MAX_LOSS_OF_GROUP = 1 / 3
_MAX_LOSS_OF_FEW_SAMPLES = 0.5
_MAX_LOSS_OF_CONFIDENT = 0.25
_MAX_LOSS_OF_FEW_CONFIDENT = 0.6
_MAX_LOSS_OF_ONE = 0.8  # sample or channel
_MAX_LOSS_OF_ONE_FINDING = 0.85
_FEW_SAMPLES = 8
_MAX_SIZE_RATIO = 1.3
# A part is flat if it has less than this share of its reference's variation.
_FLAT = 0.01
# A part is judged as a whole only if its signal is worth this many of its largest value.
_MIN_SPREAD = 3
# An error is not the usual noise if it has this many times the usual energy.
_STANDS_OUT = 10
# Among thousands of channels with fewer values, some are wrong by chance. None is flat by chance.
_MIN_VALUES_TO_BE_WRONG = 128
_SURE_SCORE = 0.5
_QUIET_SHARE_OF_SWING = 0.05
_DENSE_SHARE_OF_PEAK = 0.25


@dataclass(frozen=True, slots=True)
class SignalLoss:
    kept: float | None  # 1 less the loss of the worst group; None if nothing varies enough
    harm: float  # the worst loss of a group, of its confident values or of its average sample
    lost: list[str]  # each part that has lost too much, in words


def judge_signal(sums: SignalSums, files: Sequence[str] = ()) -> SignalLoss:
    """`files` are the samples', if each has its own."""
    profile = sums.profile
    losses = []
    harm = 0.0
    failed: dict[str, list[Array]] = {}  # the channels that have each problem
    lost_samples = np.zeros(profile.shape[0], bool)
    with np.errstate(all="ignore"):
        for at, group in enumerate(profile.groups):
            judge = _GroupJudge(profile, group, sums.of_group(at))
            if judge.loss is not None:
                losses.append(judge.loss)
            harm = max(harm, judge.harm)
            if problem := judge.problem():
                failed.setdefault(problem, []).append(group.members)
            else:
                lost_samples |= judge.lost_samples()
        lost = [
            problem.format(profile.name_group(np.sort(np.concatenate(members))))
            for problem, members in failed.items()
        ]
        if lost_samples.any():
            lost.append(_name_samples(np.flatnonzero(lost_samples), profile, files))
        lost = lost or _lost_channels(sums)
    kept = max(0.0, 1 - max(losses)) if losses else None
    return SignalLoss(kept, float(harm), lost)


class _GroupJudge:
    def __init__(self, profile: SignalProfile, group: ChannelGroup, sums: SampleSums) -> None:
        self._profile, self._group, self._sums = profile, group, sums
        self._count = math.prod(profile.shape[1:]) * len(group.members) // len(profile.baseline)
        self._is_quiet = group.holds_scores and group.swing < MIN_CONFIDENT_SCORE * profile.unit
        self._rounding = ROUNDING_OF_VALUES**2 * sums.energy + ROUNDING_OF_PEAK**2 * self._count
        self._is_significant = sums.energy.mean() > ROUNDING_OF_PEAK**2 * self._count
        self.loss = self._loss_as_a_whole()
        self.confident_loss = _share(sums.confident_error.sum(), sums.confident_energy.sum())
        self.sample_losses = self._sample_losses()

    @property
    def harm(self) -> float:
        loss = self.loss
        if loss is None:
            loss = _share(self._sums.error.sum(), self._sums.energy.sum()) * self._is_significant
        return max(loss, self.confident_loss, float(self.sample_losses.mean()))

    def problem(self) -> str | None:
        """In words, with a place for the group's name."""
        sums = self._sums
        has_few = self._profile.shape[0] < (_FEW_SAMPLES if self._profile.is_vector else 2)
        if (self.loss or 0) > (_MAX_LOSS_OF_FEW_SAMPLES if has_few else _MAX_LOSS_OF_GROUP):
            if not sums.output_energy.sum() > _FLAT**4 * sums.energy.sum():
                return "the signal of {} is lost: every value is 0"
            return f"the signal of {{}} is lost: {max(0, 1 - (self.loss or 0)):.0%} of it is left"
        is_few = np.count_nonzero(sums.confident_energy) < _FEW_SAMPLES
        if self.confident_loss > (_MAX_LOSS_OF_FEW_CONFIDENT if is_few else _MAX_LOSS_OF_CONFIDENT):
            share = math.sqrt(self.confident_loss)
            return f"the confident values of {{}} are lost: they are off by {share:.0%}"
        change = sums.change.sum()
        varies = change > self._rounding.sum() and not self._is_quiet
        if varies and sums.output_change.sum() < _FLAT * change:
            return "the signal of {} is lost: it is the same for every sample"
        if self.loss is not None and not self._is_quiet:
            ratio = math.sqrt(_share(sums.output_energy.sum(), sums.energy.sum()))
            is_scaled = sums.error.sum() <= 1.5 * (1 - ratio) ** 2 * sums.energy.sum()
            if is_scaled and not 1 / _MAX_SIZE_RATIO <= ratio <= _MAX_SIZE_RATIO:
                return f"the values of {{}} are {ratio:.3g} times the size of the reference's"
        return None

    def lost_samples(self) -> Array:
        sums, group = self._sums, self._group
        sure = _SURE_SCORE * self._profile.unit if group.holds_scores else 0.75 * group.swing
        has_lost_a_finding = (sums.swing >= sure) & (
            sums.confident_error > _MAX_LOSS_OF_ONE_FINDING * sums.confident_energy
        )
        lost: Array = has_lost_a_finding | (self.sample_losses > _MAX_LOSS_OF_ONE)
        return lost

    def _loss_as_a_whole(self) -> float | None:
        sums = self._sums
        error, signal = sums.error.sum(), sums.signal.sum()
        if self._profile.is_vector and self._count >= MIN_VALUES:
            # A shift of all a sample's class scores changes no class.
            error, signal = sums.varying_error.sum(), sums.variation.sum()
        if signal <= self._rounding.sum() or signal < _MIN_SPREAD * self._group.swing**2:
            return None
        if self._is_quiet:
            # With nothing to find, the scores are noise. Only their absence means anything.
            is_flat = sums.output_variation.sum() < _FLAT * sums.variation.sum()
            return 1.0 if is_flat else None
        return _share(error, signal)

    def _sample_losses(self) -> Array:
        sums, group = self._sums, self._group
        is_dense = sums.energy >= self._count * (_DENSE_SHARE_OF_PEAK * sums.peak) ** 2
        if group.holds_scores:
            is_dense &= self._count >= MIN_VALUES
            has_content = is_dense | (sums.confident_energy > 0)
        else:
            has_content = is_dense | (sums.swing > _QUIET_SHARE_OF_SWING * group.swing)
        varies = sums.variation > ROUNDING_OF_VALUES**2 * sums.energy
        is_flat = varies & (sums.output_variation < _FLAT * sums.variation)
        is_zero = (sums.output_energy < _FLAT**2 * sums.energy) & (self._count > 1)
        emptied: Array = (has_content & (is_flat | is_zero) & self._is_significant).astype(float)
        if group.holds_scores:
            return emptied
        losses: Array = np.maximum(emptied, np.where(has_content, self._wrong_shares(), 0))
        return losses

    def _wrong_shares(self) -> Array:
        """Each sample's loss, unless its error is just the noise that the others have too."""
        sums = self._sums
        of_values = _shares(sums.error, np.maximum(sums.energy, sums.output_energy))
        of_variation = _shares(
            sums.varying_error, np.maximum(sums.variation, sums.output_variation)
        )
        losses = np.maximum(of_values, of_variation)
        noise = _usual(sums.error[losses <= _MAX_LOSS_OF_ONE])
        if self._count < MIN_VALUES:
            # A few values can all be near zero.
            is_noise = sums.error <= _STANDS_OUT**2 * noise
        else:
            # A blank image has little variation to keep.
            is_noise = (sums.error <= 2 * noise) & (of_values <= _FLAT)
        is_excused = (is_noise & (losses > _MAX_LOSS_OF_ONE)) | (sums.error <= self._rounding)
        return np.where(is_excused, 0, losses)


def _lost_channels(sums: SignalSums) -> list[str]:
    """Those that are wrong by themselves, and by far more than the noise of their peers."""
    profile, problems = sums.profile, []
    for at, channels in enumerate(profile.axes):
        if not has_channels(channels):
            continue
        mean, mean_square, mean_error, mean_square_error = sums.by_axis[at] / channels.count
        error, variance = mean_square_error - mean_error**2, channels.deviation**2
        rounding = np.maximum(ROUNDING_OF_VALUES * channels.magnitude, ROUNDING_OF_PEAK)
        varies = channels.deviation > rounding
        is_spread = channels.count * variance >= _MIN_SPREAD * channels.swing**2
        is_quiet = channels.are_scores(profile.unit) & (channels.swing < _SURE_SCORE * profile.unit)
        is_wrong = error > _MAX_LOSS_OF_ONE * np.maximum(variance, mean_square - mean**2)
        if channels.count < _MIN_VALUES_TO_BE_WRONG:
            is_wrong &= mean_square - mean**2 < _FLAT * variance
        groups = [np.arange(len(variance))]
        if at == profile.channel_axis:
            groups = [group.members for group in profile.groups]
        is_lost = is_wrong & varies & is_spread & ~is_quiet
        for members in groups:
            peers = members[(varies & ~is_wrong & ~is_quiet)[members]]
            is_lost[members] &= error[members] > _STANDS_OUT * _usual(error[peers])
        if is_lost.any():
            name = profile.name_channels(np.flatnonzero(is_lost), at)
            problems.append(f"the signal of {name} is lost")
    return problems


def _name_samples(lost: Array, profile: SignalProfile, files: Sequence[str]) -> str:
    first = f"sample {lost[0]}"
    if len(files) == profile.shape[0]:
        first += f" ({files[lost[0]]})"
    others = f" and {counted(len(lost) - 1, 'other sample')}" if len(lost) > 1 else ""
    return f"the signal of {first}{others} is lost"


def _usual(errors: Array) -> float:
    return float(np.median(errors)) if len(errors) else 0.0


def _shares(parts: Array, wholes: Array) -> Array:
    """A share that has overflowed is infinite."""
    shares: Array = np.nan_to_num(
        np.where(wholes > 0, parts / wholes, 0), nan=np.inf, posinf=np.inf
    )
    return shares


def _share(part: float, whole: float) -> float:
    return float(_shares(np.asarray(part), np.asarray(whole)))
