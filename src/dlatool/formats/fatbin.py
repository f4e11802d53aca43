"""Fatbins, as inferred from samples, and the host objects that carry them."""

import re
import struct
from typing import NamedTuple

from dlatool.formats import binary
from dlatool.formats.arch import Arch
from dlatool.formats.binary import Bytes, FormatError
from dlatool.formats.elf import Elf

MAX_ENTRIES = 65_536

_MAGIC = 0xBA55ED50
_HEADER = "I2HQ"
_HEADER_BYTES = 16
_ENTRY_BYTES = 64
_KINDS = {1: "ptx", 2: "cubin", 8: "ltoir"}
_COMPRESSIONS = {0x2000: "lz4", 0x8000: "zstd"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}


class Entry(NamedTuple):
    """Holds one cubin, PTX or LTO-IR image of a fatbin, which may be compressed."""

    kind: str | None
    arch: Arch
    options: str  # what it is to be compiled with
    compression: str | None
    unpacked_bytes: int
    payload: memoryview
    whole: memoryview  # with its header

    def as_fatbin(self) -> bytes:
        """A fatbin of this entry alone."""
        return struct.pack(f"<{_HEADER}", _MAGIC, 1, _HEADER_BYTES, len(self.whole)) + self.whole


def parse_fatbins(data: Bytes) -> list[list[Entry]]:
    """The entries of each fatbin in the data. `ld -r` and `cat` put several in a row."""
    fatbins: list[list[Entry]] = []
    position = total = 0
    not_padding = re.compile(rb"[^\0]")
    while start := not_padding.search(data, position):
        magic, _, header_bytes, size = binary.unpack(_HEADER, data, start.start())
        if magic != _MAGIC or header_bytes < _HEADER_BYTES:
            raise FormatError(f"damaged: there is no fatbin at byte {start.start():,}")
        body = binary.span(data, start.start() + header_bytes, size)
        position = start.start() + header_bytes + size
        fatbins.append([])
        total += 1
        while body and total <= MAX_ENTRIES:
            fatbins[-1].append(_entry(body))
            body = body[len(fatbins[-1][-1].whole) :]
            total += 1
        if total > MAX_ENTRIES:
            raise FormatError(f"the fatbin has more than the limit of {MAX_ENTRIES:,} entries")
    return fatbins


def fatbins_in_object(elf: Elf) -> tuple[list[list[Entry]], bool]:
    """Return an object's fatbins, and whether they can still be linked, as after `nvcc -dc`."""
    sections = {section.name: section.data for section in elf.sections}
    if "__nv_relfatbin" in sections:
        return parse_fatbins(sections["__nv_relfatbin"]), True
    return parse_fatbins(sections.get(".nv_fatbin", b"")), False


def _entry(data: memoryview) -> Entry:
    kind, header_bytes, size, packed_bytes, options_at = binary.unpack("H2xIQ2I", data)
    number, flags, unpacked_bytes = binary.unpack("I8xQ8xQ", data, 28)
    if header_bytes < _ENTRY_BYTES:
        raise FormatError("damaged: a fatbin entry has no header")
    header = binary.span(data, 0, header_bytes)
    payload = binary.span(data, header_bytes, size)
    compression = next((name for bit, name in _COMPRESSIONS.items() if flags & bit), None)
    options: Bytes = b""
    if options_at and _KINDS.get(kind) != "cubin":
        options = binary.span(header, *binary.unpack("2I", header, options_at))
    return Entry(
        kind=_KINDS.get(kind),
        arch=Arch(number, next((suffix for bit, suffix in _SUFFIXES.items() if flags & bit), "")),
        options=binary.text(options).strip("\0 "),
        compression=compression,
        unpacked_bytes=unpacked_bytes if compression else size,
        payload=binary.span(payload, 0, packed_bytes) if compression else payload,
        whole=data[: header_bytes + size],
    )
