"""Works out the limits that each output must meet, and refuses limits that check nothing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dlatool import messages
from dlatool.checks.comparing.measures import Measures, Tolerance, blocks_of, samples_in
from dlatool.checks.options import ByOutput, Tolerances
from dlatool.checks.outputs import OutputFormat
from dlatool.checks.references.reference import Reference
from dlatool.errors import UsageError
from dlatool.tensors.names import find_name

# The default tolerance: enough for fp16 against float32, too little for a wrong layout or scale.
SHARE_OF_PEAK = 0.01
# A Sigmoid or an Exp at a network's end magnifies fp16's noise, in the few places that are steep.
# So this share of a build's values may be up to this many times the default tolerance off.
MAX_STRAY_SHARE = 0.005
MAX_STRAY_FACTOR = 20
# A probability that stays below this has found nothing.
NO_FINDING = 0.01
# A whole number of steps comes out a little more or less once it is scaled in float32.
_SLACK_STEPS = 0.01
_SAMPLED_FOR_MEDIAN = 1 << 16


class ReferenceSurvey(NamedTuple):
    """Holds what is learnt from a reference before anything is compared with it."""

    finite_peak: float
    # False if a constant is the right answer, or if NaN or infinity rules every constant out.
    varies: bool
    # A constant is within `rtol` of every value if it is between these two.
    lowest_constant: float
    highest_constant: float

    def constant_is_within(self, atol: float) -> bool:
        """Says whether some constant is within `atol` and `rtol` of every value."""
        return self.lowest_constant - atol <= self.highest_constant + atol


@dataclass(frozen=True, slots=True)
class Expectation:
    """Holds one output's reference, and the limits that apply to that output."""

    reference: Reference  # in the output's own units
    has_float_reference: bool
    survey: ReferenceSurvey
    tolerance: Tolerance
    options: Tolerances
    uses_default: bool  # whether the tolerance is a share of the peak, tighter for small channels
    max_steps: float | None
    has_no_tolerance: bool  # whether a cosine or another gate takes its place
    allows_strays: bool  # whether a few values may be some way outside the default
    needs_signal_check: bool  # whether the limits alone could pass a partly lost signal


def check_tolerances_are_used(options: Tolerances, compared: Mapping[str, OutputFormat]) -> None:
    """Refuses a tolerance that applies to no output, since it would look like a passed check."""

    def refuse(option: str, problem: str, hint: str) -> None:
        if option not in options.inherited:
            raise UsageError(problem, hint)
        messages.warn(f"skipping a default: {problem}")

    for option, values in (("atol", options.atol), ("rtol", options.rtol)):
        names: list[str | None] = []
        for name, _ in values:
            if name:
                name = find_name(name, list(compared)) or name
            if name and name not in compared:
                problem = f"--{option} names '{name}', which is not an output with a reference"
                refuse(option, problem, f"Use one of: {messages.quoted(compared)}.")
            names.append(name)
        if len(set(names)) < len(names):
            messages.warn(f"--{option} is given twice for one output; only the last counts")
    if options.max_steps is None:
        return
    steps = [stored.step for name, stored in compared.items() if not _is_named(name, options)]
    if not any(steps):
        refuse("max_steps", "--max-steps has no integer output to count steps of", "Use --atol.")
    elif options.has_general and all(steps):
        refuse(
            "max_steps",
            "--max-steps leaves no output for --atol or --rtol",
            "Remove either --max-steps, or --atol and --rtol.",
        )


