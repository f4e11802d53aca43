"""Brings a picture to a network's size, with the same pixels as in its training."""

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


def describe_size(size: Size) -> str:
    return f"{size[0]} wide and {size[1]} high"


def fit_to_size(image: Image.Image, size: Size, options: Preprocessing, name: str) -> Image.Image:
    """Crop, letterbox or stretch an image to `size`, as the options say."""
    if options.crop is not None:
        return _crop(image, size, options.crop, options.interpolation, name)
    if options.letterbox is not None:
        return _letterbox(image, size, options.letterbox, options.interpolation)
    return _scale(image, size, options.interpolation)


def _crop(
    image: Image.Image, size: Size, share: float, interpolation: str | None, name: str
) -> Image.Image:
    """Scale the shorter side and keep the centre, as torchvision's Resize and CenterCrop do."""
    # Rounded first, since 380 / 0.95 need not come out as exactly 400.
    width, height = (math.floor(round(side / share, 6)) for side in size)
    if image.width * height >= image.height * width:
        width = height * image.width // image.height
    else:
        height = width * image.height // image.width
    if width * height > MAX_PIXELS:
        raise ShapeError(
            f"{name} would pass the limit of {MAX_PIXELS:,} pixels before it is cropped",
            "Raise --crop, or remove the image if it is very long and thin.",
        )
    left = round((width - size[0]) / 2)
    top = round((height - size[1]) / 2)
    scaled = _scale(image, (width, height), interpolation)
    return scaled.crop((left, top, left + size[0], top + size[1]))


def _letterbox(image: Image.Image, size: Size, fill: int, interpolation: str | None) -> Image.Image:
    """Scale to fit and pad, as Ultralytics' LetterBox does. An odd row or column goes last."""
    ratio = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * ratio)) for side in image.size)
    bands = len(image.getbands())
    canvas = Image.new(image.mode, size, fill if bands == 1 else (fill,) * bands)
    left = (size[0] - width) // 2
    top = (size[1] - height) // 2
    canvas.paste(_scale(image, (width, height), interpolation), (left, top))
    return canvas


def _scale(image: Image.Image, size: Size, interpolation: str | None) -> Image.Image:
    if image.size == size:
        return image
    if interpolation != "opencv":
        return image.resize(size, _FILTERS[interpolation])
    if image.mode == "RGBA":
        # Pillow would weigh the colours by their opacity, and OpenCV does not.
        return Image.merge("RGBA", [_scale(band, size, interpolation) for band in image.split()])
    # Two taps, with no antialiasing, as INTER_LINEAR has.
    return image.transform(
        size, Image.Transform.EXTENT, (0, 0, *image.size), Image.Resampling.BILINEAR
    )
