"""What lowering one operation needs: its memory, its stream, and a graph to add layers to."""

import math
from collections.abc import Sequence

import numpy as np

from dlatool.errors import UnavailableError
from dlatool.formats.binary import FormatError
from dlatool.formats.loadable import Address, Loadable
from dlatool.nvdla.graph import Layer, Pointwise
from dlatool.nvdla.hardware import Hardware
from dlatool.nvdla.memory import MemoryTracker
from dlatool.nvdla.program import Operation
from dlatool.nvdla.records import ConverterRecord, Cube
from dlatool.nvdla.steps import (
    Clamp,
    Combine,
    LayerValue,
    RoundToHalf,
    ShiftRight,
    Step,
    bounds_after,
    bounds_of_type,
    simplify,
)
from dlatool.tensors.placement import Placement
from dlatool.units import format_shape

MAX_LAYER_ELEMENTS = 1 << 28
_MAX_SHIFT = 63


class GraphBuilder:
    """Collects layers as operations are lowered, and tracks what each memory holds."""

    def __init__(self, loadable: Loadable, hardware: Hardware) -> None:
        self.hardware = hardware
        self.layers: list[Layer] = []
        self.labels: dict[LayerValue, str] = {}
        self.label = ""
        self.caveats: dict[str, None] = {}
        # For each memory that is read as an image, the lanes that any weight is not zero for.
        self.image_lanes: dict[int, set[int]] = {
            memory_id: set() for memory_id in loadable.memories
        }
        self._trackers = {
            memory.id: MemoryTracker(memory, self.emit) for memory in loadable.memories.values()
        }
        self._streams: dict[int, LayerValue] = {}

    def emit(self, layer: Layer) -> LayerValue:
        self.layers.append(layer)
        self.labels[layer.output] = self.label
        return layer.output

    def unconfirmed(self, behaviour: str) -> None:
        """Record the use of behaviour that is documented, but that no known result exercises."""
        self.caveats[behaviour] = None

    def memory_at(self, address: Address) -> MemoryTracker:
        return self._trackers[address.memory_id]

    def lanes(self, dtype: str) -> int:
        return self.hardware.atom_bytes // np.dtype(dtype).itemsize

    def locate(
        self, operation: Operation, cube: Cube, dtype: str, lanes: int | None = None
    ) -> tuple[MemoryTracker, Placement]:
        address = operation.addresses.resolve(cube.address, cube.offset)
        placement = Placement.grouped(
            address.offset,
            cube.shape,
            dtype,
            lanes or self.lanes(dtype),
            cube.line_stride,
            cube.surface_stride,
        )
        return self.memory_at(address), placement

    def read(
        self, operation: Operation, cube: Cube, dtype: str, lanes: int | None = None
    ) -> LayerValue:
        check_size(cube.shape)
        if not cube.streamed:
            memory, placement = self.locate(operation, cube, dtype, lanes)
            return memory.read(placement)
        streamed = None if operation.parent is None else self._streams.get(operation.parent)
        if streamed is None:
            raise FormatError("damaged: the input is a stream, but no operation feeds it")
        check_same_shape(streamed.shape, cube.shape)
        if (streamed.bounds is None) != (dtype == "float16"):
            raise FormatError(
                f"damaged: the input should be {dtype}, but the stream is {streamed.dtype}"
            )
        return streamed

    def write(
        self, operation: Operation, cube: Cube, value: LayerValue, lanes: int | None = None
    ) -> LayerValue:
        check_same_shape(value.shape, cube.shape)
        if cube.streamed:
            self._streams[operation.index] = value
        else:
            memory, placement = self.locate(operation, cube, value.dtype, lanes)
            memory.write(placement, value)
        return value

    def pointwise(self, source: LayerValue, steps: Sequence[Step], dtype: str) -> LayerValue:
        """Apply steps in the source's own arithmetic, then saturate or round to `dtype`."""
        if source.bounds is None:
            if dtype == "float16":
                steps = [*steps, RoundToHalf()]
            return self.in_float(source, steps, dtype)
        kept = simplify([*steps, Clamp(*bounds_of_type(dtype))], source.bounds)
        if not kept and dtype == source.dtype:
            return source
        output = LayerValue(source.shape, dtype, bounds_after(kept, source.bounds))
        return self.emit(Pointwise(output, source, kept, source.bounds))

    def in_float(self, source: LayerValue, steps: Sequence[Step], dtype: str) -> LayerValue:
        return self.emit(Pointwise(LayerValue.of(source.shape, dtype), source, tuple(steps), None))


def converter_steps(converter: ConverterRecord, offsets: Sequence[int] | None = None) -> list[Step]:
    """Turn a converter into steps. `offsets`, one for each channel, replace its own offset."""
    subtracted = [-offset for offset in offsets] if offsets else -converter.offset
    return [
        Combine("add", np.array(subtracted, np.int64)),
        Combine("multiply", np.array(converter.scale, np.int64)),
        shift_step(converter.shift),
    ]


def shift_step(bits: int) -> ShiftRight:
    if bits > _MAX_SHIFT:
        raise FormatError(f"damaged: a shift of {bits} bits is too large")
    return ShiftRight(bits)


def half_from_bits(bits: int) -> float:
    return float(np.array(bits & 0xFFFF, np.uint16).view(np.float16))


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_LAYER_ELEMENTS:
        raise UnavailableError(
            f"a block of {format_shape(shape)} elements is over the emulators' limit of "
            f"{MAX_LAYER_ELEMENTS:,}"
        )


def check_same_shape(actual: Sequence[int], expected: Sequence[int]) -> None:
    if actual != expected:
        raise FormatError(
            f"damaged: the data is {format_shape(actual)}, "
            f"but its descriptor says {format_shape(expected)}"
        )


def check_range(what: str, numbers: Sequence[int], maximum: int) -> None:
    """Refuse a field that the hardware's register could not hold."""
    if not all(1 <= number <= maximum for number in numbers):
        raise FormatError(f"damaged: a {what} of {format_shape(numbers)} is out of range")


def refuse(feature: str) -> UnavailableError:
    """Build the error for a hardware feature that the emulators do not implement."""
    return UnavailableError(
        f"{feature} cannot be emulated: no hardware result confirms how that works",
        "Compile the network without that feature, or run it on the hardware.",
    )


def check_one_precision(input_dtype: str, dtype: str) -> None:
    if input_dtype != dtype:
        raise refuse(f"mixed precisions ({input_dtype} to {dtype})")
