"""Whether any part of an output has lost its signal, which a cosine over all of it would hide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlatool.checks.signal.channel_groups import MIN_CONFIDENT_SCORE, MIN_VALUES
from dlatool.checks.signal.lost_channels import lost_channels
from dlatool.checks.signal.lost_samples import has_lost_its_findings, sample_losses
from dlatool.checks.signal.profile import ChannelGroup, SignalProfile
from dlatool.checks.signal.sums import SampleSums, SignalSums
from dlatool.checks.signal.thresholds import FLAT, MAX_LOSS_OF_ONE, MIN_SPREAD, share
from dlatool.messages import counted
from dlatool.tensors.placement import Array

# The most that may be lost, and the most where there are few samples, which stray further.
_MAX_LOSS, _MAX_LOSS_OF_FEW = 1 / 3, 0.5
_MAX_CONFIDENT_LOSS, _MAX_CONFIDENT_LOSS_OF_FEW = 0.25, 0.6
_MAX_FADED_SHARE, _MAX_FADED_SHARE_OF_FEW = 0.25, 0.5
_FEW_SAMPLES = 8
_MIN_FADED = 3
_MAX_SIZE_RATIO = 1.3
# Of the changes from sample to sample, on both sides. Fewer values can be unrelated by chance.
_MIN_CORRELATION, _MIN_VALUES_TO_CORRELATE = 0.2, 100


@dataclass(frozen=True, slots=True)
class SignalLoss:
    kept: float | None  # 1 less the loss of the worst group; None if nothing varies enough
    harm: float  # the worst loss of a group, of its confident values or of its average sample
    lost: list[str]  # each part that has lost too much, in words


def measure_signal_loss(sums: SignalSums, files: Sequence[str] = ()) -> SignalLoss:
    """`files` are the samples', if each has its own."""
    profile = sums.profile
    failed: dict[str, list[Array]] = {}  # the channels that have each problem
    is_sample_lost = np.zeros(profile.shape[0], bool)
    with np.errstate(all="ignore"):
        judges = [
            _GroupJudge(profile, group, sums.of_group(at))
            for at, group in enumerate(profile.groups)
        ]
        for group, judge in zip(profile.groups, judges, strict=True):
            if problem := judge.problem():
                failed.setdefault(problem, []).append(group.members)
            else:
                is_sample_lost |= judge.lost_samples()
        lost = [
            problem.format(profile.name_group(np.sort(np.concatenate(members))))
            for problem, members in failed.items()
        ]
        lost = lost or lost_channels(sums)
        harm = max(judge.harm for judge in judges)
    if is_sample_lost.any():
        lost.append(_name_samples(np.flatnonzero(is_sample_lost), profile, files))
    losses = [judge.loss for judge in judges if judge.loss is not None]
    return SignalLoss(max(0.0, 1 - max(losses)) if losses else None, harm, lost)


