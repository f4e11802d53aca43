"""Open-NVDLA operations, added one by one. Pairs are (y, x), and shapes are (C, H, W)."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nvdla_writer.container import CPU, DLA, INPUT, OUTPUT, Container, TensorEntry

Shape = tuple[int, int, int]
Pair = tuple[int, int]
Converter = tuple[int, int, int]  # offset, scale, shift

# Atom bytes, channel group, and kernel group for 1-byte weights.
HARDWARE = {"nv_full": (32, 64, 32), "nv_small": (8, 8, 8), "nv_medium_512": (16, 32, 16)}
PRECISIONS = {"int8": 0, "int16": 1, "float16": 2}
BDMA, CONV, SDP, PDP, CDP, RUBIK = range(6)
IDENTITY = (0, 1, 0)


@dataclass(frozen=True)
class Feature:
    """Data in memory or, with no memory, streamed from the operation `producer`."""

    shape: Shape
    dtype: str
    memory: int | None = None
    offset: int = 0
    line: int = 0
    surface: int = 0
    producer: int = -1

    def rows(self, start: int, stop: int) -> "Feature":
        shape = (self.shape[0], stop - start, self.shape[2])
        return replace(self, shape=shape, offset=self.offset + start * self.line)

    def surfaces(self, first: int, channels: int) -> "Feature":
        shape = (channels, *self.shape[1:])
        return replace(self, shape=shape, offset=self.offset + first * self.surface)


Operand = float | np.ndarray | Feature  # for the layer, for each channel, for each element


@dataclass(frozen=True)
class Stage:
    alu: Operand | None = None
    multiplier: Operand | None = None
    function: str = "add"
    activation: str = "none"
    left_shift: int = 0
    right_shift: int = 0


@dataclass(frozen=True)
class Lut:
    """An integer look-up table that is linear from `start`, with entries 2**exponent apart."""

    entries: Sequence[int]  # 257 of them
    start: int
    exponent: int

    def to_bytes(self) -> bytes:
        record = bytearray(700)
        struct.pack_into("<257h", record, 130, *self.entries)
        struct.pack_into("<bxb", record, 644, 0, self.exponent)
        # The other table is parked where nothing hits it, and loses every tie.
        struct.pack_into(
            "<4q", record, 648, 1 << 40, 1 << 41, self.start, self.start + (256 << self.exponent)
        )
        record[696:700] = [1, 1, 1, 1]
        return bytes(record)


@dataclass
class Operation:
    """The records stay editable, so that tests can set any field."""

    engine: int
    parent: int = -1
    record: bytearray = field(default_factory=lambda: bytearray(116))
    surface: bytearray = field(default_factory=lambda: bytearray(644))


class Network:
    def __init__(self, hardware: str = "nv_full", batch: int = 1) -> None:
        """With a batch, repeat the operations on `item(feature, n)` for each n."""
        self.atom, self._channel_group, self._kernel_group = HARDWARE[hardware]
        self.container = Container()
        self.operations: list[Operation] = []
        self._batch = batch
        self._luts: list[bytes] = []
        self.container.memory(4096)  # index 0 of a task's addresses is its own descriptor

    def feature(self, shape: Shape, dtype: str, line_gap: int = 0, sram: bool = False) -> Feature:
        line = shape[2] * self.atom + line_gap
        blank = Feature(shape, dtype, line=line, surface=line * shape[1])
        return replace(blank, memory=self.container.memory(self._size(blank) * self._batch, sram))

    def item(self, feature: Feature, index: int) -> Feature:
        return replace(feature, offset=index * self._size(feature))

    def input(self, name: str, shape: Shape, dtype: str) -> Feature:
        feature = self.feature(shape, dtype)
        self._bind(name, feature, INPUT)
        return feature

    def output(self, name: str, feature: Feature) -> None:
        self._bind(name, feature, OUTPUT)

    def conv(
        self,
        source: Feature,
        weights: np.ndarray,
        stride: Pair = (1, 1),
        padding: tuple[int, int, int, int] = (0, 0, 0, 0),
        dilation: Pair = (1, 1),
        padding_value: int = 0,
        shift: int = 0,
        weights_in: int | None = None,
    ) -> Feature:
        """`weights` is kernels, channels, rows, columns. `padding` is top, bottom, left, right."""
        kernels, channels, rows, columns = weights.shape
        top, bottom, left, right = padding
        height = (source.shape[1] + top + bottom - (rows - 1) * dilation[0] - 1) // stride[0] + 1
        width = (source.shape[2] + left + right - (columns - 1) * dilation[1] - 1) // stride[1] + 1
        sums = Feature((kernels, height, width), source.dtype, producer=len(self.operations))
        stored = Feature((channels, rows, columns), source.dtype, weights_in or self.store(weights))
        record = self._add(CONV, {0: stored, 3: source, 4: sums}).record
        precision = PRECISIONS[source.dtype]
        record[8], record[20], record[29] = 36, 1, 1
        struct.pack_into("<3H", record, 38, columns, rows, channels)
        record[61:69] = [stride[1], stride[0], left, right, top, bottom, dilation[1], dilation[0]]
        struct.pack_into("<2Bh", record, 72, precision, precision, padding_value)
        record[86] = shift
        return sums

    def store(self, weights: np.ndarray) -> int:
        """Put weights in a memory entry, in the order that the hardware reads them."""
        kernel_group = self._kernel_group // weights.itemsize
        blocks = [
            weights[kernel : kernel + kernel_group, channel : channel + self._channel_group]
            for kernel in range(0, weights.shape[0], kernel_group)
            for channel in range(0, weights.shape[1], self._channel_group)
        ]
        return self.container.blob(
            b"".join(block.transpose(2, 3, 0, 1).tobytes() for block in blocks)
        )

    def sdp(
        self,
        source: Feature,
        x1: Stage | None = None,
        x2: Stage | None = None,
        y: Stage | None = None,
        converter: Converter = IDENTITY,
        lut: Lut | None = None,
        into: Feature | None = None,
    ) -> Feature:
        result = into or self.feature(source.shape, source.dtype)
        operation = self._add(SDP, {0: source, 4: result}, source.producer)
        precision = PRECISIONS[source.dtype]
        struct.pack_into("<2Bh", operation.record, 0, precision, precision, self._add_lut(lut))
        operation.record[4:12] = _converter(converter)
        operation.record[13] = 1
        for index, stage in enumerate((x1, x2, y)):
            if stage:
                self._write_stage(operation, index, stage, source)
        return result

    def pool(
        self,
        source: Feature,
        method: str,
        window: Pair,
        stride: Pair,
        padding: tuple[int, int, int, int] = (0, 0, 0, 0),
        padding_value: int = 0,
    ) -> Feature:
        channels, height, width = source.shape
        top, bottom, left, right = padding
        height = (height + top + bottom - window[0]) // stride[0] + 1
        width = (width + left + right - window[1]) // stride[1] + 1
        result = self.feature((channels, height, width), source.dtype)
        record = self._add(PDP, {0: source, 1: result}).record
        record[13] = ["average", "max", "min"].index(method)
        record[14:22] = [
            window[1] - 1,
            window[0] - 1,
            stride[1],
            stride[0],
            left,
            right,
            top,
            bottom,
        ]
        struct.pack_into("<Bxi", record, 22, PRECISIONS[source.dtype], padding_value)
        return result

    def normalise(self, source: Feature, window: int, lut: Lut, converter: Converter) -> Feature:
        result = self.feature(source.shape, source.dtype)
        record = self._add(CDP, {0: source, 1: result}).record
        precision = PRECISIONS[source.dtype]
        struct.pack_into("<2Bh", record, 0, precision, precision, self._add_lut(lut))
        record[4:21] = _converter(IDENTITY) + _converter(converter) + bytes([window])
        return result

    def contract(self, source: Feature, channels: int, stride: Pair) -> Feature:
        shape = (channels, source.shape[1] * stride[0], source.shape[2] * stride[1])
        result = self.feature(shape, source.dtype)
        record = self._add(RUBIK, {0: source, 1: result}).record
        record[:4] = [0, PRECISIONS[source.dtype], stride[1], stride[0]]
        return result

    def copy(self, source: int, destination: int, line_bytes: int, lines: int = 1) -> None:
        """Copy from the start of one memory entry to the start of another."""
        fields = (source, destination, line_bytes, lines, line_bytes, line_bytes, 1, 0, 0)
        struct.pack_into("<2xH2h7I", self._add(BDMA, {}).surface, 0, 1, *fields)

    def softmax(self, source: Feature, scales: tuple[float, float] = (1, 1)) -> Feature:
        return self.cpu_task(source, 1, scales, (0, 0, 0))

    def cpu_task(
        self, source: Feature, kind: int, scales: tuple[float, float], power: Sequence[float]
    ) -> Feature:
        """`scales` are the input's and the output's. `power` is exponent, scale and shift."""
        self._end_hardware_task()
        result = self.feature(source.shape, source.dtype)
        code = 3 if source.dtype == "float16" else {32: 0, 8: 1}[self.atom]
        buffers = b"".join(
            struct.pack(
                "<h2I4H2I",
                each.memory,
                each.offset,
                0,
                code,
                *each.shape[::-1],
                each.line,
                each.surface,
            ).ljust(256, b"\0")
            for each in (source, result)
        )
        operation = struct.pack("<B3x5f", kind, *scales, *power)
        arrays = [self.container.blob(data, CPU) for data in (operation, buffers)]
        self._add_task(CPU, struct.pack("<2hH", *arrays, 1))
        return result

    def to_bytes(self) -> bytes:
        self._end_hardware_task()
        return self.container.to_bytes()

    def _size(self, feature: Feature) -> int:
        surfaces = -(-feature.shape[0] * np.dtype(feature.dtype).itemsize // self.atom)
        return surfaces * feature.surface

    def _bind(self, name: str, feature: Feature, flag: int) -> None:
        tensor = TensorEntry(
            name,
            (self._batch, *feature.shape),
            feature.dtype,
            self._size(feature) * self._batch,
            (np.dtype(feature.dtype).itemsize, feature.line, feature.surface),
            pixel_format=37 if self.atom == 8 else 36,
        )
        self.container.bind(feature.memory, tensor, flag)

    def _add(self, engine: int, cubes: dict[int, Feature], parent: int = -1) -> Operation:
        operation = Operation(engine, parent)
        for position, feature in cubes.items():
            _write_cube(operation, position, feature)
        self.operations.append(operation)
        return operation

    def _add_lut(self, lut: Lut | None) -> int:
        if lut is None:
            return -1
        self._luts.append(lut.to_bytes())
        return len(self._luts) - 1

    def _write_stage(self, operation: Operation, index: int, stage: Stage, source: Feature) -> None:
        operands = [each for each in (stage.alu, stage.multiplier) if each is not None]
        scope, dtype, constants = 0, source.dtype, [0, 0]
        if operands and isinstance(operands[0], Feature):
            scope, dtype = 2, operands[0].dtype
            _write_cube(operation, 1 + index, operands[0])
        elif operands and isinstance(operands[0], np.ndarray):
            scope, dtype = 1, operands[0].dtype.name
            memory = self.container.blob(np.stack(operands, axis=1).tobytes())
            _write_cube(operation, 1 + index, Feature((source.shape[0], 1, 1), dtype, memory))
        else:
            constants = [_bits(each or 0, dtype) for each in (stage.alu, stage.multiplier)]
        struct.pack_into(
            "<8B2i",
            operation.record,
            20 + 32 * index,
            1,
            ["max", "min", "add", "equal"].index(stage.function),
            (stage.multiplier is not None) + 2 * (stage.alu is not None),
            scope,
            ["none", "relu", "lut", "prelu"].index(stage.activation),
            stage.left_shift,
            stage.right_shift,
            PRECISIONS[dtype],
            *constants,
        )

    def _end_hardware_task(self) -> None:
        if not self.operations:
            return
        dependencies = (
            struct.pack("<hbB28xh2x", index, 0, operation.engine, operation.parent)
            for index, operation in enumerate(self.operations)
        )
        arrays = (
            b"".join(operation.record for operation in self.operations),
            b"".join(operation.surface for operation in self.operations),
            b"".join(dependencies),
            b"".join(self._luts) or bytes(700),
        )
        indices = [self.container.blob(array, DLA) for array in arrays]
        self._add_task(DLA, struct.pack("<4h20x2H8x", *indices, 1, len(self.operations)))
        self.operations, self._luts = [], []

    def _add_task(self, interface: int, descriptor: bytes) -> None:
        first = self.container.blob(descriptor, interface)
        self.container.tasks.append((interface, [first, *range(1, first)]))


def _write_cube(operation: Operation, position: int, feature: Feature) -> None:
    location, address = (2, -1) if feature.memory is None else (0, feature.memory)
    fields = (
        location,
        address,
        feature.offset,
        0,
        *feature.shape[::-1],
        feature.line,
        feature.surface,
    )
    struct.pack_into("<Hh2I3H2x2I", operation.surface, 32 * position, *fields)


def _converter(converter: Converter) -> bytes:
    offset, scale, shift = converter
    return struct.pack("<hBBi", scale, shift, 1, offset)


def _bits(number: float, dtype: str) -> int:
    return int(np.float16(number).view(np.uint16)) if dtype == "float16" else int(number)
