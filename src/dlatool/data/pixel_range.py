"""Refuses a --mean and --std that were made for pixels of another range."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from dlatool.data.images import DEEP_GREY_MODES
from dlatool.data.preprocessing import Preprocessing, as_flags
from dlatool.errors import FileError, UsageError

# Caffe and DeepStream multiply, by 1/255 or 0.017, where we divide.
MAX_FACTOR = 0.05


class PixelRange:
    """Checks that a data set's images have one range of values, which suits its preprocessing."""

    def __init__(self, options: Preprocessing) -> None:
        effective = options.with_preset()
        self._mean = effective.mean
        self._std = effective.std
        self._has_unit_mean = 0 < max(map(abs, self._mean), default=0) < 1
        self._is_for_unit_range = self._has_unit_mean or max(self._std, default=1) < 1
        self._is_for_8_bits = set(self._std) == {255} or bool(options.preset and not options.std)
        self._first_by_maximum: dict[int, str] = {}

    def check(self, image: Image.Image, name: str) -> None:
        """Refuse an image whose range does not suit the options, or the images before it."""
        # Floats can have any range.
        if image.mode == "F":
            return
        is_deep = image.mode in DEEP_GREY_MODES
        maximum = 65535 if is_deep else 255
        if self._is_for_unit_range and not _holds_only_0_and_1(image):
            raise UsageError(
                f"{normalising_flags(self._mean, self._std)} is for pixels from 0 to 1, "
                f"but those of {name} run from 0 to {maximum}",
                self._hint_for(maximum),
            )
        if is_deep and np.asarray(image).max() <= 255:
            return
        if is_deep and self._is_for_8_bits:
            raise UsageError(
                f"{normalising_flags(self._mean, self._std)} is for pixels from 0 to 255, "
                f"but {name} has larger values",
                "Give --mean and --std for the image's range. For 16 bits, multiply them by 257.",
            )
        self._first_by_maximum.setdefault(maximum, name)
        if len(self._first_by_maximum) > 1:
            raise FileError(
                f"{self._first_by_maximum[65535]} has pixels of more than 8 bits, "
                f"but {self._first_by_maximum[255]} does not",
                "Save all the images with one depth.",
            )

    def _hint_for(self, maximum: int) -> str:
        flags = self._flags_for(maximum)
        has_real_std = any(number != maximum for number in self._std)
        if not self._has_unit_mean or has_real_std:
            return f"Write {flags}"
        # Such a --std only brings the pixels to 0 to 1, and most models divide once more.
        imagenet = Preprocessing(preset="imagenet").with_preset()
        if tuple(round(255 * number, 3) for number in self._mean) == imagenet.mean:
            std = [maximum / 255 * number for number in imagenet.std]
            flags = normalising_flags([maximum * number for number in self._mean], std)
            return f"This is ImageNet's mean, which needs ImageNet's std. Write {flags}"
        return f"Write {flags}\nIf the model has a std of its own, multiply --std by it."

    def _flags_for(self, maximum: int) -> str:
        """Rewrite the user's numbers for pixels that are not first divided by `maximum`."""
        mean = self._mean
        std = self._std
        if self._has_unit_mean:
            mean = tuple(maximum * number for number in mean)
        if not self._has_unit_mean and max(std) < MAX_FACTOR:
            std = tuple(float(f"{1 / number:.3g}") for number in std)
        elif max(std, default=1) <= 1:
            std = tuple(maximum * number for number in std or (1,))
        return normalising_flags(mean, std)


def normalising_flags(mean: Sequence[float], std: Sequence[float]) -> str:
    """Spell a mean and a std as flags, leaving out either if it is empty."""
    named = {"mean": tuple(mean), "std": tuple(std)}
    return as_flags({name: numbers for name, numbers in named.items() if numbers})


def _holds_only_0_and_1(image: Image.Image) -> bool:
    # A bilevel or palette image is read as its colours, and not as the numbers that it stores.
    return image.mode not in ("1", "P") and bool(np.asarray(image).max() <= 1)
