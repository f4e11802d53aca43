"""The one place where the bytes of a user's file become text."""

import io
import json

from dlatool.errors import FileError

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
SAVE_AS_UTF8 = "Save the file as UTF-8."


def decode_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, or what a byte-order mark says, with any line ending. A stray byte is UNREADABLE."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def as_utf8(source: bytes) -> bytes:
    """For a compiler, which must get a stray byte in a string literal just as it is."""
    try:
        return decode_text(source, "surrogateescape").encode(errors="surrogateescape")
    except UnicodeError as error:
        raise FileError(f"it is not text: {error}", SAVE_AS_UTF8) from error
