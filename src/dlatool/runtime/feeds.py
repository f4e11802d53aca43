"""A data set for each input, quantised and packed into device buffers a few runs at a time."""

import os
from typing import NamedTuple

import numpy as np

from dlatool import messages
from dlatool.data.datasets import Dataset, open_dataset
from dlatool.data.shapes import Preprocessing, Wanted
from dlatool.data.sources import OtherFile, Source
from dlatool.errors import FileError, UnavailableError
from dlatool.formats import detect
from dlatool.process.threads import in_parallel
from dlatool.tensors.conversion import InputConverter
from dlatool.tensors.packing import pack
from dlatool.tensors.placement import Buffers
from dlatool.tensors.ports import DENSE, Tensor

# About what a core's cache holds, since packing passes over its buffer once for each channel.
_BYTES_PACKED_AT_ONCE = 1 << 20
_PACKING_THREADS = min(8, len(os.sched_getaffinity(0)))
# Their signatures are a few bytes long, so raw data can start with one by chance.
_WEAK_SIGNATURES = (detect.JPEG, detect.PNM)
_NEVER_RAW = (detect.EMPTY, detect.LFS_POINTER, detect.LOADABLE, detect.PNG)


class RawBuffer(NamedTuple):
    """The bytes of one run, just as the device takes them."""

    label: str
    data: Buffers


class Feed:
    def __init__(self, tensor: Tensor, source: Dataset | RawBuffer, scale: float | None) -> None:
        self.tensor, self.source = tensor, source
        self._converter = None
        if isinstance(source, RawBuffer):
            self.count = tensor.batch
            if tensor.layout != DENSE:
                messages.note(
                    f"{source.label} has the size of the device buffer; passing it as it is"
                )
            return
        self.count = source.count
        self._converter = InputConverter(tensor, scale, source.label)
        if source.channels < tensor.shape[1]:
            messages.note(f"padding {source.label} with zeros to the 4 channels of '{tensor.name}'")

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.tensor.shape[1:]) if self._converter else self.tensor.shape

    @property
    def clipped_share(self) -> float:
        return self._converter.clipped_share if self._converter else 0.0

    @property
    def image_paths(self) -> list[str]:
        return [] if isinstance(self.source, RawBuffer) else self.source.paths

    def fill(self, buffers: Buffers, first_run: int) -> None:
        """Pack the samples of as many runs as `buffers` has rows. Its padding must be zero."""
        if isinstance(self.source, RawBuffer):
            buffers[...] = self.source.data
            return
        converter, batch = self._converter, self.tensor.batch
        assert converter is not None
        start = first_run * batch
        samples = self.source.read(start, min(self.count, start + len(buffers) * batch))
        step = max(1, _BYTES_PACKED_AT_ONCE // self.tensor.size_bytes)

        def pack_from(run: int) -> None:
            converted = converter.convert(samples[run * batch : (run + step) * batch])
            pack(self.tensor, converted, buffers[run : run + step])

        in_parallel(pack_from, range(0, len(buffers), step), _PACKING_THREADS)

    def report(self) -> None:
        if self._converter:
            self._converter.report()


def open_for(tensor: Tensor, source: Source, preprocessing: Preprocessing) -> Dataset | RawBuffer:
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
    # A 4-channel image input is often a 1- or 3-channel network's, padded.
    channels = (4, 3, 1) if tensor.is_image and tensor.shape[1] == 4 else tensor.shape[1:2]
    return open_dataset(source, Wanted(tensor.name, tensor.shape, channels), preprocessing)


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
