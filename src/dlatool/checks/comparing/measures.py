"""How far an output is from its reference, measured a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlatool.tensors.placement import Array

# Small enough that the arrays made from one stay in a core's cache.
_BLOCK_ELEMENTS = 1 << 15
# Past this, or below its inverse, squares would not fit in float64.
_EXTREME = 1e100


@dataclass(frozen=True, slots=True)
class Tolerance:
    """An element may be off by atol + rtol * |reference|."""

    atol: float
    rtol: float = 0.0
    by_element: Array | None = None  # in place of `atol`, for each element of a sample


class Measures:
    """Arrays have a figure for each sample. Sums are over what is finite on both sides."""

    def __init__(self, samples: int) -> None:
        self.count = self.outside = self.nan_count = self.inf_count = self.worst_position = 0
        self.least_atol = 0.0
        self.error_sum = np.longdouble(0)
        # Of NaN on either side, or an infinity that the other side lacks.
        self.unbounded_by_sample = np.zeros(samples, np.int64)
        self.max_errors = np.zeros(samples)
        sums = np.zeros((4, samples), np.longdouble)
        self.error_energy, self.output_energy, self.reference_energy, self.dot_product = sums
        self._worst, self._samples_done = -np.inf, 0

    @property
    def unbounded(self) -> int:
        return int(self.unbounded_by_sample.sum())

    @property
    def max_error(self) -> float:
        return float(self.max_errors.max())

    @property
    def sample_errors(self) -> Array:
        return np.where(self.unbounded_by_sample > 0, np.inf, self.max_errors)

    @property
    def cosine(self) -> float:
        sums = (self.dot_product, self.output_energy, self.reference_energy, self.error_energy)
        return float(_cosines(*(each.sum() for each in sums)))

    @property
    def sample_cosines(self) -> Array:
        return _cosines(
            self.dot_product, self.output_energy, self.reference_energy, self.error_energy
        )

    @property
    def snr_db(self) -> float | None:
        noise, signal = self.error_energy.sum(), self.reference_energy.sum()
        return float(10 * np.log10(signal / noise)) if noise and signal else None

    @property
    def best_factor(self) -> float:
        """That the output could be multiplied by to come closest."""
        energy = self.output_energy.sum()
        with np.errstate(all="ignore"):
            return float(self.dot_product.sum() / energy) if energy else 0.0

    def extend(
        self, output: Array, reference: Array, tolerance: Tolerance, factor: float = 1.0
    ) -> None:
        """Compare the next samples, times `factor`, with a reference of the same shape."""
        done, self._samples_done = self._samples_done, self._samples_done + samples_in(output.shape)
        with np.errstate(all="ignore"):
            for (rows, columns, ours), (_, _, theirs) in zip(
                _blocks(output), _blocks(reference), strict=True
            ):
                scaled = ours if factor == 1 else ours.astype(np.float64) * factor
                places = slice(done + rows.start, done + rows.start + len(ours))
                self._add(scaled, theirs, places, tolerance, columns)

    def _add(
        self, output: Array, reference: Array, rows: slice, tolerance: Tolerance, columns: slice
    ) -> None:
        ours, theirs = _widened(output, reference)
        self.nan_count += int(np.isnan(ours).sum())
        self.inf_count += int(np.isinf(ours).sum())
        not_finite = ~(np.isfinite(ours) & np.isfinite(theirs))
        unbounded = not_finite & (ours != theirs)
        ours[not_finite] = theirs[not_finite] = 0
        error = np.abs(ours - theirs)
        if output.dtype.kind != "f" and reference.dtype.kind != "f":
            # Two 64-bit integers can differ by less than float64 resolves.
            error = np.maximum(error, output != reference)
        excess = error - tolerance.rtol * np.abs(theirs)
        atol = tolerance.atol if tolerance.by_element is None else tolerance.by_element[columns]
        badness = np.where(unbounded, np.inf, error - atol if np.ndim(atol) else error)
        if badness.max() > self._worst:
            self._worst, self.worst_position = badness.max(), self.count + int(badness.argmax())
        self.count += error.size
        self.outside += int(((excess > atol) | unbounded).sum())
        self.least_atol = max(self.least_atol, float(excess.max()))
        self.error_sum += error.sum()
        self.unbounded_by_sample[rows] += unbounded.sum(axis=1)
        self.max_errors[rows] = np.maximum(self.max_errors[rows], error.max(axis=1))
        self.error_energy[rows] += np.einsum("ij,ij->i", error, error)
        self.output_energy[rows] += np.einsum("ij,ij->i", ours, ours)
        self.reference_energy[rows] += np.einsum("ij,ij->i", theirs, theirs)
        self.dot_product[rows] += np.einsum("ij,ij->i", ours, theirs)


def measure(output: Array, reference: Array, tolerance: Tolerance, factor: float = 1.0) -> Measures:
    measures = Measures(samples_in(output.shape))
    measures.extend(output, reference, tolerance, factor)
    return measures


def samples_in(shape: tuple[int, ...]) -> int:
    """An array of one axis is one sample."""
    return shape[0] if len(shape) > 1 else 1


def blocks_of(array: Array) -> Iterator[Array]:
    return (block for _, _, block in _blocks(array))


def _blocks(array: Array) -> Iterator[tuple[slice, slice, Array]]:
    """In order, with a row for each sample: several whole samples, or a part of a large one."""
    samples = array if array.ndim > 1 else array[np.newaxis]
    width = samples[0].size
    step = max(1, _BLOCK_ELEMENTS // width)
    for first in range(0, len(samples), step):
        rows = slice(first, first + step)
        flat = samples[rows].reshape(-1, width)
        for start in range(0, width, _BLOCK_ELEMENTS):
            columns = slice(start, start + _BLOCK_ELEMENTS)
            yield rows, columns, flat[:, columns]


def _widened(output: Array, reference: Array) -> tuple[Array, Array]:
    ours, theirs = output.astype(np.float64), reference.astype(np.float64)
    for given, wide in ((output, ours), (reference, theirs)):
        if given.dtype.kind == "f" and given.itemsize >= 8:
            peaks = np.abs(wide).max(axis=1, initial=0, where=np.isfinite(wide))
            if ((peaks > _EXTREME) | ((peaks > 0) & (peaks < 1 / _EXTREME))).any():
                return ours.astype(np.longdouble), theirs.astype(np.longdouble)
    return ours, theirs


def _cosines(dot: Any, ours: Any, theirs: Any, error: Any) -> Array:
    """1 where the two are equal, and otherwise 0 where either is all zeros."""
    lengths = np.sqrt(ours) * np.sqrt(theirs)
    cosines = np.clip(dot / np.where(lengths > 0, lengths, 1), -1, 1)
    return np.where(error > 0, cosines, 1).astype(np.float64)
