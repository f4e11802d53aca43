"""Opens a saved reference, in any form that an input can take, in its output's shape."""

import math

import numpy as np

from dlatool.checks.outputs import OutputInfo
from dlatool.checks.references.reference import Reference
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

_GIVE_AN_ARRAY = "Give a .npy or .npz file."


def open_reference(
    source: DataSource, output: OutputInfo, options: Preprocessing, inputs: Listing | None
) -> Reference:
    """Opens the reference of a model's output. The shape is checked before any value is read."""
    shape = output.shape
    if output.tensor.placement is None:
        pair_samples(None, inputs, output.available, shape[0])
        return _from_array_or_bytes(source, output)
    # --layout is about inputs. A reference in another layout than its output's cannot pass.
    samples = open_for(output.tensor, source, options.for_arrays()._replace(layout=PREFER_NCHW))
    if not isinstance(samples, RawBuffer):
        pair_samples(samples, inputs, output.available, shape[0])
        return _from_dataset(samples, output.name, shape, output.available)
    pair_samples(None, inputs, output.available, shape[0])
    values = unpack(output.tensor, samples.data)[: shape[0]]
    _check_shape(values.shape, source.label, output.name, shape)
    return Reference.of(values.reshape(shape))


def open_array_reference(source: DataSource, name: str, shape: tuple[int, ...]) -> Reference:
    """Opens the reference of an output that is only an array. Four axes are taken for NCHW."""
    if len(shape) == 4 and not isinstance(source, NonArrayFile):
        wanted = SampleSpec(name, shape, shape[1:2])
        samples = open_dataset(source, wanted, Preprocessing(layout=PREFER_NCHW))
        warn_of_order(samples.listing)
        return _from_dataset(samples, name, shape, shape[0])
    if not isinstance(source, OpenArray):
        raise FileError(f"{source.label} is not one array", _GIVE_AN_ARRAY)
    return _from_array(source, name, shape)


def _from_dataset(samples: Dataset, name: str, shape: tuple[int, ...], available: int) -> Reference:
    # --limit applies to a reference that has as many samples as the input.
    count = shape[0] if samples.count == available else samples.count
    _check_shape((count, samples.channels, *shape[2:]), samples.label, name, shape)
    if count != shape[0]:
        return Reference.of(samples.read(0, count).reshape(shape))

    def read(start: int, stop: int) -> Array:
        return samples.read(start, stop).reshape(-1, *shape[1:])

    paths = samples.listing.paths if samples.listing else ()
    return Reference(shape, read, tuple(paths))


def _from_array(array: OpenArray, name: str, shape: tuple[int, ...]) -> Reference:
    _check_shape(array.shape, array.label, name, shape)
    return Reference.of(array.read_all().reshape(shape))


def _from_array_or_bytes(source: DataSource, output: OutputInfo) -> Reference:
    if isinstance(source, OpenArray):
        return _from_array(source, output.name, output.shape)
    dtype = np.dtype(output.stored.dtype)
    size = math.prod(output.shape) * dtype.itemsize
    hint = _GIVE_AN_ARRAY
    if isinstance(source, NonArrayFile):
        if source.size == size and source.kind != detect.LFS_POINTER:
            return Reference.of(np.frombuffer(source.read(size), dtype).reshape(output.shape))
        hint = source.kind.hint or hint
    raise FileError(f"{source.label} is neither an array nor {size:,} raw bytes", hint)


def _check_shape(found: tuple[int, ...], label: str, name: str, shape: tuple[int, ...]) -> None:
    if without_unit_axes(found) != without_unit_axes(shape):
        raise ShapeError(f"{label} is {format_shape(found)}, but '{name}' is {format_shape(shape)}")
