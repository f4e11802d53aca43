"""Image files, or a folder of them, as float samples."""

import contextlib
import io
import os
import re
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dlatool import messages
from dlatool.data.shapes import Preprocessing, ShapeError, Wanted
from dlatool.errors import FileError, UsageError, reporting
from dlatool.files.reading import read_bytes
from dlatool.formats import detect
from dlatool.tensors.placement import Array

MAX_FILE_BYTES = 512 << 20
MAX_PIXELS = 1 << 26

_FORMATS = ("PNG", "JPEG", "PPM")
_EXTENSIONS = (".png", ".jpg", ".jpeg", ".pgm", ".ppm")
_DEEP_GREY_MODES = ("I", "I;16", "I;16B", "F")
_GREY_MODES = ("1", "L", "LA", *_DEEP_GREY_MODES)
_ORIENTATION_TAG = 0x0112
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, struct.error)


class Images:
    """`sources` are paths, or a lone image's bytes. `label` is what the user named."""

    def __init__(
        self, sources: Sequence[str | bytes], label: str, wanted: Wanted, options: Preprocessing
    ) -> None:
        self.label = label
        self.count = len(sources)
        self.paths = [source for source in sources if isinstance(source, str)]
        self._sources = sources
        self._wanted = wanted
        self._options = options
        self._said: set[str] = set()
        self.channels = self._choose_channels()
        self._mean = self._per_channel("--mean", options.mean or (0,))
        self._std = self._per_channel("--std", options.std or (1,))
        if options.bgr and self.channels == 1:
            messages.warn(f"--bgr has no effect on {label}: '{wanted.name}' has one channel")

    def read(self, start: int, stop: int) -> Array:
        pixels = np.stack([self._pixels(source) for source in self._sources[start:stop]])
        normalised: Array = (pixels.astype(np.float32) - self._mean) / self._std
        return normalised.transpose(0, 3, 1, 2)

    def _choose_channels(self) -> int:
        accepted, options = self._wanted.channels, self._options
        if accepted[0] not in (1, 3, 4):
            raise FileError(
                f"{self.label}: '{self._wanted.name}' has {accepted[0]} channels, unlike any image",
                "Give it a .npy array.",
            )
        if len(accepted) == 1:
            return accepted[0]
        # A padded input hides its network's channel count, so go by what the user gave.
        stated = max(len(options.mean), len(options.std))
        if stated in (3, 4):
            return stated
        return 3 if options.bgr or any(map(self._has_colour, self._sources)) else 1

    def _per_channel(self, flag: str, numbers: tuple[float, ...]) -> Array:
        if len(numbers) not in (1, self.channels):
            raise UsageError(
                f"{flag} has {len(numbers)} values, "
                f"but '{self._wanted.name}' takes {messages.counted(self.channels, 'channel')}",
                "Give one value, or one for each channel.",
            )
        return np.array(numbers, np.float32)

    def _has_colour(self, source: str | bytes) -> bool:
        with self._opened(source) as (image, _):
            return not _is_grey(image)

    def _pixels(self, source: str | bytes) -> Array:
        with self._opened(source) as (image, name):
            if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
                self._say_once(name, "turning it as its EXIF orientation says")
                image = ImageOps.exif_transpose(image)
            image = self._resized(self._with_channels(image, name), name)
            pixels = np.asarray(image).reshape(image.height, image.width, -1)
        if self._options.bgr and pixels.shape[2] > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self.channels]]
        return np.broadcast_to(pixels, (*pixels.shape[:2], self.channels))

    def _with_channels(self, image: Image.Image, name: str) -> Image.Image:
        if self.channels > 1 and _is_grey(image):
            self._say_once(name, "repeating its grey in each colour channel")
        if self.channels == 1 and not _is_grey(image):
            self._say_once(name, "converting it to grey")
        if image.mode in _DEEP_GREY_MODES:
            self._say_once(name, "its pixels have more than 8 bits, and keep their range")
            return image.convert("F")
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if self.channels < 4:
                self._say_once(name, "ignoring its transparency")
        return image.convert({1: "L", 3: "RGB", 4: "RGBA"}[self.channels])

    def _resized(self, image: Image.Image, name: str) -> Image.Image:
        height, width = self._wanted.shape[2:]
        if image.size == (width, height):
            return image
        if not self._options.resize:
            raise ShapeError(
                f"{name} is {image.width} wide and {image.height} high, "
                f"but '{self._wanted.name}' is {width} wide and {height} high",
                "Add --resize to scale it.",
            )
        return image.resize((width, height), Image.Resampling.BILINEAR)

    @contextlib.contextmanager
    def _opened(self, source: str | bytes) -> Iterator[tuple[Image.Image, str]]:
        name = source if isinstance(source, str) else self.label
        too_large = FileError(
            f"{name} has over {MAX_PIXELS:,} pixels, the limit", "Shrink it first."
        )
        # From a file, Pillow would allocate whatever length a damaged chunk declares.
        data = io.BytesIO(
            source if isinstance(source, bytes) else read_bytes(source, MAX_FILE_BYTES)
        )
        try:
            with Image.open(data, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                yield image, name
        except Image.DecompressionBombError as error:
            raise too_large from error
        except _DAMAGE as error:
            reason = "" if isinstance(error, UnidentifiedImageError) else f": {error}"
            raise FileError(f"{name} is truncated or damaged{reason}", "Save it again.") from error

    def _say_once(self, name: str, what: str) -> None:
        if what not in self._said:
            self._said.add(what)
            messages.note(
                f"{name}: {what}" + (" (and so for any others)" if self.count > 1 else "")
            )


def opens(data: bytes) -> bool:
    try:
        Image.open(io.BytesIO(data), formats=_FORMATS)
    except (*_DAMAGE, Image.DecompressionBombError):
        return False
    return True


def _is_grey(image: Image.Image) -> bool:
    if image.mode != "P":
        return image.mode in _GREY_MODES
    palette = image.getpalette() or []
    return palette[0::3] == palette[1::3] == palette[2::3]


def list_images(folder: str) -> list[str]:
    """The images in a folder, in name order."""
    with reporting("read", folder):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    images: list[str] = []
    skipped: list[str] = []
    for name in names:
        (images if _is_image(os.path.join(folder, name)) else skipped).append(name)
    if not images:
        raise FileError(
            f"{folder} holds no PNG, JPEG, PGM or PPM image",
            "Name the folder that has the images themselves; folders inside it are not searched.",
        )
    if skipped:
        messages.note(f"{folder}: skipping what is not an image: {messages.quoted(skipped, 5)}")
    if images != sorted(images, key=_by_number):
        messages.warn(f"{folder} is read in name order, where 10 comes before 2")
    return [os.path.join(folder, name) for name in images]


def _is_image(path: str) -> bool:
    if os.path.exists(path) and not os.path.isfile(path):
        return False
    with reporting("read", path), open(path, "rb") as file:
        kind = detect.identify(file.read(4096))
    # Skipping a broken image would put every later sample against the wrong label.
    meant_as_image = kind == detect.OTHER_IMAGE or path.lower().endswith(_EXTENSIONS)
    if meant_as_image and kind not in detect.IMAGES:
        raise detect.wrong_kind(
            path, kind, "a PNG, JPEG, PGM or PPM image", "Replace or remove it."
        )
    return kind in detect.IMAGES


def _by_number(name: str) -> list[str]:
    return [part.zfill(32) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
