"""Lowering an SDP operation: up to three arithmetic stages, a look-up table and a converter."""

import math
from dataclasses import replace

import numpy as np

from dlatool.formats.binary import FormatError
from dlatool.nvdla.builder import (
    GraphBuilder,
    check_one_precision,
    converter_steps,
    half_from_bits,
    refuse,
    shift_step,
)
from dlatool.nvdla.lut import parse_lut
from dlatool.nvdla.program import Operation
from dlatool.nvdla.records import PER_CHANNEL, PER_ELEMENT, PER_LAYER, Sdp, SdpStage, precision
from dlatool.nvdla.steps import (
    Clamp,
    Combine,
    Elements,
    Function,
    LayerValue,
    Lookup,
    Operand,
    Step,
    WhereNegative,
    bounds_after,
    saturate,
    simplify,
)
from dlatool.tensors.placement import Array, Placement

_FUNCTIONS: tuple[Function, ...] = ("max", "min", "add")
_EQUALITY = 3
_RELU = 1
_LUT = 2
_PRELU = 3


def lower_sdp(builder: GraphBuilder, operation: Operation, sdp: Sdp) -> LayerValue:
    if sdp.batch > 1:
        raise refuse("hardware batching")
    check_one_precision(sdp.input_dtype, sdp.dtype)
    source = builder.read(operation, sdp.source, sdp.dtype)
    steps: list[Step] = []
    for stage in (sdp.x1, sdp.x2):
        if stage:
            steps += _StageLowering(builder, operation, sdp, stage).x_steps()
    if sdp.y:
        steps += _StageLowering(builder, operation, sdp, sdp.y).y_steps()
    # ONNC leaves the scale at zero in fp16 files, where the hardware ignores the converter.
    if sdp.dtype != "float16":
        steps += converter_steps(sdp.output_converter)
    return builder.write(operation, sdp.destination, builder.pointwise(source, steps, sdp.dtype))


class _StageLowering:
    def __init__(
        self, builder: GraphBuilder, operation: Operation, sdp: Sdp, stage: SdpStage
    ) -> None:
        self._builder = builder
        self._operation = operation
        self._sdp = sdp
        self._stage = stage
        self._is_float = sdp.dtype == "float16"
        self._is_y = stage is sdp.y
        if stage.activation > _PRELU:
            raise FormatError(f"damaged: {stage.activation} is not an activation")

    def x_steps(self) -> list[Step]:
        """The ALU, the multiplier, then ReLU."""
        steps = self._alu() + self._multiplier() + self._saturation()
        if self._stage.activation == _RELU:
            steps.append(Clamp(0, math.inf))
        if self._stage.activation == _LUT:
            raise refuse("a look-up table outside SDP's last stage")
        return steps

    def y_steps(self) -> list[Step]:
        """The other order: the multiplier, the ALU, then the look-up table."""
        steps = self._multiplier() + self._saturation() if self._stage.uses_multiplier else []
        steps += self._alu() + self._saturation()
        if self._stage.activation == _LUT:
            record = self._operation.addresses.lut(self._sdp.lut_index)
            steps.append(Lookup(parse_lut(record, self._is_float)))
        if self._stage.activation == _RELU:
            self._builder.unconfirmed("ignoring ReLU in SDP's last stage, which has none")
        return steps

    def _saturation(self) -> list[Step]:
        return [] if self._is_float else [saturate(32)]

    def _alu(self) -> list[Step]:
        stage = self._stage
        if not stage.uses_alu:
            return []
        if stage.function == _EQUALITY:
            raise refuse("SDP's equality test")
        if stage.function > _EQUALITY:
            raise FormatError(f"damaged: {stage.function} is not an SDP function")
        operand = self._operand(for_alu=True)
        if stage.left_shift and not self._is_float and not self._is_y:
            # Any operand but zero saturates once it is shifted by 32 bits.
            factor = np.array(1 << min(stage.left_shift, 32), np.int64)
            operand = _apply_to_operand(operand, [Combine("multiply", factor), saturate(32)])
        return [Combine(_FUNCTIONS[stage.function], operand)]

    def _multiplier(self) -> list[Step]:
        stage = self._stage
        steps: list[Step] = []
        if stage.uses_multiplier:
            steps.append(Combine("multiply", self._operand(for_alu=False)))
        if not self._is_float:
            steps.append(shift_step(stage.right_shift))
        return [WhereNegative(tuple(steps))] if stage.activation == _PRELU else steps

    def _operand(self, for_alu: bool) -> Operand:
        stage = self._stage
        if stage.scope == PER_LAYER:
            return self._layer_operand(stage.alu_operand if for_alu else stage.multiplier_operand)
        if stage.scope > PER_ELEMENT:
            raise FormatError(f"damaged: {stage.scope} is not an operand scope")
        operand = self._memory_operand(for_alu)
        converter = stage.alu_converter if for_alu else stage.multiplier_converter
        if self._is_y and not self._is_float and converter.enabled:
            self._builder.unconfirmed("SDP's operand converters")
            return _apply_to_operand(operand, [*converter_steps(converter), saturate(32)])
        return operand

    def _layer_operand(self, bits: int) -> Array:
        if self._is_float:
            self._builder.unconfirmed("an fp16 operand for a whole layer")
            return np.array(half_from_bits(bits), np.float32)
        # The X stages take 16 bits, whatever the field's upper half holds.
        return np.array(bits if self._is_y else (bits + 0x8000) % 0x10000 - 0x8000, np.int64)

    def _memory_operand(self, for_alu: bool) -> Operand:
        stage = self._stage
        shape = self._sdp.source.shape
        dtype = precision(stage.operand_precision)
        if (dtype == "float16") != self._is_float:
            raise refuse(f"mixed precisions ({dtype} operands for {self._sdp.dtype} data)")
        # With both units in use, each ALU operand is followed by the multiplier's.
        count = stage.uses_alu + stage.uses_multiplier
        which = 0 if for_alu else count - 1
        lanes = self._builder.lanes(self._sdp.dtype)
        cube = replace(stage.operands, shape=shape)
        memory, placement = self._builder.locate(self._operation, cube, dtype, lanes)
        if stage.scope == PER_CHANNEL:
            flat = Placement.flat(placement.offset, count * shape[0], dtype)
            operands = memory.read_constant(flat, "per-channel operands")[which::count]
            return operands.astype(np.float32 if self._is_float else np.int64)
        if count == 2:
            self._builder.unconfirmed("pairs of per-element SDP operands")
            size = placement.lane_stride
            placement = replace(placement, lane_stride=2 * size, pixel_stride=2 * size * lanes)
            placement = placement.moved(which * size)
        return Elements(memory.read(placement), ())


def _apply_to_operand(operand: Operand, steps: list[Step]) -> Operand:
    """An integer operand after `steps`, which are applied now if it is a constant."""
    if isinstance(operand, Elements):
        assert operand.value.bounds is not None
        return Elements(operand.value, simplify([*operand.steps, *steps], operand.value.bounds))
    # Bounds are exact for a single number.
    numbers = [bounds_after(steps, (number, number))[0] for number in operand.ravel().tolist()]
    return np.array(numbers, np.int64).reshape(operand.shape)
