"""Compares one output with its reference, as the samples come."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dlatool.checks.comparing.channel_tolerances import ChannelTolerances, ChannelTracker
from dlatool.checks.comparing.comparison import Comparison, SampleError, is_below
from dlatool.checks.comparing.diagnosis import diagnose
from dlatool.checks.comparing.foreground import ForegroundCheck
from dlatool.checks.comparing.limits import (
    MAX_STRAY_FACTOR,
    MAX_STRAY_SHARE,
    SHARE_OF_PEAK,
    Expectation,
)
from dlatool.checks.comparing.measures import Measures, Tolerance, blocks_of, samples_in
from dlatool.checks.outputs import OutputFormat
from dlatool.checks.signal.loss import measure_signal_loss
from dlatool.checks.signal.profile import SignalProfile
from dlatool.checks.signal.sums import SignalSums
from dlatool.checks.signal.thresholds import MIN_CONFIDENT_SCORE
from dlatool.tensors.conversion import dequantise
from dlatool.tensors.placement import Array
from dlatool.units import format_share

_NOTABLY_SATURATED = 0.05
_WORST_REPORTED = 5
_SATURATING_TYPES = ("int8", "int16")


class ClassGate(NamedTuple):
    """Describes a gate on an output's classes, such as --min-agreement, to its comparer.

    Such a gate decides alone, unless a constant output would pass it.
    """

    is_on_class_map: bool
    passes_a_constant: Callable[[], bool]  # known only after the last sample


class Comparer:
    """Measures one output's error, and checks it against an `Expectation`.

    It works in parts of a fixed size, so the verdict is the same however the samples come.
    """

    def __init__(
        self,
        name: str,
        stored: OutputFormat,
        expectation: Expectation,
        gate: ClassGate | None = None,
        samples: int | None = None,
    ) -> None:
        """`samples` is needed only if the output has several rows for each sample."""
        self.name = name
        self.reference = expectation.reference
        self.measures = Measures(samples_in(self.reference.shape))
        self._stored = stored
        self._expectation = expectation
        self._gate = gate
        self._samples = samples or samples_in(self.reference.shape)

        self._must_keep_signal = expectation.needs_signal_check or self._tolerance_hides_scores()
        self._signal: SignalSums | None = None
        self._foreground: ForegroundCheck | None = None
        if self._must_keep_signal:
            self._signal = SignalSums(self._profile)
        elif expectation.has_no_tolerance and gate and gate.is_on_class_map:
            # Class numbers are no signal: 14 is no nearer to 15 than 0 is.
            self._foreground = ForegroundCheck()
        elif expectation.has_no_tolerance:
            # Whether the gate can decide alone is known only at the end.
            self._signal = SignalSums(self._profile)

        self._channel_tracker: ChannelTracker | None = None
        if expectation.uses_default:
            self._channel_tracker = ChannelTracker(
                self.reference.shape[1:], expectation.tolerance.atol, stored.scale or 0
            )
        self._channel_tolerances: ChannelTolerances | None = None
        self._channel_hints: list[str] = []

        self._fitted_scale: float | None = None
        self._saturated = 0
        self._rows_in_a_part = self.reference.rows_for_whole_samples(self._samples)
        self._part: Array | None = None
        self._rows_in_part = 0
        self._rows_done = 0

    def add(self, values: Array) -> None:
        """Takes the output's next rows."""
        while len(values):
            if self._part is None:
                rows = min(self._rows_in_a_part, self.reference.shape[0] - self._rows_done)
                self._part = np.empty((rows, *values.shape[1:]), values.dtype)
            room = self._part[self._rows_in_part :][: len(values)]
            room[...] = values[: len(room)]
            values = values[len(room) :]
            self._rows_in_part += len(room)
            if self._rows_in_part == len(self._part):
                self._compare_part(self._part)
                self._part = None
                self._rows_in_part = 0

    def result(self, files: Sequence[str] = (), input_hints: Sequence[str] = ()) -> Comparison:
        """Gives the verdict. `files` name the samples, and `input_hints` go with a failure."""
        assert self._rows_done == self.reference.shape[0]
        measures = self.measures
        comparison = self._figures(files)
        outside = comparison.outside_share or 0
        is_close = not measures.unbounded and outside <= (comparison.max_outside or 0)
        signal_kept, lost_signal = self._check_signal(files)
        comparison = replace(comparison, signal_kept=signal_kept, lost_signal=lost_signal)
        if (
            is_close
            and not lost_signal
            and not is_below(measures.cosine, comparison.min_cosine)
            and not is_below(measures.sample_cosines.min(), comparison.min_sample_cosine)
        ):
            return comparison
        hints = [*input_hints, *self._causes(), *self._channel_hints]
        hints += self._integer_hints(comparison.saturated_share)
        passing_atol = None
        if not is_close and not lost_signal:
            passing_atol = self._atol_to_suggest()
        return replace(comparison, passed=False, hints=hints, passing_atol=passing_atol)

    @cached_property
    def _profile(self) -> SignalProfile:
        return SignalProfile(self.reference, self._samples, self._expectation.survey.finite_peak)

    def _tolerance_hides_scores(self) -> bool:
        """Whether a tolerance that suits a detector's boxes would pass any scores."""
        atol = self._expectation.tolerance.atol
        if self._expectation.has_no_tolerance or 2 * atol < MIN_CONFIDENT_SCORE:
            return False
        return self._profile.is_hidden_by(atol, only_scores=True)

    def _compare_part(self, values: Array) -> None:
        reference = self.reference.read(self._rows_done, self._rows_done + len(values))
        tolerance = self._expectation.tolerance
        if self._channel_tracker:
            self._channel_tolerances = self._channel_tracker.update(values, reference)
        if self._channel_tolerances:
            tolerance = replace(tolerance, by_element=self._channel_tolerances.by_element)
            self._channel_hints = self._channel_tolerances.hints or self._channel_hints
        first_position = self.measures.count
        self.measures.extend(values, reference, tolerance)
        if self.measures.worst_position >= first_position:
            self._worst_part = values, reference
        if self._signal:
            self._signal.add(self._in_real_units(values), reference)
        if self._foreground:
            self._foreground.add(values, reference)
        self._rows_done += len(values)
        self._saturated += _count_saturated(values, self._stored)

    def _in_real_units(self, values: Array) -> Array:
        """Fits a scale to integers that have none, since they match floats only up to a factor."""
        is_unscaled = self._stored.step and not self._stored.scale
        if not (is_unscaled and self._expectation.has_float_reference):
            return values
        self._fitted_scale = self._fitted_scale or abs(self.measures.best_factor)
        return values * self._fitted_scale

    def _figures(self, files: Sequence[str]) -> Comparison:
        """Returns the limits and the measured figures, as for a pass."""
        measures = self.measures
        expectation = self._expectation
        max_error = measures.max_error
        mean_error = float(measures.error_sum / measures.count)
        if measures.unbounded:
            max_error = mean_error = math.inf
        atol = rtol = outside_share = None
        if not expectation.has_no_tolerance:
            atol = expectation.tolerance.atol
            rtol = expectation.tolerance.rtol
            outside_share = measures.outside / measures.count
        smallest_atol = None
        if self._channel_tolerances:
            smallest_atol = float(self._channel_tolerances.by_element.min())
        saturated_share = None
        if self._stored.dtype in _SATURATING_TYPES:
            saturated_share = self._saturated / measures.count
        worst_index = np.unravel_index(measures.worst_position, self.reference.shape)
        return Comparison(
            name=self.name,
            passed=True,
            atol=atol,
            smallest_atol=smallest_atol,
            rtol=rtol,
            max_steps=expectation.max_steps,
            max_outside=self._max_outside(),
            min_cosine=expectation.options.min_cosine,
            min_sample_cosine=expectation.options.min_sample_cosine,
            max_abs_error=max_error,
            mean_abs_error=mean_error,
            outside_share=outside_share,
            cosine=measures.cosine,
            snr_db=measures.snr_db,
            worst_index=list(map(int, worst_index)),
            worst_samples=_worst_samples(measures, files),
            nan_count=measures.nan_count,
            inf_count=measures.inf_count,
            max_error_steps=max_error / self._stored.step if self._stored.step else None,
            saturated_share=saturated_share,
        )

    def _max_outside(self) -> float | None:
        expectation = self._expectation
        max_stray_error = MAX_STRAY_FACTOR * expectation.tolerance.atol
        if expectation.allows_strays and self.measures.max_error <= max_stray_error:
            return MAX_STRAY_SHARE
        return expectation.options.max_outside

    def _check_signal(self, files: Sequence[str]) -> tuple[float | None, list[str]]:
        """Returns the share of signal kept and what is lost, unless the other limits suffice."""
        if not (self._must_keep_signal or (self._gate and self._gate.passes_a_constant())):
            return None, []
        if self._foreground:
            return None, self._foreground.problems()
        # NaN fails by itself, and would only look like a lost signal.
        if self._signal is None or self.measures.unbounded:
            return None, []
        signal = measure_signal_loss(self._signal, files)
        return signal.kept, signal.lost

    def _atol_to_suggest(self) -> float | None:
        """Returns an --atol that would pass, unless it would pass a constant too."""
        atol = _passing_atol(self.measures)
        if atol is None or self._channel_hints:
            return None
        if self._expectation.survey.constant_is_within(atol) or self._profile.is_hidden_by(atol):
            return None
        return atol

    def _causes(self) -> list[str]:
        """Looks for a usual mistake, if the error is too large to be rounding."""
        tolerance = self._expectation.tolerance
        default_atol = SHARE_OF_PEAK * self._expectation.survey.finite_peak
        loose = Tolerance(max(tolerance.atol, default_atol), tolerance.rtol)
        if self.measures.unbounded or self.measures.max_error > loose.atol:
            return diagnose(*self._worst_part, self.measures, loose)
        return []

    def _integer_hints(self, saturated_share: float | None) -> list[str]:
        if saturated_share is None:
            return []
        hints = []
        if saturated_share > _NOTABLY_SATURATED:
            hints.append(f"{format_share(saturated_share)} of the output is saturated")
        if self._stored.scale is None and self._expectation.has_float_reference:
            hints.append(
                f"the output is {self._stored.dtype} with no scale; "
                "give --calib or --scale NAME=VALUE"
            )
        return hints


