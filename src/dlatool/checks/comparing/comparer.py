"""One output against its reference, as its samples come."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dlatool.checks.comparing.channel_tolerances import ChannelTolerances, ChannelWatch
from dlatool.checks.comparing.comparison import Comparison, SampleError, is_below
from dlatool.checks.comparing.diagnosis import diagnose
from dlatool.checks.comparing.limits import (
    MAX_STRAY_FACTOR,
    MAX_STRAY_SHARE,
    SHARE_OF_PEAK,
    Expectation,
)
from dlatool.checks.comparing.measures import Measures, Tolerance, blocks_of, samples_in
from dlatool.checks.metrics.agreement import Agreement
from dlatool.checks.outputs import OutputFormat
from dlatool.checks.signal.channel_groups import MIN_CONFIDENT_SCORE
from dlatool.checks.signal.loss import SignalLoss, measure_signal_loss
from dlatool.checks.signal.profile import SignalProfile, rows_in_a_part
from dlatool.checks.signal.sums import SignalSums
from dlatool.tensors.conversion import dequantise
from dlatool.tensors.placement import Array
from dlatool.units import format_share

_NOTABLY_SATURATED = 0.05
_WORST_SHOWN = 5
_SATURATING = ("int8", "int16")


class Comparer:
    """It works in parts of a fixed size, so the verdict is the same however the samples come."""

    def __init__(
        self,
        name: str,
        stored: OutputFormat,
        expected: Expectation,
        agreement: Agreement | None = None,
        samples: int | None = None,
    ) -> None:
        """`samples` is for an output that has several rows for each."""
        self.name, self.reference = name, expected.reference
        self._stored, self._expected, self._agreement = stored, expected, agreement
        self._samples = samples or samples_in(self.reference.shape)
        self._rows_in_a_part = rows_in_a_part(self.reference, self._samples)
        self.measures = Measures(samples_in(self.reference.shape))
        self._must_keep_signal = expected.needs_signal_check or self._hides_scores()
        # Whether a gate on the classes can decide alone is known only at the end.
        may_need_signal = self._must_keep_signal or expected.has_no_tolerance
        # The numbers of classes are no signal: 14 is no nearer to 15 than 0 is.
        if agreement and agreement.is_for_a_class_map and not self._must_keep_signal:
            may_need_signal = False
        self._signal = SignalSums(self._profile) if may_need_signal else None
        self._step_size: float | None = None
        self._watch = None
        if expected.is_default and not expected.has_no_tolerance:
            self._watch = ChannelWatch(
                self.reference.shape[1:], expected.tolerance.atol, stored.scale or 0
            )
        self._channels: ChannelTolerances | None = None
        self._channel_hints: list[str] = []
        self._part: Array | None = None
        self._rows_done = self._rows_waiting = self._saturated = 0

    @cached_property
    def _profile(self) -> SignalProfile:
        return SignalProfile(self.reference, self._samples, self._expected.survey.finite_peak)

    def _hides_scores(self) -> bool:
        """Whether a tolerance that suits a detector's boxes would pass any scores."""
        atol = self._expected.tolerance.atol
        if self._expected.has_no_tolerance or 2 * atol < MIN_CONFIDENT_SCORE:
            return False
        return self._profile.is_blinded_by(atol, only_scores=True)

    def add(self, values: Array) -> None:
        while len(values):
            if self._part is None:
                rows = min(self._rows_in_a_part, self.reference.shape[0] - self._rows_done)
                self._part = np.empty((rows, *values.shape[1:]), values.dtype)
            room = self._part[self._rows_waiting :][: len(values)]
            room[...], values = values[: len(room)], values[len(room) :]
            self._rows_waiting += len(room)
            if self._rows_waiting == len(self._part):
                self._judge(self._part)
                self._part, self._rows_waiting = None, 0

    def _judge(self, values: Array) -> None:
        reference = self.reference.read(self._rows_done, self._rows_done + len(values))
        tolerance, measures = self._expected.tolerance, self.measures
        self._channels = self._watch.tolerances_with(values, reference) if self._watch else None
        if self._channels:
            tolerance = replace(tolerance, by_element=self._channels.by_element)
            self._channel_hints = self._channels.hints or self._channel_hints
        if self._agreement:
            self._agreement.add(values, reference)
        count_before = measures.count
        measures.extend(values, reference, tolerance)
        if not count_before or measures.worst_position >= count_before:
            self._worst_part = values, reference
        if self._signal:
            self._signal.add(self._in_real_units(values), reference)
        self._rows_done += len(values)
        self._saturated += _count_saturated(values, self._stored)

    def _in_real_units(self, values: Array) -> Array:
        """Integers with no scale can match floats only up to a factor, so that is fitted."""
        if self._stored.scale or not (self._stored.step and self._expected.holds_floats):
            return values
        self._step_size = self._step_size or abs(self.measures.best_factor)
        return values * self._step_size

    def signal_loss(self, files: Sequence[str] = ()) -> SignalLoss | None:
        """None if the stated tolerance, or a gate on the classes, decides alone."""
        gate_is_idle = self._agreement is not None and self._agreement.is_met_by_a_constant
        if self._signal and (self._must_keep_signal or gate_is_idle):
            return measure_signal_loss(self._signal, files)
        return None

    def _lost_foreground(self) -> list[str]:
        """For a class map whose only gate would pass an output that is all background."""
        agreement = self._agreement
        if not (agreement and agreement.is_for_a_class_map and self._expected.has_no_tolerance):
            return []
        return agreement.lost_foreground() if agreement.is_met_by_a_constant else []

    def result(self, files: Sequence[str] = (), hints: Sequence[str] = ()) -> Comparison:
        """`files` are the samples'. `hints` are what is known of the inputs, in case it fails."""
        assert self._rows_done == self.reference.shape[0]
        expected, measures, channels = self._expected, self.measures, self._channels
        options, tolerance = expected.options, expected.tolerance
        outside = measures.outside / measures.count
        max_outside = options.max_outside
        if expected.allows_strays and measures.max_error <= MAX_STRAY_FACTOR * tolerance.atol:
            max_outside = MAX_STRAY_SHARE
        is_close = not measures.unbounded and (
            expected.has_no_tolerance or outside <= (max_outside or 0)
        )
        # NaN fails by itself, and would only look like a lost signal.
        signal = None if measures.unbounded else self.signal_loss(files)
        lost = signal.lost if signal else self._lost_foreground()
        passed = (
            is_close
            and not lost
            and not is_below(measures.cosine, options.min_cosine)
            and not is_below(measures.sample_cosines.min(), options.min_sample_cosine)
        )
        saturated = self._saturated / measures.count if self._stored.dtype in _SATURATING else None
        reasons = []
        if not passed:
            reasons = [
                *hints,
                *self._causes(),
                *self._channel_hints,
                *self._integer_hints(saturated),
            ]
        max_error = math.inf if measures.unbounded else measures.max_error
        return Comparison(
            name=self.name,
            passed=passed,
            hints=reasons,
            atol=None if expected.has_no_tolerance else tolerance.atol,
            smallest_atol=float(channels.by_element.min()) if channels else None,
            rtol=None if expected.has_no_tolerance else tolerance.rtol,
            max_steps=expected.max_steps,
            max_outside=max_outside,
            min_cosine=options.min_cosine,
            min_sample_cosine=options.min_sample_cosine,
            max_abs_error=max_error,
            mean_abs_error=math.inf
            if measures.unbounded
            else float(measures.error_sum / measures.count),
            outside_share=None if expected.has_no_tolerance else outside,
            cosine=measures.cosine,
            snr_db=measures.snr_db,
            worst_index=[
                int(at) for at in np.unravel_index(measures.worst_position, self.reference.shape)
            ],
            worst_samples=_worst_samples(measures, files),
            nan_count=measures.nan_count,
            inf_count=measures.inf_count,
            max_error_steps=max_error / self._stored.step if self._stored.step else None,
            saturated_share=saturated,
            passing_atol=None if is_close or lost else self._atol_to_offer(),
            signal_kept=signal.kept if signal else None,
            lost_signal=lost,
        )

    def _atol_to_offer(self) -> float | None:
        """One that would pass, unless it would pass a constant too."""
        atol = _passing_atol(self.measures)
        if atol is None or self._channel_hints:
            return None
        low, high = self._expected.survey.constant_range
        if low - atol <= high + atol or self._profile.is_blinded_by(atol):
            return None
        return atol

    def _causes(self) -> list[str]:
        tolerance, measures = self._expected.tolerance, self.measures
        loose = Tolerance(
            max(tolerance.atol, SHARE_OF_PEAK * self._expected.survey.finite_peak), tolerance.rtol
        )
        is_far = measures.unbounded or measures.max_error > loose.atol
        return diagnose(*self._worst_part, measures, loose) if is_far else []

    def _integer_hints(self, saturated: float | None) -> list[str]:
        if saturated is None:
            return []
        hints = []
        if saturated > _NOTABLY_SATURATED:
            hints.append(f"{format_share(saturated)} of the output is saturated")
        if self._stored.scale is None and self._expected.holds_floats:
            hints.append(
                f"the output is {self._stored.dtype} with no scale; "
                "give --calib or --scale NAME=VALUE"
            )
        return hints


