"""One output against its reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dlatool.checks.channels import channel_tolerances
from dlatool.checks.hints import diagnose
from dlatool.checks.limits import SHARE_OF_PEAK, Expectation, Stored
from dlatool.checks.measures import Measures, Tolerance, blocks_of, finite_peak, measure
from dlatool.tensors.conversion import dequantised
from dlatool.tensors.placement import Array
from dlatool.units import format_share

_NOTABLY_SATURATED = 0.05
_WORST_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Output:
    name: str
    values: Array
    stored: Stored


@dataclass(frozen=True, slots=True)
class SampleError:
    index: int
    file: str | None
    max_abs_error: float
    cosine: float

    def __str__(self) -> str:
        return f"sample {self.index}" + (f" ({self.file})" if self.file else "")


@dataclass(frozen=True, slots=True)
class Comparison:
    name: str
    passed: bool
    hints: list[str] = field(default_factory=list)
    atol: float | None = None
    smallest_atol: float | None = None  # of the channels that the default holds to less
    rtol: float | None = None
    max_steps: float | None = None
    max_outside: float | None = None
    min_cosine: float | None = None
    min_sample_cosine: float | None = None
    max_abs_error: float | None = None
    mean_abs_error: float | None = None
    outside_share: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    worst_index: list[int] | None = None
    worst_samples: list[SampleError] = field(default_factory=list)
    nan_count: int | None = None
    inf_count: int | None = None
    max_error_steps: float | None = None
    saturated_share: float | None = None
    passing_atol: float | None = None

    def __bool__(self) -> bool:
        """So that `assert dlatool.compare(...)` cannot pass by forgetting `.passed`."""
        return self.passed

    @property
    def least_similar(self) -> SampleError:
        return min(self.worst_samples, key=lambda sample: sample.cosine)

    def tolerance(self) -> str:
        """How far an element may be off, in words."""
        if self.max_steps is not None:
            return f"{self.max_steps:g} step{'s' * (self.max_steps != 1)}"
        words = f"atol {self.atol:.3g}" + (f" and rtol {self.rtol:g}" if self.rtol else "")
        if self.smallest_atol is not None:
            words += f" (down to {self.smallest_atol:.3g} for small channels)"
        return words

    def limits(self) -> str:
        """All that it was held to, in words."""
        limits = [] if self.atol is None else [self.tolerance()]
        if self.max_outside is not None:
            limits.append(f"at most {100 * self.max_outside:g}% outside")
        if self.min_cosine is not None:
            limits.append(f"a cosine of {self.min_cosine:g}")
        if self.min_sample_cosine is not None:
            limits.append(f"a cosine of {self.min_sample_cosine:g} for each sample")
        return ", ".join(limits)

    def explanation(self) -> list[str]:
        """Why it failed."""
        lines = []
        if self.outside_share and self.outside_share > (self.max_outside or 0):
            share = format_share(self.outside_share)
            lines.append(f"{share} is outside {self.tolerance()}, worst at {self.worst_index}")
        if self.passing_atol and self.max_steps is None:
            lines.append(f"--atol {self.passing_atol:g} would pass")
        if _is_below(self.cosine, self.min_cosine):
            lines.append(f"the cosine is {self.cosine:.6f}, below {self.min_cosine:g}")
        if self.worst_samples and _is_below(self.least_similar.cosine, self.min_sample_cosine):
            sample, least = self.least_similar, self.min_sample_cosine
            lines.append(f"the cosine of {sample} is {sample.cosine:.6f}, below {least:g}")
        return [f"'{self.name}': {line}" for line in (*lines, *self.hints)]


def compare(
    output: Output, expected: Expectation, files: Sequence[str] = (), hints: Sequence[str] = ()
) -> Comparison:
    """`files` are the samples'. `hints` are what is known of the inputs, in case it fails."""
    values, reference, options = output.values, expected.reference, expected.options
    tolerance, channels = expected.tolerance, None
    if expected.is_default and not expected.by_cosine_alone:
        channels = channel_tolerances(values, reference, tolerance.atol, output.stored.scale or 0)
    if channels:
        tolerance = replace(tolerance, by_element=channels.by_element)
    measures = measure(values, reference, tolerance)
    outside = measures.outside / measures.count
    is_close = not measures.unbounded and (
        expected.by_cosine_alone or outside <= (options.max_outside or 0)
    )
    passed = (
        is_close
        and not _is_below(measures.cosine, options.min_cosine)
        and not _is_below(measures.sample_cosines.min(), options.min_sample_cosine)
    )
    saturated = _saturated_share(output)
    reasons = []
    if not passed:
        reasons = [*hints, *_causes(values, reference, measures, tolerance)]
        reasons += [
            *(channels.hints if channels else ()),
            *_integer_hints(output, reference, saturated),
        ]
    max_error = math.inf if measures.unbounded else measures.max_error
    return Comparison(
        name=output.name,
        passed=passed,
        hints=reasons,
        atol=None if expected.by_cosine_alone else tolerance.atol,
        smallest_atol=float(channels.by_element.min()) if channels else None,
        rtol=None if expected.by_cosine_alone else tolerance.rtol,
        max_steps=expected.max_steps,
        max_outside=options.max_outside,
        min_cosine=options.min_cosine,
        min_sample_cosine=options.min_sample_cosine,
        max_abs_error=max_error,
        mean_abs_error=math.inf
        if measures.unbounded
        else float(measures.error_sum / measures.count),
        outside_share=None if expected.by_cosine_alone else outside,
        cosine=measures.cosine,
        snr_db=measures.snr_db,
        worst_index=[int(at) for at in np.unravel_index(measures.worst_position, values.shape)],
        worst_samples=_worst_samples(measures, files),
        nan_count=measures.nan_count,
        inf_count=measures.inf_count,
        max_error_steps=max_error / output.stored.step if output.stored.step else None,
        saturated_share=saturated,
        passing_atol=None if is_close or (channels and channels.hints) else _passing_atol(measures),
    )


def _is_below(value: float | None, least: float | None) -> bool:
    return value is not None and least is not None and not value >= least


def _causes(values: Array, reference: Array, measures: Measures, tolerance: Tolerance) -> list[str]:
    loose = Tolerance(max(tolerance.atol, SHARE_OF_PEAK * finite_peak(reference)), tolerance.rtol)
    is_far = measures.unbounded or measures.max_error > loose.atol
    return diagnose(values, reference, measures, loose) if is_far else []


def _worst_samples(measures: Measures, files: Sequence[str]) -> list[SampleError]:
    """By error relative to the reference. The least cosine and the largest error are among them."""
    is_unbounded, cosines = measures.unbounded_by_sample > 0, measures.sample_cosines
    errors = np.where(is_unbounded, np.inf, measures.max_errors)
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


def _saturated_share(output: Output) -> float | None:
    if output.stored.dtype not in ("int8", "int16"):
        return None
    limits = np.iinfo(output.stored.dtype)
    ends = dequantised(np.array([limits.min, limits.max], output.stored.dtype), output.stored.scale)
    return (
        sum(int(np.isin(block, ends).sum()) for block in blocks_of(output.values))
        / output.values.size
    )


def _integer_hints(output: Output, reference: Array, saturated: float | None) -> list[str]:
    if saturated is None:
        return []
    hints = (
        [f"{format_share(saturated)} of the output is saturated"]
        if saturated > _NOTABLY_SATURATED
        else []
    )
    if output.stored.scale is None and reference.dtype.kind == "f":
        hints.append(
            f"the output is {output.stored.dtype} with no scale; give --calib or --scale NAME=VALUE"
        )
    return hints
