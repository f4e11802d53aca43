"""Runs per-element steps on blocks that are small enough to stay in the processor's cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from dlatool.nvdla.steps import (
    HALF_MAX,
    Bounds,
    Clamp,
    Combine,
    Elements,
    LayerValue,
    Logarithm,
    Lookup,
    RoundToHalf,
    ShiftRight,
    Step,
    WhereNegative,
    bounds_of_type,
    peak,
)
from dlatool.runtime.stages.cpu.lookup import look_up
from dlatool.tensors.placement import Array

Values = Mapping[LayerValue, Array]
Block = tuple[slice, slice]  # samples and rows
_Action = Callable[[Array, Values, Block], object]

BLOCK_ELEMENTS = 1 << 16
# Below 2**48, float64 holds an integer exactly, with bits to spare for a nudge that moves a tie
# away from zero and moves nothing else across one. NumPy is much faster in it than in int64.
_EXACT_IN_FLOAT64 = 1 << 48
_NUDGE = 1 + 2.0**-50
_UFUNCS = {
    "add": np.add,
    "multiply": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "divide": np.divide,
}


class Arithmetic:
    """Holds per-element steps, ready to run. `bounds` is the source's, or None for floats."""

    def __init__(self, steps: Sequence[Step], bounds: Bounds | None, output: LayerValue) -> None:
        self._is_float = bounds is None
        self._casts_to_integers = bounds is None and output.bounds is not None
        self._row_shape = (output.shape[2], output.shape[0])
        if bounds is None:
            self._dtype = "float32"
        elif peak(steps, bounds) < _EXACT_IN_FLOAT64:
            self._dtype = "float64"
        else:
            self._dtype = "int64"
        self._actions = self._compile(steps)

    def run(self, source: Array, values: Values, block: Block, output: Array) -> None:
        """Fill `output[block]` from `source`, which holds that block alone."""
        x = _run(self._actions, source.astype(self._dtype), values, block)
        output[block] = np.nan_to_num(x) if self._casts_to_integers else x

    def _compile(self, steps: Sequence[Step]) -> list[_Action]:
        return [self._action(step) for step in steps]

    def _action(self, step: Step) -> _Action:
        match step:
            case Combine():
                return self._combine(step)
            case ShiftRight(bits):
                return lambda x, *_: shift_right(x, bits)
            case Clamp():
                return self._clamp(step)
            case WhereNegative(steps):
                return partial(_run_where_negative, self._compile(steps))
            case Lookup():
                return lambda x, *_: self._look_up(step, x)
            case RoundToHalf(ties_away):
                return lambda x, *_: round_to_half(x, ties_away)
            case Logarithm():
                return lambda x, *_: _take_logarithm(x)

    def _combine(self, step: Combine) -> _Action:
        operand = step.operand
        if step.function == "power":
            # Through float64, so that the result does not depend on a maths library's last bit.
            return lambda x, *_: np.copyto(x, x.astype(np.float64) ** operand, "same_kind")
        ufunc = _UFUNCS[step.function]
        if isinstance(operand, Elements):
            actions = self._compile(operand.steps)

            def with_elements(x: Array, values: Values, block: Block) -> None:
                elements = values[operand.value][block].astype(self._dtype)
                ufunc(x, _run(actions, elements, values, block), out=x)

            return with_elements
        # Repeated along a row, per-channel operands give NumPy long inner loops.
        repeated = np.broadcast_to(operand, self._row_shape) if operand.ndim else operand
        constant = repeated.astype(self._dtype, order="C")
        return lambda x, *_: ufunc(x, constant, out=x)

    def _clamp(self, step: Clamp) -> _Action:
        high = step.high
        if self._dtype == "int64":
            high = min(high, bounds_of_type("int64")[1])
        limits = np.array([step.low, high], self._dtype)
        return lambda x, *_: x.clip(limits[0], limits[1], out=x)

    def _look_up(self, step: Lookup, x: Array) -> None:
        result = look_up(step.lut, x.astype(np.float64))
        if not self._is_float:
            result = np.trunc(result + np.copysign(0.5, result)).clip(*bounds_of_type("int32"))
        x[...] = result


def _run(actions: Sequence[_Action], x: Array, values: Values, block: Block) -> Array:
    for action in actions:
        action(x, values, block)
    return x


def _run_where_negative(actions: Sequence[_Action], x: Array, values: Values, block: Block) -> None:
    results = _run(actions, x.copy(), values, block)
    np.copyto(x, results, where=x < 0)


def shift_right(x: Array, bits: int) -> None:
    """Divide by 2**bits in place, rounding ties away from zero."""
    if x.dtype == np.float64:
        x *= 2.0**-bits * _NUDGE
        np.rint(x, out=x)
    elif bits:
        x[...] = np.sign(x) * (((np.abs(x) >> (bits - 1)) + 1) >> 1)


def round_to_half(x: Array, ties_away: bool) -> None:
    """Round to float16's precision in place, and saturate where it would overflow."""
    finite = x.clip(-HALF_MAX, HALF_MAX)
    if ties_away:
        finite = finite.astype(np.float64) * _NUDGE
    x[...] = finite.astype(np.float16)


def blocks(samples: int, rows: int, rows_at_once: int) -> Iterator[Block]:
    """Cut the samples into blocks of about that many rows: whole samples, or parts of one."""
    if rows_at_once >= rows:
        step = rows_at_once // rows
        for first in range(0, samples, step):
            yield slice(first, min(first + step, samples)), slice(0, rows)
        return
    parts = -(-rows // max(1, rows_at_once))
    step = -(-rows // parts)
    for sample in range(samples):
        for first in range(0, rows, step):
            yield slice(sample, sample + 1), slice(first, min(first + step, rows))


def _take_logarithm(x: Array) -> None:
    # Through float64, so that the result does not depend on a maths library's last bit.
    with np.errstate(all="ignore"):
        np.copyto(x, np.log(x.astype(np.float64)), "same_kind")
    rounded = x.copy()
    round_to_half(rounded, ties_away=True)
    np.copyto(x, rounded, where=np.isfinite(x))
