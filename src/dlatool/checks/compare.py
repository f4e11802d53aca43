"""One output against its reference."""

import math
from dataclasses import dataclass, field

import numpy as np

from dlatool.checks.hints import diagnose
from dlatool.checks.measures import Measures, Tolerance, blocks_of, finite_peak, measure
from dlatool.checks.options import Tolerances
from dlatool.tensors.conversion import dequantised
from dlatool.tensors.placement import Array
from dlatool.units import format_share

# Enough for fp16 against a float32 reference, and far too little for a wrong layout or scale.
_SHARE_OF_PEAK = 0.01
_NOTABLY_SATURATED = 0.05


@dataclass(frozen=True, slots=True)
class Output:
    name: str
    values: Array
    stored_dtype: str
    scale: float | None = None  # if `values` are integers times this


@dataclass(frozen=True, slots=True)
class Comparison:
    name: str
    passed: bool
    hints: list[str] = field(default_factory=list)
    atol: float | None = None
    rtol: float | None = None
    min_cosine: float | None = None
    max_abs_error: float | None = None
    mean_abs_error: float | None = None
    outside_share: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    worst_index: list[int] | None = None
    nan_count: int | None = None
    inf_count: int | None = None
    max_error_steps: float | None = None
    saturated_share: float | None = None
    passing_atol: float | None = None

    def __bool__(self) -> bool:
        """So that `assert dlatool.compare(...)` cannot pass by forgetting `.passed`."""
        return self.passed

    def explanation(self) -> list[str]:
        """Why it failed."""
        lines = []
        if self.outside_share:
            limits = f"atol {self.atol:.3g}" + (f" and rtol {self.rtol:g}" if self.rtol else "")
            share = format_share(self.outside_share)
            lines.append(f"{share} is outside {limits}, worst at {self.worst_index}")
        if self.passing_atol:
            lines.append(f"--atol {self.passing_atol:g} would pass")
        if (
            self.min_cosine is not None
            and self.cosine is not None
            and not self.cosine >= self.min_cosine
        ):
            lines.append(f"the cosine is {self.cosine:.6f}, below {self.min_cosine:g}")
        return [f"'{self.name}': {line}" for line in (*lines, *self.hints)]


def compare(output: Output, reference: Array, options: Tolerances, hints: list[str]) -> Comparison:
    """`hints` are what is known of the inputs, to be shown if the comparison fails."""
    values = output.values
    both_integers = reference.dtype.kind != "f" and output.scale is not None
    if both_integers:
        reference = dequantised(reference.astype(np.float32), output.scale)
    lenient = Tolerance(_SHARE_OF_PEAK * finite_peak(reference))
    stated = _stated_tolerance(options)
    tolerance = stated or (Tolerance(0) if both_integers or values.dtype.kind != "f" else lenient)
    measures = measure(values, reference, tolerance)
    by_cosine_alone = options.min_cosine is not None and stated is None
    is_close = not (measures.unbounded if by_cosine_alone else measures.outside)
    passed = is_close and (options.min_cosine is None or measures.cosine >= options.min_cosine)
    saturated = _saturated_share(output)
    if passed:
        hints = []
    else:
        loose = Tolerance(max(tolerance.atol, lenient.atol), tolerance.rtol)
        is_far = measures.unbounded or measures.max_error > loose.atol
        hints = [*hints, *(diagnose(values, reference, measures, loose) if is_far else [])]
        hints += _integer_hints(output, reference, saturated)
    max_error = math.inf if measures.unbounded else measures.max_error
    return Comparison(
        name=output.name,
        passed=passed,
        hints=hints,
        atol=None if by_cosine_alone else tolerance.atol,
        rtol=None if by_cosine_alone else tolerance.rtol,
        min_cosine=options.min_cosine,
        max_abs_error=max_error,
        mean_abs_error=math.inf if measures.unbounded else measures.error_sum / measures.count,
        outside_share=None if by_cosine_alone else measures.outside / measures.count,
        cosine=measures.cosine,
        snr_db=measures.snr_db,
        worst_index=[int(at) for at in np.unravel_index(measures.worst_position, values.shape)],
        nan_count=measures.nan_count,
        inf_count=measures.inf_count,
        max_error_steps=None if saturated is None else max_error / (output.scale or 1),
        saturated_share=saturated,
        passing_atol=None if is_close else _passing_atol(measures),
    )


def _stated_tolerance(options: Tolerances) -> Tolerance | None:
    if options.exact or options.atol is not None or options.rtol is not None:
        return Tolerance(options.atol or 0, options.rtol or 0)
    return None


def _passing_atol(measures: Measures) -> float | None:
    """Rounded up to two digits, so that it can be copied into --atol."""
    if measures.unbounded or not math.isfinite(measures.least_atol):
        return None
    rounded = float(f"{measures.least_atol:.2g}")
    if rounded >= measures.least_atol:
        return rounded
    return float(f"{rounded + 10 ** (math.floor(math.log10(rounded)) - 1):.2g}")


def _saturated_share(output: Output) -> float | None:
    if output.stored_dtype not in ("int8", "int16"):
        return None
    limits = np.iinfo(output.stored_dtype)
    ends = dequantised(np.array([limits.min, limits.max], output.stored_dtype), output.scale)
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
    if output.scale is None and reference.dtype.kind == "f":
        hints.append(
            f"the output is {output.stored_dtype} with no scale; give --calib or --scale NAME=VALUE"
        )
    return hints
