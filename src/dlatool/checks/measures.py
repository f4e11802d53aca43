"""How far an output is from its reference, measured a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dlatool.tensors.placement import Array

_BLOCK_ELEMENTS = 1 << 20


@dataclass(frozen=True, slots=True)
class Tolerance:
    """An element may be off by atol + rtol * |reference|."""

    atol: float
    rtol: float = 0.0


@dataclass(slots=True)
class Measures:
    """Sums are over the elements that are finite on both sides."""

    count: int = 0
    outside: int = 0
    unbounded: int = 0  # NaN on either side, or an infinity that the other side lacks
    nan_count: int = 0
    inf_count: int = 0
    max_error: float = 0.0
    worst_position: int = 0
    least_atol: float = 0.0
    error_sum: float = 0.0
    error_energy: float = 0.0
    output_energy: float = 0.0
    reference_energy: float = 0.0
    dot_product: float = 0.0

    @property
    def cosine(self) -> float:
        if not self.output_energy or not self.reference_energy:
            return float(self.output_energy == self.reference_energy)
        lengths = math.sqrt(self.output_energy) * math.sqrt(self.reference_energy)
        return max(-1.0, min(1.0, self.dot_product / lengths)) if self.error_energy else 1.0

    @property
    def snr_db(self) -> float | None:
        if not self.error_energy or not self.reference_energy:
            return None
        return 10 * (math.log10(self.reference_energy) - math.log10(self.error_energy))


def measure(output: Array, reference: Array, tolerance: Tolerance, factor: float = 1.0) -> Measures:
    """Compare `output * factor` with a reference of the same shape."""
    measures = Measures()
    with np.errstate(all="ignore"):
        for ours, theirs in zip(blocks_of(output), blocks_of(reference), strict=True):
            _add(
                measures,
                ours if factor == 1 else ours.astype(np.float64) * factor,
                theirs,
                tolerance,
            )
    return measures


def blocks_of(array: Array) -> Iterator[Array]:
    rows = max(1, _BLOCK_ELEMENTS * len(array) // array.size)
    return (array[first : first + rows].ravel() for first in range(0, len(array), rows))


def finite_peak(array: Array) -> float:
    magnitudes = (np.abs(block.astype(np.float64)) for block in blocks_of(array))
    return max(float(block.max(initial=0, where=np.isfinite(block))) for block in magnitudes)


def _add(measures: Measures, output: Array, reference: Array, tolerance: Tolerance) -> None:
    ours, theirs = output.astype(np.float64), reference.astype(np.float64)
    measures.nan_count += int(np.isnan(ours).sum())
    measures.inf_count += int(np.isinf(ours).sum())
    not_finite = ~(np.isfinite(ours) & np.isfinite(theirs))
    unbounded = not_finite & (ours != theirs)
    ours[not_finite] = theirs[not_finite] = 0
    error = np.abs(ours - theirs)
    if output.dtype.kind != "f" and reference.dtype.kind != "f":
        # Two 64-bit integers can differ by less than float64 resolves.
        error = np.maximum(error, output != reference)
    excess = error - tolerance.rtol * np.abs(theirs)
    if unbounded.any() and not measures.unbounded:
        measures.worst_position = measures.count + int(unbounded.argmax())
    elif error.max() > measures.max_error and not measures.unbounded:
        measures.worst_position = measures.count + int(error.argmax())
    measures.count += error.size
    measures.unbounded += int(unbounded.sum())
    measures.outside += int(((excess > tolerance.atol) | unbounded).sum())
    measures.max_error = max(measures.max_error, float(error.max()))
    measures.least_atol = max(measures.least_atol, float(excess.max()))
    measures.error_sum += float(error.sum())
    measures.error_energy += float(error @ error)
    measures.output_energy += float(ours @ ours)
    measures.reference_energy += float(theirs @ theirs)
    measures.dot_product += float(ours @ theirs)
