"""Lowering the smaller engines: PDP, CDP, Rubik and BDMA."""

import math
from typing import Literal

from dlatool.formats.binary import FormatError
from dlatool.nvdla.builder import (
    GraphBuilder,
    check_one_precision,
    check_range,
    check_size,
    converter_steps,
    refuse,
)
from dlatool.nvdla.graph import DepthToSpace, Pooling, SquareSum
from dlatool.nvdla.lut import parse_lut
from dlatool.nvdla.program import Operation
from dlatool.nvdla.records import Bdma, Cdp, Cube, Pdp, Rubik
from dlatool.nvdla.steps import (
    HALF_MAX,
    Combine,
    Elements,
    LayerValue,
    Lookup,
    Step,
    bounds_of_type,
    saturate,
)

_METHODS: tuple[Literal["average", "max", "min"], ...] = ("average", "max", "min")
_RUBIK_MODES = {1: "split", 2: "merge"}


def lower_pdp(builder: GraphBuilder, operation: Operation, pdp: Pdp) -> LayerValue:
    if pdp.method >= len(_METHODS):
        raise FormatError(f"damaged: {pdp.method} is not a pooling method")
    check_range("window", pdp.window, 8)
    check_range("stride", pdp.stride, 16)
    source = builder.read(operation, pdp.source, pdp.dtype)
    check_one_precision(source.dtype, pdp.dtype)
    method = _METHODS[pdp.method]
    shape = (source.shape[0], *pdp.destination.shape[1:])
    output = LayerValue.of(shape, pdp.dtype)
    layer = Pooling(output, source, method, pdp.window, pdp.stride, pdp.padding, _padding(pdp))
    check_size((shape[0], *layer.reach))
    return builder.write(operation, pdp.destination, builder.emit(layer))


def _padding(pdp: Pdp) -> float:
    """Max and min ignore padding, which is the same as padding with what never wins."""
    low, high = (-HALF_MAX, HALF_MAX) if pdp.dtype == "float16" else bounds_of_type(pdp.dtype)
    method = _METHODS[pdp.method]
    if method != "average":
        return low if method == "max" else high
    if pdp.padding_value and (pdp.dtype == "float16" or not low <= pdp.padding_value <= high):
        raise refuse(f"averaging {pdp.dtype} with a padding value of {pdp.padding_value}")
    return pdp.padding_value


def lower_cdp(builder: GraphBuilder, operation: Operation, cdp: Cdp) -> LayerValue:
    check_one_precision(cdp.input_dtype, cdp.dtype)
    is_float = cdp.dtype == "float16"
    values = builder.read(operation, cdp.source, cdp.dtype)
    steps: list[Step] = [Lookup(parse_lut(operation.addresses.lut(cdp.lut_index), is_float))]
    if not is_float:
        bits = 9 if cdp.dtype == "int8" else 17
        converting = [*converter_steps(cdp.input_converter), saturate(bits)]
        values = builder.pointwise(values, converting, "int32")
        steps.append(saturate(16))
    if not cdp.skips_multiply:
        steps.append(Combine("multiply", Elements(values, ())))
    if not is_float:
        steps += converter_steps(cdp.output_converter)
    looked_up = values if cdp.skips_square_sum else _square_sum(builder, values, cdp.window)
    return builder.write(operation, cdp.destination, builder.pointwise(looked_up, steps, cdp.dtype))


def _square_sum(builder: GraphBuilder, values: LayerValue, window: int) -> LayerValue:
    if window not in (3, 5, 7, 9):
        raise FormatError(f"damaged: the hardware cannot normalise over {window} channels")
    if values.bounds is None:
        output = LayerValue.of(values.shape, "float32")
    else:
        output = LayerValue(values.shape, "int64", (0, window * max(map(abs, values.bounds)) ** 2))
    return builder.emit(SquareSum(output, values, window))


def lower_rubik(builder: GraphBuilder, operation: Operation, rubik: Rubik) -> LayerValue:
    if rubik.mode:
        raise refuse(f"Rubik {_RUBIK_MODES.get(rubik.mode, f'mode {rubik.mode}')}")
    check_range("stride", rubik.stride, 32)
    source = builder.read(operation, rubik.source, rubik.dtype)
    channels, height, width = source.shape
    ranges, rest = divmod(channels, math.prod(rubik.stride))
    available = (ranges, height * rubik.stride[0], width * rubik.stride[1])
    shape = rubik.destination.shape
    if rest or any(wanted > limit for wanted, limit in zip(shape, available, strict=True)):
        raise FormatError("damaged: the output's shape does not follow from the input and stride")
    check_one_precision(source.dtype, rubik.dtype)
    spread = builder.emit(DepthToSpace(LayerValue.of(shape, rubik.dtype), source, rubik.stride))
    return builder.write(operation, rubik.destination, spread)


def lower_bdma(builder: GraphBuilder, operation: Operation, bdma: Bdma) -> None:
    for source, destination in bdma.transfers:
        check_range("transfer", source.shape, 1 << 31)
        line_bytes = source.shape[2]
        memory, placement = builder.locate(operation, _as_lanes(source), "uint8", line_bytes)
        # Weights are often staged in SRAM, and must still be known before the network runs.
        value = memory.read(placement)
        constant = memory.read_if_constant(placement)
        memory, placement = builder.locate(operation, _as_lanes(destination), "uint8", line_bytes)
        memory.write(placement, value, constant)


def _as_lanes(cube: Cube) -> Cube:
    """A transfer as a cube one pixel wide, whose lanes are the bytes of a line."""
    surfaces, lines, line_bytes = cube.shape
    shape = (surfaces * line_bytes, lines, 1)
    return Cube(cube.location, cube.address, 0, shape, cube.line_stride, cube.surface_stride)
