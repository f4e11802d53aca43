"""Opening a source of samples for a model's input, which may be the device's own bytes."""

import math

import numpy as np

from dlatool.data.datasets import Dataset
from dlatool.data.opening import NEVER_RAW, is_image, open_dataset
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import SampleSpec
from dlatool.data.sources import DataSource, NonArrayFile
from dlatool.errors import FileError, UnavailableError
from dlatool.formats import detect
from dlatool.tensors.packing import pack, unpack
from dlatool.tensors.placement import Array, Buffers
from dlatool.tensors.ports import PLAIN, Tensor

_DTYPES_BY_WIDTH: dict[float, str] = {4: "float32", 2: "float16", 1: "int8"}


class RawBuffer(Dataset):
    """The bytes of one inference, just as the device takes them."""

    def __init__(self, label: str, data: Buffers, count: int = 1) -> None:
        self.label = label
        self.data = data
        self.count = count

    def read(self, start: int, stop: int) -> Array:
        """The whole buffer for each of those samples, since only the device can divide it."""
        return np.broadcast_to(self.data, (stop - start, self.data.size))


def open_for(tensor: Tensor, source: DataSource, preprocessing: Preprocessing) -> Dataset:
    """Open a source as the samples of a tensor. A file of its buffer's size is a RawBuffer."""
    if tensor.input_format and tensor.placement:
        return _open_samples(tensor.original, source, preprocessing)
    is_named_raw = preprocessing.raw and tensor.placement
    if isinstance(source, NonArrayFile) and not is_named_raw:
        buffer = _open_buffer(tensor, source)
        if buffer:
            return buffer
    if tensor.placement is None:
        raise UnavailableError(
            f"dlatool does not know the layout of '{tensor.name}'",
            f"Give its {tensor.size_bytes:,} bytes raw, or rebuild it with another I/O format.",
        )
    return _open_samples(tensor, source, preprocessing)


def _open_samples(tensor: Tensor, source: DataSource, preprocessing: Preprocessing) -> Dataset:
    wanted = SampleSpec(tensor.name, tensor.shape, tensor.channel_counts, tensor.layout == PLAIN)
    return open_dataset(source, wanted, preprocessing)


def _open_buffer(tensor: Tensor, source: NonArrayFile) -> RawBuffer | None:
    """Read a file as the tensor's buffer. None if it is an image, or of another known kind."""
    on_device = tensor.padded or tensor
    could_be_raw = source.size == on_device.size_bytes and source.kind not in NEVER_RAW
    if is_image(source, could_be_raw):
        return None
    if could_be_raw:
        data = source.read(on_device.size_bytes)
        return RawBuffer(source.label, _buffer_from(data, tensor), tensor.batch)
    if source.kind == detect.UNKNOWN:
        raise _wrong_size(source, on_device)
    return None


def _buffer_from(data: bytes, tensor: Tensor) -> Buffers:
    buffer = np.frombuffer(data, np.uint8)[np.newaxis]
    if tensor.padded is None:
        return buffer
    dense = np.zeros((1, tensor.size_bytes), np.uint8)
    pack(tensor, unpack(tensor.padded, buffer), dense)
    return dense


def _wrong_size(source: NonArrayFile, tensor: Tensor) -> FileError:
    problem = (
        f"{source.label} is not an array or an image, and as raw data for '{tensor.name}' "
        f"it must be {tensor.size_bytes:,} bytes, not {source.size:,}"
    )
    if tensor.layout == PLAIN:
        return FileError(problem, f"For many samples end to end, add --raw {tensor.dtype}.")
    dtype = _DTYPES_BY_WIDTH.get(source.size / math.prod(tensor.shape), "float32")
    return FileError(
        problem,
        "That size includes the device's padding. "
        f"For numbers without padding, name their type: --raw {dtype}.",
    )
