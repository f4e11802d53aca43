"""Images and uint8 frames as float samples."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageOps

from dlatool import messages
from dlatool.data import images
from dlatool.data.datasets import Dataset
from dlatool.data.geometry import Size, fitted, in_words
from dlatool.data.listing import Listing
from dlatool.data.pixel_range import PixelRange
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import ShapeError, Wanted
from dlatool.errors import FileError, UsageError
from dlatool.files.reading import read_bytes
from dlatool.tensors.placement import Array

_ORIENTATION_TAG = 0x0112
_ON_ITS_SIDE = (5, 6, 7, 8)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Pictures(Dataset, ABC):
    is_pictures = True

    def __init__(self, label: str, count: int, wanted: Wanted, options: Preprocessing) -> None:
        self.label, self.count, self.options = label, count, options.settled()
        self._sample_shape = wanted.shape[1:] if wanted.is_plain else None
        wanted, self._has_channels_last = wanted.as_picture(label)
        self.size: Size = wanted.shape[3], wanted.shape[2]
        self._wanted = wanted
        self._said: dict[str, object] = {}
        self._is_trial = False
        self._range = PixelRange(options)
        self.channels = self._choose_channels()
        for flag, numbers in (("--mean", self.options.mean), ("--std", self.options.std)):
            self._check_count(flag if getattr(options, flag[2:]) else "--preset", numbers)
        if options.bgr and self.channels == 1:
            messages.warn(f"--bgr has no effect on {label}: '{wanted.name}' has one channel")

    @abstractmethod
    def picture(self, index: int) -> contextlib.AbstractContextManager[tuple[Image.Image, str]]:
        """With its name."""

    def read(self, start: int, stop: int) -> Array:
        samples = np.empty((stop - start, self.channels, *self.size[::-1]), np.float32)
        for index, sample in enumerate(samples, start):
            sample[...] = self._planes(index)
        samples -= np.array(self.options.mean or 0, np.float32).reshape(-1, 1, 1)
        samples /= np.array(self.options.std or 1, np.float32).reshape(-1, 1, 1)
        if self._has_channels_last:
            samples = samples.transpose(0, 2, 3, 1)
        return samples if self._sample_shape is None else samples.reshape(-1, *self._sample_shape)

    def size_of(self, index: int) -> Size:
        """Upright, and before any scaling."""
        with self.picture(index) as (image, _):
            is_turned = image.getexif().get(_ORIENTATION_TAG) in _ON_ITS_SIDE
            return (image.height, image.width) if is_turned else image.size

    def on_trial(self, options: Preprocessing) -> "Pictures":
        """The same pictures, made otherwise and in silence."""
        other = copy.copy(self)
        other.options, other._is_trial = options, True
        return other

    def _choose_channels(self) -> int:
        accepted, options = self._wanted.channels, self.options
        if accepted[0] not in _MODES:
            raise FileError(
                f"{self.label}: '{self._wanted.name}' has {accepted[0]} channels, unlike any image",
                "Give it a .npy array.",
            )
        # A fourth channel is taken for padding, unless it has a mean or a deviation of its own.
        return accepted[0] if max(len(options.mean), len(options.std)) == 4 else accepted[-1]

    def _check_count(self, flag: str, numbers: tuple[float, ...]) -> None:
        if len(numbers) not in (0, 1, self.channels):
            raise UsageError(
                f"{flag} has {len(numbers)} values, "
                f"but '{self._wanted.name}' takes {messages.counted(self.channels, 'channel')}",
                "Give --mean and --std one value, or one for each channel.",
            )

    def _planes(self, index: int) -> Array:
        with self.picture(index) as (image, name):
            if not self._is_trial:
                self._range.check(image, name)
            if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
                self._say_once(name, "turning it as its EXIF orientation says")
                image = ImageOps.exif_transpose(image)
            image = self._with_size(self._with_channels(image, name), name)
            planes = np.asarray(image).reshape(image.height, image.width, -1).transpose(2, 0, 1)
        return (
            planes[[2, 1, 0, 3][: self.channels]]
            if self.options.bgr and len(planes) > 1
            else planes
        )

    def _with_channels(self, image: Image.Image, name: str) -> Image.Image:
        if self.channels > 1 and images.is_grey(image):
            self._say_once(name, "repeating its grey in each colour channel")
        if self.channels == 1 and not images.is_grey(image):
            self._say_once(name, "converting it to grey")
        if image.mode in images.DEEP_GREY_MODES:
            self._say_once(name, "its pixels have more than 8 bits, and keep their range")
            return Image.fromarray(np.asarray(image, np.float32))
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if self.channels < 4:
                _check_colours_show_it(image, name)
                self._say_once(name, "ignoring its transparency")
        return (
            image if image.mode == _MODES[self.channels] else image.convert(_MODES[self.channels])
        )

    def _with_size(self, image: Image.Image, name: str) -> Image.Image:
        if image.size != self.size and not self.options.may_scale:
            raise ShapeError(
                f"{name} is {in_words(image.size)}, "
                f"but '{self._wanted.name}' is {in_words(self.size)}",
                "Scale it as in training: --resize stretches, "
                "and there are --crop, --letterbox and --preset.",
            )
        return fitted(image, self.size, self.options, name)

    def _say_once(self, name: str, what: str) -> None:
        if self._is_first_time(what):
            others = " (and so for any others)" if self.count > 1 else ""
            messages.note(f"{name}: {what}{others}")

    def _is_first_time(self, what: str) -> bool:
        # Of the threads that come at once, just one finds its own token there.
        token = object()
        return not self._is_trial and self._said.setdefault(what, token) is token


class ImageFiles(Pictures):
    """A listing's, or a lone image from its bytes."""

    def __init__(
        self, source: Listing | bytes, label: str, wanted: Wanted, options: Preprocessing
    ) -> None:
        self._data = source if isinstance(source, bytes) else b""
        self.listing = None if isinstance(source, bytes) else source
        super().__init__(label, len(self.listing.paths) if self.listing else 1, wanted, options)

    @contextlib.contextmanager
    def picture(self, index: int) -> Iterator[tuple[Image.Image, str]]:
        name = self.listing.paths[index] if self.listing else self.label
        with images.opened(self._data or read_bytes(name, images.MAX_FILE_BYTES), name) as image:
            yield image, name

    @property
    def files(self) -> Sequence[str]:
        return super().files or [self.label]


class Frames(Pictures):
    def __init__(self, frames: Dataset, wanted: Wanted, options: Preprocessing) -> None:
        self._frames, self.listing = frames, frames.listing
        self.is_sequential, self.is_raw, self.has_axes = frames.is_sequential, frames.is_raw, True
        super().__init__(frames.label, frames.count, wanted, options)

    @contextlib.contextmanager
    def picture(self, index: int) -> Iterator[tuple[Image.Image, str]]:
        pixels = np.ascontiguousarray(self._frames.read(index, index + 1)[0].transpose(1, 2, 0))
        name = self.files[index] if self.files else self.label
        yield Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), name

    @property
    def files(self) -> Sequence[str]:
        return self._frames.files


def _check_colours_show_it(image: Image.Image, name: str) -> None:
    """A drawing is often all one colour, and shows only through its transparency."""
    *colours, opacity = (band.getextrema() for band in image.split())
    if opacity[0] != opacity[1] and all(low == high for low, high in colours):
        raise FileError(
            f"{name} is all one colour without its transparency, which the model does not take",
            "Save it on a background.",
        )
