"""The one place where the bytes of a user's file become text."""

import io

from dlatool.errors import FileError

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
SAVE_AS_UTF8 = "Save the file as UTF-8."


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Decode UTF-8, or what a byte-order mark names. A stray byte becomes UNREADABLE."""
    return io.TextIOWrapper(io.BytesIO(data), _encoding_of(data), errors).read()


def _encoding_of(data: bytes) -> str:
    start = data[:4]
    if start.isascii() and 0 not in start:
        return "utf-8"
    # Importing this takes a twentieth of a cached link.
    import json

    return json.detect_encoding(data)


def as_utf8(source: bytes) -> bytes:
    """Re-encode source for a compiler, leaving a stray byte in a string literal unchanged."""
    try:
        return decode_text(source, "surrogateescape").encode(errors="surrogateescape")
    except UnicodeError as error:
        raise FileError(f"the file is not text: {error}", SAVE_AS_UTF8) from error
