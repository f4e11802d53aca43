"""Recognises the usual reasons for a mismatch, such as a wrong layout or a factor of 255."""

import math
from collections.abc import Iterator

from dlatool.checks.comparing.measures import Measures, Tolerance, measure
from dlatool.tensors.placement import Array

_USUAL_FACTORS = (127, 128, 255, 256)
_NEAR_A_USUAL_FACTOR = 0.004
_NEAR_ONE = 0.02


def diagnose(
    output: Array, reference: Array, measures: Measures, tolerance: Tolerance
) -> list[str]:
    """Returns a hint on why `output` fails, if a usual mistake explains it."""
    if measures.nan_count:
        return [f"the output has {measures.nan_count:,} NaN"]
    if measures.unbounded:
        return ["the reference has NaN, or one side has infinities that the other lacks"]
    if output.size == 1:
        return []
    if output.min() == output.max() and reference.min() != reference.max():
        return [f"output is constant ({output.flat[0]:g})"]
    for hint, rearranged in _rearrangements(output):
        if not measure(rearranged, reference, tolerance).outside:
            return [hint]
    for hint, factor in _factors(measures):
        if not measure(output, reference, tolerance, factor).outside:
            return [hint]
    return []


def _rearrangements(output: Array) -> Iterator[tuple[str, Array]]:
    if output.ndim != 4:
        return
    samples, channels, height, width = output.shape
    if channels > 1 and height * width > 1:
        to_nhwc = output.transpose(0, 2, 3, 1).reshape(output.shape)
        yield "matches as NHWC", to_nhwc
        from_nhwc = output.reshape(samples, height, width, channels).transpose(0, 3, 1, 2)
        yield "matches as NHWC", from_nhwc
    if channels > 1:
        yield "matches with its channels reversed (RGB and BGR?)", output[:, ::-1]
    if height == width > 1:
        yield "matches with height and width swapped", output.swapaxes(2, 3)


def _factors(measures: Measures) -> Iterator[tuple[str, float]]:
    """Yields the factor that fits best, after any usual factor that is close to it."""
    best = measures.best_factor
    if not best or not math.isfinite(best) or abs(best - 1) < _NEAR_ONE:
        return
    magnitude = max(abs(best), 1 / abs(best))
    usual = min(_USUAL_FACTORS, key=lambda factor: abs(factor - magnitude))
    if best > 0 and abs(usual / magnitude - 1) < _NEAR_A_USUAL_FACTOR:
        if best > 1:
            yield f"matches if multiplied by {usual}", usual
        else:
            yield f"matches if divided by {usual}", 1 / usual
    yield f"matches if multiplied by {best:.4g}", best
