"""Measures how far an output is from its reference, a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlatool.tensors.placement import Array

# Small enough that the arrays made from one block stay in a core's cache.
_BLOCK_ELEMENTS = 1 << 15
# Past this, or below its inverse, squares would not fit in float64.
_EXTREME = 1e100


@dataclass(frozen=True, slots=True)
class Tolerance:
    """Lets an element be off by atol + rtol * |reference|."""

    atol: float
    rtol: float = 0.0
    by_element: Array | None = None  # in place of `atol`, for each element of a sample


class Measures:
    """Accumulates the errors of one output. Each array has a figure for each sample.

    An energy is a sum of squares. Sums leave out the places where either side is not finite.
    """

    def __init__(self, samples: int) -> None:
        self.count = 0
        self.outside = 0  # elements beyond the tolerance
        self.nan_count = 0
        self.inf_count = 0
        self.worst_position = 0  # in the flattened output
        self.least_atol = 0.0  # that would pass
        self.error_sum = np.longdouble(0)
        # An error is unbounded at NaN on either side, or at an infinity that the other side lacks.
        self.unbounded_by_sample = np.zeros(samples, np.int64)
        self.max_errors = np.zeros(samples)
        self.error_energy = np.zeros(samples, np.longdouble)
        self.output_energy = np.zeros(samples, np.longdouble)
        self.reference_energy = np.zeros(samples, np.longdouble)
        self.dot_product = np.zeros(samples, np.longdouble)
        self._worst_badness = -np.inf
        self._samples_done = 0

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
        return float(_cosines(*map(np.sum, sums)))

    @property
    def sample_cosines(self) -> Array:
        return _cosines(
            self.dot_product, self.output_energy, self.reference_energy, self.error_energy
        )

    @property
    def snr_db(self) -> float | None:
        noise = self.error_energy.sum()
        signal = self.reference_energy.sum()
        if not (noise and signal):
            return None
        return float(10 * np.log10(signal / noise))

    @property
    def best_factor(self) -> float:
        """The factor on the output that would bring it closest to the reference."""
        energy = self.output_energy.sum()
        if not energy:
            return 0.0
        with np.errstate(all="ignore"):
            return float(self.dot_product.sum() / energy)

    def extend(
        self, output: Array, reference: Array, tolerance: Tolerance, factor: float = 1.0
    ) -> None:
        """Compares the next samples, times `factor`, with a reference of the same shape."""
        pairs = zip(_blocks(output), _blocks(reference), strict=True)
        with np.errstate(all="ignore"):
            for (first_row, columns, block), (_, _, reference_block) in pairs:
                if factor != 1:
                    block = block.astype(np.float64) * factor
                start = self._samples_done + first_row
                rows = slice(start, start + len(block))
                self._add_block(block, reference_block, tolerance, rows, columns)
        self._samples_done += samples_in(output.shape)

    def _add_block(
        self, output: Array, reference: Array, tolerance: Tolerance, rows: slice, columns: slice
    ) -> None:
        actual, expected = _widen(output, reference)
        self.nan_count += int(np.isnan(actual).sum())
        self.inf_count += int(np.isinf(actual).sum())
        not_finite = ~(np.isfinite(actual) & np.isfinite(expected))
        unbounded = not_finite & (actual != expected)
        actual[not_finite] = expected[not_finite] = 0

        error = np.abs(actual - expected)
        if output.dtype.kind != "f" and reference.dtype.kind != "f":
            # Two 64-bit integers can differ by less than float64 resolves.
            error = np.maximum(error, output != reference)
        excess = error - tolerance.rtol * np.abs(expected)
        atol: float | Array = tolerance.atol
        badness = error
        if tolerance.by_element is not None:
            atol = tolerance.by_element[columns]
            badness = error - atol
        badness = np.where(unbounded, np.inf, badness)
        if badness.max() > self._worst_badness:
            self._worst_badness = badness.max()
            self.worst_position = self.count + int(badness.argmax())

        self.count += error.size
        self.outside += int(((excess > atol) | unbounded).sum())
        self.least_atol = max(self.least_atol, float(excess.max()))
        self.error_sum += error.sum()
        self.unbounded_by_sample[rows] += unbounded.sum(axis=1)
        self.max_errors[rows] = np.maximum(self.max_errors[rows], error.max(axis=1))
        self.error_energy[rows] += np.einsum("ij,ij->i", error, error)
        self.output_energy[rows] += np.einsum("ij,ij->i", actual, actual)
        self.reference_energy[rows] += np.einsum("ij,ij->i", expected, expected)
        self.dot_product[rows] += np.einsum("ij,ij->i", actual, expected)


def measure(output: Array, reference: Array, tolerance: Tolerance, factor: float = 1.0) -> Measures:
    """Compares two whole arrays, the first times `factor`."""
    measures = Measures(samples_in(output.shape))
    measures.extend(output, reference, tolerance, factor)
    return measures


def samples_in(shape: tuple[int, ...]) -> int:
    """Counts the samples in a shape. An array of one axis is one sample."""
    return shape[0] if len(shape) > 1 else 1


def blocks_of(array: Array) -> Iterator[Array]:
    """Cuts an array into blocks that fit in a core's cache."""
    for _, _, block in _blocks(array):
        yield block


def _blocks(array: Array) -> Iterator[tuple[int, slice, Array]]:
    """Yields each block's first sample, its columns and its values, with a row for each sample.

    A block is several whole samples, or a part of a large one.
    """
    if array.ndim <= 1:
        array = array[np.newaxis]
    width = array[0].size
    step = max(1, _BLOCK_ELEMENTS // width)
    for first_row in range(0, len(array), step):
        flat = array[first_row : first_row + step].reshape(-1, width)
        for start in range(0, width, _BLOCK_ELEMENTS):
            columns = slice(start, start + _BLOCK_ELEMENTS)
            yield first_row, columns, flat[:, columns]


def _widen(output: Array, reference: Array) -> tuple[Array, Array]:
    """Copies both into a type that can hold their squares."""
    actual = output.astype(np.float64)
    expected = reference.astype(np.float64)
    for original, wide in ((output, actual), (reference, expected)):
        if original.dtype.kind == "f" and original.itemsize >= 8:
            peaks = np.abs(wide).max(axis=1, initial=0, where=np.isfinite(wide))
            is_tiny = (peaks > 0) & (peaks < 1 / _EXTREME)
            if ((peaks > _EXTREME) | is_tiny).any():
                return actual.astype(np.longdouble), expected.astype(np.longdouble)
    return actual, expected


def _cosines(dot: Any, output_energy: Any, reference_energy: Any, error_energy: Any) -> Array:
    """Returns 1 where the two sides are equal, and otherwise 0 where either is all zeros."""
    lengths = np.sqrt(output_energy) * np.sqrt(reference_energy)
    cosines = np.clip(dot / np.where(lengths > 0, lengths, 1), -1, 1)
    return np.where(error_energy > 0, cosines, 1).astype(np.float64)
