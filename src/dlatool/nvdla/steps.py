"""Per-element arithmetic as a list of simple steps, and the bounds on its results.

A list of steps runs either on exact integers or in float32.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dlatool.nvdla.lut import Lut
from dlatool.tensors.placement import Array, Shape

Bounds = tuple[int, int]
HALF_MAX = 65504.0


@dataclass(frozen=True, slots=True, eq=False)
class LayerValue:
    """Stands for the data that one layer makes and others read. Backends hold it as NHWC."""

    shape: Shape
    dtype: str
    bounds: Bounds | None = None  # for integers: no element lies outside

    @classmethod
    def of(cls, shape: Shape, dtype: str) -> "LayerValue":
        """A value that may hold anything that its type can."""
        return cls(shape, dtype, None if dtype.startswith("float") else bounds_of_type(dtype))

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.elements * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, slots=True, eq=False)
class Elements:
    """Gives a separate operand for each element, prepared by steps of its own."""

    value: LayerValue
    steps: tuple["Step", ...]


Operand = Array | Elements  # an array holds one number, or one for each channel
Function = Literal["add", "multiply", "max", "min", "divide", "power"]


@dataclass(frozen=True, slots=True, eq=False)
class Combine:
    """Applies a function of two arguments to each element and an operand."""

    function: Function
    operand: Operand


@dataclass(frozen=True, slots=True)
class ShiftRight:
    """Divide an integer by 2**bits, rounding ties away from zero."""

    bits: int


@dataclass(frozen=True, slots=True)
class Clamp:
    """Limits each element to a range."""

    low: float
    high: float


@dataclass(frozen=True, slots=True, eq=False)
class WhereNegative:
    """Applies steps to negative elements only, as PReLU does."""

    steps: tuple["Step", ...]


@dataclass(frozen=True, slots=True, eq=False)
class Lookup:
    """Applies a look-up table. An integer result rounds ties away from zero, within 32 bits."""

    lut: Lut


@dataclass(frozen=True, slots=True)
class RoundToHalf:
    """Round to the nearest finite fp16. The engines send ties to even, the CPU away from zero."""

    ties_away: bool = False


@dataclass(frozen=True, slots=True)
class Logarithm:
    """Takes the natural logarithm, rounded to fp16. Unlike other steps, it keeps infinities."""


Step = Combine | ShiftRight | Clamp | WhereNegative | Lookup | RoundToHalf | Logarithm


def saturate(bits: int) -> Clamp:
    return Clamp(-(1 << (bits - 1)), (1 << (bits - 1)) - 1)


def bounds_of_type(dtype: str) -> Bounds:
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def shift_right(number: int, bits: int) -> int:
    magnitude = (abs(number) + ((1 << bits) >> 1)) >> bits
    return magnitude if number >= 0 else -magnitude


def operands_of(steps: Sequence[Step]) -> Iterator[LayerValue]:
    """The values that the steps read besides their source."""
    for step in steps:
        if isinstance(step, WhereNegative):
            yield from operands_of(step.steps)
        elif isinstance(step, Combine) and isinstance(step.operand, Elements):
            yield step.operand.value


def bounds_after(steps: Sequence[Step], bounds: Bounds) -> Bounds:
    for step in steps:
        bounds = _bounds_after(step, bounds)
    return bounds


def operand_bounds(operand: Operand) -> Bounds:
    if isinstance(operand, Elements):
        assert operand.value.bounds is not None
        return bounds_after(operand.steps, operand.value.bounds)
    return int(operand.min()), int(operand.max())


def peak(steps: Sequence[Step], bounds: Bounds) -> int:
    """The largest magnitude that any intermediate result can have."""
    largest = max(map(abs, bounds))
    for step in steps:
        if isinstance(step, WhereNegative):
            largest = max(largest, peak(step.steps, bounds))
        elif isinstance(step, Combine):
            largest = max(largest, _operand_peak(step.operand))
        bounds = _bounds_after(step, bounds)
        largest = max(largest, *map(abs, bounds))
    return largest


def simplify(steps: Sequence[Step], bounds: Bounds) -> tuple[Step, ...]:
    """Drop the integer steps that cannot change any value within `bounds`."""
    kept: list[Step] = []
    for step in steps:
        if not _is_idle(step, bounds):
            kept.append(step)
            bounds = _bounds_after(step, bounds)
    return tuple(kept)


def _operand_peak(operand: Operand) -> int:
    if isinstance(operand, Elements):
        assert operand.value.bounds is not None
        return peak(operand.steps, operand.value.bounds)
    return max(map(abs, operand_bounds(operand)))


def _is_idle(step: Step, bounds: Bounds) -> bool:
    match step:
        case ShiftRight(bits):
            return bits == 0
        case Clamp(low, high):
            return low <= bounds[0] and bounds[1] <= high
        case Combine("add", np.ndarray() as operand):
            return not operand.any()
        case Combine("multiply", np.ndarray() as operand):
            return bool((operand == 1).all())
    return False


def _bounds_after(step: Step, bounds: Bounds) -> Bounds:
    low, high = bounds
    match step:
        case Combine(function, operand):
            return _combined_bounds(function, bounds, operand_bounds(operand))
        case ShiftRight(bits):
            return shift_right(low, bits), shift_right(high, bits)
        case Clamp():
            low, high = (int(min(max(end, step.low), step.high)) for end in bounds)
            return low, high
        case WhereNegative(steps):
            changed = bounds_after(steps, (min(low, 0), min(high, 0)))
            return min(changed[0], 0), max(changed[1], high)
        case Lookup():
            return bounds_of_type("int32")
    raise AssertionError(f"{step} is not an integer step")


def _combined_bounds(function: Function, left: Bounds, right: Bounds) -> Bounds:
    if function == "add":
        return left[0] + right[0], left[1] + right[1]
    if function == "multiply":
        corners = [one * other for one in left for other in right]
        return min(corners), max(corners)
    choose = max if function == "max" else min
    return choose(left[0], right[0]), choose(left[1], right[1])