class _GroupJudge:
    """Each problem is in words, with a place for the group's name."""

    def __init__(self, profile: SignalProfile, group: ChannelGroup, sums: SampleSums) -> None:
        self._profile, self._group, self._sums = profile, group, sums
        self._is_quiet = group.holds_scores and group.swing < MIN_CONFIDENT_SCORE * profile.unit
        self._rounding = sums.rounding(group).sum()
        self._confident_loss = share(sums.confident_error.sum(), sums.confident_energy.sum())
        self._sample_losses = sample_losses(group, sums)
        self.loss = self._loss_as_a_whole()

    @property
    def harm(self) -> float:
        sums, loss = self._sums, self.loss
        if loss is None:
            is_significant = sums.is_significant(self._group)
            loss = share(sums.error.sum(), sums.energy.sum()) if is_significant else 0
        faded = share(sums.faded.sum(), sums.findings.sum())
        return max(loss, self._confident_loss, faded, float(self._sample_losses.mean()))

    def problem(self) -> str | None:
        return self._as_a_whole() or self._in_findings() or self._in_changes() or self._in_size()

    def lost_samples(self) -> Array:
        has_lost = has_lost_its_findings(self._group, self._sums, self._profile.unit)
        lost: Array = has_lost | (self._sample_losses > MAX_LOSS_OF_ONE)
        return lost

    def _loss_as_a_whole(self) -> float | None:
        sums = self._sums
        error, signal = sums.error.sum(), sums.signal.sum()
        if self._profile.is_vector and self._group.count >= MIN_VALUES:
            # A shift of all a sample's class scores changes no class.
            error, signal = sums.varying_error.sum(), sums.variation.sum()
        if signal <= self._rounding or signal < MIN_SPREAD * self._group.swing**2:
            return None
        if self._is_quiet:
            # With nothing to find, the scores are noise. Only their absence means anything.
            is_flat = sums.output_variation.sum() < FLAT * sums.variation.sum()
            return 1.0 if is_flat else None
        return share(error, signal)

    def _as_a_whole(self) -> str | None:
        sums, profile = self._sums, self._profile
        has_few = profile.shape[0] < (_FEW_SAMPLES if profile.is_vector else 2)
        if self.loss is None or self.loss <= (_MAX_LOSS_OF_FEW if has_few else _MAX_LOSS):
            return None
        if not sums.output_energy.sum() > FLAT**4 * sums.energy.sum():
            return "the signal of {} is lost: every value is 0"
        return f"the signal of {{}} is lost: {max(0, 1 - self.loss):.0%} of it is left"

    def _in_findings(self) -> str | None:
        sums = self._sums
        faded, findings = int(sums.faded.sum()), int(sums.findings.sum())
        has_few = np.count_nonzero(sums.findings) < _FEW_SAMPLES
        most = _MAX_FADED_SHARE_OF_FEW if has_few else _MAX_FADED_SHARE
        if faded >= _MIN_FADED and faded > most * findings:
            return f"the confident values of {{}} are lost: {faded:,} of {findings:,} have faded"
        has_few = np.count_nonzero(sums.confident_energy) < _FEW_SAMPLES
        if self._confident_loss > (_MAX_CONFIDENT_LOSS_OF_FEW if has_few else _MAX_CONFIDENT_LOSS):
            error = math.sqrt(self._confident_loss)
            return f"the confident values of {{}} are lost: they are off by {error:.0%}"
        return None

    def _in_changes(self) -> str | None:
        """A pattern that all the samples share is no sign that the output follows its input."""
        sums = self._sums
        theirs, ours = sums.change.sum(), sums.output_change.sum()
        if self._is_quiet or theirs <= self._rounding:
            return None
        if ours < FLAT * theirs:
            return "the signal of {} is lost: it is the same for every sample"
        has_enough = self._group.count * (len(sums.change) - 1) >= _MIN_VALUES_TO_CORRELATE
        correlation = sums.common_change.sum() / math.sqrt(theirs * ours)
        if has_enough and not self._group.holds_scores and correlation < _MIN_CORRELATION:
            return "the signal of {} is lost: it does not follow the changes between samples"
        return None

    def _in_size(self) -> str | None:
        sums = self._sums
        if self.loss is None or self._is_quiet:
            return None
        ratio = math.sqrt(share(sums.output_energy.sum(), sums.energy.sum()))
        is_a_multiple = sums.error.sum() <= 1.5 * (1 - ratio) ** 2 * sums.energy.sum()
        if is_a_multiple and not 1 / _MAX_SIZE_RATIO <= ratio <= _MAX_SIZE_RATIO:
            return f"the values of {{}} are {ratio:.3g} times the size of the reference's"
        return None


def _name_samples(lost: Array, profile: SignalProfile, files: Sequence[str]) -> str:
    first = f"sample {lost[0]}"
    if len(files) == profile.shape[0]:
        first += f" ({files[lost[0]]})"
    others = f" and {counted(len(lost) - 1, 'other sample')}" if len(lost) > 1 else ""
    return f"the signal of {first}{others} is lost"
