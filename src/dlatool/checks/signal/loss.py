"""Decides whether any part of an output has lost its signal, which one cosine would hide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dlatool.checks.signal.lost_channels import describe_lost_channels
from dlatool.checks.signal.lost_samples import have_lost_findings, sample_losses
from dlatool.checks.signal.profile import ChannelGroup, SignalProfile
from dlatool.checks.signal.sums import SampleSums, SignalSums
from dlatool.checks.signal.thresholds import (
    FLAT,
    MAX_LOSS_OF_ONE,
    MIN_CONFIDENT_SCORE,
    MIN_SPREAD,
    MIN_VALUES,
    share,
)
from dlatool.messages import counted
from dlatool.tensors.placement import Array

_FEW_SAMPLES = 8


class _Limit(NamedTuple):
    """A maximum, and a looser one for few samples, which stray further by chance."""

    usual: float
    with_few: float

    def for_samples(self, count: int, few: int = _FEW_SAMPLES) -> float:
        return self.with_few if count < few else self.usual


_MAX_LOSS = _Limit(1 / 3, with_few=0.5)
_MAX_CONFIDENT_LOSS = _Limit(0.25, with_few=0.6)
_MAX_FADED_SHARE = _Limit(0.25, with_few=0.5)
_MIN_FADED = 3
# A map of other values has a few outliers where nothing is found, and noise moves those freely.
_MIN_FADED_OUTLIERS = 16
_MAX_SIZE_RATIO = 1.3
# Between the output's and the reference's changes from sample to sample.
_MIN_CORRELATION = 0.2
# Fewer values can be unrelated by chance.
_MIN_VALUES_TO_CORRELATE = 100


@dataclass(frozen=True, slots=True)
class SignalLoss:
    """Says how much of its reference's signal an output has lost, and where."""

    kept: float | None  # 1 minus the loss of the worst group; None if nothing varies enough
    worst: float  # the worst loss of a group, of its confident values or of its average sample
    lost: list[str]  # a sentence for each part that has lost too much


def measure_signal_loss(sums: SignalSums, files: Sequence[str] = ()) -> SignalLoss:
    """Checks each group of channels, then each channel and sample. `files` name the samples."""
    profile = sums.profile
    groups_by_problem: dict[str, list[Array]] = {}
    is_sample_lost = np.zeros(profile.shape[0], bool)
    losses = []
    worst_losses = []
    with np.errstate(all="ignore"):
        for index, group in enumerate(profile.groups):
            check = _GroupCheck(profile, group, sums.for_group(index))
            worst_losses.append(check.worst_loss())
            if check.loss is not None:
                losses.append(check.loss)
            problem = check.problem()
            if problem:
                groups_by_problem.setdefault(problem, []).append(group.members)
            else:
                is_sample_lost |= check.lost_samples()
        lost = [
            problem.format(profile.name_group(np.sort(np.concatenate(groups))))
            for problem, groups in groups_by_problem.items()
        ]
        if not lost:
            lost = describe_lost_channels(sums)
    if is_sample_lost.any():
        lost.append(_describe_lost_samples(is_sample_lost, files))
    kept = max(0.0, 1 - max(losses)) if losses else None
    return SignalLoss(kept, max(worst_losses), lost)


