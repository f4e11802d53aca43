"""The sections and symbols of a 64-bit little-endian ELF file."""

import struct
from typing import NamedTuple

from dlatool.formats import binary
from dlatool.formats.binary import FormatError

TYPE_RELOCATABLE = 1
_SYMBOL_TABLE = 2
_NO_BITS = 8
# CUDA's own types for sections that, like .bss, take no room in the file.
_CUDA_NO_BITS = (0x70000007, 0x70000009, 0x7000000A, 0x70000015)
_SECTION_BYTES = 64
_SYMBOL_BYTES = 24
_IN_FIRST_SECTION = 0xFFFF
# Names may share their bytes, so a small file could otherwise spell gigabytes of them.
_NAME_BYTES_PER_FILE_BYTE = 8


class Section(NamedTuple):
    """Holds one section of an ELF file."""

    name: str
    type: int
    size: int
    link: int
    data: memoryview


class ElfSymbol(NamedTuple):
    """Holds one entry of an ELF symbol table."""

    name: str
    type: int
    binding: int
    other: int
    is_defined: bool
    size: int


class Elf:
    """Reads an ELF file's header, sections and symbols."""

    def __init__(self, data: bytes) -> None:
        if data[4:6] != b"\x02\x01":
            raise FormatError("the file is not a 64-bit little-endian ELF file")
        self._name_bytes_left = _NAME_BYTES_PER_FILE_BYTE * len(data)
        self.abi_version = binary.integer("B", data, 8)
        self.type, self.machine = binary.unpack("2H", data, 16)
        segments_at, table_at, self.flags = binary.unpack("2QI", data, 32)
        segment_bytes, segments, _, count, names_at = binary.unpack("5H", data, 54)
        binary.span(data, segments_at, segment_bytes * segments)
        if not count:
            count = binary.integer("Q", data, table_at + 32)
        if names_at == _IN_FIRST_SECTION:
            names_at = binary.integer("I", data, table_at + 40)
        # As bytes: CPython can crash collecting an iterator over a memoryview.
        table = bytes(binary.span(data, table_at, count * _SECTION_BYTES))
        headers = list(struct.iter_unpack("<2I16x2QI20x", table))
        if names_at >= count:
            raise FormatError("damaged: the ELF sections have no names")
        names = bytes(binary.span(data, *headers[names_at][2:4]))
        self.sections = [
            Section(self._name(names, name), kind, size, link, _contents(data, kind, offset, size))
            for name, kind, offset, size, link in headers
        ]

    def symbols(self) -> list[ElfSymbol]:
        table = next((section for section in self.sections if section.type == _SYMBOL_TABLE), None)
        if table is None or table.size % _SYMBOL_BYTES or table.link >= len(self.sections):
            raise FormatError("damaged: there is no usable symbol table")
        names = bytes(self.sections[table.link].data)
        return [
            ElfSymbol(self._name(names, name), info & 15, info >> 4, other, section != 0, size)
            for name, info, other, section, size in struct.iter_unpack(
                "<I2BH8xQ", bytes(table.data)
            )
        ]

    def _name(self, names: bytes, start: int) -> str:
        end = names.find(b"\0", start)
        self._name_bytes_left -= end - start
        if end < 0 or self._name_bytes_left < 0:
            raise FormatError("damaged: a name runs past its table")
        return binary.text(names[start:end])


def _contents(data: bytes, kind: int, offset: int, size: int) -> memoryview:
    if not kind or kind == _NO_BITS or kind in _CUDA_NO_BITS:
        return memoryview(b"")
    return binary.span(data, offset, size)