def _worst_samples(measures: Measures, files: Sequence[str]) -> list[SampleError]:
    """Lists the samples with the most relative error, the lowest cosine and the largest error."""
    cosines = measures.sample_cosines
    errors = measures.sample_errors
    energies = measures.reference_energy
    # A sample whose reference is all zeros is measured against the mean of the others.
    relative = measures.error_energy / np.where(energies > 0, energies, energies.mean() or 1)
    relative = np.where(measures.unbounded_by_sample > 0, np.inf, relative)
    order = np.argsort(-relative, kind="stable")
    worst = [*order[:_WORST_REPORTED].tolist(), int(cosines.argmin()), int(errors.argmax())]
    return [
        SampleError(
            index=index,
            file=files[index] if len(files) == len(errors) else None,
            max_abs_error=float(errors[index]),
            cosine=float(cosines[index]),
        )
        for index in dict.fromkeys(worst)
    ]


def _passing_atol(measures: Measures) -> float | None:
    """Returns the least --atol that would pass, rounded up to two digits for copying."""
    if measures.unbounded or not math.isfinite(measures.least_atol):
        return None
    rounded = float(f"{measures.least_atol:.2g}")
    if rounded >= measures.least_atol:
        return rounded
    last_digit = 10 ** (math.floor(math.log10(rounded)) - 1)
    return float(f"{rounded + last_digit:.2g}")


def _count_saturated(values: Array, stored: OutputFormat) -> int:
    if stored.dtype not in _SATURATING_TYPES:
        return 0
    limits = np.iinfo(stored.dtype)
    lowest, highest = dequantise(np.array([limits.min, limits.max], stored.dtype), stored.scale)
    return sum(int(((block == lowest) | (block == highest)).sum()) for block in blocks_of(values))
