"""Finds from its machine code whether a kernel indexes in more than one dimension."""

import struct

from dlatool.formats.elf import Elf

# NVIDIA does not document these. They are what ptxas writes for sm_72 to sm_120.
_INSTRUCTION = struct.Struct("<H7xB6x")  # the opcode, and the special register that it reads
_OPCODE_MASK = 0xFFF
_READS_A_SPECIAL_REGISTER = (0x919, 0x9C3)
_INDICES = {0x22: "threadIdx.y", 0x23: "threadIdx.z", 0x26: "blockIdx.y", 0x27: "blockIdx.z"}


def higher_indices(cubin: bytes, kernel: str) -> list[str]:
    """List the y and z indices that a kernel reads. Functions that it calls are not searched."""
    found = set()
    for section in Elf(cubin).sections:
        if section.name != f".text.{kernel}" or len(section.data) % _INSTRUCTION.size:
            continue
        for opcode, register in _INSTRUCTION.iter_unpack(bytes(section.data)):
            if opcode & _OPCODE_MASK in _READS_A_SPECIAL_REGISTER and register in _INDICES:
                found.add(_INDICES[register])
    return sorted(found)
