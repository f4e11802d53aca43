"""The one place where the bytes of a user's file become text."""

import io
import json

from dlatool.errors import FileError

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
SAVE_AS_UTF8 = "Save the file as UTF-8."


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Decode UTF-8, or what a byte-order mark names. A stray byte becomes UNREADABLE."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def as_utf8(source: bytes) -> bytes:
    """Re-encode source for a compiler, leaving a stray byte in a string literal unchanged."""
    try:
        return decode_text(source, "surrogateescape").encode(errors="surrogateescape")
    except UnicodeError as error:
        raise FileError(f"the file is not text: {error}", SAVE_AS_UTF8) from error
