"""Bringing a picture to a network's size, to the same pixel as its training did."""

import math

from PIL import Image

from dlatool.data.images import MAX_PIXELS
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import ShapeError

Size = tuple[int, int]  # width, height

_FILTERS = {
    None: Image.Resampling.BILINEAR,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
}


def in_words(size: Size) -> str:
    return f"{size[0]} wide and {size[1]} high"


def fitted(image: Image.Image, size: Size, options: Preprocessing, name: str) -> Image.Image:
    if options.crop is not None:
        return _cropped(image, size, options.crop, options.interpolation, name)
    if options.letterbox is not None:
        return _letterboxed(image, size, options.letterbox, options.interpolation)
    return _scaled(image, size, options.interpolation)


def _cropped(
    image: Image.Image, size: Size, share: float, interpolation: str | None, name: str
) -> Image.Image:
    """torchvision's Resize of the shorter side, and then its CenterCrop."""
    # Rounded first, since 380 / 0.95 need not come out as exactly 400.
    width, height = (math.floor(round(side / share, 6)) for side in size)
    if image.width * height >= image.height * width:
        width = height * image.width // image.height
    else:
        height = width * image.height // image.width
    if width * height > MAX_PIXELS:
        raise ShapeError(
            f"{name} would have over {MAX_PIXELS:,} pixels before it is cropped, the limit",
            "Raise --crop, or remove an image that is so thin.",
        )
    left, top = round((width - size[0]) / 2), round((height - size[1]) / 2)
    return _scaled(image, (width, height), interpolation).crop(
        (left, top, left + size[0], top + size[1])
    )


def _letterboxed(
    image: Image.Image, size: Size, fill: int, interpolation: str | None
) -> Image.Image:
    """Ultralytics' LetterBox. An odd row or column of padding goes last."""
    ratio = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * ratio)) for side in image.size)
    bands = len(image.getbands())
    canvas = Image.new(image.mode, size, fill if bands == 1 else (fill,) * bands)
    canvas.paste(
        _scaled(image, (width, height), interpolation),
        ((size[0] - width) // 2, (size[1] - height) // 2),
    )
    return canvas


def _scaled(image: Image.Image, size: Size, interpolation: str | None) -> Image.Image:
    if image.size == size:
        return image
    if interpolation != "opencv":
        return image.resize(size, _FILTERS[interpolation])
    if image.mode == "RGBA":
        # Pillow would weigh the colours by their opacity, and OpenCV does not.
        return Image.merge("RGBA", [_scaled(band, size, interpolation) for band in image.split()])
    # Two taps, with no antialiasing, as INTER_LINEAR has.
    return image.transform(
        size, Image.Transform.EXTENT, (0, 0, *image.size), Image.Resampling.BILINEAR
    )
