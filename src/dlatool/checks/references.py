"""Reading a reference, in any form that an input can take, into its output's shape."""

import math
from dataclasses import dataclass

import numpy as np

from dlatool.checks.limits import Stored
from dlatool.data.array_files import HeldArray, StoredArray
from dlatool.data.datasets import Arrays, Dataset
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
    stored: Stored
    tensor: Tensor


def read_reference(source: Source, planned: Planned) -> Array:
    """Its shape is checked from its header, before any of it is read."""
    name, shape = planned.tensor.name, planned.shape
    if planned.tensor.placement is None:
        return _plain_array(source, planned)
    samples = open_for(planned.tensor, source, Preprocessing())
    if not isinstance(samples, RawBuffer):
        return _all_of(samples, name, shape)
    reference = unpack(planned.tensor, samples.data)[: shape[0]]
    _check_shape(reference.shape, source.label, name, shape)
    return reference.reshape(shape)


def read_array_reference(source: Source, name: str, shape: tuple[int, ...]) -> Array:
    """For an output that is known only as an array. Four axes are taken for a model's NCHW."""
    if isinstance(source, OtherFile | ImageFolder):
        raise FileError(f"{source.label} is not an array", "Give a .npy or .npz file.")
    if len(shape) == 4:
        return _all_of(Arrays(source, Wanted(name, shape, shape[1:2]), None), name, shape)
    return _as_it_is(source, name, shape)


def _all_of(samples: Dataset, name: str, shape: tuple[int, ...]) -> Array:
    _check_shape((samples.count, samples.channels, *shape[2:]), samples.label, name, shape)
    return samples.read(0, samples.count).reshape(shape)


def _as_it_is(array: StoredArray | HeldArray, name: str, shape: tuple[int, ...]) -> Array:
    _check_shape(array.shape, array.label, name, shape)
    return array.read_all().reshape(shape)


def _check_shape(found: tuple[int, ...], label: str, name: str, shape: tuple[int, ...]) -> None:
    if [n for n in found if n != 1] != [n for n in shape if n != 1]:
        raise ShapeError(f"{label} is {format_shape(found)}, but '{name}' is {format_shape(shape)}")


def _plain_array(source: Source, planned: Planned) -> Array:
    if not isinstance(source, OtherFile | ImageFolder):
        return _as_it_is(source, planned.tensor.name, planned.shape)
    size = math.prod(planned.shape) * np.dtype(planned.stored.dtype).itemsize
    if isinstance(source, OtherFile) and source.size == size and source.kind != detect.LFS_POINTER:
        return np.frombuffer(source.read(size), planned.stored.dtype).reshape(planned.shape)
    hint = source.kind.hint if isinstance(source, OtherFile) else None
    raise FileError(
        f"{source.label} is neither an array nor {size:,} raw bytes",
        hint or "Give a .npy or .npz file.",
    )
