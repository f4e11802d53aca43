"""Telling what a file is from its first bytes."""

import re
from dataclasses import dataclass

from dlatool.errors import FileError

HEAD_BYTES = 65_536


@dataclass(frozen=True, slots=True)
class Kind:
    description: str
    hint: str | None = None  # what to do about it, whatever was wanted instead


EMPTY = Kind("empty", "Check the step that should have written it.")
LFS_POINTER = Kind("a Git LFS pointer", "Run `git lfs pull` to fetch the real file.")
ENGINE = Kind(
    "a TensorRT engine",
    "Build a loadable instead: add --buildDLAStandalone to the trtexec command.",
)
ONNX = Kind(
    "an ONNX model",
    "Build a loadable from it: trtexec --onnx=MODEL --useDLACore=0 --buildDLAStandalone ...",
)
PICKLE = Kind("a Python pickle", "Nothing is ever unpickled. Save the array with numpy.save.")
COMPRESSED = Kind("a compressed file", "Unpack it first.")
OTHER_IMAGE = Kind("a BMP, GIF, TIFF or WebP image", "Convert it to PNG.")
LOADABLE = Kind("a DLA loadable")
NPY = Kind("a NumPy array")
ZIP = Kind("a zip or .npz archive")
PNG = Kind("a PNG image")
JPEG = Kind("a JPEG image")
PNM = Kind("a PGM or PPM image")
TEXT = Kind("a text file")
UNKNOWN = Kind("of no kind that dlatool knows")

IMAGES = (PNG, JPEG, PNM)

_SIGNATURES = (
    (rb"....NVDA", LOADABLE),
    (rb"\x93NUMPY", NPY),
    (rb"PK(\x03\x04|\x05\x06)", ZIP),
    (rb"\x89PNG\r\n", PNG),
    (rb"\xff\xd8\xff", JPEG),
    (rb"P[2356]\s+(#[^\n]*\n\s*)*\d", PNM),
    (rb"version https://git-lfs", LFS_POINTER),
    (rb"[pf]trt", ENGINE),
    # Protocol Buffers: the IR version, then one of the fields that can follow it.
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", ONNX),
    (rb"\x80[\x02\x03](c[a-z_]{4}|[\]}]q)|\x80[\x04\x05]\x95.....\0\0\0", PICKLE),
    (rb"\x1f\x8b\x08|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY", COMPRESSED),
    (rb"BM....\0\0\0\0|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP", OTHER_IMAGE),
)


def identify(data: bytes) -> Kind:
    """Name the kind of a file, given at least its first HEAD_BYTES."""
    head = data[:HEAD_BYTES]
    if not head:
        return EMPTY
    for signature, kind in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return kind
    # Some exporters put their metadata, as counted JSON, before an engine.
    after_metadata = 4 + int.from_bytes(head[:4], "little")
    if head[4:5] == b"{" and data[after_metadata : after_metadata + 4] in (b"ptrt", b"ftrt"):
        return ENGINE
    return UNKNOWN if re.search(rb"[\0-\x08\x0e-\x1a]", head) else TEXT


def wrong_kind(path: str, kind: Kind, wanted: str, hint: str | None = None) -> FileError:
    return FileError(
        f"{path} is {kind.description}, not {wanted}",
        kind.hint or hint or "Check the order of the arguments.",
    )
