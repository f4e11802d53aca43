"""Reading a reference, in any form that an input can take, into its output's shape."""

import math
from dataclasses import dataclass

import numpy as np

from dlatool.data.datasets import Arrays
from dlatool.data.shapes import Preprocessing, ShapeError, Wanted
from dlatool.data.sources import ImageFolder, OtherFile, Source
from dlatool.errors import FileError
from dlatool.formats import detect
from dlatool.runtime.feeds import RawBuffer, open_for
from dlatool.tensors.packing import unpack
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Tensor
from dlatool.units import format_shape


@dataclass(frozen=True, slots=True)
class Planned:
    """An output that is yet to be computed, over all samples."""

    shape: tuple[int, ...]
    dtype: str
    tensor: Tensor


def read_reference(source: Source, planned: Planned) -> Array:
    if planned.tensor.placement is None:
        reference = _plain_array(source, planned)
    else:
        samples = open_for(planned.tensor, source, Preprocessing())
        if isinstance(samples, RawBuffer):
            reference = unpack(planned.tensor, samples.data)[: planned.shape[0]]
        else:
            reference = samples.read(0, samples.count)
    return _in_shape(reference, source.label, planned.tensor.name, planned.shape)


def read_array_reference(source: Source, name: str, shape: tuple[int, ...]) -> Array:
    """For an output that is known only as an array. Four axes are taken for a model's NCHW."""
    if isinstance(source, OtherFile | ImageFolder):
        raise FileError(f"{source.label} is not an array", "Give a .npy or .npz file.")
    if len(shape) != 4:
        return _in_shape(source.read_all(), source.label, name, shape)
    samples = Arrays(source, Wanted(name, shape, shape[1:2]), None)
    return _in_shape(samples.read(0, samples.count), source.label, name, shape)


def _in_shape(reference: Array, label: str, name: str, shape: tuple[int, ...]) -> Array:
    if [n for n in reference.shape if n != 1] != [n for n in shape if n != 1]:
        raise ShapeError(
            f"{label} is {format_shape(reference.shape)}, but '{name}' is {format_shape(shape)}"
        )
    return reference.reshape(shape)


def _plain_array(source: Source, planned: Planned) -> Array:
    if not isinstance(source, OtherFile | ImageFolder):
        return source.read_all()
    size = math.prod(planned.shape) * np.dtype(planned.dtype).itemsize
    if isinstance(source, OtherFile) and source.size == size and source.kind != detect.LFS_POINTER:
        return np.frombuffer(source.read(size), planned.dtype).reshape(planned.shape)
    hint = source.kind.hint if isinstance(source, OtherFile) else None
    raise FileError(
        f"{source.label} is neither an array nor {size:,} raw bytes",
        hint or "Give a .npy or .npz file.",
    )
