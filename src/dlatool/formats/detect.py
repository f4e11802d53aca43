"""Telling what a file is from its first bytes."""

import re
from typing import NamedTuple

from dlatool.errors import FileError
from dlatool.files.text import decode_text

HEAD_BYTES = 65_536


class Kind(NamedTuple):
    """Names a kind of file, for messages of the form "X is KIND, not Y"."""

    description: str
    hint: str | None = None  # what to do about it, whatever was wanted instead


EMPTY = Kind("empty", "Check the step that should have written the file.")
LFS_POINTER = Kind("a Git LFS pointer", "Run `git lfs pull` to fetch the real file.")
ENGINE = Kind(
    "a TensorRT engine",
    "Make a loadable of the ONNX model instead, with `dlatool build`.",
)
ONNX = Kind("an ONNX model")
PICKLE = Kind(
    "a Python pickle",
    "dlatool does not load pickles, as they can run code. Save the array with numpy.save.",
)
COMPRESSED = Kind("a compressed file", "Decompress the file first.")
VIDEO = Kind("a video")
TENSOR_PROTO = Kind("an ONNX tensor")
OTHER_IMAGE = Kind("a BMP, GIF, TIFF, WebP, AVIF or HEIF image")
BITCODE = Kind(
    "LLVM bitcode",
    "nvJitLink reads only NVIDIA's LTO-IR. "
    "Convert the file to PTX with `llc -march=nvptx64 -mcpu=sm_87 FILE`, "
    "or compile with clang's --cuda-device-only -S and without -emit-llvm.",
)
LOADABLE = Kind("a DLA loadable")
NPY = Kind("a NumPy array")
ZIP = Kind("a zip or .npz archive")
PNG = Kind("a PNG image")
JPEG = Kind("a JPEG image")
PNM = Kind("a PGM or PPM image")
CUBIN = Kind("a cubin")
PTX = Kind("PTX")
LTOIR = Kind("LTO-IR")
FATBIN = Kind("a fatbin")
OBJECT = Kind("a host object")
ARCHIVE = Kind("an archive")
SOURCE = Kind("CUDA source")
TEXT = Kind("a text file")
UNKNOWN = Kind("a file of an unknown kind")

IMAGES = (PNG, JPEG, PNM, OTHER_IMAGE)
# With the names that reports use.
DEVICE_CODE = {
    CUBIN: "cubin",
    PTX: "ptx",
    LTOIR: "ltoir",
    FATBIN: "fatbin",
    OBJECT: "object",
    ARCHIVE: "archive",
    SOURCE: "source",
}

_PREFIXES = (
    (b"\xed\x43\x4e\x7f", LTOIR),
    (b"\x50\xed\x55\xba", FATBIN),
    (b"!<arch>\n", ARCHIVE),
    (b"!<thin>\n", ARCHIVE),
)
_JPEG_START = b"\xff\xd8\xff"
_CUDA_MACHINE = b"\xbe\0"
# Text can start with any letters, so a signature of letters needs a byte that no text has.
_SIGNATURES = (
    (rb"...\0NVDA", LOADABLE),
    (rb"BC\xc0\xde|\xde\xc0\x17\x0b", BITCODE),
    (rb"\x93NUMPY", NPY),
    (rb"PK(\x03\x04|\x05\x06)", ZIP),
    (rb"\x89PNG\r\n", PNG),
    (rb"P[2356](\s+(#[^\n]*\n\s*)*\d+){3}", PNM),
    (rb"version https://git-lfs", LFS_POINTER),
    (rb"[pf]trt.{0,60}\0", ENGINE),
    # Protocol Buffers: the IR version, then one of the fields that can follow it.
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", ONNX),
    (rb"\x80[\x02\x03](c[a-z_]{4}|[\]}]q)|\x80[\x04\x05]\x95.....\0\0\0", PICKLE),
    (rb"\x1f\x8b\x08|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY&SY", COMPRESSED),
    (rb"BM....\0\0\0\0|GIF8[79]a.*\0|II\*\0|MM\0\*|RIFF....WEBP.*\0", OTHER_IMAGE),
    (rb"\0...ftyp(avif|hei[cx]|mif1)", OTHER_IMAGE),
    (rb"\0...(ftyp|moov)|\x1a\x45\xdf\xa3|RIFF....AVI LIST.*\0|FLV\x01|\0\0\x01\xba[!D]", VIDEO),
    (rb"(G@\x11.{185})(G.{187}){2}|YUV4MPEG2 W\d+ H\d+ ", VIDEO),
    # Its axes, its type, and then its name or its values.
    (rb"(\x08[\x80-\xff]*[\x01-\x7f])+\x10[\x01-\x1f][\x22\x2a\x3a\x42\x4a\x52\x5a]", TENSOR_PROTO),
)


def identify(data: bytes, path: str = "") -> Kind:
    """Name the kind of a file, given at least its first HEAD_BYTES.

    Only CUDA source and a damaged ONNX model are known by their `path`, since nothing marks them.
    """
    head = data[:HEAD_BYTES]
    if not head:
        return EMPTY
    # A data set has thousands of these, and no other kind starts so.
    if head.startswith(_JPEG_START):
        return JPEG
    if device_code := _device_code(head):
        return device_code
    # Most sources start so and no signature does, so a link need not compile their patterns.
    if path.endswith(".cu") and head.startswith((b"#", b"/", b"_")) and 0 not in head:
        return SOURCE
    for signature, kind in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return kind
    # Some exporters put their metadata, as counted JSON, before an engine.
    after_metadata = 4 + int.from_bytes(head[:4], "little")
    if head[4:5] == b"{" and data[after_metadata : after_metadata + 4] in (b"ptrt", b"ftrt"):
        return ENGINE
    if path.endswith(".cu"):
        return SOURCE
    if not re.search(rb"[\0-\x08\x0e-\x1a]", head):
        return TEXT
    return ONNX if path.endswith(".onnx") else UNKNOWN


def is_pipeline(data: bytes, path: str) -> bool:
    """Tell whether a file is a pipeline, and not a suite.

    A YAML file with neither key counts, so that the error for a misspelt key can give its line.
    """
    if identify(data, path) not in (TEXT, UNKNOWN):
        return False
    keys = re.findall(
        r"""(?<![^\s{,])["']?(stages|cases)["']? ?:""", decode_text(data[:HEAD_BYTES])
    )
    return "stages" in keys or (not keys and path.lower().endswith((".yaml", ".yml")))


def _device_code(head: bytes) -> Kind | None:
    if head.startswith(b"\x7fELF"):
        return CUBIN if head[18:20] == _CUDA_MACHINE else OBJECT
    for prefix, kind in _PREFIXES:
        if head.startswith(prefix):
            return kind
    return PTX if _is_ptx(head) else None


def _is_ptx(head: bytes) -> bool:
    rest = decode_text(head).lstrip()
    while rest[:2] in ("//", "/*"):
        comment_end = "\n" if rest.startswith("//") else "*/"
        rest = rest[2:].partition(comment_end)[2].lstrip()
    return rest.startswith(".version")


def wrong_kind(path: str, kind: Kind, wanted: str, hint: str | None = None) -> FileError:
    """Build the error for a file of `kind`, where `wanted` was needed."""
    if kind == VIDEO:
        import shlex

        hint = (
            "Extract the frames first: "
            f"mkdir frames && ffmpeg -i {shlex.quote(path)} frames/%06d.png"
        )
    return FileError(
        f"{path} is {kind.description}, not {wanted}",
        kind.hint or hint or "Check the order of the arguments.",
    )
