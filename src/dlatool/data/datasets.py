"""Unquantised samples, by index."""

import bisect
import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from dlatool.data.array_files import OpenArray, Series
from dlatool.data.listing import Listing
from dlatool.data.shapes import Reading, ShapeError
from dlatool.errors import FileError
from dlatool.tensors.placement import Array
from dlatool.units import format_shape

# From an array's shape and label.
Chooser = Callable[[tuple[int, ...], str], Reading]


class Dataset(ABC):
    label: str
    count: int
    channels: int
    listing: Listing | None = None  # if it is many files
    has_axes = False  # whether --layout means anything to it
    is_raw = False  # whether --raw does
    is_pictures = False  # and so slow enough for each to be worth a thread's while
    is_sequential = False  # whether it must be read in order to be quick

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """A range of samples. Several threads may call it at once."""

    @property
    def files(self) -> Sequence[str]:
        """Of each sample, if each has its own."""
        return self.listing.paths if self.listing and len(self.listing.paths) == self.count else ()

    def as_listing(self) -> Listing | None:
        """Its listing, or one for a lone image."""
        if self.listing or not self.files:
            return self.listing
        return Listing(os.path.dirname(self.label), "images", list(self.files))


class Arrays(Dataset):
    has_axes = True

    def __init__(self, array: OpenArray, reading: Reading) -> None:
        self.label, self.shape_given, self.is_sequential = (
            array.label,
            array.shape,
            array.is_sequential,
        )
        self._array, self._reading, self.is_raw = array, reading, array.is_raw
        self.count, self.channels = reading.shape[0], reading.channels
        self.as_nchw = reading.to_nchw

    def read(self, start: int, stop: int) -> Array:
        if self._reading.has_samples_axis:
            return self.as_nchw(self._array.read(start, stop))
        return self.as_nchw(self._array.read_all())


class ArraySeries(Dataset):
    has_axes = True

    def __init__(self, series: Series, choose: Chooser, listing: Listing | None = None) -> None:
        self.label, self.listing, self._series, self._choose = series.label, listing, series, choose
        self._readings: dict[tuple[int, ...], Reading] = {}
        with series.opened(0) as first:
            self._first, self._dtype, self.is_raw = first.label, first.dtype, first.is_raw
            reading = self._reading_of(first)
        self.channels = reading.channels
        self._has_batches = reading.shape[0] > 1
        self.count = sum(self._counts())

    @functools.cached_property
    def _starts(self) -> list[int]:
        """Found at the first read, since pairing can reorder the files until then."""
        return [0, *itertools.accumulate(self._counts())]

    def _counts(self) -> list[int]:
        # Where the first has one sample, all must, which spares opening each an extra time.
        if not self._has_batches:
            return [1] * self._series.length
        return list(map(self._count_in, range(self._series.length)))

    def read(self, start: int, stop: int) -> Array:
        parts = []
        while start < stop:
            index = bisect.bisect(self._starts, start) - 1
            first, end = self._starts[index : index + 2]
            with self._series.opened(index) as array:
                samples = Arrays(array, self._reading_of(array))
                self._check_alike(array, samples, end - first)
                parts.append(samples.read(start - first, min(stop, end) - first))
            start = end
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _reading_of(self, array: OpenArray) -> Reading:
        if array.shape not in self._readings:
            self._readings[array.shape] = self._choose(array.shape, array.label)
        return self._readings[array.shape]

    def _count_in(self, index: int) -> int:
        with self._series.opened(index) as array:
            return self._reading_of(array).shape[0]

    def _check_alike(self, array: OpenArray, samples: Arrays, count: int) -> None:
        if (samples.count, samples.channels) != (count, self.channels):
            raise ShapeError(
                f"{array.label} is {format_shape(array.shape)}, unlike {self._first}",
                "Save each with as many samples and channels as the first.",
            )
        # Integers are taken as quantised, and floats are not.
        if array.dtype.name != self._dtype.name and {array.dtype.kind, self._dtype.kind} != {"f"}:
            raise FileError(
                f"{array.label} holds {array.dtype.name}, and {self._first} {self._dtype.name}",
                "Save them all with one type.",
            )