def _worst_samples(measures: Measures, files: Sequence[str]) -> list[SampleError]:
    """By error relative to the reference. The least cosine and the largest error are among them."""
    is_unbounded, cosines = measures.unbounded_by_sample > 0, measures.sample_cosines
    errors = measures.sample_errors
    energies = measures.reference_energy
    # A sample whose reference is all zeros is measured against the others'.
    relative = measures.error_energy / np.where(energies > 0, energies, energies.mean() or 1)
    order = np.argsort(-np.where(is_unbounded, np.inf, relative), kind="stable")
    chosen = [*order[:_WORST_SHOWN].tolist(), int(cosines.argmin()), int(errors.argmax())]
    return [
        SampleError(
            at,
            files[at] if len(files) == len(errors) else None,
            float(errors[at]),
            float(cosines[at]),
        )
        for at in dict.fromkeys(chosen)
    ]


def _passing_atol(measures: Measures) -> float | None:
    """Rounded up to two digits, so that it can be copied into --atol."""
    if measures.unbounded or not math.isfinite(measures.least_atol):
        return None
    rounded = float(f"{measures.least_atol:.2g}")
    if rounded >= measures.least_atol:
        return rounded
    return float(f"{rounded + 10 ** (math.floor(math.log10(rounded)) - 1):.2g}")


def _count_saturated(values: Array, stored: OutputFormat) -> int:
    if stored.dtype not in _SATURATING:
        return 0
    limits = np.iinfo(stored.dtype)
    least, most = dequantise(np.array([limits.min, limits.max], stored.dtype), stored.scale)
    return sum(int(((block == least) | (block == most)).sum()) for block in blocks_of(values))
