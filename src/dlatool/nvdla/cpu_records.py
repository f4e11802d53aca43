"""The records of a task that the runtime does on the CPU (emu_interface.h in nvdla/sw).

There are two generations, told apart by the size of an operation's record.
"""

from dataclasses import dataclass

from dlatool.errors import UnavailableError
from dlatool.formats.binary import Bytes, unpack
from dlatool.nvdla.records import Cube

BUFFER_PAIR_BYTES = 512
_DESTINATION_AT = 256

# Each format is an element type and the bytes in an atom.
_FORMATS = {
    24: {0: ("int8", 32), 1: ("int8", 8), 3: ("float16", 32)},
    16: {2: ("float16", 32)},
}
_KINDS = {0: "power", 1: "softmax", 2: "log"}


@dataclass(frozen=True, slots=True)
class CpuOperation:
    """Describes a softmax, power or log that NVIDIA's runtime does on the CPU."""

    kind: str
    source: Cube
    destination: Cube
    input_dtype: str
    dtype: str
    input_atom_bytes: int
    atom_bytes: int
    input_scale: float
    output_scale: float
    power: float
    scale: float
    shift: float


def parse_cpu_operation(record: Bytes, buffers: Bytes) -> CpuOperation:
    generation = len(record)
    if generation not in _FORMATS:
        raise UnavailableError(
            f"the CPU task has operations of an unknown size, {generation} bytes"
        )
    if generation == 24:
        input_scale, output_scale, power, scale, shift = unpack("5f", record, 4)
    else:
        input_scale = 1.0
        output_scale = 1.0
        power, scale, shift = unpack("3f", record, 1)
    source, input_dtype, input_atom_bytes = _buffer(buffers, generation)
    destination, dtype, atom_bytes = _buffer(buffers[_DESTINATION_AT:], generation)
    return CpuOperation(
        kind=_KINDS.get(record[0], f"kind {record[0]}"),
        source=source,
        destination=destination,
        input_dtype=input_dtype,
        dtype=dtype,
        input_atom_bytes=input_atom_bytes,
        atom_bytes=atom_bytes,
        input_scale=input_scale,
        output_scale=output_scale,
        power=power,
        scale=scale,
        shift=shift,
    )


def _buffer(data: Bytes, generation: int) -> tuple[Cube, str, int]:
    address, offset = unpack("hI", data)
    if generation == 16:
        offset = 0
    start = 10 if generation == 24 else 6
    code, width, height, channels, line, surface = unpack("4H2I", data, start)
    if code not in _FORMATS[generation]:
        raise UnavailableError(f"CPU operations on data of format {code} are not emulated")
    cube = Cube(0, address, offset, (channels, height, width), line, surface)
    return cube, *_FORMATS[generation][code]
