"""The fixed-size records of a hardware task. Offsets follow dla_interface.h in nvdla/sw.

Fields that only steer buffering and scheduling are skipped: they change no value.
"""

from dataclasses import dataclass

from dlatool.formats.binary import Bytes, FormatError, integer, unpack

NETWORK_BYTES = 40
DEPENDENCY_BYTES = 36
OPERATION_BYTES = 116
SURFACE_BYTES = 644
LUT_BYTES = 700
# The current headers give a cube 32 bytes. NVIDIA's regression files and ONNC give it 28.
CUBE_SIZES = (32, 28)

_STREAMED = 2
_MAX_DIMENSION = 8192
_MAX_TRANSFERS = 20
_PRECISIONS = ("int8", "int16", "float16")
FEATURE_FORMAT = 36
PER_LAYER, PER_CHANNEL, PER_ELEMENT = range(3)

Pair = tuple[int, int]  # (y, x)


@dataclass(frozen=True, slots=True)
class Cube:
    """Describes a block of data: in memory, or streamed from one engine to the next."""

    location: int
    address: int  # an index into the task's address list
    offset: int
    shape: tuple[int, int, int]  # channels, height, width
    line_stride: int
    surface_stride: int

    @property
    def streamed(self) -> bool:
        return self.location == _STREAMED

    @property
    def plausible(self) -> bool:
        return self.location <= _STREAMED and all(1 <= n <= _MAX_DIMENSION for n in self.shape)


@dataclass(frozen=True, slots=True)
class ConverterRecord:
    """Maps x to ((x - offset) * scale) >> shift."""

    scale: int
    shift: int
    enabled: int
    offset: int


@dataclass(frozen=True, slots=True)
class Conv:
    """Describes an operation of the convolution engine."""

    source: Cube
    destination: Cube
    weights: Cube
    winograd: bool
    entries_per_row: int  # of the convolution buffer, that a row of the input takes
    input_format: int
    batch: int
    compressed: bool
    row_grouping: int
    signed_samples: bool
    kernel: tuple[int, int, int]  # channels, height and width as stored
    means: tuple[int, ...] | None
    stride: Pair
    padding: Pair  # top and left; the other two follow from the output's size
    dilation: Pair
    input_dtype: str
    dtype: str
    padding_value: int
    input_converter: ConverterRecord
    shift: int


@dataclass(frozen=True, slots=True)
class SdpStage:
    """Describes one of SDP's three arithmetic stages."""

    function: int
    uses_multiplier: bool
    uses_alu: bool
    scope: int
    activation: int
    left_shift: int
    right_shift: int
    operand_precision: int
    alu_operand: int
    multiplier_operand: int
    alu_converter: ConverterRecord
    multiplier_converter: ConverterRecord
    operands: Cube

    @property
    def reads_memory(self) -> bool:
        return self.scope != PER_LAYER and (self.uses_alu or self.uses_multiplier)


@dataclass(frozen=True, slots=True)
class Sdp:
    """Describes an operation of the single-point engine: bias, scaling and activation."""

    source: Cube
    destination: Cube
    input_dtype: str
    dtype: str
    lut_index: int
    output_converter: ConverterRecord
    batch: int
    x1: SdpStage | None
    x2: SdpStage | None
    y: SdpStage | None


@dataclass(frozen=True, slots=True)
class Pdp:
    """Describes an operation of the planar engine, which pools."""

    source: Cube
    destination: Cube
    method: int
    window: Pair
    stride: Pair
    padding: Pair
    dtype: str
    padding_value: int


@dataclass(frozen=True, slots=True)
class Cdp:
    """Describes an operation of the cross-channel engine, which normalises (LRN)."""

    source: Cube
    destination: Cube
    input_dtype: str
    dtype: str
    lut_index: int
    input_converter: ConverterRecord
    output_converter: ConverterRecord
    window: int
    skips_square_sum: bool
    skips_multiply: bool


@dataclass(frozen=True, slots=True)
class Rubik:
    """Describes an operation of the reshaping engine, as used in deconvolution."""

    source: Cube
    destination: Cube
    mode: int
    dtype: str
    stride: Pair


@dataclass(frozen=True, slots=True)
class Bdma:
    """Describes memory copies. Each cube's shape is surfaces, lines and bytes per line."""

    transfers: tuple[tuple[Cube, Cube], ...]


EngineRecord = Conv | Sdp | Pdp | Cdp | Rubik | Bdma


def precision(code: int) -> str:
    if code >= len(_PRECISIONS):
        raise FormatError(f"damaged: {code} is not a precision")
    return _PRECISIONS[code]


