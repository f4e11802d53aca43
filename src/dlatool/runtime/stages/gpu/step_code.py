"""Writes per-element steps as CUDA C++, in 32 bits wherever their bounds allow."""

from collections.abc import Sequence

import numpy as np

from dlatool.nvdla.lut import Lut
from dlatool.nvdla.steps import (
    Bounds,
    Clamp,
    Combine,
    Elements,
    LayerValue,
    Logarithm,
    Lookup,
    Operand,
    RoundToHalf,
    ShiftRight,
    Step,
    WhereNegative,
    bounds_after,
    operand_bounds,
)
from dlatool.runtime.stages.gpu.calls import Arguments
from dlatool.runtime.stages.gpu.storage import pitch_of
from dlatool.tensors.placement import Array
from dlatool.units import round_up

_EXPRESSIONS = {
    "add": "{0} + {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "max": "larger_of({0}, {1})",
    "min": "smaller_of({0}, {1})",
    "power": "pow(double({0}), double({1}))",
}
_TABLE_ENTRIES = 257

_STEPS = """#include "arithmetic.cuh"
template <int LENGTH>
struct Steps {{
  {channel_members}
  __device__ __forceinline__ void load_channels(const Arguments &arguments, int channel) {{
    {channel_loads}
  }}
  struct Elements {{
    {element_members}
    __device__ __forceinline__ void load(const Arguments &arguments, int64 pixel, int channel) {{
      {element_loads}
    }}
  }};
  __device__ __forceinline__ OUTPUT_TYPE
  apply(const Arguments &arguments, Elements &elements, int lane, {source_type} x) {{
    {statements}
    return OUTPUT_TYPE({result});
  }}
}};
"""


def steps_code(steps: Sequence[Step], bounds: Bounds | None, arguments: Arguments) -> str:
    """Write the `Steps` struct that a kernel applies. What it reads is added to `arguments`."""
    writer = _Writer(arguments)
    result = writer.write(steps, "x", bounds)
    parts = {name: "\n    ".join(lines) for name, lines in writer.lines.items()}
    return _STEPS.format(source_type=_type_for(bounds), result=result, **parts)


class _Writer:
    """Collects the lines of the `Steps` struct. Bounds of None mean float32."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        kinds = (
            "channel_members",
            "channel_loads",
            "element_members",
            "element_loads",
            "statements",
        )
        self.lines: dict[str, list[str]] = {kind: [] for kind in kinds}

    def write(self, steps: Sequence[Step], x: str, bounds: Bounds | None) -> str:
        """Write a statement for each step, starting from `x`. Return the last variable."""
        for step in steps:
            after = bounds and bounds_after([step], bounds)
            expression = self._expression(step, x, bounds, after)
            x = f"x{len(self.lines['statements'])}"
            bounds = after
            self.lines["statements"].append(f"{_type_for(after)} {x} = {expression};")
        return x

    def _expression(self, step: Step, x: str, bounds: Bounds | None, after: Bounds | None) -> str:
        match step:
            case Combine(function, operand):
                other = bounds and operand_bounds(operand)
                wide = _type_for(bounds, other, after)
                y = self._operand(operand, other)
                if function == "multiply" and wide != _type_for(bounds, other):
                    return f"widening_product({x}, {y})"
                return _EXPRESSIONS[function].format(f"{wide}({x})", f"{wide}({y})")
            case ShiftRight(bits):
                assert bounds is not None
                return self._shift_right(x, bits, bounds)
            case Clamp():
                return _clamp(step, x, bounds)
            case WhereNegative(steps):
                # Evaluated for every element, so it takes the bounds of all of them.
                return f"{x} < 0 ? {self.write(steps, x, bounds)} : {x}"
            case Lookup(lut):
                table = f"static_cast<const Lut *>({self._arguments.add_input(_lut_array(lut))})"
                return f"look_up_integer({table}, {x})" if bounds else f"look_up({table}, {x})"
            case RoundToHalf(ties_away):
                return f"round_to_half_away({x})" if ties_away else f"round_to_half({x})"
            case Logarithm():
                return f"half_logarithm({x})"

    def _shift_right(self, x: str, bits: int, bounds: Bounds) -> str:
        if not bits:
            return x
        half = 1 << (bits - 1)
        if bounds[1] + half >= 1 << 63:
            return f"shift_right_carefully({x}, {bits})"
        wide = _type_for(bounds, (-2 * half, max(bounds[1], 0) + half))
        rounding = f"{wide}({self._arguments.add_number(half)})"
        count = f"int({self._arguments.add_number(bits)})"
        if bounds[0] >= 0:
            return f"({x} + {rounding}) >> {count}"
        return f"shift_right<{wide}>({x}, {rounding}, {count})"

    def _operand(self, operand: Operand, bounds: Bounds | None) -> str:
        if isinstance(operand, Elements):
            value = operand.value
            member = self._member("element", value, value.dtype, pitch_of(value), "pixel")
            element = f"elements.{member}[lane]"
            element_bounds = value.bounds if bounds else None
            return self.write(
                operand.steps, f"{_type_for(element_bounds)}({element})", element_bounds
            )
        dtype = _type_for(bounds)
        if operand.ndim:
            padded = np.zeros(round_up(len(operand), 4), dtype)
            padded[: len(operand)] = operand
            return f"{self._member('channel', padded, dtype, len(padded), '0')}[lane]"
        if bounds:
            return f"{dtype}({self._arguments.add_number(int(operand))})"
        return f"__int_as_float({self._arguments.add_number(_float_bits(float(operand)))})"

    def _member(
        self, kind: str, data: LayerValue | Array, dtype: str, pitch: int, pixel: str
    ) -> str:
        """Declare and load an operand for each "channel" or "element". Return its name."""
        name = f"operand{len(self._arguments.inputs)}"
        self.lines[f"{kind}_members"].append(f"Run<{dtype}, LENGTH, {pitch}> {name};")
        self.lines[f"{kind}_loads"].append(
            f"{name}.load({self._arguments.add_input(data)}, {pixel}, channel);"
        )
        return name


def _type_for(*all_bounds: Bounds | None) -> str:
    """Return the narrowest type that holds all these bounds."""
    if None in all_bounds:
        return "float32"
    fits = all(low >= -(1 << 31) and high < 1 << 31 for low, high in filter(None, all_bounds))
    return "int32" if fits else "int64"


def _clamp(step: Clamp, x: str, bounds: Bounds | None) -> str:
    if bounds is None:
        return (
            f"clamped({x}, __int_as_float({_float_bits(step.low)}), "
            f"__int_as_float({_float_bits(step.high)}))"
        )
    wide = _type_for(bounds, bounds_after([step], bounds))
    if step.low > bounds[0]:
        x = f"larger_of<{wide}>({x}, {int(step.low)}LL)"
    if step.high < bounds[1]:
        x = f"smaller_of<{wide}>({x}, {int(step.high)}LL)"
    return x


def _float_bits(number: float) -> int:
    return int(np.array(number, np.float32).view(np.int32))


def _lut_array(lut: Lut) -> Array:
    """Lay out a pair of tables as the `Lut` of kernels/arithmetic.cuh."""
    numbers: list[float] = []
    for table in lut.tables:
        numbers += [table.exponential, table.exponent, table.start, table.end, table.below_from]
        numbers += [table.slope_below, table.slope_above, len(table.entries) - 1]
        numbers += np.resize(table.entries, _TABLE_ENTRIES).tolist()
    return np.array([*numbers, lut.when_mixed, lut.when_below, lut.when_above], np.float64)