class _GroupCheck:
    """Looks for the ways in which one group of channels can lose its signal."""

    def __init__(self, profile: SignalProfile, group: ChannelGroup, sums: SampleSums) -> None:
        self._profile = profile
        self._group = group
        self._sums = sums
        self._is_quiet = group.has_scores and group.swing < MIN_CONFIDENT_SCORE * profile.unit
        self._rounding = sums.rounding(group).sum()
        self._confident_loss = share(sums.confident_error.sum(), sums.confident_energy.sum())
        self._sample_losses = sample_losses(group, sums)
        self.loss = self._overall_loss()

    def worst_loss(self) -> float:
        sums = self._sums
        loss = self.loss or 0
        if self.loss is None and sums.is_significant(self._group):
            loss = share(sums.error.sum(), sums.energy.sum())
        faded = share(sums.faded.sum(), sums.findings.sum())
        return max(loss, self._confident_loss, faded, float(self._sample_losses.mean()))

    def problem(self) -> str | None:
        """Returns the first problem as a sentence, with {} in place of the group's name."""
        return (
            self._overall_problem()
            or self._findings_problem()
            or self._changes_problem()
            or self._size_problem()
        )

    def lost_samples(self) -> Array:
        lost_findings = have_lost_findings(self._group, self._sums, self._profile.unit)
        lost: Array = lost_findings | (self._sample_losses > MAX_LOSS_OF_ONE)
        return lost

    def _overall_loss(self) -> float | None:
        """Returns None if the group has too little signal to measure."""
        sums = self._sums
        if self._profile.is_vector and self._group.count >= MIN_VALUES:
            # A shift of all a sample's class scores changes no class.
            error = sums.varying_error.sum()
            signal = sums.variation.sum()
        else:
            error = sums.error.sum()
            signal = sums.signal.sum()
        if signal <= self._rounding or signal < MIN_SPREAD * self._group.swing**2:
            return None
        if not self._is_quiet:
            return share(error, signal)
        # With nothing to find, the scores are noise. Only their absence means anything.
        if sums.output_variation.sum() < FLAT * sums.variation.sum():
            return 1.0
        return None

    def _overall_problem(self) -> str | None:
        sums = self._sums
        few = _FEW_SAMPLES if self._profile.is_vector else 2
        if self.loss is None or self.loss <= _MAX_LOSS.for_samples(self._profile.shape[0], few):
            return None
        if not sums.output_energy.sum() > FLAT**4 * sums.energy.sum():
            return "the signal of {} is lost: every value is 0"
        return f"the signal of {{}} is lost: {max(0, 1 - self.loss):.0%} of it is left"

    def _findings_problem(self) -> str | None:
        sums = self._sums
        faded = int(sums.faded.sum())
        findings = int(sums.findings.sum())
        max_faded = _MAX_FADED_SHARE.for_samples(int(np.count_nonzero(sums.findings)))
        has_findings = self._group.has_scores or self._profile.are_logits[self._group.members].any()
        min_faded = _MIN_FADED if has_findings or self._profile.is_vector else _MIN_FADED_OUTLIERS
        if faded >= min_faded and faded > max_faded * findings:
            return f"the confident values of {{}} are lost: {faded:,} of {findings:,} have faded"
        max_loss = _MAX_CONFIDENT_LOSS.for_samples(int(np.count_nonzero(sums.confident_energy)))
        if self._confident_loss > max_loss:
            error = math.sqrt(self._confident_loss)
            return f"the confident values of {{}} are lost: they are off by {error:.0%}"
        return None

    def _changes_problem(self) -> str | None:
        """Checks that the output follows its input, which a pattern in every sample can hide."""
        sums = self._sums
        reference_change = sums.change.sum()
        output_change = sums.output_change.sum()
        if self._is_quiet or reference_change <= self._rounding:
            return None
        if output_change < FLAT * reference_change:
            return "the signal of {} is lost: it is the same for every sample"
        has_enough = self._group.count * (len(sums.change) - 1) >= _MIN_VALUES_TO_CORRELATE
        correlation = sums.common_change.sum() / math.sqrt(reference_change * output_change)
        if has_enough and not self._group.has_scores and correlation < _MIN_CORRELATION:
            return "the signal of {} is lost: it does not follow the changes between samples"
        return None

    def _size_problem(self) -> str | None:
        sums = self._sums
        if self.loss is None or self._is_quiet:
            return None
        ratio = math.sqrt(share(sums.output_energy.sum(), sums.energy.sum()))
        is_a_multiple = sums.error.sum() <= 1.5 * (1 - ratio) ** 2 * sums.energy.sum()
        if is_a_multiple and not 1 / _MAX_SIZE_RATIO <= ratio <= _MAX_SIZE_RATIO:
            return f"the values of {{}} are {ratio:.3g} times the size of the reference's"
        return None


def _describe_lost_samples(is_lost: Array, files: Sequence[str]) -> str:
    first, *others = np.flatnonzero(is_lost).tolist()
    samples = f"sample {first}"
    if len(files) == len(is_lost):
        samples += f" ({files[first]})"
    if others:
        samples += f" and {counted(len(others), 'other sample')}"
    return f"the signal of {samples} is lost"
