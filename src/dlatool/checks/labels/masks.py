"""A mask for each image, brought to the pixels of a segmenter's output."""

import contextlib
from collections import defaultdict

import numpy as np
from PIL import Image, ImageOps

from dlatool import messages
from dlatool.data import images
from dlatool.data.datasets import Dataset
from dlatool.data.folder_checks import check_one_split
from dlatool.data.folders import list_samples
from dlatool.data.geometry import describe_size, fit_to_size
from dlatool.data.listing import Listing
from dlatool.data.pictures import Pictures
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import ShapeError
from dlatool.errors import FileError, UsageError
from dlatool.files.reading import read_bytes
from dlatool.tensors.placement import Array

IGNORED = 255

_STRETCH = Preprocessing(interpolation="nearest")
_AS_CLASSES = "Save each pixel's class as an 8-bit grey or palette PNG."


class Masks:
    def __init__(self, folder: str, samples: Dataset | None, shape: tuple[int, ...]) -> None:
        """`shape` is the output's."""
        listing = list_samples(folder, order="name")
        if listing.kind != "images":
            raise FileError(f"{folder} holds no mask image", _AS_CLASSES)
        inputs = samples.as_listing() if samples else None
        if samples is None or inputs is None or len(samples.files) < shape[0]:
            raise UsageError(
                "masks are matched by name, and the samples have none",
                "Give --input a file for each sample.",
            )
        check_one_split(inputs)
        stems = inputs.stems()
        found = _masks_for(stems, listing)
        self.paths = [_only_mask(found[stem], stem, folder) for stem in stems[: shape[0]]]
        self.has_ignored = False  # in those read so far
        used = {path for paths in found.values() for path in paths}
        self.unused = [listing.relative(path) for path in listing.paths if path not in used]
        self.missing = len(self.unused)
        self._samples, self._class_count, self._size = samples, shape[1], (shape[3], shape[2])
        if len(set(self.paths)) < len(self.paths):
            raise FileError(
                f"{folder} has one mask for several images",
                "Give it the same subfolders as the images.",
            )
        with self._opened(0) as first:
            if first.size != self._size:
                messages.note(
                    f"scaling the masks to the output's {shape[3]}x{shape[2]}, by nearest pixel"
                )

    def read(self, index: int) -> Array:
        path = self.paths[index]
        with self._opened(index) as image:
            if image.format == "JPEG":
                raise FileError(
                    f"{path} is a JPEG image, which does not keep exact values", _AS_CLASSES
                )
            values = np.asarray(ImageOps.exif_transpose(image))
        if values.dtype.kind == "f" and not (values == np.round(values.clip(-1e9, 1e9))).all():
            raise FileError(f"{path} has fractions, and not classes", _AS_CLASSES)
        values = values.astype(np.int32)
        if values.ndim == 3:
            if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
                raise FileError(f"{path} has colours, and not classes", _AS_CLASSES)
            values = values[..., 0]
        if len(
            strays := values[((values >= self._class_count) | (values < 0)) & (values != IGNORED)]
        ):
            raise FileError(
                f"{path} has the class {strays[0]}, and the output has {self._class_count} classes",
                f"Classes count from 0, and {IGNORED} is ignored.",
            )
        if (values == IGNORED).any():
            self.has_ignored = True
        mask = self._as_its_image_was(Image.fromarray(values), index)
        return np.asarray(fit_to_size(mask, self._size, _STRETCH, path))

    def _opened(self, index: int) -> contextlib.AbstractContextManager[Image.Image]:
        return images.open_image(
            read_bytes(self.paths[index], images.MAX_FILE_BYTES), self.paths[index]
        )

    def _as_its_image_was(self, mask: Image.Image, index: int) -> Image.Image:
        """Cropped or letterboxed, unless it is made for the network's own sizes."""
        pictures, path = self._samples, self.paths[index]
        if not isinstance(pictures, Pictures):
            return mask
        options, size = pictures.options, pictures.size_of(index)
        if mask.size == size and (options.crop is not None or options.letterbox is not None):
            fill = None if options.letterbox is None else IGNORED
            return fit_to_size(
                mask, pictures.size, _STRETCH._replace(crop=options.crop, letterbox=fill), path
            )
        if mask.size not in (size, pictures.size, self._size):
            raise ShapeError(
                f"{path} is {describe_size(mask.size)}, and its image {describe_size(size)}",
                "Give each mask the size of its image, or of the output.",
            )
        return mask


def _masks_for(stems: list[str], masks: Listing) -> dict[str, list[str]]:
    """By each image's stem, the masks whose path ends as its own does, or the other way round."""
    by_stem = defaultdict(list)
    by_ending = defaultdict(list)
    for path, stem in zip(masks.paths, masks.stems(), strict=True):
        by_stem[stem].append(path)
        for ending in _endings_of(stem):
            by_ending[ending].append(path)
    found = {}
    for stem in stems:
        shorter = (by_stem[ending] for ending in _endings_of(stem) if ending in by_stem)
        found[stem] = by_ending.get(stem) or next(shorter, [])
    return found


def _endings_of(stem: str) -> list[str]:
    """With all its folders, and then with one fewer each time."""
    parts = stem.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _only_mask(found: list[str], stem: str, folder: str) -> str:
    if len(found) != 1:
        raise FileError(
            f"{folder} has {'several masks' if found else 'no mask'} for {stem}",
            f"Give each image one of the same stem, such as {stem}.png.",
        )
    return found[0]