def parse_cubes(surface: Bytes, cube_bytes: int) -> list[Cube]:
    """The five cubes that could start a surface record."""
    cubes = []
    for start in range(0, 5 * cube_bytes, cube_bytes):
        location, address = unpack("Hh", surface, start)
        offset = integer("I", surface, start + 4) if cube_bytes == 32 else 0
        width, height, channels, line, plane = unpack("3H2x2I", surface, start + cube_bytes - 20)
        cubes.append(Cube(location, address, offset, (channels, height, width), line, plane))
    return cubes


def parse_conv(record: Bytes, cubes: list[Cube]) -> Conv:
    width, height, channels = unpack("3H", record, 38)
    stride_x, stride_y, left, top, dilation_x, dilation_y = unpack("3BxBx2B", record, 61)
    if record[0] > 1:
        raise FormatError(f"damaged: {record[0]} is not a convolution mode")
    return Conv(
        source=cubes[3],
        destination=cubes[4],
        weights=cubes[0],
        winograd=record[0] == 1,
        entries_per_row=integer("H", record, 6),
        input_format=record[8],
        batch=record[20],
        compressed=record[21] != 0,
        row_grouping=record[28],
        signed_samples=record[29] != 0,
        kernel=(channels, height, width),
        means=unpack("4h", record, 52) if record[60] else None,
        stride=(stride_y, stride_x),
        padding=(top, left),
        dilation=(dilation_y, dilation_x),
        input_dtype=precision(record[72]),
        dtype=precision(record[73]),
        padding_value=integer("h", record, 74),
        input_converter=_converter(record, 76),
        shift=_converter(record, 84).shift,
    )


def parse_sdp(record: Bytes, cubes: list[Cube]) -> Sdp:
    return Sdp(
        source=cubes[0],
        destination=cubes[4],
        input_dtype=precision(record[0]),
        dtype=precision(record[1]),
        lut_index=integer("h", record, 2),
        output_converter=_converter(record, 4),
        batch=record[13],
        x1=_stage(record[20:52], cubes[1]),
        x2=_stage(record[52:84], cubes[2]),
        y=_stage(record[84:116], cubes[3]),
    )


def parse_pdp(record: Bytes, cubes: list[Cube]) -> Pdp:
    return Pdp(
        source=cubes[0],
        destination=cubes[1],
        method=record[13],
        window=(record[15] + 1, record[14] + 1),
        stride=(record[17], record[16]),
        padding=(record[20], record[18]),
        dtype=precision(record[22]),
        padding_value=integer("i", record, 24),
    )


def parse_cdp(record: Bytes, cubes: list[Cube]) -> Cdp:
    return Cdp(
        source=cubes[0],
        destination=cubes[1],
        input_dtype=precision(record[0]),
        dtype=precision(record[1]),
        lut_index=integer("h", record, 2),
        input_converter=_converter(record, 4),
        output_converter=_converter(record, 12),
        window=record[20],
        skips_square_sum=record[21] != 0,
        skips_multiply=record[22] != 0,
    )


def parse_rubik(record: Bytes, cubes: list[Cube]) -> Rubik:
    return Rubik(cubes[0], cubes[1], record[0], precision(record[1]), (record[3], record[2]))


def parse_bdma(surface: Bytes) -> Bdma:
    count = integer("H", surface, 2)
    if count > _MAX_TRANSFERS:
        raise FormatError(f"damaged: a BDMA operation lists {count} transfers")
    transfers = []
    for start in range(4, 4 + 32 * count, 32):
        source, target, line_bytes, lines = unpack("2h2I", surface, start)
        line_in, line_out, surfaces, surface_in, surface_out = unpack("5I", surface, start + 12)
        shape = (surfaces, lines, line_bytes)
        read = Cube(0, source, 0, shape, line_in, surface_in)
        written = Cube(0, target, 0, shape, line_out, surface_out)
        transfers.append((read, written))
    return Bdma(tuple(transfers))


def _converter(record: Bytes, offset: int) -> ConverterRecord:
    return ConverterRecord(*unpack("hBBi", record, offset))


def _stage(record: Bytes, operands: Cube) -> SdpStage | None:
    if not record[0]:
        return None
    return SdpStage(
        function=record[1],
        uses_multiplier=bool(record[2] & 1),
        uses_alu=bool(record[2] & 2),
        scope=record[3],
        activation=record[4],
        left_shift=record[5],
        right_shift=record[6],
        operand_precision=record[7],
        alu_operand=integer("i", record, 8),
        multiplier_operand=integer("i", record, 12),
        alu_converter=_converter(record, 16),
        multiplier_converter=_converter(record, 24),
        operands=operands,
    )