def expectation_for(
    name: str,
    stored: OutputFormat,
    reference: Reference,
    options: Tolerances,
    *,
    has_gate: bool = False,
    is_build: bool = False,
    is_probability: bool = False,
) -> Expectation:
    """Reads a reference through, and sets the limits for its output.

    With `has_gate`, as with a cosine, no default tolerance is needed. `is_build` is for a build
    folder that is compared with a model, which may show that the output `is_probability`.
    """
    has_float_reference = reference.read(0, 1).dtype.kind == "f"
    is_in_steps = not has_float_reference and stored.scale is not None
    if is_in_steps:
        reference = _in_real_values(reference, stored)

    stated, max_steps = _stated_tolerance(name, stored, options)
    tolerance = stated or Tolerance(0)
    survey = _survey(reference, tolerance.rtol)
    is_unscaled_integer = stored.scale is None and np.dtype(stored.dtype).kind != "f"
    must_be_exact = is_in_steps or is_unscaled_integer or bool(stored.class_count)
    is_default = stated is None and not must_be_exact
    if is_default and is_probability and survey.finite_peak < NO_FINDING:
        # fp16 has few digits for such values, and they all mean the same.
        is_default = False
        tolerance = Tolerance(NO_FINDING)
        survey = survey._replace(varies=False)
    if is_default:
        tolerance = Tolerance(SHARE_OF_PEAK * survey.finite_peak)

    has_cosine = options.min_cosine is not None or options.min_sample_cosine is not None
    has_no_tolerance = (has_cosine or has_gate) and stated is None and options.max_outside is None
    uses_default = is_default and not has_no_tolerance
    passes_a_constant = (
        survey.varies
        and not has_no_tolerance
        and _passes_a_constant(reference, survey, tolerance, options.max_outside or 0)
    )
    if passes_a_constant and is_in_steps and not has_cosine:
        raise UsageError(
            f"'{name}': an output that is constant would meet this tolerance, so it checks nothing",
            f"Tighten the tolerance. --atol is in real values, where a step is {stored.scale:.3g}; "
            "to allow one step, write --max-steps 1 alone.",
        )
    has_only_max_outside = bool(options.max_outside) and stated is None
    return Expectation(
        reference=reference,
        has_float_reference=has_float_reference,
        survey=survey,
        tolerance=tolerance,
        options=options,
        uses_default=uses_default,
        max_steps=max_steps,
        has_no_tolerance=has_no_tolerance,
        allows_strays=is_build and uses_default and options.max_outside is None,
        needs_signal_check=has_cosine or passes_a_constant or uses_default or has_only_max_outside,
    )


def _in_real_values(reference: Reference, stored: OutputFormat) -> Reference:
    return replace(
        reference, read=lambda start, stop: stored.to_real_values(reference.read(start, stop))
    )


def _stated_tolerance(
    name: str, stored: OutputFormat, options: Tolerances
) -> tuple[Tolerance | None, float | None]:
    """Returns the tolerance that the user gave for an output, and any --max-steps behind it."""
    steps = options.max_steps
    if steps is not None and stored.step and not _is_named(name, options):
        if stored.scale:
            return Tolerance((steps + _SLACK_STEPS) * stored.scale), steps
        return Tolerance(steps), steps
    atol = _value_for(name, options.atol)
    rtol = _value_for(name, options.rtol)
    if options.exact or atol is not None or rtol is not None:
        return Tolerance(atol or 0, rtol or 0), None
    return None, None


def _is_named(output: str, options: Tolerances) -> bool:
    return any(name and find_name(name, [output]) for name, _ in (*options.atol, *options.rtol))


def _value_for(output: str, values: ByOutput) -> float | None:
    """Returns the last value that names the output, or else the last that names none."""
    general = None
    for name, value in reversed(values):
        if name and find_name(name, [output]):
            return value
        if name is None and general is None:
            general = value
    return general


def _survey(reference: Reference, rtol: float) -> ReferenceSurvey:
    peak = 0.0
    smallest = highest_constant = np.inf
    largest = lowest_constant = -np.inf
    with np.errstate(all="ignore"):
        for part in reference.parts():
            for block in blocks_of(part):
                values = block.astype(np.float64)
                sizes = np.abs(values)
                peak = max(peak, float(sizes.max(initial=0, where=np.isfinite(sizes))))
                smallest = np.minimum(smallest, values.min())
                largest = np.maximum(largest, values.max())
                lowest_constant = max(lowest_constant, (values - rtol * sizes).max())
                highest_constant = min(highest_constant, (values + rtol * sizes).min())
    varies = bool(-np.inf < smallest < largest < np.inf)
    return ReferenceSurvey(peak, varies, float(lowest_constant), float(highest_constant))


def _passes_a_constant(
    reference: Reference, survey: ReferenceSurvey, tolerance: Tolerance, max_outside: float
) -> bool:
    if survey.constant_is_within(tolerance.atol):
        return True
    if not max_outside:
        return False
    # With some values allowed outside, the best constant is near the commonest values.
    median = _estimate_median(reference)
    measures = Measures(samples_in(reference.shape))
    for part in reference.parts():
        measures.extend(np.broadcast_to(median, part.shape), part, tolerance)
    return measures.outside / measures.count <= max_outside


def _estimate_median(reference: Reference) -> float:
    random = np.random.default_rng(0)
    size = math.prod(reference.shape)
    drawn = []
    for part in reference.parts():
        count = 1 + _SAMPLED_FOR_MEDIAN * part.size // size
        drawn.append(part.flat[random.integers(part.size, size=count)])
    return float(np.median(np.concatenate(drawn).astype(np.float64)))
