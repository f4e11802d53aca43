"""Refusing a --mean and --std that were made for pixels of another range."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from dlatool.data.images import DEEP_GREY_MODES
from dlatool.data.preprocessing import Preprocessing, as_flags
from dlatool.errors import FileError, UsageError

# Caffe and DeepStream multiply, by 1/255 or 0.017, where we divide.
MAX_FACTOR = 0.05


class PixelRange:
    """Holds the images of a data set to one range of values, which its preprocessing suits."""

    def __init__(self, options: Preprocessing) -> None:
        settled = options.settled()
        self._mean = settled.mean
        self._std = settled.std
        self._has_unit_mean = 0 < max(map(abs, self._mean), default=0) < 1
        self._is_for_unit_range = self._has_unit_mean or max(self._std, default=1) < 1
        self._is_for_8_bits = set(self._std) == {255} or bool(options.preset and not options.std)
        self._first_with_top: dict[int, str] = {}

    def check(self, image: Image.Image, name: str) -> None:
        # Floats can have any range.
        if image.mode == "F":
            return
        is_deep = image.mode in DEEP_GREY_MODES
        top = 65535 if is_deep else 255
        if self._is_for_unit_range and not _holds_only_0_and_1(image):
            raise UsageError(
                f"{normalising_flags(self._mean, self._std)} is for pixels from 0 to 1, "
                f"and those of {name} run from 0 to {top}",
                self._advice_for(top),
            )
        if is_deep and np.asarray(image).max() <= 255:
            return
        if is_deep and self._is_for_8_bits:
            raise UsageError(
                f"{normalising_flags(self._mean, self._std)} is for pixels from 0 to 255, "
                f"and {name} has larger ones",
                "Give --mean and --std for its own range. For 16 bits, multiply them by 257.",
            )
        self._first_with_top.setdefault(top, name)
        if len(self._first_with_top) > 1:
            raise FileError(
                f"{self._first_with_top[65535]} has pixels of more than 8 bits, "
                f"and {self._first_with_top[255]} does not",
                "Save all the images with one depth.",
            )

    def _advice_for(self, top: int) -> str:
        flags = self._flags_for(top)
        if not self._has_unit_mean or set(self._std) - {top}:
            return f"Write {flags}"
        # Such a --std only brings the pixels to 0 to 1, and most models divide once more.
        imagenet = Preprocessing(preset="imagenet").settled()
        if tuple(round(255 * number, 3) for number in self._mean) == imagenet.mean:
            std = [top / 255 * number for number in imagenet.std]
            flags = normalising_flags([top * number for number in self._mean], std)
            return f"That is ImageNet's mean, which goes with its std. Write {flags}"
        return f"Write {flags}\nIf the model has a std of its own, multiply --std by it."

    def _flags_for(self, top: int) -> str:
        """What the user's numbers would be for pixels that were not first divided by `top`."""
        mean, std = self._mean, self._std
        if self._has_unit_mean:
            mean = tuple(top * number for number in mean)
        if not self._has_unit_mean and max(std) < MAX_FACTOR:
            std = tuple(float(f"{1 / number:.3g}") for number in std)
        elif max(std, default=1) <= 1:
            std = tuple(top * number for number in std or (1,))
        return normalising_flags(mean, std)


def normalising_flags(mean: Sequence[float], std: Sequence[float]) -> str:
    named = {"mean": tuple(mean), "std": tuple(std)}
    return as_flags({name: numbers for name, numbers in named.items() if numbers})


def _holds_only_0_and_1(image: Image.Image) -> bool:
    """A bilevel or palette image is read as its colours, and not as the numbers that it stores."""
    return image.mode not in ("1", "P") and bool(np.asarray(image).max() <= 1)
