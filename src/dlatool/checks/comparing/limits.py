"""What each output is held to, and whether that holds it to anything."""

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
from dlatool.tensors.conversion import dequantise
from dlatool.tensors.names import find_name

# Enough for fp16 against a float32 reference, and far too little for a wrong layout or scale.
SHARE_OF_PEAK = 0.01
# A Sigmoid or an Exp at a network's end magnifies fp16's noise, in the few places that are steep.
MAX_STRAY_SHARE, MAX_STRAY_FACTOR = 0.005, 20
# A probability that stays below this has found nothing.
NO_FINDING = 0.01
# A whole number of steps comes out a little more or less once it is scaled in float32.
_SLACK_STEPS = 0.01
_SAMPLED_FOR_MEDIAN = 1 << 16


class Survey(NamedTuple):
    """What is learnt of a reference before anything is compared with it."""

    finite_peak: float
    # If it does not, a constant is the right answer. No constant can match NaN or infinity.
    varies: bool
    # A constant is within `rtol` of every value if it is at least the first and at most the second.
    constant_range: tuple[float, float]


@dataclass(frozen=True, slots=True)
class Expectation:
    reference: Reference  # in the output's own units
    holds_floats: bool
    survey: Survey
    tolerance: Tolerance
    options: Tolerances
    is_default: bool  # a share of the peak, which small channels tighten
    max_steps: float | None
    has_no_tolerance: bool
    allows_strays: bool  # a few values that are some way outside the default
    # Whether it could pass with a part of its signal lost, but for a check of that.
    needs_signal_check: bool


def check_all_are_used(options: Tolerances, compared: Mapping[str, OutputFormat]) -> None:
    """A limit that nothing is held to would look like a check that passed."""

    def idle(option: str, problem: str, hint: str) -> None:
        if option not in options.inherited:
            raise UsageError(problem, hint)
        messages.warn(f"skipping a default: {problem}")

    for option, values in (("atol", options.atol), ("rtol", options.rtol)):
        names = [name and (find_name(name, list(compared)) or name) for name, _ in values]
        for name in filter(None, names):
            if name not in compared:
                problem = f"--{option} names '{name}', which is no output with a reference"
                idle(option, problem, f"Use one of: {messages.quoted(compared)}.")
        if len(set(names)) < len(names):
            messages.warn(f"--{option} is given twice for one output; only the last counts")
    if options.max_steps is None:
        return
    steps = [each.step for name, each in compared.items() if not _is_named(name, options)]
    if not any(steps):
        idle("max_steps", "--max-steps has no integer output to count steps of", "Use --atol.")
    elif options.has_general and all(steps):
        idle("max_steps", "--max-steps leaves no output for --atol or --rtol", "Keep one of them.")


def expectation_for(
    name: str,
    stored: OutputFormat,
    reference: Reference,
    options: Tolerances,
    has_gate: bool = False,
    is_build: bool = False,
    is_probability: bool = False,
) -> Expectation:
    """With `has_gate`, as with a cosine, no default tolerance is needed.

    `is_build` is for a build folder that is held to a model, which may show it `is_probability`.
    """
    holds_floats, read = reference.read(0, 1).dtype.kind == "f", reference.read
    is_quantised = not holds_floats and stored.scale is not None
    if is_quantised:
        reference = replace(
            reference, read=lambda *rows: dequantise(read(*rows).astype(np.float32), stored.scale)
        )
    steps = options.max_steps if stored.step and not _is_named(name, options) else None
    atol, rtol = _value_for(name, options.atol), _value_for(name, options.rtol)
    is_stated = steps is not None or options.exact or atol is not None or rtol is not None
    is_integer = stored.scale is None and np.dtype(stored.dtype).kind != "f"
    is_default = not (is_stated or is_quantised or is_integer or stored.class_count)
    survey = _survey_of(reference, 0 if steps is not None else rtol or 0)
    if is_default and is_probability and survey.finite_peak < NO_FINDING:
        # fp16 has few digits for such values, and they all mean the same.
        is_default, atol = False, NO_FINDING
        survey = survey._replace(varies=False)
    if steps is not None:
        tolerance = Tolerance((steps + _SLACK_STEPS) * stored.scale if stored.scale else steps)
    else:
        tolerance = Tolerance(
            SHARE_OF_PEAK * survey.finite_peak if is_default else atol or 0, rtol or 0
        )
    has_cosine = options.min_cosine is not None or options.min_sample_cosine is not None
    has_no_tolerance = (has_cosine or has_gate) and not is_stated and options.max_outside is None
    is_vacuous = (
        survey.varies
        and not has_no_tolerance
        and _constant_meets(reference, survey, tolerance, options.max_outside or 0)
    )
    if is_vacuous and is_quantised and not has_cosine:
        raise UsageError(
            f"'{name}': an output that is constant would meet this tolerance, so it checks nothing",
            f"Tighten it. --atol is in real values, where a step is {stored.scale:.3g}; to allow "
            "one step, write --max-steps 1 alone.",
        )
    needs_signal_check = (
        has_cosine
        or is_vacuous
        or (is_default and not has_no_tolerance)
        or (bool(options.max_outside) and not is_stated)
    )
    return Expectation(
        reference,
        holds_floats,
        survey,
        tolerance,
        options,
        is_default,
        steps,
        has_no_tolerance,
        is_build and is_default and not has_no_tolerance and options.max_outside is None,
        needs_signal_check,
    )


def _is_named(output: str, options: Tolerances) -> bool:
    return any(name and find_name(name, [output]) for name, _ in (*options.atol, *options.rtol))


def _value_for(output: str, values: ByOutput) -> float | None:
    own = [value for name, value in values if name and find_name(name, [output])]
    applying = own or [value for name, value in values if name is None]
    return applying[-1] if applying else None


def _survey_of(reference: Reference, rtol: float) -> Survey:
    peak, least, most, low, high = 0.0, np.inf, -np.inf, -np.inf, np.inf
    with np.errstate(all="ignore"):
        for block in (block for part in reference.parts() for block in blocks_of(part)):
            values = block.astype(np.float64)
            sizes = np.abs(values)
            peak = max(peak, float(sizes.max(initial=0, where=np.isfinite(sizes))))
            least, most = np.minimum(least, values.min()), np.maximum(most, values.max())
            low, high = (
                max(low, (values - rtol * sizes).max()),
                min(high, (values + rtol * sizes).min()),
            )
    return Survey(peak, bool(-np.inf < least < most < np.inf), (float(low), float(high)))


def _constant_meets(
    reference: Reference, survey: Survey, tolerance: Tolerance, share_outside: float
) -> bool:
    low, high = survey.constant_range
    if (meets_all := low - tolerance.atol <= high + tolerance.atol) or not share_outside:
        return meets_all
    # With some allowed outside, the best constant is near the commonest values.
    random, size = np.random.default_rng(0), math.prod(reference.shape)
    sampled = [
        part.flat[random.integers(part.size, size=1 + _SAMPLED_FOR_MEDIAN * part.size // size)]
        for part in reference.parts()
    ]
    median = float(np.median(np.concatenate(sampled).astype(np.float64)))
    return _measure_constant(median, reference, tolerance).outside / size <= share_outside


def _measure_constant(value: float, reference: Reference, tolerance: Tolerance) -> Measures:
    measures = Measures(samples_in(reference.shape))
    for part in reference.parts():
        measures.extend(np.broadcast_to(value, part.shape), part, tolerance)
    return measures
