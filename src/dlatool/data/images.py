"""Opens image files of any still format that Pillow reads, keeping their pixel values."""

import contextlib
import functools
import io
import os
import re
import struct
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from dlatool.errors import FileError
from dlatool.files.reading import read_bytes
from dlatool.formats import detect

MAX_FILE_BYTES = 512 << 20
MAX_PIXELS = 1 << 26
DEEP_GREY_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")

_GREY_MODES = ("1", "L", "LA", *DEEP_GREY_MODES)
_COMMON = {detect.PNG: "PNG", detect.JPEG: "JPEG", detect.PNM: "PPM"}
# Pillow only recognises these, or runs another program on them.
_NOT_STILLS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF", "FLI")
_BEYOND_PILLOW = (".heic", ".heif", ".avif", ".jxl", ".exr", ".hdr", ".dcm")
_CAMERA_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
# Their first frame is the whole picture. The others are a phone's depth map, or layers.
_WHOLE_IN_FIRST_FRAME = ("MPO", "PSD")
_MAX_MASK_CLASSES = 64
_MAX_MASK_SHADES = 8  # where a mask's greys are spread out to be visible
_MIN_PIXELS_OF_A_COLOUR = 16
# Two TIFF tags, and a value of the second.
_BITS_PER_SAMPLE = 258
_SAMPLE_FORMAT = 339
_SIGNED = 2
_PNM_MAXIMUM = rb"P[2356](?:\s+(?:#[^\n]*\n\s*)*(\d+)){3}"
_TWELVE_BIT_JPEG = rb"(?s)\xff\xd8.*?\xff[\xc0-\xc3]\0.\x0c"
_DAMAGE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    LookupError,
    TypeError,
    RuntimeError,
    ArithmeticError,
    struct.error,
)


def is_image(path: str, kind: detect.Kind) -> bool:
    """Tell whether a file is an image.

    One that is meant as an image but is unreadable is refused: skipping it would shift the labels.
    """
    extension = os.path.splitext(path)[1].lower()
    formats = _formats_for(None)
    is_unsupported = extension in _BEYOND_PILLOW or extension in _CAMERA_RAW
    has_image_extension = Image.registered_extensions().get(extension) in formats
    is_meant_as_image = has_image_extension or is_unsupported or kind == detect.OTHER_IMAGE
    if kind == detect.TEXT and not is_meant_as_image:
        return False
    # From a camera's raw file, Pillow would read only the thumbnail.
    if extension not in _CAMERA_RAW and _can_open(path, formats):
        return True
    if not is_meant_as_image:
        return False
    if kind in detect.IMAGES or is_unsupported:
        raise _unreadable_error(path)
    raise detect.wrong_kind(path, kind, "an image", "Replace or remove it.")


def can_open(data: bytes) -> bool:
    """Tell whether Pillow takes these bytes for an image."""
    return _can_open(io.BytesIO(data), _formats_for(detect.identify(data)))


