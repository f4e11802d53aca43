"""A reference, in any form that an input can take, read a part at a time in its output's shape."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dlatool.checks.outputs import OutputInfo
from dlatool.data.array_files import OpenArray
from dlatool.data.datasets import Dataset
from dlatool.data.file_pairing import pair_samples
from dlatool.data.listing import Listing, warn_of_order
from dlatool.data.opening import open_dataset
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import PREFER_NCHW, SampleSpec, ShapeError
from dlatool.data.sources import DataSource, NonArrayFile
from dlatool.errors import FileError
from dlatool.formats import detect
from dlatool.runtime.device_inputs import RawBuffer, open_for
from dlatool.tensors.packing import unpack
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import without_unit_axes
from dlatool.units import format_shape

# Outputs are judged in parts of about this many elements, or of one sample.
_PART_ELEMENTS = 1 << 19


@dataclass(frozen=True, slots=True)
class Reference:
    shape: tuple[int, ...]
    read: Callable[[int, int], Array]  # a range of the first axis
    paths: tuple[str, ...] = ()  # if it is many files

    @classmethod
    def of(cls, array: Array) -> "Reference":
        return cls(array.shape, lambda start, stop: array[start:stop])

    @property
    def rows_in_a_part(self) -> int:
        return (
            max(1, _PART_ELEMENTS // math.prod(self.shape[1:])) if self.shape[1:] else self.shape[0]
        )

    def parts(self) -> Iterator[Array]:
        rows, step = self.shape[0], self.rows_in_a_part
        return (self.read(start, min(start + step, rows)) for start in range(0, rows, step))


def open_reference(
    source: DataSource, planned: OutputInfo, options: Preprocessing, inputs: Listing | None
) -> Reference:
    """Its shape is checked before any of it is read."""
    name, shape = planned.tensor.name, planned.shape
    if planned.tensor.placement is None:
        pair_samples(None, inputs, planned.available, shape[0])
        return _plain_array(source, planned)
    # --layout is about inputs. A reference in another layout than its output's cannot pass.
    samples = open_for(planned.tensor, source, options.for_arrays()._replace(layout=PREFER_NCHW))
    if not isinstance(samples, RawBuffer):
        pair_samples(samples, inputs, planned.available, shape[0])
        return _of_samples(samples, name, shape, planned.available)
    pair_samples(None, inputs, planned.available, shape[0])
    reference = unpack(planned.tensor, samples.data)[: shape[0]]
    _check_shape(reference.shape, source.label, name, shape)
    return Reference.of(reference.reshape(shape))


def open_array_reference(source: DataSource, name: str, shape: tuple[int, ...]) -> Reference:
    """For an output that is known only as an array. Four axes are taken for a model's NCHW."""
    if len(shape) == 4 and not isinstance(source, NonArrayFile):
        wanted = SampleSpec(name, shape, shape[1:2])
        samples = open_dataset(source, wanted, Preprocessing(layout=PREFER_NCHW))
        warn_of_order(samples.listing)
        return _of_samples(samples, name, shape, shape[0])
    if not isinstance(source, OpenArray):
        raise FileError(f"{source.label} is not one array", "Give a .npy or .npz file.")
    return _as_it_is(source, name, shape)


def _of_samples(samples: Dataset, name: str, shape: tuple[int, ...], available: int) -> Reference:
    count = shape[0] if samples.count == available else samples.count
    _check_shape((count, samples.channels, *shape[2:]), samples.label, name, shape)
    if count != shape[0]:
        return Reference.of(samples.read(0, count).reshape(shape))
    paths = tuple(samples.listing.paths) if samples.listing else ()
    return Reference(
        shape, lambda start, stop: samples.read(start, stop).reshape(-1, *shape[1:]), paths
    )


def _as_it_is(array: OpenArray, name: str, shape: tuple[int, ...]) -> Reference:
    _check_shape(array.shape, array.label, name, shape)
    return Reference.of(array.read_all().reshape(shape))


def _check_shape(found: tuple[int, ...], label: str, name: str, shape: tuple[int, ...]) -> None:
    if without_unit_axes(found) != without_unit_axes(shape):
        raise ShapeError(f"{label} is {format_shape(found)}, but '{name}' is {format_shape(shape)}")


def _plain_array(source: DataSource, planned: OutputInfo) -> Reference:
    if isinstance(source, OpenArray):
        return _as_it_is(source, planned.tensor.name, planned.shape)
    size = math.prod(planned.shape) * np.dtype(planned.stored.dtype).itemsize
    if (
        isinstance(source, NonArrayFile)
        and source.size == size
        and source.kind != detect.LFS_POINTER
    ):
        return Reference.of(
            np.frombuffer(source.read(size), planned.stored.dtype).reshape(planned.shape)
        )
    hint = source.kind.hint if isinstance(source, NonArrayFile) else None
    raise FileError(
        f"{source.label} is neither an array nor {size:,} raw bytes",
        hint or "Give a .npy or .npz file.",
    )
