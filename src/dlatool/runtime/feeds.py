"""A data set for each input, quantised and packed into device buffers a few runs at a time."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlatool import messages
from dlatool.data.datasets import Dataset
from dlatool.data.opening import NEVER_RAW, is_image, open_dataset
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import Wanted
from dlatool.data.sources import OtherFile, Source
from dlatool.errors import FileError, UnavailableError
from dlatool.formats import detect
from dlatool.tensors.conversion import converter_for, dequantised
from dlatool.tensors.packing import pack, unpack
from dlatool.tensors.placement import Array, Buffers
from dlatool.tensors.ports import DENSE, PLAIN, Tensor


class RawBuffer(NamedTuple):
    """The bytes of one run, just as the device takes them."""

    label: str
    data: Buffers


class Feed:
    def __init__(
        self,
        tensor: Tensor,
        source: Dataset | RawBuffer,
        scale: float | None,
        allow_clipping: bool = False,
    ) -> None:
        self.tensor, self.source, self.scale = tensor, source, scale
        self.allow_clipping = allow_clipping
        self.dataset = None if isinstance(source, RawBuffer) else source
        self.count = self.dataset.count if self.dataset else tensor.batch
        self._converter = None
        if self.dataset:
            self._converter = converter_for(tensor, scale, source.label, allow_clipping)
        if self.shape_as_read != self.shape:
            messages.note(f"padding {source.label} with zeros to the 4 channels of '{tensor.name}'")
        elif not self.dataset and tensor.layout not in (DENSE, PLAIN):
            messages.note(f"{source.label} has the size of the device buffer; passing it as it is")

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.tensor.as_given.shape[1:]) if self.dataset else self.tensor.shape

    @property
    def shape_as_read(self) -> tuple[int, ...]:
        """Without a channel that is only padding."""
        if self.dataset and self.tensor.as_given.is_image:
            return (self.count, self.dataset.channels, *self.shape[2:])
        return self.shape

    @property
    def clipped_share(self) -> float:
        return self._converter.clipped_share if self._converter else 0.0

    @property
    def files(self) -> Sequence[str]:
        return self.dataset.files if self.dataset else ()

    def with_source(self, source: Dataset | RawBuffer) -> "Feed":
        """For other samples of the same count and kind."""
        other = copy.copy(self)
        other.source, other._converter = source, copy.copy(self._converter)
        return other

    def read(self, inferences: range) -> Array:
        """Their samples, or a raw buffer's bytes."""
        if isinstance(self.source, RawBuffer):
            return self.source.data
        batch = self.tensor.batch
        return self.source.read(inferences.start * batch, min(self.count, inferences.stop * batch))

    def fill(self, buffers: Buffers, samples: Array) -> None:
        """With what `read` gave. The buffers' padding must be zero."""
        if self._converter:
            if self.tensor.input_format:
                # The original's own type refuses what it would, such as normalised pixels.
                original = converter_for(self.tensor.as_given, None, self.source.label, True)
                samples = self.tensor.input_format.apply(original.convert(samples))
            pack(self.tensor, self._converter.convert(samples), buffers)
        else:
            buffers[...] = samples

    def in_real_values(self, samples: Array) -> Array:
        """What `read` gave, as float32."""
        if not self.dataset:
            samples = unpack(self.tensor, samples)[: self.count]
        with np.errstate(over="ignore"):
            values = samples.astype(np.float32, copy=False)
        is_real = samples.dtype.kind == "f" or (self.dataset and self.tensor.integers_are)
        return values if is_real else dequantised(values, self.scale)

    def check_is_not_rounded_away(self) -> None:
        if self._converter:
            self._converter.check_is_not_rounded_away()

    def report(self) -> None:
        # Pictures become floats on their way, which is not worth a note.
        is_pixels = self.dataset and self.dataset.is_pictures and self.tensor.is_integer
        if self._converter and not (is_pixels and self.tensor.layout == PLAIN):
            self._converter.report()


def open_for(tensor: Tensor, source: Source, preprocessing: Preprocessing) -> Dataset | RawBuffer:
    if tensor.input_format and tensor.placement:
        return open_dataset(source, _wanted_for(tensor.as_given), preprocessing)
    if isinstance(source, OtherFile) and not (preprocessing.raw and tensor.placement):
        own = tensor.padded or tensor
        could_be_buffer = source.size == own.size_bytes and source.kind not in NEVER_RAW
        if not is_image(source, could_be_raw=could_be_buffer):
            if could_be_buffer:
                return RawBuffer(source.label, _buffer_from(source.read(own.size_bytes), tensor))
            if source.kind == detect.UNKNOWN:
                raise _unusable(source, own)
    if tensor.placement is None:
        raise UnavailableError(
            f"dlatool does not know the layout of '{tensor.name}'",
            f"Give its {tensor.size_bytes:,} bytes raw, or rebuild it with another I/O format.",
        )
    return open_dataset(source, _wanted_for(tensor), preprocessing)


def _wanted_for(tensor: Tensor) -> Wanted:
    return Wanted(tensor.name, tensor.shape, tensor.channel_counts, tensor.layout == PLAIN)


def _buffer_from(data: bytes, tensor: Tensor) -> Buffers:
    buffer = np.frombuffer(data, np.uint8)[np.newaxis]
    if tensor.padded is None:
        return buffer
    dense = np.zeros((1, tensor.size_bytes), np.uint8)
    pack(tensor, unpack(tensor.padded, buffer), dense)
    return dense


def _unusable(source: OtherFile, tensor: Tensor) -> FileError:
    problem = (
        f"{source.label} is not an array or an image, and as raw data for '{tensor.name}' "
        f"it must be {tensor.size_bytes:,} bytes, not {source.size:,}"
    )
    if tensor.layout == PLAIN:
        return FileError(problem, f"For many samples end to end, add --raw {tensor.dtype}.")
    by_width: dict[float, str] = {4: "float32", 2: "float16", 1: "int8"}
    dtype = by_width.get(source.size / math.prod(tensor.shape), "float32")
    return FileError(
        problem,
        "That size includes the device's padding. "
        f"For numbers with none, name their type: --raw {dtype}.",
    )
