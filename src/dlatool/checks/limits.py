"""What each output is held to, and whether that holds it to anything."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dlatool import messages
from dlatool.checks.measures import Tolerance, blocks_of, finite_peak, measure
from dlatool.checks.options import ByOutput, Tolerances
from dlatool.errors import UsageError
from dlatool.tensors.conversion import dequantised
from dlatool.tensors.names import find_name
from dlatool.tensors.placement import Array

# Enough for fp16 against a float32 reference, and far too little for a wrong layout or scale.
SHARE_OF_PEAK = 0.01
# A whole number of steps comes out a little more or less once it is scaled in float32.
_SLACK_STEPS = 0.01
_SAMPLED_FOR_MEDIAN = 1 << 16


@dataclass(frozen=True, slots=True)
class Stored:
    """How an output leaves its device."""

    dtype: str
    scale: float | None = None  # if its values are integers times this

    @property
    def step(self) -> float | None:
        return (self.scale or 1) if np.dtype(self.dtype).kind in "iu" else None


@dataclass(frozen=True, slots=True)
class Expectation:
    reference: Array  # in the output's own units
    tolerance: Tolerance
    options: Tolerances
    is_default: bool  # a share of the peak, which small channels tighten
    max_steps: float | None
    by_cosine_alone: bool
    doubts: list[str]


def check_all_are_used(options: Tolerances, compared: Mapping[str, Stored]) -> None:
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
    name: str, stored: Stored, reference: Array, options: Tolerances
) -> Expectation:
    is_quantised = reference.dtype.kind != "f" and stored.scale is not None
    if is_quantised:
        reference = dequantised(reference.astype(np.float32), stored.scale)
    steps = options.max_steps if stored.step and not _is_named(name, options) else None
    atol, rtol = _value_for(name, options.atol), _value_for(name, options.rtol)
    is_stated = steps is not None or options.exact or atol is not None or rtol is not None
    is_integer = stored.scale is None and np.dtype(stored.dtype).kind != "f"
    is_default = not (is_stated or is_quantised or is_integer)
    if steps is not None:
        tolerance = Tolerance((steps + _SLACK_STEPS) * stored.scale if stored.scale else steps)
    else:
        tolerance = Tolerance(
            SHARE_OF_PEAK * finite_peak(reference) if is_default else atol or 0, rtol or 0
        )
    cosines = [each for each in (options.min_cosine, options.min_sample_cosine) if each is not None]
    by_cosine_alone = bool(cosines) and not is_stated and options.max_outside is None
    doubts = []
    if by_cosine_alone:
        is_vacuous = _constant_meets_cosines(reference, options)
    else:
        is_vacuous = _constant_meets(reference, tolerance, options.max_outside or 0)
    if is_vacuous:
        doubts.append(f"'{name}': an output that is constant would meet this tolerance")
    if (
        is_vacuous
        and is_quantised
        and not by_cosine_alone
        and _constant_meets_cosines(reference, options)
    ):
        raise UsageError(
            f"{doubts[0]}, so it checks nothing",
            f"Tighten it. --atol is in real values, where a step is {stored.scale:.3g}; to allow "
            "one step, write --max-steps 1 alone.",
        )
    return Expectation(reference, tolerance, options, is_default, steps, by_cosine_alone, doubts)


def _is_named(output: str, options: Tolerances) -> bool:
    return any(name and find_name(name, [output]) for name, _ in (*options.atol, *options.rtol))


def _value_for(output: str, values: ByOutput) -> float | None:
    own = [value for name, value in values if name and find_name(name, [output])]
    applying = own or [value for name, value in values if name is None]
    return applying[-1] if applying else None


def _varies(reference: Array) -> bool:
    """If it does not, a constant is the right answer. No constant can match NaN or infinity."""
    return bool(-np.inf < reference.min() < reference.max() < np.inf)


def _constant_meets(reference: Array, tolerance: Tolerance, share_outside: float) -> bool:
    if not _varies(reference):
        return False
    low, high = -np.inf, np.inf
    with np.errstate(all="ignore"):
        for block in blocks_of(reference):
            values = block.astype(np.float64)
            room = tolerance.atol + tolerance.rtol * np.abs(values)
            low, high = max(low, (values - room).max()), min(high, (values + room).min())
    if low <= high or not share_outside:
        return bool(low <= high)
    # With some allowed outside, the best constant is near the commonest values.
    places = np.random.default_rng(0).integers(reference.size, size=_SAMPLED_FOR_MEDIAN)
    median = np.median(reference.flat[places].astype(np.float64))
    outside = measure(np.broadcast_to(median, reference.shape), reference, tolerance).outside
    return outside / reference.size <= share_outside


def _constant_meets_cosines(reference: Array, options: Tolerances) -> bool:
    if not _varies(reference):
        return False
    measures = measure(np.broadcast_to(np.float32(1), reference.shape), reference, Tolerance(0))
    sign = 1 if measures.cosine >= 0 else -1
    found = [
        (options.min_cosine, sign * measures.cosine),
        (options.min_sample_cosine, (sign * measures.sample_cosines).min()),
    ]
    return all(least is None or cosine >= least for least, cosine in found)
