"""`ar` archives: GNU, BSD and thin."""

import os
from typing import NamedTuple

from dlatool.formats import binary
from dlatool.formats.binary import FormatError

THIN_MAGIC = b"!<thin>\n"
MAX_MEMBERS = 65_536

_HEADER_BYTES = 60
_MAX_NAME_BYTES = 4096
_INDEXES = (b"/", b"/SYM64/")


class ArchiveMember(NamedTuple):
    """Holds one file of an archive."""

    name: str
    data: memoryview | None  # None in a thin archive, whose members are files of their own


def parse_archive(data: bytes) -> list[ArchiveMember]:
    members = []
    starts: set[int] = set()
    indexed: tuple[int, ...] = ()
    long_names = b""
    position = len(THIN_MAGIC)
    while position < len(data):
        starts.add(position)
        if len(starts) > MAX_MEMBERS:
            raise FormatError(f"the archive has more than the limit of {MAX_MEMBERS:,} members")
        name, size = _header(data, position)
        position += _HEADER_BYTES
        contents = None
        if not data.startswith(THIN_MAGIC) or name in (*_INDEXES, b"//"):
            contents = binary.span(data, position, size)
            position += size + size % 2
        if name == b"//" and contents is not None:
            long_names = bytes(contents)
        elif name in _INDEXES and contents is not None:
            indexed = _indexed_members(contents, 4 if name == b"/" else 8)
        else:
            members.append(_member(name, contents, long_names))
    # An archive that is cut between two members is otherwise well formed.
    if not starts.issuperset(indexed):
        raise FormatError("truncated: the archive's index lists a member that is not there")
    return [member for member in members if not member.name.startswith("__.SYMDEF")]


def _header(data: bytes, position: int) -> tuple[bytes, int]:
    name, size, end = binary.unpack("16s32x10s2s", data, position)
    if end != b"`\n" or not size.strip().isdigit():
        raise FormatError(f"damaged: there is no member at byte {position:,}")
    return name.rstrip(), int(size)


def _indexed_members(index: memoryview, width: int) -> tuple[int, ...]:
    count = int.from_bytes(index[:width], "big")
    table = binary.span(index, width, count * width) if index else index
    return tuple(
        int.from_bytes(table[start : start + width], "big") for start in range(0, len(table), width)
    )


def _member(name: bytes, contents: memoryview | None, long_names: bytes) -> ArchiveMember:
    if name.startswith(b"#1/") and name[3:].isdigit() and contents is not None:
        length = min(int(name[3:]), _MAX_NAME_BYTES)
        name = bytes(contents[:length]).rstrip(b"\0")
        contents = contents[length:]
    elif name.startswith(b"/") and name[1:].isdigit():
        name = long_names[int(name[1:]) : int(name[1:]) + _MAX_NAME_BYTES].partition(b"\n")[0]
    if not name or b"\0" in name:
        raise FormatError("damaged: a member has no usable name")
    return ArchiveMember(os.fsdecode(name.removesuffix(b"/")), contents)
