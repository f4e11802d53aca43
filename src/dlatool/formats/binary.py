"""Bounds-checked access to little-endian bytes."""

import struct
from typing import Any

from dlatool.errors import FileError

Bytes = bytes | bytearray | memoryview


class FormatError(FileError):
    """The bytes are not what their format requires."""


def unpack(layout: str, data: Bytes, offset: int = 0) -> tuple[Any, ...]:
    """Like struct.unpack_from, which would count a negative offset from the end."""
    if offset >= 0:
        try:
            return struct.unpack_from("<" + layout, data, offset)
        except (struct.error, OverflowError):
            pass
    raise _outside(data, offset)


def integer(code: str, data: Bytes, offset: int) -> int:
    value: int = unpack(code, data, offset)[0]
    return value


def span(data: Bytes, offset: int, size: int) -> memoryview:
    if offset < 0 or size < 0 or offset + size > len(data):
        raise _outside(data, offset + size)
    return memoryview(data)[offset : offset + size]


def text(data: Bytes) -> str:
    """Decode a name, keeping bytes that are not UTF-8 visible as escapes."""
    return bytes(data).decode("utf-8", errors="backslashreplace")


def _outside(data: Bytes, offset: int) -> FormatError:
    return FormatError(
        f"truncated or damaged: an offset points to byte {offset:,} of only {len(data):,}"
    )