@contextlib.contextmanager
def open_image(data: bytes, name: str) -> Iterator[Image.Image]:
    """Open an image, and turn any failure to decode it into an error that names it.

    It takes bytes, because from a file Pillow would allocate whatever a damaged chunk declares.
    """
    too_large = FileError(f"{name} is over the limit of {MAX_PIXELS:,} pixels", "Shrink it first.")
    kind = detect.identify(data[:4096])
    try:
        with Image.open(io.BytesIO(data), formats=_formats_for(kind)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.format not in _WHOLE_IN_FIRST_FRAME and getattr(image, "is_animated", False):
                raise FileError(
                    f"{name} has several frames or pages, but an image file must be one sample",
                    "Save each frame that is to be run as a file of its own.",
                )
            # In one piece, the decoder needs the interpreter once and not for each 64 KiB.
            image.decodermaxblock = max(image.decodermaxblock, len(data))
            yield _restore_values(image, data, name)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        if re.match(_TWELVE_BIT_JPEG, data):
            raise _too_deep_error(name, 12) from error
        if kind == detect.OTHER_IMAGE:
            raise _unreadable_error(name) from error
        raise FileError(f"{name} is truncated or damaged", "Save it again.") from error
    except _DAMAGE as error:
        raise FileError(f"{name} is truncated or damaged: {error}", "Save it again.") from error


def is_grey(image: Image.Image) -> bool:
    if image.mode != "P":
        return image.mode in _GREY_MODES
    palette = image.getpalette() or []
    return palette[0::3] == palette[1::3] == palette[2::3]


def looks_like_a_mask(path: str) -> bool | None:
    """Tell from its colours whether an image is a map of classes or depths. None if it is blank."""
    with open_image(read_bytes(path, MAX_FILE_BYTES), path) as image:
        if image.format in ("JPEG", "MPO"):
            return False
        if image.mode in DEEP_GREY_MODES:
            return True
        histogram = image.convert("RGBA").getcolors(_MAX_MASK_CLASSES)
        pixels = image.width * image.height
    if not histogram:
        return False
    colours = np.array([colour for _, colour in histogram])[:, :3]
    if (colours != colours[:, :1]).any():
        return 1 < len(colours) <= pixels / _MIN_PIXELS_OF_A_COLOUR
    if len(colours) == 1 and not 0 < colours[0, 0] < _MAX_MASK_CLASSES:
        return None
    are_classes = (colours < _MAX_MASK_CLASSES) | (colours == 255)
    return len(colours) <= _MAX_MASK_SHADES or bool(are_classes.all())


def _restore_values(image: Image.Image, data: bytes, name: str) -> Image.Image:
    """Undo Pillow's stretching of deep grey to 16 bits, and refuse what it would cut to 8."""
    if image.format == "PPM":
        header = re.match(_PNM_MAXIMUM, data)
        maximum = int(header[1]) if header else 255
        if maximum > 255:
            if image.mode not in DEEP_GREY_MODES:
                raise _too_deep_error(name, maximum.bit_length())
            values = np.rint(np.asarray(image, np.float64) * maximum / 65535)
            return Image.fromarray(values.astype(np.int32))
    bits = _bits_per_sample(image, data)
    if image.format == "TIFF" and bits == 8 and image.getexif().get(_SAMPLE_FORMAT) == _SIGNED:
        raise FileError(f"{name} has signed 8-bit samples", "Save its pixels as a .npy array.")
    is_stretched = image.format == "JPEG2000" and bits != 16
    if bits > 8 and (image.mode not in DEEP_GREY_MODES or is_stretched):
        raise _too_deep_error(name, bits)
    return image


def _bits_per_sample(image: Image.Image, data: bytes) -> int:
    """Read the depth from the file's own header, since Pillow does not report it."""
    match image.format:
        case "PNG":
            return data[24]
        case "TIFF":
            return int(np.max(image.getexif().get(_BITS_PER_SAMPLE, 1)))
        case "SGI":
            return 8 * data[3]
        case "JPEG2000":
            return (data[data.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1
        case "AVIF":
            flags = data[data.index(b"av1C") + 6]
            if flags & 0x20:
                return 12
            if flags & 0x40:
                return 10
    return 8


def _too_deep_error(name: str, bits: int) -> FileError:
    return FileError(
        f"{name} has {bits} bits for each channel, and Pillow would change their values",
        "Save its pixels as a .npy array (cv2.imread with IMREAD_UNCHANGED keeps them), "
        "or convert it to 8 bits.",
    )


def _unreadable_error(name: str) -> FileError:
    return FileError(
        f"{name} is damaged, or an image that Pillow cannot read", "Convert it to PNG."
    )


def _can_open(source: str | io.BytesIO, formats: tuple[str, ...]) -> bool:
    try:
        Image.open(source, formats=formats).close()
    except Image.DecompressionBombError:
        return True
    except (*_DAMAGE, MemoryError):
        return False
    return True


@functools.cache
def _formats_for(kind: detect.Kind | None) -> tuple[str, ...]:
    # Loading every reader takes 50 ms.
    if kind in _COMMON:
        return (_COMMON[kind],)
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_STILLS)
