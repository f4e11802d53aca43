"""Any source as unquantised NCHW samples of a wanted shape."""

from typing import Protocol

from dlatool.data.array_files import HeldArray, StoredArray
from dlatool.data.shapes import Preprocessing, Wanted, choose_reading
from dlatool.data.sources import ImageFolder, OtherFile, Source
from dlatool.tensors.placement import Array


class Dataset(Protocol):
    label: str
    count: int
    channels: int
    paths: list[str]  # of each sample, if they are a folder of images

    def read(self, start: int, stop: int) -> Array:
        """A range of samples. Several threads may call it at once."""


class Arrays:
    def __init__(self, array: StoredArray | HeldArray, wanted: Wanted, layout: str | None) -> None:
        self.label = array.label
        self.paths: list[str] = []
        self.shape_given, self._array = array.shape, array
        self._reading = choose_reading(array.shape, wanted, layout, array.label)
        self.count, self.channels = self._reading.shape[:2]
        self.as_nchw = self._reading.to_nchw

    def read(self, start: int, stop: int) -> Array:
        if self._reading.has_samples_axis:
            return self.as_nchw(self._array.read(start, stop))
        return self.as_nchw(self._array.read_all())


def open_dataset(source: Source, wanted: Wanted, preprocessing: Preprocessing) -> Dataset:
    if not isinstance(source, ImageFolder | OtherFile):
        return Arrays(source, wanted, preprocessing.layout)
    from dlatool.data import images  # Pillow is slow to import

    if isinstance(source, ImageFolder):
        return images.Images(images.list_images(source.label), source.label, wanted, preprocessing)
    return images.Images([source.read(images.MAX_FILE_BYTES)], source.label, wanted, preprocessing)
