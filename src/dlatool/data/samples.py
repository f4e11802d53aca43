"""Any source as NCHW samples that fit a tensor, or as the bytes of its device buffer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from dlatool.data.array_files import StoredArray
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import choose_reading
from dlatool.data.sources import ImageFolder, OtherFile, Source
from dlatool.errors import FileError, UnavailableError
from dlatool.formats import detect
from dlatool.tensors.layouts import Tensor
from dlatool.tensors.placement import Array, Buffers

if TYPE_CHECKING:
    from dlatool.data.images import ImageSamples

# Their signatures are a few bytes long, so raw data can start with one by chance.
_WEAK_SIGNATURES = (detect.JPEG, detect.PNM)
_NEVER_RAW = (detect.EMPTY, detect.LFS_POINTER, detect.LOADABLE, detect.PNG)


class Samples(Protocol):
    label: str
    count: int
    channels: int
    paths: list[str]  # of each sample, if they are a folder of images

    def read(self, start: int, stop: int) -> Array: ...


class ArraySamples:
    def __init__(self, array: StoredArray, tensor: Tensor, layout: str | None) -> None:
        self.label = array.label
        self.paths: list[str] = []
        self._array = array
        self._reading = choose_reading(array.shape, tensor, layout, array.label)
        self.count, self.channels = self._reading.shape[:2]

    def read(self, start: int, stop: int) -> Array:
        if self._reading.has_samples_axis:
            return self._reading.to_nchw(self._array.read(start, stop))
        return self._reading.to_nchw(self._array.read_all())


@dataclass(frozen=True, slots=True)
class RawBuffer:
    label: str
    data: Buffers


def open_samples(
    source: Source, tensor: Tensor, layout: str | None, preprocessing: Preprocessing
) -> Samples | RawBuffer:
    if isinstance(source, OtherFile) and _is_raw(source, tensor):
        return RawBuffer(
            source.label, np.frombuffer(source.read(tensor.size_bytes), np.uint8)[np.newaxis]
        )
    if isinstance(source, OtherFile) and source.kind not in detect.IMAGES:
        raise _unusable(source, tensor)
    if tensor.placement is None:
        raise UnavailableError(
            f"dlatool does not know the layout of '{tensor.name}'",
            f"Give its {tensor.size_bytes:,} bytes raw, or rebuild it with another I/O format.",
        )
    if isinstance(source, StoredArray):
        return ArraySamples(source, tensor, layout)
    return _image_samples(source, tensor, preprocessing)


def _image_samples(
    source: ImageFolder | OtherFile, tensor: Tensor, preprocessing: Preprocessing
) -> "ImageSamples":
    from dlatool.data import images  # Pillow is slow to import

    if isinstance(source, ImageFolder):
        return images.ImageSamples(
            images.list_images(source.label), source.label, tensor, preprocessing
        )
    return images.ImageSamples(
        [source.read(images.MAX_FILE_BYTES)], source.label, tensor, preprocessing
    )


def _is_raw(source: OtherFile, tensor: Tensor) -> bool:
    if source.size != tensor.size_bytes or source.kind in _NEVER_RAW:
        return False
    if source.kind in _WEAK_SIGNATURES:
        from dlatool.data import images

        return not images.opens(source.read(tensor.size_bytes))
    return True


def _unusable(source: OtherFile, tensor: Tensor) -> FileError:
    if source.kind != detect.UNKNOWN:
        hint = "Give a .npy or .npz array, or a PNG, JPEG, PGM or PPM image."
        return detect.wrong_kind(source.label, source.kind, "an array or an image", hint)
    return FileError(
        f"{source.label} is not an array or an image, and as raw data for '{tensor.name}' "
        f"it must be {tensor.size_bytes:,} bytes, not {source.size:,}",
        "Raw data includes the device's padding. Save a .npy array to have it packed for you.",
    )
